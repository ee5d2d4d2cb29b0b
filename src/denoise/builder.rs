//! A denoiser's settings, and the checks that need no data.

use std::{ops::Range, path::PathBuf};

use super::{
    Method, Model, Noise, Norm,
    method::Nan,
    overrides::Overrides,
    problem_settings::{ProblemSettings, builder_methods},
};
use crate::{
    Size,
    backend::IN_BROWSER,
    error::{Result, ensure},
    kernel::GpuKernel,
    volume::Region,
};

/// Settings for a [`Denoiser`](crate::Denoiser). Each has a default.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DenoiserBuilder {
    pub(crate) problem: ProblemSettings,
    warm_start: bool,
    pub(crate) region: Option<Region>,
    device_memory: Option<Size>,
    pub(crate) host_memory: Option<Size>,
    pub(crate) scratch: Option<PathBuf>,
    kernel: Option<String>,
    pub(crate) offset: Option<f64>,
    pub(crate) avoids_scratch: bool,
    pub(crate) is_inner_step: bool,
}

/// The settings, checked.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub problem: ProblemSettings,
    pub warm_start: bool,
    pub region: Option<Region>,
    pub device_memory: Option<Size>,
    pub host_memory: Option<Size>,
    pub scratch: PathBuf,
    /// With `None`, the kernels are timed and the fastest is used.
    pub kernel: Option<GpuKernel>,
    pub overrides: Overrides,
    /// The offset of a larger array that the source is a block of. With `None`, it is the source's own.
    pub offset: Option<f64>,
    /// Whether the state between passes must stay in memory, since the scratch folder has no room for it.
    pub avoids_scratch: bool,
    /// Whether the runs are the steps of another solver. They are then [only queued](super::queued) where that is
    /// possible, and nobody is advised to iterate more.
    pub is_inner_step: bool,
}

impl DenoiserBuilder {
    builder_methods!();

    /// In place of one [`weight`](Self::weight): one for each channel of the source, in order.
    pub fn weights(mut self, weights: &[f64]) -> Self {
        self.problem.weight = Some(weights.into());
        self
    }

    /// Whether each run starts from the dual field that the last one of the same shape ended with.
    /// Where the inputs are alike, as in an iterative reconstruction, it needs fewer iterations.
    /// The field takes 24 bytes a voxel, or 96 with TGV. It stays on a GPU whose budget has room for it. Otherwise it is
    /// kept on the host, or in a scratch file if it is over half the host budget.
    pub fn warm_start(mut self, warm: bool) -> Self {
        self.warm_start = warm;
        self
    }

    /// Denoises only this box, a range for each axis, into a sink of the box's shape. The result is
    /// identical to the same crop of a full run, and only the box and a halo around it are read. The
    /// report's bound is then only an estimate, since the proof needs the whole volume.
    pub fn region(mut self, region: &[Range<usize>]) -> Self {
        self.region = Some(region.into());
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
    /// only its own, and TGV and coupled channels have only `plain`.
    /// The default is `STILLVOX_KERNEL`, or else `auto`: the first large job times
    /// them, and the winner is remembered in the user's cache folder, or `STILLVOX_CACHE_DIR`.
    pub fn kernel(mut self, name: &str) -> Self {
        self.kernel = Some(name.into());
        self
    }

    pub(super) fn check(&self) -> Result<Settings> {
        self.problem.check()?;
        ensure!(
            !self.warm_start || self.region.is_none(),
            InvalidArgument,
            setting = warm_start,
            "a warm start needs the whole dual field, which a region does not make; crop the source instead"
        );
        let pin = |name: &str| match name.trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(None),
            _ => name.parse::<GpuKernel>().map(Some),
        };
        let kernel = match &self.kernel {
            Some(name) => pin(name)?,
            None => pin(&std::env::var("STILLVOX_KERNEL").unwrap_or_default())
                .map_err(|error| error.about("STILLVOX_KERNEL"))?,
        };
        Ok(Settings {
            kernel,
            offset: self.offset,
            avoids_scratch: self.avoids_scratch,
            is_inner_step: self.is_inner_step,
            overrides: Overrides::from_env()?,
            problem: self.problem.clone(),
            warm_start: self.warm_start,
            region: self.region.clone(),
            device_memory: Size::or_env(self.device_memory, "STILLVOX_DEVICE_MEMORY")?,
            host_memory: self.host_memory,
            scratch: self.scratch.clone().unwrap_or_else(if IN_BROWSER { PathBuf::new } else { std::env::temp_dir }),
        })
    }
}
