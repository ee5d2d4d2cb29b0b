//! The consumer's end of a sequence of batches, and where they wait for it.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::{Batch, batch::Contents, pools::StreamState, uploader::Uploader};
use crate::error::{Error, err, lock};

/// A batch that is on the device and not yet delivered.
pub(super) struct ReadyBatch {
    pub key: (u64, u64),
    pub contents: Contents,
}

/// Where a batch waits for its consumer. It is empty if the batch was evicted.
pub(super) type Shelf = Mutex<Option<ReadyBatch>>;

/// A sequence of batches that is open until this is dropped.
pub(super) struct BatchStream {
    pub uploader: Arc<Uploader>,
    pub id: u64,
}

impl BatchStream {
    pub fn close(&self) {
        self.uploader.pools.update(|state| state.streams.remove(&self.id));
    }

    /// Says that this thread now waits for the next batch.
    pub fn demand(&self) {
        self.uploader.pools.update(|state| {
            state
                .streams
                .entry(self.id)
                .and_modify(|stream| (stream.demanded, stream.consumer) = (true, Some(thread::current().id())));
        });
    }

    /// Hands a batch to this thread.
    pub fn deliver(&self, ReadyBatch { key, contents }: ReadyBatch, waited: Duration) -> Batch {
        self.uploader.pools.update(|state| {
            state.streams.entry(self.id).and_modify(|stream| (stream.demanded, stream.next) = (false, key.1 + 1));
            state.charges.entry(key).and_modify(|charge| charge.holder = Some(thread::current().id()));
        });
        let mut statistics = lock(&self.uploader.statistics);
        statistics.batches += 1;
        statistics.consumer_wait += waited;
        Batch::new(contents)
    }
}

impl Drop for BatchStream {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) fn closed() -> Error {
    err!(Cancelled, "the consumer has stopped taking batches")
}

impl Uploader {
    pub fn open_stream(self: &Arc<Self>, prefetch: usize, repeatable: bool) -> BatchStream {
        let mut state = self.pools.lock();
        state.streams_opened += 1;
        let id = state.streams_opened;
        state.streams.insert(id, StreamState { prefetch: prefetch as u64, repeatable, ..StreamState::default() });
        BatchStream { uploader: self.clone(), id }
    }

    /// Puts a batch where it can be found, by its consumer or to evict it.
    pub fn shelve(&self, ready: ReadyBatch) -> Arc<Shelf> {
        let (key, shelf) = (ready.key, Arc::new(Mutex::new(Some(ready))));
        self.pools.update(|state| {
            state.charges.entry(key).and_modify(|charge| charge.shelf = Arc::downgrade(&shelf));
        });
        shelf
    }
}
