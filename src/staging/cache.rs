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
    error::{Result, advise, lock},
    memory::{Budget, Lease},
};

/// A cache that nobody asked for loads this many samples again before it trusts that they do not change.
const CHECKS: usize = 32;

pub(super) struct Cache {
    /// What it draws on, perhaps with other caches.
    budget: Budget,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    limit_bytes: u64,
    checks_left: usize,
    samples: HashMap<usize, (Arc<Sample>, Lease)>,
    bytes: u64,
    hits: u64,
    misses: u64,
}

impl Cache {
    pub fn new(limit_bytes: u64) -> Self {
        Self { budget: Budget::new(limit_bytes), contents: Mutex::new(Contents { limit_bytes, ..Contents::default() }) }
    }

    /// Caches are all sized while they are still empty, so their defaults must not add up: neither
    /// those of one process, nor those of the ranks that may share a machine.
    pub fn by_default(available_bytes: u64, ranks: usize) -> Self {
        static SHARED: OnceLock<Budget> = OnceLock::new();
        let budget = SHARED.get_or_init(|| Budget::new(available_bytes / 4)).clone();
        let limit_bytes = available_bytes / 4 / ranks as u64;
        Self { budget, contents: Mutex::new(Contents { limit_bytes, checks_left: CHECKS, ..Contents::default() }) }
    }

    pub fn get_or_load(&self, index: usize, load: impl FnOnce() -> Result<Sample>) -> Result<Arc<Sample>> {
        let mut contents = lock(&self.contents);
        if let Some(sample) = contents.samples.get(&index).map(|(sample, _)| sample.clone()) {
            if contents.checks_left > 0 {
                drop(contents);
                return load().map(|fresh| self.check(sample, fresh));
            }
            contents.hits += 1;
            return Ok(sample);
        }
        contents.misses += 1;
        drop(contents);

        let sample = Arc::new(load()?);
        let (bytes, mut contents) = (sample.footprint(), lock(&self.contents));
        if bytes <= contents.limit_bytes - contents.bytes
            && bytes <= self.budget.room()
            && let Ok(lease) = self.budget.lease(bytes)
            && contents.samples.insert(index, (sample.clone(), lease)).is_none()
        {
            contents.bytes += bytes;
        }
        Ok(sample)
    }

    /// Turns the cache off if a sample has changed, since every epoch would otherwise repeat the first.
    fn check(&self, kept: Arc<Sample>, fresh: Sample) -> Arc<Sample> {
        let (is_same, mut contents) = (kept.is_same(&fresh), lock(&self.contents));
        if is_same {
            (contents.hits, contents.checks_left) = (contents.hits + 1, contents.checks_left.saturating_sub(1));
            return kept;
        }
        if contents.limit_bytes > 0 {
            advise!(
                Warn,
                [transform, cache],
                "the dataset returned different data for the same index, so nothing is cached; to use the cache, \
                 move what is random into a transform"
            );
        }
        *contents = Contents { hits: contents.hits, misses: contents.misses + 1, ..Contents::default() };
        Arc::new(fresh)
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
