//! The seam between the logic, which is written once, and the devices.
//!
//! A backend is one queue. Commands take effect in the order submitted, and a backend may overlap
//! those that share no buffer. Handles are opaque, so a wrapper can pass them straight through.

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod filler;
mod info;
mod limits;
#[cfg(test)]
pub(crate) mod probe;
#[cfg(feature = "cli")]
pub(crate) mod simulated;
pub(crate) mod wgpu;

use std::{
    any::Any,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
};

pub(crate) use filler::Filler;
pub use info::{DeviceInfo, DeviceKind};
pub(crate) use limits::{Limits, MAX_THREADS, QueueDepth, default_threads};

use crate::{
    error::{Result, err},
    kernel::Kernel,
};

/// Whether this is a build with no threads and no files, in which nothing may block.
pub(crate) const IN_BROWSER: bool = cfg!(target_family = "wasm");

pub(crate) type Waiting<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

/// Blocks until `work` is done. A browser cannot, so there only what needs no waiting succeeds.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    if !IN_BROWSER {
        return pollster::block_on(work);
    }
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(err!(InvalidArgument, "a browser cannot block on its GPU; use `Denoiser::run_async`")),
    }
}

pub(crate) trait Backend: Any + Send + Sync {
    fn limits(&self) -> Limits;

    /// Device memory with unspecified contents. Running out is an ordinary error.
    fn allocate(&self, bytes: u64) -> Result<Buffer>;

    /// Host memory that the device can copy from or to: pinned, where that means anything.
    fn allocate_staging(&self, bytes: u64, direction: Direction) -> Result<Staging>;

    /// Lets `fill` write to an upload buffer. Its last upload must have been waited for.
    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(Filler<'_>) -> Result<()>) -> Result<()>;

    /// Lets `drain` read a download buffer. Its last download must have been waited for.
    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

    /// Queues the commands and returns at once. Their buffers stay alive until they are done.
    fn submit(&self, commands: Vec<Command>) -> Result<Fence>;

    /// Resolves when the submission is done. If that or any earlier one failed, so does this.
    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

/// Every offset and length is in bytes, and a multiple of four.
#[derive(Clone)]
pub(crate) enum Command {
    Transfer(Transfer),
    /// Between two different buffers of the device.
    Copy {
        from: Buffer,
        to: Buffer,
        spans: Vec<Span>,
    },
    Run {
        kernel: Kernel,
        buffers: Vec<Buffer>,
    },
}

/// Between the start of a staging buffer and `offset` in a device buffer.
#[derive(Clone)]
pub(crate) struct Transfer {
    pub direction: Direction,
    pub staging: Staging,
    pub buffer: Buffer,
    pub offset: u64,
    pub bytes: u64,
    /// Whether all else in both buffers may be lost, which lets the CPU swap two pointers.
    pub moves: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
}

impl Command {
    /// A transfer that [`moves`](Transfer::moves).
    pub fn hand_over(direction: Direction, staging: &Staging, buffer: &Buffer, offset: u64, bytes: u64) -> Self {
        Self::Transfer(Transfer {
            direction,
            staging: staging.clone(),
            buffer: buffer.clone(),
            offset,
            bytes,
            moves: true,
        })
    }
}

/// A backend's own object, shared by its clones.
#[derive(Clone)]
pub(crate) struct Handle(Arc<dyn Any + Send + Sync>);

impl Handle {
    fn new(object: impl Any + Send + Sync) -> Self {
        Self(Arc::new(object))
    }

    fn get<T: Any>(&self) -> Result<&T> {
        self.0.downcast_ref().ok_or_else(|| err!(InvalidArgument, "the buffer belongs to another device"))
    }
}

#[derive(Clone)]
pub(crate) struct Buffer(Handle);

impl Buffer {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.0, &other.0.0) || self.as_wgpu().is_some_and(|own| other.as_wgpu() == Some(own))
    }
}

#[derive(Clone)]
pub(crate) struct Staging(Handle);

#[derive(Clone)]
pub(crate) struct Fence(Handle);

type Opener = dyn Fn(&mut DeviceInfo) -> Result<Box<dyn Backend>>;

/// A device that has been found and not yet touched.
pub(crate) struct Candidate {
    pub info: DeviceInfo,
    opener: Box<Opener>,
}

impl Candidate {
    /// `opener` may add to the description what only an open device can tell.
    pub fn new(info: DeviceInfo, opener: impl Fn(&mut DeviceInfo) -> Result<Box<dyn Backend>> + 'static) -> Self {
        Self { info, opener: Box::new(opener) }
    }

    pub fn open(&self) -> Result<(Box<dyn Backend>, DeviceInfo)> {
        let mut info = self.info.clone();
        let backend = (self.opener)(&mut info)
            .map_err(|error| error.about(format_args!("cannot open {} ({})", info.id, info.name)))?;
        Ok((backend, info))
    }
}
