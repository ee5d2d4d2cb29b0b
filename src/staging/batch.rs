//! What a consumer gets.

use std::{
    collections::BTreeMap,
    fmt,
    marker::PhantomData,
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Instant,
};

use super::{
    Statistics,
    stream::{BatchStream, ReadyBatch, Shelf},
};
use crate::{
    DeviceArray,
    error::{Result, err, lock},
};

/// A batch on the device. It owns its bytes, and gives them back to the pool when it is dropped.
///
/// It stays on the thread that received it, though others may borrow it. That is how a thread that
/// holds every slot and asks for more can get an error where it would otherwise hang. To produce on
/// one thread and consume on another, move the [`Batches`] or the [`Producer`](super::Producer).
pub struct Batch {
    pub(crate) contents: Contents,
    /// `Sync` and not `Send`.
    stays: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

/// Only the bindings can reach it from outside the crate.
#[doc(hidden)]
pub struct Contents {
    pub arrays: Vec<(String, DeviceArray)>,
    pub text: Vec<(String, Vec<String>)>,
    pub indices: Vec<usize>,
}

impl Batch {
    pub(super) fn new(contents: Contents) -> Self {
        Self { contents, stays: PhantomData }
    }

    /// Where each sample is in its dataset. A stager numbers the samples that it is given from 0.
    pub fn indices(&self) -> &[usize] {
        &self.contents.indices
    }

    /// One of the arrays that [`Field`](super::Field) lists, such as `points` or `points.offsets`.
    ///
    /// # Errors
    ///
    /// If there is none of that name.
    pub fn array(&self, name: &str) -> Result<&DeviceArray> {
        find(&self.contents.arrays, name, "array")
    }

    /// Every array, with its name.
    pub fn arrays(&self) -> impl Iterator<Item = (&str, &DeviceArray)> {
        self.contents.arrays.iter().map(|(name, array)| (name.as_str(), array))
    }

    /// The strings of a text field, one for each sample.
    ///
    /// # Errors
    ///
    /// If there is none of that name.
    pub fn text(&self, name: &str) -> Result<&[String]> {
        find(&self.contents.text, name, "text").map(Vec::as_slice)
    }
}

fn find<'a, T>(named: &'a [(String, T)], name: &str, what: &str) -> Result<&'a T> {
    let names = || named.iter().map(|(name, _)| name).collect::<Vec<_>>();
    let found = named.iter().find(|(own, _)| own == name).map(|(_, value)| value);
    found.ok_or_else(|| err!(InvalidArgument, "the batch has no {what} `{name}`; it has {:?}", names()))
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("samples", &self.indices().len()).field("arrays", &self.contents.arrays).finish()
    }
}

/// A ticket, and its batch or the reason why there is none.
pub(super) type Message = (u64, Result<Arc<Shelf>>);

/// What an epoch has, and a channel does not.
pub(super) struct Epoch {
    pub count: u64,
    pub workers: Vec<JoinHandle<()>>,
    /// Makes the batch with this ticket again, after an eviction.
    pub remake: Box<dyn Fn(u64) -> Result<ReadyBatch> + Send>,
}

/// The batches of an epoch or a channel, in order. It ends after its first error.
///
/// Dropping it stops whatever produces them, and waits for any sample that is being loaded.
pub struct Batches {
    stream: BatchStream,
    /// `None` once it has ended.
    inbox: Option<mpsc::Receiver<Message>>,
    early: BTreeMap<u64, Result<Arc<Shelf>>>,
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
                Ok((ticket, shelf)) => self.early.insert(ticket, shelf),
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
        let shelf = loop {
            if let Some(shelf) = self.early.remove(&self.next) {
                break shelf;
            }
            match inbox.recv() {
                Ok((ticket, shelf)) => self.early.insert(ticket, shelf),
                Err(_) => return count.map(|_| Err(cut_short())),
            };
        };
        let shelved = shelf.map(|shelf| lock(&shelf).take()).transpose();
        let ready = shelved.unwrap_or_else(|| (self.epoch.as_ref().ok_or_else(cut_short)?.remake)(self.next));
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
