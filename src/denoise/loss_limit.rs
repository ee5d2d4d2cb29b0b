//! Finds out whether a break in a run could lose too much work.
//!
//! With many iterations, a sweep may write nothing until it is nearly over. More passes give a checkpoint the state
//! between them to keep. But they cost time, and how many it takes depends on the speed of the device and the disks.
//! So a run starts with the fastest plan, times its first few seconds, and plans again only if it has to.

use std::time::Duration;

use web_time::Instant;

use super::{Plan, Progress};

// Each is a share of the limit. A checkpoint's own intervals, and the saving itself, take up the rest of it.
/// How long a plan is timed for.
const TIMED: f64 = 0.03;
/// A plan is kept if a break would lose less than this.
const TOLERATED: f64 = 0.5;
/// What a new plan aims for.
const AIMED_FOR: f64 = 0.3;

/// Times one plan.
pub(super) struct LossWatch {
    limit_seconds: f64,
    started: Instant,
    /// Of the whole plan, and of the part that a break may lose, in the planner's units.
    cost: f64,
    cost_at_risk: f64,
}

pub(super) enum Verdict {
    TooEarly,
    Keep,
    /// Plan again, with at most this cost at risk.
    Replan(f64),
}

impl LossWatch {
    pub fn start(limit: Duration, plan: &Plan) -> Self {
        let (cost, cost_at_risk) = (plan.cost, plan.cost_at_risk);
        Self { limit_seconds: limit.as_secs_f64(), started: Instant::now(), cost, cost_at_risk }
    }

    pub fn judge(&self, progress: Progress) -> Verdict {
        let seconds = self.started.elapsed().as_secs_f64();
        if seconds < TIMED * self.limit_seconds || progress.fraction() == 0.0 {
            return Verdict::TooEarly;
        }
        let cost_within_limit = progress.fraction() * self.cost / seconds * self.limit_seconds;
        let cost_left = (1.0 - progress.fraction()) * self.cost;
        if self.cost_at_risk.min(cost_left) <= TOLERATED * cost_within_limit {
            Verdict::Keep
        } else {
            Verdict::Replan(AIMED_FOR * cost_within_limit)
        }
    }
}
