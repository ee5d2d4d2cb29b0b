//! The way of a batch from its parts to the device, which stagers and loaders have in common.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use super::{
    Statistics,
    batch::Contents,
    cache::Cache,
    check::BatchPart,
    collate::{collate, gather_text},
    layout::BatchLayout,
    lease::{Depths, PoolClient},
    pools::{BatchId, DevicePools, Parked, PoolState, ReadyBatch, closed},
    schema::Schema,
};
use crate::{
    Device, DeviceArray,
    backend::{Command, Direction},
    error::{Result, lock},
    kernel::Kernel,
};

/// What a stager and a loader have in common.
pub(super) struct Uploader {
    pub schema: Schema,
    pub client: Arc<PoolClient>,
    pub cache: Cache,
    pub statistics: Mutex<Statistics>,
}

impl Uploader {
    pub fn new(device: &Device, schema: Schema, cache: Cache, depths: Depths) -> Result<Arc<Self>> {
        schema.check()?;
        let client = PoolClient::new(device, depths, schema.varies())?;
        Ok(Arc::new(Self { schema, client, cache, statistics: Mutex::default() }))
    }

    pub fn pools(&self) -> &DevicePools {
        &self.client.pools
    }

    pub fn statistics(&self) -> Statistics {
        let own = self.cache.add_to(lock(&self.statistics).clone());
        let PoolState { pinned, device, .. } = &*self.pools().lock();
        Statistics {
            peak_pinned_bytes: pinned.budget.peak(),
            peak_device_bytes: device.budget.peak(),
            allocations: pinned.allocations + device.allocations,
            ..own
        }
    }

    /// Lays out checked parts, and refuses a batch that no waiting would make room for.
    pub fn lay_out(&self, parts: &[BatchPart<'_>]) -> Result<BatchLayout> {
        let layout = BatchLayout::new(&self.schema, parts);
        self.client.check_fits(layout.sent_bytes, layout.total_bytes).map(|()| layout)
    }

    /// Waits for slots, collates, and submits the upload and the kernels. `indices` is what the batch
    /// will say of its samples.
    pub fn upload(
        &self,
        id: BatchId,
        parts: &[BatchPart<'_>],
        layout: &BatchLayout,
        indices: Vec<usize>,
    ) -> Result<ReadyBatch> {
        let (device, started) = (&self.client.device, Instant::now());
        let backend = device.backend();
        let mut lease = self.client.lease(id, layout.total_bytes)?;
        let mut pinned = self.client.pinned_slot(layout.sent_bytes)?;
        let slot = lease.slot.as_mut().ok_or_else(closed)?;
        let buffer = slot.buffer.clone();
        let mut send = || {
            pollster::block_on(pinned.wait(backend))?;
            lock(&self.statistics).producer_wait += started.elapsed();
            backend.write(&pinned.buffer, &mut |mut writer| {
                collate(&self.schema, parts, layout, &mut writer);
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
        self.pools().update(|state| state.pinned.give(pinned));
        sent?;
        lock(&self.statistics).bytes_sent += layout.sent_bytes;

        let lease = Arc::new(lease);
        let arrays = layout.shown.iter().map(|shown| {
            let mut array = DeviceArray::over(device, buffer.clone(), shown.at, &shown.shape, shown.dtype);
            array.keeper = Some(lease.clone());
            (shown.name.clone(), array)
        });
        let contents = Contents { arrays: arrays.collect(), text: gather_text(&self.schema, parts), indices };
        Ok(ReadyBatch { id, contents })
    }

    /// Puts a batch where it can be found, by its consumer or to evict it.
    pub fn park(&self, ready: ReadyBatch) -> Arc<Parked> {
        let (id, parked) = (ready.id, Arc::new(Mutex::new(Some(ready))));
        self.pools().update(|state| {
            state.leased.entry(id).and_modify(|slot| slot.parked = Arc::downgrade(&parked));
        });
        parked
    }
}
