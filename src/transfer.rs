//! The bounded pool of staging buffers that every transfer goes through.

use std::collections::VecDeque;

use crate::{
    backend::{Backend, Direction, Fence, Staging},
    error::Result,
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
