//! A small cache of answers that many threads want at once.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex},
};

use crate::error::{Error, Result, lock};

/// Empty until the answer is found.
type Slot<V> = Arc<Mutex<Option<Result<V>>>>;

/// It forgets everything when it is full.
pub(super) struct Remembered<K, V> {
    answers: Mutex<HashMap<K, Slot<V>>>,
    capacity: usize,
}

impl<K: Clone + Hash + Eq, V: Clone> Remembered<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self { answers: Mutex::default(), capacity }
    }

    /// One thread calls `find`, and the others that want the same answer wait for it. If it fails, so do they, since
    /// each would otherwise sit through the same retries in turn.
    pub fn get(&self, key: K, find: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = {
            let mut answers = lock(&self.answers);
            if answers.len() >= self.capacity && !answers.contains_key(&key) {
                answers.clear();
            }
            answers.entry(key.clone()).or_default().clone()
        };
        let mut answer = lock(&slot);
        let found = answer.get_or_insert_with(|| {
            find().inspect_err(|_| {
                lock(&self.answers).remove(&key);
            })
        });
        found.as_ref().cloned().map_err(Error::duplicate)
    }
}
