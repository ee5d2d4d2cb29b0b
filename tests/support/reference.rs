//! The denoiser in plain `f64`, on whole arrays, sharing no code with the real one.

use ndarray::ArrayD;

#[derive(Clone, Debug)]
pub struct Reference {
    pub weight: f64,
    pub iterations: usize,
    /// By the name that `--method` takes.
    pub method: &'static str,
    /// One for each axis; empty for cubes.
    pub spacing: Vec<f64>,
    pub bounds: [f64; 2],
    pub anisotropic: bool,
}

struct Axis {
    stride: usize,
    length: usize,
    spacing: f64,
}

impl Axis {
    /// Zero across the far face, and on an edge that touches a NaN.
    fn difference(&self, u: &[f64], i: usize) -> f64 {
        let next = if i / self.stride % self.length + 1 < self.length { u[i + self.stride] } else { u[i] };
        Some((next - u[i]) / self.spacing).filter(|slope| !slope.is_nan()).unwrap_or(0.0)
    }

    fn adjoint(&self, p: &[f64], i: usize) -> f64 {
        (p[i] - if (i / self.stride).is_multiple_of(self.length) { 0.0 } else { p[i - self.stride] }) / self.spacing
    }
}

impl Reference {
    pub fn new(weight: f64, iterations: usize) -> Self {
        Self {
            weight,
            iterations,
            method: "accelerated",
            anisotropic: false,
            spacing: Vec::new(),
            bounds: [f64::NEG_INFINITY, f64::INFINITY],
        }
    }

    /// The result, and the bound on its RMS error.
    pub fn solve(&self, input: &ArrayD<f32>) -> (ArrayD<f64>, f64) {
        let (f, shape, w) =
            (input.iter().map(|&value| f64::from(value)).collect::<Vec<_>>(), input.shape(), self.weight);
        let live = || (0..shape.len()).filter(|&axis| shape[axis] > 1);
        let spacing = |axis: usize| self.spacing.get(axis).copied().unwrap_or(1.0);
        let finest = live().map(spacing).fold(f64::INFINITY, f64::min);
        let axis = |axis: usize| Axis {
            stride: shape[axis + 1..].iter().product(),
            length: shape[axis],
            spacing: spacing(axis) / finest,
        };
        let axes: Vec<Axis> = live().map(axis).collect();
        let clamp = |value: f64| value.clamp(self.bounds[0], self.bounds[1]);
        let divergence = |p: &[Vec<f64>], i: usize| axes.iter().zip(p).map(|(axis, p)| axis.adjoint(p, i)).sum::<f64>();

        let mut u: Vec<f64> = f.iter().copied().map(clamp).collect();
        let (mut ahead, mut p) = (u.clone(), vec![vec![0.0; f.len()]; axes.len()]);
        for [sigma, b, theta] in self.schedule(&axes) {
            for i in 0..f.len() {
                axes.iter().zip(&mut p).for_each(|(axis, p)| p[i] += sigma * axis.difference(&ahead, i));
                let excess = (p.iter().map(|p| p[i] * p[i]).sum::<f64>().sqrt() / w).max(1.0);
                p.iter_mut().for_each(|p| p[i] = if self.anisotropic { p[i].clamp(-w, w) } else { p[i] / excess });
            }
            for i in 0..f.len() {
                let moved = clamp(u[i] + b * (f[i] - u[i] + divergence(&p, i)));
                (ahead[i], u[i]) = (moved + theta * (moved - u[i]), moved);
            }
        }

        let gap_at = |i: usize| {
            let power = if self.anisotropic { 1.0 } else { 2.0 };
            let variation =
                axes.iter().map(|axis| axis.difference(&u, i).abs().powf(power)).sum::<f64>().powf(1.0 / power);
            let aligned: f64 = axes.iter().zip(&p).map(|(axis, p)| axis.difference(&u, i) * p[i]).sum();
            let g = f[i] + divergence(&p, i);
            w * variation - aligned + ((u[i] - g).powi(2) - (clamp(g) - g).powi(2)) / 2.0
        };
        let inside = || (0..f.len()).filter(|&i| !f[i].is_nan());
        let bound = (2.0 * inside().map(gap_at).sum::<f64>().max(0.0) / inside().count() as f64).sqrt();
        let mut values = u.into_iter();
        (ArrayD::from_shape_simple_fn(shape, || values.next().unwrap_or(f64::NAN)), bound)
    }

    fn schedule(&self, axes: &[Axis]) -> Vec<[f64; 3]> {
        if self.method == "tigre" {
            let at = |k: f64| [self.weight * (0.3 + 0.02 * k), (1.0 / 6.0 - 5.0 / (16.0 + k)) / (0.32 + 0.02 * k), 0.0];
            return (1..self.iterations).map(|k| at(k as f64 - 1.0)).collect();
        }
        let product = 1.0 / axes.iter().map(|axis| 4.0 / axis.spacing.powi(2)).sum::<f64>();
        if self.method == "ramp" {
            return (0..self.iterations).map(|k| [(k as f64 + 2.0) * product, 4.0 / (k as f64 + 5.0), 0.0]).collect();
        }
        let taus = std::iter::successors(Some(1.0_f64), |tau| Some(tau / (1.0 + tau).sqrt()));
        taus.take(self.iterations).map(|tau| [product / tau, tau / (1.0 + tau), 1.0 / (1.0 + tau).sqrt()]).collect()
    }
}
