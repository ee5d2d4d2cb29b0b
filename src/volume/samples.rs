//! A run of samples whose type is known only at run time.

use std::fmt;

use super::{DType, Element};
use crate::{
    error::{Result, ensure},
    memory::Block,
};

/// The samples of one region, in C order and the machine's byte order.
///
/// ```
/// let mut samples = stillvox::Samples::new(stillvox::DType::U16, 3)?;
/// samples.as_mut_slice::<u16>()?.copy_from_slice(&[1, 2, 3]);
/// assert_eq!(samples.as_bytes().len(), 6);
/// assert!(samples.as_slice::<f32>().is_err());
/// # Ok::<(), stillvox::Error>(())
/// ```
pub struct Samples {
    dtype: DType,
    len: usize,
    block: Block,
}

impl Samples {
    /// `len` zeros.
    ///
    /// # Errors
    ///
    /// If the system has not the memory.
    pub fn new(dtype: DType, len: usize) -> Result<Self> {
        Ok(Self { dtype, len, block: Block::new((len as u64).saturating_mul(dtype.bytes() as u64))? })
    }

    /// The type of the samples.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The samples.
    ///
    /// # Errors
    ///
    /// If `T` is not their type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_type(T::DTYPE)?;
        Ok(bytemuck::cast_slice(self.as_bytes()))
    }

    /// The samples, to change.
    ///
    /// # Errors
    ///
    /// If `T` is not their type.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_type(T::DTYPE)?;
        Ok(bytemuck::cast_slice_mut(self.as_bytes_mut()))
    }

    /// The samples as bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.block[..self.len * self.dtype.bytes()]
    }

    /// The samples as bytes, to change.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.block[..self.len * self.dtype.bytes()]
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Uses the first `len` of the samples that were allocated.
    pub(crate) fn set_len(&mut self, len: usize) {
        assert!(len * self.dtype.bytes() <= self.block.len());
        self.len = len;
    }

    /// Lets `fill` use the start of the same bytes as `len` samples of a type, which must fit.
    #[cfg(feature = "files")]
    pub(crate) fn lend<R>(&mut self, dtype: DType, len: usize, fill: impl FnOnce(&mut Self) -> R) -> R {
        let own = (std::mem::replace(&mut self.dtype, dtype), self.len);
        self.set_len(len);
        let result = fill(self);
        (self.dtype, self.len) = own;
        result
    }

    /// All the bytes that were allocated.
    pub(crate) fn as_scratch(&mut self) -> &mut [u8] {
        &mut self.block
    }

    pub(crate) fn check_type(&self, wanted: DType) -> Result<()> {
        ensure!(wanted == self.dtype, InvalidArgument, "the samples are {}, not {wanted}", self.dtype);
        Ok(())
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Samples").field("dtype", &self.dtype).field("len", &self.len).finish()
    }
}
