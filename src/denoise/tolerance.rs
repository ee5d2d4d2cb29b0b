//! Finds a number of iterations whose bound meets a tolerance.
//!
//! Each count is a whole run, so no state outlives one. The bound falls as a power of the count,
//! which predicts the next count well enough that the runs before the last cost less than it does.

use super::{
    certificate::Accuracy,
    journal::{RunParameters, Shortfall},
    problem_settings::MAX_ITERATIONS,
};
use crate::{
    error::{Result, ensure},
    number,
};

pub(super) const FIRST_COUNT: usize = 20;
/// A strong weight may make little headway for this long.
const STALLS_FROM: usize = 1000;

/// Rounded up to three digits. The later digits depend on how the partial sums were grouped, and so on the budget. They
/// must not affect the count.
fn coarse(bound: f64) -> f64 {
    let unit = 10_f64.powf(bound.log10().floor() - 2.0);
    if unit.is_normal() { (bound / unit).ceil() * unit } else { bound }
}

/// The least of 20, 24, 28, 34, 40 and so on, four to an octave, that is at least `count`.
fn rung(count: f64) -> usize {
    let mut rungs = (0..).map(|step| (FIRST_COUNT as f64 * 2_f64.powf(f64::from(step) / 4.0)).round());
    rungs.find(|&rung| rung >= count).map_or(MAX_ITERATIONS, |rung| MAX_ITERATIONS.min(rung as usize))
}

/// The parameters to try after a run has ended with `accuracy`, or `None` if that meets the tolerance.
pub(super) fn next_parameters(
    parameters: &RunParameters,
    accuracy: &Accuracy,
    tolerance: f64,
) -> Result<Option<RunParameters>> {
    let (count, bound) = (parameters.iterations, coarse(accuracy.rms_error_bound));
    if bound <= tolerance {
        return Ok(None);
    }
    ensure!(
        tolerance > accuracy.floor,
        NotConverged,
        [tolerance],
        "32-bit arithmetic rounds this data by {}, so no run can certify {}; ask for more",
        number::rounded(accuracy.floor),
        number::exact(tolerance)
    );
    let long_ago = parameters.shortfalls.iter().rfind(|earlier| 3 * earlier.iterations <= count);
    let stalled = count >= STALLS_FROM && long_ago.is_some_and(|earlier| bound > 0.8 * earlier.bound);
    let best = parameters.shortfalls.iter().map(|earlier| earlier.bound).fold(bound, f64::min);
    ensure!(
        !stalled && count < MAX_ITERATIONS,
        NotConverged,
        [tolerance],
        "after {count} iterations the error bound has stalled at {} RMS, short of {}, as 32-bit \
         arithmetic has a floor; ask for {} or more",
        number::rounded(best),
        number::exact(tolerance),
        number::rounded_up(1.15 * best)
    );

    let measured = parameters
        .shortfalls
        .last()
        .map(|last| (last.bound / bound).ln() / (count as f64 / last.iterations as f64).ln());
    let power = measured.unwrap_or(1.6).clamp(0.5, 2.0);
    let growth = (1.05 * (bound / tolerance).powf(power.recip())).clamp(1.1, 4.0);
    let shortfalls = parameters.shortfalls.iter().copied().chain([Shortfall { iterations: count, bound }]).collect();
    log::info!("{count} iterations reach an error bound of {}; starting again with more", number::rounded(bound));
    Ok(Some(RunParameters { iterations: rung(count as f64 * growth), shortfalls, ..parameters.clone() }))
}
