//! Turns the failures that wgpu reports out of band into errors.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
};

use crate::{
    backend::IN_BROWSER,
    error::{Error, Result, err},
};

/// Why the device can no longer be trusted.
#[derive(Clone, Default)]
pub(super) struct Failure(Arc<OnceLock<String>>);

impl Failure {
    pub fn set(&self, cause: impl ToString) {
        self.0.get_or_init(|| cause.to_string());
    }

    pub fn check(&self) -> Result<()> {
        self.0.get().map_or(Ok(()), |cause| Err(lost(cause)))
    }
}

pub(super) fn lost(cause: impl std::fmt::Display) -> Error {
    if IN_BROWSER {
        err!(DeviceLost, "the GPU failed ({cause}); open it again, and try a smaller memory budget")
    } else {
        err!(DeviceLost, [device], "the GPU failed ({cause}); try again, or choose another device")
    }
}

/// Runs `calls` inside error scopes. The future gives what wgpu reported meanwhile.
pub(super) fn reporting<T>(
    device: &wgpu::Device,
    calls: impl FnOnce() -> T,
) -> (T, Pin<Box<dyn Future<Output = Option<wgpu::Error>>>>) {
    use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
    let [validation, internal, memory] =
        [Validation, Internal, OutOfMemory].map(|filter| device.push_error_scope(filter));
    let result = calls();
    let [memory, internal, validation] = [memory, internal, validation].map(|scope| scope.pop());
    (result, Box::pin(async { memory.await.or(internal.await).or(validation.await) }))
}

/// What a report means, for any call but one that compiles.
pub(super) fn error_from(report: wgpu::Error) -> Error {
    match report {
        wgpu::Error::OutOfMemory { .. } => err!(OutOfMemory, "the GPU is out of memory"),
        report => lost(report),
    }
}
