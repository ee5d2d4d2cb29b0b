//! A denoiser's settings, and the checks that need no data.

use std::{ops::Range, path::PathBuf};

use super::{Denoiser, Method, Norm, overrides::Overrides};
use crate::{
    Device, Size,
    backend::IN_BROWSER,
    error::{Result, ensure},
    kernel::Scheme,
    volume::{Axes, Region},
};

/// The schedule is kept in memory, and `f32` gains nothing from more.
pub(super) const MAX_ITERATIONS: usize = 1_000_000;

/// Settings for a [`Denoiser`]. Each has a default.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DenoiserBuilder {
    weight: Option<f64>,
    iterations: Option<usize>,
    tolerance: Option<f64>,
    method: Method,
    norm: Norm,
    keep_nan: bool,
    warm_start: bool,
    region: Option<Region>,
    spacing: Option<Vec<f64>>,
    min: Option<f64>,
    max: Option<f64>,
    axes: Option<String>,
    device_memory: Option<Size>,
    host_memory: Option<Size>,
    scratch: Option<PathBuf>,
    kernel: Option<String>,
}

/// The settings, checked.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    /// `None` is automatic.
    pub weight: Option<f64>,
    pub iterations: usize,
    /// If there is one, it decides the iterations.
    pub tolerance: Option<f64>,
    pub method: Method,
    pub norm: Norm,
    pub keep_nan: bool,
    pub warm_start: bool,
    pub region: Option<Region>,
    pub spacing: Option<Vec<f64>>,
    pub min: f64,
    pub max: f64,
    pub axes: Option<Axes>,
    pub device_memory: Option<Size>,
    pub host_memory: Option<Size>,
    pub scratch: PathBuf,
    /// `None` leaves it to timing.
    pub kernel: Option<Scheme>,
    pub overrides: Overrides,
}

impl DenoiserBuilder {
    /// The weight `w` in `½‖u − f‖² + w·TV(u)`, in the data's own units. Zero copies the data
    /// exactly. By default each run [chooses its own](Denoiser::choose_weight).
    pub fn weight(mut self, weight: f64) -> Self {
        self.weight = Some(weight);
        self
    }

    /// From 1 to a million; 50 by default, or 25 with [`Method::Ramp`]. Strong weights need more.
    pub fn iterations(mut self, iterations: usize) -> Self {
        self.iterations = Some(iterations);
        self
    }

    /// In place of a number of iterations: run until the certified bound on the RMS error is at most
    /// this, in the data's units. The count that is found does not depend on the budgets.
    ///
    /// No state the size of the volume is kept. The run starts again with a larger count, foretold
    /// from the bounds so far, so it reads the source and writes the sink a few times.
    pub fn tolerance(mut self, rms: f64) -> Self {
        self.tolerance = Some(rms);
        self
    }

    /// [`Norm::Isotropic`] by default.
    pub fn norm(mut self, norm: Norm) -> Self {
        self.norm = norm;
        self
    }

    /// Whether a NaN marks a voxel outside the image, which stays NaN and pulls on no neighbour. By
    /// default a NaN is an error.
    pub fn keep_nan(mut self, keep: bool) -> Self {
        self.keep_nan = keep;
        self
    }

    /// Whether each run starts from the dual field that the last one of the same shape ended with.
    /// Where the inputs are alike, as in an iterative reconstruction, it needs fewer iterations.
    /// The field takes 24 bytes a voxel, in a scratch file if that is over half the host budget.
    pub fn warm_start(mut self, warm: bool) -> Self {
        self.warm_start = warm;
        self
    }

    /// Denoises only this box, a range for each axis, into a sink of the box's shape. Each sample
    /// gets the bits that a whole run would give it, and only the box and a halo are read. The
    /// report's bound is then the box's share of the whole volume's, and no proof by itself.
    pub fn region(mut self, region: &[Range<usize>]) -> Self {
        self.region = Some(region.into());
        self
    }

    /// [`Method::Accelerated`] by default. [`Method::Ramp`] is about twice as fast.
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

    /// Pins the kernel that GPUs iterate with: `plain`, `blocked` or `blocked-large`. The CPU has
    /// only its own. The default is `STILLVOX_KERNEL`, or else `auto`: the first large job times
    /// them, and the winner is remembered in the user's cache folder, or `STILLVOX_CACHE_DIR`.
    pub fn kernel(mut self, name: &str) -> Self {
        self.kernel = Some(name.into());
        self
    }

    /// Makes a denoiser for one device. Its buffers are not allocated until it runs.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or excludes another, or a GPU lacks the kernel that is pinned.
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
        ensure!(
            !IN_BROWSER || devices.len() == 1,
            InvalidArgument,
            "a browser has no threads for several devices; use one"
        );
        Denoiser::new(self.check()?, devices)
    }

    fn check(&self) -> Result<Settings> {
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
        ensure!(
            !self.warm_start || self.region.is_none(),
            InvalidArgument,
            setting = warm_start,
            "a warm start needs the whole dual field, which a region does not make; crop the source instead"
        );
        let iterations = self.iterations.unwrap_or(self.method.default_iterations());
        ensure!(
            (1..=MAX_ITERATIONS).contains(&iterations),
            InvalidArgument,
            setting = iterations,
            "the iterations must number from 1 to {MAX_ITERATIONS}, not {iterations}"
        );
        let (min, max) = (self.min.unwrap_or(f64::NEG_INFINITY), self.max.unwrap_or(f64::INFINITY));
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
                "with {iterations} iterations the tigre method is worse than no denoising; use 30 or more, or the default method"
            );
        }
        let pin = |name: &str| match name.trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(None),
            _ => name.parse::<Scheme>().map(Some),
        };
        let kernel = match &self.kernel {
            Some(name) => pin(name)?,
            None => pin(&std::env::var("STILLVOX_KERNEL").unwrap_or_default())
                .map_err(|error| error.about("STILLVOX_KERNEL"))?,
        };
        Ok(Settings {
            kernel,
            overrides: Overrides::from_env()?,
            weight: self.weight,
            iterations,
            tolerance: self.tolerance,
            norm: self.norm,
            keep_nan: self.keep_nan,
            warm_start: self.warm_start,
            region: self.region.clone(),
            method: self.method,
            spacing: self.spacing.clone(),
            min,
            max,
            axes: self.axes.as_deref().map(str::parse).transpose()?,
            device_memory: Size::or_env(self.device_memory, "STILLVOX_DEVICE_MEMORY")?,
            host_memory: self.host_memory,
            scratch: self.scratch.clone().unwrap_or_else(if IN_BROWSER { PathBuf::new } else { std::env::temp_dir }),
        })
    }
}
