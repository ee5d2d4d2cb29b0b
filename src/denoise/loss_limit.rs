//! Limits the work that a break in a run can lose.
//!
//! With many iterations, a run may write nothing until it is nearly over. It is then divided into *legs*, each of which
//! writes the solver's state to the checkpoint as it goes. But legs cost time, and how many it takes depends on the
//! speed of the device. So a run starts without them, times its first few seconds, and starts again only if it has to.

use std::{error::Error as _, io, time::Duration};

use web_time::Instant;

use super::{Plan, Progress};
use crate::error::{Error, ErrorKind, Result};

// Each is a share of the limit. A checkpoint's own intervals, and the saving itself, take up the rest of it.
/// How long a plan is timed for.
const TIMED: f64 = 0.03;
/// A plan is kept if a break would lose less than this.
const TOLERATED: f64 = 0.5;
/// What legs aim for.
const AIMED_FOR: f64 = 0.3;

/// A shorter leg would do little but move the state.
const SHORTEST_LEG: usize = 8;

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
    /// Go on in legs, with at most this cost at risk.
    Divide(f64),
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
            Verdict::Divide(AIMED_FOR * cost_within_limit)
        }
    }
}

/// The iterations in each of the fewest equal legs that have at most `most_at_risk`. `plan` plans a leg of a
/// given length.
pub(super) fn leg_length(iterations: usize, most_at_risk: f64, plan: impl Fn(usize) -> Result<Plan>) -> Result<usize> {
    let mut legs = 1;
    loop {
        let length = iterations.div_ceil(legs);
        if length <= SHORTEST_LEG || plan(length)?.cost_at_risk <= most_at_risk {
            return Ok(length);
        }
        legs += legs.div_ceil(4);
    }
}

/// Whether a leg failed for want of memory or disk space, of which a run without legs needs less.
pub(super) fn is_for_lack_of_room(error: &Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    error.kind() == ErrorKind::BudgetTooSmall
        || cause.is_some_and(|cause| matches!(cause.kind(), FileTooLarge | QuotaExceeded | StorageFull))
}
