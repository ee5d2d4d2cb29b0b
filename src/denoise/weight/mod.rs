//! Chooses the weight from the data: takes a sample, fits a model of its noise, and finds the
//! weight of least estimated error under that noise. `docs/weight.md` has the reasons and figures.

mod noise;
mod risk;
mod sample;
mod spectrum;

use self::{noise::Noise, sample::Sample};
use super::{builder::Settings, choice::Choice};
use crate::{Source, error::Result};

/// What the data says.
pub(super) struct Chosen {
    /// A channel in which no noise was found has a weight of zero.
    pub choice: Choice,
    /// The count, if the model was chosen too.
    pub iterations: Option<usize>,
    /// For a default run: whether the noise grows with the brightness, and whether a weight that is not zero changes
    /// almost nothing, beside the differences between neighbours. Either is a reason to suggest another model.
    pub sees_shot_noise: bool,
    pub changes_little: bool,
}

/// Chooses whatever the settings leave open.
pub(super) fn choose(settings: &Settings, buffer_bytes: u64, source: &mut dyn Source) -> Result<Chosen> {
    let mut choice = settings.problem.typical_choice();
    if settings.problem.weight.is_none() {
        choice.weights = vec![joint_weight(settings, buffer_bytes, source)?.unwrap_or(0.0)];
    }
    Ok(Chosen { choice, iterations: None, sees_shot_noise: false, changes_little: false })
}

/// `None` if the sample has no noise.
fn joint_weight(settings: &Settings, buffer_bytes: u64, source: &mut dyn Source) -> Result<Option<f64>> {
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
