//! One channel's way from the user's samples to the solver's `f32` and back, with a fill value and with shot noise.
//!
//! Both are dealt with here, in the loop that copies the samples, so every backend has them without kernels of its own.
//! The usual case, which has neither, is left to [`Scale`].

use fearless_simd::{Level, dispatch};

use super::{
    convert::{Delivery, Scale},
    shot_noise::{Camera, at_least, at_most, slope},
    shot_noise_simd::FastCamera,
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

    fn fast_camera(&self) -> Option<FastCamera> {
        let Self { scale, camera, fill, keeps_nan, bounds } = *self;
        Some(FastCamera { scale, camera: camera?, fill, keeps_nan, bounds }).filter(FastCamera::is_usable)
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
            dispatch!(Level::new(), simd => match self.camera {
                _ if T::FITS_F32 && let Some(fast) = self.fast_camera() => fast.ingest(simd, samples, out),
                None => self.ingest_with(samples, out, #[inline(always)] move |sample| scale.apply_to_sample(sample) as f32),
                Some(camera) => self.ingest_with(samples, out, #[inline(always)] move |sample| {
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
        let (values, scale, [min, max]) = (bytemuck::cast_slice(staged), self.scale, self.bounds);
        if let Some(fast) = self.fast_camera().filter(|_| with_element!(dtypes.output, T => T::FITS_F32)) {
            return with_element!(dtypes.output, T => dispatch!(Level::new(), simd => fast.deliver::<_, T>(simd, values, out)));
        }
        let (unit, factor, offset) = (scale.undo(1.0), scale.apply(1.0), scale.offset());
        let Some(camera) = self.camera else {
            return with_element!(dtypes.output, T => dispatch!(Level::new(), _simd => {
                self.deliver_with(values, out, #[inline(always)] move |value| rounded::<T>(offset, f64::from(value) * unit, factor))
            }));
        };
        let delivery = with_element!(dtypes.output, T => dispatch!(Level::new(), _simd => {
            self.deliver_with(values, out, #[inline(always)] move |value| {
                rounded::<T>(0.0, at_most(at_least(camera.restore((f64::from(value) * unit) as f32), min), max), factor)
            })
        }));
        let squared_slope =
            dispatch!(Level::new(), _simd => camera.gain.powi(2) * sum_of_squared_slopes(values, unit as f32));
        Delivery { squared_slope, ..delivery }
    }

    /// `restore` gives a sample, and how far rounding has moved it, in the solver's scale.
    #[inline(always)]
    fn deliver_with<T: Number>(
        &self,
        values: &[f32],
        mut out: ByteWriter<'_>,
        restore: impl Fn(f32) -> (T, f32),
    ) -> Delivery {
        let (fill, nan) = (T::nearest(self.fill.unwrap_or(0.0)), T::nearest(f64::NAN));
        let (mut samples, mut delivery) = ([T::zeroed(); RUN], Delivery::default());
        for (values, start) in values.chunks(RUN).zip((0..).step_by(RUN * size_of::<T>())) {
            let (mut outside, mut squares) = (0_u32, [0.0; RUN]);
            for ((out, square), &value) in samples.iter_mut().zip(&mut squares).zip(values) {
                let ((sample, moved), is_outside) = (restore(value), value >= Pointwise::OUTSIDE);
                *out = if value == Pointwise::FILLED {
                    fill
                } else if is_outside {
                    nan
                } else {
                    sample
                };
                *square = if is_outside { 0.0 } else { moved * moved };
                outside += u32::from(is_outside);
            }
            let squared_rounding = sum(
                &squares[..values.len()],
                #[inline(always)]
                |square| square,
            );
            delivery += Delivery { outside: outside as usize, squared_rounding, squared_slope: 0.0 };
            let bytes: &[u8] = bytemuck::cast_slice(&samples[..values.len()]);
            out.part(start..start + bytes.len()).copy(bytes);
        }
        delivery
    }
}

/// The sample that is nearest to `offset + result`, and `factor` times its distance from that.
#[inline(always)]
fn rounded<T: Number>(offset: f64, result: f64, factor: f64) -> (T, f32) {
    let sample = if T::FITS_F32 { T::nearest_f32((offset + result) as f32) } else { T::nearest_sum(offset, result) };
    (sample, ((sample.minus(offset) - result) * factor) as f32)
}

/// In photons, for the results that lie within the image.
#[inline(always)]
fn sum_of_squared_slopes(values: &[f32], unit: f32) -> f64 {
    let mut total = 0.0;
    for run in values.chunks(RUN) {
        total += sum(
            run,
            #[inline(always)]
            move |value| if value >= Pointwise::OUTSIDE { 0.0 } else { slope(value * unit) * slope(value * unit) },
        );
    }
    total
}

/// It keeps sums side by side, since a single one would not vectorise.
#[inline(always)]
fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let ((lines, rest), mut sums) = (values.as_chunks::<64>(), [0.0_f32; 64]);
    for line in lines {
        sums.iter_mut().zip(line).for_each(|(sum, &value)| *sum += term(value));
    }
    sums.into_iter().chain(rest.iter().map(|&value| term(value))).map(f64::from).sum()
}
