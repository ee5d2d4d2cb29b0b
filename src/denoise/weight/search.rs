//! The weight of least estimated error, for one model.

use super::{
    noise::Care,
    risk::{Risk, Trial},
    solver::{Setup, TrialSolver},
};
use crate::{Method, error::Result};

/// A weight, and the least risk that was found on the way to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Best {
    pub weight: f64,
    pub risk: Risk,
}

/// The weights that may be tried: `start` times the powers of `factor`, from the first of `powers` to the last.
#[derive(Clone, Copy)]
pub(super) struct Ladder {
    start: f64,
    factor: f64,
    powers: [i32; 2],
}

impl Ladder {
    /// For TV, when nothing is known but the noise's RMS.
    fn wide(sigma: f64) -> Self {
        Self { start: 0.5 * sigma, factor: 1.6, powers: [-8, 6] }
    }

    /// Around a guess from TV's best weight, or from that of another ratio.
    pub fn for_tgv(guess: f64) -> Self {
        Self { start: guess, factor: 1.25, powers: [-4, 4] }
    }

    /// Climbs until the risk rises on both sides, and takes the vertex of a parabola through the last three.
    pub fn climb(self, trial: &Trial<'_>, solver: &mut TrialSolver, setup: Setup) -> Result<Best> {
        let weight_at = |power: f64| self.start * self.factor.powf(power);
        let mut risk = |power: i32| trial.risk(solver, setup, weight_at(power.into()));
        let (mut at, mut risks) = (0, [risk(-1)?, risk(0)?, risk(1)?]);
        while risks[0].total < risks[1].total && at - 1 > self.powers[0] {
            (at, risks) = (at - 1, [risk(at - 2)?, risks[0], risks[1]]);
        }
        while risks[2].total < risks[1].total.min(risks[0].total) && at + 1 < self.powers[1] {
            (at, risks) = (at + 1, [risks[1], risks[2], risk(at + 2)?]);
        }
        let [below, middle, above] = risks.map(|risk| risk.total);
        let curvature = below + above - 2.0 * middle;
        let vertex = if curvature > 0.0 { (0.5 * (below - above) / curvature).clamp(-1.0, 1.0) } else { 0.0 };
        let risk = risks.into_iter().fold(risks[1], |least, risk| if risk.total < least.total { risk } else { least });
        Ok(Best { weight: weight_at(f64::from(at) + vertex), risk })
    }
}

/// For TV. The risk rises more steeply below its least than above, so a parabola through distant weights lands too
/// high, and a second one through near weights corrects it.
pub(super) fn refined(trial: &Trial<'_>, solver: &mut TrialSolver, setup: Setup) -> Result<Best> {
    let rough = Ladder::wide(trial.sigma(setup)).climb(trial, solver, setup)?;
    Ladder { start: 0.95 * rough.weight, factor: 1.15, powers: [-4, 4] }.climb(trial, solver, setup)
}

/// For a model that is settled.
pub(super) fn best_weight(trial: &Trial<'_>, solver: &mut TrialSolver, setup: Setup) -> Result<f64> {
    if trial.care() == Care::Quick {
        let setup = Setup { iterations: 30, method: Method::Accelerated, ..setup };
        return Ok(Ladder::wide(trial.sigma(setup)).climb(trial, solver, setup)?.weight);
    }
    let of_tv = refined(trial, solver, Setup::tv(setup.stabilises))?.weight;
    let Some(ratio) = setup.tgv_ratio else { return Ok(of_tv) };
    Ok(Ladder::for_tgv(weight_factor(Some(ratio)) * of_tv).climb(trial, solver, setup.tgv(ratio))?.weight)
}

/// About how many times TV's best weight this ratio needs. Low ratios keep the product of the two steady.
pub(super) fn weight_factor(tgv_ratio: Option<f64>) -> f64 {
    tgv_ratio.map_or(1.0, |ratio| (0.55 / ratio).max(1.0))
}
