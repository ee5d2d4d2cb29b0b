//! How the variance of the noise grows with brightness, and the camera that would explain it.
//!
//! Patches are sorted into levels by their mean. In each level some frequencies pick the flat patches, and others
//! measure their noise. A camera puts those points on a straight line, whose slope is its gain.

use std::ops::RangeInclusive;

use ndarray::Array3;

use super::{
    median::median,
    spectrum::{Transform, each_patch},
};

const LEVELS: usize = 12;
/// The brightest level is halved again and again, since bright voxels are often few, down to this many patches.
const FEW_PATCHES: usize = 24;
/// Shot noise is seen if, for one of these pairs, the variance grows by the first from the darkest level to the
/// brightest, and the slope is the second in standard errors. Blurred noise is harder to tell from texture.
const EVIDENCE_IF_WHITE: &[[f64; 2]] = &[[2.0, 4.5]];
const EVIDENCE_IF_BLURRED: &[[f64; 2]] = &[[10.0, 4.5], [2.5, 13.0]];
/// Less will do if the user says that there is shot noise.
const EVIDENCE_IF_EXPECTED: &[[f64; 2]] = &[[1.0, 2.0]];

/// The variance as a function of the mean, in the sample's units.
#[derive(Clone, Copy, Debug)]
pub(super) struct VarianceLine {
    /// The slope, which is positive.
    pub gain: f64,
    /// The mean at which the variance would be zero.
    pub zero: f64,
    /// The mean where there are no photons. The variance that is left there is read noise.
    pub offset: f64,
}

struct Patch {
    mean: f64,
    /// The mean power at the frequencies that pick flat patches.
    picking: f64,
    /// And at those that measure the noise.
    measured: f64,
    /// And at the highest, where sharp edges show.
    highest: f64,
    third_cumulant: f64,
}

struct Level {
    mean: f64,
    variance: f64,
    /// The standard error of the variance, as a share of it.
    error: f64,
    /// The power at the picking frequencies, over the variance.
    structure: f64,
    /// Likewise, the power at the highest frequencies.
    sharpness: f64,
}

impl VarianceLine {
    pub fn at(&self, mean: f64) -> f64 {
        self.gain * (mean - self.zero)
    }

    /// One that has this variance at `mean`, and changes by about a tenth over `range`. Its zero is near enough for
    /// `f32` to resolve the noise after the transform.
    pub fn nearly_level(variance: f64, mean: f64, [least, greatest]: [f64; 2]) -> Self {
        let zero = least - variance.sqrt() * (10.0 * (greatest - least) / variance.sqrt()).clamp(100.0, 1e4);
        Self { gain: variance / (mean - zero), zero, offset: zero }
    }

    /// `None` if the blocks do not show shot noise.
    ///
    /// Of noise that is not white, this measures a fixed share of the variance, and so too low or too high a gain.
    pub fn of(blocks: &[Array3<f32>], is_white: bool, is_expected: bool) -> Option<Self> {
        let (patches, levels) = levels(blocks, is_white)?;
        let (darkest, brightest) = (levels.first()?, levels.last()?);
        let fit = LineFit::of(&levels);
        let needed = match (is_expected, is_white) {
            (true, _) => EVIDENCE_IF_EXPECTED,
            (false, true) => EVIDENCE_IF_WHITE,
            (false, false) => EVIDENCE_IF_BLURRED,
        };
        let is_met = |[growth, errors]: &[f64; 2]| {
            fit.at(brightest.mean) > growth * fit.at(darkest.mean) && fit.slope > errors * fit.slope_error
        };
        if !needed.iter().any(is_met) || levels.len() < 4 {
            return None;
        }

        // No level may lie below the zero, where the transform would clip it.
        let zero = (fit.centre - fit.typical / fit.slope).min(darkest.mean - 0.5 * darkest.variance / fit.slope);
        let mut line = Self { gain: fit.slope, zero, offset: zero };
        if is_white {
            line.offset = offset(&patches[..patches.len().div_ceil(LEVELS)], &line);
        }
        Some(line)
    }
}

/// The noise as it is at a typical level. Most patches count, so it is precise, but edges add to it.
pub(super) struct Typical {
    /// The power at the frequencies that measure the noise. For white noise, that is its variance.
    pub power: f64,
    /// Whether the frequencies below those have the same power.
    pub is_level: bool,
}

impl Typical {
    pub fn of(blocks: &[Array3<f32>], is_white: bool) -> Option<Self> {
        let (_, levels) = levels(blocks, is_white)?;
        let structure = median(levels.iter().take(LEVELS).map(|level| level.structure))?;
        Some(Self { power: LineFit::of(&levels).typical, is_level: (0.8..1.2).contains(&structure) })
    }
}

/// The patches and their levels, both darkest first.
fn levels(blocks: &[Array3<f32>], is_white: bool) -> Option<(Vec<Patch>, Vec<Level>)> {
    let (mut patches, coefficients) = patches(blocks, is_white)?;
    patches.sort_by(|a, b| a.mean.total_cmp(&b.mean));
    let mut levels: Vec<Level> = split(&patches).map(|patches| Level::of(patches, coefficients)).collect();
    levels.retain(|level| level.variance > 0.0);
    // Noise has a spectrum of one shape at every level. Edges and texture change it, and make a level less sure.
    let &Level { structure, sharpness, .. } = levels.get(levels.len() / 8)?;
    for level in &mut levels {
        let doubt = match is_white {
            true => 0.12 * (level.structure - 1.0).max(0.0),
            false => {
                0.3 * (level.structure / structure - 1.0).abs() + 0.3 * (level.sharpness / sharpness - 1.0).max(0.0)
            }
        };
        level.error = level.error.hypot(doubt);
    }
    Some((patches, levels))
}

/// The usable patches of one plane, and how many coefficients measure each.
fn patches(blocks: &[Array3<f32>], is_white: bool) -> Option<(Vec<Patch>, usize)> {
    let size: [usize; 3] = blocks.first()?.dim().into();
    let mut patch = size.map(|side| side.min(8));
    match size {
        [1, 1, len] => patch[2] = len.min(32),
        _ => patch[(0..3).min_by_key(|&axis| patch[axis])?] = 1,
    }
    let axes = patch.iter().filter(|&&side| side > 1).count() as f64;
    let frequency = |index: [usize; 3]| (0..3).map(|axis| index[axis] as f64 / patch[axis] as f64).sum::<f64>() / axes;
    let bands = |frequencies: RangeInclusive<f64>| -> Vec<usize> {
        let indices = ndarray::indices(patch).into_iter().enumerate();
        indices.filter(|&(_, index)| frequencies.contains(&frequency(index.into()))).map(|(at, _)| at).collect()
    };
    // Blurred noise has too little power at the highest frequencies to stand out from the image's edges.
    let (picking, measured) =
        if is_white { (bands(0.18..=0.49), bands(0.5..=1.0)) } else { (bands(0.06..=0.2), bands(0.21..=0.4)) };
    let highest = bands(0.5..=1.0);
    if picking.is_empty() || highest.is_empty() || measured.is_empty() {
        return None;
    }

    let greatest = blocks.iter().flatten().copied().fold(f32::MIN, f32::max);
    let (mut patches, mut transform) = (Vec::new(), Transform::new(patch));
    each_patch(blocks, patch, |values| {
        let is_saturated = values.iter().filter(|&&value| value == greatest).count() > 1;
        let (len, sum) = (values.len() as f64, values.iter().map(|&value| f64::from(value)).sum::<f64>());
        if is_saturated || sum.is_nan() || values.iter().all(|&value| value == values[0]) {
            return;
        }
        let (mean, coefficients) = (sum / len, transform.of(values));
        let power = |bands: &[usize]| {
            bands.iter().map(|&at| f64::from(coefficients[at]).powi(2)).sum::<f64>() / bands.len() as f64
        };
        let cubes: f64 = values.iter().map(|&value| (f64::from(value) - mean).powi(3)).sum();
        let third_cumulant = cubes * len / ((len - 1.0) * (len - 2.0));
        patches.push(Patch {
            mean,
            picking: power(&picking),
            measured: power(&measured),
            highest: power(&highest),
            third_cumulant,
        });
    });
    Some((patches, measured.len()))
}

/// The levels of sorted patches.
fn split(mut patches: &[Patch]) -> impl Iterator<Item = &[Patch]> {
    let most = patches.len().div_ceil(LEVELS).max(FEW_PATCHES);
    std::iter::from_fn(move || {
        let len = if patches.len() < 2 * FEW_PATCHES { patches.len() } else { most.min(patches.len() / 2) };
        patches.split_off(..len).filter(|level| !level.is_empty())
    })
}

impl Level {
    fn of(patches: &[Patch], coefficients: usize) -> Self {
        let mut powers: Vec<f64> = patches.iter().map(|patch| patch.picking).collect();
        let quartile = *powers.select_nth_unstable_by(patches.len() / 4, f64::total_cmp).1;
        let flat: Vec<&Patch> = patches.iter().filter(|patch| patch.picking <= 1.7 * quartile).collect();
        let mean = |of: fn(&Patch) -> f64| flat.iter().map(|&patch| of(patch)).sum::<f64>() / flat.len() as f64;
        let variance = mean(|patch| patch.measured);
        // Overlapping patches count for half, and no camera follows its line to better than a few percent.
        let error = (4.0 / (flat.len() * coefficients) as f64).sqrt().hypot(0.03);
        let (structure, sharpness) = (mean(|patch| patch.picking) / variance, mean(|patch| patch.highest) / variance);
        Self { mean: mean(|patch| patch.mean), variance, error, structure, sharpness }
    }
}

/// A straight line through the levels, in which those that lie far from it count for little.
struct LineFit {
    /// A mean amid the levels, and the variance there.
    centre: f64,
    typical: f64,
    slope: f64,
    slope_error: f64,
}

impl LineFit {
    fn at(&self, mean: f64) -> f64 {
        self.typical + self.slope * (mean - self.centre)
    }

    fn of(levels: &[Level]) -> Self {
        let weights = levels.iter().map(|level| (level.error * level.variance).powi(-2));
        let mut fit = Self::weighted(levels, &weights.collect::<Vec<_>>());
        for _ in 0..10 {
            let weight = |level: &Level| {
                let expected = fit.at(level.mean).max(0.5 * level.variance);
                ((level.error * expected).powi(2) + 0.25 * (level.variance - expected).powi(2)).recip()
            };
            fit = Self::weighted(levels, &levels.iter().map(weight).collect::<Vec<_>>());
        }
        fit
    }

    fn weighted(levels: &[Level], weights: &[f64]) -> Self {
        let sum = |of: &dyn Fn(&Level) -> f64| levels.iter().zip(weights).map(|(level, w)| w * of(level)).sum::<f64>();
        let total = sum(&|_| 1.0);
        let (centre, typical) = (sum(&|level| level.mean) / total, sum(&|level| level.variance) / total);
        let spread = sum(&|level| (level.mean - centre).powi(2));
        let slope = if spread > 0.0 { sum(&|level| (level.mean - centre) * level.variance) / spread } else { 0.0 };
        let misfit = sum(&|level| (level.variance - typical - slope * (level.mean - centre)).powi(2));
        let misfit = misfit / (levels.len() as f64 - 2.0).max(1.0);
        Self { centre, typical, slope, slope_error: (misfit.max(1.0) / spread).sqrt() }
    }
}

/// The line cannot tell read noise from photons, but only photons are skewed: the third cumulant is the square of the
/// gain, times the mean above the offset. No result falls below the offset, so this errs on the low side.
fn offset(darkest: &[Patch], line: &VarianceLine) -> f64 {
    let count = darkest.len() as f64;
    let mean = darkest.iter().map(|patch| patch.mean).sum::<f64>() / count;
    let cumulant = darkest.iter().map(|patch| patch.third_cumulant).sum::<f64>() / count;
    let scatter = darkest.iter().map(|patch| (patch.third_cumulant - cumulant).powi(2)).sum::<f64>() / count;
    let most = cumulant.max(0.0) + 3.0 * (4.0 * scatter / count).sqrt();
    (mean - most / line.gain.powi(2)).min(darkest[0].mean).max(line.zero)
}
