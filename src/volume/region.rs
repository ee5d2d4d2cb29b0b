//! Index arithmetic on boxes of any rank. Positions within a whole volume are 64-bit.

use std::ops::Range;

use super::{DType, Samples};
use crate::error::{Result, ensure};

pub(crate) type Region = Vec<Range<usize>>;

/// Far past any storage, and low enough that no count of bytes or work overflows.
const MAX_SAMPLES: u64 = 1 << 50;

pub(crate) fn whole(shape: &[usize]) -> Region {
    shape.iter().map(|&side| 0..side).collect()
}

pub(crate) fn region_len(region: &[Range<usize>]) -> usize {
    region.iter().map(Range::len).product()
}

/// As [`region_len`], for a region that need not fit in memory.
pub(crate) fn volume_len(region: &[Range<usize>]) -> u64 {
    region.iter().map(|range| range.len() as u64).product()
}

pub(crate) fn region_shape(region: &[Range<usize>]) -> Vec<usize> {
    region.iter().map(Range::len).collect()
}

/// `region`, counted from the corner of `outer`.
pub(crate) fn within(region: &[Range<usize>], outer: &[Range<usize>]) -> Region {
    region.iter().zip(outer).map(|(range, outer)| range.start - outer.start..range.end - outer.start).collect()
}

/// The inverse of [`within`].
pub(crate) fn placed(region: &[Range<usize>], outer: &[Range<usize>]) -> Region {
    region.iter().zip(outer).map(|(range, outer)| range.start + outer.start..range.end + outer.start).collect()
}

/// The samples in a volume, or `None` if they are absurdly many.
pub(crate) fn checked_len(shape: &[usize]) -> Option<u64> {
    shape.iter().try_fold(1u64, |len, &side| len.checked_mul(side as u64)).filter(|&len| len <= MAX_SAMPLES)
}

pub(crate) fn show_shape(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("×")
}

/// Checks what a caller of `Source::read` or `Sink::write` must get right.
pub(crate) fn check_access(shape: &[usize], dtype: DType, region: &[Range<usize>], samples: &Samples) -> Result<()> {
    let inside = region.len() == shape.len()
        && region.iter().zip(shape).all(|(range, &side)| range.start <= range.end && range.end <= side);
    ensure!(inside, InvalidArgument, "the region {region:?} does not lie within {}", show_shape(shape));
    ensure!(
        samples.len() == region_len(region),
        InvalidArgument,
        "{} samples do not fill the region {region:?}",
        samples.len()
    );
    samples.check_type(dtype)
}

/// The coordinates of the `index`-th entry of a grid, in C order.
pub(crate) fn unravel(mut index: u64, shape: &[usize]) -> Vec<usize> {
    let mut at = vec![0; shape.len()];
    for (at, &side) in at.iter_mut().zip(shape).rev() {
        *at = (index % side as u64) as usize;
        index /= side as u64;
    }
    at
}

/// The shape of the largest blocks of at most `most` samples that are contiguous in C order.
pub(crate) fn slab_shape(shape: &[usize], mut most: usize) -> Vec<usize> {
    let mut block = shape.to_vec();
    for side in block.iter_mut().rev() {
        *side = most.clamp(1, *side);
        most /= *side;
    }
    block
}

/// Covers a volume with blocks, in C order.
pub(crate) fn blocks(shape: &[usize], block: &[usize]) -> impl Iterator<Item = Region> + use<> {
    let (shape, block) = (shape.to_vec(), block.to_vec());
    let counts: Vec<usize> = shape.iter().zip(&block).map(|(side, block)| side.div_ceil(*block)).collect();
    (0..counts.iter().map(|&count| count as u64).product()).map(move |index| {
        let at = unravel(index, &counts);
        (0..shape.len()).map(|axis| at[axis] * block[axis]..shape[axis].min((at[axis] + 1) * block[axis])).collect()
    })
}

/// Covers `region` with blocks of at most `most` samples, and also returns the length of the longest. They are made
/// of whole chunks, so that none is decoded twice, and so are one chunk if that is more.
pub(crate) fn cheap_blocks(
    region: &[Range<usize>],
    chunk: Option<&[usize]>,
    most: usize,
) -> (usize, impl Iterator<Item = Region> + use<>) {
    let chunk = chunk.map_or_else(|| vec![1; region.len()], Vec::from);
    let grid: Region =
        region.iter().zip(&chunk).map(|(range, side)| range.start - range.start % side..range.end).collect();
    let counts: Vec<usize> = grid.iter().zip(&chunk).map(|(range, &side)| range.len().div_ceil(side)).collect();
    let together = slab_shape(&counts, most / chunk.iter().product::<usize>());
    let block: Vec<usize> = together.iter().zip(&chunk).map(|(count, side)| count * side).collect();
    let longest = block.iter().zip(region).map(|(&side, range)| side.min(range.len())).product();
    let (all, region) = (blocks(&region_shape(&grid), &block), region.to_vec());
    let cut = move |block: Region| {
        let block = placed(&block, &grid).into_iter().zip(&region);
        block.map(|(own, wanted)| own.start.max(wanted.start)..own.end).collect()
    };
    (longest, all.map(cut))
}

/// `count` runs of `run` samples each, which lie `stride` apart in a volume from `first` on, and
/// next to each other in the packed region from `packed` on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub first: u64,
    pub packed: usize,
    pub run: usize,
    pub count: usize,
    pub stride: u64,
}

impl Stretch {
    /// Where each run starts in the volume.
    pub fn starts(self) -> impl Iterator<Item = u64> {
        (0..self.count as u64).map(move |index| self.first + index * self.stride)
    }
}

/// Walks a region of a C-order volume in as few stretches as there can be.
pub(crate) fn for_each_stretch(
    shape: &[usize],
    region: &[Range<usize>],
    mut visit: impl FnMut(Stretch) -> Result<()>,
) -> Result<()> {
    // Length and stride of each axis, fastest first. One that continues the last merges with it.
    let mut axes = vec![(1, 1)];
    let (mut origin, mut stride) = (0, 1u64);
    for (range, &side) in region.iter().zip(shape).rev() {
        origin += range.start as u64 * stride;
        match axes.last_mut() {
            _ if range.len() == 1 => {}
            Some((len, step)) if *len as u64 * *step == stride => *len *= range.len(),
            _ => axes.push((range.len(), stride)),
        }
        stride *= side as u64;
    }
    let (run, (count, stride)) = (axes[0].0, axes.get(1).copied().unwrap_or((1, 0)));
    for packed in (0..region_len(region)).step_by((run * count).max(1)) {
        let (mut first, mut rest) = (origin, packed / (run * count));
        for &(len, step) in axes.iter().skip(2) {
            first += (rest % len) as u64 * step;
            rest /= len;
        }
        visit(Stretch { first, packed, run, count, stride })?;
    }
    Ok(())
}
