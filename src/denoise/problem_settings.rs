//! The one description of the problem: every setting that changes the result.
//!
//! Each row of the table becomes a method of the builder, a flag, a keyword that Python accepts, and a
//! key in the records of checkpoints and parts. A record that lacks a key has that setting's default,
//! so a new setting's default must give the result that there was without it.

use super::{
    convert::Scale,
    method::{Method, Nan, Norm},
    setting_table::setting_table,
};
use crate::{
    DType,
    error::{Error, Result, ensure},
    kernel::{Flags, Pointwise},
    volume::Axes,
};

/// The schedule is kept in memory, and `f32` gains nothing from more.
pub(crate) const MAX_ITERATIONS: usize = 1_000_000;

setting_table! {
    /// The weight `w` in `½‖u − f‖² + w·TV(u)`, in the data's own units. Zero copies the data
    /// exactly. By default each run [chooses its own](crate::Denoiser::choose_weight).
    weight: Option<f64> = None,
    builder: |weight: f64| Some(weight),
    flag: "weight" "W|auto" default "auto",
    help: "The strength, in the data's own units, or auto to choose it from the noise; 0 copies";

    /// From 1 to a million; 50 by default, or 25 with [`Method::Ramp`]. Strong weights need more.
    iterations: Option<usize> = None,
    builder: |iterations: usize| Some(iterations),
    flag: "iterations" "N",
    help: "More come closer to the exact solution, and strong weights need more [default: 50, or 25 with ramp]";

    /// In place of a number of iterations: run until the certified bound on the RMS error is at most
    /// this, in the data's units. The count that is found does not depend on the budgets.
    ///
    /// No state the size of the volume is kept. The run starts again with a larger count, estimated
    /// from the bounds so far, so it reads the source and writes the sink a few times.
    tolerance: Option<f64> = None,
    builder: |rms: f64| Some(rms),
    flag: "tolerance" "RMS",
    help: "Instead, iterate until the certified RMS distance to the exact solution is at most this";

    /// [`Method::Accelerated`] by default. [`Method::Ramp`] is about twice as fast.
    method: Method = Method::Accelerated,
    builder: |method: Method| method,
    flag: "method" "accelerated|ramp|tigre" default "accelerated",
    help: "The step sizes: accelerated; ramp, which is about twice as fast; or tigre to repeat TIGRE's results \
        with weight 1/lambda";

    /// [`Norm::Isotropic`] by default.
    norm: Norm = Norm::Isotropic,
    builder: |norm: Norm| norm,
    flag: "norm" "isotropic|anisotropic" default "isotropic",
    help: "isotropic, or anisotropic to favour edges along the axes";

    /// Whether a NaN marks a voxel outside the image, which stays NaN and pulls on no neighbour. By
    /// default a NaN is an error.
    keep_nan: Nan = Nan::Error,
    builder: |keep: bool| if keep { Nan::Keep } else { Nan::Error },
    flag: "nan" "error|keep" default "error",
    help: "What a NaN is: an error, or with keep a voxel outside the image, which stays NaN";

    /// The voxel's size along each spatial axis, slowest first. Only the ratios matter.
    spacing: Option<Vec<f64>> = None,
    builder: |spacing: &[f64]| Some(spacing.into()),
    flag: "spacing" "Z,Y,X",
    help: "The voxel's size along each spatial axis, slowest first [default: the file's, or cubes]";

    /// A lower bound on the result, as a constraint of the problem. There is none by default.
    min: f64 = f64::NEG_INFINITY,
    builder: |min: f64| min,
    flag: "min" "A",
    help: "Keep the result at or above this";

    /// An upper bound on the result, as a constraint of the problem. There is none by default.
    max: f64 = f64::INFINITY,
    builder: |max: f64| max,
    flag: "max" "B",
    help: "Keep the result at or below this";

    /// A letter of `TZCYX` for each axis, slowest first. Each time point (`T`) and channel (`C`)
    /// is denoised by itself. By default up to three axes are all spatial.
    axes: Option<String> = None,
    builder: |axes: &str| Some(axes.into()),
    flag: "axes" "TZCYX",
    help: "A letter of TZCYX for each axis, slowest first; each T and C is denoised by itself \
        [default: the file's, or ZYX]";
}

impl ProblemSettings {
    /// The count that was set, or else the method's default.
    pub fn iterations(&self) -> usize {
        self.iterations.unwrap_or(self.method.default_iterations())
    }

    pub fn keeps_nan(&self) -> bool {
        self.keep_nan == Nan::Keep
    }

    /// The axes that were set, if they suit the shape, or else what unlabelled axes are taken to be.
    pub fn axes_for(&self, shape: &[usize]) -> Result<Axes> {
        Axes::resolve(self.parsed_axes()?.as_ref(), shape)
    }

    pub fn parsed_axes(&self) -> Result<Option<Axes>> {
        self.axes.as_deref().map(str::parse).transpose().map_err(|error: Error| error.in_setting("axes"))
    }

    /// The checks that need no data.
    pub(super) fn check(&self) -> Result<()> {
        if let Some(weight) = self.weight {
            let usable = weight >= 0.0 && weight.is_finite();
            ensure!(
                usable,
                InvalidArgument,
                setting = weight,
                "the weight must be zero or positive, and finite, not {weight}"
            );
        }
        if let Some(rms) = self.tolerance {
            ensure!(
                rms > 0.0 && rms.is_finite(),
                InvalidArgument,
                setting = tolerance,
                "the tolerance must be positive and finite, not {rms}"
            );
            ensure!(
                self.iterations.is_none(),
                InvalidArgument,
                setting = tolerance,
                "give the iterations or a tolerance, not both"
            );
        }
        let iterations = self.iterations();
        ensure!(
            (1..=MAX_ITERATIONS).contains(&iterations),
            InvalidArgument,
            setting = iterations,
            "the iterations must number from 1 to {MAX_ITERATIONS}, not {iterations}"
        );
        let Self { min, max, .. } = *self;
        ensure!(
            min <= max && min < f64::INFINITY && max > f64::NEG_INFINITY,
            InvalidArgument,
            [min, max],
            "no number lies between the bounds {min} and {max}"
        );
        if let Some(spacing) = &self.spacing {
            let positive = spacing.iter().all(|&h| h > 0.0 && h.is_finite());
            ensure!(
                positive,
                InvalidArgument,
                setting = spacing,
                "each spacing must be positive and finite, unlike {spacing:?}"
            );
        }
        if self.method == Method::Tigre && iterations < 30 && self.weight != Some(0.0) {
            log::warn!(
                "with {iterations} iterations the tigre method is worse than no denoising; use 30 or more, or the \
                 default method"
            );
        }
        self.parsed_axes().map(drop)
    }

    /// What the kernels are told, for an input of this type. `weight` is the one that the run uses.
    pub(super) fn pointwise(&self, weight: f64, scale: Scale, inverse_spacing: [f32; 3], input: DType) -> Pointwise {
        let bound =
            |bound: f64| (scale.apply_to_sample(bound) as f32).clamp(-Pointwise::UNBOUNDED, Pointwise::UNBOUNDED);
        Pointwise {
            inverse_spacing,
            weight: scale.apply(weight) as f32,
            lower: bound(self.min),
            upper: bound(self.max),
            flags: Flags::NONE
                .with(Flags::ANISOTROPIC, self.norm == Norm::Anisotropic)
                .with(Flags::MASKED, self.keeps_nan() && input.family() == 'f'),
        }
    }
}

/// As a map from each flag to its value as text.
#[cfg(feature = "files")]
impl serde::Serialize for ProblemSettings {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let resolved = Self { iterations: Some(self.iterations()), ..self.clone() };
        serializer.collect_map(SETTINGS.iter().map(|setting| (format!("--{}", setting.flag), setting.text(&resolved))))
    }
}
