//! Each runs through a probe of its own, which has its own budgets and holds work back until it is
//! waited for.

mod augmenting;
mod cases;
mod collating;
#[cfg(feature = "cuda")]
mod cuda;
mod refusals;
mod sharing;

use super::{Dataset, DatasetError, Sample, set_budgets};
use crate::{Device, backend::probe::Probe};

/// A dataset of `len` samples from a function.
struct Made<F>(usize, F);

impl<F: Fn(usize) -> Result<Sample, DatasetError> + Send + Sync + 'static> Dataset for Made<F> {
    fn len(&self) -> usize {
        self.0
    }

    fn get(&self, index: usize) -> Result<Sample, DatasetError> {
        self.1(index)
    }
}

fn budgeted(device: &Device, pinned: u64, on_device: u64) -> (Probe, Device) {
    let probe = Probe::new(device);
    let device = probe.device();
    set_budgets(&device, pinned, on_device).unwrap();
    (probe, device)
}
