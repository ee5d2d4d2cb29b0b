//! Waits for a batch's slots, by the rules of the [pools](super::pools), and decides their size.

use std::{
    sync::{Arc, Mutex, MutexGuard, Weak},
    thread,
    time::{Duration, Instant},
};

use super::pools::{BatchId, DevicePools, LeasedSlot, PoolState, closed};
use crate::{
    Device, Size,
    backend::{Buffer, Limits, Staging},
    error::{Error, Result, ensure, err, lock},
    transfer::{Owner, Pool, Restock, Search, Slot, SlotRequest},
};

/// Where batches move among threads, a wait that looks endless is given up once none has come back for this long.
const PATIENCE: Duration = Duration::from_secs(5);

/// One stager's or loader's use of a device's pools. Its slots are freed when it is dropped, which is
/// after its last batch.
pub(super) struct PoolClient {
    pub device: Device,
    pub pools: Arc<DevicePools>,
    pinned: SlotNeeds,
    on_device: SlotNeeds,
    /// Whether its schema lets batches differ in size.
    sizes_vary: bool,
}

/// How many slots a stager or loader can keep busy.
pub(super) struct Depths {
    pub pinned: usize,
    pub on_device: usize,
}

/// What a client needs of one pool.
struct SlotNeeds {
    /// What errors call the pool's memory.
    name: &'static str,
    owner: Owner,
    depth: usize,
    /// The size that its batches have called for so far.
    slot_bytes: Mutex<u64>,
}

impl SlotNeeds {
    fn new(name: &'static str, depth: usize) -> Self {
        Self { name, owner: Owner::default(), depth, slot_bytes: Mutex::new(0) }
    }

    fn check_fits<T>(&self, pool: &Pool<T>, bytes: u64) -> Result<()> {
        if bytes <= pool.budget.limit() {
            return Ok(());
        }
        let (name, needed, budget) = (self.name, Size::at_least(bytes), Size::from(pool.budget.limit()));
        let error = err!(
            BudgetTooSmall,
            [set_budgets],
            "a batch needs {needed} of {name} memory, and the budget is {budget}; use smaller batches, or \
             raise the budget"
        );
        Err(error.needing_bytes(bytes))
    }
}

/// A device slot that is in use. The arrays of a batch share it.
pub(super) struct SlotLease {
    client: Arc<PoolClient>,
    id: BatchId,
    /// `None` only while it is dropped.
    pub slot: Option<Slot<Buffer>>,
}

impl Drop for SlotLease {
    fn drop(&mut self) {
        self.slot.iter().for_each(|slot| self.client.device.backend().reclaim(&slot.buffer));
        self.client.pools.update(|state| {
            state.leased.remove(&self.id);
            state.releases += 1;
            self.slot.take().into_iter().for_each(|slot| state.device.give(slot));
        });
    }
}

type Locked<'a> = MutexGuard<'a, PoolState>;

impl PoolClient {
    pub fn new(device: &Device, depths: Depths, sizes_vary: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            device: device.clone(),
            pools: DevicePools::of(device)?,
            pinned: SlotNeeds::new("pinned", depths.pinned),
            on_device: SlotNeeds::new("device", depths.on_device),
            sizes_vary,
        }))
    }

    /// Kernels index a batch with 32 bits, on the CPU too.
    fn largest_buffer(&self) -> u64 {
        self.device.backend().limits().max_buffer_bytes.min(Limits::GPU_BUFFER_BYTES)
    }

    /// Refuses a batch that no waiting would make room for.
    pub fn check_fits(&self, pinned_bytes: u64, device_bytes: u64) -> Result<()> {
        ensure!(
            device_bytes <= self.largest_buffer(),
            BudgetTooSmall,
            "a batch of {} is over this device's limit of {}; use smaller batches",
            Size::from(device_bytes),
            Size::from(self.largest_buffer())
        );
        let state = self.pools.lock();
        self.pinned.check_fits(&state.pinned, pinned_bytes)?;
        self.on_device.check_fits(&state.device, device_bytes)
    }

    /// Waits for a batch's turn, and for a device slot.
    pub fn lease(self: &Arc<Self>, id: BatchId, bytes: u64) -> Result<SlotLease> {
        let mut state = self.pools.lock();
        // The count of releases when the wait was found to be stuck, and the time.
        let mut stuck_since: Option<(u64, Instant)> = None;
        let outcome = loop {
            let stream = state.streams.get_mut(&id.stream).ok_or_else(closed)?;
            let demanded = stream.demanded && id.number == stream.next;
            // A batch before the turn is one that was evicted, and is made again on demand.
            if !demanded && (stream.turn != id.number || id.number >= stream.next + stream.prefetch) {
                state = self.pools.wait(state);
                continue;
            }
            if demanded {
                (stream.blocked, stream.maker) = (Some(bytes), Some(thread::current().id()));
            }
            let most = if demanded { u64::MAX } else { state.allowance(id.stream) };
            state = match self.search(&mut state.device, &self.on_device, bytes, most) {
                Err(error) => break Err(error),
                Ok(Search::Found(slot)) => break Ok(slot),
                Ok(Search::Restock(restock)) => {
                    let outcome;
                    (state, outcome) = self.restock(state, |state| &mut state.device, restock, bytes);
                    if let Err(error) = outcome {
                        break Err(error);
                    }
                    state
                }
                Ok(Search::Exhausted) if demanded && state.is_stuck(id.stream) => {
                    stuck_since = stuck_since.filter(|&(releases, _)| releases == state.releases);
                    if !state.batches_move
                        || stuck_since.get_or_insert_with(|| (state.releases, Instant::now())).1.elapsed() > PATIENCE
                    {
                        break Err(no_room(state.device.budget.limit(), bytes));
                    }
                    self.pools.wait_briefly(state)
                }
                Ok(Search::Exhausted) if demanded && let Some(parked) = state.victim(bytes) => {
                    // Dropping a batch takes the lock.
                    drop(state);
                    drop(lock(&parked).take());
                    self.pools.lock()
                }
                Ok(Search::Exhausted) if demanded && state.batches_move => self.pools.wait_briefly(state),
                Ok(Search::Exhausted | Search::Restocking) => self.pools.wait(state),
            };
        };
        self.pools.changed.notify_all();
        // A stream can have closed only during a restock that failed, so no slot is dropped here.
        let stream = state.streams.get_mut(&id.stream).ok_or_else(closed)?;
        stream.blocked = stream.blocked.filter(|_| id.number != stream.next);
        let slot = outcome?;
        stream.turn = stream.turn.max(id.number + 1);
        state.leased.insert(id, LeasedSlot { bytes: slot.bytes, holder: None, parked: Weak::new() });
        Ok(SlotLease { client: self.clone(), id, slot: Some(slot) })
    }

    /// Waits for a pinned slot, which the caller gives back to the pool.
    pub fn pinned_slot(&self, bytes: u64) -> Result<Slot<Staging>> {
        let mut state = self.pools.lock();
        loop {
            state = match self.search(&mut state.pinned, &self.pinned, bytes, u64::MAX)? {
                Search::Found(slot) => return Ok(slot),
                Search::Restock(restock) => {
                    let (state, outcome) = self.restock(state, |state| &mut state.pinned, restock, bytes);
                    outcome.map(|()| state)?
                }
                Search::Exhausted | Search::Restocking => self.pools.wait(state),
            };
        }
    }

    fn search<T>(&self, pool: &mut Pool<T>, needs: &SlotNeeds, needed: u64, most: u64) -> Result<Search<T>> {
        needs.check_fits(pool, needed)?;
        let preferred = self.slot_bytes(needs, needed, pool.budget.limit());
        let request = SlotRequest { owner: &needs.owner, needed, preferred, most, depth: needs.depth };
        Ok(if preferred <= most { pool.search(&request) } else { Search::Exhausted })
    }

    /// Lets go of the lock while slots are freed and allocated.
    fn restock<'a, T>(
        &'a self,
        state: Locked<'a>,
        pool: fn(&mut PoolState) -> &mut Pool<T>,
        mut restock: Restock<T>,
        needed_bytes: u64,
    ) -> (Locked<'a>, Result<()>) {
        drop(state);
        let outcome = restock.carry_out(self.device.backend());
        let mut state = self.pools.lock();
        let outcome = pool(&mut state).finish(restock, outcome, needed_bytes);
        self.pools.changed.notify_all();
        (state, outcome)
    }

    /// Batches of one size get slots of exactly that size. Where sizes vary, slots are a quarter
    /// larger than the largest yet, so that they soon stop growing, unless that would leave only one.
    fn slot_bytes(&self, needs: &SlotNeeds, needed: u64, limit: u64) -> u64 {
        let mut slot_bytes = lock(&needs.slot_bytes);
        if needed > *slot_bytes {
            *slot_bytes = if self.sizes_vary || *slot_bytes > 0 { needed + needed / 4 } else { needed };
        }
        (slot_bytes.min(limit / 2).min(self.largest_buffer()) / 8 * 8).max(needed)
    }
}

impl Drop for PoolClient {
    fn drop(&mut self) {
        let (pinned, on_device) = self.pools.update(|state| {
            (state.pinned.remove_all_of(&self.pinned.owner), state.device.remove_all_of(&self.on_device.owner))
        });
        pinned.into_iter().for_each(|slot| slot.free(self.device.backend()));
        on_device.into_iter().for_each(|slot| slot.free(self.device.backend()));
        // Others may be waiting for the room. Taking the lock makes sure that they hear of it.
        self.pools.update(|_| ());
    }
}

fn no_room(limit: u64, bytes: u64) -> Error {
    err!(
        BudgetTooSmall,
        [set_budgets],
        "the device budget of {} has no room for another {}, and the batches that fill it are held by the \
         thread that is asking, or by one that has ended; drop some first, or raise the budget",
        Size::from(limit),
        Size::from(bytes)
    )
}
