//! The batches of an epoch or a channel, as an iterator.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Instant,
};

use super::{
    Statistics,
    batch::Batch,
    pools::{Parked, ReadyBatch},
    stream::BatchStream,
};
use crate::error::{Result, err, lock};

/// A number, and its batch or the reason why there is none.
pub(super) type Message = (u64, Result<Arc<Parked>>);

/// What an epoch has, and a channel does not.
pub(super) struct Epoch {
    pub count: u64,
    pub workers: Vec<JoinHandle<()>>,
    /// Makes the batch with this number again, after an eviction.
    pub remake: Box<dyn Fn(u64) -> Result<ReadyBatch> + Send>,
}

/// The batches of an epoch or a channel, in order. It ends after its first error.
///
/// Dropping it stops whatever produces them, and waits for any sample that is being loaded.
pub struct Batches {
    stream: BatchStream,
    /// `None` once it has ended.
    inbox: Option<mpsc::Receiver<Message>>,
    early: BTreeMap<u64, Result<Arc<Parked>>>,
    next: u64,
    /// `None` for a channel, which goes on until its producer is dropped.
    epoch: Option<Epoch>,
}

impl Batches {
    pub(super) fn new(stream: BatchStream, inbox: mpsc::Receiver<Message>, epoch: Option<Epoch>) -> Self {
        Self { stream, inbox: Some(inbox), early: BTreeMap::new(), next: 0, epoch }
    }

    /// The figures of the stager or loader that these come from.
    pub fn statistics(&self) -> Statistics {
        self.stream.uploader.statistics()
    }

    /// Waits a while for the next item, or the end.
    #[cfg(feature = "cli")]
    pub(crate) fn is_ready_within(&mut self, patience: std::time::Duration) -> bool {
        let is_over = self.epoch.as_ref().is_some_and(|epoch| epoch.count == self.next);
        let (Some(inbox), false, started) = (&self.inbox, is_over, Instant::now()) else { return true };
        self.stream.demand();
        let ready = loop {
            if self.early.contains_key(&self.next) {
                break true;
            }
            match inbox.recv_timeout(patience.saturating_sub(started.elapsed())) {
                Ok((number, parked)) => self.early.insert(number, parked),
                Err(cause) => break cause == mpsc::RecvTimeoutError::Disconnected,
            };
        };
        lock(&self.stream.uploader.statistics).consumer_wait += started.elapsed();
        ready
    }

    fn receive(&mut self) -> Option<Result<Batch>> {
        let count = self.epoch.as_ref().map(|epoch| epoch.count);
        let (inbox, started) = (self.inbox.as_ref().filter(|_| Some(self.next) != count)?, Instant::now());
        let cut_short = || err!(Io, "the loader's workers stopped before the end of the epoch");
        self.stream.demand();
        let parked = loop {
            if let Some(parked) = self.early.remove(&self.next) {
                break parked;
            }
            match inbox.recv() {
                Ok((number, parked)) => self.early.insert(number, parked),
                Err(_) => return count.map(|_| Err(cut_short())),
            };
        };
        let kept = parked.map(|parked| lock(&parked).take()).transpose();
        let ready = kept.unwrap_or_else(|| (self.epoch.as_ref().ok_or_else(cut_short)?.remake)(self.next));
        self.next += 1;
        Some(ready.map(|ready| self.stream.deliver(ready, started.elapsed())))
    }

    fn stop(&mut self) {
        self.stream.close();
        self.inbox = None;
        self.early.clear();
        self.epoch.take().into_iter().flat_map(|epoch| epoch.workers).for_each(|worker| drop(worker.join()));
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        let next = self.receive();
        if !matches!(next, Some(Ok(_))) {
            self.stop();
        }
        next
    }
}

impl std::iter::FusedIterator for Batches {}

impl Drop for Batches {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("next", &self.next).finish_non_exhaustive()
    }
}
