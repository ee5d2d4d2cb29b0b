//! The threads that decode and encode. They last for one call, so each job has its own limit, and
//! a forked child inherits no pool that has lost its threads.

use std::{
    sync::{Condvar, Mutex, PoisonError},
    thread,
};

use crate::error::{Result, lock};

/// How many of at most `most` threads fit a budget, if each needs `bytes`. One always does.
pub(super) fn threads_within(budget_bytes: u64, bytes: u64, most: usize) -> usize {
    (budget_bytes / bytes.max(1)).min(most as u64).max(1) as usize
}

/// Works through `items` on at most `threads` threads, this one included, and stops at the first error.
pub(crate) fn share<T>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let threads = threads.min(items.size_hint().1.unwrap_or(usize::MAX));
    let (items, outcome) = (Mutex::new(Some(items)), Mutex::new(Ok(())));
    let next = || lock(&items).as_mut()?.next();
    let worker = || {
        if let Err(error) = std::iter::from_fn(next).try_for_each(&work)
            && lock(&items).take().is_some()
        {
            *lock(&outcome) = Err(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // Where the system allows no more, those that there are do it all.
            let _ = thread::Builder::new().name("stillvox-codec".into()).spawn_scoped(scope, worker);
        }
        worker();
    });
    std::mem::replace(&mut *lock(&outcome), Ok(()))
}

/// Lets only so many threads compute at once, where more of them wait for a server.
pub(super) struct Turns {
    free: Mutex<usize>,
    freed: Condvar,
}

impl Turns {
    pub fn new(count: usize) -> Self {
        Self { free: Mutex::new(count.max(1)), freed: Condvar::new() }
    }

    pub fn take<T>(&self, work: impl FnOnce() -> T) -> T {
        /// Gives the turn back even if the work panics.
        struct Turn<'a>(&'a Turns);

        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                *lock(&self.0.free) += 1;
                self.0.freed.notify_one();
            }
        }

        *self.freed.wait_while(lock(&self.free), |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        let _turn = Turn(self);
        work()
    }
}

/// Has `fill` fill each `piece_bytes` of `out`, given its index, on up to `threads` threads.
pub(super) fn fill_each(
    out: &mut [u8],
    piece_bytes: usize,
    threads: usize,
    fill: impl Fn(usize, &mut [u8]) -> Result<()> + Sync,
) -> Result<()> {
    share(threads, out.chunks_mut(piece_bytes).enumerate(), |(index, out)| fill(index, out))
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, sync::Barrier};

    use super::*;
    use crate::error::ensure;

    #[test]
    fn work_is_shared_by_as_many_threads_as_allowed_and_an_error_stops_it() {
        for threads in [1, 3] {
            let (seen, all_here) = (Mutex::new(HashSet::new()), Barrier::new(threads));
            let outcome = share(threads, 0.., |item: usize| {
                lock(&seen).insert(thread::current().id());
                if item < threads {
                    all_here.wait();
                }
                ensure!(item != 50, InvalidData, "item {item}");
                Ok(())
            });
            assert_eq!((lock(&seen).len(), outcome.unwrap_err().to_string()), (threads, "item 50".into()));
        }
    }
}
