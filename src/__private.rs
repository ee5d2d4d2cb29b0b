//! What the `stillvox` binary and the Python package need besides the API. It is no part of that,
//! and may change in any release.

use std::time::Duration;

pub use crate::{
    __with_element as with_element,
    cli::{denoise as denoise_file, run as run_command},
    error::record_with,
};
use crate::{
    Denoiser, Device, DeviceInfo, Result, Size, memory,
    staging::{Batch, Batches, Contents},
};

/// The host budget that a denoiser takes, given this `host_memory`.
pub fn host_budget(given: Option<Size>) -> Result<u64> {
    memory::host_budget(given)
}

/// Every device, for choosing among them without a CUDA context on each.
pub fn list_unopened() -> Vec<DeviceInfo> {
    Device::list_unopened()
}

/// For each axis, the indices that have a say in the weight, so that Dask can gather only those.
pub fn weight_sample(denoiser: &Denoiser, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
    denoiser.weight_sample(shape)
}

/// For Python, whose objects go to any thread. The arrays still count as held by this one, so a
/// wait for them may be refused too early, or be endless: see [`is_ready_within`].
pub fn contents(batch: Batch) -> Contents {
    batch.contents
}

/// Waits a while for the next batch, or the end, so that Python can heed Ctrl-C between tries.
pub fn is_ready_within(batches: &mut Batches, patience: Duration) -> bool {
    batches.is_ready_within(patience)
}
