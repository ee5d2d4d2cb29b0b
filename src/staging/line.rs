//! The consumer's end of a sequence of batches, and where they wait for it.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::{Batch, batch::Contents, hub::Line, station::Station};
use crate::error::{Error, err, lock};

/// A batch that is on the device and not yet delivered.
pub(super) struct Filled {
    pub key: (u64, u64),
    pub contents: Contents,
}

/// Where a batch waits for its consumer. It is empty if the batch was evicted.
pub(super) type Shelf = Mutex<Option<Filled>>;

/// A sequence of batches that is open until this is dropped.
pub(super) struct OpenLine {
    pub station: Arc<Station>,
    pub id: u64,
}

impl OpenLine {
    pub fn close(&self) {
        self.station.hub.update(|state| state.lines.remove(&self.id));
    }

    /// Says that this thread now waits for the next batch.
    pub fn demand(&self) {
        self.station.hub.update(|state| {
            state
                .lines
                .entry(self.id)
                .and_modify(|line| (line.demanded, line.consumer) = (true, Some(thread::current().id())));
        });
    }

    /// Hands a batch to this thread.
    pub fn deliver(&self, Filled { key, contents }: Filled, waited: Duration) -> Batch {
        self.station.hub.update(|state| {
            state.lines.entry(self.id).and_modify(|line| (line.demanded, line.next) = (false, key.1 + 1));
            state.charges.entry(key).and_modify(|charge| charge.holder = Some(thread::current().id()));
        });
        let mut statistics = lock(&self.station.statistics);
        statistics.batches += 1;
        statistics.consumer_wait += waited;
        Batch::new(contents)
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) fn closed() -> Error {
    err!(Cancelled, "the consumer has stopped taking batches")
}

impl Station {
    pub fn open_line(self: &Arc<Self>, prefetch: usize, repeatable: bool) -> OpenLine {
        let mut state = self.hub.lock();
        state.lines_opened += 1;
        let id = state.lines_opened;
        state.lines.insert(id, Line { prefetch: prefetch as u64, repeatable, ..Line::default() });
        OpenLine { station: self.clone(), id }
    }

    /// Puts a batch where it can be found, by its consumer or to evict it.
    pub fn shelve(&self, filled: Filled) -> Arc<Shelf> {
        let (key, shelf) = (filled.key, Arc::new(Mutex::new(Some(filled))));
        self.hub.update(|state| {
            state.charges.entry(key).and_modify(|charge| charge.shelf = Arc::downgrade(&shelf));
        });
        shelf
    }
}
