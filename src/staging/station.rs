//! The way of a batch from its parts to the device, which stagers and loaders have in common.

use std::{
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

use super::{
    Batch, Statistics,
    cache::Cache,
    check::Part,
    collate::{collate, gather_text},
    hub::{Charge, Hub, Line, State},
    layout::Layout,
    schema::Schema,
};
use crate::{
    Device, DeviceArray, Size,
    backend::{Buffer, Command, Direction, Limits, Staging},
    error::{Error, Result, ensure, err, lock},
    kernel::Kernel,
    transfer::{Order, Owner, Pool, Slot},
};

/// One stager or loader. Its slots are freed when it and its last batch are gone.
pub(super) struct Station {
    device: Device,
    pub schema: Schema,
    pub hub: Arc<Hub>,
    pub cache: Cache,
    pinned: Demand,
    on_device: Demand,
    pub statistics: Mutex<Statistics>,
}

/// What a station has learnt that it needs of one pool.
struct Demand {
    name: &'static str,
    owner: Owner,
    depth: usize,
    slot_bytes: Mutex<u64>,
}

/// A batch that is on the device and not yet delivered.
pub(super) struct Filled {
    key: (u64, u64),
    arrays: Vec<(String, DeviceArray)>,
    text: Vec<(String, Vec<String>)>,
    indices: Vec<usize>,
}

/// Where a batch waits for its consumer. It is empty if the batch was evicted.
pub(super) type Shelf = Mutex<Option<Filled>>;

/// A device slot that is out. The arrays of a batch share it.
struct Claim {
    station: Arc<Station>,
    key: (u64, u64),
    slot: Option<Slot<Buffer>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        #[cfg(feature = "cuda")]
        self.slot.iter().for_each(|slot| crate::backend::cuda::end_loans(&slot.buffer));
        self.station.hub.update(|state| {
            state.charges.remove(&self.key);
            self.slot.take().into_iter().for_each(|slot| state.device.give(slot));
        });
    }
}

/// A sequence of batches that is open until this is dropped.
pub(super) struct OpenLine {
    pub station: Arc<Station>,
    pub id: u64,
}

impl OpenLine {
    pub fn close(&self) {
        self.station.hub.update(|state| state.lines.remove(&self.id));
    }

    /// Says that this thread now waits for the next batch.
    pub fn demand(&self) {
        self.station.hub.update(|state| {
            state
                .lines
                .entry(self.id)
                .and_modify(|line| (line.demanded, line.consumer) = (true, Some(thread::current().id())));
        });
    }

    /// Hands a batch to this thread.
    pub fn deliver(&self, Filled { key, arrays, text, indices }: Filled, waited: Duration) -> Batch {
        self.station.hub.update(|state| {
            state.lines.entry(self.id).and_modify(|line| (line.demanded, line.next) = (false, key.1 + 1));
            state.charges.entry(key).and_modify(|charge| charge.holder = Some(thread::current().id()));
        });
        let mut statistics = lock(&self.station.statistics);
        statistics.batches += 1;
        statistics.consumer_wait += waited;
        Batch::new(arrays, text, indices)
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) fn closed() -> Error {
    err!(Cancelled, "the consumer has stopped taking batches")
}

impl Station {
    /// `depths` are the slots that it can keep busy: pinned, and on the device.
    pub fn new(device: &Device, schema: Schema, cache: Cache, depths: [usize; 2]) -> Result<Arc<Self>> {
        schema.check()?;
        let [pinned, on_device] = [("pinned", depths[0]), ("device", depths[1])].map(|(name, depth)| Demand {
            name,
            owner: Owner::default(),
            depth,
            slot_bytes: Mutex::new(0),
        });
        Ok(Arc::new(Self {
            device: device.clone(),
            schema,
            hub: Hub::of(device)?,
            cache,
            pinned,
            on_device,
            statistics: Mutex::default(),
        }))
    }

    pub fn open_line(self: &Arc<Self>, prefetch: usize, repeatable: bool) -> OpenLine {
        let mut state = self.hub.lock();
        state.lines_opened += 1;
        let id = state.lines_opened;
        state.lines.insert(id, Line { prefetch: prefetch as u64, repeatable, ..Line::default() });
        OpenLine { station: self.clone(), id }
    }

    /// Puts a batch where it can be found, by its consumer or to evict it.
    pub fn shelve(&self, filled: Filled) -> Arc<Shelf> {
        let (key, shelf) = (filled.key, Arc::new(Mutex::new(Some(filled))));
        self.hub.update(|state| {
            state.charges.entry(key).and_modify(|charge| charge.shelf = Arc::downgrade(&shelf));
        });
        shelf
    }

    pub fn statistics(&self) -> Statistics {
        let own = self.cache.add_to(lock(&self.statistics).clone());
        let State { pinned, device, .. } = &*self.hub.lock();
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

        let state = self.hub.lock();
        check_fits(&state.pinned, layout.sent_bytes, self.pinned.name)?;
        check_fits(&state.device, layout.total_bytes, self.on_device.name)?;
        Ok(layout)
    }

    /// Kernels index a batch with 32 bits, on the CPU too.
    fn largest_buffer(&self) -> u64 {
        self.device.backend().limits().max_buffer_bytes.min(Limits::GPU_BUFFER_BYTES)
    }

    /// Waits for slots, collates, and submits the upload and the kernels. `key` is the line and
    /// the ticket, and `indices` what the batch will say of its samples.
    pub fn fill(
        self: &Arc<Self>,
        key: (u64, u64),
        parts: &[Part<'_>],
        layout: &Layout,
        indices: Vec<usize>,
    ) -> Result<Filled> {
        let (backend, started) = (self.device.backend(), Instant::now());
        let mut claim = self.claim(key, layout.total_bytes)?;
        let mut pinned = self.pinned_slot(layout.sent_bytes)?;
        let slot = claim.slot.as_mut().ok_or_else(closed)?;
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
            backend.submit(commands)
        };
        let sent = send().map(|fence| (pinned.busy_until, slot.busy_until) = (Some(fence.clone()), Some(fence)));
        self.hub.update(|state| state.pinned.give(pinned));
        sent?;
        lock(&self.statistics).bytes_sent += layout.sent_bytes;

        let claim = Arc::new(claim);
        let arrays = layout.shown.iter().map(|shown| {
            let mut array = DeviceArray::over(&self.device, buffer.clone(), shown.at, &shown.shape, shown.dtype);
            array.keeper = Some(claim.clone());
            (shown.name.clone(), array)
        });
        Ok(Filled { key, arrays: arrays.collect(), text: gather_text(&self.schema, parts), indices })
    }

    fn claim(self: &Arc<Self>, key @ (id, ticket): (u64, u64), bytes: u64) -> Result<Claim> {
        let mut state = self.hub.lock();
        let outcome = loop {
            let line = state.lines.get_mut(&id).ok_or_else(closed)?;
            let demanded = line.demanded && ticket == line.next;
            // A ticket before the turn is that of an evicted batch, which is made again on demand.
            if !demanded && (line.turn != ticket || ticket >= line.next + line.prefetch) {
                state = self.hub.wait(state);
                continue;
            }
            if demanded {
                (line.blocked, line.claimant) = (Some(bytes), Some(thread::current().id()));
            }
            let most = if demanded { u64::MAX } else { state.allowance(id) };
            match self.find(&mut state.device, &self.on_device, bytes, most).transpose() {
                Some(outcome) => break outcome,
                None if !demanded => {}
                None if state.is_stuck(id) => break Err(no_room(state.device.budget.limit(), bytes)),
                None => {
                    if let Some(shelf) = state.victim(bytes) {
                        // Dropping a batch takes the lock.
                        drop(state);
                        drop(lock(&shelf).take());
                        state = self.hub.lock();
                        continue;
                    }
                }
            }
            state = self.hub.wait(state);
        };
        self.hub.changed.notify_all();
        let line = state.lines.get_mut(&id).ok_or_else(closed)?;
        line.blocked = line.blocked.filter(|_| ticket != line.next);
        let slot = outcome?;
        line.turn = line.turn.max(ticket + 1);
        state.charges.insert(key, Charge { bytes: slot.bytes, holder: None, shelf: Weak::new() });
        Ok(Claim { station: self.clone(), key, slot: Some(slot) })
    }

    fn pinned_slot(&self, bytes: u64) -> Result<Slot<Staging>> {
        let mut state = self.hub.lock();
        loop {
            if let Some(slot) = self.find(&mut state.pinned, &self.pinned, bytes, u64::MAX)? {
                return Ok(slot);
            }
            state = self.hub.wait(state);
        }
    }

    fn find<T>(&self, pool: &mut Pool<T>, demand: &Demand, needed: u64, most: u64) -> Result<Option<Slot<T>>> {
        check_fits(pool, needed, demand.name)?;
        let limit = pool.budget.limit();
        let order = Order {
            owner: &demand.owner,
            needed,
            preferred: self.slot_bytes(demand, needed, limit),
            most,
            depth: demand.depth,
        };
        let found = if order.preferred <= most { pool.find(self.device.backend(), &order) } else { Ok(None) };
        if pool.budget.limit() < limit {
            // Others may be waiting for what now can never come.
            self.hub.changed.notify_all();
        }
        found
    }

    /// Batches of one size get slots of exactly that size. Where sizes vary, slots are a quarter
    /// larger than the largest yet, so that they soon stop growing, unless that would leave only one.
    fn slot_bytes(&self, demand: &Demand, needed: u64, limit: u64) -> u64 {
        let mut slot_bytes = lock(&demand.slot_bytes);
        if needed > *slot_bytes {
            *slot_bytes = if self.schema.varies() || *slot_bytes > 0 { needed + needed / 4 } else { needed };
        }
        (slot_bytes.min(limit / 2).min(self.largest_buffer()) / 8 * 8).max(needed)
    }
}

fn no_room(limit: u64, bytes: u64) -> Error {
    err!(
        BudgetTooSmall,
        "the device budget of {} has no room for another {}, and the batches that fill it are held by the \
         thread that is asking; drop some first, or raise it with `staging::set_budgets`",
        Size::from(limit),
        Size::from(bytes)
    )
}

fn check_fits<T>(pool: &Pool<T>, bytes: u64, which: &str) -> Result<()> {
    ensure!(
        bytes <= pool.budget.limit(),
        BudgetTooSmall,
        "a batch needs {} of {which} memory, and the budget is {}; use smaller batches, or raise it with `staging::set_budgets`",
        Size::at_least(bytes),
        Size::from(pool.budget.limit())
    );
    Ok(())
}

impl Drop for Station {
    fn drop(&mut self) {
        self.hub.update(|state| {
            state.pinned.dismiss(self.device.backend(), &self.pinned.owner);
            state.device.dismiss(self.device.backend(), &self.on_device.owner);
        });
    }
}
