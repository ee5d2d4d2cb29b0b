//! Vulkan, Metal, DX12 and GL, through wgpu and the WGSL in `shaders/`.
//!
//! wgpu reports failures out of band and, by default, by panicking. Here every call runs inside
//! error scopes, and a lost device is remembered, so each comes back as an ordinary error. A shader
//! that does not compile is an error only for the submissions that need it.

pub(crate) mod adapters;
mod bounds;
mod compile_errors;
mod countdown;
mod failure;
#[cfg(target_os = "linux")]
mod headless;
mod held;
mod memory;
mod pipeline_key;
mod pipelines;
mod shaders;
mod submission;
#[cfg(test)]
mod tests;
mod unified;
#[cfg_attr(target_family = "wasm", path = "watch/browser.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "watch/native.rs")]
mod watch;

use std::sync::{Arc, Mutex};

use self::{
    countdown::Countdown,
    failure::{Failure, lost},
    held::{hold, raw},
    pipelines::Pipelines,
    submission::{Submission, send},
    watch::Watch,
};
use super::{
    Backend, Buffer, ByteWriter, Command, DeviceKind, Direction, Fence, Limits, Staging, Transfer, Waiting,
    command::Checked, handle::Handle,
};
use crate::{
    Size,
    error::{Result, ensure, lock},
};

pub(crate) struct Wgpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    limits: Limits,
    /// Whether kernels can be given staging buffers, at no loss of speed.
    unified: bool,
    /// Locked for a whole submission, because it holds the buffer of kernel parameters.
    pipelines: Mutex<Pipelines>,
    watch: Watch,
}

impl Wgpu {
    /// `owned` says that nobody else uses the device, so its one lost-device callback is ours.
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, kind: DeviceKind, owned: bool) -> Result<Self> {
        let limits = device.limits();
        pipelines::check_limits(&limits)?;
        let failure = Failure::default();
        if owned {
            let (lost, uncaptured) = (failure.clone(), failure.clone());
            device.set_device_lost_callback(move |_, message| lost.set(message));
            device.on_uncaptured_error(Arc::new(move |error| uncaptured.set(error)));
        }
        let watch = Watch::new(&device, failure);
        let pipelines = Mutex::new(watch.scoped(|| Ok(Pipelines::new(&device)))?);
        let usual = Limits::gpu(kind, limits.max_storage_buffer_binding_size.min(limits.max_buffer_size));
        let blocking = usual.blocking.within(
            limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) as usize,
            limits.max_compute_workgroup_storage_size as usize,
            // No API tells, so these are a large card's and a laptop's, and enough for a few cores.
            match kind {
                DeviceKind::Discrete => 1 << 16,
                DeviceKind::Integrated => 1 << 13,
                DeviceKind::Software | DeviceKind::Cpu => 1 << 7,
            },
        );
        let limits = Limits { blocking, ..usual };
        let unified = limits.shares_host_memory && device.features().contains(unified::FEATURE);
        Ok(Self { device, queue, limits, unified, pipelines, watch })
    }

    /// Wraps a buffer of the application's own.
    pub fn import(buffer: wgpu::Buffer) -> Buffer {
        Buffer { bytes: buffer.size(), handle: hold(buffer, false) }
    }

    /// The wgpu buffer behind one of ours, if that is of this backend.
    pub fn export(buffer: &Buffer) -> Option<&wgpu::Buffer> {
        raw(&buffer.handle).ok()
    }

    #[cfg(test)]
    pub fn pipeline_counts(&self) -> pipelines::PipelineCounts {
        lock(&self.pipelines).pipeline_counts
    }

    fn create(&self, bytes: u64, usage: wgpu::BufferUsages) -> Result<Handle> {
        self.watch.failure.check()?;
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
        let buffer = self.watch.scoped(|| Ok(self.device.create_buffer(&descriptor)))?;
        self.watch.failure.check()?;
        Ok(hold(buffer, true))
    }

    /// Submits, then maps the staging buffers again, so that they are ready once the fence is.
    fn finish(&self, encoder: wgpu::CommandEncoder, staged: &[&wgpu::Buffer]) -> Result<Submission> {
        let (index, pending) = (send(&self.queue, encoder)?, Countdown::default());
        for buffer in staged {
            let upload = buffer.usage().contains(wgpu::BufferUsages::MAP_WRITE);
            let done = pending.expect();
            // A buffer that failed to map gives its error when it is next read or written.
            buffer.map_async(if upload { wgpu::MapMode::Write } else { wgpu::MapMode::Read }, .., move |_| done());
        }
        self.queue.on_submitted_work_done(pending.expect());
        Ok(Submission { index, pending, known_compile_errors: self.watch.compile_errors.count() })
    }
}

impl Backend for Wgpu {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        use wgpu::BufferUsages as Usage;
        self.create(bytes, Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST).map(|handle| Buffer { handle, bytes })
    }

    fn allocate_staging(&self, bytes: u64, direction: Direction) -> Result<Staging> {
        use wgpu::BufferUsages as Usage;
        let bound = if self.unified { Usage::STORAGE } else { Usage::empty() };
        if direction == Direction::Download {
            return self
                .create(bytes, Usage::MAP_READ | Usage::COPY_DST | bound)
                .map(|handle| Staging { handle, bytes });
        }
        // Mapping at creation would panic when memory is short, so it is a step of its own.
        let handle = self.create(bytes, Usage::MAP_WRITE | Usage::COPY_SRC | bound)?;
        let encoder = || self.device.create_command_encoder(&Default::default());
        self.watch.settle(self.watch.scoped(|| self.finish(encoder(), &[raw(&handle)?]))?)?;
        Ok(Staging { handle, bytes })
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(ByteWriter<'_>) -> Result<()>) -> Result<()> {
        let mut view = raw(&staging.handle)?.get_mapped_range_mut(..).map_err(lost)?;
        fill(view.slice(..).into())
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        drain(&raw(&staging.handle)?.get_mapped_range(..).map_err(lost)?)
    }

    fn submit(&self, commands: Checked) -> Result<Fence> {
        let commands = commands.into_commands();
        self.watch.failure.check()?;
        let mut pipelines = lock(&self.pipelines);
        // Compiling comes before any staging buffer is unmapped, so that its failure changes nothing.
        let max_groups = self.device.limits().max_compute_workgroups_per_dimension;
        let compile = |command: &Command| {
            let Command::Run { kernel, buffers } = command else { return Ok(Vec::new()) };
            let launches = kernel.launches(max_groups);
            pipelines.compile(&self.device, &self.watch, &launches, buffers.len()).map(|()| launches)
        };
        let launches = commands.iter().map(compile).collect::<Result<Vec<_>>>()?;
        let submission = self.watch.scoped(|| {
            let mut recorder = pipelines.recorder(&self.device, &self.queue);
            let mut staged = Vec::new();
            let shortcuts = if self.unified { unified::shortcuts(&commands) } else { Vec::new() };
            let stand_in =
                |buffer: &Buffer| shortcuts.iter().find(|transfer| transfer.buffer.handle.is(&buffer.handle));
            for (command, launches) in commands.iter().zip(&launches) {
                match command {
                    Command::Transfer(Transfer { direction, staging, buffer, offset, bytes, .. }) => {
                        let needless = stand_in(buffer).is_some();
                        let (staging, buffer) = (raw(&staging.handle)?, raw(&buffer.handle)?);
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
                                raw(&from.handle)?,
                                span.from,
                                raw(&to.handle)?,
                                span.to,
                                span.bytes,
                            );
                        }
                    }
                    Command::Run { buffers, .. } => {
                        let handles = buffers
                            .iter()
                            .map(|buffer| stand_in(buffer).map_or(&buffer.handle, |transfer| &transfer.staging.handle));
                        let buffers = handles.map(Handle::get).collect::<Result<Vec<_>>>()?;
                        recorder.run(launches, &buffers)?;
                    }
                }
            }
            self.finish(recorder.into_encoder(), &staged)
        });
        // Work that went missing would spoil whatever is computed after it.
        submission.map(|submission| Fence { handle: Handle::new(submission) }).map_err(|error| {
            self.watch.failure.set("an earlier submission failed");
            if error.kind() == crate::ErrorKind::OutOfMemory { lost(error) } else { error }
        })
    }

    fn is_same_memory(&self, one: &Buffer, other: &Buffer) -> bool {
        Self::export(one).is_some_and(|one| Self::export(other) == Some(one))
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move { self.watch.wait(fence.handle.get()?).await })
    }
}
