//! Streams a volume that never exists whole through a denoiser with a small budget, showing
//! progress and giving up if it takes too long.

use std::{
    ops::{ControlFlow, Range},
    time::{Duration, Instant},
};

use stillvox::{DType, Denoiser, Device, Result, Samples, Sink, Source};

const SHAPE: &[usize] = &[400, 400, 400];

/// Grey 100 with noise. A voxel may be read more than once, so its noise depends on its place alone.
struct Scanner;

impl Source for Scanner {
    fn shape(&self) -> &[usize] {
        SHAPE
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        let places = ndarray::indices((region[0].len(), region[1].len(), region[2].len()));
        for (sample, (z, y, x)) in out.as_mut_slice::<u8>()?.iter_mut().zip(places) {
            let index = ((region[0].start + z) * SHAPE[1] + region[1].start + y) * SHAPE[2] + region[2].start + x;
            *sample = fastrand::Rng::with_seed(index as u64).u8(80..=120);
        }
        Ok(())
    }
}

/// Keeps only how far the result is from grey 100.
struct Spread(f64);

impl Sink for Spread {
    fn shape(&self) -> &[usize] {
        SHAPE
    }

    fn dtype(&self) -> DType {
        DType::F32
    }

    fn write(&mut self, _: &[Range<usize>], samples: &Samples) -> Result<()> {
        self.0 += samples.as_slice::<f32>()?.iter().map(|&value| f64::from(value - 100.0).powi(2)).sum::<f64>();
        Ok(())
    }
}

fn main() -> Result<()> {
    let device = Device::options().open()?;
    let mut denoiser = Denoiser::builder().weight(8.0).device_memory(128 << 20).build(&device)?;

    let (mut spread, deadline) = (Spread(0.0), Instant::now() + Duration::from_secs(600));
    let report = denoiser.run_with_progress(&mut Scanner, &mut spread, |progress| {
        eprint!("\r{:3.0}%", 100.0 * progress.fraction());
        if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;

    let left = (spread.0 / SHAPE.iter().product::<usize>() as f64).sqrt();
    println!("\r{} tiles in {:.1?} on {}", report.plan.tiles(), report.elapsed, device.info().name());
    println!("noise fell from 11.8 to {left:.2}, within {:.3} RMS of the exact solution", report.rms_error_bound);
    assert!(left < 3.0);
    Ok(())
}
