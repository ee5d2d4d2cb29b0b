//! Where a volume is sampled, and the reading of those places. They depend on its shape and axes alone.

use ndarray::{ArrayD, Axis};

use super::sample::Sample;
use crate::{
    DType, Element, Model, Noise, Source,
    denoise::{offset::offset_of, problem::fill_value, problem_settings::ProblemSettings},
    error::Result,
    kernel::InOut,
    volume::{Channels, Lattice, Region, spread, whole},
};

/// For each channel, unless there are many. Trying several models costs more for each voxel, so it takes fewer.
const VOXELS: usize = 300_000;
const VOXELS_FOR_MODELS: usize = 200_000;
/// The most that are held at once. Many channels share these, down to a least number for each.
const VOXELS_IN_ALL: usize = 4 * VOXELS;
const LEAST_VOXELS: usize = 50_000;
/// Many formats decode whole slices, so a volume gives few of them.
const SLICES: usize = 48;
/// Time points, unless they are so small that more fit.
const IMAGES: usize = 4;
/// The sides of a block in one, two and three dimensions.
const SIDES: [&[usize]; 3] = [&[1024], &[64, 64], &[16, 16, 32]];

/// Whether only the weights of plain TV are to be chosen.
pub(super) fn is_default_run(problem: &ProblemSettings) -> bool {
    problem.model == Model::Tv && problem.noise() == Some(Noise::Gaussian) && !problem.couple_channels
}

pub(super) struct Places {
    /// For each axis, the indices that are read. They include every channel.
    pub indices: Vec<Vec<usize>>,
    channels: Channels,
    /// The shape of a block among all axes, and the same as z, y and x.
    block: Vec<usize>,
    pub size: [usize; 3],
    is_cut: [bool; 3],
    pub spacing: [f64; 3],
    fill: Option<f64>,
}

impl Places {
    pub fn new(problem: &ProblemSettings, shape: &[usize]) -> Result<Self> {
        let axes = problem.axes_for(shape)?;
        let spatial = axes.spatial().enumerate().filter_map(|(axis, is_spatial)| is_spatial.then_some(axis));
        let (spacings, live): (Vec<usize>, Vec<usize>) =
            spatial.enumerate().filter(|&(_, axis)| shape[axis] > 1).unzip();

        // Each channel is sampled as it would be by itself.
        let (channels, mut of_one) = (axes.channels(shape), shape.to_vec());
        channels.axes().iter().for_each(|&axis| of_one[axis] = 1);
        let most = if is_default_run(problem) { VOXELS } else { VOXELS_FOR_MODELS };
        let mut runs = runs(&of_one, &live, (VOXELS_IN_ALL / channels.count()).clamp(LEAST_VOXELS, most));
        channels.axes().iter().for_each(|&axis| runs[axis] = [shape[axis], 1]);
        let picks = |(&len, &[count, run]): (&usize, &[usize; 2])| {
            spread(&(0..len), count, run).flat_map(|start| start..start + run).collect()
        };

        let (mut size, mut is_cut, mut spacing) = ([1; 3], [false; 3], [1.0; 3]);
        for (place, (&axis, given)) in (3 - live.len()..).zip(live.iter().zip(spacings)) {
            (size[place], is_cut[place]) = (runs[axis][1], runs[axis][1] < shape[axis]);
            spacing[place] = problem.spacing.as_ref().map_or(1.0, |spacing| spacing[given]);
        }
        let (indices, block) = (shape.iter().zip(&runs).map(picks).collect(), runs.iter().map(|run| run[1]).collect());
        Ok(Self { indices, channels, block, size, is_cut, spacing, fill: problem.fill })
    }

    pub fn channels(&self) -> usize {
        self.channels.count()
    }

    /// How many channels may be read together.
    pub fn channels_at_once(&self) -> usize {
        let voxels = self.indices.iter().map(Vec::len).product::<usize>() / self.channels();
        (VOXELS_IN_ALL / voxels).max(4)
    }

    /// The samples of these channels, which must be in ascending order. It goes through the source once, forwards.
    pub fn read(&self, channels: &[usize], source: &mut dyn Source, buffer_bytes: u64) -> Result<Vec<Sample>> {
        match source.dtype() {
            DType::I64 => self.read_as::<i64>(channels, source, buffer_bytes),
            DType::U64 => self.read_as::<u64>(channels, source, buffer_bytes),
            dtype if dtype.fits_f32() => self.read_as::<f32>(channels, source, buffer_bytes),
            _ => self.read_as::<f64>(channels, source, buffer_bytes),
        }
    }

    /// By way of a type that holds the samples exactly.
    fn read_as<T: Element>(
        &self,
        channels: &[usize],
        source: &mut dyn Source,
        buffer_bytes: u64,
    ) -> Result<Vec<Sample>> {
        let mut indices = self.indices.clone();
        let places: Vec<Region> = channels.iter().map(|&at| self.channels.select(&whole(&self.block), at)).collect();
        for &axis in self.channels.axes() {
            indices[axis].retain(|&index| places.iter().any(|place| place[axis].start == index));
        }
        let mut lattice = Lattice::<T>::new(indices.clone());
        lattice.fill(source, buffer_bytes)?;
        let (all, dtype) = (lattice.view()?, source.dtype());
        let fill = fill_value(self.fill, InOut::both(dtype))?;
        let is_fill = |sample: &T| Some(sample.widen()) == fill;
        let sample = |place: &Region| {
            let mut own = all.view();
            for &axis in self.channels.axes() {
                own.collapse_axis(Axis(axis), indices[axis].partition_point(|&index| index < place[axis].start));
            }
            let offset = offset_of(own.iter().filter(|sample| !is_fill(sample)).map(|sample| sample.widen()), dtype);
            let values: ArrayD<f64> = own.map(|sample| if is_fill(sample) { f64::NAN } else { sample.minus(offset) });
            Sample::new(values.view(), offset, &self.block, self.size, self.is_cut)
        };
        Ok(places.iter().map(sample).collect())
    }
}

/// For each axis, how many runs to take and how long each is. Short axes choose first, and leave
/// what they cannot use to the rest.
fn runs(shape: &[usize], live: &[usize], mut voxels: usize) -> Vec<[usize; 2]> {
    let mut runs = vec![[1, 1]; shape.len()];
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    axes.sort_by_key(|&axis| shape[axis]);
    let len_of = |axes: &[usize]| axes.iter().fold(1usize, |len, &axis| len.saturating_mul(shape[axis]));

    let mut images = (voxels / len_of(live)).clamp(IMAGES, 256);
    for &axis in axes.iter().filter(|axis| !live.contains(axis)) {
        let count = shape[axis].min(images);
        (runs[axis], images, voxels) = ([count, 1], images / count, voxels / count);
    }
    axes.retain(|axis| live.contains(axis));
    // The slices go first, as only their number has a limit.
    axes.sort_by_key(|&axis| !(live.len() == 3 && axis == live[0] && len_of(&live[1..]) * SLICES > voxels));
    for (done, &axis) in axes.iter().enumerate() {
        let mut share = (voxels as f64).powf(1.0 / (live.len() - done) as f64) as usize;
        if live.len() == 3 && axis == live[0] && done == 0 {
            share = share.min(SLICES.max(voxels / len_of(&live[1..])));
        }
        let side = SIDES[live.len() - 1][live.iter().filter(|&&other| other < axis).count()];
        let count = ((share + side / 2).min(shape[axis]) / side).max(1);
        runs[axis] = if shape[axis] <= share.max(side) { [1, shape[axis]] } else { [count, side] };
        voxels = (voxels / (runs[axis][0] * runs[axis][1])).max(1);
    }
    runs
}
