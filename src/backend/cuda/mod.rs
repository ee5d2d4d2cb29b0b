//! NVIDIA cards, through the driver alone: it is loaded at run time, and compiles the shipped PTX.
//!
//! Uploads, kernels and downloads have a stream each. A command waits for the last use of each of
//! its buffers and for nothing else, so commands that share no buffer overlap.
#![expect(unsafe_code, reason = "the driver is a C library")]

pub(crate) mod cards;
mod driver;
mod memory;

use std::{
    collections::HashMap,
    ffi::{CString, c_void},
    ptr,
    sync::{Arc, Mutex, OnceLock},
};

use cudarc::driver::sys;

use self::{
    driver::{Context, Event, Shared, Stream, call},
    memory::{DeviceMemory, PinnedMemory, Usage},
};
use super::{
    Backend, Buffer, Command, DeviceKind, Direction, Fence, Filler, Handle, Limits, Staging, Transfer, Waiting,
};
use crate::{
    error::{Result, err, lock},
    kernel::{Block, Entry, Kernel, rule},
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
    failure: OnceLock<String>,
}

/// The rules that each blocked shape is compiled for. One more function takes any other at run time.
const FIXED_RULES: [u32; 4] = [0, rule::NO_AHEAD, rule::OPENING, rule::NO_AHEAD | rule::OPENING];

/// A function in the PTX: its entry and, if that is the blocked one, its shape and fixed rule.
type Symbol = (Entry, Option<(Block, Option<u32>)>);

fn name_of((entry, shape): Symbol) -> CString {
    let suffix = |(Block { lanes, rows, stages }, rule): (Block, Option<u32>)| {
        format!("_{lanes}x{rows}x{stages}_{}", rule.map_or("any".into(), |rule| rule.to_string()))
    };
    CString::new(entry.name().to_owned() + &shape.map(suffix).unwrap_or_default()).unwrap_or_default()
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
            let (name, mut function) = (name_of(symbol), ptr::null_mut());
            call!(cuModuleGetFunction(&mut function, module, name.as_ptr())).map(|()| (symbol, Shared(function)))
        };
        let rules = || FIXED_RULES.into_iter().map(Some).chain([None]);
        let shapes = Block::ALL.into_iter().flat_map(|block| rules().map(move |rule| Some((block, rule))));
        let others = Entry::ALL.into_iter().filter(|&entry| entry != Entry::Blocked).map(|entry| (entry, None));
        let symbols = shapes.map(|shape| (Entry::Blocked, shape)).chain(others);
        let functions = context.enter(|| symbols.map(function).collect())?;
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

    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(err!(DeviceLost, "{cause}")))
    }

    /// Work that went missing would spoil whatever is computed after it, so any failure is final.
    fn guarded<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        calls().map_err(|error| {
            // A command may be under way with no event to say so.
            self.context.drain();
            err!(DeviceLost, "{}", self.failure.get_or_init(|| error.to_string()))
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

    fn enqueue(&self, command: &Command) -> Result<Arc<Event>> {
        match command {
            Command::Transfer(Transfer { direction, staging, buffer, offset, bytes, .. }) => {
                let (pinned, memory) = (staging.0.get::<PinnedMemory>()?, buffer.0.get::<DeviceMemory>()?);
                let (host, address, bytes) =
                    (pinned.pointer.0.cast::<c_void>(), memory.address + offset, *bytes as usize);
                let stream = if *direction == Direction::Upload { self.upload } else { self.download };
                self.in_order(stream, &[&pinned.usage, &memory.usage], || match direction {
                    Direction::Upload => call!(cuMemcpyHtoDAsync_v2(address, host, bytes, stream.0)),
                    Direction::Download => call!(cuMemcpyDtoHAsync_v2(host, address, bytes, stream.0)),
                })
            }
            Command::Copy { from, to, spans } => {
                let (from, to) = (from.0.get::<DeviceMemory>()?, to.0.get::<DeviceMemory>()?);
                self.in_order(self.compute, &[&from.usage, &to.usage], || {
                    spans.iter().try_for_each(|span| {
                        call!(cuMemcpyDtoDAsync_v2(
                            to.address + span.to,
                            from.address + span.from,
                            span.bytes as usize,
                            self.compute.0
                        ))
                    })
                })
            }
            Command::Run { kernel, buffers } => {
                let buffers =
                    buffers.iter().map(|buffer| buffer.0.get::<DeviceMemory>()).collect::<Result<Vec<_>>>()?;
                let usages: Vec<_> = buffers.iter().map(|buffer| &buffer.usage).collect();
                self.in_order(self.compute, &usages, || {
                    self.launch(kernel, buffers.iter().map(|buffer| buffer.address).collect())
                })
            }
        }
    }

    /// Every kernel takes a struct of its buffers' addresses, and a struct of parameters.
    fn launch(&self, kernel: &Kernel, mut addresses: Vec<sys::CUdeviceptr>) -> Result<()> {
        for mut launch in kernel.launches(MAX_BLOCKS) {
            let mut arguments = [addresses.as_mut_ptr().cast::<c_void>(), (&raw mut launch.params).cast()];
            let fixed = |rule| FIXED_RULES.contains(&rule).then_some(rule);
            let shape = launch.variant.sweep().and_then(|variant| Some((variant.block?, fixed(variant.rule))));
            let (function, [x, y, z]) = (self.functions[&(launch.entry, shape)].0, launch.grid);
            call!(cuLaunchKernel(
                function,
                x,
                y,
                z,
                launch.lanes,
                1,
                1,
                0,
                self.compute.0,
                arguments.as_mut_ptr(),
                ptr::null_mut()
            ))?;
        }
        Ok(())
    }
}

/// The address of a buffer, for use on another's stream.
///
/// # Safety
///
/// `stream` must belong to the buffer's context, and live until the buffer is dropped or its loans end.
pub(crate) unsafe fn lend(buffer: &Buffer, stream: sys::CUstream) -> Result<u64> {
    let memory =
        buffer.0.get::<DeviceMemory>().map_err(|_| err!(InvalidArgument, "the array is not on a CUDA device"))?;
    memory.context.enter(|| lock(&memory.usage).lend(Shared(stream)))?;
    Ok(memory.address)
}

/// What the streams given to [`lend`] have been asked to do so far is all that they do with it.
pub(crate) fn end_loans(buffer: &Buffer) {
    if let Ok(memory) = buffer.0.get::<DeviceMemory>() {
        lock(&memory.usage).end_loans(&memory.context);
    }
}

impl Backend for Cuda {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        self.check()?;
        let memory = DeviceMemory::new(&self.context, bytes.max(1) as usize, self.pools.then_some(self.compute))?;
        Ok(Buffer(Handle::new(memory)))
    }

    fn allocate_staging(&self, bytes: u64, _: Direction) -> Result<Staging> {
        self.check()?;
        Ok(Staging(Handle::new(PinnedMemory::new(&self.context, bytes.max(1) as usize)?)))
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(Filler<'_>) -> Result<()>) -> Result<()> {
        staging.0.get::<PinnedMemory>()?.access(|bytes| fill(bytes.into()))
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        staging.0.get::<PinnedMemory>()?.access(|bytes| drain(bytes))
    }

    fn submit(&self, commands: Vec<Command>) -> Result<Fence> {
        let _in_turn = lock(&self.submitting);
        let events =
            self.guarded(|| self.context.enter(|| commands.iter().map(|command| self.enqueue(command)).collect()))?;
        Ok(Fence(Handle::new(Submission(events))))
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move {
            let Submission(events) = fence.0.get()?;
            self.guarded(|| events.iter().try_for_each(|event| event.wait()))
        })
    }
}
