//! NVIDIA cards, through the driver alone: it is loaded at run time, and compiles the shipped PTX.
//!
//! Uploads, kernels and downloads have a stream each. A command waits for the last use of each of
//! its buffers and for nothing else, so commands that share no buffer overlap.
#![expect(unsafe_code, reason = "the driver is a C library")]

pub(crate) mod cards;
mod driver;
#[cfg(feature = "cli")]
pub(crate) mod framework;
mod memory;
mod symbol;

use std::{
    any::Any,
    collections::HashMap,
    ffi::{CString, c_void},
    ptr,
    sync::{Arc, Mutex, OnceLock},
};

use cudarc::driver::sys;

use self::{
    driver::{Context, Event, Shared, Stream, call},
    memory::{DeviceMemory, PinnedMemory, Usage},
    symbol::Symbol,
};
use super::{
    Backend, Buffer, ByteWriter, Command, DeviceKind, Direction, Fence, Limits, Staging, Transfer, Waiting,
    command::Checked, handle::Handle,
};
use crate::{
    error::{Error, ErrorKind, Result, err, lock},
    kernel::Kernel,
};

const PTX: &str = include_str!("../../../shaders/cuda/kernels.ptx");
/// CUDA's limit on a grid's y and z.
const MAX_BLOCKS: u32 = 65_535;
/// The kernels count samples with 32 bits, and a sample may be one byte.
const MAX_BUFFER_BYTES: u64 = (1 << 32) - (1 << 24);

pub(crate) struct Cuda {
    context: Arc<Context>,
    upload: Stream,
    compute: Stream,
    download: Stream,
    functions: HashMap<Symbol, Shared<sys::CUfunction>>,
    limits: Limits,
    /// Whether both the driver and the card have stream-ordered allocation.
    pools: bool,
    /// Held for a whole submission, so that each has its place in one order.
    submitting: Mutex<()>,
    failure: OnceLock<Error>,
}

/// The end of each command of a submission.
struct Submission(Vec<Arc<Event>>);

impl Cuda {
    fn new(device: sys::CUdevice, kind: DeviceKind, multiprocessors: usize, pools: bool) -> Result<Self> {
        // Every card has room for the largest shape, whose registers leave none for a second block.
        let usual = Limits::gpu(kind, u64::MAX).with_copy_engines();
        let blocking = usual.blocking.within(1024, 48 << 10, 512 * multiprocessors);
        let limits = Limits { blocking, max_buffer_bytes: MAX_BUFFER_BYTES, ..usual };
        let mut context = Context::retain(device)?;
        let (upload, compute, download) = (context.add_stream()?, context.add_stream()?, context.add_stream()?);
        context.load_module(&CString::new(PTX).unwrap_or_default())?;
        let module = context.module.0;
        let function = |symbol: Symbol| {
            let (name, mut function) = (symbol.name(), ptr::null_mut());
            // SAFETY: the module was just loaded, the name ends in a zero, and it writes one handle.
            unsafe { call!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }
                .map(|()| (symbol, Shared(function)))
        };
        let functions = context.enter(|| Symbol::all().map(function).collect())?;
        let (submitting, failure) = Default::default();
        Ok(Self {
            context: Arc::new(context),
            upload,
            compute,
            download,
            functions,
            limits,
            pools,
            submitting,
            failure,
        })
    }

    fn of(backend: &dyn Backend) -> Result<&Self> {
        (backend as &dyn Any).downcast_ref().ok_or_else(|| err!(InvalidArgument, "the device is not a CUDA card"))
    }

    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(cause.duplicate()))
    }

    /// Work that went missing would spoil whatever is computed after it, so any failure is final.
    fn guarded<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        calls().map_err(|error| {
            // A command may be under way with no event to say so.
            self.context.drain();
            self.failure.get_or_init(|| error.with_kind(ErrorKind::DeviceLost)).duplicate()
        })
    }

    /// Queues `work` on `stream` after the last uses of some memory, and becomes its last use.
    fn in_order(
        &self,
        stream: Stream,
        usages: &[&Mutex<Usage>],
        work: impl FnOnce() -> Result<()>,
    ) -> Result<Arc<Event>> {
        usages.iter().try_for_each(|usage| lock(usage).precede(&self.context, stream))?;
        work()?;
        let event = Event::record(&self.context, stream)?;
        usages.iter().for_each(|usage| lock(usage).used_until(&event));
        Ok(event)
    }

    /// # Safety
    ///
    /// The command must have been [checked](Checked).
    unsafe fn start(&self, command: &Command) -> Result<Arc<Event>> {
        match command {
            Command::Transfer(Transfer { direction, staging, buffer, offset, bytes, .. }) => {
                let (pinned, memory) = (staging.handle.get::<PinnedMemory>()?, buffer.handle.get::<DeviceMemory>()?);
                let (address, bytes) = (memory.address + offset, *bytes as usize);
                let stream = if *direction == Direction::Upload { self.upload } else { self.download };
                let copy = |host: *mut c_void| match direction {
                    // SAFETY: both buffers were checked to hold these bytes. Until the copy's event, neither
                    // is freed, and the pinned one is not borrowed.
                    Direction::Upload => unsafe { call!(cuMemcpyHtoDAsync_v2(address, host, bytes, stream.0)) },
                    // SAFETY: as for an upload.
                    Direction::Download => unsafe { call!(cuMemcpyDtoHAsync_v2(host, address, bytes, stream.0)) },
                };
                pinned.transfer(stream, |host| self.in_order(stream, &[&memory.usage], || copy(host)))
            }
            Command::Copy { from, to, spans } => {
                let (from, to) = (from.handle.get::<DeviceMemory>()?, to.handle.get::<DeviceMemory>()?);
                self.in_order(self.compute, &[&from.usage, &to.usage], || {
                    spans.iter().try_for_each(|span| {
                        let (target, origin) = (to.address + span.to, from.address + span.from);
                        // SAFETY: both buffers were checked to hold the span, and neither is freed until the copy's
                        // event.
                        unsafe { call!(cuMemcpyDtoDAsync_v2(target, origin, span.bytes as usize, self.compute.0)) }
                    })
                })
            }
            Command::Run { kernel, buffers } => {
                let buffers =
                    buffers.iter().map(|buffer| buffer.handle.get::<DeviceMemory>()).collect::<Result<Vec<_>>>()?;
                let usages: Vec<_> = buffers.iter().map(|buffer| &buffer.usage).collect();
                self.in_order(self.compute, &usages, || {
                    // SAFETY: the kernel was checked to fit the buffers, and none is freed until its event.
                    // Staging, which alone unpacks, checks every offset and index before it writes a batch.
                    unsafe { self.launch(kernel, buffers.iter().map(|buffer| buffer.address).collect()) }
                })
            }
        }
    }

    /// Every kernel takes a struct of its buffers' addresses, and a struct of parameters.
    ///
    /// # Safety
    ///
    /// The kernel must [fit](Kernel::fits) the buffers at these addresses, which must outlive it. A kernel that
    /// unpacks also follows offsets and indices within its batch, which must be in range.
    unsafe fn launch(&self, kernel: &Kernel, mut addresses: Vec<sys::CUdeviceptr>) -> Result<()> {
        for mut launch in kernel.launches(MAX_BLOCKS) {
            let mut arguments = [addresses.as_mut_ptr().cast::<c_void>(), (&raw mut launch.params).cast()];
            let (function, [x, y, z]) = (self.functions[&Symbol::of(&launch)].0, launch.grid);
            let (invocations, stream, arguments) = (launch.invocations, self.compute.0, arguments.as_mut_ptr());
            // SAFETY: the function is of our module. The driver copies both structs before it returns, and each
            // is at least as long as the kernel's. The caller answers for the addresses in the first.
            unsafe {
                call!(cuLaunchKernel(function, x, y, z, invocations, 1, 1, 0, stream, arguments, ptr::null_mut()))
            }?;
        }
        Ok(())
    }
}

/// The address of a buffer, for use on another's stream.
///
/// # Safety
///
/// `stream` must belong to the buffer's context, and live until the buffer is dropped or [reclaimed](Backend::reclaim).
pub(crate) unsafe fn lend(buffer: &Buffer, stream: sys::CUstream) -> Result<u64> {
    let memory =
        buffer.handle.get::<DeviceMemory>().map_err(|_| err!(InvalidArgument, "the array is not on a CUDA device"))?;
    memory.context.enter(|| lock(&memory.usage).lend(Shared(stream)))?;
    Ok(memory.address)
}

/// The application's own memory, as a buffer. Each use of it waits for what `stream` has queued by then.
///
/// # Safety
///
/// The memory and the stream must be of the backend's context, and live until the buffer is dropped and its last
/// use is over.
pub(crate) unsafe fn borrow(backend: &dyn Backend, address: u64, bytes: u64, stream: sys::CUstream) -> Result<Buffer> {
    let memory = DeviceMemory::borrowed(&Cuda::of(backend)?.context, address, Shared(stream));
    Ok(Buffer { handle: Handle::new(memory), bytes })
}

impl Backend for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        self.check()?;
        let memory = DeviceMemory::new(&self.context, bytes.max(1) as usize, self.pools.then_some(self.compute))?;
        Ok(Buffer { handle: Handle::new(memory), bytes })
    }

    fn allocate_staging(&self, bytes: u64, _: Direction) -> Result<Staging> {
        self.check()?;
        Ok(Staging { handle: Handle::new(PinnedMemory::new(&self.context, bytes.max(1) as usize)?), bytes })
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(ByteWriter<'_>) -> Result<()>) -> Result<()> {
        staging.handle.get::<PinnedMemory>()?.access(|bytes| fill(bytes.into()))
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        staging.handle.get::<PinnedMemory>()?.access(|bytes| drain(bytes))
    }

    fn submit(&self, commands: Checked) -> Result<Fence> {
        let commands = commands.into_commands();
        let _in_turn = lock(&self.submitting);
        // SAFETY: the commands came as `Checked`.
        let start = |command| unsafe { self.start(command) };
        let events = self.guarded(|| self.context.enter(|| commands.iter().map(start).collect()))?;
        Ok(Fence { handle: Handle::new(Submission(events)) })
    }

    fn is_same_memory(&self, one: &Buffer, other: &Buffer) -> bool {
        let [Ok(one), Ok(other)] = [one, other]
            .map(|buffer| buffer.handle.get::<DeviceMemory>().map(|it| it.address..it.address + buffer.bytes))
        else {
            return false;
        };
        one.start < other.end && other.start < one.end
    }

    fn reclaim(&self, buffer: &Buffer) {
        if let Ok(memory) = buffer.handle.get::<DeviceMemory>() {
            lock(&memory.usage).end_loans(&memory.context);
        }
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move {
            let Submission(events) = fence.handle.get()?;
            self.guarded(|| events.iter().try_for_each(|event| event.wait()))
        })
    }
}
