//! A denoiser's settings, and the checks that need no data.

use std::path::PathBuf;

use super::{Denoiser, Method};
use crate::{
    Device, Size,
    error::{Result, ensure, err},
    volume::Axes,
};

/// The schedule is kept in memory, and `f32` gains nothing from more.
const MAX_ITERATIONS: usize = 1_000_000;

/// Settings for a [`Denoiser`]. Only the weight is required.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DenoiserBuilder {
    weight: Option<f64>,
    iterations: Option<usize>,
    method: Method,
    spacing: Option<Vec<f64>>,
    min: Option<f64>,
    max: Option<f64>,
    axes: Option<String>,
    device_memory: Option<Size>,
    host_memory: Option<Size>,
    scratch: Option<PathBuf>,
}

/// The settings, checked.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub weight: f64,
    pub iterations: usize,
    pub method: Method,
    pub spacing: Option<Vec<f64>>,
    pub min: f64,
    pub max: f64,
    pub axes: Option<Axes>,
    pub device_memory: Option<Size>,
    pub host_memory: Option<Size>,
    pub scratch: PathBuf,
}

impl DenoiserBuilder {
    /// The weight `w` in `½‖u − f‖² + w·TV(u)`, in the data's own units. Two thirds of the noise's
    /// standard deviation is a good start. Zero copies the data exactly.
    pub fn weight(mut self, weight: f64) -> Self {
        self.weight = Some(weight);
        self
    }

    /// From 1 to a million; 50 by default. Strong weights need more.
    pub fn iterations(mut self, iterations: usize) -> Self {
        self.iterations = Some(iterations);
        self
    }

    /// [`Method::Accelerated`] by default.
    pub fn method(mut self, method: Method) -> Self {
        self.method = method;
        self
    }

    /// The voxel's size along each spatial axis, slowest first. Only the ratios matter.
    pub fn spacing(mut self, spacing: &[f64]) -> Self {
        self.spacing = Some(spacing.into());
        self
    }

    /// A lower bound on the result, as a constraint of the problem. There is none by default.
    pub fn min(mut self, min: f64) -> Self {
        self.min = Some(min);
        self
    }

    /// An upper bound on the result, as a constraint of the problem. There is none by default.
    pub fn max(mut self, max: f64) -> Self {
        self.max = Some(max);
        self
    }

    /// A letter of `TZCYX` for each axis, slowest first. Each time point (`T`) and channel (`C`)
    /// is denoised by itself. By default up to three axes are all spatial.
    pub fn axes(mut self, axes: &str) -> Self {
        self.axes = Some(axes.into());
        self
    }

    /// The most that the solver's buffers may take on each device, the CPU included. The default
    /// is `STILLVOX_DEVICE_MEMORY`, or else 80% of what the device has free.
    pub fn device_memory(mut self, budget: impl Into<Size>) -> Self {
        self.device_memory = Some(budget.into());
        self
    }

    /// The most that all buffers in host memory may take, which includes the solver's own unless
    /// the device is a discrete GPU. The default is [`memory::available_bytes`](crate::memory::available_bytes).
    pub fn host_memory(mut self, budget: impl Into<Size>) -> Self {
        self.host_memory = Some(budget.into());
        self
    }

    /// Where state that outgrows the host budget goes; the system's temporary folder by default.
    pub fn scratch(mut self, folder: impl Into<PathBuf>) -> Self {
        self.scratch = Some(folder.into());
        self
    }

    /// Makes a denoiser for one device. Nothing is allocated until it runs.
    ///
    /// # Errors
    ///
    /// If the weight is missing, or a setting is out of range.
    pub fn build(&self, device: &Device) -> Result<Denoiser> {
        self.build_on(std::slice::from_ref(device))
    }

    /// Makes a denoiser whose devices share the work, each taking more when it is free. Devices of
    /// one model give the bits of one alone; a mixture agrees with it to 1e-5 of the data's range.
    ///
    /// # Errors
    ///
    /// As for [`build`](Self::build), or if there is no device.
    pub fn build_on(&self, devices: &[Device]) -> Result<Denoiser> {
        ensure!(!devices.is_empty(), InvalidArgument, "a denoiser needs at least one device");
        Denoiser::new(self.check()?, devices)
    }

    fn check(&self) -> Result<Settings> {
        let weight = self.weight.ok_or_else(|| {
            err!(InvalidArgument, "a weight is required; try two thirds of the noise's standard deviation")
        })?;
        ensure!(
            weight >= 0.0 && weight.is_finite(),
            InvalidArgument,
            "the weight must be zero or positive, and finite, not {weight}"
        );
        let iterations = self.iterations.unwrap_or(50);
        ensure!(
            (1..=MAX_ITERATIONS).contains(&iterations),
            InvalidArgument,
            "the iterations must number from 1 to {MAX_ITERATIONS}, not {iterations}"
        );
        let (min, max) = (self.min.unwrap_or(f64::NEG_INFINITY), self.max.unwrap_or(f64::INFINITY));
        ensure!(
            min <= max && min < f64::INFINITY && max > f64::NEG_INFINITY,
            InvalidArgument,
            "no number lies between the bounds {min} and {max} (--min, --max)"
        );
        if let Some(spacing) = &self.spacing {
            let positive = spacing.iter().all(|&h| h > 0.0 && h.is_finite());
            ensure!(positive, InvalidArgument, "each spacing must be positive and finite, unlike {spacing:?}");
        }
        if self.method == Method::Tigre && iterations < 30 && weight > 0.0 {
            log::warn!(
                "with {iterations} iterations the tigre method is worse than no denoising; use 30 or more, or the default method"
            );
        }
        Ok(Settings {
            weight,
            iterations,
            method: self.method,
            spacing: self.spacing.clone(),
            min,
            max,
            axes: self.axes.as_deref().map(str::parse).transpose()?,
            device_memory: Size::or_env(self.device_memory, "STILLVOX_DEVICE_MEMORY")?,
            host_memory: self.host_memory,
            scratch: self.scratch.clone().unwrap_or_else(std::env::temp_dir),
        })
    }
}
