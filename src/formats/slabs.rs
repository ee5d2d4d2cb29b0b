//! Helpers for going through a whole source.

use std::ops::{DerefMut, Range};

use crate::{
    DType, Samples, Sink, Source,
    error::Result,
    volume::{blocks, region_len, slab_shape},
};

/// Covers a volume in C order with regions of about `bytes`, and lends `visit` a buffer for each.
pub(super) fn for_each_slab(
    shape: &[usize],
    dtype: DType,
    bytes: u64,
    mut visit: impl FnMut(&[Range<usize>], &mut Samples) -> Result<()>,
) -> Result<()> {
    let slab = slab_shape(shape, bytes.clamp(4 << 10, 8 << 20) as usize / dtype.bytes());
    let mut samples = Samples::new(dtype, slab.iter().product())?;
    blocks(shape, &slab).try_for_each(|region| {
        samples.set_len(region_len(&region));
        visit(&region, &mut samples)
    })
}

/// A source or a sink behind a reference or a box, for what takes one by value.
pub(crate) struct ByReference<P>(pub P);

impl<P: DerefMut<Target: Source> + Send> Source for ByReference<P> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.0.read(region, out)
    }
}

impl<P: DerefMut<Target: Sink> + Send> Sink for ByReference<P> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        self.0.write(region, samples)
    }
}
