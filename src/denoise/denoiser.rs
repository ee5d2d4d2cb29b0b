//! The public denoiser: it chooses the weight, has the solver do the work, and advises on the result.

use std::{
    fmt,
    ops::ControlFlow,
    sync::{Arc, LazyLock, Mutex},
};

use ndarray::{Array, ArrayView, Dimension};
use web_time::Instant;

use super::{
    advice::Advice,
    builder::DenoiserBuilder,
    journal::{Journal, RunParameters},
    offset,
    plan::Plan,
    problem::wanted_region,
    report::{Observer, Progress, Report},
    run::Destination,
    solve::{Outcome, Solver},
    weight::{self, Chosen},
};
use crate::{
    DType, Device, Element, Sink, Source,
    backend::{IN_BROWSER, block_on},
    error::{ErrorKind, Result, ensure, lock},
    kernel::InOut,
    volume::InPlace,
};

/// Denoises an array of one to three dimensions, of any layout, with the default settings.
///
/// `weight` is in the data's own units, or `None` to [choose it](Denoiser::choose_weight) from the
/// data. The device is the one that `STILLVOX_DEVICE` names, or else the best there is, and it
/// stays open for later calls. Each kind of warning is logged once in a process. [`Denoiser`] has the other
/// settings, and reports the error.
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
    static ADVICE: LazyLock<Arc<Advice>> = LazyLock::new(Arc::default);
    let device = match &mut *lock(&DEFAULT) {
        Some(device) => device.clone(),
        unopened => unopened.insert(Device::options().open()?).clone(),
    };
    let mut clean = Array::from_elem(noisy.raw_dim(), T::zeroed());
    let settings = weight.into().into_iter().fold(Denoiser::builder(), DenoiserBuilder::weight);
    let mut denoiser = Denoiser { advice: ADVICE.clone(), ..settings.build(&device)? };
    let outcome = denoiser.run(&mut noisy, &mut clean.view_mut());
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::DeviceLost) {
        *lock(&DEFAULT) = None;
    }
    outcome.map(|_| clean)
}

/// Minimises `½‖u − f‖² + w·TV(u)`, or another [`Model`](crate::Model), for volumes of any size, within fixed memory budgets.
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
    pub(super) solver: Solver,
    pub(super) advice: Arc<Advice>,
}

impl Denoiser {
    /// The default settings, to change and then build a denoiser from.
    pub fn builder() -> DenoiserBuilder {
        DenoiserBuilder::default()
    }

    /// How a run from a source of type `input` to a sink of type `output` would be cut. It
    /// allocates nothing. With a tolerance, it is the plan for the default iterations, and with
    /// [`Model::Auto`](crate::Model::Auto) the plan for TGV, which needs the most. On a GPU whose
    /// [kernels](DenoiserBuilder::kernel) have yet to be timed, it is the plain one's.
    ///
    /// # Errors
    ///
    /// If the settings do not suit the shape, or a budget is too small.
    pub fn plan(&self, shape: &[usize], input: DType, output: DType) -> Result<Plan> {
        let dtypes = InOut { input, output };
        self.solver.plan_for(&self.solver.typical_problem(shape, dtypes)?, dtypes, false)
    }

    /// The first of [`choose_weights`](Self::choose_weights), which is the only one unless there are several channels.
    ///
    /// # Errors
    ///
    /// As for that.
    pub fn choose_weight(&self, source: &mut dyn Source) -> Result<f64> {
        match &self.solver.settings.problem.weight {
            Some(weights) => Ok(weights[0]),
            None => Ok(self.choose(source)?.choice.weight(0)),
        }
    }

    /// The weight that a run on `source` uses for each channel: the one that was set, or else one that suits the
    /// channel's noise. That is judged from a fixed sample of blocks of the whole source, so it is quick at
    /// any size, and the same for every device, budget and region.
    ///
    /// # Errors
    ///
    /// If the settings do not suit the source, or reading it fails.
    pub fn choose_weights(&self, source: &mut dyn Source) -> Result<Vec<f64>> {
        let (problem, channels) = (&self.solver.settings.problem, self.solver.channels(source.shape())?.count());
        let choice = if problem.weight.is_some() { problem.typical_choice() } else { self.choose(source)?.choice };
        choice.check(channels)?;
        Ok((0..channels).map(|channel| choice.weight(channel)).collect())
    }

    /// What was given, and the rest from the data.
    fn choose(&self, source: &mut dyn Source) -> Result<Chosen> {
        let settings = &self.solver.settings;
        if let Some(choice) = settings.problem.given_choice() {
            return Ok(Chosen { choice, iterations: None, sees_shot_noise: false, changes_little: false });
        }
        self.solver.typical_problem(source.shape(), InOut::both(source.dtype()))?;
        let chosen = weight::choose(settings, self.solver.devices.spare_host_bytes(), source)?;
        self.advice.on_choice(&settings.problem, &chosen);
        Ok(chosen)
    }

    /// Changes the weight for the runs that follow. The buffers are kept, and so is a
    /// [warm start](DenoiserBuilder::warm_start), which is scaled to suit.
    ///
    /// # Errors
    ///
    /// If the weight is negative or not finite. The old one then stays.
    pub fn set_weight(&mut self, weight: f64) -> Result<()> {
        self.set_weights(&[weight])
    }

    /// As [`set_weight`](Self::set_weight), with one for each channel.
    ///
    /// # Errors
    ///
    /// As for that, and if coupled channels are given different weights.
    pub fn set_weights(&mut self, weights: &[f64]) -> Result<()> {
        let problem = &mut self.solver.settings.problem;
        let old = problem.weight.replace(weights.into());
        problem.check_weights().inspect_err(|_| problem.weight = old)
    }

    /// Forgets what a [warm start](DenoiserBuilder::warm_start) has kept, so that the next run is cold.
    pub fn reset(&mut self) {
        self.solver.warm_starts.clear();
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

    /// Denoises an [`ArrayViewMut`](ndarray::ArrayViewMut) or a [`DeviceArray`](crate::DeviceArray) into itself, with
    /// the bits that [`run`](Self::run) gives.
    ///
    /// That needs no copy if the [plan](Self::plan) has one tile and one pass on one device. Otherwise, and with a
    /// tolerance, the input first goes to a file in the [scratch](DenoiserBuilder::scratch) folder.
    ///
    /// ```
    /// use stillvox::{Denoiser, Device};
    ///
    /// let mut estimate = ndarray::array![0_f32, 10.0];
    /// let mut denoiser = Denoiser::builder().warm_start(true).build(&Device::open("auto")?)?;
    /// for weight in [1.0, 2.0] {
    ///     denoiser.set_weight(weight)?;
    ///     denoiser.run_in_place(&mut estimate.view_mut())?;
    /// }
    /// assert!((estimate[0] - 3.0).abs() < 0.05);
    /// # Ok::<(), stillvox::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run), after which the array may be partly denoised; or if it is any other kind of sink.
    pub fn run_in_place(&mut self, array: &mut dyn Sink) -> Result<Report> {
        Ok(self.run_on(None, array, &mut |_| ControlFlow::Continue(()))?.report)
    }

    /// In place, if there is no source.
    pub(super) fn run_on(
        &mut self,
        source: Option<&mut dyn Source>,
        sink: &mut dyn Sink,
        observer: &mut Observer<'_>,
    ) -> Result<Outcome> {
        if let Some(source) = source {
            return block_on(self.solve(source, (sink, Destination::Sink), &mut (), observer));
        }
        let array = Mutex::new(sink);
        let (mut source, mut sink) = (InPlace::new(&array), InPlace::new(&array));
        block_on(self.solve(&mut source, (&mut sink, Destination::InPlace), &mut (), observer))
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
        block_on(self.carry_out(source, sink, &mut (), &mut observer))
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

    /// As [`run_with_progress`](Self::run_with_progress), leaving out what the journal has as done.
    pub(crate) async fn carry_out(
        &mut self,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        Ok(self.solve(source, (sink, Destination::Sink), journal, observer).await?.report)
    }

    async fn solve(
        &mut self,
        source: &mut dyn Source,
        (sink, destination): (&mut dyn Sink, Destination),
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<Outcome> {
        let started = Instant::now();
        // A mistake should show before the weight is chosen, which takes a while.
        self.solver.check_endpoints(source, sink, destination)?;
        let parameters = self.settle_parameters(source, journal)?;
        let mut outcome = self.solver.run(parameters, source, (sink, destination), journal, observer).await?;
        if self.solver.log.is_empty() {
            self.advice.on_result(&self.solver.settings.problem, &outcome.report, &outcome.accuracy);
        }
        outcome.report.elapsed = started.elapsed();
        Ok(outcome)
    }

    /// The parameters that the journal has. If it has none, this chooses them and begins it.
    pub(crate) fn settle_parameters(
        &self,
        source: &mut dyn Source,
        journal: &mut dyn Journal,
    ) -> Result<RunParameters> {
        if let Some(parameters) = journal.parameters() {
            return Ok(parameters);
        }
        let parameters = self.choose_parameters(source)?;
        journal.begin(&parameters)?;
        Ok(parameters)
    }

    /// The parameters of a run's first attempt.
    pub(crate) fn choose_parameters(&self, source: &mut dyn Source) -> Result<RunParameters> {
        let Chosen { choice, iterations, .. } = self.choose(source)?;
        // The transform of shot noise subtracts the camera's offset instead.
        let needs_offset = choice.largest_weight() > 0.0 && choice.cameras.is_empty();
        let offset = if needs_offset { self.choose_offset(source)? } else { 0.0 };
        Ok(self.solver.first_parameters(choice, iterations, offset))
    }

    pub(crate) fn choose_offset(&self, source: &mut dyn Source) -> Result<f64> {
        let settings = &self.solver.settings;
        if let Some(offset) = settings.offset {
            return Ok(offset);
        }
        let wanted = wanted_region(settings, source.shape())?;
        offset::choose(&settings.problem, source, &wanted, self.solver.devices.spare_host_bytes())
    }
}

/// What a run from file to file needs to know.
#[cfg(feature = "files")]
impl Denoiser {
    /// The part of a source that a run may read, but for choosing the weight and the offset.
    pub(crate) fn reach(&self, shape: &[usize]) -> Result<crate::volume::Region> {
        let problem = &self.solver.settings.problem;
        if problem.tolerance.is_some() || (problem.model == super::Model::Auto && problem.iterations.is_none()) {
            return Ok(crate::volume::whole(shape));
        }
        Ok(self.solver.typical_problem(shape, InOut::both(DType::F64))?.reach)
    }

    /// Leaves out the advice to iterate more, for a run that is only a trial or whose count was chosen.
    pub(crate) fn silence_advice(&mut self) -> &mut Self {
        self.advice.skip_iterations();
        self
    }

    pub(crate) fn problem(&self) -> &super::ProblemSettings {
        &self.solver.settings.problem
    }

    pub(crate) fn first_parameters(
        &self,
        choice: super::Choice,
        iterations: Option<usize>,
        offset: f64,
    ) -> RunParameters {
        self.solver.first_parameters(choice, iterations, offset)
    }

    /// The settings with nothing left to choose. They give a run on `source` the result that these give it.
    #[cfg(feature = "cli")]
    pub(crate) fn choose_settings(&self, source: &mut dyn Source) -> Result<super::ProblemSettings> {
        let Chosen { choice, iterations, .. } = self.choose(source)?;
        let RunParameters { choice, iterations, .. } = self.first_parameters(choice, iterations, 0.0);
        Ok(self.problem().with_choice(&choice, iterations))
    }

    /// As [`tuned_plan`](Self::tuned_plan), once the model has been chosen.
    pub(crate) fn plan_with(&self, shape: &[usize], dtypes: InOut<DType>, parameters: &RunParameters) -> Result<Plan> {
        let problem = self.solver.largest_problem(shape, dtypes, &parameters.choice, parameters.iterations)?;
        self.solver.plan_for(&problem, dtypes, true)
    }

    /// As [`plan`](Self::plan), but it first times the kernels if need be, so this is the plan that a run will have.
    pub(crate) fn tuned_plan(&self, shape: &[usize], dtypes: InOut<DType>) -> Result<Plan> {
        self.solver.plan_for(&self.solver.typical_problem(shape, dtypes)?, dtypes, true)
    }

    /// For each axis, the indices that the automatic weight is chosen from.
    #[cfg(feature = "cli")]
    pub(crate) fn weight_sample(&self, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
        self.solver.typical_problem(shape, InOut::both(DType::F64))?;
        weight::sampled_indices(&self.solver.settings, shape)
    }

    /// Names what does the arithmetic. Runs that agree in this agree in every bit.
    pub(crate) fn kernels(&self) -> String {
        let devices = &self.solver.devices;
        let name = |device: &Device| {
            let (info, kernel) = (device.info(), devices.kernel_choice.arithmetic(device));
            format!("{} on {} (as the {kernel} kernel)", info.backend(), info.name())
        };
        let names: std::collections::BTreeSet<String> =
            devices.workers.iter().map(|worker| name(&worker.device)).collect();
        format!("stillvox {}, {}", env!("CARGO_PKG_VERSION"), Vec::from_iter(names).join(" and "))
    }
}

impl fmt::Debug for Denoiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denoiser").field("settings", &self.solver.settings).finish_non_exhaustive()
    }
}

impl DenoiserBuilder {
    /// Makes a denoiser for one device. Its buffers are not allocated until it runs.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or excludes another, or a GPU lacks the kernel that is pinned.
    pub fn build(&self, device: &Device) -> Result<Denoiser> {
        self.build_on(std::slice::from_ref(device))
    }

    /// Makes a denoiser whose devices share the work, each taking more when it is free. Devices of
    /// one make and model give exactly the result of one alone; a mixture agrees with it to 1e-5 of the data's range.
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
        let advice = Advice::default();
        if self.is_inner_step {
            advice.skip_iterations();
        }
        Ok(Denoiser { solver: Solver::new(self.check()?, devices)?, advice: advice.into() })
    }
}
