//! Chooses from the data whatever the settings leave open: the weights, and perhaps the model and the cameras.
//!
//! It takes a sample of each channel, measures its noise, and finds what has the least estimated error under that
//! noise. `docs/weight.md` and `docs/models.md` have the reasons and figures.

mod camera;
mod channel;
mod chooser;
mod fit;
mod measured;
mod median;
mod model;
mod noise;
mod places;
mod probe;
mod random;
mod risk;
mod sample;
mod search;
mod solver;
mod spectrum;

pub(super) use self::chooser::Chosen;
use self::{chooser::Chooser, places::Places};
use super::builder::Settings;
use crate::{Source, error::Result, volume::spread};

/// What all channels share is chosen from at most this many of them.
const DECIDING_CHANNELS: usize = 4;

/// Chooses whatever the settings leave open.
pub(super) fn choose(settings: &Settings, buffer_bytes: u64, source: &mut dyn Source) -> Result<Chosen> {
    let problem = &settings.problem;
    let places = Places::new(problem, source.shape())?;
    let count = places.channels();
    problem.typical_choice().check(count)?;
    let mut chooser = Chooser::new(problem, &places)?;

    let deciding: Vec<usize> = spread(&(0..count), count.min(DECIDING_CHANNELS), 1).collect();
    let others: Vec<usize> = (0..count).filter(|channel| !deciding.contains(channel)).collect();
    let channels = chooser.measure(&deciding, source, buffer_bytes)?;
    let (setup, iterations) = chooser.decide(&deciding, channels)?;
    for group in others.chunks(places.channels_at_once()) {
        for (&at, channel) in group.iter().zip(chooser.measure(group, source, buffer_bytes)?) {
            chooser.follow(at, channel, setup)?;
        }
    }
    Ok(chooser.finish(setup, iterations))
}

/// For each axis, the indices that the choice is made from.
#[cfg(feature = "cli")]
pub(super) fn sampled_indices(settings: &Settings, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
    Ok(Places::new(&settings.problem, shape)?.indices)
}
