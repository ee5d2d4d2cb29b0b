//! A run whose weight is known: each count of iterations that is tried, and each region that is left to do.

use std::ops::ControlFlow;

use web_time::Instant;

use super::{
    Plan, Progress, Report, StageSeconds,
    allocation::Allocation,
    builder::Settings,
    certificate::{Certificate, Verdict},
    convert::{Scale, first_unusable},
    copy,
    device_set::DeviceSet,
    execution::execute,
    journal::{Course, Journal},
    plan::{HeldBytes, Task},
    problem::{Order, Problem, wanted_region},
    report::Observer,
    run::{Ends, Outlet, PassState, Run},
    spill::{Store, Warmth},
    tolerance,
};
use crate::{
    DType, Device, DeviceArray, Sink, Source,
    backend::IN_BROWSER,
    error::{Result, ensure, lock},
    kernel::{Carry, InOut},
    volume::{Region, region_shape, show_shape, volume_len},
};

/// The devices, and all that they keep from one run to the next.
pub(super) struct Solver {
    pub settings: Settings,
    pub devices: DeviceSet,
    allocation: Allocation,
    pub warmth: Option<Warmth>,
    /// Over the current run.
    stage_seconds: StageSeconds,
}

impl Solver {
    pub fn new(settings: Settings, devices: &[Device]) -> Result<Self> {
        let devices = DeviceSet::new(&settings, devices)?;
        Ok(Self {
            settings,
            devices,
            allocation: Allocation::default(),
            warmth: None,
            stage_seconds: StageSeconds::default(),
        })
    }

    /// The parameters of a run's first attempt.
    pub fn first_course(&self, weight: f64) -> Course {
        let problem = &self.settings.problem;
        let iterations = if problem.tolerance.is_some() { tolerance::FIRST_COUNT } else { problem.iterations() };
        Course { weight, iterations, shortfalls: Vec::new() }
    }

    /// Denoises whatever the journal does not have as done. With a tolerance, it goes on to larger counts.
    pub async fn run(
        &mut self,
        mut course: Course,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        let started = Instant::now();
        let frame = self.check_ends(source, sink)?;
        self.devices.follow(source.resident().or(sink.resident()), &self.settings)?;
        self.stage_seconds = StageSeconds::default();
        let mut ends = Ends { source, outlet: Outlet { sink, frame, journal } };
        let (plan, verdict) = loop {
            let (plan, verdict) = self.attempt(&course, &mut ends, observer).await?;
            let next = self.settings.problem.tolerance.map(|rms| tolerance::next_course(&course, &verdict, rms));
            let Some(next) = next.transpose()?.flatten() else { break (plan, verdict) };
            ends.outlet.journal.begin(&next)?;
            course = next;
        };

        let workers = &self.devices.workers;
        let peaks = workers.iter().filter_map(|worker| Some(worker.workspace.as_ref()?.device_budget.peak()));
        Ok(Report {
            weight: course.weight,
            iterations: if plan.is_copy() { 0 } else { course.iterations },
            rms_error_bound: verdict.rms_error_bound,
            rms_change: verdict.rms_change,
            converged: verdict.converged || self.settings.problem.tolerance.is_some(),
            devices: workers.iter().map(|worker| worker.device.info().id().into()).collect(),
            kernels: workers
                .iter()
                .filter(|_| !plan.is_copy())
                .filter_map(|worker| Some(worker.kernel()?.into()))
                .collect(),
            peak_device_bytes: peaks.max().unwrap_or(0),
            elapsed: started.elapsed(),
            stage_seconds: self.stage_seconds,
            plan,
        })
    }

    /// The problem with the default iterations, and any weight if none is set. It also checks the shape.
    pub fn typical_problem(&self, shape: &[usize], dtypes: InOut<DType>) -> Result<Problem> {
        let (weight, iterations) = (self.settings.problem.weight.unwrap_or(1.0), self.settings.problem.iterations());
        let order = Order { weight, iterations, region: wanted_region(&self.settings, shape)?, dtypes, warm: false };
        Problem::new(&self.settings, shape, &order)
    }

    /// Returns the region that is wanted.
    pub fn check_ends(&self, source: &dyn Source, sink: &mut dyn Sink) -> Result<Region> {
        let frame = wanted_region(&self.settings, source.shape())?;
        let (from, to) = (region_shape(&frame), sink.shape());
        let what = if self.settings.region.is_some() { "region" } else { "source" };
        ensure!(from == to, InvalidArgument, "the {what} is {}, but the sink is {}", show_shape(&from), show_shape(to));
        if let (Some(from), Some(to)) = (source.resident(), sink.resident()) {
            let apart = !from.device().backend().is_same_memory(&from.buffer, &to.buffer);
            ensure!(apart, InvalidArgument, "the source and the sink are one buffer; the result needs its own");
        }
        source.resident().map_or(Ok(()), DeviceArray::check_readable)?;
        sink.resident().map_or(Ok(()), DeviceArray::check_writable)?;
        Ok(frame)
    }

    /// Denoises all that is still unwritten, with one weight and iteration count.
    async fn attempt(
        &mut self,
        course: &Course,
        ends: &mut Ends<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<(Plan, Verdict)> {
        let (shape, dtypes) =
            (ends.source.shape().to_vec(), InOut { input: ends.source.dtype(), output: ends.outlet.sink.dtype() });
        let order =
            |region| Order { weight: course.weight, iterations: course.iterations, region, dtypes, warm: false };
        let (mut sums, left) = ends.outlet.journal.left(&ends.outlet.frame);
        let total: f64 = left.iter().map(|region| volume_len(region) as f64).sum();
        let (mut before, mut plan) = (0.0, None);
        for region in left {
            let share = volume_len(&region) as f64;
            let mut overall = |own: Progress| -> ControlFlow<()> {
                observer(Progress { done: before + share * own.fraction(), total })
            };
            let (its_plan, its_sums) = self.solve(order(region), ends, &mut overall).await?;
            sums.merge(its_sums);
            (before, plan) = (before + share, Some(its_plan));
        }
        let plan = match plan {
            Some(plan) => plan,
            None => {
                self.plan_for(&Problem::new(&self.settings, &shape, &order(ends.outlet.frame.clone()))?, dtypes, false)?
            }
        };
        let verdict = sums.verdict(if plan.is_copy() { 0.0 } else { course.weight });
        Ok((plan, verdict))
    }

    async fn solve(
        &mut self,
        order: Order,
        ends: &mut Ends<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<(Plan, Certificate)> {
        let mut problem = Problem::new(&self.settings, ends.source.shape(), &order)?;
        if problem.is_copy {
            let sums = copy::run(&self.settings, self.devices.host_budget, &order.region, ends, observer)?;
            return Ok((self.plan_for(&problem, order.dtypes, false)?, sums));
        }
        if self.settings.warm_start {
            self.warmth.take_if(|warmth| !warmth.suits(&problem));
            if self.warmth.is_none() {
                self.warmth = Some(Warmth::new(&problem, self.devices.host_budget, &self.settings.scratch)?);
            } else if self.warmth.as_ref().is_some_and(|warmth| warmth.last().is_some()) {
                problem = Problem::new(&self.settings, ends.source.shape(), &Order { warm: true, ..order.clone() })?;
            }
        }
        let mut task = self.task(&problem, order.dtypes);
        let shape = Store::shape(task.fields.carried(Carry::State), 1, problem.size);
        let kept = ends.outlet.journal.state(&order.region, &shape).filter(|(steps, _)| *steps < task.iterations);
        let (steps_done, kept) =
            kept.map_or((0, None), |(steps, volume)| (steps, Some(Store::of(Carry::State, shape, volume))));
        if kept.is_some() {
            (task.iterations, task.carry) = (task.iterations - steps_done, Carry::State);
        }

        for worker in &self.devices.workers {
            self.devices.preference.compare_in_browser(&worker.device, &task).await;
        }
        let (plan, spill) = self.allocation.prepare(&mut self.devices, &task, &self.settings.scratch)?;
        let warmth = self.warmth.as_ref();
        let first = kept.as_ref().or(warmth.and_then(Warmth::last));
        let state = PassState { first, steps_done, spill: &spill, last: warmth.map(Warmth::next) };

        let run = Run::new(&problem, plan.cut, state, self.devices.only_device(), ends);
        let outcome = execute(&mut self.devices, &run, observer).await;
        let sums = *lock(&run.certificate);
        // In a source that stayed on the device, an unusable value shows only in the sums.
        if run.met_unusable.into_inner() || (run.resident_source.is_some() && !sums.twice_gap.is_finite()) {
            let unusable = |value: f64| match value.is_nan() {
                true => !problem.constants.pointwise.is_masked(),
                false => problem.scale.apply(value).abs() as f32 > Scale::MAX_MAGNITUDE,
            };
            return Err(first_unusable(*lock(&run.source), &problem.reach, unusable));
        }
        self.stage_seconds.combine(outcome?, |total, own| total + own);
        self.warmth.iter_mut().for_each(Warmth::turn);
        Ok((plan, sums))
    }

    fn task(&self, problem: &Problem, dtypes: InOut<DType>) -> Task {
        let warm = self.settings.warm_start;
        Task {
            size: problem.size,
            images: problem.images,
            iterations: problem.schedule.len(),
            fields: problem.constants.fields,
            options: problem.constants.pointwise.flags,
            dtypes,
            wires: problem.constants.wires,
            carry: if warm { Carry::Dual } else { Carry::Nothing },
            held: if warm { Warmth::bytes(problem, self.devices.host_budget) } else { HeldBytes::default() },
            has_scratch: !IN_BROWSER,
        }
    }

    /// With `tunes`, it first runs whatever trials the choice of kernels still needs.
    pub fn plan_for(&self, problem: &Problem, dtypes: InOut<DType>, tunes: bool) -> Result<Plan> {
        if !problem.is_copy {
            return Ok(self.devices.assign(&self.task(problem, dtypes), &self.devices.budgets(), tunes)?.plan);
        }
        let block = volume_len(&problem.reach).min(copy::block_len(self.devices.host_budget) as u64);
        Ok(Plan::for_copy(problem.size, block * copy::BYTES_PER_SAMPLE))
    }
}
