//! A backend for tests that wraps another: it changes its limits, injects faults, runs work as
//! late as it may, and counts.

use std::{
    any::Any,
    collections::VecDeque,
    sync::{Arc, Mutex, OnceLock, Weak},
    time::Duration,
};

use super::{
    Backend, Buffer, ByteWriter, Command, Direction, Fence, Limits, Staging, Waiting, command::Checked, handle::Handle,
};
use crate::{
    Device,
    error::{Result, ensure, err, lock},
    kernel::{Kernel, Step},
    memory::Block,
};

#[derive(Clone)]
pub(crate) struct Probe {
    inner: Device,
    pub limits: Limits,
    /// The call with this number, from 0, fails. An allocation runs out of memory once; any other
    /// call loses the device for good.
    pub failing_call: Option<usize>,
    /// Allocations fail past these totals, as on a card that another program has half filled.
    pub device_room: u64,
    pub staging_room: u64,
    /// Each wait takes at least this long.
    pub fence_delay: Duration,
    /// Called as each allocation and each wait starts, which it can hold up.
    pub on_slow_call: Option<Arc<dyn Fn() + Send + Sync>>,
    /// Sees each step of a sweep as it is submitted, and may change or refuse it, as a faulty driver would.
    pub on_step: Option<Arc<StepHook>>,
    state: Arc<Mutex<State>>,
}

type StepHook = dyn Fn(&mut Step) -> Result<()> + Send + Sync;

type Live = Vec<(Weak<dyn Any + Send + Sync>, u64)>;

#[derive(Default)]
struct State {
    counts: Counts,
    lost: bool,
    buffers: Live,
    uploads: Live,
    downloads: Live,
    /// Submitted to the inner backend only once somebody waits, so a missing wait shows.
    held_back: VecDeque<(Vec<Command>, Arc<OnceLock<Fence>>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub calls: usize,
    pub allocations: usize,
    pub peak_device_bytes: u64,
    pub peak_upload_bytes: u64,
    pub peak_download_bytes: u64,
    pub peak_in_flight: usize,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
}

fn live_bytes(live: &mut Live) -> u64 {
    live.retain(|(handle, _)| handle.strong_count() > 0);
    live.iter().map(|(_, bytes)| bytes).sum()
}

impl Probe {
    pub fn new(inner: &Device) -> Self {
        let (limits, state) = (inner.backend().limits(), Arc::default());
        Self {
            inner: inner.clone(),
            limits,
            failing_call: None,
            device_room: u64::MAX,
            staging_room: u64::MAX,
            fence_delay: Duration::ZERO,
            on_slow_call: None,
            on_step: None,
            state,
        }
    }

    pub fn device(&self) -> Device {
        Device::new(Box::new(self.clone()), self.inner.info().clone())
    }

    pub fn counts(&self) -> Counts {
        lock(&self.state).counts
    }

    /// Device and staging memory that has not been freed.
    pub fn live_bytes(&self) -> u64 {
        let state = &mut *lock(&self.state);
        [&mut state.buffers, &mut state.uploads, &mut state.downloads].map(live_bytes).iter().sum()
    }

    fn call(&self, allocates: bool) -> Result<()> {
        let state = &mut *lock(&self.state);
        let fails = self.failing_call == Some(state.counts.calls);
        state.counts.calls += 1;
        state.counts.allocations += usize::from(allocates);
        ensure!(!(fails && allocates), OutOfMemory, "injected: out of memory");
        state.lost |= fails;
        if state.lost {
            state.held_back.clear();
            return Err(err!(DeviceLost, "injected: the device is lost"));
        }
        Ok(())
    }

    fn track(
        &self,
        staging: Option<Direction>,
        bytes: u64,
        allocate: impl FnOnce() -> Result<Handle>,
    ) -> Result<Handle> {
        self.on_slow_call.iter().for_each(|hook| hook());
        self.call(true)?;
        let State { counts, buffers, uploads, downloads, .. } = &mut *lock(&self.state);
        let (live, peak, room) = match staging {
            Some(Direction::Upload) => (uploads, &mut counts.peak_upload_bytes, self.staging_room),
            Some(Direction::Download) => (downloads, &mut counts.peak_download_bytes, self.staging_room),
            None => (buffers, &mut counts.peak_device_bytes, self.device_room),
        };
        let total = live_bytes(live) + bytes;
        ensure!(total <= room, OutOfMemory, "injected: the device is full");
        let handle = allocate()?;
        live.push((Arc::downgrade(&handle.0), bytes));
        *peak = total.max(*peak);
        Ok(handle)
    }
}

impl Backend for Probe {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        assert!(bytes <= self.limits.max_buffer_bytes, "a buffer of {bytes} bytes is over the limit");
        self.track(None, bytes, || Ok(self.inner.backend().allocate(bytes)?.handle))
            .map(|handle| Buffer { handle, bytes })
    }

    fn allocate_staging(&self, bytes: u64, direction: Direction) -> Result<Staging> {
        self.track(Some(direction), bytes, || Ok(self.inner.backend().allocate_staging(bytes, direction)?.handle))
            .map(|handle| Staging { handle, bytes })
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(ByteWriter<'_>) -> Result<()>) -> Result<()> {
        self.call(false)?;
        self.inner.backend().write(staging, fill)
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.call(false)?;
        self.inner.backend().read(staging, drain)
    }

    fn submit(&self, commands: Checked) -> Result<Fence> {
        let mut commands = commands.into_commands();
        self.call(false)?;
        for command in &mut commands {
            if let (Some(hook), Command::Run { kernel: Kernel::Sweep(step), .. }) = (&self.on_step, command) {
                hook(step)?;
            }
        }
        let (state, ticket) = (&mut *lock(&self.state), Arc::new(OnceLock::new()));
        for command in &commands {
            if let Command::Transfer(transfer) = command {
                match transfer.direction {
                    Direction::Upload => state.counts.uploaded_bytes += transfer.bytes,
                    Direction::Download => state.counts.downloaded_bytes += transfer.bytes,
                }
            }
        }
        state.held_back.push_back((commands, ticket.clone()));
        state.counts.peak_in_flight = state.counts.peak_in_flight.max(state.held_back.len());
        Ok(Fence { handle: Handle(ticket) })
    }

    fn bind_staging(&self, staging: &Staging) -> Option<Buffer> {
        self.inner.backend().bind_staging(staging)
    }

    fn host_memory(&self, buffer: &Buffer) -> Option<Arc<Block>> {
        self.inner.backend().host_memory(buffer)
    }

    fn is_same_memory(&self, one: &Buffer, other: &Buffer) -> bool {
        self.inner.backend().is_same_memory(one, other)
    }

    fn reclaim(&self, buffer: &Buffer) {
        self.inner.backend().reclaim(buffer);
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move {
            self.on_slow_call.iter().for_each(|hook| hook());
            self.call(false)?;
            std::thread::sleep(self.fence_delay);
            let ticket = fence.handle.get::<OnceLock<Fence>>()?;
            loop {
                let mut state = lock(&self.state);
                let Some((commands, next)) = state.held_back.pop_front_if(|_| ticket.get().is_none()) else { break };
                let _ = next.set(self.inner.backend().enqueue(commands)?);
            }
            self.inner
                .backend()
                .wait(ticket.get().ok_or_else(|| err!(DeviceLost, "injected: the device is lost"))?)
                .await
        })
    }
}
