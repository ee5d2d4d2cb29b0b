//! Sharing devices and buffers with your own GPU code.
//!
//! This is the only module that names a wgpu type. Use its re-export of [`wgpu`], or depend on
//! wgpu 31, which is part of this API. CUDA's handles pass as plain pointers and addresses, so they
//! suit any bindings. `examples/interop.rs` is a whole program.

use std::any::Any;

use crate::{
    DType, Device, DeviceArray,
    backend::wgpu::{Wgpu, adapters},
    error::{Result, ensure},
    volume::show_shape,
};

pub use wgpu;

/// Wraps your own device and queue. Work is sized from the limits that the device was made with,
/// and your error and device-lost callbacks are left as they are.
///
/// wgpu cannot say how much memory such a device has free, so give the denoiser a
/// [`device_memory`](crate::DenoiserBuilder::device_memory) if it may use more than 0.8 GiB.
///
/// # Errors
///
/// If the device's limits are below WebGPU's defaults in a way that matters.
pub fn device_from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
    let info = adapters::describe(&device.adapter_info(), &device.limits());
    Ok(Device::new(Box::new(Wgpu::new(device.clone(), queue.clone(), info.kind(), false)?), info))
}

/// The wgpu device and queue behind a device, or `None` for the CPU and CUDA.
pub fn wgpu_device(device: &Device) -> Option<(&wgpu::Device, &wgpu::Queue)> {
    let backend: &dyn Any = device.backend();
    backend.downcast_ref::<Wgpu>().map(|backend| (&backend.device, &backend.queue))
}

/// Takes the start of your own buffer as an array in C order. The buffer must have been made on
/// that device, and needs the usage `COPY_SRC` to be a source and `COPY_DST` to be a sink.
///
/// Work that you submitted to the queue beforehand is done before the array is read.
///
/// # Errors
///
/// If the device is not a wgpu one, or the buffer is too short.
pub fn array_from_wgpu(device: &Device, buffer: &wgpu::Buffer, shape: &[usize], dtype: DType) -> Result<DeviceArray> {
    ensure!(wgpu_device(device).is_some(), InvalidArgument, "{} is not a wgpu device", device.info().id());
    let (needed, size) = (DeviceArray::bytes_for(shape, dtype)?, buffer.size());
    ensure!(
        needed <= size,
        InvalidArgument,
        "{} {dtype} takes {needed} bytes, and the buffer has {size}",
        show_shape(shape)
    );
    let mut array = DeviceArray::over(device, Wgpu::import(buffer.clone()), 0, shape, dtype);
    array.is_readable = buffer.usage().contains(wgpu::BufferUsages::COPY_SRC);
    array.is_writable = buffer.usage().contains(wgpu::BufferUsages::COPY_DST);
    Ok(array)
}

/// An array's place in its buffer, ready to bind as storage, or `None` for the CPU and CUDA.
///
/// Submit your work to [the device's queue](wgpu_device) before you drop the array. The queue then
/// orders it after whatever fills the array, and before whatever reuses the buffer.
pub fn wgpu_binding(array: &DeviceArray) -> Option<wgpu::BufferBinding<'_>> {
    let buffer = Wgpu::export(&array.buffer)?;
    Some(wgpu::BufferBinding { buffer, offset: array.offset, size: wgpu::BufferSize::new(array.padded_bytes()) })
}

/// An array's address in its card's primary context, for work on a stream of yours.
///
/// `stream` is made to wait for whatever fills the array. Whatever you queue on it before you drop
/// the array is done before the memory is reused or freed.
///
/// # Safety
///
/// `stream` must be a `CUstream` of that primary context, or one of its default streams, and must
/// outlive the array, or the batch that it belongs to.
///
/// # Errors
///
/// If the array is not on a CUDA device, or the device is lost.
#[cfg(feature = "cuda")]
#[expect(unsafe_code, reason = "the caller vouches for a raw handle")]
pub unsafe fn cuda_pointer(array: &DeviceArray, stream: *mut std::ffi::c_void) -> Result<u64> {
    // SAFETY: the caller's promise is the one that `lend` asks for.
    Ok(unsafe { crate::backend::cuda::lend(&array.buffer, for_any_thread(stream).cast()) }? + array.offset)
}

/// Takes your own memory on a CUDA card as an array in C order.
///
/// Whenever the array is read or written, that comes after what you have queued on `stream` by then. A run has ended
/// on the card when it returns, so any stream may then use the result.
///
/// # Safety
///
/// `address` must be of the card's primary context, and hold the array, rounded up to a multiple of four bytes. `stream`
/// must be a `CUstream` of that context, or one of its default streams. Both must outlive the array, and nothing else
/// may write to the memory during a run.
///
/// # Errors
///
/// If the device is not a CUDA one, or the address is null or not a multiple of four.
#[cfg(feature = "cuda")]
#[expect(unsafe_code, reason = "the caller vouches for a raw address")]
pub unsafe fn array_from_cuda(
    device: &Device,
    address: u64,
    shape: &[usize],
    dtype: DType,
    stream: *mut std::ffi::c_void,
) -> Result<DeviceArray> {
    ensure!(
        address != 0 && address.is_multiple_of(4),
        InvalidArgument,
        "the address {address:#x} is null or not a multiple of four; copy the array to an allocation of its own"
    );
    let (bytes, stream) = (DeviceArray::bytes_for(shape, dtype)?, for_any_thread(stream));
    // SAFETY: the caller's promise is the one that `borrow` asks for, since every use of an array is waited for.
    let buffer = unsafe { crate::backend::cuda::borrow(device.backend(), address, bytes, stream.cast()) }?;
    Ok(DeviceArray::over(device, buffer, 0, shape, dtype))
}

/// `CU_STREAM_PER_THREAD` would mean another stream on each of our threads. `CU_STREAM_LEGACY` is ordered with those of
/// all threads.
#[cfg(feature = "cuda")]
fn for_any_thread(stream: *mut std::ffi::c_void) -> *mut std::ffi::c_void {
    if stream.addr() == 2 { std::ptr::without_provenance_mut(1) } else { stream }
}
