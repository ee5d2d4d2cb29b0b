//! Chooses the weight from the data: takes a sample, fits a model of its noise, and finds the
//! weight of least estimated error under that noise. `docs/weight.md` has the reasons and figures.

mod noise;
mod risk;
mod sample;
mod spectrum;

use self::{noise::Noise, sample::Sample};
use super::builder::Settings;
use crate::{Source, error::Result};

/// `None` if the sample has no noise.
pub(super) fn choose(settings: &Settings, buffer_bytes: u64, source: &mut dyn Source) -> Result<Option<f64>> {
    let sample = Sample::read(settings, source, buffer_bytes)?;
    let Some(noise) = Noise::of(&sample.blocks).filter(|noise| noise.sigma() > sample.resolution) else {
        return Ok(None);
    };
    log::debug!("the noise is {:.3e} RMS: {noise:.3?}", noise.sigma() * sample.unit);
    let weight = risk::best_weight(&sample, &noise, settings.problem.norm)? * sample.unit;
    // Three digits can be typed again, and hide the last bits, which differ from one CPU to the next.
    Ok(Some(format!("{:.2e}", weight.min(1e308)).parse().unwrap_or(weight)))
}

/// For each axis, the indices that the weight is chosen from.
#[cfg(feature = "cli")]
pub(super) fn sampled_indices(settings: &Settings, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
    Sample::places(settings, shape)
}
