//! The consumer's end of a sequence of batches.

use std::{sync::Arc, thread, time::Duration};

use super::{
    Batch,
    pools::{Holder, ReadyBatch, StreamState},
    uploader::Uploader,
};
use crate::error::lock;

/// A sequence of batches that is open until this is dropped.
pub(super) struct BatchStream {
    pub uploader: Arc<Uploader>,
    pub id: u64,
}

impl BatchStream {
    /// `repeatable` says whether its batches can be made again.
    pub fn open(uploader: &Arc<Uploader>, prefetch: usize, repeatable: bool) -> Self {
        let mut state = uploader.pools().lock();
        state.streams_opened += 1;
        let id = state.streams_opened;
        state.streams.insert(id, StreamState { prefetch: prefetch as u64, repeatable, ..StreamState::default() });
        Self { uploader: uploader.clone(), id }
    }

    pub fn close(&self) {
        self.uploader.pools().update(|state| state.streams.remove(&self.id));
    }

    /// Says that this thread now waits for the next batch.
    pub fn demand(&self) {
        self.uploader.pools().update(|state| {
            state
                .streams
                .entry(self.id)
                .and_modify(|stream| (stream.demanded, stream.consumer) = (true, Some(thread::current().id())));
        });
    }

    /// Hands a batch to this thread.
    pub fn deliver(&self, ReadyBatch { id, contents }: ReadyBatch, waited: Duration) -> Batch {
        self.uploader.pools().update(|state| {
            state.streams.entry(self.id).and_modify(|stream| (stream.demanded, stream.next) = (false, id.number + 1));
            state.leased.entry(id).and_modify(|slot| slot.holder = Some(Holder::this_thread()));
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
