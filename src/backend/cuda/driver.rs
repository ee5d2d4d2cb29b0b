//! Owned handles on the driver's objects.
//!
//! cudarc's raw bindings are used, not its safe layer: that one panics at a symbol which an old
//! driver lacks, and changes the calling thread's current context for good.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr,
    sync::{Arc, OnceLock},
};

use cudarc::driver::sys::{self, CUresult};

use crate::{
    backend::info::Memory,
    error::{Result, ensure},
};

/// Calls a driver function and returns its result code. The call is unsafe, so each use needs an
/// `unsafe` block of its own, with the reason why its arguments are valid.
///
/// The bindings give the signature, but the symbol is called directly: they would panic if it were
/// missing, and their enum of results cannot hold the codes of a newer driver.
macro_rules! call_raw {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let signature: unsafe fn($($crate::backend::cuda::driver::call_raw!(@infer $argument)),*) -> _ = cudarc::driver::sys::$function;
        match $crate::backend::cuda::driver::resolve(signature, &ADDRESS, stringify!($function)) {
            Some(function) => function($($argument),*),
            None => cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_FOUND as u32,
        }
    }};
    (@infer $argument:expr) => { _ };
}

/// As [`call_raw`], with the result checked.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        $crate::backend::cuda::driver::check(stringify!($function), $crate::backend::cuda::driver::call_raw!($function $arguments))
    };
}
pub(super) use {call, call_raw};

/// The type of one of the bindings' functions.
pub(super) trait Signature {
    type Symbol: Copy;
}

macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> CUresult {
            type Symbol = unsafe extern "system" fn($first, $($rest),*) -> u32;
        }
        signatures!($($rest)*);
    };
}
signatures!(A B C D E F G H I J K);

/// The driver must be present.
pub(super) fn resolve<S: Signature>(_: S, address: &OnceLock<Option<usize>>, name: &str) -> Option<S::Symbol> {
    // SAFETY: the bindings give the signature of the symbol of this name.
    unsafe { symbol(address, name) }
}

/// # Safety
///
/// `F` must be the type of the driver's function of this name.
unsafe fn symbol<F: Copy>(address: &OnceLock<Option<usize>>, name: &str) -> Option<F> {
    // SAFETY: the library is never unloaded, and the caller answers for the type.
    unsafe {
        let address = (*address.get_or_init(|| sys::culib().get::<usize>(name.as_bytes()).ok().map(|symbol| *symbol)))?;
        Some(std::mem::transmute_copy(&address))
    }
}

/// The driver's own name for a result, which may be newer than the bindings.
fn error_name(code: u32) -> String {
    static ADDRESS: OnceLock<Option<usize>> = OnceLock::new();
    let mut name = ptr::null();
    // SAFETY: this is `cuGetErrorName`'s signature, with the enum as its integer. It sets `name` to
    // null or to a string that is never freed.
    let name = unsafe {
        symbol::<unsafe extern "system" fn(u32, *mut *const c_char) -> u32>(&ADDRESS, "cuGetErrorName")
            .filter(|get_name| get_name(code, &mut name) == 0 && !name.is_null())
            .map(|_| CStr::from_ptr(name).to_string_lossy())
    };
    name.map_or(format!("CUDA error {code}"), |name| format!("{name} ({code})"))
}

pub(super) fn check(function: &str, code: u32) -> Result<()> {
    ensure!(code != CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32, OutOfMemory, "CUDA is out of memory in {function}");
    ensure!(
        code == 0,
        DeviceLost,
        [device],
        "{function} failed with {}; try again, or choose another device",
        error_name(code)
    );
    Ok(())
}

pub(super) fn attribute(device: sys::CUdevice, attribute: sys::CUdevice_attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: it writes one integer to `value`. An unknown device is an error code.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
}

/// A handle that the driver lets any thread use.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shared<T>(pub T);

// SAFETY: the driver API is thread-safe, and the handles are never dereferenced on our side.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

/// Either one of our own, which lives as long as its [`Context`], or one that the caller of
/// [`lend`](super::lend) keeps alive for as long as we know it.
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
        // SAFETY: it writes one handle, which `drop` releases.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        Ok(Self { device, handle: Shared(handle), streams: Vec::new(), module: Shared(ptr::null_mut()) })
    }

    /// Runs `calls` with this context current, and then puts back the thread's own.
    pub fn enter<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle.0)) }?;
        let result = calls();
        // SAFETY: it undoes the push above, and writes one handle to a temporary.
        let popped = unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        result.and_then(|value| popped.map(|()| value))
    }

    /// The stream does not wait for the default one, on which other libraries may be busy.
    pub fn add_stream(&mut self) -> Result<Stream> {
        let mut stream = ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: it writes one handle, which `drop` destroys.
        let created = self.enter(|| unsafe { call!(cuStreamCreate(&mut stream, flags)) });
        self.streams.extend((!stream.is_null()).then_some(Shared(stream)));
        created.map(|()| Shared(stream))
    }

    /// Has the driver compile `ptx`. A failure comes with the compiler's log.
    pub fn load_module(&mut self, ptx: &CStr) -> Result<()> {
        use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
        let (mut module, mut log) = (ptr::null_mut(), [0u8; 4096]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(log.len() - 1)];
        // SAFETY: `ptx` ends in a zero, both arrays have the two entries that are named, and the size that is
        // given for the log leaves its last byte zero.
        let loaded = self.enter(|| unsafe {
            call!(cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
        });
        self.module = Shared(module);
        loaded.map_err(|error| match CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().trim() {
            "" => error,
            log => error.then(format!(". The driver's compiler said: {log}")),
        })
    }

    pub fn memory(&self) -> Result<Memory> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes one size to each.
        self.enter(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
        Ok(Memory { total: total as u64, free: Some(free as u64) })
    }

    /// Waits for all our streams. Each is tried, whatever became of the others.
    pub fn drain(&self) {
        for stream in &self.streams {
            // SAFETY: our streams live as long as `self`.
            let _ = self.enter(|| unsafe { call!(cuStreamSynchronize(stream.0)) });
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.drain();
        let _ = self.enter(|| {
            for stream in &self.streams {
                // SAFETY: whatever could still use the stream would hold this context.
                let _ = unsafe { call!(cuStreamDestroy_v2(stream.0)) };
            }
            // SAFETY: the streams were drained, so none of its kernels is running.
            if self.module.0.is_null() { Ok(()) } else { unsafe { call!(cuModuleUnload(self.module.0)) } }
        });
        // SAFETY: this is the one release for the retain that made `self`.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

/// A point in a stream.
pub(super) struct Event {
    pub context: Arc<Context>,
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
        // SAFETY: it writes one handle, which `drop` destroys.
        unsafe { call!(cuEventCreate(&mut handle, flags)) }?;
        let event = Self { context: context.clone(), handle: Shared(handle), stream };
        // SAFETY: the event was just made, and a `Stream` is alive while it is in use.
        unsafe { call!(cuEventRecord(handle, stream.0)) }?;
        Ok(Arc::new(event))
    }

    /// Holds back later work on `stream` until this point. The context must be current.
    pub fn precede(&self, stream: Stream) -> Result<()> {
        // SAFETY: the event lives as long as `self`, and a `Stream` is alive while it is in use.
        if stream == self.stream { Ok(()) } else { unsafe { call!(cuStreamWaitEvent(stream.0, self.handle.0, 0)) } }
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event lives as long as `self`.
        self.context.enter(|| unsafe { call!(cuEventSynchronize(self.handle.0)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle, and the driver lets a pending event be destroyed.
        let _ = self.context.enter(|| unsafe { call!(cuEventDestroy_v2(self.handle.0)) });
    }
}
