//! The way of a batch from its parts to the device, which stagers and loaders have in common.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use super::{
    Batch, Statistics,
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
    pinned: Demand,
    on_device: Demand,
    pub statistics: Mutex<Statistics>,
}

/// What a station has learnt that it needs of one pool.
struct Demand {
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

/// A device slot that is out. The arrays of a batch share it.
struct Claim {
    station: Arc<Station>,
    key: (u64, u64),
    slot: Option<Slot<Buffer>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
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
    pub fn new(device: &Device, schema: Schema, depths: [usize; 2]) -> Result<Arc<Self>> {
        schema.check()?;
        let [pinned, on_device] =
            depths.map(|depth| Demand { owner: Owner::default(), depth, slot_bytes: Mutex::new(0) });
        Ok(Arc::new(Self {
            device: device.clone(),
            schema,
            hub: Hub::of(device)?,
            pinned,
            on_device,
            statistics: Mutex::default(),
        }))
    }

    pub fn open_line(self: &Arc<Self>, prefetch: usize) -> OpenLine {
        let mut state = self.hub.lock();
        state.lines_opened += 1;
        let id = state.lines_opened;
        state
            .lines
            .insert(id, Line { prefetch: prefetch as u64, consumer: Some(thread::current().id()), ..Line::default() });
        OpenLine { station: self.clone(), id }
    }

    pub fn statistics(&self) -> Statistics {
        let own = lock(&self.statistics).clone();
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
        check_fits(&state.pinned, layout.sent_bytes, "pinned")?;
        check_fits(&state.device, layout.total_bytes, "device")?;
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
        loop {
            let line = state.lines.get_mut(&id).ok_or_else(closed)?;
            let demanded = line.demanded && ticket == line.next;
            if line.turn == ticket && (demanded || ticket < line.next + line.prefetch) {
                line.blocked = None;
                check_fits(&state.device, bytes, "device")?;
                let most = if demanded { u64::MAX } else { state.allowance(id) };
                let order = Order { most, ..self.order(&self.on_device, bytes, state.device.budget.limit()) };
                if order.preferred <= most
                    && let Some(slot) = state.device.find(self.device.backend(), &order)?
                {
                    state.lines.entry(id).and_modify(|line| line.turn += 1);
                    state.charges.insert(key, Charge { bytes: slot.bytes, holder: None });
                    self.hub.changed.notify_all();
                    return Ok(Claim { station: self.clone(), key, slot: Some(slot) });
                }
                state.lines.entry(id).and_modify(|line| line.blocked = demanded.then_some(bytes));
                if demanded && state.is_stuck(id) {
                    state.lines.entry(id).and_modify(|line| line.blocked = None);
                    return Err(err!(
                        BudgetTooSmall,
                        "the device budget of {} has no room for another {}, and the batches that fill it are held by the \
                         thread that is asking; drop some first, or raise it with `staging::set_budgets`",
                        Size::from(state.device.budget.limit()),
                        Size::from(bytes)
                    ));
                }
            }
            state = self.hub.wait(state);
        }
    }

    fn pinned_slot(&self, bytes: u64) -> Result<Slot<Staging>> {
        let mut state = self.hub.lock();
        loop {
            check_fits(&state.pinned, bytes, "pinned")?;
            let order = self.order(&self.pinned, bytes, state.pinned.budget.limit());
            if let Some(slot) = state.pinned.find(self.device.backend(), &order)? {
                return Ok(slot);
            }
            state = self.hub.wait(state);
        }
    }

    /// Batches of one size get slots of exactly that size. Where sizes vary, slots are a quarter
    /// larger than the largest yet, so that they soon stop growing, unless that would leave only one.
    fn order<'a>(&self, demand: &'a Demand, needed: u64, limit: u64) -> Order<'a> {
        let mut slot_bytes = lock(&demand.slot_bytes);
        if needed > *slot_bytes {
            *slot_bytes = if self.schema.varies() || *slot_bytes > 0 { needed + needed / 4 } else { needed };
        }
        let preferred = (slot_bytes.min(limit / 2).min(self.largest_buffer()) / 8 * 8).max(needed);
        Order { owner: &demand.owner, needed, preferred, most: u64::MAX, depth: demand.depth }
    }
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
