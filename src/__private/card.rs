//! A framework's arrays on a CUDA card, in any layout.
#![expect(unsafe_code, reason = "the Python package vouches for raw addresses")]

use crate::{
    DType, Device, DeviceArray, Result,
    backend::{
        Buffer,
        cuda::{self, framework},
    },
    error::ensure,
    interop,
};
pub use crate::{backend::cuda::framework::Mark, staging::relay::Relay};

/// The stream that must wait for whatever fills a [`View`].
pub fn stream(device: &Device) -> Result<usize> {
    framework::compute_stream(device.backend()).map(<*mut _>::addr)
}

/// The end of all that has been queued on that stream.
pub fn mark(device: &Device) -> Result<Mark> {
    Mark::new(device.backend())
}

/// An array in another library's memory.
#[derive(PartialEq)]
pub struct View {
    address: u64,
    shape: Vec<usize>,
    /// In bytes.
    strides: Vec<i64>,
    dtype: DType,
}

impl View {
    /// `strides` are in bytes.
    ///
    /// # Safety
    ///
    /// Each sample must lie in memory of the card that the view is used with, until all that is queued on it is over.
    pub unsafe fn new(address: u64, shape: Vec<usize>, strides: Vec<i64>, dtype: DType) -> Result<Self> {
        let size = dtype.bytes() as i64;
        let is_aligned = address as i64 % size == 0 && strides.iter().all(|stride| stride % size == 0);
        ensure!(is_aligned && strides.len() == shape.len(), InvalidArgument, "the array is not aligned; copy it");
        ensure!(!shape.contains(&0), InvalidArgument, "the array has no samples");
        Ok(Self { address, shape, strides, dtype })
    }

    fn packed_strides(&self) -> Vec<i64> {
        let after = |axis: usize| self.shape[axis + 1..].iter().product::<usize>() * self.dtype.bytes();
        (0..self.shape.len()).map(|axis| after(axis) as i64).collect()
    }

    /// Whether any byte lies between the first and the last of both.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let [one, other] = [self, other].map(|view| {
            let reaches = || view.shape.iter().zip(&view.strides).map(|(&side, stride)| (side as i64 - 1) * stride);
            let [back, on] = [i64::min, i64::max].map(|keep| reaches().map(|reach| keep(reach, 0)).sum::<i64>());
            view.address as i64 + back..view.address as i64 + on + view.dtype.bytes() as i64
        });
        one.start < other.end && other.start < one.end
    }

    /// The array itself, if it is in C order and made of whole words.
    pub fn as_packed(&self, device: &Device) -> Result<Option<DeviceArray>> {
        let mut axes = self.shape.iter().zip(&self.strides).zip(self.packed_strides());
        let bytes = self.shape.iter().product::<usize>() * self.dtype.bytes();
        let is_packed = axes.all(|((&side, &stride), packed)| side == 1 || stride == packed)
            && self.address.is_multiple_of(4)
            && bytes.is_multiple_of(4);
        let stream = framework::compute_stream(device.backend())?;
        // SAFETY: whoever made the view answers for the memory, and the stream is the device's own.
        let wrap = || unsafe { interop::array_from_cuda(device, self.address, &self.shape, self.dtype, stream) };
        is_packed.then(wrap).transpose()
    }

    /// An array in C order of this shape and type. It is the one in `kept`, unless that has to be replaced.
    pub fn spare<'a>(&self, device: &Device, kept: &'a mut Option<DeviceArray>) -> Result<&'a mut DeviceArray> {
        let suits = |array: &DeviceArray| array.shape() == self.shape && array.dtype() == self.dtype;
        let array =
            kept.take().filter(suits).map_or_else(|| DeviceArray::allocate(device, &self.shape, self.dtype), Ok)?;
        Ok(kept.insert(array))
    }

    /// Queues a copy into a [spare](Self::spare).
    pub fn copy_to(&self, spare: &DeviceArray) -> Result<()> {
        self.copy(spare, |own, packed| [own, packed])
    }

    /// Queues a copy from a [spare](Self::spare).
    pub fn copy_from(&self, spare: &DeviceArray) -> Result<()> {
        self.copy(spare, |own, packed| [packed, own])
    }

    fn copy(&self, spare: &DeviceArray, order: for<'a> fn(Layout<'a>, Layout<'a>) -> [Layout<'a>; 2]) -> Result<()> {
        let suits = spare.shape() == self.shape && spare.dtype() == self.dtype && spare.offset == 0;
        ensure!(suits, InvalidArgument, "the spare is for another array; this is a bug in stillvox");
        let (backend, packed_strides) = (spare.device().backend(), self.packed_strides());
        // SAFETY: whoever made the view answers for its memory, the spare holds as many samples, and the stream is
        // the device's own.
        unsafe {
            let own = cuda::borrow(backend, self.address, 0, framework::compute_stream(backend)?.cast())?;
            let layouts = order((&own, &self.strides), (&spare.buffer, &packed_strides));
            framework::restride(backend, &self.shape, self.dtype.bytes(), layouts)
        }
    }
}

type Layout<'a> = (&'a Buffer, &'a [i64]);
