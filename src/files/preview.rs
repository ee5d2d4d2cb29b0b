//! `--preview`: orthogonal slices of the input, the output and their difference, for each channel.

use std::{ops::Range, path::Path};

use super::{
    Job,
    opened::OpenedJob,
    picture::{self, Panel, Picture, Slice},
    plane::{self, Plane},
    reader::reader_bytes,
    summary,
};
use crate::{
    DType, Report, Source,
    error::{Result, ensure},
    formats::{self, Header, ReadOptions, Target},
    volume::{Lattice, show_shape, whole},
};

/// The longest side of a panel in pixels, for a volume and for an image.
const SIDES: [usize; 2] = [420, 640];

pub(super) struct Preview {
    picture: Picture,
    /// Those of each channel in turn.
    planes: Vec<Plane>,
    /// The number of each channel that is shown.
    channels: Vec<usize>,
    /// A lattice for each plane, to [tap](plane::Tap) the source and the sink with.
    pub input: Vec<Lattice<f64>>,
    pub output: Vec<Lattice<f64>>,
    /// The input's.
    dtype: DType,
    buffer_bytes: u64,
}

impl Preview {
    pub fn new(path: &Path, job: &Job, opened: &OpenedJob) -> Result<Self> {
        let picture = Picture::new(path, job.force, &[&job.input, &job.output])?;
        let side = SIDES[usize::from(plane::long_axes(opened, &opened.region).len() < 3)];
        let (regions, whole) = (plane::channel_regions(opened, &opened.region), whole(&opened.input.header.shape));
        let planes: Vec<Plane> = regions.iter().flat_map(|region| Plane::through(opened, region, side)).collect();
        let [input, output] =
            [&whole, &opened.region].map(|frame| planes.iter().map(|plane| plane.lattice(frame)).collect());
        Ok(Self {
            picture,
            planes,
            channels: regions.iter().map(|region| opened.channels().first_in(region)).collect(),
            input,
            output,
            dtype: opened.input.header.dtype,
            buffer_bytes: reader_bytes(opened.host_budget),
        })
    }

    /// Takes the slices from the files, for a run that did not stream all of them.
    pub fn read_files(&mut self, job: &Job, target: &Target, output: &Header) -> Result<()> {
        let buffer_bytes = self.buffer_bytes;
        let fill = |lattices: &mut [Lattice<f64>], mut file: Box<dyn Source>| {
            lattices.iter_mut().try_for_each(|lattice| lattice.fill(&mut *file, buffer_bytes.min(1 << 20)))
        };
        fill(&mut self.input, formats::open(&job.input, &ReadOptions { buffer_bytes, ..job.options.clone() })?.source)?;
        let raw = format!("{}:{}", show_shape(&output.shape).replace('×', ","), output.dtype);
        let open = |raw| formats::open(&job.output, &ReadOptions { buffer_bytes, raw, dataset: None, ..job.options });
        let written = open(None).or_else(|error| open(Some(raw)).map_err(|_| error))?;
        let written = target.in_callers_order(written.source);
        let shown = show_shape(written.shape());
        ensure!(written.shape() == output.shape, InvalidData, "its format gives it back as {shown}");
        fill(&mut self.output, written)
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let (mut rows, mut notes) = (Vec::new(), vec![describe(report)]);
        let count = self.planes.len() / self.channels.len();
        for (index, channel) in self.channels.iter().enumerate() {
            let name = if self.channels.len() > 1 { format!("channel {channel}: ") } else { String::new() };
            let legends = self.add_rows(index * count..(index + 1) * count, &mut rows)?;
            notes.extend(legends.map(|legend| format!("{name}{legend}")));
        }
        self.picture.write(&rows, &notes)
    }

    /// Adds a row for each of one channel's planes, which share their greys. Returns the legends of those.
    fn add_rows(&self, planes: Range<usize>, rows: &mut Vec<Vec<Panel>>) -> Result<[String; 2]> {
        let offset = plane::offset(&self.input[planes.clone()], self.dtype)?;
        let slices = |lattices: &[Lattice<f64>]| {
            planes.clone().map(|index| self.planes[index].slice(&lattices[index], offset)).collect::<Result<Vec<_>>>()
        };
        let (input, output) = (slices(&self.input)?, slices(&self.output)?);
        let removed: Vec<Slice> = input.iter().zip(&output).map(|(input, output)| input - output).collect();
        let (window, centred) = (picture::window(&input), picture::centred_window(&removed));

        for (plane, ((input, output), removed)) in
            self.planes[planes].iter().zip(input.into_iter().zip(output).zip(removed))
        {
            let panel = |(name, slice, window): (&str, Slice, &Range<f32>)| Panel {
                label: format!("{name} {}", plane.place),
                slice,
                window: window.clone(),
                pixels: plane.pixels,
            };
            rows.push(
                [("input", input, &window), ("output", output, &window), ("removed", removed, &centred)]
                    .map(panel)
                    .into(),
            );
        }
        Ok([
            picture::legend(&plane::less_offset("input, output", offset), &window),
            picture::legend("removed (input - output)", &centred),
        ])
    }
}

fn describe(report: &Report) -> String {
    format!("weight {}, {}", summary::show_weights(report), summary::show_solver(report))
}
