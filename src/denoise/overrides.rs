//! Environment variables that vary the pipeline, for tuning it on new hardware. None changes a result.

use crate::{
    backend::{Limits, QueueDepth},
    error::{Result, err},
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Overrides {
    queue_steps: Option<usize>,
    step_slices: Option<usize>,
    copy_threads: Option<usize>,
}

impl Overrides {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            queue_steps: count("STILLVOX_QUEUE_STEPS", 64)?,
            step_slices: count("STILLVOX_STEP_SLICES", 1 << 20)?,
            copy_threads: count("STILLVOX_COPY_THREADS", 1024)?,
        })
    }

    pub fn apply(self, mut limits: Limits) -> Limits {
        if let Some(steps) = self.queue_steps {
            limits.queue =
                QueueDepth { steps, submissions: (limits.queue.submissions * steps).div_ceil(limits.queue.steps) };
        }
        if let Some(slices) = self.step_slices {
            (limits.slab_slices, limits.slab_voxels) = (slices, 0);
        }
        Limits { copy_threads: self.copy_threads.unwrap_or(limits.copy_threads), ..limits }
    }
}

fn count(name: &str, most: usize) -> Result<Option<usize>> {
    let parse = |text: std::ffi::OsString| {
        let count = text.to_string_lossy().trim().parse().ok().filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| err!(InvalidArgument, "{name} must be a whole number from 1 to {most}, not {text:?}"))
    };
    std::env::var_os(name).filter(|text| !text.is_empty()).map(parse).transpose()
}
