//! Values that belong to the process that made them.

use std::{
    process,
    sync::{Mutex, MutexGuard, PoisonError},
};

use pyo3::{exceptions::PyRuntimeError, prelude::*};

/// A forked child neither uses nor drops the value: its threads are not there, its locks may be held for
/// good, and its device is the parent's.
pub struct ProcessLocal<T> {
    process: u32,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { process: process::id(), value: Some(value) }
    }

    pub fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.process == process::id());
        value.ok_or_else(|| {
            PyRuntimeError::new_err("this belongs to the process that forked; make another in the child")
        })
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A panic reaches Python by its own route.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
