//! The settings that are chosen by name, and their step sizes. Every method is the same iteration, with its own schedule.

use std::{fmt, str::FromStr};

use crate::{
    error::{Result, err},
    kernel::{StepSizes, V_STEP_SHARE},
};

/// How the step sizes change from one iteration to the next. All methods have the same limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Chambolle and Pock's accelerated primal-dual method.
    #[default]
    Accelerated,
    /// TIGRE's step sizes, for a λ that was tuned on it (the weight is 1/λ). It converges slowly,
    /// and below about 30 iterations its result is worse than the input.
    Tigre,
    /// Dual steps that grow, and no extrapolation. It usually needs half the iterations of
    /// [`Accelerated`](Self::Accelerated), so it runs 25 by default, and it keeps one field less in
    /// memory. That it converges is measured and not proved; the error bound holds all the same.
    Ramp,
}

/// How the gradient's length is measured in `TV(u)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Norm {
    /// The Euclidean length, which treats all directions alike.
    #[default]
    Isotropic,
    /// The sum of the components' magnitudes, which favours edges along the axes.
    Anisotropic,
}

/// What the result is expected to look like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Model {
    /// Total variation, for flat regions with sharp edges between them.
    #[default]
    Tv,
    /// Total generalised variation of second order, `‖∇u − v‖ + ratio·‖E v‖` at its least over `v`. It keeps
    /// smooth slopes, where TV leaves terraces. It needs three times the memory, and far more iterations.
    Tgv,
    /// Chooses whatever was not set, from a fixed sample of the input: one of the other two models, the
    /// [`Noise`], the weights, the ratio and the number of iterations.
    Auto,
}

/// The kind of noise in the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Noise {
    /// Noise that is as strong at every brightness.
    #[default]
    Gaussian,
    /// Shot noise, whose variance grows with the brightness. The input is transformed so that its noise has a
    /// standard deviation of 1 everywhere, and the weight is in that unit.
    Poisson,
}

/// What a NaN in the input is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nan {
    Error,
    /// A voxel outside the image.
    Keep,
}

/// A warm start's first step. It sets `u = ū = clamp(f + div p)`, and brings `p` within the weight.
pub(super) const WARM_UP: StepSizes = StepSizes { sigma: 0.0, b: 1.0, theta: 0.0, v_step: 0.0 };

/// A larger step saturates the dual field all the same, and could overflow on the way.
const MAX_SIGMA: f64 = 1e12;

/// A bound on the squared norm of the gradient, and of the symmetrised gradient.
fn lipschitz(inverse_spacing: &[f64]) -> f64 {
    4.0 * inverse_spacing.iter().map(|h| h * h).sum::<f64>()
}

/// The primal step falls as in the accelerated method, down to a floor, after which this is Chambolle and Pock's plain
/// method. The last entry is the level that [settles](crate::kernel::Step::settles) the dual point.
///
/// A warm run keeps one step throughout. With steps that fall and start again, a series of short runs does not converge.
pub(super) fn tgv_schedule(iterations: usize, inverse_spacing: &[f64], is_warm: bool) -> Vec<StepSizes> {
    let (mut tau, least_tau): (f64, f64) = if is_warm { (0.5, 0.5) } else { (1.0, 0.1) };
    let (lipschitz, share) = (lipschitz(inverse_spacing), f64::from(V_STEP_SHARE));
    let squared_norm = lipschitz + share / 2.0 + (share * lipschitz + share * share / 4.0).sqrt();
    let next = |_| {
        let theta = (1.0 + tau).sqrt().recip().max(least_tau / tau);
        let now = [(tau * squared_norm).recip(), tau / (1.0 + tau), theta, tau * share];
        let [sigma, b, extrapolation, v_step] = now.map(|size| size as f32);
        tau *= theta;
        StepSizes { sigma, b, theta: extrapolation, v_step }
    };
    (0..iterations).map(next).chain([StepSizes::IDLE]).collect()
}

/// As [`tgv_schedule`], but `u` stays as it is, so that `v` approaches the slope at which the regulariser is least. The
/// weight should be about the mean slope.
#[cfg(feature = "cli")]
pub(super) fn slope_schedule(iterations: usize, inverse_spacing: &[f64]) -> Vec<StepSizes> {
    let squared_norm = 1.0 + lipschitz(inverse_spacing) / f64::from(V_STEP_SHARE);
    let at = |k: usize| {
        let v_step = 0.3 / (1.0 + k as f64 / 20.0);
        StepSizes { sigma: (v_step * squared_norm).recip() as f32, b: 0.0, theta: 1.0, v_step: v_step as f32 }
    };
    (0..iterations).map(at).chain([StepSizes::IDLE]).collect()
}

impl Method {
    /// `weight` is in the data's units. `inverse_spacing` has an entry for each axis that counts.
    pub(super) fn schedule(self, iterations: usize, weight: f64, inverse_spacing: &[f64]) -> Vec<StepSizes> {
        let step_sizes = |sigma: f64, b: f64, theta: f64| StepSizes {
            sigma: sigma.min(MAX_SIGMA) as f32,
            b: b as f32,
            theta: theta as f32,
            v_step: 0.0,
        };
        let steps = 0..self.steps(iterations);
        let lipschitz = lipschitz(inverse_spacing);
        match self {
            Self::Accelerated => {
                let (mut tau, mut sigma) = (1.0_f64, lipschitz.recip());
                let next = |_| {
                    let theta = (1.0 + tau).sqrt().recip();
                    let now = step_sizes(sigma, tau / (1.0 + tau), theta);
                    (tau, sigma) = (tau * theta, sigma / theta);
                    now
                };
                steps.map(next).collect()
            }
            Self::Tigre => {
                let at = |k: f64| {
                    step_sizes(weight * (0.3 + 0.02 * k), (1.0 / 6.0 - 5.0 / (16.0 + k)) / (0.32 + 0.02 * k), 0.0)
                };
                steps.map(|k| at(k as f64)).collect()
            }
            // `b·σ·L` rises towards 4, the limit of stability. A larger σ would ruin warm starts.
            Self::Ramp => steps.map(|k| step_sizes((k + 2) as f64 / lipschitz, 4.0 / (k + 5) as f64, 0.0)).collect(),
        }
    }

    pub(super) fn default_iterations(self) -> usize {
        if self == Self::Ramp { 25 } else { 50 }
    }

    /// Whether it keeps `ū` beside `u`. TIGRE's has no need to, but its checkpoints hold that field.
    pub(super) fn extrapolates(self) -> bool {
        self != Self::Ramp
    }

    /// TIGRE starts with a primal step that changes nothing, so its count is one more than ours.
    pub(super) fn steps(self, iterations: usize) -> usize {
        iterations - usize::from(self == Self::Tigre)
    }
}

/// Prints and parses each variant by its name, in any letter case.
macro_rules! named {
    ($type:ty, $what:literal, $($variant:ident $name:literal),+) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $name,)+
                })
            }
        }

        impl FromStr for $type {
            type Err = crate::Error;

            fn from_str(text: &str) -> Result<Self> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(err!(InvalidArgument, "`{text}` is not a {}; use {}", $what, [$($name),+].join(" or "))),
                }
            }
        }
    };
}

named!(Method, "method", Accelerated "accelerated", Ramp "ramp", Tigre "tigre");
named!(Norm, "norm", Isotropic "isotropic", Anisotropic "anisotropic");
named!(Model, "model", Tv "tv", Tgv "tgv", Auto "auto");
named!(Noise, "kind of noise", Gaussian "gaussian", Poisson "poisson");
named!(Nan, "way to treat NaNs", Error "error", Keep "keep");
