//! The batches of an epoch or a channel.

use std::{
    mem::ManuallyDrop,
    sync::{Mutex, mpsc},
    thread,
    time::Instant,
};

use pyo3::prelude::*;
use stillvox::{
    __private::{contents, is_ready_within},
    staging,
};

use crate::{
    dlpack::Array,
    process::{ProcessLocal, lock},
    report::Statistics,
    runtime::{PATIENCE, called},
};

/// Each text field's name and strings.
pub type Text = Vec<(String, Vec<String>)>;

#[derive(IntoPyObject)]
pub struct Batch {
    arrays: Vec<(String, Array)>,
    text: Text,
    indices: Vec<usize>,
}

impl From<staging::Batch> for Batch {
    fn from(batch: staging::Batch) -> Self {
        let batch = contents(batch);
        let arrays = batch.arrays.into_iter().map(|(name, array)| (name, array.into())).collect();
        Self { arrays, text: batch.text, indices: batch.indices }
    }
}

#[pyclass(frozen, module = "stillvox._native")]
pub struct Batches(ProcessLocal<Closable>);

struct Closable(Mutex<State>);

enum State {
    Open(staging::Batches),
    /// With the figures that the batches ended with.
    Closed(staging::Statistics),
}

impl State {
    fn statistics(&self) -> staging::Statistics {
        match self {
            Self::Open(batches) => batches.statistics(),
            Self::Closed(figures) => figures.clone(),
        }
    }
}

impl Closable {
    /// Dropping batches waits for their workers, which may be blocked, or need the GIL. So another thread does that, and
    /// hangs up when it is done.
    fn close(&self) -> mpsc::Receiver<()> {
        let (state, (running, ended)) = (&mut *lock(&self.0), mpsc::channel());
        if let State::Open(batches) = std::mem::replace(state, State::Closed(state.statistics())) {
            let batches = ManuallyDrop::new(batches);
            drop(thread::Builder::new().spawn(move || drop((ManuallyDrop::into_inner(batches), running))));
        }
        ended
    }
}

impl Drop for Closable {
    fn drop(&mut self) {
        self.close();
    }
}

impl From<staging::Batches> for Batches {
    fn from(batches: staging::Batches) -> Self {
        Self(ProcessLocal::new(Closable(Mutex::new(State::Open(batches)))))
    }
}

#[pymethods]
impl Batches {
    /// `None` at the end.
    fn next(&self, py: Python<'_>) -> PyResult<Option<Batch>> {
        let Closable(state) = self.0.get()?;
        let attempt = || match &mut *lock(state) {
            State::Open(batches) => is_ready_within(batches, PATIENCE).then(|| Some(batches.next()?.map(Batch::from))),
            State::Closed(_) => Some(None),
        };
        called(py, || {
            loop {
                match py.detach(attempt) {
                    Some(next) => return Ok(next.transpose()?),
                    None => py.check_signals()?,
                }
            }
        })
    }

    /// Waits for the workers, for at most `seconds`. In a forked child there is nothing to close.
    fn close(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        // The garbage collector may run on a worker, which cannot wait for itself. `Drop` sees to that.
        let (Ok(batches), false) = (self.0.get(), thread::current().name() == Some("stillvox-loader")) else {
            return Ok(());
        };
        let (ended, started) = (Mutex::new(py.detach(|| batches.close())), Instant::now());
        let is_running = || lock(&ended).recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout);
        while py.detach(is_running) && started.elapsed().as_secs_f64() < seconds {
            py.check_signals()?;
        }
        Ok(())
    }

    fn statistics(&self, py: Python<'_>) -> PyResult<Statistics> {
        let Closable(state) = self.0.get()?;
        Ok(py.detach(|| lock(state).statistics()).into())
    }
}
