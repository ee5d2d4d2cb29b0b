//! How a job reports its progress.

use std::ops::ControlFlow;

use crate::error::{Result, ensure};

/// It is told the name of the current stage, and the fraction of it that is done.
pub(crate) type StageObserver<'a> = dyn FnMut(&'static str, f64) -> ControlFlow<()> + 'a;

/// Tells the observer of one stage, and fails if it cancels the job.
pub(super) fn ticks<'a>(
    observer: &'a mut StageObserver<'_>,
    stage: &'static str,
) -> impl FnMut(f64) -> Result<()> + 'a {
    move |done| {
        ensure!(observer(stage, done).is_continue(), Cancelled, "the run was cancelled");
        Ok(())
    }
}
