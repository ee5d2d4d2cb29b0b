//! Which chunks a region touches, and the copying of their samples.

use std::ops::Range;

use ndarray::{ArrayView, ArrayViewMut, Slice};

use crate::{
    error::{Result, err},
    volume::{Region, inverse, permute, region_shape},
};

/// The place in the grid of each chunk that a region touches, in C order.
pub(in crate::formats) fn chunks_of(
    region: &[Range<usize>],
    chunk: &[usize],
) -> impl Iterator<Item = Vec<usize>> + Send + use<> {
    let (first, counts): (Vec<usize>, Vec<usize>) = (region.iter().zip(chunk))
        .map(|(range, &side)| (range.start / side, range.end.div_ceil(side) - range.start / side))
        .unzip();
    (0..counts.iter().map(|&count| count as u64).product()).map(move |index| {
        crate::volume::unravel(index, &counts).iter().zip(&first).map(|(at, first)| at + first).collect()
    })
}

/// What the chunk at a place in the grid covers, which may reach past the volume.
pub(in crate::formats) fn extent(at: &[usize], chunk: &[usize]) -> Region {
    at.iter().zip(chunk).map(|(at, side)| at * side..(at + 1) * side).collect()
}

/// Samples that cover a region of a volume.
pub(in crate::formats) enum Patch<'a> {
    /// With their axes in this order, slowest first.
    Samples(&'a [u8], &'a [usize]),
    /// One sample that stands for all.
    Constant(&'a [u8]),
}

/// Copies what two regions have in common. `to` is in C order.
pub(in crate::formats) fn paste(
    from: Patch<'_>,
    source: &[Range<usize>],
    to: &mut [u8],
    target: &[Range<usize>],
) -> Result<()> {
    fn each<const N: usize>(
        from: Patch<'_>,
        source: &[Range<usize>],
        to: &mut [u8],
        target: &[Range<usize>],
    ) -> Result<(), ndarray::ShapeError> {
        let common = |axis: usize, within: &[Range<usize>]| {
            let (a, b, origin) = (&source[axis], &target[axis], within[axis].start);
            Slice::from(a.start.max(b.start) - origin..a.end.min(b.end) - origin)
        };
        let mut to = ArrayViewMut::from_shape(region_shape(target), to.as_chunks_mut::<N>().0)?;
        to.slice_each_axis_inplace(|axis| common(axis.axis.0, target));
        match from {
            Patch::Constant(sample) => to.fill(std::array::from_fn(|byte| sample[byte])),
            Patch::Samples(bytes, order) => {
                let stored = ArrayView::from_shape(permute(&region_shape(source), order), bytes.as_chunks::<N>().0)?;
                let mut from = stored.permuted_axes(inverse(order));
                from.slice_each_axis_inplace(|axis| common(axis.axis.0, source));
                to.assign(&from);
            }
        }
        Ok(())
    }
    match to.len() / crate::volume::region_len(target) {
        1 => each::<1>(from, source, to, target),
        2 => each::<2>(from, source, to, target),
        4 => each::<4>(from, source, to, target),
        _ => each::<8>(from, source, to, target),
    }
    .map_err(|cause| err!(InvalidData, "a chunk does not have its shape: {cause}"))
}
