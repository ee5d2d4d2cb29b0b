//! Denoises an array with one call.

use ndarray::Array3;

fn main() -> stillvox::Result<()> {
    let ball = Array3::from_shape_fn((64, 64, 64), |(z, y, x)| {
        let inside = [z, y, x].map(|at| at.abs_diff(32).pow(2)).iter().sum::<usize>() < 400;
        if inside { 3000_u16 } else { 1000 }
    });
    let mut rng = fastrand::Rng::with_seed(1);
    let noisy = ball.mapv(|value| value + rng.u16(0..=1000) - 500);

    // The weight is in the data's own units.
    let clean = stillvox::denoise(noisy.view(), 250.0)?;

    let mean_error = |volume: &Array3<u16>| {
        volume.iter().zip(&ball).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>() / ball.len() as f64
    };
    println!("mean error: {:.1} before, {:.1} after", mean_error(&noisy), mean_error(&clean));
    assert!(mean_error(&clean) < mean_error(&noisy) / 5.0);
    Ok(())
}
