//! The batches of an epoch or a channel.

use std::{mem::ManuallyDrop, sync::Mutex, thread};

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
struct Batch {
    arrays: Vec<(String, Array)>,
    text: Text,
    indices: Vec<usize>,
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
    /// Returns the batches if they were open, for the caller to drop.
    fn close(&self) -> Option<staging::Batches> {
        let state = &mut *lock(&self.0);
        match std::mem::replace(state, State::Closed(state.statistics())) {
            State::Open(batches) => Some(batches),
            State::Closed(_) => None,
        }
    }
}

impl Drop for Closable {
    /// Dropping batches waits for their workers, which need the GIL that this thread may hold.
    fn drop(&mut self) {
        if let Some(batches) = self.close().map(ManuallyDrop::new) {
            drop(thread::Builder::new().spawn(move || drop(ManuallyDrop::into_inner(batches))));
        }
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
            State::Open(batches) => is_ready_within(batches, PATIENCE).then(|| Some(batches.next()?.map(contents))),
            State::Closed(_) => Some(None),
        };
        called(py, || {
            let next = loop {
                match py.detach(attempt) {
                    Some(next) => break next.transpose()?,
                    None => py.check_signals()?,
                }
            };
            Ok(next.map(|batch| Batch {
                arrays: batch.arrays.into_iter().map(|(name, array)| (name, array.into())).collect(),
                text: batch.text,
                indices: batch.indices,
            }))
        })
    }

    /// In a forked child there is nothing to close.
    fn close(&self, py: Python<'_>) {
        // The garbage collector may run on a worker, which cannot wait for itself. `Drop` sees to that.
        if let (Ok(batches), false) = (self.0.get(), thread::current().name() == Some("stillvox-loader")) {
            py.detach(|| drop(batches.close()));
        }
    }

    fn statistics(&self, py: Python<'_>) -> PyResult<Statistics> {
        let Closable(state) = self.0.get()?;
        Ok(py.detach(|| lock(state).statistics()).into())
    }
}
