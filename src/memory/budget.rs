//! Byte budgets. Every long-lived buffer holds a lease on one, so none can be passed by accident.

use std::sync::{Arc, Mutex};

use crate::{
    Size,
    error::{Error, Result, ensure, err, lock},
};

/// A limit on bytes held at once. Clones share the count.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Mutex<Count>>);

struct Count {
    limit: u64,
    held: u64,
    peak: u64,
}

/// Bytes taken from a [`Budget`], given back on drop.
pub(crate) struct Lease {
    budget: Budget,
    bytes: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self(Arc::new(Mutex::new(Count { limit, held: 0, peak: 0 })))
    }

    pub fn lease(&self, bytes: u64) -> Result<Lease> {
        let mut count = lock(&self.0);
        let fits = bytes <= count.limit.saturating_sub(count.held);
        ensure!(
            fits,
            BudgetTooSmall,
            "{} more would pass a memory budget of {}",
            Size::from(bytes),
            Size::from(count.limit)
        );
        count.held += bytes;
        count.peak = count.peak.max(count.held);
        Ok(Lease { budget: self.clone(), bytes })
    }

    /// Leases that are out stay good, even if they pass the new limit.
    pub fn set_limit(&self, limit: u64) {
        lock(&self.0).limit = limit;
    }

    pub fn limit(&self) -> u64 {
        lock(&self.0).limit
    }

    pub fn held(&self) -> u64 {
        lock(&self.0).held
    }

    pub fn room(&self) -> u64 {
        self.limit().saturating_sub(self.held())
    }

    pub fn peak(&self) -> u64 {
        lock(&self.0).peak
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.budget.0).held -= self.bytes;
    }
}

/// Which of a job's two budgets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Device,
    Host,
}

impl MemoryKind {
    /// The setting that limits it.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Device => "device_memory",
            Self::Host => "host_memory",
        }
    }

    /// The error for a budget that is too small.
    pub fn too_little(self, budget_bytes: u64, needed_bytes: u64) -> Error {
        let (budget, needed) = (Size::from(budget_bytes), Size::at_least(needed_bytes));
        let kind = if self == Self::Device { "device" } else { "host" };
        err!(BudgetTooSmall, "{budget} of {kind} memory is too little for this job; it needs at least {needed}")
            .then_hint(&[(self.setting(), "")])
            .needing_bytes(needed_bytes)
    }
}
