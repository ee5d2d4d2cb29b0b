//! Runs the passes on a set of devices, and hands a lost device's tiles to the others.

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use super::{
    device_set::{DeviceSet, DeviceWorker},
    pass::PassQueue,
    report::{Observer, StageSeconds},
    run::Run,
    sweep::Sweep,
};
use crate::{
    backend::{IN_BROWSER, block_on},
    error::{Error, ErrorKind, Result, err, lock},
    volume::volume_len,
};

/// Below this many voxels in a run, threads for I/O cost more than they hide.
const THREADS_FROM_VOXELS: u64 = 1 << 20;

/// Every worker must have its workspace. Returns the time that each stage took over all passes.
pub(super) async fn execute(
    devices: &mut DeviceSet,
    run: &Run<'_>,
    observer: &mut Observer<'_>,
) -> Result<StageSeconds> {
    let (images, mut seconds) = (run.problem.images, StageSeconds::default());
    // With several passes the images go one at a time, so that only one has state to keep.
    let together = if run.cut.passes == 1 { images } else { 1 };
    for first in (0..images / together).map(|group| group * together) {
        for index in 0..run.cut.passes {
            // Earlier passes serve the halos of the later ones too.
            let all = [run.cut.size.map(|side| 0..side)];
            for window in if index + 1 == run.cut.passes { &run.span.wanted[..] } else { &all } {
                let pass = PassQueue::new(run, index, first..first + together, window.clone());
                while pass.jobs_left() > 0 {
                    work_on(devices, &pass, observer).await?;
                }
                seconds.combine(*lock(&pass.seconds), |total, own| total + own);
            }
        }
    }
    Ok(seconds)
}

/// Ends when every device has run out of tiles or failed. A lost device's tiles are then back in the queue.
async fn work_on(devices: &mut DeviceSet, pass: &PassQueue<'_, '_>, observer: &mut Observer<'_>) -> Result<()> {
    let mut tick = || {
        let progress = *lock(&pass.run.progress);
        progress.tell(observer)
    };
    let outcomes = match &mut devices.workers[..] {
        [alone] => vec![sweep(alone, pass, &mut tick).await],
        workers => side_by_side(workers, pass, &mut tick)?,
    };
    let mut failure: Option<Error> = None;
    for (index, error) in
        outcomes.into_iter().enumerate().rev().filter_map(|(index, outcome)| Some((index, outcome.err()?)))
    {
        let fatal = if error.kind() == ErrorKind::DeviceLost && !pass.run.is_stopped() {
            devices.dismiss(index, error).err()
        } else {
            Some(error)
        };
        // One worker's failure stops the others, whose own errors only say that they were stopped.
        if failure.as_ref().is_none_or(|first| first.kind() == ErrorKind::Cancelled) {
            failure = fatal.or(failure);
        }
    }
    failure.map_or(Ok(()), Err)
}

/// A thread for each worker. The caller's own reports progress.
fn side_by_side(
    workers: &mut [DeviceWorker],
    pass: &PassQueue<'_, '_>,
    tick: &mut dyn FnMut() -> Result<()>,
) -> Result<Vec<Result<()>>> {
    let outcomes: Vec<Mutex<Result<()>>> = workers.iter().map(|_| Mutex::new(Ok(()))).collect();
    thread::scope(|scope| {
        let (alive, all_done) = mpsc::channel::<()>();
        let started = workers.iter_mut().zip(&outcomes).try_for_each(|(worker, slot)| {
            let alive = alive.clone();
            let work = move || {
                let outcome = block_on(sweep(worker, pass, &mut || Ok(())));
                if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::DeviceLost) {
                    pass.run.stop();
                }
                *lock(slot) = outcome;
                drop(alive);
            };
            thread::Builder::new().name("stillvox-device".into()).spawn_scoped(scope, work).map(drop)
        });
        drop(alive);
        let watch = || {
            started?;
            while all_done.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
                tick()?;
            }
            tick()
        };
        watch().inspect_err(|_| pass.run.stop())
    })?;
    Ok(outcomes.iter().map(|slot| std::mem::replace(&mut *lock(slot), Ok(()))).collect())
}

async fn sweep(
    worker: &mut DeviceWorker,
    pass: &PassQueue<'_, '_>,
    tick: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    // It is taken out, so that an error or a panic leaves no half-used workspace behind.
    let mut workspace = worker.workspace.take().ok_or_else(|| err!(Cancelled, "the run was stopped"))?;
    let backend = worker.device.backend();
    if IN_BROWSER {
        // New upload buffers are mapped only by the time of the next fence.
        backend.wait(&backend.enqueue(Vec::new())?).await?;
    }
    if !IN_BROWSER && volume_len(&pass.run.problem.reach) >= THREADS_FROM_VOXELS {
        thread::scope(|scope| block_on(Sweep::new(pass, backend, &mut workspace, Some(scope), tick).run()))?;
    } else {
        Sweep::new(pass, backend, &mut workspace, None, tick).run().await?;
    }
    worker.workspace = Some(workspace);
    Ok(())
}
