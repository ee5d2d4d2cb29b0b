//! Vulkan, Metal, DX12 and GL, through wgpu and the WGSL in `shaders/`.
//!
//! wgpu reports failures out of band and, by default, by panicking. Here every call runs inside
//! error scopes, and a lost device is remembered, so each comes back as an ordinary error.

pub(crate) mod adapters;
mod memory;
mod pipelines;
mod unified;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use self::pipelines::Pipelines;
use super::{
    Backend, Buffer, Command, DeviceKind, Direction, Fence, Filler, Handle, Limits, Staging, Transfer, Waiting,
};
use crate::{
    Size,
    error::{Error, Result, ensure, err, lock},
    kernel::Blocking,
};

pub(crate) struct Wgpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    limits: Limits,
    /// Whether kernels can be given staging buffers, at no loss of speed.
    unified: bool,
    /// Locked for a whole submission, because it holds the buffer of kernel parameters.
    pipelines: Mutex<Pipelines>,
    /// Why the device can no longer be trusted.
    failure: Arc<OnceLock<String>>,
}

/// A buffer, and the bind groups that start with it. Those keep all their buffers alive, so they
/// live here, and go when it does.
struct Held {
    buffer: wgpu::Buffer,
    groups: Mutex<Vec<(Vec<wgpu::Buffer>, wgpu::BindGroup)>>,
}

fn hold(buffer: wgpu::Buffer) -> Handle {
    Handle::new(Held { buffer, groups: Mutex::default() })
}

fn raw(handle: &Handle) -> Result<&wgpu::Buffer> {
    handle.get::<Held>().map(|held| &held.buffer)
}

struct Submission {
    index: wgpu::SubmissionIndex,
    /// Callbacks yet to run: one for the work, and one for each staging buffer to be mapped again.
    pending: Arc<AtomicUsize>,
}

impl Wgpu {
    /// `owned` says that nobody else uses the device, so its one lost-device callback is ours.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, kind: DeviceKind, owned: bool) -> Result<Self> {
        let limits = device.limits();
        pipelines::check_limits(&limits)?;
        let failure = Arc::new(OnceLock::new());
        if owned {
            let (lost, uncaptured) = (failure.clone(), failure.clone());
            device.set_device_lost_callback(move |_, message| drop(lost.set(message)));
            device.on_uncaptured_error(Arc::new(move |error| drop(uncaptured.set(error.to_string()))));
        }
        let pipelines = Mutex::new(scoped(&device, || Ok(Pipelines::new(&device)))?);
        let blocking = Blocking::within(
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize,
            limits.max_compute_workgroup_storage_size as usize,
            // No API tells, so these are a large card's and a laptop's, and enough for a few cores.
            match kind {
                DeviceKind::Discrete => 1 << 16,
                DeviceKind::Integrated => 1 << 13,
                DeviceKind::Software | DeviceKind::Cpu => 1 << 7,
            },
        );
        let limits = Limits {
            blocking,
            ..Limits::gpu(kind, limits.max_storage_buffer_binding_size.min(limits.max_buffer_size))
        };
        let unified = limits.shares_host_memory && device.features().contains(unified::FEATURE);
        Ok(Self { device, queue, limits, unified, pipelines, failure })
    }

    #[cfg(test)]
    pub fn tally(&self) -> pipelines::Tally {
        lock(&self.pipelines).tally
    }

    fn check(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |cause| Err(lost(cause)))
    }

    fn create(&self, bytes: u64, usage: wgpu::BufferUsages) -> Result<Handle> {
        self.check()?;
        let most = self.device.limits().max_buffer_size;
        ensure!(
            bytes <= most,
            OutOfMemory,
            "{} is over this device's limit of {} for one buffer",
            Size::from(bytes),
            Size::from(most)
        );
        let size = bytes.max(1).next_multiple_of(wgpu::COPY_BUFFER_ALIGNMENT);
        let descriptor = wgpu::BufferDescriptor { label: Some("stillvox"), size, usage, mapped_at_creation: false };
        let buffer = scoped(&self.device, || Ok(self.device.create_buffer(&descriptor)))?;
        self.check()?;
        Ok(hold(buffer))
    }

    /// Submits, then maps the staging buffers again, so that they are ready once the fence is.
    fn finish(&self, encoder: wgpu::CommandEncoder, staged: &[&wgpu::Buffer]) -> Result<Submission> {
        let index = self.queue.submit([encoder.finish()]).ok_or_else(|| lost("a submission was refused"))?;
        let pending = Arc::new(AtomicUsize::new(staged.len() + 1));
        for buffer in staged {
            let upload = buffer.usage().contains(wgpu::BufferUsages::MAP_WRITE);
            let pending = pending.clone();
            // A buffer that failed to map gives its error when it is next read or written.
            buffer.map_async(if upload { wgpu::MapMode::Write } else { wgpu::MapMode::Read }, .., move |_| {
                pending.fetch_sub(1, Ordering::Release);
            });
        }
        let work = pending.clone();
        self.queue.on_submitted_work_done(move || {
            work.fetch_sub(1, Ordering::Release);
        });
        Ok(Submission { index, pending })
    }

    fn block_on(&self, submission: &Submission) -> Result<()> {
        while submission.pending.load(Ordering::Acquire) > 0 {
            self.check()?;
            // The timeout only gives the check above a chance to run.
            let wait = wgpu::PollType::Wait {
                submission_index: Some(submission.index.clone()),
                timeout: Some(Duration::from_millis(250)),
            };
            match scoped(&self.device, || Ok(self.device.poll(wait)))? {
                // Another thread's poll may have taken our callbacks, and not yet run them.
                Ok(_) | Err(wgpu::PollError::Timeout) => std::thread::yield_now(),
                Err(error) => return Err(lost(error)),
            }
        }
        self.check()
    }
}

impl Buffer {
    pub fn from_wgpu(buffer: wgpu::Buffer) -> Self {
        Self(hold(buffer))
    }

    /// Whether it can be copied from, and to. Only an application's own buffers may refuse.
    pub fn allows_copies(&self) -> [bool; 2] {
        [wgpu::BufferUsages::COPY_SRC, wgpu::BufferUsages::COPY_DST]
            .map(|usage| self.as_wgpu().is_none_or(|buffer| buffer.usage().contains(usage)))
    }

    pub fn as_wgpu(&self) -> Option<&wgpu::Buffer> {
        raw(&self.0).ok()
    }
}

fn lost(cause: impl std::fmt::Display) -> Error {
    err!(DeviceLost, "the GPU failed ({cause}); try again, or choose another device (--device)")
}

/// Runs `calls` and turns whatever wgpu reports meanwhile into an error.
fn scoped<T>(device: &wgpu::Device, calls: impl FnOnce() -> Result<T>) -> Result<T> {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let [validation, internal, memory] =
        [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    // Polling a device that the driver has just lost panics whatever the scopes.
    let result = catch_unwind(AssertUnwindSafe(calls)).unwrap_or_else(|_| Err(lost("the driver stopped responding")));
    match [memory, internal, validation].map(|scope| pollster::block_on(scope.pop())) {
        [Some(_), ..] => Err(err!(OutOfMemory, "the GPU is out of memory")),
        [_, Some(error), _] | [_, _, Some(error)] => Err(lost(error)),
        [None, None, None] => result,
    }
}

impl Backend for Wgpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        use wgpu::BufferUsages as Usage;
        self.create(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST).map(Buffer)
    }

    fn allocate_staging(&self, bytes: u64, direction: Direction) -> Result<Staging> {
        use wgpu::BufferUsages as Usage;
        let bound = if self.unified { Usage::STORAGE } else { Usage::empty() };
        if direction == Direction::Download {
            return self.create(bytes, Usage::MAP_READ | Usage::COPY_DST | bound).map(Staging);
        }
        // Mapping at creation would panic when memory is short, so it is a step of its own.
        let handle = self.create(bytes, Usage::MAP_WRITE | Usage::COPY_SRC | bound)?;
        let encoder = || self.device.create_command_encoder(&Default::default());
        self.block_on(&scoped(&self.device, || self.finish(encoder(), &[raw(&handle)?]))?)?;
        Ok(Staging(handle))
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(Filler<'_>) -> Result<()>) -> Result<()> {
        let mut view = raw(&staging.0)?.get_mapped_range_mut(..).map_err(lost)?;
        fill(Filler(view.slice(..)))
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        drain(&raw(&staging.0)?.get_mapped_range(..).map_err(lost)?)
    }

    fn submit(&self, commands: Vec<Command>) -> Result<Fence> {
        self.check()?;
        let mut pipelines = lock(&self.pipelines);
        let submission = scoped(&self.device, || {
            let mut recorder = pipelines.recorder(&self.device, &self.queue);
            let mut staged = Vec::new();
            let shortcuts = if self.unified { unified::shortcuts(&commands) } else { Vec::new() };
            let stand_in = |buffer: &Buffer| shortcuts.iter().find(|transfer| transfer.buffer.is(buffer));
            for command in &commands {
                match command {
                    Command::Transfer(Transfer { direction, staging, buffer, offset, bytes, .. }) => {
                        let needless = stand_in(buffer).is_some();
                        let (staging, buffer) = (raw(&staging.0)?, raw(&buffer.0)?);
                        staging.unmap();
                        match direction {
                            _ if needless => {}
                            Direction::Upload => recorder.transfer((staging, 0), (buffer, *offset), *bytes),
                            Direction::Download => recorder.transfer((buffer, *offset), (staging, 0), *bytes),
                        }
                        staged.push(staging);
                    }
                    Command::Copy { from, to, spans } => {
                        for span in spans {
                            recorder.encoder.copy_buffer_to_buffer(
                                raw(&from.0)?,
                                span.from,
                                raw(&to.0)?,
                                span.to,
                                span.bytes,
                            );
                        }
                    }
                    Command::Run { kernel, buffers } => {
                        let handles = buffers
                            .iter()
                            .map(|buffer| stand_in(buffer).map_or(&buffer.0, |transfer| &transfer.staging.0));
                        let buffers = handles.map(Handle::get).collect::<Result<Vec<_>>>()?;
                        recorder.run(kernel, &buffers)?;
                    }
                }
            }
            self.finish(recorder.into_encoder(), &staged)
        });
        // Work that went missing would spoil whatever is computed after it.
        submission.map(|submission| Fence(Handle::new(submission))).map_err(|error| {
            let _ = self.failure.set("an earlier submission failed".into());
            if error.kind() == crate::ErrorKind::OutOfMemory { lost(error) } else { error }
        })
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move { self.block_on(fence.0.get()?) })
    }
}
