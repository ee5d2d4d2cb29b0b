//! Samples kept in ordinary memory.
//!
//! It fills once and never evicts. A shuffled epoch reads each sample once, so evicting the least
//! recently used would throw out just what is soonest to be needed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use super::{Sample, Statistics};
use crate::error::{Result, lock};

pub(super) struct Cache {
    limit_bytes: u64,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    samples: HashMap<usize, Arc<Sample>>,
    bytes: u64,
    hits: u64,
    misses: u64,
}

impl Cache {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, contents: Mutex::default() }
    }

    pub fn get_or_load(&self, index: usize, load: impl FnOnce() -> Result<Sample>) -> Result<Arc<Sample>> {
        let mut contents = lock(&self.contents);
        if let Some(sample) = contents.samples.get(&index).cloned() {
            contents.hits += 1;
            return Ok(sample);
        }
        contents.misses += 1;
        drop(contents);

        let sample = Arc::new(load()?);
        let (bytes, mut contents) = (sample.footprint(), lock(&self.contents));
        if bytes <= self.limit_bytes - contents.bytes && contents.samples.insert(index, sample.clone()).is_none() {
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
