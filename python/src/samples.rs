//! NumPy's memory as Rust slices. Python hands every array over as its bytes, in C order.
#![expect(unsafe_code, reason = "a buffer is a pointer and a length")]

use pyo3::{buffer::PyBuffer, prelude::*};
use stillvox::{
    Element, Error, ErrorKind, Result,
    ndarray::{ArrayViewD, ArrayViewMutD, IxDyn},
};

pub fn refusal(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause.to_string())
}

/// Contiguous memory that Python cannot free or resize meanwhile. As with NumPy's own functions,
/// it is for the user to keep other threads from writing to it.
pub struct Bytes(PyBuffer<u8>);

impl FromPyObject<'_, '_> for Bytes {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract().map(Self)
    }
}

impl Bytes {
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if self.0.len_bytes() == 0 {
            return Ok(&[]);
        }
        let bytes = self.0.as_slice_ptr().ok_or_else(|| refusal("the array is not contiguous"))?;
        // SAFETY: the buffer is held for as long as `self`.
        bytemuck::try_cast_slice(unsafe { bytes.as_ref() }).map_err(refusal)
    }

    pub fn view<T: Element>(&self, shape: &[usize]) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(IxDyn(shape), self.as_slice()?).map_err(refusal)
    }

    pub fn view_mut<T: Element>(&mut self, shape: &[usize]) -> Result<ArrayViewMutD<'_, T>> {
        let samples = bytemuck::try_cast_slice_mut(self.as_mut_slice()?).map_err(refusal)?;
        ArrayViewMutD::from_shape(IxDyn(shape), samples).map_err(refusal)
    }

    pub fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        let bytes = self.0.as_slice_ptr().filter(|_| !self.0.readonly());
        // SAFETY: as above, and the package never hands over as a target what is also being read.
        Ok(unsafe { bytes.ok_or_else(|| refusal("the array is read-only or not contiguous"))?.as_mut() })
    }
}

pub fn copy(from: &[u8], to: &mut [u8]) -> Result<()> {
    if from.len() != to.len() {
        return Err(refusal(format_args!("an array gave {} bytes for a region of {}", from.len(), to.len())));
    }
    to.copy_from_slice(from);
    Ok(())
}
