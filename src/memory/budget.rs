//! Byte budgets. Every long-lived buffer holds a lease on one, so none can be passed by accident.

use std::sync::{Arc, Mutex};

use crate::{
    Size,
    error::{Result, ensure, lock},
};

/// A limit on bytes held at once. Clones share the count.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Ledger>);

struct Ledger {
    limit: u64,
    count: Mutex<Count>,
}

#[derive(Default)]
struct Count {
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
        Self(Arc::new(Ledger { limit, count: Mutex::default() }))
    }

    pub fn lease(&self, bytes: u64) -> Result<Lease> {
        let mut count = lock(&self.0.count);
        ensure!(
            bytes <= self.0.limit - count.held,
            BudgetTooSmall,
            "{} more would pass a memory budget of {}",
            Size::from(bytes),
            Size::from(self.0.limit)
        );
        count.held += bytes;
        count.peak = count.peak.max(count.held);
        Ok(Lease { budget: self.clone(), bytes })
    }

    pub fn peak(&self) -> u64 {
        lock(&self.0.count).peak
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.budget.0.count).held -= self.bytes;
    }
}
