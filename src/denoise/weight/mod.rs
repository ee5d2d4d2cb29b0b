//! Chooses the weight from the data: takes a sample, fits a model of its noise, and finds the
//! weight of least estimated error under that noise. `docs/weight.md` has the reasons and figures.

mod noise;
mod risk;
mod sample;
mod spectrum;

use self::{noise::Noise, sample::Sample};
use super::builder::Settings;
use crate::{
    Source,
    error::{Result, advise},
};

pub(super) fn choose(settings: &Settings, host_budget: u64, source: &mut dyn Source) -> Result<f64> {
    let sample = Sample::read(settings, source, (host_budget / 8).min(1 << 20))?;
    let Some(noise) = Noise::of(&sample.blocks).filter(|noise| noise.sigma() > sample.resolution) else {
        advise!(Warn, [weight], "found no noise in a sample of the input, so the weight is 0; to smooth it, give one");
        return Ok(0.0);
    };
    log::debug!("the noise is {:.3e} RMS: {noise:.3?}", noise.sigma() * sample.unit);
    let weight = risk::best_weight(&sample, &noise, settings.problem.norm)? * sample.unit;
    // Three digits can be typed again, and hide the last bits, which differ from one CPU to the next.
    Ok(format!("{:.2e}", weight.min(1e308)).parse().unwrap_or(weight))
}

/// For each axis, the indices that the weight is chosen from.
#[cfg(feature = "cli")]
pub(super) fn sampled_indices(settings: &Settings, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
    Sample::places(settings, shape)
}
