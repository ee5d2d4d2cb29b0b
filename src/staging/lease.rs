//! Waits for a batch's slots, by the rules of the [`pools`](super::pools), and decides their size.

use std::{
    sync::{Arc, Mutex, Weak},
    thread,
};

use super::{pools::LeasedSlot, stream::closed, uploader::Uploader};
use crate::{
    Size,
    backend::{Buffer, Staging},
    error::{Error, Result, ensure, err, lock},
    transfer::{Owner, Pool, Slot, SlotRequest},
};

/// What an uploader has learnt that it needs of one pool.
pub(super) struct SlotNeeds {
    pub name: &'static str,
    pub owner: Owner,
    depth: usize,
    slot_bytes: Mutex<u64>,
}

impl SlotNeeds {
    /// `depth` is the slots that the uploader can keep busy.
    pub fn new(name: &'static str, depth: usize) -> Self {
        Self { name, owner: Owner::default(), depth, slot_bytes: Mutex::new(0) }
    }
}

/// A device slot that is out. The arrays of a batch share it.
pub(super) struct SlotLease {
    uploader: Arc<Uploader>,
    key: (u64, u64),
    pub slot: Option<Slot<Buffer>>,
}

impl Drop for SlotLease {
    fn drop(&mut self) {
        self.slot.iter().for_each(|slot| self.uploader.device.backend().reclaim(&slot.buffer));
        self.uploader.pools.update(|state| {
            state.charges.remove(&self.key);
            self.slot.take().into_iter().for_each(|slot| state.device.give(slot));
        });
    }
}

impl Uploader {
    pub fn lease(self: &Arc<Self>, key @ (id, ticket): (u64, u64), bytes: u64) -> Result<SlotLease> {
        let mut state = self.pools.lock();
        let outcome = loop {
            let stream = state.streams.get_mut(&id).ok_or_else(closed)?;
            let demanded = stream.demanded && ticket == stream.next;
            // A ticket before the turn is that of an evicted batch, which is made again on demand.
            if !demanded && (stream.turn != ticket || ticket >= stream.next + stream.prefetch) {
                state = self.pools.wait(state);
                continue;
            }
            if demanded {
                (stream.blocked, stream.claimant) = (Some(bytes), Some(thread::current().id()));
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
                        state = self.pools.lock();
                        continue;
                    }
                }
            }
            state = self.pools.wait(state);
        };
        self.pools.changed.notify_all();
        let stream = state.streams.get_mut(&id).ok_or_else(closed)?;
        stream.blocked = stream.blocked.filter(|_| ticket != stream.next);
        let slot = outcome?;
        stream.turn = stream.turn.max(ticket + 1);
        state.charges.insert(key, LeasedSlot { bytes: slot.bytes, holder: None, shelf: Weak::new() });
        Ok(SlotLease { uploader: self.clone(), key, slot: Some(slot) })
    }

    pub fn pinned_slot(&self, bytes: u64) -> Result<Slot<Staging>> {
        let mut state = self.pools.lock();
        loop {
            if let Some(slot) = self.find(&mut state.pinned, &self.pinned, bytes, u64::MAX)? {
                return Ok(slot);
            }
            state = self.pools.wait(state);
        }
    }

    fn find<T>(&self, pool: &mut Pool<T>, demand: &SlotNeeds, needed: u64, most: u64) -> Result<Option<Slot<T>>> {
        check_fits(pool, needed, demand.name)?;
        let limit = pool.budget.limit();
        let order = SlotRequest {
            owner: &demand.owner,
            needed,
            preferred: self.slot_bytes(demand, needed, limit),
            most,
            depth: demand.depth,
        };
        let found = if order.preferred <= most { pool.find(self.device.backend(), &order) } else { Ok(None) };
        if pool.budget.limit() < limit {
            // Others may be waiting for what now can never come.
            self.pools.changed.notify_all();
        }
        found
    }

    /// Batches of one size get slots of exactly that size. Where sizes vary, slots are a quarter
    /// larger than the largest yet, so that they soon stop growing, unless that would leave only one.
    fn slot_bytes(&self, demand: &SlotNeeds, needed: u64, limit: u64) -> u64 {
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
        [set_budgets],
        "the device budget of {} has no room for another {}, and the batches that fill it are held by the \
         thread that is asking; drop some first, or raise the budget",
        Size::from(limit),
        Size::from(bytes)
    )
}

pub(super) fn check_fits<T>(pool: &Pool<T>, bytes: u64, which: &str) -> Result<()> {
    ensure!(
        bytes <= pool.budget.limit(),
        BudgetTooSmall,
        [set_budgets],
        "a batch needs {} of {which} memory, and the budget is {}; use smaller batches, or raise the budget",
        Size::at_least(bytes),
        Size::from(pool.budget.limit())
    );
    Ok(())
}
