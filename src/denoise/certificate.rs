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
//!
//! **TGV.** A dual point needs `|q| ≤ ratio·w`, `p = −div q` and `|p| ≤ w`. The iterates meet only the first, so
//! `p` is *settled* to meet the second, and both are then shrunk by the factor `1 − e` that brings the longest `p` in the
//! whole volume down to `w`. The alignment is `2·(w·|∇u − v| − (∇u − v)·p + ratio·w·|E v| − E v·q)`. Twice the gap is a
//! quadratic in `e`, or with bounds at most one. So its value, slope and curvature at zero are added up as the voxels go
//! by, and `e` is needed only at the end.
//!
//! **Shot noise.** The sums are in the transformed units. The inverse transform stretches no distance by more than its
//! steepest slope, which it has at the greatest value that the result or the solution can take.

use super::{choice::Choice, convert::Scale};
use crate::{DType, kernel::InOut};

/// Partial sums. A run keeps them all in [one scale](Scale::of_certificate).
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
    /// For TGV: how twice the gap grows as the dual point shrinks, and the longest `p` over the weight.
    pub gap_slope: f64,
    pub gap_curvature: f64,
    pub longest_dual: f64,
    /// For shot noise: the squares of the inverse transform's slope at each result, in the data's units.
    pub squared_slope: f64,
}

pub(crate) struct Accuracy {
    pub rms_error_bound: f64,
    pub rms_output_error_bound: f64,
    pub rms_change: f64,
    /// What no number of iterations brings the bound below.
    pub floor: f64,
    /// As [`Report::converged`](crate::Report::converged) defines it.
    pub converged: bool,
    /// Whether rounding to `f32` by itself keeps the run from converging, and by enough to matter.
    pub lacks_precision: bool,
    /// The output's type, if it is not the input's and converting to it moves the result further than denoising did.
    pub unfit_output: Option<DType>,
}

impl Certificate {
    /// Adds the sums that follow the voxels in an outbox, in groups of `len`. Their order is twice the gap, the squared
    /// change, and then TGV's three.
    pub fn add_groups(&mut self, sums: &[f32], len: usize) {
        for group in sums.chunks_exact(len) {
            let [twice_gap, squared_change, gap_slope, gap_curvature, longest_dual] =
                std::array::from_fn(|index| group.get(index).map_or(0.0, |&sum| sum.into()));
            self.merge(Self { twice_gap, squared_change, gap_slope, gap_curvature, longest_dual, ..Self::default() });
        }
    }

    /// The same sums, where one of their units is this many of the new ones.
    pub fn in_units(self, unit: f64) -> Self {
        let scaled = |sum: f64| sum * unit * unit;
        Self {
            twice_gap: scaled(self.twice_gap),
            squared_change: scaled(self.squared_change),
            peak: (f64::from(self.peak) * unit) as f32,
            squared_rounding: scaled(self.squared_rounding),
            gap_slope: scaled(self.gap_slope),
            gap_curvature: scaled(self.gap_curvature),
            ..self
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.twice_gap += other.twice_gap;
        self.squared_change += other.squared_change;
        self.samples += other.samples;
        self.peak = self.peak.max(other.peak);
        self.squared_rounding += other.squared_rounding;
        self.unmeasured_samples += other.unmeasured_samples;
        self.gap_slope += other.gap_slope;
        self.gap_curvature += other.gap_curvature;
        self.longest_dual = self.longest_dual.max(other.longest_dual);
        self.squared_slope += other.squared_slope;
    }

    /// For a run with this choice and these types. A copy is exact.
    pub fn accuracy(self, choice: &Choice, is_copy: bool, InOut { input, output }: InOut<DType>) -> Accuracy {
        let rms = |sum: f64| (sum / self.samples.max(1) as f64).sqrt();
        let (scale, epsilon) = (Scale::of_certificate(choice, is_copy), f64::from(f32::EPSILON));
        let weight = if is_copy { 0.0 } else { choice.largest_weight() };
        // This covers the rounding of TGV's settled `p`, whose terms are as large as `q`.
        let settling = choice.tgv_ratio.map_or(0.0, |ratio| 20.0 * epsilon * (1.0 + ratio));
        let shrinkage = 1.0 - (self.longest_dual + settling).max(1.0).recip();
        let twice_gap = self.twice_gap + shrinkage * (self.gap_slope + shrinkage * self.gap_curvature);
        // A thousandth more covers the rounding of the partial sums.
        let (gap, change) = (rms(if twice_gap < 0.0 { 0.0 } else { twice_gap }) * 1.001, rms(self.squared_change));
        let is_flat = gap == 0.0 && change == 0.0;
        // The solution moves no further than the input, bounds and weight do when they are rounded
        // to `f32`, or flushed to zero. The transform of shot noise and its inverse round a few times more.
        let roundings = if choice.cameras.is_empty() { 1.0 } else { 4.0 };
        let floor = roundings * epsilon * (f64::from(self.peak) + change) + f64::from(f32::MIN_POSITIVE);
        let floor = if weight == 0.0 { 0.0 } else { floor };
        let tgv_floor = if is_flat { 0.0 } else { 6.0 * settling * scale.apply(weight) };
        let bound = gap + floor + tgv_floor;

        let [steepest, typical] = self.slopes(choice, scale, weight);
        let half_step = match output {
            DType::F16 => scale.undo(f64::from(self.peak) + change) * f64::from(half::f16::EPSILON) / 2.0,
            DType::F32 | DType::F64 => 0.0,
            _ => 0.5,
        };
        let measured_rounding = rms(self.squared_rounding);
        let rounding = scale.undo(measured_rounding).hypot(half_step * rms(self.unmeasured_samples as f64));
        // What is flat in `f32` may have had its variations rounded away. That matters little if it was far less than
        // the weight, which would have removed them.
        let is_constant = is_flat && (input.fits_f32() || self.peak == 0.0);
        let noticeable = if is_flat { 1e-3 * scale.apply(weight) } else { 0.1 * change };
        Accuracy {
            rms_error_bound: steepest * scale.undo(bound),
            rms_output_error_bound: steepest * scale.undo(bound) + rounding,
            rms_change: typical * scale.undo(change),
            floor: steepest * scale.undo(floor + tgv_floor),
            converged: bound <= 0.1 * change || is_constant,
            lacks_precision: floor > noticeable && !is_constant,
            unfit_output: (output != input && change > 0.0 && measured_rounding > typical * change).then_some(output),
        }
    }

    /// The steepest slope of the inverse transform, and its RMS slope. Without shot noise both are 1.
    fn slopes(&self, choice: &Choice, scale: Scale, weight: f64) -> [f64; 2] {
        if choice.cameras.is_empty() || weight == 0.0 {
            return [1.0; 2];
        }
        // Each iterate and the solution are averages of `f + div p`, whose six terms are each at most the weight.
        let brightest = scale.undo(self.peak.into()) + 6.0 * weight;
        let steepest = choice.cameras.iter().map(|camera| camera.steepest_up_to(brightest)).fold(0.0, f64::max);
        // A channel that is copied has no slope.
        let smoothed = choice.weights.iter().filter(|&&own| own > 0.0).count() as f64 / choice.weights.len() as f64;
        [steepest, (self.squared_slope / (smoothed * self.samples.max(1) as f64)).sqrt()]
    }
}
