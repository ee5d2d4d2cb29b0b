//! `--preview`: orthogonal slices of the input, the output and their difference.

use std::path::Path;

use super::{
    Job,
    opened::OpenedJob,
    picture::{self, Panel, Picture, Slice},
    plane::{self, Plane},
    reader::reader_bytes,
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
    planes: Vec<Plane>,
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
        let (planes, whole) = (Plane::through(opened, &opened.region, side), whole(&opened.input.header.shape));
        let [input, output] =
            [&whole, &opened.region].map(|frame| planes.iter().map(|plane| plane.lattice(frame)).collect());
        Ok(Self {
            picture,
            planes,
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
        let offset = plane::offset(&self.input, self.dtype)?;
        let slices = |lattices: Vec<Lattice<f64>>| {
            self.planes
                .iter()
                .zip(lattices)
                .map(|(plane, lattice)| plane.slice(&lattice, offset))
                .collect::<Result<Vec<_>>>()
        };
        let (input, output) = (slices(self.input)?, slices(self.output)?);
        let removed: Vec<Slice> = input.iter().zip(&output).map(|(input, output)| input - output).collect();
        let (window, centred) = (picture::window(&input), picture::centred_window(&removed));

        let mut rows: Vec<Vec<Panel>> = self.planes.iter().map(|_| Vec::new()).collect();
        for (name, slices, window) in
            [("input", input, &window), ("output", output, &window), ("removed", removed, &centred)]
        {
            for ((row, plane), slice) in rows.iter_mut().zip(&self.planes).zip(slices) {
                let label = format!("{name} {}", plane.place);
                row.push(Panel { label, slice, window: window.clone(), pixels: plane.pixels });
            }
        }
        let notes = [
            format!("weight {}, {} iterations", crate::number::exact(report.weight), report.iterations),
            picture::legend(&plane::less_offset("input, output", offset), &window),
            picture::legend("removed (input - output)", &centred),
        ];
        self.picture.write(&rows, &notes)
    }
}
