//! Total-variation denoising. `docs/architecture.md` explains how the parts fit.

mod builder;
mod certificate;
mod convert;
mod copy;
mod crew;
mod lane;
mod method;
mod plan;
mod problem;
mod report;
mod round;
mod spill;
mod sweep;
#[cfg(test)]
mod tests;
mod workspace;

use std::{fmt, ops::ControlFlow, sync::Mutex, time::Instant};

pub use builder::DenoiserBuilder;
pub use method::Method;
use ndarray::{Array, ArrayView, Dimension};
pub use plan::Plan;
pub use report::{Progress, Report};

use self::{
    builder::Settings, certificate::Verdict, convert::Scale, crew::Crew, plan::Task, problem::Problem, round::Run,
};
use crate::{
    DType, Device, DeviceArray, Element, Sink, Source,
    error::{ErrorKind, Result, ensure, lock},
    volume::show_shape,
};

type Observer<'a> = dyn FnMut(Progress) -> ControlFlow<()> + 'a;

/// Denoises an array of one to three dimensions, of any layout, with the default settings.
///
/// `weight` is in the data's own units; two thirds of the noise's standard deviation is a good
/// start. The device is the one that `STILLVOX_DEVICE` names, or else the best there is, and it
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
pub fn denoise<T: Element, D: Dimension>(mut noisy: ArrayView<'_, T, D>, weight: f64) -> Result<Array<T, D>> {
    static DEFAULT: Mutex<Option<Device>> = Mutex::new(None);
    let device = match &mut *lock(&DEFAULT) {
        Some(device) => device.clone(),
        unopened => unopened.insert(Device::options().open()?).clone(),
    };
    let mut clean = Array::from_elem(noisy.raw_dim(), T::zeroed());
    let outcome = Denoiser::builder().weight(weight).build(&device)?.run(&mut noisy, &mut clean.view_mut());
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
    /// A loop over thousands of frames needs the advice to iterate more only once.
    has_warned: bool,
}

impl Denoiser {
    /// Starts on the settings.
    pub fn builder() -> DenoiserBuilder {
        DenoiserBuilder::default()
    }

    fn new(settings: Settings, devices: &[Device]) -> Result<Self> {
        Ok(Self { crew: Crew::new(&settings, devices)?, settings, has_warned: false })
    }

    /// How a run from a source of type `input` to a sink of type `output` would be cut. It
    /// allocates nothing.
    ///
    /// # Errors
    ///
    /// If the settings do not suit the shape, or a budget is too small.
    pub fn plan(&self, shape: &[usize], input: DType, output: DType) -> Result<Plan> {
        let problem = Problem::new(&self.settings, shape)?;
        if problem.is_copy { Ok(self.copy_plan(&problem)) } else { self.crew.plan(&task(&problem, input, output)) }
    }

    /// Denoises `source` into `sink`, which must have the same shape.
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
        self.observed_run(source, sink, &mut observer)
    }

    fn observed_run(
        &mut self,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        let started = Instant::now();
        let (from, to) = (source.shape(), sink.shape());
        ensure!(from == to, InvalidArgument, "the source is {}, but the sink is {}", show_shape(from), show_shape(to));
        let problem = Problem::new(&self.settings, from)?;
        if let (Some(from), Some(to)) = (source.resident(), sink.resident()) {
            ensure!(
                !from.buffer.is(&to.buffer),
                InvalidArgument,
                "the source and the sink are one buffer; the result needs its own"
            );
        }
        source.resident().map_or(Ok(()), DeviceArray::check_readable)?;
        sink.resident().map_or(Ok(()), DeviceArray::check_writable)?;
        let (plan, verdict) = if problem.is_copy {
            let rms_change = copy::run(&self.settings, self.crew.host_budget, source, sink, observer)?;
            (self.copy_plan(&problem), Verdict { rms_error_bound: 0.0, rms_change, converged: true })
        } else {
            self.solve(&problem, source, sink, observer)?
        };

        let Verdict { rms_error_bound, rms_change, converged } = verdict;
        if !converged && !std::mem::replace(&mut self.has_warned, true) {
            log::warn!(
                "after {} iterations the error may be as much as {rms_error_bound:.2e} RMS, beside a change of {rms_change:.2e}; \
                 more iterations would come closer (--iterations)",
                self.settings.iterations
            );
        }
        let members = &self.crew.members;
        let peaks = members.iter().filter_map(|member| Some(member.space.as_ref()?.device_budget.peak()));
        Ok(Report {
            weight: self.settings.weight,
            iterations: if problem.is_copy { 0 } else { self.settings.iterations },
            rms_error_bound,
            rms_change,
            converged,
            devices: members.iter().map(|member| member.device.info().id().into()).collect(),
            peak_device_bytes: peaks.max().unwrap_or(0),
            elapsed: started.elapsed(),
            plan,
        })
    }

    fn solve(
        &mut self,
        problem: &Problem,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        observer: &mut Observer<'_>,
    ) -> Result<(Plan, Verdict)> {
        let (plan, spill) = self.crew.prepare(&task(problem, source.dtype(), sink.dtype()), &self.settings)?;
        let alone = Some(&self.crew.members).filter(|members| members.len() == 1).map(|members| &members[0].device);
        let run = Run::new(problem, plan.cut, &spill, alone, source, sink);
        let outcome = self.crew.work(&run, observer);
        let verdict = lock(&run.certificate).verdict(problem.samples(), problem.scale);
        // In a source that stayed on the device, an unusable value shows only in the sums.
        if run.met_unusable.into_inner() || (run.resident_source.is_some() && !verdict.rms_error_bound.is_finite()) {
            let too_large = |value: f64| problem.scale.apply(value).abs() as f32 > Scale::MAX_MAGNITUDE;
            return Err(convert::first_unusable(*lock(&run.source), too_large));
        }
        outcome?;
        Ok((plan, verdict))
    }

    fn copy_plan(&self, problem: &Problem) -> Plan {
        let block = problem.samples().min(copy::block_len(self.crew.host_budget) as u64);
        Plan::for_copy(problem.size, block * copy::BYTES_PER_SAMPLE)
    }
}

fn task(problem: &Problem, input: DType, output: DType) -> Task {
    Task { size: problem.size, images: problem.images, iterations: problem.schedule.len(), input, output }
}

impl fmt::Debug for Denoiser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Denoiser").field("settings", &self.settings).finish_non_exhaustive()
    }
}
