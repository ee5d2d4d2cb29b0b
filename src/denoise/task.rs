//! Runs one span of a problem's schedule: all of it, or one leg.

use std::{ops::ControlFlow, path::Path, time::Duration};

use super::{
    Plan, Progress, StageSeconds,
    allocation::Allocation,
    certificate::Certificate,
    convert::{changed_while_read, find_unusable},
    device_set::DeviceSet,
    execution::execute,
    loss_limit::{LossWatch, Verdict},
    plan::{Cut, Workload},
    problem::Problem,
    queued::SumsLog,
    report::Observer,
    run::{Destination, Endpoints, Run, Span},
};
use crate::{
    Source,
    error::{ErrorKind, Result, lock},
    volume::RawVolume,
};

pub(super) struct Task<'a> {
    pub problem: &'a Problem,
    /// With the iterations of this span alone. If the schedule ends sooner, the task does too.
    pub workload: Workload,
    pub span: Span<'a>,
    /// The task stops early if it turns out that a break could lose more than this.
    pub loss_limit: Option<Duration>,
    /// With a log, the task is only queued if that is possible. The sums that it returns then lack the log's.
    pub log: Option<&'a mut SumsLog>,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each task")]
pub(super) enum Ending {
    Done {
        plan: Plan,
        sums: Certificate,
        seconds: StageSeconds,
    },
    /// It stopped early. Legs may have this much of a plan's cost at risk.
    TooMuchAtRisk(f64),
}

impl Task<'_> {
    /// The observer is told the progress of the whole schedule.
    pub async fn run(
        self,
        devices: &mut DeviceSet,
        allocation: &mut Allocation,
        scratch: &Path,
        ends: &mut Endpoints<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Ending> {
        let Self { problem, workload, span, loss_limit, log } = self;
        for worker in &devices.workers {
            devices.kernel_choice.compare_in_browser(&worker.device, &workload).await;
        }
        let (plan, spill) = allocation.prepare(devices, &workload, scratch)?;

        let iterations = workload.iterations.min(problem.schedule.len() - span.steps_done);
        let cut = Cut { iterations, passes: plan.cut.passes.min(iterations.max(1)), ..plan.cut };

        // Halos and later passes would read what has been overwritten.
        let needs_copy = ends.destination == Destination::InPlace && !plan.is_one_sweep();
        let copy = || RawVolume::copy_of(ends.source, &problem.reach, scratch, devices.spare_host_bytes());
        let mut copy = needs_copy.then(copy).transpose()?;
        let ends = &mut ends.with_source(copy.as_mut().map(|copy| copy as &mut dyn Source));

        let steps = span.steps_done as f64..(span.steps_done + iterations) as f64;
        let (mut watch, mut most_at_risk) = (loss_limit.map(|limit| LossWatch::start(limit, &plan)), None);
        let mut watching = |progress: Progress| {
            observer(progress.within(steps.clone(), problem.schedule.len() as f64))?;
            match watch.as_ref().map(|watch| watch.judge(progress)) {
                Some(Verdict::Divide(most)) => most_at_risk = Some(most),
                Some(Verdict::Keep) => watch = None,
                Some(Verdict::TooEarly) | None => {}
            }
            if most_at_risk.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let run = Run::new(problem, cut, span, &spill, devices.only_device(), ends);
        if let Some(log) = log.filter(|_| plan.is_one_sweep() && run.is_resident()) {
            log.queue(&devices.workers[0], &run)?;
            return Ok(Ending::Done { plan, sums: *lock(&run.certificate), seconds: StageSeconds::default() });
        }
        let outcome = execute(devices, &run, &mut watching).await;

        let sums = *lock(&run.certificate);
        // In a source that stayed on the device, an unusable value shows only in the sums.
        if run.met_unusable.into_inner() || (run.resident_source.is_some() && !sums.twice_gap.is_finite()) {
            let found = problem.conversions.iter().enumerate().find_map(|(channel, conversion)| {
                let reach = problem.in_channel(problem.reach.clone(), channel);
                find_unusable(*lock(&run.source), &reach, |value| conversion.is_unusable(value))
            });
            return Err(found.unwrap_or_else(changed_while_read));
        }
        match (outcome, most_at_risk) {
            (Err(error), Some(most)) if error.kind() == ErrorKind::Cancelled => Ok(Ending::TooMuchAtRisk(most)),
            (outcome, _) => Ok(Ending::Done { plan, sums, seconds: outcome? }),
        }
    }
}
