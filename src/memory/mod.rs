//! How much host memory this process may use.

mod block;
mod budget;
mod host;

pub(crate) use block::Block;
pub(crate) use budget::{Budget, Lease, MemoryKind};

use self::host::OVERRIDE;
use crate::{Result, Size};

/// Bytes of RAM that this process can take without being killed or starving its neighbours.
///
/// That is the least of the system's available memory, the room under each enclosing cgroup (v1
/// or v2), a SLURM allocation and the address-space limit, less a reserve of a tenth. Where none
/// of those can be read it is 4 GB, with a warning. `STILLVOX_HOST_MEMORY` overrides it.
///
/// # Errors
///
/// If `STILLVOX_HOST_MEMORY` does not hold a [`Size`].
pub fn available_bytes() -> Result<u64> {
    host_budget(None)
}

/// How many of `wanted` items of `item_bytes` each fit in [`available_bytes`]. It logs a warning
/// when that is fewer than `wanted`.
///
/// ```
/// let frames_to_keep = stillvox::memory::items_that_fit(2407, 640 * 480 * 4)?;
/// assert!(frames_to_keep <= 2407);
/// # Ok::<(), stillvox::Error>(())
/// ```
///
/// # Errors
///
/// As for [`available_bytes`].
pub fn items_that_fit(wanted: usize, item_bytes: u64) -> Result<usize> {
    let room = available_bytes()?;
    let fit = room.checked_div(item_bytes).unwrap_or(u64::MAX).min(wanted as u64) as usize;
    if fit < wanted {
        log::warn!(
            "only {fit} of {wanted} items of {} fit in {} of host memory; set {OVERRIDE} to allow more",
            Size::from(item_bytes),
            Size::from(room),
        );
    }
    Ok(fit)
}

/// The host budget: the size given, else the one in the environment, else all that is usable.
pub(crate) fn host_budget(given: Option<Size>) -> Result<u64> {
    Ok(Size::or_env(given, OVERRIDE)?.map_or_else(usable_bytes, |size| size.bytes(usable_bytes)))
}

/// [`available_bytes`] without the override.
pub(crate) fn usable_bytes() -> u64 {
    // Half of wasm32's address space, which leaves the rest to the caller's arrays.
    if cfg!(target_family = "wasm") { 2 << 30 } else { host::Host::real().usable_bytes() }
}

/// How many of `wanted` threads fit in half the room that a limit on the address space leaves.
pub(crate) fn threads_that_fit(wanted: usize) -> usize {
    // A stack, and the heap that glibc reserves for a thread. Several kinds of thread may number this many each.
    const BYTES_EACH: u64 = 2 * (66 << 20);
    let room = host::Host::of_process().address_space();
    room.map_or(wanted, |room| (room / 2 / BYTES_EACH).max(1).min(wanted as u64) as usize)
}
