//! The threads that decode and encode.

use std::sync::{LazyLock, Mutex};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, err, lock};

pub(super) fn count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(crate::backend::cpu::default_threads);
    *COUNT
}

/// Runs `work` where rayon's iterators find threads. Rayon's own pool would have none in a forked
/// child, so each process gets a pool, and never drops its parent's.
pub(super) fn share<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T> {
    Ok(pool()?.install(work))
}

fn pool() -> Result<&'static ThreadPool> {
    static POOL: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);
    let (slot, process) = (&mut *lock(&POOL), std::process::id());
    if let Some((_, pool)) = slot.filter(|&(owner, _)| owner == process) {
        return Ok(pool);
    }
    let pool =
        ThreadPoolBuilder::new().num_threads(count()).thread_name(|index| format!("stillvox-codec-{index}")).build();
    let pool = pool.map_err(|cause| err!(Io, "cannot start threads ({cause}); raise the limit on processes"))?;
    Ok(slot.insert((process, Box::leak(Box::new(pool)))).1)
}
