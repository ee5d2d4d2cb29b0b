//! The offset that is taken from data whose variations `f32` could not otherwise resolve.
//!
//! Adding a constant to the input and the bounds adds it to the solution. So it can be subtracted as the samples
//! are read, and added as the results are written. It depends on the extremes of the whole input and on nothing
//! else, so every cut, region and part has the same one.

use std::ops::Range;

use super::problem_settings::ProblemSettings;
use crate::{
    DType, Samples, Source,
    error::Result,
    volume::{Number, cheap_blocks, region_len, region_shape, slab_shape, whole, with_element},
};

/// Data has an offset only if its largest magnitude is over this many times its range.
const MAGNITUDE_OVER_RANGE: f64 = 1000.0;
/// Nearly all data shows within this many samples that it has none.
const FIRST_SAMPLES: usize = 1 << 12;

/// The least and the greatest of some finite values.
#[derive(Clone, Copy)]
struct Extremes {
    least: f64,
    greatest: f64,
}

impl Extremes {
    const OF_NOTHING: Self = Self { least: f64::INFINITY, greatest: f64::NEG_INFINITY };

    fn with(self, value: f64) -> Self {
        if value.is_finite() { Self { least: self.least.min(value), greatest: self.greatest.max(value) } } else { self }
    }

    /// Whether data with these extremes has no offset. More values cannot change that: what they add to the
    /// largest magnitude, they also add to the range.
    fn rule_out_offset(self) -> bool {
        self.greatest.max(-self.least) <= MAGNITUDE_OVER_RANGE * (self.greatest - self.least)
            && self.least <= self.greatest
    }

    /// The middle of the range, or else zero. It is whole for integers, so that they stay exact.
    fn offset(self, dtype: DType) -> f64 {
        if self.least > self.greatest || self.rule_out_offset() || dtype.fits_f32() {
            return 0.0;
        }
        let middle = self.least.midpoint(self.greatest);
        if dtype.family() == 'f' { middle } else { middle.round() }
    }
}

/// The offset that these values would have by themselves, as samples of this type.
pub(crate) fn offset_of(values: impl Iterator<Item = f64>, dtype: DType) -> f64 {
    values.fold(Extremes::OF_NOTHING, Extremes::with).offset(dtype)
}

/// Reads the source until its offset is known, which takes all of it only if it has one. `wanted` is read first, so
/// that a run on a region usually reads nothing else.
pub(super) fn choose(
    problem: &ProblemSettings,
    source: &mut dyn Source,
    wanted: &[Range<usize>],
    buffer_bytes: u64,
) -> Result<f64> {
    if let Some(stored) = source.reversed() {
        return choose(problem, stored, &Vec::from_iter(wanted.iter().rev().cloned()), buffer_bytes);
    }
    let (dtype, all) = (source.dtype(), whole(source.shape()));
    // What `f32` holds exactly has lost its finer variations already.
    if dtype.fits_f32() {
        return Ok(0.0);
    }
    let most = (buffer_bytes as usize / dtype.bytes()).max(1);
    let corner = slab_shape(&region_shape(wanted), FIRST_SAMPLES.min(most));
    let first: Vec<_> = wanted.iter().zip(corner).map(|(range, side)| range.start..range.start + side).collect();
    let mut boxes = vec![&first[..], wanted, &all];
    boxes.dedup();

    let (mut extremes, fill) = (Extremes::OF_NOTHING, problem.fill);
    for part in boxes {
        let (len, regions) = cheap_blocks(part, source.chunk_shape().as_deref(), most);
        let mut samples = Samples::new(dtype, len)?;
        for region in regions {
            samples.set_len(region_len(&region));
            source.read(&region, &mut samples)?;
            extremes = with_element!(dtype, T => {
                let values = samples.as_slice::<T>()?.iter().map(|sample| sample.widen());
                values.filter(|&value| Some(value) != fill).fold(extremes, Extremes::with)
            });
            if extremes.rule_out_offset() {
                return Ok(0.0);
            }
        }
    }
    // A bound may force the result far from the data.
    let found = [extremes.least, extremes.greatest].into_iter().filter(|value| value.is_finite());
    Ok(found.map(|value| value.clamp(problem.min, problem.max)).fold(extremes, Extremes::with).offset(dtype))
}
