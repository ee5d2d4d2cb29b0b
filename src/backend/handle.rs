//! A backend's buffers and fences, as the layers above hold them.

use std::{any::Any, sync::Arc};

use crate::error::{Result, err};

/// A backend's own object, shared by its clones.
#[derive(Clone)]
pub(super) struct Handle(pub Arc<dyn Any + Send + Sync>);

impl Handle {
    pub fn new(object: impl Any + Send + Sync) -> Self {
        Self(Arc::new(object))
    }

    pub fn get<T: Any>(&self) -> Result<&T> {
        self.0.downcast_ref().ok_or_else(|| err!(InvalidArgument, "the buffer belongs to another device"))
    }

    /// Whether the two are clones of one handle.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Memory on a device.
#[derive(Clone)]
pub(crate) struct Buffer {
    pub(super) handle: Handle,
    pub(super) bytes: u64,
}

/// Host memory that a device can copy from or to.
#[derive(Clone)]
pub(crate) struct Staging {
    pub(super) handle: Handle,
    pub(super) bytes: u64,
}

/// The end of a submission, which can be waited for.
#[derive(Clone)]
pub(crate) struct Fence {
    pub(super) handle: Handle,
}
