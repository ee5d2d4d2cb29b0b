//! A queue of host work that runs in order beside the sweep: reading ahead, or writing behind.

use std::{collections::VecDeque, sync::mpsc, thread, time::Duration};

use web_time::Instant;

use crate::error::{Result, err};

/// What each item goes through.
type IoFn<'s, T> = Box<dyn FnMut(&mut T) -> Result<()> + Send + 's>;

/// An item that has been through, or the failure, and the time that it took.
type Finished<T> = (Result<T>, Duration);

/// It stops at the first failure: the items behind that one are dropped untouched.
pub(super) struct IoQueue<'s, T> {
    mode: Mode<'s, T>,
    waiting: usize,
    /// The time spent on the items that have been popped.
    pub busy: Duration,
}

enum Mode<'s, T> {
    /// For work too small to repay a thread, and for places that have none.
    Inline(IoFn<'s, T>, VecDeque<Finished<T>>),
    Thread(mpsc::Sender<T>, mpsc::Receiver<Finished<T>>),
    Failed,
}

fn perform<T>(work: &mut IoFn<'_, T>, mut item: T) -> Finished<T> {
    let started = Instant::now();
    (work(&mut item).map(|()| item), started.elapsed())
}

impl<'s, T: Send + 's> IoQueue<'s, T> {
    /// Runs on a thread of `scope` if given one that the system lets it start.
    pub fn new(scope: Option<&'s thread::Scope<'s, '_>>, work: impl FnMut(&mut T) -> Result<()> + Send + 's) -> Self {
        let work: IoFn<'s, T> = Box::new(work);
        let mode = match scope.and_then(Self::start_thread) {
            Some((hand_over, mode)) => hand_over.send(work).map_or(Mode::Failed, |()| mode),
            None => Mode::Inline(work, VecDeque::new()),
        };
        Self { mode, waiting: 0, busy: Duration::ZERO }
    }

    /// The thread gets its work only once it has started, so that a refusal does not lose the work.
    fn start_thread(scope: &'s thread::Scope<'s, '_>) -> Option<(mpsc::Sender<IoFn<'s, T>>, Mode<'s, T>)> {
        let (hand_over, handed_over) = mpsc::channel();
        let (push, pushed) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        let serve = move || {
            let Ok(mut work) = handed_over.recv() else { return };
            for item in pushed {
                let outcome = perform(&mut work, item);
                let failed = outcome.0.is_err();
                if finish.send(outcome).is_err() || failed {
                    return;
                }
            }
        };
        thread::Builder::new().name("stillvox-io".into()).spawn_scoped(scope, serve).ok()?;
        Some((hand_over, Mode::Thread(push, finished)))
    }

    pub fn push(&mut self, item: T) {
        self.waiting += 1;
        match &mut self.mode {
            Mode::Inline(work, finished) if finished.back().is_none_or(|(outcome, _)| outcome.is_ok()) => {
                finished.push_back(perform(work, item));
            }
            // If the thread has ended, `pop` says why.
            Mode::Thread(push, _) => drop(push.send(item)),
            _ => {}
        }
    }

    /// Waits for the oldest item. `None` means that the queue is empty, or has given its failure.
    pub fn pop(&mut self) -> Result<Option<T>> {
        let finished = match &mut self.mode {
            Mode::Inline(_, finished) if self.waiting > 0 => finished.pop_front(),
            Mode::Thread(_, finished) if self.waiting > 0 => finished.recv().ok(),
            _ => return Ok(None),
        };
        let (outcome, time) = finished.unwrap_or((Err(err!(Io, "the source or the sink panicked")), Duration::ZERO));
        self.waiting -= 1;
        self.busy += time;
        outcome.map(Some).inspect_err(|_| self.mode = Mode::Failed)
    }
}

pub(super) fn lost_track() -> crate::Error {
    err!(Io, "the pipeline lost track of a buffer, which is a bug in stillvox")
}
