//! Total-variation denoising. `docs/architecture.md` explains how the parts fit.

mod builder;
mod certificate;
mod convert;
mod copy;
mod copy_threads;
mod crew;
mod io_queue;
mod journal;
mod method;
mod overrides;
mod pass;
mod piece;
mod plan;
mod problem;
mod read;
mod report;
mod run;
mod solve;
mod spill;
mod steps;
mod sweep;
#[cfg(test)]
mod tests;
mod tolerance;
pub(crate) mod tuning;
mod weight;
mod workspace;
mod write;

use std::{fmt, ops::ControlFlow, sync::Mutex};

use ndarray::{Array, ArrayView, Dimension};

use self::{
    builder::Settings,
    crew::Crew,
    problem::{Order, Problem, wanted_region},
    spill::Warmth,
};
use crate::{
    DType, Device, Element, Sink, Source,
    error::{ErrorKind, Result, lock},
    kernel::InOut,
};

pub use builder::DenoiserBuilder;
pub use method::{Method, Norm};
pub use plan::Plan;
pub use report::{Progress, Report, StageSeconds};
#[cfg(feature = "cli")]
pub(crate) use {
    certificate::Certificate,
    journal::{Course, Journal},
    spill::Volume,
};

type Observer<'a> = dyn FnMut(Progress) -> ControlFlow<()> + 'a;

/// Denoises an array of one to three dimensions, of any layout, with the default settings.
///
/// `weight` is in the data's own units, or `None` to [choose it](Denoiser::choose_weight) from the
/// data. The device is the one that `STILLVOX_DEVICE` names, or else the best there is, and it
/// stays open for later calls. [`Denoiser`] has the other settings, and reports the error.
///
/// ```
/// let noisy = ndarray::array![[10_u8, 12, 90, 88], [12, 10, 88, 90]];
/// let clean = stillvox::denoise(noisy.view(), 4.0)?;
/// assert_eq!(clean, ndarray::array![[13, 13, 87, 87], [13, 13, 87, 87]]);
/// # Ok::<(), stillvox::Error>(())
/// ```
///
/// # Errors
///
/// If the weight is negative, the array is empty or holds a NaN or an infinity, or the device fails.
pub fn denoise<T: Element, D: Dimension>(
    mut noisy: ArrayView<'_, T, D>,
    weight: impl Into<Option<f64>>,
) -> Result<Array<T, D>> {
    static DEFAULT: Mutex<Option<Device>> = Mutex::new(None);
    let device = match &mut *lock(&DEFAULT) {
        Some(device) => device.clone(),
        unopened => unopened.insert(Device::options().open()?).clone(),
    };
    let mut clean = Array::from_elem(noisy.raw_dim(), T::zeroed());
    let settings = weight.into().into_iter().fold(Denoiser::builder(), DenoiserBuilder::weight);
    let outcome = settings.build(&device)?.run(&mut noisy, &mut clean.view_mut());
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::DeviceLost) {
        *lock(&DEFAULT) = None;
    }
    outcome.map(|_| clean)
}

/// Minimises `½‖u − f‖² + w·TV(u)` for volumes of any size, within fixed memory budgets.
///
/// On one device the result has the same bits whatever the budgets and the number of threads. A
/// denoiser keeps its buffers, so further runs on volumes of the same shape allocate nothing.
///
/// ```
/// use ndarray::Array3;
/// use stillvox::{Denoiser, Device};
///
/// let noisy = Array3::from_shape_fn((20, 30, 40), |(z, y, x)| ((z + y + x) % 2 * 10) as u16);
/// let mut clean = Array3::<f32>::zeros(noisy.dim());
///
/// let device = Device::open("auto")?;
/// let mut denoiser = Denoiser::builder().weight(5.0).iterations(200).device_memory(4 << 20).build(&device)?;
/// let report = denoiser.run(&mut noisy.view(), &mut clean.view_mut())?;
///
/// assert!(report.rms_error_bound < 0.2 && report.peak_device_bytes <= 4 << 20);
/// assert!((clean[[10, 10, 10]] - 5.0).abs() < 0.1);
/// # Ok::<(), stillvox::Error>(())
/// ```
pub struct Denoiser {
    settings: Settings,
    crew: Crew,
    warmth: Option<Warmth>,
    /// A loop over thousands of frames needs the advice to iterate more only once.
    has_warned: bool,
}

impl Denoiser {
    /// Starts on the settings.
    pub fn builder() -> DenoiserBuilder {
        DenoiserBuilder::default()
    }

    fn new(settings: Settings, devices: &[Device]) -> Result<Self> {
        Ok(Self { crew: Crew::new(&settings, devices)?, settings, warmth: None, has_warned: false })
    }

    /// How a run from a source of type `input` to a sink of type `output` would be cut. It
    /// allocates nothing. With a tolerance, it is the plan for the default iterations. On a GPU whose
    /// [kernels](DenoiserBuilder::kernel) have yet to be timed, it is the plain one's.
    ///
    /// # Errors
    ///
    /// If the settings do not suit the shape, or a budget is too small.
    pub fn plan(&self, shape: &[usize], input: DType, output: DType) -> Result<Plan> {
        self.plan_for(&self.typical_problem(shape, InOut { input, output })?, InOut { input, output })
    }

    fn typical_problem(&self, shape: &[usize], dtypes: InOut<DType>) -> Result<Problem> {
        let (weight, iterations) = (self.settings.weight.unwrap_or(1.0), self.settings.iterations);
        let order = Order { weight, iterations, region: wanted_region(&self.settings, shape)?, dtypes, warm: false };
        Problem::new(&self.settings, shape, &order)
    }

    /// The weight that a run on `source` uses: the one that was set, or else one that suits the
    /// noise. That is judged from a fixed sample of blocks of the whole source, so it is quick at
    /// any size, and the same for every device, budget and region.
    ///
    /// # Errors
    ///
    /// If the settings do not suit the source, or reading it fails.
    pub fn choose_weight(&self, source: &mut dyn Source) -> Result<f64> {
        if let Some(weight) = self.settings.weight {
            return Ok(weight);
        }
        self.typical_problem(source.shape(), InOut::both(source.dtype()))?;
        weight::choose(&self.settings, self.crew.host_budget, source)
    }

    /// Leaves out the advice to iterate more, for a run that is only a trial.
    pub(crate) fn hush(&mut self) -> &mut Self {
        self.has_warned = true;
        self
    }

    /// Forgets what a [warm start](DenoiserBuilder::warm_start) has kept, so that the next run is cold.
    pub fn reset(&mut self) {
        self.warmth = None;
    }

    /// Denoises `source` into `sink`, which must have its shape, or else the region's.
    ///
    /// # Errors
    ///
    /// As for [`plan`](Self::plan); if the source holds a NaN or an infinity, with the index of the
    /// first; or if the source, the sink or every device fails. The sink is then partly written.
    pub fn run(&mut self, source: &mut dyn Source, sink: &mut dyn Sink) -> Result<Report> {
        self.run_with_progress(source, sink, |_| ControlFlow::Continue(()))
    }

    /// As [`run`](Self::run), calling `observer` on this thread as work completes. It cancels the
    /// run by returning [`ControlFlow::Break`].
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run), and [`ErrorKind::Cancelled`]. The denoiser remains usable.
    pub fn run_with_progress(
        &mut self,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        mut observer: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report> {
        self.resume(source, sink, &mut (), &mut observer)
    }

    /// As [`run_with_progress`](Self::run_with_progress), for a browser, where nothing may block. It
    /// exists on wasm32 alone. Dropping the future cancels the run.
    ///
    /// It yields while the GPU works. Choosing the weight, and a run on the CPU, keep the thread.
    ///
    /// # Errors
    ///
    /// As for [`run_with_progress`](Self::run_with_progress). A browser tells of too little GPU
    /// memory only afterwards, so that is [`ErrorKind::DeviceLost`].
    #[cfg(any(target_family = "wasm", doc))]
    pub async fn run_async(
        &mut self,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        mut observer: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<Report> {
        self.carry_out(source, sink, &mut (), &mut observer).await
    }
}

/// What a run from file to file needs to know.
#[cfg(feature = "cli")]
impl Denoiser {
    /// The part of a source that a run may read, but for choosing the weight.
    pub(crate) fn reach(&self, shape: &[usize]) -> Result<crate::volume::Region> {
        match self.settings.tolerance {
            Some(_) => Ok(crate::volume::whole(shape)),
            None => Ok(self.typical_problem(shape, InOut::both(DType::F32))?.reach),
        }
    }

    pub(crate) fn has_tolerance(&self) -> bool {
        self.settings.tolerance.is_some()
    }

    /// Every setting that has a say in the result, but for the region, by its flag. Checkpoints
    /// hold these, so their wording is part of that format.
    pub(crate) fn parameters(&self) -> Vec<(&'static str, String)> {
        let Settings { weight, iterations, tolerance, method, norm, keep_nan, spacing, min, max, axes, .. } =
            &self.settings;
        let number = |value: &f64| format!("{value:?}");
        vec![
            ("--weight", weight.as_ref().map_or("auto".into(), number)),
            ("--tolerance", tolerance.as_ref().map_or("none".into(), number)),
            ("--iterations", iterations.to_string()),
            ("--method", method.to_string()),
            ("--norm", norm.to_string()),
            ("--nan", if *keep_nan { "keep" } else { "error" }.into()),
            ("--axes", axes.as_ref().map_or("none".into(), ToString::to_string)),
            (
                "--spacing",
                spacing.as_ref().map_or("none".into(), |all| all.iter().map(number).collect::<Vec<_>>().join(",")),
            ),
            ("--min", number(min)),
            ("--max", number(max)),
        ]
    }

    /// Settles the kernels, so that [`plan`](Self::plan) gives the plan that a run will have.
    pub(crate) fn tune(&self, shape: &[usize], dtypes: InOut<DType>) -> Result<()> {
        let problem = self.typical_problem(shape, dtypes)?;
        if !problem.is_copy {
            self.crew.plan(&self.task(&problem, dtypes), true)?;
        }
        Ok(())
    }

    /// Names what does the arithmetic. Runs that agree in this agree in every bit.
    pub(crate) fn kernels(&self) -> String {
        let name = |crew::Member { device, .. }: &crew::Member| {
            let (info, kernel) = (device.info(), self.crew.preference.arithmetic(device));
            format!("{} on {} (as the {kernel} kernel)", info.backend(), info.name())
        };
        let names: std::collections::BTreeSet<String> = self.crew.members.iter().map(name).collect();
        format!("stillvox {}, {}", env!("CARGO_PKG_VERSION"), Vec::from_iter(names).join(" and "))
    }
}

impl fmt::Debug for Denoiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denoiser").field("settings", &self.settings).finish_non_exhaustive()
    }
}
