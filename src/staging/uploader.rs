//! The way of a batch from its parts to the device, which stagers and loaders have in common.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use super::{
    Statistics,
    batch::Contents,
    cache::Cache,
    check::Part,
    collate::{collate, gather_text},
    layout::Layout,
    lease::{SlotNeeds, check_fits},
    pools::{DevicePools, State},
    schema::Schema,
    stream::{ReadyBatch, closed},
};
use crate::{
    Device, DeviceArray, Size,
    backend::{Command, Direction, Limits},
    error::{Result, ensure, lock},
    kernel::Kernel,
};

/// One stager or loader. Its slots are freed when it and its last batch are gone.
pub(super) struct Uploader {
    pub device: Device,
    pub schema: Schema,
    pub pools: Arc<DevicePools>,
    pub cache: Cache,
    pub pinned: SlotNeeds,
    pub on_device: SlotNeeds,
    pub statistics: Mutex<Statistics>,
}

impl Uploader {
    /// `depths` are the slots that it can keep busy: pinned, and on the device.
    pub fn new(device: &Device, schema: Schema, cache: Cache, depths: [usize; 2]) -> Result<Arc<Self>> {
        schema.check()?;
        Ok(Arc::new(Self {
            device: device.clone(),
            schema,
            pools: DevicePools::of(device)?,
            cache,
            pinned: SlotNeeds::new("pinned", depths[0]),
            on_device: SlotNeeds::new("device", depths[1]),
            statistics: Mutex::default(),
        }))
    }

    pub fn statistics(&self) -> Statistics {
        let own = self.cache.add_to(lock(&self.statistics).clone());
        let State { pinned, device, .. } = &*self.pools.lock();
        Statistics {
            peak_pinned_bytes: pinned.budget.peak(),
            peak_device_bytes: device.budget.peak(),
            allocations: pinned.allocations + device.allocations,
            ..own
        }
    }

    /// Lays out checked parts, and refuses a batch that no waiting would make room for.
    pub fn lay_out(&self, parts: &[Part<'_>]) -> Result<Layout> {
        let layout = Layout::new(&self.schema, parts);
        let (bytes, most) = (layout.total_bytes, self.largest_buffer());
        ensure!(
            bytes <= most,
            BudgetTooSmall,
            "a batch of {} is over this device's limit of {}; use smaller batches",
            Size::from(bytes),
            Size::from(most)
        );

        let state = self.pools.lock();
        check_fits(&state.pinned, layout.sent_bytes, self.pinned.name)?;
        check_fits(&state.device, layout.total_bytes, self.on_device.name)?;
        Ok(layout)
    }

    /// Kernels index a batch with 32 bits, on the CPU too.
    pub fn largest_buffer(&self) -> u64 {
        self.device.backend().limits().max_buffer_bytes.min(Limits::GPU_BUFFER_BYTES)
    }

    /// Waits for slots, collates, and submits the upload and the kernels. `key` is the stream and
    /// the ticket, and `indices` what the batch will say of its samples.
    pub fn fill(
        self: &Arc<Self>,
        key: (u64, u64),
        parts: &[Part<'_>],
        layout: &Layout,
        indices: Vec<usize>,
    ) -> Result<ReadyBatch> {
        let (backend, started) = (self.device.backend(), Instant::now());
        let mut lease = self.lease(key, layout.total_bytes)?;
        let mut pinned = self.pinned_slot(layout.sent_bytes)?;
        let slot = lease.slot.as_mut().ok_or_else(closed)?;
        let buffer = slot.buffer.clone();

        let mut send = || {
            pollster::block_on(pinned.wait(backend))?;
            lock(&self.statistics).producer_wait += started.elapsed();
            backend.write(&pinned.buffer, &mut |mut filler| {
                collate(&self.schema, parts, layout, &mut filler);
                Ok(())
            })?;
            // The device slot needs no wait: the queue orders this after the work on its last batch.
            let mut commands =
                vec![Command::hand_over(Direction::Upload, &pinned.buffer, &buffer, 0, layout.sent_bytes)];
            if !layout.kernels.is_empty() {
                commands.push(Command::Run {
                    kernel: Kernel::Unpack(layout.kernels.clone()),
                    buffers: vec![buffer.clone()],
                });
            }
            backend.enqueue(commands)
        };
        let sent = send().map(|fence| (pinned.busy_until, slot.busy_until) = (Some(fence.clone()), Some(fence)));
        self.pools.update(|state| state.pinned.give(pinned));
        sent?;
        lock(&self.statistics).bytes_sent += layout.sent_bytes;

        let lease = Arc::new(lease);
        let arrays = layout.shown.iter().map(|shown| {
            let mut array = DeviceArray::over(&self.device, buffer.clone(), shown.at, &shown.shape, shown.dtype);
            array.keeper = Some(lease.clone());
            (shown.name.clone(), array)
        });
        let contents = Contents { arrays: arrays.collect(), text: gather_text(&self.schema, parts), indices };
        Ok(ReadyBatch { key, contents })
    }
}

impl Drop for Uploader {
    fn drop(&mut self) {
        self.pools.update(|state| {
            state.pinned.dismiss(self.device.backend(), &self.pinned.owner);
            state.device.dismiss(self.device.backend(), &self.on_device.owner);
        });
    }
}
