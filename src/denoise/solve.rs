//! A run whose weight is known: each count of iterations that is tried, and each region that is left to do.

use std::ops::ControlFlow;

use super::{
    Plan, Progress, Report, StageSeconds,
    allocation::Allocation,
    builder::Settings,
    certificate::{Accuracy, Certificate},
    convert::{Scale, first_unusable},
    copy,
    device_set::DeviceSet,
    execution::execute,
    journal::{Journal, RunParameters},
    loss_limit::{LossWatch, Verdict},
    plan::{HeldBytes, Workload},
    problem::{Problem, Request, wanted_region},
    report::Observer,
    run::{Endpoints, Output, PassState, Run},
    spill::{Store, WarmStart},
    tolerance,
};
use crate::{
    DType, Device, DeviceArray, Sink, Source,
    backend::IN_BROWSER,
    error::{ErrorKind, Result, ensure, lock},
    kernel::{Carry, InOut},
    volume::{Region, region_shape, show_shape, volume_len},
};

/// The devices, and all that they keep from one run to the next.
pub(super) struct Solver {
    pub settings: Settings,
    pub devices: DeviceSet,
    allocation: Allocation,
    pub warm_start: Option<WarmStart>,
    /// Over the current run.
    stage_seconds: StageSeconds,
    /// Set once the current run has been found to need shorter passes for its checkpoint.
    most_at_risk: Option<f64>,
}

impl Solver {
    pub fn new(settings: Settings, devices: &[Device]) -> Result<Self> {
        let devices = DeviceSet::new(&settings, devices)?;
        Ok(Self {
            settings,
            devices,
            allocation: Allocation::default(),
            warm_start: None,
            stage_seconds: StageSeconds::default(),
            most_at_risk: None,
        })
    }

    /// The parameters of a run's first attempt.
    pub fn first_parameters(&self, weight: f64, offset: f64) -> RunParameters {
        let problem = &self.settings.problem;
        let iterations = if problem.tolerance.is_some() { tolerance::FIRST_COUNT } else { problem.iterations() };
        RunParameters { weight, offset, iterations, shortfalls: Vec::new() }
    }

    /// Denoises whatever the journal does not have as done. With a tolerance, it goes on to larger counts.
    pub async fn run(
        &mut self,
        mut parameters: RunParameters,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<(Report, Accuracy)> {
        let sink_region = self.check_endpoints(source, sink)?;
        self.devices.follow(source.resident().or(sink.resident()), &self.settings)?;
        (self.stage_seconds, self.most_at_risk) = (StageSeconds::default(), None);
        let mut ends = Endpoints { source, output: Output { sink, sink_region, journal } };
        let (plan, accuracy) = loop {
            let Some((plan, accuracy)) = self.attempt(&parameters, &mut ends, observer).await? else { continue };
            let next =
                self.settings.problem.tolerance.map(|rms| tolerance::next_parameters(&parameters, &accuracy, rms));
            let Some(next) = next.transpose()?.flatten() else { break (plan, accuracy) };
            ends.output.journal.begin(&next)?;
            parameters = next;
        };

        let workers = &self.devices.workers;
        let peaks = workers.iter().filter_map(|worker| Some(worker.workspace.as_ref()?.device_budget.peak()));
        let report = Report {
            devices: workers.iter().map(|worker| worker.device.info().id().into()).collect(),
            kernels: workers
                .iter()
                .filter(|_| !plan.is_copy())
                .filter_map(|worker| Some(worker.kernel()?.into()))
                .collect(),
            peak_device_bytes: peaks.max().unwrap_or(0),
            stage_seconds: self.stage_seconds,
            ..Report::of_result(&parameters, &accuracy, plan)
        };
        Ok((report, accuracy))
    }

    /// The problem with the default iterations, and any weight if none is set. It also checks the shape.
    pub fn typical_problem(&self, shape: &[usize], dtypes: InOut<DType>) -> Result<Problem> {
        let (weight, iterations) = (self.settings.problem.weight.unwrap_or(1.0), self.settings.problem.iterations());
        let region = wanted_region(&self.settings, shape)?;
        Problem::new(&self.settings, shape, &Request { weight, offset: 0.0, iterations, region, dtypes, warm: false })
    }

    /// Returns the region that is wanted.
    pub fn check_endpoints(&self, source: &dyn Source, sink: &mut dyn Sink) -> Result<Region> {
        let sink_region = wanted_region(&self.settings, source.shape())?;
        let (from, to) = (region_shape(&sink_region), sink.shape());
        let what = if self.settings.region.is_some() { "region" } else { "source" };
        ensure!(from == to, InvalidArgument, "the {what} is {}, but the sink is {}", show_shape(&from), show_shape(to));
        if let (Some(from), Some(to)) = (source.resident(), sink.resident()) {
            let apart = !from.device().backend().is_same_memory(&from.buffer, &to.buffer);
            ensure!(apart, InvalidArgument, "the source and the sink are one buffer; the result needs its own");
        }
        source.resident().map_or(Ok(()), DeviceArray::check_readable)?;
        sink.resident().map_or(Ok(()), DeviceArray::check_writable)?;
        Ok(sink_region)
    }

    /// Denoises all that is still unwritten, with one weight and iteration count. It returns `None` if it
    /// stopped early, to be planned again.
    async fn attempt(
        &mut self,
        parameters: &RunParameters,
        ends: &mut Endpoints<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<(Plan, Accuracy)>> {
        let (shape, dtypes) =
            (ends.source.shape().to_vec(), InOut { input: ends.source.dtype(), output: ends.output.sink.dtype() });
        let request = |region| Request {
            weight: parameters.weight,
            offset: parameters.offset,
            iterations: parameters.iterations,
            region,
            dtypes,
            warm: false,
        };
        let (mut sums, left) = ends.output.journal.left(&ends.output.sink_region);
        let total: f64 = left.iter().map(|region| volume_len(region) as f64).sum();
        let (mut before, mut plan) = (0.0, None);
        for region in left {
            let voxels = volume_len(&region) as f64;
            let mut overall = |own: Progress| -> ControlFlow<()> {
                observer(Progress { done: before + voxels * own.fraction(), total })
            };
            let Some((its_plan, its_sums)) = self.solve(request(region), ends, &mut overall).await? else {
                return Ok(None);
            };
            sums.merge(its_sums);
            (before, plan) = (before + voxels, Some(its_plan));
        }
        let plan = match plan {
            Some(plan) => plan,
            None => self.plan_for(
                &Problem::new(&self.settings, &shape, &request(ends.output.sink_region.clone()))?,
                dtypes,
                false,
            )?,
        };
        let accuracy = sums.accuracy(if plan.is_copy() { 0.0 } else { parameters.weight }, dtypes.output);
        Ok(Some((plan, accuracy)))
    }

    /// Denoises one region, or stops early as [`attempt`](Self::attempt) does.
    async fn solve(
        &mut self,
        request: Request,
        ends: &mut Endpoints<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<(Plan, Certificate)>> {
        let mut problem = Problem::new(&self.settings, ends.source.shape(), &request)?;
        if problem.is_copy {
            let sums = copy::run(&self.settings, self.devices.host_budget, &request.region, ends, observer)?;
            return Ok(Some((self.plan_for(&problem, request.dtypes, false)?, sums)));
        }
        if self.settings.warm_start {
            self.warm_start.take_if(|warm_start| !warm_start.suits(&problem));
            if self.warm_start.is_none() {
                self.warm_start = Some(WarmStart::new(&problem, self.devices.host_budget, &self.settings.scratch)?);
            } else if self.warm_start.as_ref().is_some_and(|warm_start| warm_start.last().is_some()) {
                problem =
                    Problem::new(&self.settings, ends.source.shape(), &Request { warm: true, ..request.clone() })?;
            }
        }
        let shape = Store::shape(problem.constants.fields.carried(Carry::State), 1, problem.size);
        let mut workload = Workload { most_at_risk: self.most_at_risk, ..self.workload(&problem, request.dtypes) };
        let kept = ends.output.journal.state(&request.region, &shape).filter(|(steps, _)| *steps < workload.iterations);
        let (steps_done, kept) =
            kept.map_or((0, None), |(steps, volume)| (steps, Some(Store::of(Carry::State, shape, volume))));
        if kept.is_some() {
            (workload.iterations, workload.carry) = (workload.iterations - steps_done, Carry::State);
        }

        for worker in &self.devices.workers {
            self.devices.kernel_choice.compare_in_browser(&worker.device, &workload).await;
        }
        let (plan, spill) = self.allocation.prepare(&mut self.devices, &workload, &self.settings.scratch)?;
        let warm_start = self.warm_start.as_ref();
        let first = kept.as_ref().or(warm_start.and_then(WarmStart::last));
        let first_gain = warm_start.map_or(1.0, |warm_start| warm_start.gain_for(&problem));
        let state = PassState { first, steps_done, first_gain, spill: &spill, last: warm_start.map(WarmStart::next) };

        // More passes need room for two copies of the state in a scratch file, and two in the checkpoint.
        let journal = &*ends.output.journal;
        let limit = journal.loss_limit().filter(|_| self.most_at_risk.is_none());
        let limit = limit.filter(|_| journal.has_room_for(4 * Store::bytes(shape)));
        let (mut watch, mut most_at_risk) = (limit.map(|limit| LossWatch::start(limit, &plan)), None);
        let mut watching = |progress: Progress| {
            observer(progress)?;
            match watch.as_ref().map(|watch| watch.judge(progress)) {
                Some(Verdict::Replan(most)) => most_at_risk = Some(most),
                Some(Verdict::Keep) => watch = None,
                Some(Verdict::TooEarly) | None => {}
            }
            if most_at_risk.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };

        let run = Run::new(&problem, plan.cut, state, self.devices.only_device(), ends);
        let outcome = execute(&mut self.devices, &run, &mut watching).await;
        let sums = *lock(&run.certificate);
        // In a source that stayed on the device, an unusable value shows only in the sums.
        if run.met_unusable.into_inner() || (run.resident_source.is_some() && !sums.twice_gap.is_finite()) {
            let unusable = |value: f64| match value.is_nan() {
                true => !problem.constants.pointwise.is_masked(),
                false => problem.scale.apply_to_sample(value).abs() as f32 > Scale::MAX_MAGNITUDE,
            };
            return Err(first_unusable(*lock(&run.source), &problem.reach, unusable));
        }
        if most_at_risk.is_some() && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Cancelled) {
            log::info!("this run is long, so it is planned again with passes that a checkpoint can keep");
            self.most_at_risk = most_at_risk;
            return Ok(None);
        }
        self.stage_seconds.combine(outcome?, |total, own| total + own);
        self.warm_start.iter_mut().for_each(|warm_start| warm_start.turn(&problem));
        Ok(Some((plan, sums)))
    }

    fn workload(&self, problem: &Problem, dtypes: InOut<DType>) -> Workload {
        let warm = self.settings.warm_start;
        Workload {
            size: problem.size,
            images: problem.images,
            iterations: problem.schedule.len(),
            fields: problem.constants.fields,
            options: problem.constants.pointwise.flags,
            dtypes,
            bus_types: problem.constants.bus_types,
            carry: if warm { Carry::Dual } else { Carry::Nothing },
            held: if warm { WarmStart::bytes(problem, self.devices.host_budget) } else { HeldBytes::default() },
            has_scratch: !IN_BROWSER,
            most_at_risk: None,
        }
    }

    /// With `tunes`, it first runs whatever trials the choice of kernels still needs.
    pub fn plan_for(&self, problem: &Problem, dtypes: InOut<DType>, tunes: bool) -> Result<Plan> {
        if !problem.is_copy {
            return Ok(self.devices.assign(&self.workload(problem, dtypes), &self.devices.budgets(), tunes)?.plan);
        }
        let block = volume_len(&problem.reach).min(copy::block_len(self.devices.host_budget) as u64);
        Ok(Plan::for_copy(problem.size, block * copy::BYTES_PER_SAMPLE))
    }
}
