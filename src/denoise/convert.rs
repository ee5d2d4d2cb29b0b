//! Between the user's samples and the solver's `f32`.
//!
//! The iteration is equivariant under scaling, and scaling by a power of two is exact. Bringing
//! the weight to between 1 and 2 keeps `|p|²` in range for data near 1e-25 or 1e25. Any
//! [offset](super::offset) is subtracted first.
//!
//! Floats are scaled and checked here, in the same loop that copies them, and not on the device. The
//! copy waits for memory, so that costs nothing, and a GPU may flush tiny values to zero or miss a NaN.

use std::ops::Range;

use fearless_simd::{Level, dispatch, f32x16, prelude::*, u32x16};

use super::choice::Choice;
use crate::{
    DType,
    backend::ByteWriter,
    error::{Error, err},
    kernel::{BusType, Constants, InOut, Pointwise},
    volume::{Number, Samples, Source, blocks, placed, region_len, region_shape, slab_shape, unravel, with_element},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scale {
    factor: f64,
    offset: f64,
}

impl Scale {
    pub const NONE: Self = Self { factor: 1.0, offset: 0.0 };

    /// The largest scaled value whose square, summed over a slab, is sure to stay finite.
    pub const MAX_MAGNITUDE: f32 = (1u64 << 50) as f32;

    pub fn for_weight(weight: f64) -> Self {
        let biased_exponent = (weight.to_bits() >> 52).clamp(1, 2045);
        Self { factor: f64::from_bits((2046 - biased_exponent) << 52), offset: 0.0 }
    }

    /// The scale of the sums that a run adds up over all its channels.
    pub fn of_certificate(choice: &Choice, is_copy: bool) -> Self {
        if is_copy || choice.largest_weight() == 0.0 { Self::NONE } else { Self::for_weight(choice.largest_weight()) }
    }

    pub fn with_offset(self, offset: f64) -> Self {
        Self { offset, ..self }
    }

    pub fn offset(self) -> f64 {
        self.offset
    }

    /// For a difference of samples, such as the weight.
    pub fn apply(self, difference: f64) -> f64 {
        difference * self.factor
    }

    /// For a sample, or a bound on one.
    #[inline(always)]
    pub fn apply_to_sample(self, sample: impl Number) -> f64 {
        self.apply(sample.minus(self.offset))
    }

    /// The reverse of [`apply`](Self::apply).
    pub fn undo(self, value: f64) -> f64 {
        value / self.factor
    }

    /// The factor for the input and its inverse for the output, if `f32` holds both and there is no offset.
    pub fn as_f32(self) -> Option<InOut<f32>> {
        let (input, output) = (self.factor as f32, self.factor.recip() as f32);
        (input.is_normal() && output.is_normal() && self.offset == 0.0).then_some(InOut { input, output })
    }

    /// How samples of a type cross the bus. Short integers go as they are, and the device scales them.
    pub fn bus_type(self, dtype: DType) -> BusType {
        match dtype {
            _ if self.as_f32().is_none_or(|InOut { input: factor, .. }| 65536.0 * factor > Self::MAX_MAGNITUDE) => {
                BusType::F32
            }
            DType::U8 => BusType::U8,
            DType::I8 => BusType::I8,
            DType::U16 => BusType::U16,
            DType::I16 => BusType::I16,
            _ => BusType::F32,
        }
    }

    /// Writes samples of this type to `out` as they cross the bus. Returns the largest magnitude that
    /// was rounded or scaled on the way. If that is not at most [`MAX_MAGNITUDE`](Self::MAX_MAGNITUDE),
    /// a sample is unusable, and [`first_unusable`] says which.
    pub fn ingest(self, constants: &Constants, dtype: DType, samples: &[u8], out: ByteWriter<'_>) -> f32 {
        if constants.bus_types.input != BusType::F32 {
            out.copy(samples);
            return 0.0;
        }
        let masked = constants.pointwise.is_masked();
        if let (DType::F32, Some(InOut { input: factor, .. })) = (dtype, self.as_f32()) {
            return dispatch!(Level::new(), simd => ingest_f32(simd, bytemuck::cast_slice(samples), masked, out, factor));
        }
        with_element!(dtype, T => {
            let samples: &[T] = bytemuck::cast_slice(samples);
            dispatch!(Level::new(), _simd => match self.as_f32() {
                Some(InOut { input: factor, .. }) if T::FITS_F32 => {
                    ingest(samples, masked, out, |value| value.narrow() * factor)
                }
                _ => ingest(samples, masked, out, |value| self.apply_to_sample(value) as f32),
            })
        })
    }

    /// The reverse of [`ingest`](Self::ingest).
    pub fn deliver(self, constants: &Constants, dtypes: InOut<DType>, staged: &[u8], out: ByteWriter<'_>) -> Delivery {
        if constants.bus_types.output != BusType::F32 {
            out.copy(staged);
            return Delivery::default();
        }
        let masked = constants.pointwise.is_masked();
        let (values, inverse): (&[f32], f64) = (bytemuck::cast_slice(staged), self.factor.recip());
        let outside = if masked { values.iter().filter(|&&value| value == Pointwise::OUTSIDE).count() } else { 0 };
        // Scaling rounds nothing, and only an `f64` input can lie past the range of `f32`.
        let squared_rounding = match (dtypes.output, self.as_f32()) {
            (DType::F32, Some(InOut { output: inverse, .. })) if dtypes.input != DType::F64 => {
                dispatch!(Level::new(), simd => deliver_f32(simd, values, masked, out, inverse));
                0.0
            }
            (DType::F64, _) if self.offset == 0.0 => {
                let convert = |value| f64::nearest(f64::from(value) * inverse);
                dispatch!(Level::new(), _simd => deliver(values, masked, out, convert));
                0.0
            }
            (dtype, scales) => with_element!(dtype, T => dispatch!(Level::new(), _simd => match scales {
                Some(InOut { output: inverse, .. }) if T::FITS_F32 => {
                    self.deliver_rounded(values, masked, out, |value| T::nearest_f32(value * inverse))
                }
                _ if self.offset == 0.0 => {
                    self.deliver_rounded(values, masked, out, |value| T::nearest(f64::from(value) * inverse))
                }
                _ => self.deliver_rounded(values, masked, out, |value| {
                    T::nearest_sum(self.offset, f64::from(value) * inverse)
                }),
            })),
        };
        Delivery { outside, squared_rounding, squared_slope: 0.0 }
    }

    /// As [`deliver`], and returns the sum of the squares of how far `convert` moved the values.
    #[inline(always)]
    fn deliver_rounded<T: Number>(
        self,
        values: &[f32],
        masked: bool,
        out: ByteWriter<'_>,
        convert: impl Fn(f32) -> T,
    ) -> f64 {
        deliver(values, masked, out, &convert);
        // Sums side by side, since a single one would not vectorise.
        let mut sums = [0.0; 16];
        for line in values.chunks(sums.len()) {
            for (sum, &value) in sums.iter_mut().zip(line) {
                let moved = self.apply_to_sample(convert(value)) - f64::from(value);
                *sum += if value == Pointwise::OUTSIDE { 0.0 } else { moved * moved };
            }
        }
        sums.into_iter().sum()
    }
}

/// What is learnt of results as they are converted to the output's type.
#[derive(Clone, Copy, Default)]
pub(super) struct Delivery {
    /// How many lie outside the image.
    pub outside: usize,
    /// These two are as in a [`Certificate`](super::certificate::Certificate).
    pub squared_rounding: f64,
    pub squared_slope: f64,
}

impl std::ops::AddAssign for Delivery {
    fn add_assign(&mut self, other: Self) {
        self.outside += other.outside;
        self.squared_rounding += other.squared_rounding;
        self.squared_slope += other.squared_slope;
    }
}

/// Samples that are converted at once, by a loop that is long enough for the compiler to vectorise.
const GROUP: usize = 256;

#[inline(always)]
fn ingest<T: Number>(samples: &[T], masked: bool, out: ByteWriter<'_>, convert: impl Fn(T) -> f32) -> f32 {
    // As integers, magnitudes keep their order, and infinities and NaNs come above them all.
    let mut peak_bits = 0;
    out.convert(
        samples,
        #[inline(always)]
        |group: &[T; GROUP]| {
            let mut floats = [0.0_f32; GROUP];
            for (float, &sample) in floats.iter_mut().zip(group) {
                let value = convert(sample);
                let outside = masked && value.is_nan();
                *float = if outside { Pointwise::OUTSIDE } else { value };
                peak_bits = peak_bits.max(if outside { 0 } else { value.abs().to_bits() });
            }
            floats
        },
    );
    f32::from_bits(peak_bits)
}

#[inline(always)]
fn deliver<T: Number>(values: &[f32], masked: bool, out: ByteWriter<'_>, convert: impl Fn(f32) -> T) {
    out.convert(
        values,
        #[inline(always)]
        |group: &[f32; GROUP]| {
            let mut samples = [T::zeroed(); GROUP];
            samples.iter_mut().zip(group).for_each(|(sample, &value)| *sample = convert(value));
            if masked {
                let outside = samples.iter_mut().zip(group).filter(|(_, value)| **value == Pointwise::OUTSIDE);
                outside.for_each(|(sample, _)| *sample = T::nearest(f64::NAN));
            }
            samples
        },
    );
}

/// As [`ingest`], but each cache line stays in registers, which makes it as fast as a bare copy.
#[inline(always)]
fn ingest_f32<S: Simd>(simd: S, samples: &[f32], masked: bool, out: ByteWriter<'_>, factor: f32) -> f32 {
    let mut peak_bits = u32x16::splat(simd, 0);
    out.convert(
        samples,
        #[inline(always)]
        |&line: &[f32; 16]| {
            let mut values = f32x16::simd_from(simd, line) * factor;
            let mut magnitudes = values.abs();
            if masked {
                let is_number = values.simd_eq(values);
                values = is_number.select(values, f32x16::splat(simd, Pointwise::OUTSIDE));
                magnitudes = is_number.select(magnitudes, f32x16::splat(simd, 0.0));
            }
            peak_bits = peak_bits.max(magnitudes.bitcast::<u32x16<S>>());
            <[f32; 16]>::from(values)
        },
    );
    f32::from_bits(<[u32; 16]>::from(peak_bits).into_iter().fold(0, u32::max))
}

/// As [`deliver`], in the manner of [`ingest_f32`].
#[inline(always)]
fn deliver_f32<S: Simd>(simd: S, values: &[f32], masked: bool, out: ByteWriter<'_>, inverse: f32) {
    out.convert(
        values,
        #[inline(always)]
        |&line: &[f32; 16]| {
            let values = f32x16::simd_from(simd, line);
            let mut samples = (values * inverse).max(f32::MIN).min(f32::MAX);
            if masked {
                samples = values.simd_eq(Pointwise::OUTSIDE).select(f32x16::splat(simd, f32::NAN), samples);
            }
            <[f32; 16]>::from(samples)
        },
    );
}

/// The error for the first sample of `reach`, in C order, that `unusable` refuses.
/// Searching afresh gives the same index whichever tile met one first.
pub(super) fn first_unusable(source: &mut dyn Source, reach: &[Range<usize>], unusable: impl Fn(f64) -> bool) -> Error {
    find_unusable(source, reach, unusable).unwrap_or_else(changed_while_read)
}

pub(super) fn changed_while_read() -> Error {
    err!(InvalidData, "the input changed while it was being read")
}

/// As [`first_unusable`], if there is such a sample or the source fails.
pub(super) fn find_unusable(
    source: &mut dyn Source,
    reach: &[Range<usize>],
    unusable: impl Fn(f64) -> bool,
) -> Option<Error> {
    let mut search = || {
        let shape = region_shape(reach);
        let block = slab_shape(&shape, 1 << 16);
        let mut samples = Samples::new(source.dtype(), block.iter().product())?;
        let mut passed = 0;
        for region in blocks(&shape, &block) {
            samples.set_len(region_len(&region));
            source.read(&placed(&region, reach), &mut samples)?;

            let found = with_element!(samples.dtype(), T => {
                (passed..).zip(samples.as_slice::<T>()?.iter().map(|value| value.widen())).find(|&(_, value)| unusable(value))
            });
            if let Some((index, value)) = found {
                let at: Vec<usize> =
                    unravel(index, &shape).iter().zip(reach).map(|(at, range)| range.start + at).collect();
                let error = if value.is_finite() {
                    let shown = crate::number::rounded(value);
                    err!(
                        InvalidData,
                        "the value {shown} at index {at:?} is over 1e15 times the weight, which is past 32-bit \
                         arithmetic; use a larger weight, or replace the value if it marks missing data"
                    )
                } else if value.is_nan() {
                    err!(
                        InvalidData,
                        [keep_nan = "true"],
                        "the input holds NaN at index {at:?}; replace it, or leave such voxels out"
                    )
                } else {
                    err!(
                        InvalidData,
                        "the input holds {value} at index {at:?}; replace every infinity with a number or a NaN"
                    )
                };
                return Ok(Some(error.at_sample(&at)));
            }
            passed += samples.len() as u64;
        }
        Ok(None)
    };
    search().unwrap_or_else(Some)
}
