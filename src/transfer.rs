//! The bounded pool of buffers that every transfer goes through.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use crate::{
    Device, DeviceKind, ErrorKind,
    backend::{Backend, Buffer, Command, Direction, Fence, IN_BROWSER, Staging, Transfer, block_on},
    error::{Result, ensure, lock},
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
        Self { budget, allocations: 0, idle: VecDeque::new(), allocate }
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

    /// A slot that suits the request, which may still be busy; `None` until others are given back.
    /// If the system has less to give than the budget says, the budget shrinks to what it gave.
    pub fn find(&mut self, backend: &dyn Backend, request: &SlotRequest<'_>) -> Result<Option<Slot<T>>> {
        while let Err(error) = self.restock(backend, request) {
            if error.kind() != ErrorKind::OutOfMemory || self.budget.held() < request.needed {
                return Err(error);
            }
            log::warn!("{}; staging goes on within {}", error.without_hints(), crate::Size::from(self.budget.held()));
            self.budget.set_limit(self.budget.held());
        }
        let own = self.idle.iter().position(|slot| request.takes(slot) && slot.is_of(request.owner));
        let found = own.or_else(|| self.idle.iter().position(|slot| request.takes(slot)));
        Ok(found.and_then(|index| self.idle.remove(index)).map(|slot| Slot { owner: request.owner.clone(), ..slot }))
    }

    /// Allocates all that the owner will need at once, so that a steady run allocates nothing.
    fn restock(&mut self, backend: &dyn Backend, request: &SlotRequest<'_>) -> Result<()> {
        let &SlotRequest { owner, needed, preferred, most, depth } = request;
        let outgrown =
            |slot: &Slot<T>, room: u64| slot.is_of(owner) && slot.bytes < preferred && room + slot.bytes >= preferred;
        self.free_while(backend, |slot, budget| budget.held() > budget.limit() || outgrown(slot, budget.room()));
        while Arc::strong_count(&owner.0) <= depth && self.budget.room() >= preferred {
            self.add(backend, owner, preferred)?;
        }
        if self.idle.iter().any(|slot| request.takes(slot)) {
            return Ok(());
        }
        // A slot over `most` is left alone: the request can wait, and freeing it would only start a see-saw.
        let attainable =
            self.budget.room() + self.idle.iter().map(|slot| slot.bytes).filter(|&bytes| bytes <= most).sum::<u64>();
        let Some(bytes) = [preferred, needed].into_iter().find(|&bytes| bytes <= attainable) else { return Ok(()) };
        self.free_while(backend, |slot, budget| slot.bytes <= most && budget.room() < bytes);
        self.add(backend, owner, bytes)
    }

    /// Frees the idle slots of an owner that has gone.
    pub fn dismiss(&mut self, backend: &dyn Backend, owner: &Owner) {
        self.free_while(backend, |slot, _| slot.is_of(owner));
    }

    fn free_while(&mut self, backend: &dyn Backend, unwanted: impl Fn(&Slot<T>, &Budget) -> bool) {
        while let Some(mut slot) =
            self.idle.iter().position(|slot| unwanted(slot, &self.budget)).and_then(|index| self.idle.remove(index))
        {
            // Its bytes count until the device lets go of it. A lost device has.
            let _ = block_on(slot.wait(backend));
        }
    }
}

const BOUNCE_BYTES: usize = 1 << 20;

/// A staging buffer for each direction, kept for occasional transfers outside any pipeline.
type Bounce = Mutex<[Option<Staging>; 2]>;

fn check_may_wait(device: &Device) -> Result<()> {
    ensure!(
        !IN_BROWSER || device.info().kind() == DeviceKind::Cpu,
        InvalidArgument,
        "a browser cannot block on a copy to or from its GPU; use arrays on the host, or give `run_async` buffers of \
         finite f32, a weight above zero and no `keep_nan`"
    );
    Ok(())
}

/// Copies any bytes of a device buffer to the host, and waits for them.
pub(crate) fn fetch(device: &Device, buffer: &Buffer, offset: u64, out: &mut [u8]) -> Result<()> {
    check_may_wait(device)?;
    let backend = device.backend();
    let bounce = device.attachment(Bounce::default);
    let bounce = &mut *lock(&bounce);
    for (at, out) in (offset..).step_by(BOUNCE_BYTES - 4).zip(out.chunks_mut(BOUNCE_BYTES - 4)) {
        let skip = (at % 4) as usize;
        let staging = bounce_buffer(backend, bounce, Direction::Download)?;
        complete(
            backend,
            Direction::Download,
            &staging,
            buffer,
            at - skip as u64,
            (skip + out.len()).next_multiple_of(4),
        )?;
        backend.read(&staging, &mut |bytes| {
            out.copy_from_slice(&bytes[skip..][..out.len()]);
            Ok(())
        })?;
    }
    Ok(())
}

/// Copies bytes to any place in a device buffer, and waits until they are there.
pub(crate) fn store(device: &Device, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
    check_may_wait(device)?;
    let backend = device.backend();
    for (at, bytes) in (offset..).step_by(BOUNCE_BYTES - 4).zip(bytes.chunks(BOUNCE_BYTES - 4)) {
        // Devices move whole words, so the bytes that share the first and the last are read first.
        let (skip, end) = ((at % 4) as usize, at + bytes.len() as u64);
        let (mut before, mut after) = (vec![0; skip], vec![0; (end.wrapping_neg() % 4) as usize]);
        fetch(device, buffer, at - skip as u64, &mut before)?;
        fetch(device, buffer, end, &mut after)?;
        let bounce = device.attachment(Bounce::default);
        let bounce = &mut *lock(&bounce);
        let staging = bounce_buffer(backend, bounce, Direction::Upload)?;
        backend.write(&staging, &mut |mut filler| {
            [(0, &before[..]), (skip, bytes), (skip + bytes.len(), &after)]
                .into_iter()
                .for_each(|(at, part)| filler.put(at, part));
            Ok(())
        })?;
        complete(backend, Direction::Upload, &staging, buffer, at - skip as u64, skip + bytes.len() + after.len())?;
    }
    Ok(())
}

fn bounce_buffer(backend: &dyn Backend, kept: &mut [Option<Staging>; 2], direction: Direction) -> Result<Staging> {
    Ok(match &mut kept[direction as usize] {
        Some(staging) => staging.clone(),
        none => none.insert(backend.allocate_staging(BOUNCE_BYTES as u64, direction)?).clone(),
    })
}

fn complete(
    backend: &dyn Backend,
    direction: Direction,
    staging: &Staging,
    buffer: &Buffer,
    offset: u64,
    bytes: usize,
) -> Result<()> {
    let transfer = Transfer {
        direction,
        staging: staging.clone(),
        buffer: buffer.clone(),
        offset,
        bytes: bytes as u64,
        moves: false,
    };
    block_on(backend.wait(&backend.enqueue(vec![Command::Transfer(transfer)])?))
}
