//! The bounded pool of staging buffers that every transfer goes through.

use std::collections::VecDeque;

use crate::{
    Device,
    backend::{Backend, Buffer, Command, Direction, Fence, Staging, Transfer},
    error::{Result, lock},
    memory::{Budget, Lease},
};

/// A staging buffer and its share of the budget.
pub(crate) struct Slot {
    pub staging: Staging,
    _lease: Lease,
}

impl Slot {
    /// Exactly `bytes` long: pinned memory is too scarce to round up.
    pub fn new(backend: &dyn Backend, budget: &Budget, bytes: u64, direction: Direction) -> Result<Self> {
        let lease = budget.lease(bytes)?;
        Ok(Self { staging: backend.allocate_staging(bytes, direction)?, _lease: lease })
    }
}

/// Slots that are not in anyone's hands, oldest first, each with the fence of its last use.
#[derive(Default)]
pub(crate) struct Pool(VecDeque<(Slot, Option<Fence>)>);

impl Pool {
    /// The slot is handed out again only after `busy_until`.
    pub fn give(&mut self, slot: Slot, busy_until: Option<Fence>) {
        self.0.push_back((slot, busy_until));
    }

    /// The oldest slot, once the device is done with it; `None` if every slot is out.
    pub async fn take(&mut self, backend: &dyn Backend) -> Result<Option<Slot>> {
        let Some((slot, fence)) = self.0.pop_front() else { return Ok(None) };
        if let Some(fence) = fence {
            backend.wait(&fence).await?;
        }
        Ok(Some(slot))
    }
}

const BOUNCE_BYTES: usize = 1 << 20;

/// Copies any bytes of a device buffer to the host, and waits for them.
pub(crate) fn fetch(device: &Device, buffer: &Buffer, offset: u64, out: &mut [u8]) -> Result<()> {
    let backend = device.backend();
    let bounce = &mut *lock(device.bounce());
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
    let backend = device.backend();
    for (at, bytes) in (offset..).step_by(BOUNCE_BYTES - 4).zip(bytes.chunks(BOUNCE_BYTES - 4)) {
        // Devices move whole words, so the bytes that share the first and the last are read first.
        let (skip, end) = ((at % 4) as usize, at + bytes.len() as u64);
        let (mut before, mut after) = (vec![0; skip], vec![0; (end.wrapping_neg() % 4) as usize]);
        fetch(device, buffer, at - skip as u64, &mut before)?;
        fetch(device, buffer, end, &mut after)?;
        let bounce = &mut *lock(device.bounce());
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
    pollster::block_on(backend.wait(&backend.submit(vec![Command::Transfer(transfer)])?))
}
