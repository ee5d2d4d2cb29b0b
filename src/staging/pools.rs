//! The pools of one device, and the rules by which its stagers and loaders share them.
//!
//! A batch takes its device slot first and its pinned slot second. Pinned slots therefore always
//! come back by themselves, and only device slots can be scarce for long. For those:
//!
//! - The batches of a *stream* (an epoch, or a channel) take their slots in order, so a later one can
//!   never hold what an earlier one needs.
//! - Batches made *ahead* of demand take at most half the budget between them, or one slot if that
//!   is more, and none while a demanded batch is waiting.
//! - A demanded batch may *evict* those that a loader made ahead, which are then made again. So a
//!   loader that is paused cannot starve one that is running.
//! - A batch cannot leave the thread that received it, so it is known when a wait could never end,
//!   and that is an error. In Python a batch can, so there it is an error only once no batch has come back
//!   for some seconds.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak},
    thread::{self, ThreadId},
    time::Duration,
};

use super::batch::Contents;
use crate::{
    Device, Size,
    backend::{Buffer, Direction, Staging},
    error::{Error, Result, err, lock},
    memory::{self, Budget},
    transfer::Pool,
};

const DEFAULT_PINNED_BYTES: u64 = 1 << 30;

/// Sets the budgets that all stagers and loaders on this device, and its clones, share.
///
/// `pinned` is for batches on their way, and `on_device` for those that have arrived or are in
/// use. By default the first is an eighth of the available RAM, up to 1 GiB, and the second is
/// `STILLVOX_DEVICE_MEMORY` or else a quarter of the device's free memory. Only what is needed is
/// allocated. Lowering a budget takes effect as buffers come back.
///
/// ```
/// let device = stillvox::Device::open("auto")?;
/// stillvox::staging::set_budgets(&device, 100 << 20, 400 << 20)?;
/// # Ok::<(), stillvox::Error>(())
/// ```
///
/// # Errors
///
/// If `STILLVOX_DEVICE_MEMORY` or `STILLVOX_HOST_MEMORY` does not hold a [`Size`].
pub fn set_budgets(device: &Device, pinned: impl Into<Size>, on_device: impl Into<Size>) -> Result<()> {
    let pools = DevicePools::of(device)?;
    let state = pools.lock();
    state.pinned.budget.set_limit(pinned.into().bytes(memory::usable_bytes));
    state.device.budget.set_limit(on_device.into().bytes(|| device.info().free_memory_bytes()));
    pools.changed.notify_all();
    Ok(())
}

/// A batch's stream, and its number within that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchId {
    pub stream: u64,
    pub number: u64,
}

/// A batch that is on the device and not yet delivered.
pub(super) struct ReadyBatch {
    pub id: BatchId,
    pub contents: Contents,
}

/// Where a batch waits for its consumer. It is empty if the batch was evicted.
pub(super) type Parked = Mutex<Option<ReadyBatch>>;

/// Its lock is never held while memory is allocated or freed, or while the device is waited for.
pub(super) struct DevicePools {
    state: Mutex<PoolState>,
    pub changed: Condvar,
}

pub(super) struct PoolState {
    pub pinned: Pool<Staging>,
    pub device: Pool<Buffer>,
    pub streams: BTreeMap<u64, StreamState>,
    /// The device slots that are out.
    pub leased: BTreeMap<BatchId, LeasedSlot>,
    pub streams_opened: u64,
    /// How many device slots have come back.
    pub releases: u64,
    /// Whether a batch may go to another thread than the one that received it.
    pub batches_move: bool,
}

/// A sequence of batches to one consumer. They are numbered from 0.
#[derive(Default)]
pub(super) struct StreamState {
    /// How many batches may be made ahead.
    pub prefetch: u64,
    /// The batch whose turn it is to take a slot.
    pub turn: u64,
    /// The batch that the consumer gets next, and whether it is waiting for it.
    pub next: u64,
    pub demanded: bool,
    pub consumer: Option<ThreadId>,
    /// The bytes that the demanded batch is waiting for.
    pub blocked: Option<u64>,
    /// The thread that makes it, which cannot drop any batches of its own meanwhile.
    pub maker: Option<ThreadId>,
    /// Whether its batches can be made again.
    pub repeatable: bool,
}

pub(super) struct LeasedSlot {
    pub bytes: u64,
    /// `None` until the batch is delivered.
    pub holder: Option<Holder>,
    /// Where the batch waits for its consumer, once it is made.
    pub parked: Weak<Parked>,
}

/// The thread that received a batch.
pub(super) struct Holder {
    thread: ThreadId,
    life: Weak<()>,
}

impl Holder {
    pub fn this_thread() -> Self {
        thread_local!(static LIFE: Arc<()> = Arc::default());
        Self { thread: thread::current().id(), life: LIFE.try_with(Arc::downgrade).unwrap_or_default() }
    }

    fn has_ended(&self) -> bool {
        self.life.strong_count() == 0
    }
}

/// Lets the batches of this device's stagers and loaders be moved among threads.
#[cfg(feature = "cli")]
pub(crate) fn let_batches_move(device: &Device) -> Result<()> {
    DevicePools::of(device).map(|pools| pools.lock().batches_move = true)
}

impl DevicePools {
    pub fn of(device: &Device) -> Result<Arc<Self>> {
        let pinned = (memory::available_bytes()? / 8).min(DEFAULT_PINNED_BYTES);
        let free = || device.info().free_memory_bytes();
        let on_device =
            Size::or_env(None, "STILLVOX_DEVICE_MEMORY")?.map_or_else(|| free() / 4, |size| size.bytes(free));
        Ok(device.attachment(|| {
            let (pinned, device) =
                (Pool::pinned(Budget::new(pinned), Direction::Upload), Pool::on_device(Budget::new(on_device)));
            let state = PoolState {
                pinned,
                device,
                streams: BTreeMap::new(),
                leased: BTreeMap::new(),
                streams_opened: 0,
                releases: 0,
                batches_move: false,
            };
            Self { state: Mutex::new(state), changed: Condvar::new() }
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, PoolState> {
        lock(&self.state)
    }

    pub fn wait<'a>(&self, state: MutexGuard<'a, PoolState>) -> MutexGuard<'a, PoolState> {
        self.changed.wait(state).unwrap_or_else(PoisonError::into_inner)
    }

    /// As [`wait`](Self::wait), but only for a moment, since nobody is told when a thread ends.
    pub fn wait_briefly<'a>(&self, state: MutexGuard<'a, PoolState>) -> MutexGuard<'a, PoolState> {
        self.changed.wait_timeout(state, Duration::from_millis(200)).unwrap_or_else(PoisonError::into_inner).0
    }

    /// Changes the state, and wakes whoever is waiting for that.
    pub fn update<T>(&self, change: impl FnOnce(&mut PoolState) -> T) -> T {
        let result = change(&mut self.lock());
        self.changed.notify_all();
        result
    }
}

impl PoolState {
    /// The largest slot that a stream may now take for a batch that nobody is waiting for. Its first
    /// such batch may exceed its fair part.
    pub fn allowance(&self, stream: u64) -> u64 {
        let ahead = |only: Option<u64>| -> u64 {
            let counts = |(id, slot): &(&BatchId, &LeasedSlot)| {
                slot.holder.is_none() && only.is_none_or(|only| id.stream == only)
            };
            self.leased.iter().filter(counts).map(|(_, slot)| slot.bytes).sum()
        };
        if self.streams.values().any(|stream| stream.blocked.is_some()) {
            return 0;
        }
        let (limit, all, own) = (self.device.budget.limit(), ahead(None), ahead(Some(stream)));
        let prefetching = self.streams.values().filter(|stream| stream.prefetch > 0).count().max(1) as u64;
        let fair_part = if own == 0 { limit } else { (limit / 2 / prefetching).saturating_sub(own) };
        if all == 0 { limit } else { (limit / 2).saturating_sub(all).min(fair_part) }
    }

    fn is_evictable(&self, BatchId { stream, number }: BatchId, slot: &LeasedSlot) -> bool {
        slot.holder.is_none()
            && self
                .streams
                .get(&stream)
                .is_some_and(|stream| stream.repeatable && !(stream.demanded && number == stream.next))
    }

    /// A batch to evict, if evicting all that can be would make room for `bytes`.
    pub fn victim(&mut self, bytes: u64) -> Option<Arc<Parked>> {
        let (evictable, fixed): (Vec<_>, Vec<_>) =
            self.leased.iter().partition(|(id, slot)| self.is_evictable(**id, slot));
        let helps = bytes + fixed.iter().map(|(_, slot)| slot.bytes).sum::<u64>() <= self.device.budget.limit();
        let id = *evictable.into_iter().rfind(|(_, slot)| helps && slot.parked.strong_count() > 0)?.0;
        std::mem::take(&mut self.leased.get_mut(&id)?.parked).upgrade()
    }

    /// Whether a blocked stream can never get its slot: the threads that wait for it are in its way,
    /// or those of all the blocked streams are in each other's. A thread that has ended is in everyone's way.
    pub fn is_stuck(&self, stream: u64) -> bool {
        let stuck = |streams: &[&StreamState]| {
            let is_kept = |(id, slot): &(&BatchId, &LeasedSlot)| {
                // A batch that is being demanded goes to a thread that is about to wake.
                let stream = self
                    .streams
                    .get(&id.stream)
                    .filter(|stream| !stream.repeatable && (stream.blocked.is_some() || !stream.demanded));
                let keeper = slot.holder.as_ref().map(|holder| holder.thread).or_else(|| stream?.consumer);
                slot.holder.as_ref().is_some_and(Holder::has_ended)
                    || (keeper.is_some()
                        && streams.iter().any(|stream| [stream.consumer, stream.maker].contains(&keeper)))
            };
            let kept: u64 = self.leased.iter().filter(is_kept).map(|(_, slot)| slot.bytes).sum();
            streams.iter().all(|stream| stream.blocked.is_some_and(|bytes| kept + bytes > self.device.budget.limit()))
        };
        let blocked: Vec<&StreamState> = self.streams.values().filter(|stream| stream.blocked.is_some()).collect();
        self.streams.get(&stream).is_some_and(|stream| stuck(&[stream]) || stuck(&blocked))
    }
}

pub(super) fn closed() -> Error {
    err!(Cancelled, "the consumer has stopped taking batches")
}
