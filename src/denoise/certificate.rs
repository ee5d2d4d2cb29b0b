//! The bound on the distance to the exact solution.
//!
//! The objective is strongly convex with modulus 1, so `‖u − u*‖² ≤ 2·gap` for the duality gap of
//! any `u` within the bounds and any `|p| ≤ w`. With `g = f + div p`, twice the gap is the sum over
//! voxels of two terms that are never negative:
//!
//! - *alignment*, `2·(w·|∇u| − ∇u·p)`;
//! - *fit*, `(u − g)² − (clamp(g) − g)²`, which the kernels form as a product of a difference and
//!   a sum so that nothing cancels.
//!
//! The kernels work in `f32`, so they add `ROUNDING` (8 half-ulps) of each term's operands, which
//! covers their own rounding and a `|p|` that is an ulp or two past `w`. Where `|∇u|²` would
//! underflow they use `‖∇u‖₁`, which is no less than `|∇u|`.

use super::convert::Scale;

/// Partial sums, in the solver's scaled units.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Certificate {
    pub twice_gap: f64,
    pub squared_change: f64,
    /// The voxels that were summed over, but for those outside the image.
    pub samples: u64,
    /// The largest magnitude that was rounded on the way in.
    pub peak: f32,
}

pub(crate) struct Accuracy {
    pub rms_error_bound: f64,
    pub rms_change: f64,
    /// Whether the bound is small beside the change, or as small as `f32` allows.
    pub converged: bool,
    /// What no number of iterations brings the bound below.
    pub floor: f64,
}

impl Certificate {
    /// Adds the pairs that follow the voxels in an outbox.
    pub fn add_pairs(&mut self, pairs: &[f32]) {
        for &[twice_gap, squared_change] in pairs.as_chunks().0 {
            self.twice_gap += f64::from(twice_gap);
            self.squared_change += f64::from(squared_change);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.twice_gap += other.twice_gap;
        self.squared_change += other.squared_change;
        self.samples += other.samples;
        self.peak = self.peak.max(other.peak);
    }

    /// For a run with this weight. Zero stands for a copy, which is exact.
    pub fn accuracy(self, weight: f64) -> Accuracy {
        let rms = |sum: f64| (sum / self.samples.max(1) as f64).sqrt();
        if weight == 0.0 {
            return Accuracy {
                rms_error_bound: 0.0,
                rms_change: rms(self.squared_change),
                converged: true,
                floor: 0.0,
            };
        }
        let scale = Scale::for_weight(weight);
        // A thousandth more covers the rounding of the partial sums.
        let (gap, change) = (rms(self.twice_gap) * 1.001, rms(self.squared_change));
        // The solution moves no further than the input, bounds and weight do when they are rounded
        // to `f32`, or flushed to zero.
        let rounding = f64::from(f32::EPSILON) * (f64::from(self.peak) + change) + f64::from(f32::MIN_POSITIVE);
        Accuracy {
            rms_error_bound: scale.undo(gap + rounding),
            rms_change: scale.undo(change),
            converged: gap <= 0.1 * change + rounding,
            floor: scale.undo(rounding),
        }
    }
}
