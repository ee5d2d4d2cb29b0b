//! Owned handles on the driver's objects.
//!
//! cudarc's raw bindings are used, not its safe layer: that one panics at a symbol which an old
//! driver lacks, and changes the calling thread's current context for good.

use std::{ptr, sync::Arc};

use cudarc::driver::sys::{self, CUresult};

use crate::error::{Result, err};

/// Calls a driver function and checks its result. The arguments must be valid for it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: `find` has checked that the driver is present and new enough to have every
        // function used here, and each call site passes live handles and valid pointers.
        $crate::backend::cuda::driver::check(stringify!($function), unsafe { cudarc::driver::sys::$function($($argument),*) })
    };
}
pub(super) use call;

pub(super) fn check(function: &str, result: CUresult) -> Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(err!(OutOfMemory, "CUDA is out of memory in {function}")),
        // By number: a newer driver may return a code that the bindings have no name for.
        _ => Err(err!(
            DeviceLost,
            "{function} failed with CUDA error {}; try again, or choose another device (--device)",
            result as u32
        )),
    }
}

pub(super) fn attribute(device: sys::CUdevice, attribute: sys::CUdevice_attribute) -> Result<i32> {
    let mut value = 0;
    call!(cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value)
}

/// A handle that the driver lets any thread use.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shared<T>(pub T);

// SAFETY: the driver API is thread-safe, and the handles are never dereferenced on our side.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

pub(super) type Stream = Shared<sys::CUstream>;

/// A card's primary context, which PyTorch and the CUDA runtime use too, with our streams in it.
pub(super) struct Context {
    device: sys::CUdevice,
    handle: Shared<sys::CUcontext>,
    streams: Vec<Stream>,
    pub module: Shared<sys::CUmodule>,
}

impl Context {
    pub fn retain(device: sys::CUdevice) -> Result<Self> {
        let mut handle = ptr::null_mut();
        call!(cuDevicePrimaryCtxRetain(&mut handle, device))?;
        Ok(Self { device, handle: Shared(handle), streams: Vec::new(), module: Shared(ptr::null_mut()) })
    }

    /// Runs `calls` with this context current, and then puts back the thread's own.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        call!(cuCtxPushCurrent_v2(self.handle.0))?;
        let result = calls();
        let popped = call!(cuCtxPopCurrent_v2(&mut ptr::null_mut()));
        result.and_then(|value| popped.map(|()| value))
    }

    /// The stream does not wait for the default one, on which other libraries may be busy.
    pub fn add_stream(&mut self) -> Result<Stream> {
        let mut stream = ptr::null_mut();
        let created =
            self.enter(|| call!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)));
        self.streams.extend((!stream.is_null()).then_some(Shared(stream)));
        created.map(|()| Shared(stream))
    }

    /// Free and total bytes.
    pub fn memory(&self) -> Result<[u64; 2]> {
        let (mut free, mut total) = (0, 0);
        self.enter(|| call!(cuMemGetInfo_v2(&mut free, &mut total)))?;
        Ok([free as u64, total as u64])
    }

    /// Waits for all our streams. Each is tried, whatever became of the others.
    pub fn drain(&self) {
        for stream in &self.streams {
            let _ = self.enter(|| call!(cuStreamSynchronize(stream.0)));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.drain();
        let _ = self.enter(|| {
            for stream in &self.streams {
                let _ = call!(cuStreamDestroy_v2(stream.0));
            }
            if self.module.0.is_null() { Ok(()) } else { call!(cuModuleUnload(self.module.0)) }
        });
        let _ = call!(cuDevicePrimaryCtxRelease_v2(self.device));
    }
}

/// A point in a stream.
pub(super) struct Event {
    context: Arc<Context>,
    handle: Shared<sys::CUevent>,
    pub stream: Stream,
}

impl Event {
    /// The context must be current.
    pub fn record(context: &Arc<Context>, stream: Stream) -> Result<Arc<Self>> {
        // A blocking wait leaves the core to the threads that read and convert.
        let flags =
            sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 | sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
        let mut handle = ptr::null_mut();
        call!(cuEventCreate(&mut handle, flags))?;
        let event = Self { context: context.clone(), handle: Shared(handle), stream };
        call!(cuEventRecord(handle, stream.0))?;
        Ok(Arc::new(event))
    }

    /// Holds back later work on `stream` until this point. The context must be current.
    pub fn precede(&self, stream: Stream) -> Result<()> {
        if stream == self.stream { Ok(()) } else { call!(cuStreamWaitEvent(stream.0, self.handle.0, 0)) }
    }

    pub fn wait(&self) -> Result<()> {
        self.context.enter(|| call!(cuEventSynchronize(self.handle.0)))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let _ = self.context.enter(|| call!(cuEventDestroy_v2(self.handle.0)));
    }
}
