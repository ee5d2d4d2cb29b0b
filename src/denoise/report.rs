//! A run's progress, and its final report.

use std::{
    ops::{ControlFlow, Range},
    time::Duration,
};

use super::{
    Method, Model, Noise, Plan, certificate::Accuracy, journal::RunParameters, problem_settings::ProblemSettings,
};
use crate::error::{Result, ensure};

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub(super) done: f64,
    pub(super) total: f64,
}

impl Progress {
    /// The share of the work that is done, from 0 to 1. It steps back if a device is lost.
    pub fn fraction(&self) -> f64 {
        (self.done / self.total).clamp(0.0, 1.0)
    }

    /// This progress, of a piece of work that takes up `share` of `total`.
    pub(super) fn within(self, share: Range<f64>, total: f64) -> Self {
        Self { done: share.start + (share.end - share.start) * self.fraction(), total }
    }

    pub(super) fn tell(self, observer: &mut Observer<'_>) -> Result<()> {
        ensure!(observer(self) == ControlFlow::Continue(()), Cancelled, "the run was cancelled");
        Ok(())
    }
}

/// The account of a finished run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The weight that was used, for the first channel.
    pub weight: f64,
    /// The weight of each of the source's channels.
    pub weights: Vec<f64>,
    /// The model that was used, which is never [`Model::Auto`].
    pub model: Model,
    /// Its [ratio](crate::DenoiserBuilder::tgv_ratio), if that is TGV.
    pub tgv_ratio: Option<f64>,
    /// The noise that was assumed.
    pub noise: Noise,
    /// For shot noise, the numbers of the [camera](crate::DenoiserBuilder::camera). Otherwise it is empty.
    pub camera: Vec<f64>,
    /// The step sizes that were used.
    pub method: Method,
    /// The iterations that were run; zero if there was nothing to smooth.
    pub iterations: usize,
    /// A certified upper bound on the RMS distance to the exact solution, in the data's units,
    /// before any rounding to the output's type. It is typically three times the true distance, and with
    /// TGV 10 to 100 times.
    pub rms_error_bound: f64,
    /// The same for the samples that were written: it includes rounding and saturating to the output's type.
    /// Both bounds are on the solver's error, and say nothing of how well the weight suits the image.
    pub rms_output_error_bound: f64,
    /// The RMS difference between the result and the input. With shot noise it is an estimate, from the change in
    /// the transformed units.
    pub rms_change: f64,
    /// Whether `rms_error_bound` is at most a tenth of the change, or the input is constant and so needs no change.
    /// Meeting a tolerance does not make it true. With shot noise both are taken in the transformed units.
    pub converged: bool,
    /// The [ids](crate::DeviceInfo::id) of the devices that saw the run to its end.
    pub devices: Vec<String>,
    /// The [kernel](crate::DenoiserBuilder::kernel) that each of them ran, which on the CPU is
    /// `wavefront`. It is empty if there was nothing to smooth.
    pub kernels: Vec<String>,
    /// The most that the solver's buffers took on any one device.
    pub peak_device_bytes: u64,
    /// From the call to its return.
    pub elapsed: Duration,
    /// Where that time went.
    pub stage_seconds: StageSeconds,
    /// How the work was cut.
    pub plan: Plan,
    /// The settings that repeat the run, with nothing left to choose.
    #[cfg_attr(not(feature = "files"), allow(dead_code, reason = "only files record them"))]
    pub(crate) settings: ProblemSettings,
}

/// The seconds that each stage of a run was busy. The stages work at the same time, so the slowest
/// sets the pace. Choosing the weight, timing the kernels and allocating belong to none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StageSeconds {
    /// Reading the source, and converting its samples for the device.
    pub read: f64,
    /// Uploads, kernels and downloads. Work that ends while the host is busy elsewhere goes
    /// uncounted, so unless this stage is the slowest, it is a lower bound.
    pub device: f64,
    /// Converting the results, and writing the sink.
    pub write: f64,
}

impl StageSeconds {
    /// The stage that limited the run: `read`, `device` or `write`. There is none if there was
    /// nothing to smooth.
    pub fn slowest(&self) -> Option<&'static str> {
        let stages = [("read", self.read), ("device", self.device), ("write", self.write)];
        stages.into_iter().filter(|stage| stage.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name)
    }

    pub(super) fn combine(&mut self, other: Self, each: fn(f64, f64) -> f64) {
        *self = Self {
            read: each(self.read, other.read),
            device: each(self.device, other.device),
            write: each(self.write, other.write),
        };
    }
}

impl Report {
    /// For a result that took no device and no time, such as one that an earlier run finished.
    pub(crate) fn of_result(
        given: &ProblemSettings,
        channels: usize,
        parameters: &RunParameters,
        accuracy: &Accuracy,
        plan: Plan,
    ) -> Self {
        let settings = given.with_choice(&parameters.choice, parameters.iterations);
        Self {
            weight: parameters.choice.weight(0),
            weights: (0..channels).map(|channel| parameters.choice.weight(channel)).collect(),
            model: settings.model,
            tgv_ratio: settings.tgv_ratio,
            noise: settings.noise.unwrap_or_default(),
            camera: settings.camera.clone().unwrap_or_default(),
            method: settings.method(),
            settings,
            iterations: if plan.is_copy() { 0 } else { parameters.iterations },
            rms_error_bound: accuracy.rms_error_bound,
            rms_output_error_bound: accuracy.rms_output_error_bound,
            rms_change: accuracy.rms_change,
            converged: accuracy.converged,
            devices: Vec::new(),
            kernels: Vec::new(),
            peak_device_bytes: 0,
            elapsed: Duration::ZERO,
            stage_seconds: StageSeconds::default(),
            plan,
        }
    }

    #[cfg(feature = "cli")]
    pub(super) fn with_accuracy(self, accuracy: &Accuracy) -> Self {
        let &Accuracy { rms_error_bound, rms_output_error_bound, rms_change, converged, .. } = accuracy;
        Self { rms_error_bound, rms_output_error_bound, rms_change, converged, ..self }
    }
}

pub(super) type Observer<'a> = dyn FnMut(Progress) -> ControlFlow<()> + 'a;
