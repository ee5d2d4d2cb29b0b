//! The measurements. Each is given a time, which it keeps to but for the work that is under way.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use ndarray::{Array2, Array3};

use super::ends::Generated;
use crate::{
    DType, Denoiser, DenoiserBuilder, Device, ErrorKind, Plan, Result,
    backend::{Command, Direction, Span, Transfer, simulated::Simulated},
    denoise::tuning::{Trial, TrialProblem},
    kernel::{GpuKernel, InOut},
    staging::{Arrays, Field, Schema, Stager},
};

pub(super) const ITERATIONS: usize = 50;
pub(super) const STAGES: [&str; 5] = ["read", "upload", "compute", "download", "write"];

/// The least seconds that `work` takes, in at least two tries, since the first may have to allocate.
fn best_seconds(time: Duration, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let (started, mut best, mut tries) = (Instant::now(), Duration::MAX, 0);
    while tries < 2 || started.elapsed() < time {
        let start = Instant::now();
        work()?;
        (best, tries) = (best.min(start.elapsed()), tries + 1);
    }
    Ok(best.as_secs_f64())
}

/// Bytes a second: of a copy within the device, counting its read and its write; of an upload; and
/// of a download. An upload includes filling its staging buffer. Where that buffer lies in the card's
/// own memory, as on Vulkan with a large BAR, the fill is what crosses the bus.
pub(super) fn bandwidths(device: &Device, bytes: u64, time: Duration) -> Result<[f64; 3]> {
    let backend = device.backend();
    let bytes = bytes.min(backend.limits().max_buffer_bytes);
    let (from, to) = (backend.allocate(bytes)?, backend.allocate(bytes)?);
    let rate = |command: Command, moved: u64| {
        let once = || pollster::block_on(backend.wait(&backend.enqueue(vec![command.clone()])?));
        Ok(moved as f64 / best_seconds(time / 3, once)?)
    };
    // Small enough to stay in a cache, so that reading it costs little.
    let pattern = vec![1_u8; 256 << 10];
    let transfer = |direction| -> Result<f64> {
        let staging = backend.allocate_staging(bytes, direction)?;
        let once = || {
            if direction == Direction::Upload {
                backend.write(&staging, &mut |mut writer| {
                    for offset in (0..bytes as usize).step_by(pattern.len()) {
                        writer.put(offset, &pattern[..pattern.len().min(bytes as usize - offset)]);
                    }
                    Ok(())
                })?;
            }
            let transfer =
                Transfer { direction, staging: staging.clone(), buffer: from.clone(), offset: 0, bytes, moves: false };
            pollster::block_on(backend.wait(&backend.enqueue(vec![Command::Transfer(transfer)])?))?;
            if direction == Direction::Download { backend.read(&staging, &mut |_| Ok(())) } else { Ok(()) }
        };
        Ok(bytes as f64 / best_seconds(time / 3, once)?)
    };
    // The upload comes first, since pages that were never written are quick to read.
    let (upload, download) = (transfer(Direction::Upload)?, transfer(Direction::Download)?);
    let copy: Result<f64> = rate(Command::Copy { from, to, spans: vec![Span { from: 0, to: 0, bytes }] }, 2 * bytes);
    Ok([copy?, upload, download])
}

/// Voxel-iterations a second on resident data, and the modelled bytes for each.
pub(super) fn kernel(
    device: &Device,
    gpu_kernel: GpuKernel,
    size: [usize; 3],
    time: Duration,
) -> Result<(f64, Option<f64>)> {
    let trial =
        Trial::new(device, gpu_kernel, &TrialProblem { size, iterations: ITERATIONS, ..TrialProblem::default() })?;
    Ok((trial.rate(time)?, trial.modelled_bytes()))
}

/// The seconds that a run from a generated source takes, whether that was extrapolated from a share of
/// it, and its plan.
pub(super) fn streamed(
    settings: DenoiserBuilder,
    device: &Device,
    side: usize,
    time: Duration,
) -> Result<(f64, bool, Plan)> {
    let mut denoiser = settings.weight(0.1).iterations(ITERATIONS).build(device)?;
    denoiser.tuned_plan(&[side; 3], InOut::both(DType::F32))?;
    let (plan, mut source) =
        (denoiser.plan(&[side; 3], DType::F32, DType::F32)?, Generated::new([side; 3], Duration::ZERO));
    let (mut sink, started, mut extrapolated) = (source.clone(), Instant::now(), 0.0);
    let outcome = denoiser.silence_advice().run_with_progress(&mut source, &mut sink, |progress| {
        extrapolated = started.elapsed().as_secs_f64() / progress.fraction();
        if started.elapsed() > time && progress.fraction() < 1.0 {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    match outcome {
        Ok(report) => Ok((report.elapsed.as_secs_f64(), false, report.plan)),
        Err(error) if error.kind() == ErrorKind::Cancelled => Ok((extrapolated, true, plan)),
        Err(error) => Err(error),
    }
}

/// The seconds of a call on a small array, by a denoiser that has run before, and of its iterations alone.
pub(super) fn repeated_call(device: &Device, side: usize, time: Duration) -> Result<[f64; 2]> {
    let mut rng = fastrand::Rng::with_seed(1);
    let noisy = Array3::from_shape_simple_fn([side; 3], || rng.f32());
    // Spacing and bounds make it the variant of the kernel that a trial runs.
    let settings =
        Denoiser::builder().weight(0.1).iterations(ITERATIONS).spacing(&[1.3, 1.1, 1.0]).min(0.0).kernel("plain");
    let (mut denoiser, mut clean) = (settings.build(device)?, noisy.clone());
    let problem = TrialProblem { size: [side; 3], iterations: ITERATIONS, ..TrialProblem::default() };
    let (trial, work) = (Trial::new(device, GpuKernel::Plain, &problem)?, (noisy.len() * ITERATIONS) as f64);
    // In turns, so that a busy spell of the machine falls on both alike.
    let mut best = [f64::INFINITY; 2];
    best_seconds(time, || {
        let call = || denoiser.silence_advice().run(&mut noisy.view(), &mut clean.view_mut()).map(drop);
        best = [best[0].min(best_seconds(Duration::ZERO, call)?), best[1].min(work / trial.rate(Duration::ZERO)?)];
        Ok(())
    })?;
    Ok(best)
}

/// Bytes a second, in dense batches of 4 MiB.
pub(super) fn staging(device: &Device, time: Duration) -> Result<f64> {
    const BATCHES: usize = 16;
    let data = Array2::<f32>::ones((16, 1 << 16));
    let mut stager = Stager::new(device, Schema::new().field("x", Field::dense(DType::F32, &[data.ncols()])))?;
    let round = || {
        (0..BATCHES).try_for_each(|_| stager.stage(&Arrays::new(data.nrows()).dense("x", data.view())).map(drop))?;
        // A word that goes there and back arrives behind all that was queued.
        crate::DeviceArray::upload(device, ndarray::arr1(&[0_u32]).view())?.to_array::<u32>().map(drop)
    };
    Ok((BATCHES * 4 * data.len()) as f64 / best_seconds(time, round)?)
}

/// A streamed run's time over that of its slowest stage, where each of the [`STAGES`] only waits.
/// One takes a quarter longer than the others, and their sum is 4.2 times its own.
pub(super) fn overlap(cpu: &Device, slowest: usize, time: Duration) -> Result<f64> {
    const STEPS: usize = 100;
    const DEPTH: usize = 16;
    let longest = time / STEPS as u32;
    let [read, upload, compute, download, write] =
        std::array::from_fn(|stage| if stage == slowest { longest } else { longest * 4 / 5 });
    let shape = [STEPS * DEPTH, 32, 32];
    let card = Device::new(Box::new(Simulated::new(DEPTH * 32 * 32, [upload, compute, download])), cpu.info().clone());
    // The simulated card has only the plain kernel, whichever one `STILLVOX_KERNEL` names.
    let settings = Denoiser::builder().weight(0.1).iterations(DEPTH / 2).kernel("plain");
    let mut denoiser = settings.device_memory(1 << 30).build(&card)?;
    let report = denoiser.silence_advice().run(&mut Generated::new(shape, read), &mut Generated::new(shape, write))?;
    Ok(report.elapsed.as_secs_f64() / time.as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_is_no_faster_than_the_host_can_fill_its_buffer() {
        // As with a large BAR, the copy from the staging buffer takes next to no time.
        let info = Device::open("cpu").unwrap().info().clone();
        let card = Device::new(Box::new(Simulated::new(1, [Duration::ZERO; 3])), info);
        let [_, upload, _] = bandwidths(&card, (64 << 20) + 4, Duration::from_millis(30)).unwrap();
        assert!(upload < 5e11, "no core writes {upload:e} bytes a second");
    }
}
