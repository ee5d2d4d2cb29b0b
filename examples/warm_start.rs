//! Deblurring by proximal gradient steps, in which a warm start saves most of the denoiser's work.
//!
//! ```sh
//! cargo run --release --example warm_start
//! ```

use ndarray::{Array3, Axis, Slice};
use stillvox::{Denoiser, Device, Result};

const STEPS: usize = 20;
const TOLERANCE: f64 = 5e-4;

/// Mixes each voxel with its neighbours along every axis. It is its own adjoint.
fn blur(volume: &Array3<f32>) -> Array3<f32> {
    let mut blurred = volume.clone();
    for axis in (0..3).map(Axis) {
        let (lower, upper) = (Slice::from(..-1), Slice::from(1..));
        let flow = (&blurred.slice_axis(axis, upper) - &blurred.slice_axis(axis, lower)) * 0.2;
        blurred.slice_axis_mut(axis, lower).scaled_add(1.0, &flow);
        blurred.slice_axis_mut(axis, upper).scaled_add(-1.0, &flow);
    }
    blurred
}

/// The reconstruction, and the iterations that its denoising steps ended with.
fn reconstruct(device: &Device, measured: &Array3<f32>, warm: bool) -> Result<(Array3<f32>, usize)> {
    let mut denoiser = Denoiser::builder().weight(0.03).tolerance(TOLERANCE).warm_start(warm).build(device)?;
    let (mut estimate, mut iterations) = (measured.clone(), 0);
    for _ in 0..STEPS {
        let stepped = &estimate - &blur(&(blur(&estimate) - measured));
        iterations += denoiser.run(&mut stepped.view(), &mut estimate.view_mut())?.iterations;
    }
    Ok((estimate, iterations))
}

fn main() -> Result<()> {
    let device = Device::options().open()?;
    let squared = |at: usize| (at as f32 - 15.5).powi(2);
    let ball = Array3::from_shape_fn((32, 32, 32), |(z, y, x)| f32::from(squared(z) + squared(y) + squared(x) < 100.0));
    let mut rng = fastrand::Rng::with_seed(1);
    let measured = blur(&ball).mapv(|value| value + 0.3 * (rng.f32() - 0.5));

    let (cold, cold_iterations) = reconstruct(&device, &measured, false)?;
    let (warm, warm_iterations) = reconstruct(&device, &measured, true)?;
    let rms = |a: &Array3<f32>, b: &Array3<f32>| ((a - b).pow2().sum() / a.len() as f32).sqrt();
    println!(
        "RMS error: {:.4} as measured, {:.4} cold, {:.4} warm",
        rms(&measured, &ball),
        rms(&cold, &ball),
        rms(&warm, &ball)
    );
    println!("iterations over {STEPS} steps: {cold_iterations} cold, {warm_iterations} warm");
    assert!(rms(&cold, &warm) < 2e-3 && 2 * warm_iterations < cold_iterations);
    Ok(())
}
