//! Warnings about a run's data and its result. A loop over thousands of frames needs each only once.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Method, Model, Report, certificate::Accuracy, problem_settings::ProblemSettings, weight::Chosen};
use crate::{error::advise, number};

/// Which warnings have been given.
#[derive(Default)]
pub(super) struct Advice {
    no_noise: AtomicBool,
    model: AtomicBool,
    precision: AtomicBool,
    output_type: AtomicBool,
    iterations: AtomicBool,
}

fn is_first(given: &AtomicBool) -> bool {
    !given.swap(true, Ordering::Relaxed)
}

impl Advice {
    /// Leaves out the advice to iterate more.
    pub fn skip_iterations(&self) {
        self.iterations.store(true, Ordering::Relaxed);
    }

    /// For a choice that was made from the data.
    pub fn on_choice(&self, problem: &ProblemSettings, chosen: &Chosen) {
        let weights = &chosen.choice.weights;
        let silent: Vec<usize> = (0..weights.len()).filter(|&channel| weights[channel] == 0.0).collect();
        if problem.weight.is_none() && !silent.is_empty() && is_first(&self.no_noise) {
            let what =
                if silent.len() == weights.len() { "the input".into() } else { format!("the channels {silent:?}") };
            advise!(Warn, [weight], "found no noise in a sample of {what}, so the weight is 0; to smooth it, give one");
        }
        let is_default_run = problem.model == Model::Tv && problem.noise.is_none() && problem.camera.is_none();
        let finding = match (chosen.sees_shot_noise, chosen.changes_little) {
            (true, _) => "the noise grows with the brightness, as shot noise does, so no one weight suits all of it",
            (_, true) => "the automatic weight changes almost nothing",
            _ => return,
        };
        if is_default_run && is_first(&self.model) {
            advise!(Warn, [model = "auto"], "{finding}; another model may do better");
        }
    }

    pub fn on_result(&self, problem: &ProblemSettings, report: &Report, accuracy: &Accuracy) {
        if let Some(dtype) = accuracy.unfit_output.filter(|_| is_first(&self.output_type)) {
            advise!(
                Warn,
                [dtype],
                "rounding and saturating to {dtype} moves the result by {} RMS, and denoising moved it by only \
                 {}; choose an output type that holds its values",
                number::rounded(accuracy.rms_output_error_bound - accuracy.rms_error_bound),
                number::rounded(accuracy.rms_change)
            );
        }
        if accuracy.converged {
            return;
        }
        let (bound, change) = (number::rounded_up(accuracy.rms_error_bound), number::rounded(accuracy.rms_change));
        if accuracy.lacks_precision {
            if is_first(&self.precision) {
                log::warn!(
                    "32-bit arithmetic cannot resolve this data: its largest values are rounded by up to {}, beside \
                     a change of {change} RMS; subtract any large offset first, \
                     or convert to f64 and make outlying values NaN",
                    number::rounded_up(accuracy.floor)
                );
            }
            return;
        }
        // Whoever gives a tolerance has said how close is close enough, and a flat image gains nothing.
        // TGV's bound is too loose to warn from, and a count that was chosen is as large as helps the picture.
        let is_moot = report.model == Model::Tgv || (problem.model == Model::Auto && problem.iterations.is_none());
        if is_moot || problem.tolerance.is_some() || accuracy.rms_change == 0.0 || !is_first(&self.iterations) {
            return;
        }
        let iterations = report.iterations;
        let advice = format!(
            "after {iterations} iterations the error may be as much as {bound} RMS, beside a change of {change}; more \
             iterations would come closer"
        );
        if report.method == Method::Accelerated {
            log::warn!(
                iterations = "", tolerance = "", hint_at = advice.len(), method = "";
                "{advice}, and the ramp method needs about half as many"
            );
        } else {
            advise!(Warn, [iterations, tolerance], "{advice}");
        }
    }
}
