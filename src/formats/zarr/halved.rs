//! The next level of a pyramid, as a source.

use std::ops::Range;

use ndarray::Dimension;

use crate::{
    DType, Element, Samples, Source,
    error::Result,
    volume::{Region, cheap_blocks, check_access, region_len, with_element, within},
};

/// Each voxel is the mean of those that it covers, with NaNs left out. The order of each sum is fixed, so the
/// result does not depend on the regions.
pub(super) struct Halved<'a> {
    pub finer: &'a mut dyn Source,
    /// The finer level is read in whole chunks of this shape. Along a halved axis that is even, or the whole side.
    pub finer_chunk: Vec<usize>,
    /// Each side is the finer level's, or half of that, rounded up. The last axis is spatial.
    pub shape: Vec<usize>,
    pub buffer_bytes: u64,
}

impl Source for Halved<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.finer.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        let (dtype, sides) = (self.dtype(), self.finer.shape().to_vec());
        check_access(&self.shape, dtype, region, out)?;
        let factors = Vec::from_iter(sides.iter().zip(&self.shape).map(|(finer, own)| 1 + usize::from(finer != own)));
        let covered =
            |axis: usize| region[axis].start * factors[axis]..sides[axis].min(region[axis].end * factors[axis]);
        let covered = Region::from_iter((0..sides.len()).map(covered));
        let most = self.buffer_bytes as usize / dtype.bytes();
        let (longest, blocks) = cheap_blocks(&covered, Some(&self.finer_chunk), most);
        let mut samples = Samples::new(dtype, longest)?;
        for block in blocks {
            samples.set_len(region_len(&block));
            self.finer.read(&block, &mut samples)?;
            let block = within(&block, &covered);
            with_element!(dtype, T => average::<T>(samples.as_slice()?, &block, &factors, out.as_mut_slice()?, region));
        }
        Ok(())
    }
}

/// `from` holds `block`, which is counted in fine voxels from the corner of `region`, and `to` holds `region`.
fn average<T: Element>(from: &[T], block: &[Range<usize>], factors: &[usize], to: &mut [T], region: &[Range<usize>]) {
    /// Eight values that are scaled by this cannot overflow their sum.
    const SCALE: f64 = 0.125;
    let last = block.len() - 1;
    let counts = Vec::from_iter(block.iter().zip(factors).map(|(range, &factor)| range.len().div_ceil(factor)));
    let (width, mut totals) = (block[last].len(), vec![(0.0, 0.0); counts[last]]);
    for row in ndarray::indices(&counts[..last]) {
        totals.fill((0.0, 0.0));
        for corner in ndarray::indices(&factors[..last]) {
            let fine_row = (0..last).try_fold(0, |index, axis| {
                let at = row[axis] * factors[axis] + corner[axis];
                (at < block[axis].len()).then(|| index * block[axis].len() + at)
            });
            let Some(fine_row) = fine_row else { continue };
            for ((sum, weight), run) in totals.iter_mut().zip(from[fine_row * width..][..width].chunks(factors[last])) {
                for value in run.iter().map(|value| value.widen()).filter(|value| !value.is_nan()) {
                    (*sum, *weight) = (*sum + SCALE * value, *weight + SCALE);
                }
            }
        }
        let place = |axis: usize| block[axis].start / factors[axis] + row.slice().get(axis).unwrap_or(&0);
        let first = (0..=last).fold(0, |index, axis| index * region[axis].len() + place(axis));
        to[first..].iter_mut().zip(&totals).for_each(|(to, (sum, weight))| *to = T::nearest(sum / weight));
    }
}
