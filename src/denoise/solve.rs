//! A run from start to end: the weight, the iterations, and each region that is left to do.

use std::ops::ControlFlow;

use web_time::Instant;

use super::{
    Denoiser, Method, Observer, Plan, Progress, Report, StageSeconds,
    certificate::{Certificate, Verdict},
    convert::{Scale, first_unusable},
    copy,
    journal::{Course, Journal},
    plan::{HeldBytes, Task},
    problem::{Order, Problem, wanted_region},
    run::{Ends, Outlet, PassState, Run},
    spill::{Store, Warmth},
    tolerance,
};
use crate::{
    DType, DeviceArray, Sink, Source,
    backend::{IN_BROWSER, block_on},
    error::{Result, advise, ensure, lock},
    kernel::{Carry, InOut},
    volume::{Region, region_shape, show_shape, volume_len},
};

impl Denoiser {
    /// As [`run_with_progress`](Self::run_with_progress), leaving out what the journal has as done.
    pub(crate) fn resume(
        &mut self,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        block_on(self.carry_out(source, sink, journal, observer))
    }

    pub(super) async fn carry_out(
        &mut self,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<Report> {
        let started = Instant::now();
        let frame = self.check_ends(source, sink)?;
        self.crew.follow(source.resident().or(sink.resident()), &self.settings)?;
        self.crew.stage_seconds = StageSeconds::default();
        let mut course = self.set_course(source, journal)?;
        let mut ends = Ends { source, outlet: Outlet { sink, frame, journal } };
        let (plan, verdict) = loop {
            let (plan, verdict) = self.attempt(&course, &mut ends, observer).await?;
            let next = self.settings.tolerance.map(|rms| tolerance::next_course(&course, &verdict, rms));
            let Some(next) = next.transpose()?.flatten() else { break (plan, verdict) };
            ends.outlet.journal.begin(&next)?;
            course = next;
        };

        let Verdict { rms_error_bound, rms_change, converged, .. } = verdict;
        let converged = converged || self.settings.tolerance.is_some();
        if !converged && !std::mem::replace(&mut self.has_warned, true) {
            let ramp = if self.settings.method == Method::Accelerated {
                ", and the ramp method needs about half as many"
            } else {
                ""
            };
            advise!(
                Warn,
                [iterations, tolerance, method],
                "after {} iterations the error may be as much as {rms_error_bound:.2e} RMS, beside a change of {rms_change:.2e}; \
                 more iterations would come closer{ramp}",
                course.iterations
            );
        }
        let members = &self.crew.members;
        let peaks = members.iter().filter_map(|member| Some(member.space.as_ref()?.device_budget.peak()));
        Ok(Report {
            weight: course.weight,
            iterations: if plan.is_copy() { 0 } else { course.iterations },
            rms_error_bound,
            rms_change,
            converged,
            devices: members.iter().map(|member| member.device.info().id().into()).collect(),
            kernels: members
                .iter()
                .filter(|_| !plan.is_copy())
                .filter_map(|member| Some(member.kernel()?.into()))
                .collect(),
            peak_device_bytes: peaks.max().unwrap_or(0),
            elapsed: started.elapsed(),
            stage_seconds: self.crew.stage_seconds,
            plan,
        })
    }

    /// The journal's course, which is begun if it has none.
    pub(crate) fn set_course(&self, source: &mut dyn Source, journal: &mut dyn Journal) -> Result<Course> {
        if let Some(course) = journal.course() {
            return Ok(course);
        }
        let course = self.first_course(self.choose_weight(source)?);
        journal.begin(&course)?;
        Ok(course)
    }

    pub(crate) fn first_course(&self, weight: f64) -> Course {
        let iterations = self.settings.tolerance.map_or(self.settings.iterations, |_| tolerance::FIRST_COUNT);
        Course { weight, iterations, shortfalls: Vec::new() }
    }

    /// Returns the region that is wanted.
    fn check_ends(&self, source: &dyn Source, sink: &mut dyn Sink) -> Result<Region> {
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

    /// Finishes the sink on one course.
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
            None => self.plan_for(&Problem::new(&self.settings, &shape, &order(ends.outlet.frame.clone()))?, dtypes)?,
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
            let sums = copy::run(&self.settings, self.crew.host_budget, &order.region, ends, observer)?;
            return Ok((self.plan_for(&problem, order.dtypes)?, sums));
        }
        if self.settings.warm_start {
            self.warmth.take_if(|warmth| !warmth.suits(&problem));
            if self.warmth.is_none() {
                self.warmth = Some(Warmth::new(&problem, self.crew.host_budget, &self.settings.scratch)?);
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

        for member in &self.crew.members {
            self.crew.preference.compare_in_browser(&member.device, &task).await;
        }
        let (plan, spill) = self.crew.prepare(&task, &self.settings)?;
        let warmth = self.warmth.as_ref();
        let first = kept.as_ref().or(warmth.and_then(Warmth::last));
        let state = PassState { first, steps_done, spill: &spill, last: warmth.map(Warmth::next) };
        let alone = Some(&self.crew.members).filter(|members| members.len() == 1).map(|members| &members[0].device);
        let run = Run::new(&problem, plan.cut, state, alone, ends);
        let outcome = self.crew.work(&run, observer).await;
        let sums = *lock(&run.certificate);
        // In a source that stayed on the device, an unusable value shows only in the sums.
        if run.met_unusable.into_inner() || (run.resident_source.is_some() && !sums.twice_gap.is_finite()) {
            let unusable = |value: f64| match value.is_nan() {
                true => !problem.constants.pointwise.is_masked(),
                false => problem.scale.apply(value).abs() as f32 > Scale::MAX_MAGNITUDE,
            };
            return Err(first_unusable(*lock(&run.source), &problem.reach, unusable));
        }
        outcome?;
        self.warmth.iter_mut().for_each(Warmth::turn);
        Ok((plan, sums))
    }

    pub(super) fn task(&self, problem: &Problem, dtypes: InOut<DType>) -> Task {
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
            held: if warm { Warmth::bytes(problem, self.crew.host_budget) } else { HeldBytes::default() },
            has_scratch: !IN_BROWSER,
        }
    }

    pub(super) fn plan_for(&self, problem: &Problem, dtypes: InOut<DType>) -> Result<Plan> {
        if !problem.is_copy {
            return self.crew.plan(&self.task(problem, dtypes), false);
        }
        let block = volume_len(&problem.reach).min(copy::block_len(self.crew.host_budget) as u64);
        Ok(Plan::for_copy(problem.size, block * copy::BYTES_PER_SAMPLE))
    }
}
