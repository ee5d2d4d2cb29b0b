//! Between the user's samples and the solver's `f32`.
//!
//! The iteration is equivariant under scaling, and scaling by a power of two is exact. Bringing
//! the weight to between 1 and 2 keeps `|p|²` in range for data near 1e-25 or 1e25.

use fearless_simd::{Level, dispatch};

use crate::{
    backend::Filler,
    error::{Error, Result, err},
    volume::{Number, Samples, Source, blocks, region_len, slab_shape, unravel, with_element},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scale {
    factor: f64,
}

impl Scale {
    pub const NONE: Self = Self { factor: 1.0 };

    /// The largest scaled value whose square, summed over a slab, is sure to stay finite.
    pub const MAX_MAGNITUDE: f32 = (1u64 << 50) as f32;

    pub fn for_weight(weight: f64) -> Self {
        let biased_exponent = (weight.to_bits() >> 52).clamp(1, 2045);
        Self { factor: f64::from_bits((2046 - biased_exponent) << 52) }
    }

    pub fn apply(self, value: f64) -> f64 {
        value * self.factor
    }

    pub fn undo(self, value: f64) -> f64 {
        value / self.factor
    }

    /// The factor and its inverse, if `f32` holds both.
    pub fn as_f32(self) -> Option<[f32; 2]> {
        Some([self.factor as f32, self.factor.recip() as f32])
            .filter(|pair| pair.iter().all(|factor| factor.is_normal()))
    }

    /// Writes the samples, scaled, to the start of `out`. Returns their largest magnitude, or
    /// `None` if one of them is unusable; [`first_unusable`] then says which.
    pub fn ingest(self, samples: &Samples, out: &mut Filler<'_>) -> Result<Option<f32>> {
        let peak = with_element!(samples.dtype(), T => {
            let samples = samples.as_slice::<T>()?;
            dispatch!(Level::new(), _simd => match self.as_f32() {
                Some([factor, _]) if T::FITS_F32 => ingest(samples, out, |value| value.narrow() * factor),
                _ => ingest(samples, out, |value| self.apply(value.widen()) as f32),
            })
        });
        Ok(Some(peak).filter(|&peak| peak <= Self::MAX_MAGNITUDE))
    }

    /// Fills `out` from the start of `results`.
    pub fn deliver(self, results: &[f32], out: &mut Samples) -> Result<()> {
        let inverse = self.factor.recip();
        with_element!(out.dtype(), T => {
            let pairs = out.as_mut_slice::<T>()?.iter_mut().zip(results);
            dispatch!(Level::new(), _simd => match self.as_f32() {
                Some([_, inverse]) if T::FITS_F32 => pairs.for_each(|(out, value)| *out = T::nearest_f32(value * inverse)),
                _ => pairs.for_each(|(out, &value)| *out = T::nearest(f64::from(value) * inverse)),
            })
        });
        Ok(())
    }
}

#[inline(always)]
fn ingest<T: Copy>(samples: &[T], out: &mut Filler<'_>, convert: impl Fn(T) -> f32) -> f32 {
    const CHUNK: usize = 1024;
    let mut floats = [0.0f32; CHUNK];
    // As integers, magnitudes keep their order, and infinities and NaNs come above them all.
    let mut peak_bits = 0;
    for (index, chunk) in samples.chunks(CHUNK).enumerate() {
        for (float, &sample) in floats.iter_mut().zip(chunk) {
            *float = convert(sample);
            peak_bits = peak_bits.max(float.abs().to_bits());
        }
        out.put(index * CHUNK * 4, bytemuck::cast_slice(&floats[..chunk.len()]));
    }
    f32::from_bits(peak_bits)
}

/// The error for the first sample, in C order, that is not finite or that `too_large` refuses.
/// Searching afresh gives the same index whichever tile met one first.
pub(super) fn first_unusable(source: &mut dyn Source, too_large: impl Fn(f64) -> bool) -> Error {
    let mut search = || {
        let shape = source.shape().to_vec();
        let block = slab_shape(&shape, 1 << 16);
        let mut samples = Samples::new(source.dtype(), block.iter().product())?;
        let mut passed = 0;
        for region in blocks(&shape, &block) {
            samples.set_len(region_len(&region));
            source.read(&region, &mut samples)?;
            let unusable = |&(_, value): &(u64, f64)| !value.is_finite() || too_large(value);
            let found = with_element!(samples.dtype(), T => {
                (passed..).zip(samples.as_slice::<T>()?.iter().map(|value| value.widen())).find(unusable)
            });
            if let Some((index, value)) = found {
                let at = unravel(index, &shape);
                return Ok(if value.is_finite() {
                    err!(
                        InvalidData,
                        "the value {value:e} at index {at:?} is over 1e15 times the weight, which is past 32-bit arithmetic; \
                         use a larger weight, or replace the value if it marks missing data"
                    )
                } else {
                    err!(
                        InvalidData,
                        "the input holds {value} at index {at:?}; replace every NaN and infinity with a number"
                    )
                });
            }
            passed += samples.len() as u64;
        }
        Ok(err!(InvalidData, "the input changed while it was being read"))
    };
    search().unwrap_or_else(|error: Error| error)
}
