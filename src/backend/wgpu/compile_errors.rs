//! Remembers the pipelines that a driver could not compile, since each try may take seconds.

use std::sync::{Arc, Mutex};

use super::pipeline_key::PipelineKey;
use crate::error::{Error, Result, err, lock};

/// In the order in which they became known.
#[derive(Clone, Default)]
pub(super) struct CompileErrors(Arc<Mutex<Vec<CompileError>>>);

struct CompileError {
    key: PipelineKey,
    cause: String,
}

impl CompileError {
    fn to_error(&self) -> Error {
        let (name, cause) = (self.key.entry.name(), self.cause.trim());
        let error = err!(DeviceUnavailable, "the GPU's driver cannot compile the {name} shader ({cause}); ");
        if self.key.entry == crate::kernel::Entry::Blocked {
            error.then("use another kernel").then_hint(&[("kernel", "")])
        } else {
            error.then("use another API or device").then_hint(&[("device", "")])
        }
    }
}

impl CompileErrors {
    /// Returns the error that the pipeline will give from now on.
    pub fn add(&self, key: PipelineKey, cause: impl ToString) -> Error {
        lock(&self.0).push_mut(CompileError { key, cause: cause.to_string() }).to_error()
    }

    pub fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Fails if this pipeline is known not to compile.
    pub fn check(&self, key: PipelineKey) -> Result<()> {
        lock(&self.0).iter().find(|known| known.key == key).map_or(Ok(()), |known| Err(known.to_error()))
    }

    /// Fails if any has been added since [`count`](Self::count) gave this number.
    #[cfg(target_family = "wasm")]
    pub fn check_since(&self, count: usize) -> Result<()> {
        lock(&self.0).get(count).map_or(Ok(()), |new| Err(new.to_error()))
    }
}
