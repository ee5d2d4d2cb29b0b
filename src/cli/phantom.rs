//! A synthetic scan, for the demonstration and the self-test.

use ndarray::Array3;

/// Centre and half-axes along z, y and x in a cube from −1 to 1, and the density inside. A later
/// body covers an earlier one.
const BODIES: [([f32; 3], [f32; 3], f32); 9] = [
    ([0.0, 0.0, 0.0], [0.92, 0.92, 0.80], 0.95),
    ([0.0, 0.0, 0.0], [0.84, 0.84, 0.72], 0.40),
    ([0.0, -0.15, -0.28], [0.40, 0.38, 0.17], 0.15),
    ([0.0, -0.15, 0.28], [0.35, 0.30, 0.15], 0.62),
    ([0.1, -0.60, 0.0], [0.20, 0.12, 0.20], 0.50),
    ([0.0, 0.50, -0.30], [0.12, 0.12, 0.12], 0.80),
    ([0.0, 0.50, 0.0], [0.08, 0.08, 0.08], 0.80),
    ([0.0, 0.50, 0.20], [0.05, 0.05, 0.05], 0.80),
    ([0.0, 0.50, 0.34], [0.03, 0.03, 0.03], 0.80),
];

/// Ellipsoids of densities from 0 to 1.
pub(crate) fn clean(shape: [usize; 3]) -> Array3<f32> {
    Array3::from_shape_fn(shape, |(z, y, x)| {
        let at = [(z, 0), (y, 1), (x, 2)].map(|(index, axis)| (2 * index + 1) as f32 / shape[axis] as f32 - 1.0);
        let inside = |(centre, radii, _): &&([f32; 3], [f32; 3], f32)| {
            (0..3).map(|axis| ((at[axis] - centre[axis]) / radii[axis]).powi(2)).sum::<f32>() <= 1.0
        };
        BODIES.iter().rfind(inside).map_or(0.0, |body| body.2)
    })
}

/// Adds Gaussian noise, the same every time.
pub(crate) fn with_noise(clean: &Array3<f32>, sigma: f32) -> Array3<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    clean.mapv(|value| {
        value + sigma * (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()
    })
}
