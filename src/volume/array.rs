//! ndarray views, of any layout, as sources and sinks.

use std::ops::Range;

use ndarray::{ArrayBase, ArrayView, ArrayViewMut, Axis, Dimension, IxDyn, RawData};

use super::{DType, Element, Samples, Seal, Sink, SinkBlock, Source, SourceBlock, region::check_access};
use crate::error::{Result, err};

/// The region, without its axes of length 1, which would otherwise become the inner loop.
pub(super) fn crop<S: RawData>(mut array: ArrayBase<S, IxDyn>, region: &[Range<usize>]) -> ArrayBase<S, IxDyn> {
    for (axis, range) in region.iter().enumerate().rev() {
        if range.len() == 1 {
            array.index_axis_inplace(Axis(axis), range.start);
        } else {
            array.slice_axis_inplace(Axis(axis), range.clone().into());
        }
    }
    array
}

impl<T: Element, D: Dimension> Source for ArrayView<'_, T, D> {
    fn shape(&self) -> &[usize] {
        ArrayBase::shape(self)
    }

    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(ArrayBase::shape(self), T::DTYPE, region, out)?;
        let part = crop(self.view().into_dyn(), region);
        let out = ArrayViewMut::from_shape(part.raw_dim(), out.as_mut_slice()?);
        out.map_err(|cause| err!(InvalidArgument, "{cause}"))?.assign(&part);
        Ok(())
    }

    fn as_source_blocks(&mut self, region: &[Range<usize>], most: usize, _: Seal) -> Option<Vec<SourceBlock<'_>>> {
        Some(SourceBlock::of_array(crop(self.view().into_dyn(), region), most))
    }
}

impl<T: Element, D: Dimension> Sink for ArrayViewMut<'_, T, D> {
    fn shape(&self) -> &[usize] {
        ArrayBase::shape(self)
    }

    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        check_access(ArrayBase::shape(self), T::DTYPE, region, samples)?;
        let mut part = crop(self.view_mut().into_dyn(), region);
        let samples = ArrayView::from_shape(part.raw_dim(), samples.as_slice()?);
        part.assign(&samples.map_err(|cause| err!(InvalidArgument, "{cause}"))?);
        Ok(())
    }

    fn as_sink_blocks(&mut self, region: &[Range<usize>], most: usize, _: Seal) -> Option<Vec<SinkBlock<'_>>> {
        Some(SinkBlock::of_array(crop(self.view_mut().into_dyn(), region), most))
    }

    fn read_own(&mut self, region: &[Range<usize>], out: &mut Samples, _: Seal) -> Result<()> {
        self.view().read(region, out)
    }
}
