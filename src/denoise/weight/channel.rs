//! One channel's sample, and all that it shows of the noise.

use ndarray::Array3;

use super::{
    camera::{Typical, VarianceLine},
    noise::{Care, Noise},
    probe::Probe,
    random::Random,
    sample::Sample,
};
use crate::{denoise::shot_noise::Camera, number::to_digits};

/// A camera that was given is trusted over the estimate while their variances are within this factor.
const AGREEMENT: f64 = 1.5;

pub(super) struct Channel {
    pub sample: Sample,
    /// `None` if there is none. With shot noise, only its correlation counts.
    noise: Option<Noise>,
    /// If the noise grows with brightness, and that is to be heeded.
    line: Option<VarianceLine>,
    pub care: Care,
    pub sees_shot_noise: bool,
    /// The one that was given, or else an estimate, in the data's units. Without shot noise, it is close to linear.
    pub camera: Camera,
    /// The variance of the noise over what a given camera predicts, if they disagree.
    pub disagreement: Option<f64>,
}

impl Channel {
    /// `expects_shot_noise` is whether the user says that there is some.
    pub fn new(sample: Sample, care: Care, expects_shot_noise: bool, given: Option<Camera>) -> Self {
        let sample = if care == Care::Quick { sample } else { sample.without_hot_pixels() };
        let mut noise = Noise::of(&sample.blocks, care).filter(|noise| noise.sigma() > sample.resolution);
        let is_white = noise.as_ref().is_none_or(Noise::is_white);
        let mut line = VarianceLine::of(&sample.blocks, is_white, expects_shot_noise);
        // A few photons on a blank ground may leave no patch that looks noisy.
        line = line.filter(|line| noise.is_some() || are_single_photons(&sample, line));
        let sees_shot_noise = line.is_some();
        line = line.filter(|_| care == Care::Thorough);
        if let Some(line) = &mut line {
            noise = Some(shot_noise(&sample, line, is_white));
        }

        let variance = noise.as_ref().map_or(sample.resolution, Noise::sigma).powi(2);
        let estimate = line.unwrap_or(VarianceLine::nearly_level(variance, sample.mean, sample.range));
        let camera = given
            .unwrap_or_else(|| rounded(sample.camera_of(&estimate), (sample.range[0] - estimate.zero) * sample.unit));
        let mut disagreement = None;
        if let (Some(given), Some(noise)) = (given.map(|given| sample.line_of(&given)), &noise) {
            let factor = estimate.at(sample.mean) / given.at(sample.mean).max(0.0);
            if !(AGREEMENT.recip()..AGREEMENT).contains(&factor) {
                disagreement = factor.is_finite().then_some(factor);
            } else if noise.is_white() {
                line = Some(given);
            }
        }

        let care = if matches!(noise, Some(Noise::Measured(_))) { Care::Thorough } else { care };
        let channel = Self { sample, noise, line, care, sees_shot_noise, camera, disagreement };
        if let Some(noise) = &channel.noise {
            log::debug!("the noise is {:.3e} RMS: {noise:.3?}", channel.sigma() * channel.sample.unit);
        }
        channel
    }

    pub fn is_noisy(&self) -> bool {
        self.noise.is_some()
    }

    /// The RMS of the noise, in the sample's units.
    pub fn sigma(&self) -> f64 {
        match (&self.line, &self.noise) {
            (Some(line), _) => line.at(self.sample.mean).max(0.0).sqrt(),
            (None, noise) => noise.as_ref().map_or(0.0, Noise::sigma),
        }
    }

    /// The same after the camera's transform.
    pub fn stabilised_sigma(&self) -> f64 {
        let line = self.sample.line_of(&self.camera);
        self.sigma() / (line.at(self.sample.mean).max(0.0) + 0.375 * line.gain.powi(2)).sqrt()
    }

    pub fn probe(&self, block: &Array3<f32>, random: &mut Random) -> Probe {
        // A large probe smooths the solver's kinks, but adds noise, which raises the weight.
        let size = if self.care == Care::Quick { 0.3 } else { 0.15 };
        match (&self.line, &self.noise) {
            (Some(line), Some(noise)) if noise.is_white() => Probe::of_white_shot_noise(block, line, random),
            (Some(line), Some(noise)) => Probe::of_blurred_shot_noise(block, line, noise, size, random),
            (_, noise) => Probe::of_even_noise(block, noise.as_ref().unwrap_or(&Noise::white(0.0)), size, random),
        }
    }
}

/// The correlation of shot noise, which shows best once its variance is even. If `line` was measured as blurred noise,
/// this gives it its true slope.
fn shot_noise(sample: &Sample, line: &mut VarianceLine, is_white: bool) -> Noise {
    let stabilised = (!is_white).then(|| sample.stabilised(&sample.camera_of(line)));
    let blurred = stabilised.and_then(|blocks| Noise::of(&blocks, Care::Quick)).filter(|noise| !noise.is_white());
    match &blurred {
        Some(noise) => {
            let mut random = Random::default();
            let drawn: Vec<_> = sample.blocks.iter().map(|block| noise.draw(block.dim().into(), &mut random)).collect();
            line.gain *= Typical::of(&drawn, false).map_or(1.0, |measured| noise.sigma().powi(2) / measured.power);
        }
        None if !is_white => *line = VarianceLine::of(&sample.blocks, true, true).unwrap_or(*line),
        None => {}
    }
    // A detector that counts photons gives its least value wherever none came.
    let least = sample.range[0];
    let are_least = || sample.blocks.iter().flatten().map(|&value| f64::from(value) == least);
    if (least - line.zero).abs() < line.gain && 100 * are_least().filter(|&it| it).count() > are_least().count() {
        (line.zero, line.offset) = (least, least);
    }
    blurred.unwrap_or(Noise::white(line.at(sample.mean).max(0.0)))
}

/// Whether the steps between neighbours are single photons, unlike the edges of a drawing.
fn are_single_photons(sample: &Sample, line: &VarianceLine) -> bool {
    (0.8..1.25).contains(&line.gain) && (line.zero - sample.range[0]).abs() < 0.1
}

/// To three digits. The offset gets as many as keep it to a hundredth of the gain, or of its distance from the data.
fn rounded(Camera { gain, offset, read }: Camera, distance: f64) -> Camera {
    let digits = |value: f64| value.abs().log10().floor() - gain.max(distance).log10().floor() + 3.0;
    let fixed =
        |value: f64| if digits(value) >= 1.0 { to_digits(value, digits(value).min(17.0) as usize) } else { 0.0 };
    Camera { gain: to_digits(gain, 3), offset: fixed(offset), read: to_digits(read, 3) }
}
