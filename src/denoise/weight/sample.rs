//! The blocks that stand for a volume. Their places depend on its shape and axes alone.

use ndarray::{Array3, ArrayD};

use crate::{
    DType, Element, Source,
    denoise::{builder::Settings, offset::offset_of},
    error::Result,
    volume::{Lattice, spread},
};

const VOXELS: usize = 300_000;
/// Many formats decode whole slices, so a volume gives few of them.
const SLICES: usize = 48;
/// Time points and channels, unless they are so small that more fit.
const IMAGES: usize = 4;
/// The sides of a block in one, two and three dimensions.
const SIDES: [&[usize]; 3] = [&[1024], &[64, 64], &[16, 16, 32]];
/// Values further out than this many units are markers, whose squares would swamp all else.
const FARTHEST: f64 = 1e6;

pub(super) struct Sample {
    /// All of one shape, which begins with a 1 for each dimension short of three. Values are
    /// counted from their median, and what is not finite is NaN.
    pub blocks: Vec<Array3<f32>>,
    /// For each axis, whether the blocks are shorter than the volume.
    pub is_cut: [bool; 3],
    pub spacing: [f64; 3],
    /// What 1 stands for: the median step between neighbours that differ.
    pub unit: f64,
    /// Noise below this many units is only rounding.
    pub resolution: f64,
}

impl Sample {
    /// For each axis, the indices that are read.
    pub fn places(settings: &Settings, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
        let spatial: Vec<bool> = settings.problem.axes_for(shape)?.spatial().collect();
        let live: Vec<usize> = (0..shape.len()).filter(|&axis| spatial[axis] && shape[axis] > 1).collect();
        let picks = |(&len, [count, run]): (&usize, [usize; 2])| {
            spread(&(0..len), count, run).flat_map(|start| start..start + run).collect()
        };
        Ok(shape.iter().zip(runs(shape, &live)).map(picks).collect())
    }

    pub fn read(settings: &Settings, source: &mut dyn Source, buffer_bytes: u64) -> Result<Self> {
        let shape = source.shape().to_vec();
        let spatial: Vec<bool> = settings.problem.axes_for(&shape)?.spatial().collect();
        let spatial_axes = (0..shape.len()).filter(|&axis| spatial[axis]).enumerate();
        let (spacings, live): (Vec<usize>, Vec<usize>) = spatial_axes.filter(|&(_, axis)| shape[axis] > 1).unzip();
        let runs = runs(&shape, &live);
        let places = Self::places(settings, &shape)?;
        let values = match source.dtype() {
            DType::I64 => read_less_offset::<i64>(places, source, buffer_bytes),
            DType::U64 => read_less_offset::<u64>(places, source, buffer_bytes),
            _ => read_less_offset::<f64>(places, source, buffer_bytes),
        }?;

        let (mut size, mut is_cut, mut spacing) = ([1; 3], [false; 3], [1.0; 3]);
        for (place, (&axis, given)) in (3 - live.len()..).zip(live.iter().zip(spacings)) {
            (size[place], is_cut[place]) = (runs[axis][1], runs[axis][1] < shape[axis]);
            spacing[place] = settings.problem.spacing.as_ref().map_or(1.0, |spacing| spacing[given]);
        }
        let blocks = || values.exact_chunks(runs.iter().map(|[_, run]| *run).collect::<Vec<_>>()).into_iter();
        // Neighbours that differ, as a blank border may be most of the sample.
        let mut pairs = Vec::new();
        for block in blocks() {
            pairs.extend(
                block
                    .iter()
                    .copied()
                    .zip(block.iter().copied().skip(1))
                    .filter(|(a, b)| (a - b).abs() > 0.0)
                    .step_by(7),
            );
        }
        let centre = median(pairs.iter().map(|(a, _)| *a)).unwrap_or(0.0);
        let unit = median(pairs.iter().map(|(a, b)| (a - b).abs())).unwrap_or(1.0);
        let scaled = |value: &f64| match value.is_finite() {
            true => ((value - centre) / unit).clamp(-FARTHEST, FARTHEST) as f32,
            false => f32::NAN,
        };
        let blocks = blocks().flat_map(|block| Array3::from_shape_vec(size, block.iter().map(scaled).collect()));
        let resolution = (1e-7 * centre.abs() / unit).max(1e-3);
        Ok(Self { blocks: blocks.collect(), is_cut, spacing, unit, resolution })
    }
}

/// The samples at these places, by way of a type that holds them exactly, and less any offset that they have.
fn read_less_offset<T: Element>(
    places: Vec<Vec<usize>>,
    source: &mut dyn Source,
    buffer_bytes: u64,
) -> Result<ArrayD<f64>> {
    let mut lattice = Lattice::<T>::new(places);
    lattice.fill(source, buffer_bytes)?;
    let samples = lattice.view()?;
    let offset = offset_of(samples.iter().map(|sample| sample.widen()), source.dtype());
    Ok(samples.mapv(|sample| sample.minus(offset)))
}

/// For each axis, how many runs to take and how long each is. Short axes choose first, and leave
/// what they cannot use to the rest.
fn runs(shape: &[usize], live: &[usize]) -> Vec<[usize; 2]> {
    let mut runs = vec![[1, 1]; shape.len()];
    let mut axes: Vec<usize> = (0..shape.len()).collect();
    axes.sort_by_key(|&axis| shape[axis]);
    let len_of = |axes: &[usize]| axes.iter().fold(1usize, |len, &axis| len.saturating_mul(shape[axis]));

    let (mut voxels, mut images) = (VOXELS, (VOXELS / len_of(live)).clamp(IMAGES, 256));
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

/// Of those that are finite.
pub(super) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
    let middle = values.len() / 2;
    (!values.is_empty()).then(|| *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
