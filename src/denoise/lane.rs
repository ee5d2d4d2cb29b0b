//! Read-ahead and write-behind: a queue of errands that run beside the sweep, in order.

use std::{collections::VecDeque, sync::mpsc, thread};

use crate::error::{Result, err};

/// What each item goes through.
pub(super) type Errand<'a, T> = &'a (dyn Fn(&mut T) -> Result<()> + Sync);

pub(super) struct Lane<'a, T> {
    mode: Mode<'a, T>,
    waiting: usize,
}

enum Mode<'a, T> {
    /// For work too small to repay a thread, and for places that have none.
    Inline(Errand<'a, T>, VecDeque<Result<T>>),
    Thread(mpsc::Sender<T>, mpsc::Receiver<Result<T>>),
}

fn perform<T>(errand: Errand<'_, T>, mut item: T) -> Result<T> {
    errand(&mut item).map(|()| item)
}

impl<'a, T: Send + 'a> Lane<'a, T> {
    /// Runs on a thread of `scope` if given one that the system lets it start.
    pub fn new<'s>(scope: Option<&'s thread::Scope<'s, '_>>, errand: Errand<'a, T>) -> Self
    where
        'a: 's,
    {
        let spawn = |scope| {
            let (push, pushed) = mpsc::channel();
            let (finish, finished) = mpsc::channel();
            let serve = move || pushed.into_iter().try_for_each(|item| finish.send(perform(errand, item)));
            thread::Builder::new().name("stillvox-io".into()).spawn_scoped(scope, move || drop(serve())).ok()?;
            Some(Mode::Thread(push, finished))
        };
        Self { mode: scope.and_then(spawn).unwrap_or(Mode::Inline(errand, VecDeque::new())), waiting: 0 }
    }

    pub fn push(&mut self, item: T) {
        self.waiting += 1;
        match &mut self.mode {
            Mode::Inline(errand, finished) => finished.push_back(perform(*errand, item)),
            // If the thread has died, `pop` says so.
            Mode::Thread(push, _) => drop(push.send(item)),
        }
    }

    /// Waits for the oldest item. `None` means that the lane is empty.
    pub fn pop(&mut self) -> Result<Option<T>> {
        if self.waiting == 0 {
            return Ok(None);
        }
        self.waiting -= 1;
        let finished = match &mut self.mode {
            Mode::Inline(_, finished) => finished.pop_front(),
            Mode::Thread(_, finished) => finished.recv().ok(),
        };
        finished.unwrap_or_else(|| Err(err!(Io, "the source or the sink panicked"))).map(Some)
    }
}
