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
    plan::Workload,
    problem::Problem,
    report::Observer,
    run::{Endpoints, Run, Span},
};
use crate::error::{ErrorKind, Result, lock};

pub(super) struct Task<'a> {
    pub problem: &'a Problem,
    /// With the iterations of this span alone.
    pub workload: Workload,
    pub span: Span<'a>,
    /// The task stops early if it turns out that a break could lose more than this.
    pub loss_limit: Option<Duration>,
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
        let Self { problem, workload, span, loss_limit } = self;
        for worker in &devices.workers {
            devices.kernel_choice.compare_in_browser(&worker.device, &workload).await;
        }
        let (plan, spill) = allocation.prepare(devices, &workload, scratch)?;

        let steps = span.steps_done as f64..(span.steps_done + workload.iterations) as f64;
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
        let run = Run::new(problem, plan.cut, span, &spill, devices.only_device(), ends);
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
