//! One channel's way from the user's samples to the solver's `f32` and back, with a fill value and with shot noise.
//!
//! Both are dealt with here, in the loop that copies the samples, so every backend has them without kernels of its own.
//! The usual case, which has neither, is left to [`Scale`].

use fearless_simd::{Level, dispatch};

use super::{
    convert::{Delivery, Scale},
    shot_noise::Camera,
};
use crate::{
    DType,
    backend::ByteWriter,
    kernel::{Constants, InOut, Pointwise},
    volume::{Number, with_element},
};

/// Samples that are converted at once, by loops that are long enough for the compiler to vectorise.
const GROUP: usize = 256;
/// Results that are written at once. Each write ends with a fence.
const RUN: usize = 16 * GROUP;

#[derive(Clone, Copy, Debug)]
pub(super) struct Conversion {
    pub scale: Scale,
    pub camera: Option<Camera>,
    /// As the input's type holds it.
    pub fill: Option<f64>,
    pub keeps_nan: bool,
    /// The bounds on the result, in the data's units.
    pub bounds: [f64; 2],
}

impl Conversion {
    /// Whether it does more than scale, so that the samples must pass through the host as floats.
    pub fn needs_host(&self) -> bool {
        self.camera.is_some() || self.fill.is_some()
    }

    /// A bound on the result, in the solver's units.
    pub fn bound(&self, bound: f64) -> f64 {
        match self.camera {
            // No result lies below the camera's offset, so such a bound is left to the clamp in `deliver`.
            Some(camera) => {
                self.scale.apply(camera.stabilise_bound(bound).max(if bound.is_finite() { 0.0 } else { bound }))
            }
            None => self.scale.apply_to_sample(bound),
        }
    }

    pub fn is_unusable(&self, sample: f64) -> bool {
        let magnitude = match self.camera {
            Some(camera) if sample.is_finite() => self.scale.apply(camera.stabilise(sample).into()),
            _ => self.scale.apply_to_sample(sample).abs(),
        };
        if sample.is_nan() {
            !self.keeps_nan
        } else {
            magnitude as f32 > Scale::MAX_MAGNITUDE && Some(sample) != self.fill
        }
    }

    /// As [`Scale::ingest`].
    pub fn ingest(&self, constants: &Constants, dtype: DType, samples: &[u8], out: ByteWriter<'_>) -> f32 {
        if !self.needs_host() {
            return self.scale.ingest(constants, dtype, samples, out);
        }
        let scale = self.scale;
        let peak = with_element!(dtype, T => {
            let samples: &[T] = bytemuck::cast_slice(samples);
            dispatch!(Level::new(), _simd => match self.camera {
                None => self.ingest_with(samples, out, #[inline(always)] |sample| scale.apply_to_sample(sample) as f32),
                Some(camera) => self.ingest_with(samples, out, #[inline(always)] |sample| {
                    // The transform would turn minus infinity into zero.
                    let sample = if sample.widen() == f64::NEG_INFINITY { f64::INFINITY } else { sample.widen() };
                    scale.apply(camera.stabilise(sample).into()) as f32
                }),
            })
        });
        // The certificate needs to know how bright the result can be.
        if self.camera.is_some() && peak < constants.pointwise.lower { constants.pointwise.lower } else { peak }
    }

    #[inline(always)]
    fn ingest_with<T: Number>(&self, samples: &[T], out: ByteWriter<'_>, convert: impl Fn(T) -> f32) -> f32 {
        // As integers, magnitudes keep their order, and infinities and NaNs come above them all.
        let (fill, keeps_nan, mut peak_bits) = (self.fill.unwrap_or(f64::NAN), self.keeps_nan, 0);
        out.convert(
            samples,
            #[inline(always)]
            |group: &[T; GROUP]| {
                let mut floats = [0.0_f32; GROUP];
                for (float, &sample) in floats.iter_mut().zip(group) {
                    let value = convert(sample);
                    let is_filled =
                        if T::FITS_F32 { sample.narrow() == fill as f32 } else { sample.minus(fill) == 0.0 };
                    let is_nan = keeps_nan & value.is_nan();
                    *float = if is_filled {
                        Pointwise::FILLED
                    } else if is_nan {
                        Pointwise::OUTSIDE
                    } else {
                        value
                    };
                    peak_bits = peak_bits.max(if is_filled | is_nan { 0 } else { value.abs().to_bits() });
                }
                floats
            },
        );
        f32::from_bits(peak_bits)
    }

    /// As [`Scale::deliver`].
    pub fn deliver(&self, constants: &Constants, dtypes: InOut<DType>, staged: &[u8], out: ByteWriter<'_>) -> Delivery {
        if !self.needs_host() {
            return self.scale.deliver(constants, dtypes, staged, out);
        }
        let (values, unit, [min, max]) = (bytemuck::cast_slice(staged), self.scale.undo(1.0), self.bounds);
        with_element!(dtypes.output, T => dispatch!(Level::new(), _simd => match self.camera {
            None => {
                self.deliver_with::<T>(values, out, self.scale.offset(), #[inline(always)] |value| (f64::from(value) * unit, 0.0))
            }
            Some(camera) => self.deliver_with::<T>(values, out, 0.0, #[inline(always)] |value| {
                let value = (f64::from(value) * unit) as f32;
                let restored = camera.restore(value);
                let raised = if restored < min { min } else { restored };
                (if raised > max { max } else { raised }, camera.slope_at(value))
            }),
        }))
    }

    /// `restore` gives a result less `offset`, and its slope.
    #[inline(always)]
    fn deliver_with<T: Number>(
        &self,
        values: &[f32],
        mut out: ByteWriter<'_>,
        offset: f64,
        restore: impl Fn(f32) -> (f64, f64),
    ) -> Delivery {
        let (fill, nan, factor) = (T::nearest(self.fill.unwrap_or(0.0)), T::nearest(f64::NAN), self.scale.apply(1.0));
        // Sums side by side, since a single one would not vectorise.
        let (mut samples, mut outside, mut roundings, mut slopes) = ([T::zeroed(); RUN], 0, [0.0; GROUP], [0.0; GROUP]);
        for (values, start) in values.chunks(RUN).zip((0..).step_by(RUN * size_of::<T>())) {
            for (samples, values) in samples.chunks_mut(GROUP).zip(values.chunks(GROUP)) {
                let mut count = 0_u32;
                for index in 0..values.len().min(samples.len()).min(GROUP) {
                    let (value, is_outside) = (values[index], values[index] >= Pointwise::OUTSIDE);
                    let (result, slope) = restore(value);
                    let sample = match T::FITS_F32 {
                        true => T::nearest_f32((offset + result) as f32),
                        false => T::nearest_sum(offset, result),
                    };
                    let moved = (sample.minus(offset) - result) * factor;
                    samples[index] = if value == Pointwise::FILLED {
                        fill
                    } else if is_outside {
                        nan
                    } else {
                        sample
                    };
                    roundings[index] += if is_outside { 0.0 } else { moved * moved };
                    slopes[index] += if is_outside { 0.0 } else { slope * slope };
                    count += u32::from(is_outside);
                }
                outside += count as usize;
            }
            let bytes: &[u8] = bytemuck::cast_slice(&samples[..values.len()]);
            out.part(start..start + bytes.len()).copy(bytes);
        }
        Delivery { outside, squared_rounding: roundings.iter().sum(), squared_slope: slopes.iter().sum() }
    }
}
