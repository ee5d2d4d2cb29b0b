//! The one description of the problem: every setting that changes the result.
//!
//! Each row of the table becomes a method of the builder, a flag, a keyword that Python accepts, and a
//! key in the records of checkpoints and parts. A record that lacks a key has that setting's default,
//! so a new setting's default must give the result that there was without it.

use super::{
    choice::Choice,
    method::{Method, Model, Nan, Noise, Norm},
    setting_table::setting_table,
    shot_noise::Camera,
};
use crate::{
    error::{Error, Result, ensure, err},
    volume::Axes,
};

/// The schedule is kept in memory, and `f32` gains nothing from more.
pub(crate) const MAX_ITERATIONS: usize = 1_000_000;

const TGV_ITERATIONS: usize = 300;
const TGV_RATIO: f64 = 2.0;

setting_table! {
    /// The weight `w` in `½‖u − f‖² + w·TV(u)`, in the data's own units. Zero copies the data
    /// exactly. By default each run [chooses one for each channel](crate::Denoiser::choose_weights).
    /// With [`Noise::Poisson`] its unit is the standard deviation of the noise.
    weight: Option<Vec<f64>> = None,
    builder: |weight: f64| Some(vec![weight]),
    flag: "weight" "W|auto" default "auto",
    help: "The strength, in the data's own units, or one for each channel as A,B,C; auto chooses from the noise, \
        and 0 copies";

    /// [`Model::Tv`] by default.
    model: Model = Model::Tv,
    builder: |model: Model| model,
    flag: "model" "tv|tgv|auto" default "tv",
    help: "tv for flat regions; tgv for smooth ones; or auto to choose the model, the noise, the weights and the \
        iterations from the data";

    /// The weight of TGV's second-order term, over that of its first. It is chosen with the weight, or else it is 2.
    tgv_ratio: Option<f64> = None,
    builder: |ratio: f64| Some(ratio),
    flag: "tgv-ratio" "R",
    help: "How much TGV resists bending; larger is more like TV [default: chosen with the weight, or else 2]";

    /// [`Noise::Gaussian`] by default, unless a [camera](Self::camera) is set or [`Model::Auto`] chooses.
    noise: Option<Noise> = None,
    builder: |noise: Noise| Some(noise),
    flag: "noise" "gaussian|poisson",
    help: "gaussian, or poisson for shot noise, with the weight in units of the noise [default: gaussian]";

    /// For shot noise: the gain, the offset and the RMS of the read noise, all in the data's units. Give three
    /// numbers for all channels, or three for each in turn. By default they are estimated for each channel.
    camera: Option<Vec<f64>> = None,
    builder: |numbers: &[f64]| Some(numbers.into()),
    flag: "camera" "GAIN,OFFSET,READ",
    help: "For shot noise: the value of one photon, of none, and the RMS read noise; three numbers, or three for \
        each channel [default: estimated]";

    /// Whether the channels, of which there may be four, share one norm and one weight, and so their edges. It
    /// suits colour, and harms channels that show different things.
    couple_channels: bool = false,
    builder: |couple: bool| couple,
    flag: "couple-channels" "",
    help: "Let up to four channels share their edges and one weight, as suits colour";

    /// From 1 to a million; 50 by default, 25 with [`Method::Ramp`] and 300 with [`Model::Tgv`]. Strong weights need more.
    iterations: Option<usize> = None,
    builder: |iterations: usize| Some(iterations),
    flag: "iterations" "N",
    help: "More come closer to the exact solution, and strong weights need more [default: 50; 25 with ramp; \
        300 with tgv]";

    /// In place of a number of iterations: run until the certified bound on the RMS error is at most
    /// this, in the data's units. The count that is found does not depend on the budgets.
    ///
    /// No state the size of the volume is kept. The run starts again with a larger count, estimated
    /// from the bounds so far, so it reads the source and writes the sink a few times.
    tolerance: Option<f64> = None,
    builder: |rms: f64| Some(rms),
    flag: "tolerance" "RMS",
    help: "Instead, iterate until the certified RMS distance to the exact solution is at most this";

    /// [`Method::Accelerated`] by default. [`Method::Ramp`] is about twice as fast, and is the default with shot
    /// noise, coupled channels and [`Model::Auto`]. TGV has only accelerated steps.
    method: Option<Method> = None,
    builder: |method: Method| Some(method),
    flag: "method" "accelerated|ramp|tigre",
    help: "The step sizes: accelerated; ramp, which is about twice as fast; or tigre to repeat TIGRE's results \
        with weight 1/lambda [default: accelerated; ramp with poisson, coupled channels or --model auto]";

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

    /// Voxels of exactly this value lie outside the image, like the padding around a CT scan's field of view. They
    /// keep it, and pull on no neighbour.
    fill: Option<f64> = None,
    builder: |value: f64| Some(value),
    flag: "fill" "VALUE",
    help: "Voxels of this value are padding, which stays as it is and affects nothing";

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
    /// The count that was set, or else the default. [`Model::Auto`] may choose another.
    pub fn iterations(&self) -> usize {
        self.iterations.unwrap_or(if self.may_be_tgv() { TGV_ITERATIONS } else { self.method().default_iterations() })
    }

    /// The method that total variation is solved with.
    pub fn method(&self) -> Method {
        let prefers_ramp = self.model == Model::Auto || self.couple_channels || self.noise() == Some(Noise::Poisson);
        self.method.unwrap_or(if prefers_ramp && self.model != Model::Tgv { Method::Ramp } else { Method::Accelerated })
    }

    /// `None` if it is to be chosen. A weight that is given is in the data's units unless shot noise is asked for.
    pub fn noise(&self) -> Option<Noise> {
        let is_open = self.model == Model::Auto && self.weight.is_none();
        self.noise.or(self.camera.as_ref().map(|_| Noise::Poisson)).or((!is_open).then_some(Noise::Gaussian))
    }

    pub fn may_be_tgv(&self) -> bool {
        let suits_tgv = !self.couple_channels && self.norm == Norm::Isotropic;
        self.model == Model::Tgv || (self.model == Model::Auto && suits_tgv)
    }

    /// What was given, with a stand-in for all else. It is the most demanding problem that a run can turn out to have.
    pub fn typical_choice(&self) -> Choice {
        let stand_in = (self.noise() != Some(Noise::Gaussian)).then_some([1.0, 0.0, 0.0].as_slice());
        Choice {
            tgv_ratio: self.may_be_tgv().then(|| self.tgv_ratio.unwrap_or(TGV_RATIO)),
            cameras: Camera::list(self.camera.as_deref().or(stand_in).unwrap_or_default()),
            weights: self.weight.clone().unwrap_or(vec![1.0]),
        }
    }

    /// The choice, if the settings leave nothing of it to the data.
    pub fn given_choice(&self) -> Option<Choice> {
        let choice = self.weight.as_ref().map(|_| self.typical_choice())?;
        if choice.largest_weight() == 0.0 {
            let tgv_ratio = choice.tgv_ratio.filter(|_| self.model == Model::Tgv);
            return Some(Choice { tgv_ratio, ..choice });
        }
        (self.model != Model::Auto && (self.camera.is_some() || choice.cameras.is_empty())).then_some(choice)
    }

    /// These settings with nothing left to choose, so that they repeat a run that made this choice.
    pub fn with_choice(&self, choice: &Choice, iterations: usize) -> Self {
        let (is_tgv, has_camera) = (choice.tgv_ratio.is_some(), !choice.cameras.is_empty());
        Self {
            weight: Some(choice.weights.clone()),
            model: if is_tgv { Model::Tgv } else { Model::Tv },
            tgv_ratio: choice.tgv_ratio,
            noise: Some(if has_camera { Noise::Poisson } else { Noise::Gaussian }),
            camera: has_camera.then(|| choice.cameras.iter().flat_map(|camera| camera.numbers()).collect()),
            iterations: self.tolerance.is_none().then_some(iterations),
            method: Some(if is_tgv { Method::Accelerated } else { self.method() }),
            ..self.clone()
        }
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
        self.check_weights()?;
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
        self.check_model()?;
        if self.method == Some(Method::Tigre) && iterations < 30 && self.typical_choice().largest_weight() > 0.0 {
            log::warn!(
                "with {iterations} iterations the tigre method is worse than no denoising; use 30 or more, or the \
                 default method"
            );
        }
        self.parsed_axes().map(drop)
    }

    pub(super) fn check_weights(&self) -> Result<()> {
        ensure!(
            self.weight.as_ref().is_none_or(|weights| !weights.is_empty()),
            InvalidArgument,
            setting = weight,
            "the list of weights is empty; give one weight, or one for each channel"
        );
        for &weight in self.weight.iter().flatten() {
            let usable = weight >= 0.0 && weight.is_finite();
            ensure!(
                usable,
                InvalidArgument,
                setting = weight,
                "the weight must be zero or positive, and finite, not {weight}"
            );
        }
        ensure!(
            !self.couple_channels
                || self.weight.as_ref().is_none_or(|weights| weights.iter().all(|&own| own == weights[0])),
            InvalidArgument,
            [weight],
            "coupled channels share one weight; give only one"
        );
        Ok(())
    }

    /// The model's own numbers, and the settings that exclude each other.
    fn check_model(&self) -> Result<()> {
        if let Some(ratio) = self.tgv_ratio {
            ensure!(
                (1e-6..=1e6).contains(&ratio),
                InvalidArgument,
                setting = tgv_ratio,
                "the TGV ratio must lie between 1e-6 and 1e6, not {ratio}; most data needs 0.1 to 6"
            );
            ensure!(
                self.model != Model::Tv,
                InvalidArgument,
                [model = "tgv"],
                "only TGV has a ratio; ask for that model"
            );
        }
        if let Some(numbers) = &self.camera {
            let are_usable = Camera::list(numbers).into_iter().all(Camera::is_usable);
            ensure!(
                !numbers.is_empty() && numbers.len().is_multiple_of(3) && are_usable,
                InvalidArgument,
                setting = camera,
                "a camera is three finite numbers: a positive gain, an offset, and a read noise of zero or more, \
                 unlike {numbers:?}"
            );
            ensure!(
                self.noise != Some(Noise::Gaussian),
                InvalidArgument,
                [noise = "poisson"],
                "Gaussian noise has no camera; leave that out, or ask for shot noise"
            );
        }
        if let Some(fill) = self.fill.filter(|fill| !fill.is_finite()) {
            return Err(err!(
                InvalidArgument,
                [keep_nan = "true"],
                "the fill value must be finite, not {fill}; NaNs have a setting of their own"
            ));
        }
        let (is_tgv, is_coupled) = (self.model == Model::Tgv, self.couple_channels);
        ensure!(
            !(is_tgv && is_coupled),
            InvalidArgument,
            [model, couple_channels],
            "only the tv model couples channels; leave one of the two out"
        );
        ensure!(
            self.norm == Norm::Isotropic || !(is_tgv || is_coupled),
            InvalidArgument,
            [norm],
            "TGV and coupled channels have only the isotropic norm; leave the norm out"
        );
        ensure!(
            !is_tgv || self.method() == Method::Accelerated,
            InvalidArgument,
            [method],
            "TGV has step sizes of its own, so the {} method does not apply; leave the method out",
            self.method()
        );
        ensure!(
            self.method != Some(Method::Tigre) || (self.model == Model::Tv && self.noise() == Some(Noise::Gaussian)),
            InvalidArgument,
            [method],
            "the tigre method is only for the tv model with Gaussian noise; leave the method out"
        );
        Ok(())
    }
}

/// As a map from each flag to its value as text.
#[cfg(feature = "files")]
impl serde::Serialize for ProblemSettings {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let iterations = if self.model == Model::Auto { self.iterations } else { Some(self.iterations()) };
        let resolved = Self { iterations, method: Some(self.method()), noise: self.noise(), ..self.clone() };
        serializer.collect_map(SETTINGS.iter().map(|setting| (format!("--{}", setting.flag), setting.text(&resolved))))
    }
}
