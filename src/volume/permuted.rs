//! A volume that is stored with its axes in another order.

use std::ops::Range;

use ndarray::{ArrayView, ArrayViewMut};

use super::{DType, Region, Samples, Seal, Sink, SinkBlock, Source, SourceBlock, check_access, with_element};
use crate::error::{Result, err};

pub(crate) struct Permuted<V> {
    stored: V,
    shape: Vec<usize>,
    /// For each axis of the stored volume, the axis of ours that it is.
    order: Vec<usize>,
}

pub(crate) fn permute<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

impl<V> Permuted<V> {
    /// `stored` must have the shape `permute(shape, order)`.
    pub fn new(stored: V, shape: &[usize], order: Vec<usize>) -> Self {
        Self { stored, shape: shape.into(), order }
    }

    /// The region as stored, if every region packs the same way in both orders.
    fn unreordered(&self, region: &[Range<usize>]) -> Option<Region> {
        self.order.iter().filter(|&&axis| self.shape[axis] > 1).is_sorted().then(|| permute(region, &self.order))
    }

    /// The region as stored, and a buffer for it unless it packs the same way in both orders.
    fn place(&self, region: &[Range<usize>], samples: &Samples) -> Result<(Region, Option<Samples>)> {
        let same_packing = self.order.iter().filter(|&&axis| region[axis].len() > 1).is_sorted();
        Ok((
            permute(region, &self.order),
            (!same_packing).then(|| Samples::new(samples.dtype(), samples.len())).transpose()?,
        ))
    }
}

/// Copies the samples of `region` so that axis `i` of `to` is axis `order[i]` of `from`.
fn transpose(from: &Samples, region: &[Range<usize>], order: &[usize], to: &mut Samples) -> Result<()> {
    let shape: Vec<usize> = region.iter().map(Range::len).collect();
    let mismatch = |cause| err!(InvalidArgument, "{cause}");
    with_element!(from.dtype(), T => {
        let from = ArrayView::from_shape(shape, from.as_slice::<T>()?).map_err(mismatch)?.permuted_axes(order);
        ArrayViewMut::from_shape(from.raw_dim(), to.as_mut_slice()?).map_err(mismatch)?.assign(&from);
    });
    Ok(())
}

impl<V: Source> Source for Permuted<V> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.stored.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, self.stored.dtype(), region, out)?;
        let (region, buffer) = self.place(region, out)?;
        let Some(mut buffer) = buffer else { return self.stored.read(&region, out) };
        self.stored.read(&region, &mut buffer)?;
        transpose(&buffer, &region, &inverse(&self.order), out)
    }

    fn as_source_blocks(&mut self, region: &[Range<usize>], most: usize, seal: Seal) -> Option<Vec<SourceBlock<'_>>> {
        let region = self.unreordered(region)?;
        self.stored.as_source_blocks(&region, most, seal)
    }

    fn as_reversed(&mut self, _: Seal) -> Option<&mut dyn Source> {
        self.order.iter().rev().is_sorted().then_some(&mut self.stored)
    }
}

impl<V: Sink> Sink for Permuted<V> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.stored.dtype()
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        check_access(&self.shape, self.stored.dtype(), region, samples)?;
        let (stored_region, mut buffer) = self.place(region, samples)?;
        buffer.iter_mut().try_for_each(|buffer| transpose(samples, region, &self.order, buffer))?;
        self.stored.write(&stored_region, buffer.as_ref().unwrap_or(samples))
    }

    fn as_sink_blocks(&mut self, region: &[Range<usize>], most: usize, seal: Seal) -> Option<Vec<SinkBlock<'_>>> {
        let region = self.unreordered(region)?;
        self.stored.as_sink_blocks(&region, most, seal)
    }
}

/// The order that undoes another.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<usize> = (0..order.len()).collect();
    inverse.sort_by_key(|&axis| order[axis]);
    inverse
}
