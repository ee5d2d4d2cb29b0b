//! Rust values that Python owns.

use std::{
    any::Any,
    ops::Deref,
    process,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use pyo3::{
    exceptions::{PyRuntimeError, PyTypeError},
    prelude::*,
    types::PyCapsule,
};

const NAME: &std::ffi::CStr = c"stillvox.handle";

type Erased = Arc<dyn Any + Send + Sync>;

/// A shared value, which Python sees as a capsule. A forked child neither uses nor drops it: its
/// threads are not there, its locks may be held for good, and its device is the parent's.
pub struct Handle<T>(Arc<Owned<T>>);

struct Owned<T> {
    process: u32,
    /// `None` only while it is dropped.
    value: Option<T>,
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            std::mem::forget(self.value.take());
        }
    }
}

impl<T> Handle<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Owned { process: process::id(), value: Some(value) }))
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.value.as_ref().expect("it has not been dropped")
    }
}

impl<'py, T: Send + Sync + 'static> IntoPyObject<'py> for Handle<T> {
    type Target = PyCapsule;
    type Output = Bound<'py, PyCapsule>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyCapsule::new_with_value(py, self.0 as Erased, NAME)
    }
}

impl<T: Send + Sync + 'static> FromPyObject<'_, '_> for Handle<T> {
    type Error = PyErr;

    #[expect(unsafe_code, reason = "a capsule holds an untyped pointer")]
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let pointer = object.cast::<PyCapsule>()?.pointer_checked(Some(NAME))?;
        // SAFETY: only `into_pyobject` makes capsules of this name, and `object` keeps this one alive.
        let erased = unsafe { pointer.cast::<Erased>().as_ref() }.clone();
        let owned: Arc<Owned<T>> = erased.downcast().map_err(|_| PyTypeError::new_err("a handle of another kind"))?;
        if owned.process != process::id() {
            return Err(PyRuntimeError::new_err("this belongs to the process that forked; make another in the child"));
        }
        Ok(Self(owned))
    }
}

/// A panic reaches Python by its own route.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
