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
use crate::{DType, kernel::InOut};

/// Partial sums, in the solver's scaled units.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Certificate {
    pub twice_gap: f64,
    pub squared_change: f64,
    /// The voxels that were summed over, but for those outside the image.
    pub samples: u64,
    /// The largest magnitude that was rounded on the way in.
    pub peak: f32,
    /// The squares of how far results moved when they were rounded, or saturated, to the output's type.
    pub squared_rounding: f64,
    /// The samples that this leaves out, since the device rounded them. None of them saturates.
    pub unmeasured_samples: u64,
}

pub(crate) struct Accuracy {
    pub rms_error_bound: f64,
    pub rms_output_error_bound: f64,
    pub rms_change: f64,
    /// What no number of iterations brings the bound below.
    pub floor: f64,
    /// Whether the input has no gradient anywhere, and so is its own solution.
    pub is_constant: bool,
    /// Whether rounding to `f32` by itself keeps the run from converging, and by enough to matter.
    pub lacks_precision: bool,
    /// The output's type, if it is not the input's and converting to it moves the result further than denoising did.
    pub unfit_output: Option<DType>,
}

impl Accuracy {
    /// As [`Report::converged`](crate::Report::converged) defines it.
    pub fn converged(&self) -> bool {
        self.rms_error_bound <= 0.1 * self.rms_change || self.is_constant
    }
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
        self.squared_rounding += other.squared_rounding;
        self.unmeasured_samples += other.unmeasured_samples;
    }

    /// For a run with this weight and these types. A weight of zero stands for a copy, which is exact.
    pub fn accuracy(self, weight: f64, InOut { input, output }: InOut<DType>) -> Accuracy {
        let rms = |sum: f64| (sum / self.samples.max(1) as f64).sqrt();
        let scale = if weight == 0.0 { Scale::NONE } else { Scale::for_weight(weight) };
        // A thousandth more covers the rounding of the partial sums.
        let (gap, change) = (rms(self.twice_gap) * 1.001, rms(self.squared_change));
        // The solution moves no further than the input, bounds and weight do when they are rounded
        // to `f32`, or flushed to zero.
        let floor = f64::from(f32::EPSILON) * (f64::from(self.peak) + change) + f64::from(f32::MIN_POSITIVE);
        let floor = if weight == 0.0 { 0.0 } else { floor };
        let half_step = match output {
            DType::F16 => scale.undo(f64::from(self.peak) + change) * f64::from(half::f16::EPSILON) / 2.0,
            DType::F32 | DType::F64 => 0.0,
            _ => 0.5,
        };
        let measured_rounding = rms(self.squared_rounding);
        let rounding = scale.undo(measured_rounding).hypot(half_step * rms(self.unmeasured_samples as f64));
        // What is flat in `f32` may have had its variations rounded away. That matters little if it was far less than
        // the weight, which would have removed them.
        let is_flat = gap == 0.0 && change == 0.0;
        let is_constant = is_flat && (input.fits_f32() || self.peak == 0.0);
        let noticeable = if is_flat { 1e-3 * scale.apply(weight) } else { 0.1 * change };
        Accuracy {
            rms_error_bound: scale.undo(gap + floor),
            rms_output_error_bound: scale.undo(gap + floor) + rounding,
            rms_change: scale.undo(change),
            floor: scale.undo(floor),
            is_constant,
            lacks_precision: floor > noticeable && !is_constant,
            unfit_output: (output != input && change > 0.0 && measured_rounding > change).then_some(output),
        }
    }
}
