//! Samples kept in ordinary memory.
//!
//! It fills once and never evicts. A shuffled epoch reads each sample once, so evicting the least
//! recently used would throw out just what is soonest to be needed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use super::{Sample, Statistics};
use crate::{
    error::{Result, lock},
    memory::{Budget, Lease},
};

pub(super) struct Cache {
    limit_bytes: u64,
    /// What it draws on, perhaps with other caches.
    budget: Budget,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    samples: HashMap<usize, (Arc<Sample>, Lease)>,
    bytes: u64,
    hits: u64,
    misses: u64,
}

impl Cache {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, budget: Budget::new(limit_bytes), contents: Mutex::default() }
    }

    /// Caches are all sized while they are still empty, so their defaults must not add up: neither
    /// those of one process, nor those of the ranks that may share a machine.
    pub fn by_default(available_bytes: u64, ranks: usize) -> Self {
        static SHARED: OnceLock<Budget> = OnceLock::new();
        let budget = SHARED.get_or_init(|| Budget::new(available_bytes / 4)).clone();
        Self { budget, ..Self::new(available_bytes / 4 / ranks as u64) }
    }

    pub fn get_or_load(&self, index: usize, load: impl FnOnce() -> Result<Sample>) -> Result<Arc<Sample>> {
        let mut contents = lock(&self.contents);
        if let Some(sample) = contents.samples.get(&index).map(|(sample, _)| sample.clone()) {
            contents.hits += 1;
            return Ok(sample);
        }
        contents.misses += 1;
        drop(contents);

        let sample = Arc::new(load()?);
        let (bytes, mut contents) = (sample.footprint(), lock(&self.contents));
        if bytes <= self.limit_bytes - contents.bytes
            && bytes <= self.budget.room()
            && let Ok(lease) = self.budget.lease(bytes)
            && contents.samples.insert(index, (sample.clone(), lease)).is_none()
        {
            contents.bytes += bytes;
        }
        Ok(sample)
    }

    pub fn add_to(&self, statistics: Statistics) -> Statistics {
        let contents = lock(&self.contents);
        Statistics {
            cache_hits: contents.hits,
            cache_misses: contents.misses,
            cache_bytes: contents.bytes,
            ..statistics
        }
    }
}
