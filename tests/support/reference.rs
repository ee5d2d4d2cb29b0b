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
    /// With one, the model is TGV, and the method is ignored.
    pub tgv_ratio: Option<f64>,
    /// Whether the first axis holds channels that share one norm. It has a spacing too, which is ignored.
    pub coupled: bool,
}

struct Axis {
    stride: usize,
    length: usize,
    spacing: f64,
}

impl Axis {
    /// The next voxel, unless there is none or the edge to it touches a NaN.
    fn next(&self, f: &[f64], i: usize) -> Option<usize> {
        (i / self.stride % self.length + 1 < self.length && !(f[i] + f[i + self.stride]).is_nan())
            .then_some(i + self.stride)
    }

    /// Zero across the far face, and on an edge that touches a NaN.
    fn difference(&self, u: &[f64], i: usize) -> f64 {
        let next = if i / self.stride % self.length + 1 < self.length { u[i + self.stride] } else { u[i] };
        Some((next - u[i]) / self.spacing).filter(|slope| !slope.is_nan()).unwrap_or(0.0)
    }

    fn adjoint(&self, p: &[f64], i: usize) -> f64 {
        (p[i] - if (i / self.stride).is_multiple_of(self.length) { 0.0 } else { p[i - self.stride] }) / self.spacing
    }
}

/// For each component, a value for each voxel.
type Field = Vec<Vec<f64>>;

fn divergence(axes: &[Axis], p: &[Vec<f64>], i: usize) -> f64 {
    axes.iter().zip(p).map(|(axis, p)| axis.adjoint(p, i)).sum()
}

fn squared(field: &Field, i: usize) -> f64 {
    field.iter().map(|component| component[i] * component[i]).sum()
}

impl Reference {
    pub fn new(weight: f64, iterations: usize) -> Self {
        Self {
            weight,
            iterations,
            method: "accelerated",
            anisotropic: false,
            tgv_ratio: None,
            coupled: false,
            spacing: Vec::new(),
            bounds: [f64::NEG_INFINITY, f64::INFINITY],
        }
    }

    /// The result, and the bound on its RMS error.
    pub fn solve<T: Copy + Into<f64>>(&self, input: &ArrayD<T>) -> (ArrayD<f64>, f64) {
        let (f, shape): (Vec<f64>, _) = (input.iter().map(|&value| value.into()).collect(), input.shape());
        let live = || (usize::from(self.coupled)..shape.len()).filter(|&axis| shape[axis] > 1);
        let spacing = |axis: usize| self.spacing.get(axis).copied().unwrap_or(1.0);
        let finest = live().map(spacing).fold(f64::INFINITY, f64::min);
        let axis = |axis: usize| Axis {
            stride: shape[axis + 1..].iter().product(),
            length: shape[axis],
            spacing: spacing(axis) / finest,
        };
        let axes: Vec<Axis> = live().map(axis).collect();
        let (u, p, alignment) = match self.tgv_ratio {
            Some(ratio) => self.tgv(&f, &axes, ratio),
            None => self.tv(&f, &axes, if self.coupled { shape[0] } else { 1 }),
        };

        let fit_at = |i: usize| {
            let g = f[i] + divergence(&axes, &p, i);
            ((u[i] - g).powi(2) - (self.clamp(g) - g).powi(2)) / 2.0
        };
        let inside = || (0..f.len()).filter(|&i| !f[i].is_nan());
        let gap = alignment + inside().map(fit_at).sum::<f64>();
        let (bound, mut values) = ((2.0 * gap.max(0.0) / inside().count() as f64).sqrt(), u.into_iter());
        (ArrayD::from_shape_simple_fn(shape, || values.next().unwrap_or(f64::NAN)), bound)
    }

    fn clamp(&self, value: f64) -> f64 {
        value.clamp(self.bounds[0], self.bounds[1])
    }

    /// Returns `u`, a feasible `p`, and the regulariser's part of the duality gap.
    fn tv(&self, f: &[f64], axes: &[Axis], channels: usize) -> (Vec<f64>, Field, f64) {
        let (w, voxels) = (self.weight, f.len() / channels);
        let together = |i: usize| (i..f.len()).step_by(voxels);
        let mut u: Vec<f64> = f.iter().map(|&value| self.clamp(value)).collect();
        let (mut ahead, mut p) = (u.clone(), vec![vec![0.0; f.len()]; axes.len()]);
        for [sigma, b, theta] in self.schedule(axes) {
            for i in 0..f.len() {
                axes.iter().zip(&mut p).for_each(|(axis, p)| p[i] += sigma * axis.difference(&ahead, i));
            }
            for voxel in 0..voxels {
                let excess = (together(voxel).map(|i| squared(&p, i)).sum::<f64>().sqrt() / w).max(1.0);
                for i in together(voxel) {
                    p.iter_mut().for_each(|p| p[i] = if self.anisotropic { p[i].clamp(-w, w) } else { p[i] / excess });
                }
            }
            for i in 0..f.len() {
                let moved = self.clamp(u[i] + b * (f[i] - u[i] + divergence(axes, &p, i)));
                (ahead[i], u[i]) = (moved + theta * (moved - u[i]), moved);
            }
        }

        let power = if self.anisotropic { 1.0 } else { 2.0 };
        let size_at = |i: usize| axes.iter().map(|axis| axis.difference(&u, i).abs().powf(power)).sum::<f64>();
        let variation: f64 = (0..voxels).map(|voxel| together(voxel).map(size_at).sum::<f64>().powf(1.0 / power)).sum();
        let aligned_at = |i: usize| axes.iter().zip(&p).map(|(axis, p)| axis.difference(&u, i) * p[i]).sum::<f64>();
        let aligned: f64 = (0..f.len()).map(aligned_at).sum();
        (u, p, w * variation - aligned)
    }

    /// As [`tv`](Self::tv). Here `q` is a whole matrix, with a component for each ordered pair of axes.
    fn tgv(&self, f: &[f64], axes: &[Axis], ratio: f64) -> (Vec<f64>, Field, f64) {
        let (w, n, rank) = (self.weight, f.len(), axes.len());
        let field = |len: usize, at: &dyn Fn(usize, usize) -> f64| -> Field {
            (0..len).map(|component| (0..n).map(|i| at(component, i)).collect()).collect()
        };
        let strain_at = |v: &Field, pair: usize, i: usize| {
            let (a, b) = (pair / rank, pair % rank);
            let (after_a, after_b) = (axes[a].next(f, i)?, axes[b].next(f, i)?);
            axes[b].next(f, after_a)?;
            Some(((v[a][after_b] - v[a][i]) / axes[b].spacing + (v[b][after_a] - v[b][i]) / axes[a].spacing) / 2.0)
        };
        let projected = |mut field: Field, radius: f64| {
            for i in 0..n {
                let excess = (squared(&field, i).sqrt() / radius).max(1.0);
                field.iter_mut().for_each(|component| component[i] /= excess);
            }
            field
        };
        let q_divergence = |q: &Field, a: usize, i: usize| divergence(axes, &q[a * rank..][..rank], i);

        let lipschitz = axes.iter().map(|axis| 4.0 / axis.spacing.powi(2)).sum::<f64>();
        let (norm, mut tau) = (lipschitz + 0.125 + (lipschitz / 4.0 + 1.0 / 64.0).sqrt(), 1.0_f64);
        let mut u: Vec<f64> = f.iter().map(|&value| self.clamp(value)).collect();
        let [mut v, mut v_ahead, mut p, mut q] = [rank, rank, rank, rank * rank].map(|len| field(len, &|_, _| 0.0));
        let mut ahead = u.clone();
        for _ in 0..self.iterations {
            let (sigma, theta) = (1.0 / (tau * norm), (1.0 / (1.0 + tau).sqrt()).max(0.1 / tau));
            p = projected(field(rank, &|a, i| p[a][i] + sigma * (axes[a].difference(&ahead, i) - v_ahead[a][i])), w);
            let risen = |pair: usize, i: usize| q[pair][i] + 4.0 * sigma * strain_at(&v_ahead, pair, i).unwrap_or(0.0);
            q = projected(field(rank * rank, &risen), ratio * w);
            for i in 0..n {
                let moved = self.clamp(u[i] + tau / (1.0 + tau) * (f[i] - u[i] + divergence(axes, &p, i)));
                (ahead[i], u[i]) = (moved + theta * (moved - u[i]), moved);
                for a in 0..rank {
                    let change = tau / 4.0 * (p[a][i] + q_divergence(&q, a, i));
                    v[a][i] += change;
                    v_ahead[a][i] = v[a][i] + theta * change;
                }
            }
            tau *= theta;
        }

        let shrink = (0..n).map(|i| (0..rank).map(|a| q_divergence(&q, a, i).powi(2)).sum::<f64>().sqrt() / w);
        let shrink = shrink.fold(1.0, f64::max);
        let p = field(rank, &|a, i| -q_divergence(&q, a, i) / shrink);
        let slope = field(rank, &|a, i| axes[a].difference(&u, i) - v[a][i]);
        let bend = field(rank * rank, &|pair, i| strain_at(&v, pair, i).unwrap_or(0.0));
        let product = |a: &Field, b: &Field, i: usize| a.iter().zip(b).map(|(a, b)| a[i] * b[i]).sum::<f64>();
        let penalty = |i: usize| w * (squared(&slope, i).sqrt() + ratio * squared(&bend, i).sqrt());
        let alignment = (0..n).map(|i| penalty(i) - product(&slope, &p, i) - product(&bend, &q, i) / shrink).sum();
        (u, p, alignment)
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
