//! The choice between TV and TGV, of TGV's ratio, between Gaussian and shot noise, and of the iteration count.
//!
//! Each candidate gets the best weight for every trial. Its score is the mean, over the trials, of its risk above TV's,
//! as a share of the squared error. So a dim channel counts as much as a bright one.

use super::{
    risk::Trial,
    search::{self, Best, Ladder, weight_factor},
    solver::{Setup, TrialSolver},
};
use crate::{Method, error::Result};

/// TGV has two regimes. With these ratios it mostly penalises curvature, which suits blurred data.
const LOW_RATIOS: [f64; 5] = [0.125, 0.2, 0.32, 0.5, 0.8];
const FIRST_LOW: usize = 2;
/// With these it is TV but for slopes, which suits sharp edges between gradients.
const HIGH_RATIOS: [f64; 2] = [2.0, 4.0];
/// The score that TGV must gain to be worth its cost. It is 0.1 to 0.2 dB.
const WORTH_TGV: f64 = 0.025;
/// Where there is shot noise, its transform is kept unless it loses by this much, since it evens out the grain.
const WORTH_GAUSSIAN: f64 = 0.05;
/// Another ratio, or twice the iterations of TGV, must gain this.
const WORTH_A_STEP: f64 = 0.005;

/// The least and the greatest count that TV may get.
const TV_COUNTS: [usize; 2] = [25, 200];
const MOST_TGV_ITERATIONS: usize = 400;
/// A count is enough if twice as many move the result by less than this share of its error, in mean squares.
const SETTLED: f64 = 0.003;

/// What is left to choose.
pub(super) struct Options {
    pub tv: bool,
    pub tgv: bool,
    /// If it was given.
    pub tgv_ratio: Option<f64>,
    /// Whether to stabilise shot noise, unless both ways are to be tried.
    pub stabilises: Option<bool>,
    /// One for each trial, if they were given.
    pub weights: Option<Vec<f64>>,
}

#[derive(Clone)]
pub(super) struct Candidate {
    pub setup: Setup,
    /// One for each trial.
    pub bests: Vec<Best>,
}

pub(super) struct Search<'a> {
    trials: &'a [Trial<'a>],
    solver: &'a mut TrialSolver,
    options: &'a Options,
    tv: Candidate,
}

impl<'a> Search<'a> {
    /// It begins with TV, whose weights are the first guess for all else.
    pub fn new(trials: &'a [Trial<'a>], solver: &'a mut TrialSolver, options: &'a Options) -> Result<Self> {
        let tv = tv(trials, solver, options, options.stabilises.unwrap_or(true))?;
        Ok(Self { trials, solver, options, tv })
    }

    pub fn best(&mut self) -> Result<Candidate> {
        let mut best = self.tv.clone();
        if self.options.tgv {
            let tgv = self.best_tgv()?;
            if !self.options.tv || self.score(&tgv) < -WORTH_TGV {
                best = tgv;
            }
        }
        if self.options.stabilises.is_none() {
            let mut plain = tv(self.trials, self.solver, self.options, false)?;
            if best.setup.tgv_ratio.is_some() {
                let factors = best.bests.iter().zip(&self.tv.bests).map(|(tgv, tv)| tgv.weight / tv.weight);
                let guesses = plain.bests.iter().zip(factors).map(|(tv, factor)| factor * tv.weight).collect();
                plain = self.candidate(Setup { stabilises: false, ..best.setup }, guesses)?;
            }
            if self.score(&plain) < self.score(&best) - WORTH_GAUSSIAN {
                best = plain;
            }
        }
        Ok(best)
    }

    /// `method` is the one that TV will run with.
    pub fn iterations(&mut self, chosen: &Candidate, method: Method) -> Result<usize> {
        if chosen.setup.tgv_ratio.is_some() { self.tgv_iterations(chosen) } else { self.tv_iterations(chosen, method) }
    }

    /// The least count after which more iterations change little, beside the error that is left in any case.
    fn tv_iterations(&mut self, chosen: &Candidate, method: Method) -> Result<usize> {
        let mut iterations = TV_COUNTS[0];
        for (trial, best) in self.trials.iter().zip(&chosen.bests) {
            let mut solve =
                |iterations| trial.denoised(self.solver, Setup { iterations, method, ..chosen.setup }, best.weight);
            let mut last = solve(iterations)?;
            while iterations < TV_COUNTS[1] {
                let next = solve(2 * iterations)?;
                if trial.mean_square(last - &next) < SETTLED * trial.error_scale(best.risk) {
                    break;
                }
                (last, iterations) = (next, 2 * iterations);
            }
        }
        Ok(iterations)
    }

    /// TGV may keep moving for thousands of iterations without getting better, so the count is doubled only while that
    /// lowers the score.
    fn tgv_iterations(&mut self, chosen: &Candidate) -> Result<usize> {
        let weights: Vec<f64> = chosen.bests.iter().map(|best| best.weight).collect();
        let mut score = |iterations| -> Result<f64> {
            let setup = Setup { iterations, ..chosen.setup };
            let best = |(trial, &weight): (&Trial<'_>, &f64)| {
                Ok(Best { weight, risk: trial.risk(self.solver, setup, weight)? })
            };
            let bests = self.trials.iter().zip(&weights).map(best).collect::<Result<_>>()?;
            Ok(self.score(&Candidate { setup, bests }))
        };
        let (mut iterations, mut last) = (chosen.setup.iterations, score(chosen.setup.iterations)?);
        while iterations < MOST_TGV_ITERATIONS {
            let next = score(2 * iterations)?;
            if next > last - WORTH_A_STEP {
                break;
            }
            (iterations, last) = (2 * iterations, next);
        }
        Ok(iterations)
    }

    fn best_tgv(&mut self) -> Result<Candidate> {
        if let Some(ratio) = self.options.tgv_ratio {
            return self.tgv(ratio, None);
        }
        let mut low = self.tgv(LOW_RATIOS[FIRST_LOW], None)?;
        let high = self.tgv(HIGH_RATIOS[0], None)?;
        if self.score(&high) < self.score(&low) {
            let between = self.better_along(&high, &LOW_RATIOS[3..4])?;
            return if between.setup == high.setup { self.better_along(&high, &HIGH_RATIOS[1..]) } else { Ok(between) };
        }
        let first = low.setup;
        low = self.better_along(&low, &LOW_RATIOS[FIRST_LOW + 1..])?;
        if low.setup == first {
            low = self.better_along(&low, &[LOW_RATIOS[1], LOW_RATIOS[0]])?;
        }
        Ok(low)
    }

    /// Tries these ratios in turn for as long as each is better than the last.
    fn better_along(&mut self, from: &Candidate, ratios: &[f64]) -> Result<Candidate> {
        let mut best = from.clone();
        for &ratio in ratios {
            if self.solver.has_spent_its_share(self.trials.len()) {
                break;
            }
            let next = self.tgv(ratio, Some(&best))?;
            if self.score(&next) > self.score(&best) - WORTH_A_STEP {
                break;
            }
            best = next;
        }
        Ok(best)
    }

    fn tgv(&mut self, ratio: f64, near: Option<&Candidate>) -> Result<Candidate> {
        let near = near.unwrap_or(&self.tv);
        let factor = weight_factor(Some(ratio)) / weight_factor(near.setup.tgv_ratio);
        let guesses = near.bests.iter().map(|best| factor * best.weight).collect();
        self.candidate(near.setup.tgv(ratio), guesses)
    }

    fn candidate(&mut self, setup: Setup, guesses: Vec<f64>) -> Result<Candidate> {
        let climb =
            |at: usize, solver: &mut TrialSolver| Ladder::for_tgv(guesses[at]).climb(&self.trials[at], solver, setup);
        let candidate = candidate(self.trials, self.solver, self.options, setup, climb)?;
        log::debug!(
            "{setup:?} scores {:.3} with {:.3?}",
            self.score(&candidate),
            candidate.bests.iter().map(|best| best.weight).collect::<Vec<_>>()
        );
        Ok(candidate)
    }

    /// Less is better, and TV has zero.
    fn score(&self, candidate: &Candidate) -> f64 {
        let trials = self.trials.iter().zip(&self.tv.bests).zip(&candidate.bests);
        let shares = trials.map(|((trial, tv), own)| (own.risk.total - tv.risk.total) / trial.error_scale(tv.risk));
        shares.sum::<f64>() / self.trials.len() as f64
    }
}

fn tv(trials: &[Trial<'_>], solver: &mut TrialSolver, options: &Options, stabilises: bool) -> Result<Candidate> {
    let setup = Setup::tv(stabilises);
    candidate(trials, solver, options, setup, |at, solver| search::refined(&trials[at], solver, setup))
}

/// With the weights that were given, or else those that `find` gives for each trial.
fn candidate(
    trials: &[Trial<'_>],
    solver: &mut TrialSolver,
    options: &Options,
    setup: Setup,
    find: impl Fn(usize, &mut TrialSolver) -> Result<Best>,
) -> Result<Candidate> {
    let best = |at: usize| match &options.weights {
        Some(weights) => Ok(Best { weight: weights[at], risk: trials[at].risk(solver, setup, weights[at])? }),
        None => find(at, solver),
    };
    Ok(Candidate { setup, bests: (0..trials.len()).map(best).collect::<Result<_>>()? })
}
