//! One slice at several weights, side by side, for each channel.

use std::{ops::Range, slice};

use ndarray::{ArrayViewD, Slice as Span};

use super::{
    Job, crop,
    opened::OpenedJob,
    picture::{self, Panel, Picture, Slice},
    plane::{self, Plane, Tap},
    progress::{StageObserver, ticks},
    reader::reader_bytes,
    scratch_copy::ScratchCopies,
};
use crate::{
    DType, DenoiserBuilder, Device, Report,
    denoise::ProblemSettings,
    error::{Result, ensure},
    formats::{Access, disk::folder_of},
    number,
    volume::{DiscardingSink, Lattice, Region, region_shape, spread, whole},
};

const FACTORS: [f64; 5] = [0.25, 0.5, 1.0, 2.0, 4.0];
/// The side of the default crop in voxels, and the longest side of a panel in pixels.
const CROP: usize = 192;
const SIDE: usize = 2 * CROP;

pub(crate) struct Tuning {
    /// The settings of the middle panel, with nothing left to choose.
    pub settings: ProblemSettings,
    /// The slice that is shown first, as `--region` takes it, and its report for each weight.
    pub region: String,
    pub reports: Vec<Report>,
}

impl Tuning {
    /// The report of the weights that the others lie around.
    pub fn middle(&self) -> &Report {
        &self.reports[FACTORS.len() / 2]
    }
}

impl Job {
    /// The job's output is the picture.
    pub(crate) fn tune(
        &self,
        settings: &DenoiserBuilder,
        devices: &[Device],
        observer: &mut StageObserver<'_>,
    ) -> Result<Tuning> {
        let picture = Picture::new(&self.output, self.force, &[&self.input])?;
        let mut opened = OpenedJob::new(self, settings, devices)?;
        let scratch = &opened.scratch_or(folder_of(&self.output));
        let buffer_bytes = reader_bytes(opened.host_budget).min(1 << 20);
        let crop = if opened.is_cropped { opened.region.clone() } else { busy_crop(&mut opened, buffer_bytes)? };
        let regions = plane::channel_regions(&opened, &crop);
        let planes = Vec::from_iter(regions.iter().map(|region| Plane::through(&opened, region, SIDE).swap_remove(0)));
        let mut region = planes[0].region.clone();
        opened.channels().axes().iter().for_each(|&axis| region[axis] = crop[axis].clone());

        let chosen = opened.denoiser(&region)?.0.choose_settings(&mut *opened.input.source)?;
        let weights = chosen.weight.clone().unwrap_or_default();
        let is_positive = weights.iter().any(|&weight| weight > 0.0);
        ensure!(is_positive, InvalidArgument, [weight], "there are no weights around 0; give a positive one");
        opened.settings.problem = chosen.clone();
        let (denoiser, plan) = opened.denoiser(&region)?;
        let reach = denoiser.reach(&opened.input.header.shape)?;
        let copies = ScratchCopies::new(&opened.input, &opened.axes, &reach, &plan, reader_bytes(opened.host_budget));
        if copies.of_input || opened.input.access == Access::InOrder {
            let budget = opened.own_bytes(opened.host_budget);
            copies.copy_input(&mut opened.input, reach, scratch, budget, &mut ticks(observer, "reading"))?;
        }

        // Each run is a region, and the planes that lie in it.
        let runs: Vec<(&Region, Range<usize>)> = match chosen.couple_channels {
            true => vec![(&region, 0..planes.len())],
            false => planes.iter().enumerate().map(|(index, plane)| (&plane.region, index..index + 1)).collect(),
        };
        let mut inputs = Vec::from_iter(planes.iter().map(|plane| plane.lattice(&whole(&opened.input.header.shape))));
        let (mut outputs, mut reports) = (Vec::new(), Vec::new());
        for (row, factor) in FACTORS.into_iter().enumerate() {
            opened.settings.problem.weight = Some(weights.iter().map(|weight| factor * weight).collect());
            let mut results = Vec::new();
            for (index, (region, shown)) in runs.iter().cloned().enumerate() {
                let (mut denoiser, _) = opened.denoiser(region)?;
                let (done, all) = ((row * runs.len() + index) as f64, (FACTORS.len() * runs.len()) as f64);
                results.extend(planes[shown.clone()].iter().map(|plane| plane.lattice(region)));
                let report = denoiser.silence_advice().run_with_progress(
                    &mut Tap(&mut *opened.input.source, &mut inputs[shown.clone()]),
                    &mut Tap(&mut DiscardingSink(region_shape(region), opened.header.dtype), &mut results[shown]),
                    |progress| observer("denoising", (done + progress.fraction()) / all),
                )?;
                reports.extend((index == 0).then_some(report));
            }
            outputs.push(results);
        }

        let region = crop::show(runs[0].0);
        let mut notes = vec![format!("region {region} ({}); * is the automatic or the given weight", opened.axes)];
        let mut rows = Vec::new();
        for (index, plane) in planes.iter().enumerate() {
            let channel = opened.channels().first_in(&plane.region);
            let name = if planes.len() > 1 { format!("channel {channel}: ") } else { String::new() };
            let results =
                reports.iter().zip(&outputs).map(|(report, output)| (report.weights[channel], &output[index]));
            let legends =
                add_rows(plane, (&inputs[index], opened.input.header.dtype), results.collect(), &name, &mut rows)?;
            notes.extend(legends.map(|legend| format!("{name}{legend}")));
        }
        picture.write(&rows, &notes)?;
        Ok(Tuning { settings: chosen, region, reports })
    }
}

/// Adds one channel's results, each with its weight, and below them what they removed. Returns the legends.
fn add_rows(
    plane: &Plane,
    (input, dtype): (&Lattice<f64>, DType),
    results: Vec<(f64, &Lattice<f64>)>,
    name: &str,
    rows: &mut Vec<Vec<Panel>>,
) -> Result<[String; 2]> {
    let offset = plane::offset(slice::from_ref(input), dtype)?;
    let outputs: Vec<Slice> = results.iter().map(|(_, output)| plane.slice(output, offset)).collect::<Result<_>>()?;
    let input = plane.slice(input, offset)?;
    let removed: Vec<Slice> = outputs.iter().map(|output| &input - output).collect();
    let (window, centred) = (picture::window([&input]), picture::centred_window([&removed[FACTORS.len() / 2]]));
    let centred = 1.5 * centred.start..1.5 * centred.end;
    let panel =
        |label, slice, window: &Range<f32>| Panel { label, slice, window: window.clone(), pixels: plane.pixels };
    let mut above = vec![panel(format!("{name}input"), input, &window)];
    let mut below = vec![Panel { pixels: [0; 2], ..panel(String::new(), Slice::zeros((0, 0, 1)), &window) }];
    for (index, (output, removed)) in outputs.into_iter().zip(removed).enumerate() {
        let mark = if index == FACTORS.len() / 2 { " *" } else { "" };
        above.push(panel(format!("weight {}{mark}", number::exact(results[index].0)), output, &window));
        below.push(panel("removed".into(), removed, &centred));
    }
    rows.extend([above, below]);
    Ok([
        picture::legend(&plane::less_offset("above", offset), &window),
        picture::legend("removed (input - output)", &centred),
    ])
}

/// The central crop, unless another has far more in it.
fn busy_crop(opened: &mut OpenedJob, buffer_bytes: u64) -> Result<Region> {
    const PLACES: usize = 5;
    let long = plane::long_axes(opened, &opened.region);
    // For each axis, where a crop may start and how long it is.
    let mut choices: Vec<(Vec<usize>, usize)> = opened.region.iter().map(|_| (vec![0], 1)).collect();
    for (index, &(axis, _)) in long.iter().rev().enumerate() {
        let len = opened.region[axis].len();
        let side = if index < 2 { len.min(CROP) } else { 1 };
        choices[axis] = (spread(&(0..len - side + 1), PLACES.min(len - side + 1), 1).collect(), side);
    }
    let picks = |(starts, side): &(Vec<usize>, usize)| {
        let mut picks: Vec<usize> =
            starts.iter().flat_map(|&start| start..start + side).filter(|at| *side < 16 || at % 4 == 0).collect();
        picks.sort_unstable();
        picks.dedup();
        picks
    };
    let picks: Vec<Vec<usize>> = choices.iter().map(picks).collect();
    let mut lattice = Lattice::<f64>::new(picks.clone());
    lattice.fill(&mut *opened.input.source, buffer_bytes)?;
    let values = lattice.view()?;

    let crop = |at: &dyn Fn(usize) -> usize| -> Region {
        choices.iter().enumerate().map(|(axis, (starts, side))| starts[at(axis)]..starts[at(axis)] + side).collect()
    };
    let content = |crop: &Region| {
        let count_before = |axis: usize, end: usize| picks[axis].partition_point(|&at| at < end);
        let span = |axis: usize| count_before(axis, crop[axis].start)..count_before(axis, crop[axis].end);
        deviation(values.slice_each_axis(|axis| Span::from(span(axis.axis.0))))
    };
    let counts: Vec<usize> = choices.iter().map(|(starts, _)| starts.len()).collect();
    let central = crop(&|axis| counts[axis] / 2);
    let others = ndarray::indices(&counts[..]).into_iter().map(|at| crop(&|axis| at[axis]));
    let busiest = others.max_by(|a, b| content(a).total_cmp(&content(b)));
    let mut region = busiest.filter(|crop| content(crop) > 2.0 * content(&central)).unwrap_or(central);
    opened
        .axes
        .spatial()
        .enumerate()
        .filter(|(_, spatial)| !spatial)
        .for_each(|(axis, _)| region[axis] = opened.region[axis].clone());
    Ok(region)
}

/// The mean distance from the mean, to which a NaN adds nothing.
fn deviation(values: ArrayViewD<'_, f64>) -> f64 {
    let finite = || values.iter().filter(|value| value.is_finite()).copied();
    let mean = finite().sum::<f64>() / finite().count().max(1) as f64;
    finite().map(|value| (value - mean).abs()).sum::<f64>() / values.len().max(1) as f64
}
