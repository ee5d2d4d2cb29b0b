//! The bounded pool of buffers that every transfer goes through.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use crate::{
    ErrorKind, Size,
    backend::{Backend, Buffer, Direction, Fence, Staging, block_on},
    error::Result,
    memory::{Budget, Lease},
};

/// Marks the slots that were made for one user of a pool, and counts them.
#[derive(Clone, Default)]
pub(crate) struct Owner(Arc<()>);

/// A buffer and its share of a budget.
pub(crate) struct Slot<T> {
    pub buffer: T,
    pub bytes: u64,
    /// The last submission that used it.
    pub busy_until: Option<Fence>,
    owner: Owner,
    _lease: Lease,
}

impl<T> Slot<T> {
    pub async fn wait(&mut self, backend: &dyn Backend) -> Result<()> {
        match self.busy_until.take() {
            Some(fence) => backend.wait(&fence).await,
            None => Ok(()),
        }
    }

    /// Its bytes count against the budget until the device lets go of it, which a lost device has.
    pub fn free(mut self, backend: &dyn Backend) {
        let _ = block_on(self.wait(backend));
    }

    fn is_of(&self, owner: &Owner) -> bool {
        Arc::ptr_eq(&self.owner.0, &owner.0)
    }
}

/// Slots that are in nobody's hands, oldest first. Each has exactly the size that was asked for:
/// pinned memory is too scarce to round up.
pub(crate) struct Pool<T> {
    pub budget: Budget,
    pub allocations: u64,
    idle: VecDeque<Slot<T>>,
    allocate: fn(&dyn Backend, u64) -> Result<T>,
    /// Alive while a [`Restock`] is out.
    restocking: Weak<()>,
}

/// What a search for a slot came to.
pub(crate) enum Search<T> {
    /// It may still be busy.
    Found(Slot<T>),
    /// Carry this out, hand it back to [`Pool::finish`], and search again.
    Restock(Restock<T>),
    /// Search again when another thread has finished restocking.
    Restocking,
    /// Search again when slots have been given back.
    Exhausted,
}

/// Slots to free and slots to allocate. Both are slow, so the pool is not locked meanwhile. Only one
/// is out at a time, so the room that it frees cannot be taken by another.
pub(crate) struct Restock<T> {
    surplus: Vec<Slot<T>>,
    new_sizes: Vec<u64>,
    owner: Owner,
    /// It gets the new slots.
    fresh: Pool<T>,
    _turn: Arc<()>,
}

impl<T> Restock<T> {
    pub fn carry_out(&mut self, backend: &dyn Backend) -> Result<()> {
        self.surplus.drain(..).for_each(|slot| slot.free(backend));
        self.new_sizes.iter().try_for_each(|&bytes| self.fresh.add(backend, &self.owner, bytes))
    }
}

/// What a user of a shared pool wants.
pub(crate) struct SlotRequest<'a> {
    pub owner: &'a Owner,
    /// A slot must have at least `needed` bytes and at most `most`. New ones get `preferred`.
    pub needed: u64,
    pub preferred: u64,
    pub most: u64,
    /// How many slots the owner can keep busy.
    pub depth: usize,
}

impl SlotRequest<'_> {
    /// Another's slot is not taken if most of it would go to waste.
    fn takes<T>(&self, slot: &Slot<T>) -> bool {
        (self.needed..=self.most).contains(&slot.bytes) && (slot.is_of(self.owner) || slot.bytes <= 2 * self.preferred)
    }
}

impl Pool<Staging> {
    pub fn pinned(budget: Budget, direction: Direction) -> Self {
        match direction {
            Direction::Upload => Self::new(budget, |backend, bytes| backend.allocate_staging(bytes, Direction::Upload)),
            Direction::Download => {
                Self::new(budget, |backend, bytes| backend.allocate_staging(bytes, Direction::Download))
            }
        }
    }
}

impl Pool<Buffer> {
    pub fn on_device(budget: Budget) -> Self {
        Self::new(budget, |backend, bytes| backend.allocate(bytes))
    }
}

impl<T> Pool<T> {
    fn new(budget: Budget, allocate: fn(&dyn Backend, u64) -> Result<T>) -> Self {
        Self { budget, allocations: 0, idle: VecDeque::new(), allocate, restocking: Weak::new() }
    }

    pub fn add(&mut self, backend: &dyn Backend, owner: &Owner, bytes: u64) -> Result<()> {
        let lease = self.budget.lease(bytes)?;
        let buffer = (self.allocate)(backend, bytes)?;
        self.allocations += 1;
        self.idle.push_back(Slot { buffer, bytes, busy_until: None, owner: owner.clone(), _lease: lease });
        Ok(())
    }

    pub fn give(&mut self, slot: Slot<T>) {
        self.idle.push_back(slot);
    }

    /// The oldest slot, for a user that gives back only those that the device is done with.
    pub fn take(&mut self) -> Option<Slot<T>> {
        self.idle.pop_front()
    }

    /// Looks for a slot that suits the request. It neither allocates nor waits, so it may be called under a lock.
    pub fn search(&mut self, request: &SlotRequest<'_>) -> Search<T> {
        let is_restocking = self.restocking.strong_count() > 0;
        if !is_restocking && let Some(restock) = self.stock_up(request) {
            return Search::Restock(restock);
        }
        let own = self.idle.iter().position(|slot| request.takes(slot) && slot.is_of(request.owner));
        let found = own.or_else(|| self.idle.iter().position(|slot| request.takes(slot)));
        match found.and_then(|index| self.idle.remove(index)) {
            Some(slot) => Search::Found(Slot { owner: request.owner.clone(), ..slot }),
            None if is_restocking => Search::Restocking,
            None => self.make_room(request).map_or(Search::Exhausted, Search::Restock),
        }
    }

    /// Gives the owner all the slots that it can keep busy at once, so that a steady run allocates nothing.
    fn stock_up(&mut self, &SlotRequest { owner, preferred, depth, .. }: &SlotRequest<'_>) -> Option<Restock<T>> {
        let limit = self.budget.limit();
        let (surplus, held) = self.remove_while(|slot, held| {
            let can_grow = limit.saturating_sub(held) + slot.bytes >= preferred;
            held > limit || (slot.is_of(owner) && slot.bytes < preferred && can_grow)
        });
        let owned = Arc::strong_count(&owner.0) - 1 - surplus.iter().filter(|slot| slot.is_of(owner)).count();
        let affordable = limit.saturating_sub(held).checked_div(preferred).unwrap_or(u64::MAX);
        let count = (depth.saturating_sub(owned) as u64).min(affordable) as usize;
        (count > 0 || !surplus.is_empty()).then(|| self.restock(owner, surplus, vec![preferred; count]))
    }

    /// Replaces idle slots that do not suit the request with one that does, if they would free enough.
    fn make_room(
        &mut self,
        &SlotRequest { owner, needed, preferred, most, .. }: &SlotRequest<'_>,
    ) -> Option<Restock<T>> {
        // A slot over `most` is left alone: the request can wait, and its owner would only allocate it again.
        let (limit, freeable) =
            (self.budget.limit(), self.idle.iter().map(|slot| slot.bytes).filter(|&bytes| bytes <= most));
        let attainable = self.budget.room() + freeable.sum::<u64>();
        let bytes = [preferred, needed].into_iter().find(|&bytes| bytes <= attainable)?;
        let (surplus, _) = self.remove_while(|slot, held| slot.bytes <= most && held + bytes > limit);
        Some(self.restock(owner, surplus, vec![bytes]))
    }

    fn restock(&mut self, owner: &Owner, surplus: Vec<Slot<T>>, new_sizes: Vec<u64>) -> Restock<T> {
        let (turn, fresh) = (Arc::new(()), Self::new(self.budget.clone(), self.allocate));
        self.restocking = Arc::downgrade(&turn);
        Restock { surplus, new_sizes, owner: owner.clone(), fresh, _turn: turn }
    }

    /// Takes in the new slots. If the system had less to give than the budget says, the budget shrinks
    /// to what it gave, unless that is less than `needed_bytes`.
    pub fn finish(&mut self, restock: Restock<T>, outcome: Result<()>, needed_bytes: u64) -> Result<()> {
        self.allocations += restock.fresh.allocations;
        self.idle.extend(restock.fresh.idle);
        match outcome {
            // The budget was lowered meanwhile, which the next search will see.
            Err(error) if error.kind() == ErrorKind::BudgetTooSmall => Ok(()),
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.budget.held() >= needed_bytes => {
                log::warn!("{}; staging goes on within {}", error.without_hints(), Size::from(self.budget.held()));
                self.budget.set_limit(self.budget.held());
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Takes out the idle slots of an owner that has gone, for the caller to [free](Slot::free).
    pub fn remove_all_of(&mut self, owner: &Owner) -> Vec<Slot<T>> {
        self.remove_while(|slot, _| slot.is_of(owner)).0
    }

    /// `is_unwanted` is given a slot, and the bytes that will be held once the slots removed so far are
    /// freed. Returns the slots, and that figure at the end.
    fn remove_while(&mut self, is_unwanted: impl Fn(&Slot<T>, u64) -> bool) -> (Vec<Slot<T>>, u64) {
        let (mut removed, mut held) = (Vec::new(), self.budget.held());
        while let Some(slot) =
            self.idle.iter().position(|slot| is_unwanted(slot, held)).and_then(|index| self.idle.remove(index))
        {
            held -= slot.bytes;
            removed.push(slot);
        }
        (removed, held)
    }
}
