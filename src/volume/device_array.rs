//! Arrays in a device's memory.

use std::{
    any::Any,
    fmt,
    ops::Range,
    sync::{Arc, OnceLock},
};

use ndarray::{ArrayD, ArrayView, ArrayViewD, Dimension};

use super::{DType, Element, checked_len, for_each_stretch, show_shape};
use crate::{
    Device, DeviceKind, Size,
    backend::{Buffer, Command, Span},
    error::{Result, ensure, err},
    memory::Block,
    transfer,
};

/// An array in C order in a device's memory.
///
/// It is a [`Source`](crate::Source) and a [`Sink`](crate::Sink). A denoiser whose one device holds it reads or writes
/// an `f32` array there, with no trip through the host. [`interop`](crate::interop) gives its buffer.
///
/// ```
/// use stillvox::{DType, Denoiser, Device, DeviceArray};
///
/// let device = Device::open("auto")?;
/// let noisy = DeviceArray::upload(&device, ndarray::array![0_f32, 10.0].view())?;
/// let mut clean = DeviceArray::zeros(&device, noisy.shape(), DType::F32)?;
/// Denoiser::builder().weight(1.0).build(&device)?.run(&mut &noisy, &mut clean)?;
/// assert!((clean.to_array::<f32>()?[0] - 1.0).abs() < 0.05);
/// # Ok::<(), stillvox::Error>(())
/// ```
pub struct DeviceArray {
    /// The CPU backend's bytes, once a view has asked for them. Declared first, so that it lets go
    /// of them before `keeper` offers the buffer for reuse.
    viewed: OnceLock<Arc<Block>>,
    device: Device,
    pub(crate) buffer: Buffer,
    /// In bytes, and a multiple of 256.
    pub(crate) offset: u64,
    shape: Vec<usize>,
    dtype: DType,
    /// Whether it can be copied from, and to. Only a buffer of the application's own may forbid that.
    pub(crate) is_readable: bool,
    pub(crate) is_writable: bool,
    /// Whoever lends the buffer, and takes it back when the last array in it is dropped.
    pub(crate) keeper: Option<Arc<dyn Any + Send + Sync>>,
}

impl DeviceArray {
    /// Allocates an array of zeros. No budget covers it.
    ///
    /// # Errors
    ///
    /// If the device has not the memory, or is lost.
    pub fn zeros(device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        let array = Self::allocate(device, shape, dtype)?;
        let zeros = vec![0; array.padded_bytes().min(1 << 20) as usize];
        for at in (0..array.padded_bytes()).step_by(1 << 20) {
            transfer::store(device, &array.buffer, at, &zeros[..(array.padded_bytes() - at).min(1 << 20) as usize])?;
        }
        Ok(array)
    }

    /// Copies an array of any layout to the device, and waits until it is there.
    ///
    /// # Errors
    ///
    /// As for [`zeros`](Self::zeros).
    pub fn upload<T: Element, D: Dimension>(device: &Device, array: ArrayView<'_, T, D>) -> Result<Self> {
        let uploaded = Self::allocate(device, array.shape(), T::DTYPE)?;
        let packed = array.as_standard_layout();
        transfer::store(device, &uploaded.buffer, 0, bytemuck::cast_slice(packed.as_slice().unwrap_or_default()))?;
        Ok(uploaded)
    }

    /// Its samples are unspecified.
    pub(crate) fn allocate(device: &Device, shape: &[usize], dtype: DType) -> Result<Self> {
        let (bytes, most) = (Self::bytes_for(shape, dtype)?, device.backend().limits().max_array_bytes);
        ensure!(
            bytes <= most,
            OutOfMemory,
            "{} is over this device's limit of {} for one array",
            Size::from(bytes),
            Size::from(most)
        );
        Ok(Self::over(device, device.backend().allocate(bytes)?, 0, shape, dtype))
    }

    /// Padded to whole words, and never zero, as devices need.
    pub(crate) fn bytes_for(shape: &[usize], dtype: DType) -> Result<u64> {
        // ndarray panics at vast sides even if another is zero.
        let sides: Vec<usize> = shape.iter().map(|&side| side.max(1)).collect();
        let len = checked_len(&sides).and(checked_len(shape));
        let len = len.ok_or_else(|| err!(InvalidArgument, "the shape {} is too large", show_shape(shape)))?;
        Ok((len * dtype.bytes() as u64).max(1).next_multiple_of(4))
    }

    /// The buffer must hold [`bytes_for`](Self::bytes_for) from `offset` on.
    pub(crate) fn over(device: &Device, buffer: Buffer, offset: u64, shape: &[usize], dtype: DType) -> Self {
        Self {
            viewed: OnceLock::new(),
            device: device.clone(),
            buffer,
            offset,
            shape: shape.into(),
            dtype,
            is_readable: true,
            is_writable: true,
            keeper: None,
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the samples.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Copies it to the host, after all work that was queued on it.
    ///
    /// # Errors
    ///
    /// If `T` is not its type, the host has not the memory, or the device is lost.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        self.check_type::<T>()?;
        self.check_readable()?;
        let (mut samples, len) = (Vec::new(), self.shape.iter().product());
        let refused = |_| err!(OutOfMemory, "the system refused {} of memory", Size::from(self.padded_bytes()));
        samples.try_reserve_exact(len).map_err(refused)?;
        samples.resize(len, T::zeroed());
        transfer::fetch(&self.device, &self.buffer, self.offset, bytemuck::cast_slice_mut(&mut samples))?;
        ArrayD::from_shape_vec(self.shape(), samples).map_err(|cause| err!(InvalidArgument, "{cause}"))
    }

    /// On the CPU backend, the samples themselves, with no copy.
    ///
    /// # Errors
    ///
    /// If `T` is not its type, or it is on a GPU.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        self.check_type::<T>()?;
        if self.viewed.get().is_none() {
            let on_gpu = || {
                err!(
                    InvalidArgument,
                    "an array on {} cannot be viewed; copy it with `to_array`",
                    self.device.info().id()
                )
            };
            let backend = self.device.backend();
            ensure!(self.device.info().kind() == DeviceKind::Cpu, InvalidArgument, "{}", on_gpu());
            crate::backend::block_on(backend.wait(&backend.enqueue(Vec::new())?))?;
            let _ = self.viewed.set(backend.host_memory(&self.buffer).ok_or_else(on_gpu)?);
        }
        let bytes = self.viewed.get().map_or(&[][..], |block| &block[self.offset as usize..]);
        let samples = bytemuck::cast_slice(&bytes[..self.shape.iter().product::<usize>() * self.dtype.bytes()]);
        ArrayView::from_shape(self.shape(), samples).map_err(|cause| err!(InvalidArgument, "{cause}"))
    }

    pub(crate) fn padded_bytes(&self) -> u64 {
        Self::bytes_for(&self.shape, self.dtype).unwrap_or(0)
    }

    /// Another handle on the same samples.
    pub(crate) fn share(&self) -> Self {
        Self {
            is_readable: self.is_readable,
            is_writable: self.is_writable,
            keeper: self.keeper.clone(),
            ..Self::over(&self.device, self.buffer.clone(), self.offset, &self.shape, self.dtype)
        }
    }

    /// Lets go of the bytes that [`view`](Self::view) gave, so that they can be written again.
    pub(super) fn end_view(&mut self) {
        self.viewed.take();
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        ensure!(T::DTYPE == self.dtype, InvalidArgument, "the array is {}, not {}", self.dtype, T::DTYPE);
        Ok(())
    }

    pub(crate) fn check_readable(&self) -> Result<()> {
        ensure!(self.is_readable, InvalidArgument, "a buffer needs the usage COPY_SRC to be read");
        Ok(())
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        ensure!(self.is_writable, InvalidArgument, "a buffer needs the usage COPY_DST to be written");
        Ok(())
    }

    /// Packs a region into another buffer, from its word `start` on. Samples must be whole words.
    pub(crate) fn gather(&self, region: &[Range<usize>], packed: &Buffer, start: usize) -> Result<Command> {
        Ok(Command::Copy { from: self.buffer.clone(), to: packed.clone(), spans: self.spans(region, start)? })
    }

    /// The reverse of [`gather`](Self::gather).
    pub(crate) fn scatter(&self, region: &[Range<usize>], packed: &Buffer, start: usize) -> Result<Command> {
        let reversed = |span: Span| Span { from: span.to, to: span.from, ..span };
        let spans = self.spans(region, start)?.into_iter().map(reversed).collect();
        Ok(Command::Copy { from: packed.clone(), to: self.buffer.clone(), spans })
    }

    fn spans(&self, region: &[Range<usize>], first_word: usize) -> Result<Vec<Span>> {
        let (mut spans, size) = (Vec::new(), self.dtype.bytes() as u64);
        for_each_stretch(&self.shape, region, |stretch| {
            let (packed, bytes) = (4 * first_word as u64 + stretch.packed as u64 * size, stretch.run as u64 * size);
            let span = |(index, start): (u64, u64)| Span {
                from: self.offset + start * size,
                to: packed + index * bytes,
                bytes,
            };
            spans.extend((0..).zip(stretch.starts()).map(span));
            Ok(())
        })?;
        Ok(spans)
    }
}

impl fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceArray")
            .field("device", &self.device)
            .field("shape", &self.shape)
            .field("dtype", &self.dtype)
            .finish()
    }
}
