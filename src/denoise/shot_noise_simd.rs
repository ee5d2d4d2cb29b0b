//! A conversion with shot noise, for the usual case: samples and a camera that `f32` holds.

use fearless_simd::{f32x16, prelude::*, u32x16};

use super::{
    convert::{Delivery, Scale},
    shot_noise::{Camera, FLOOR, at_least, at_most, photons_from},
};
use crate::{backend::ByteWriter, kernel::Pointwise, volume::Number};

/// Results that are worked on at once. They stay in the first-level cache.
const GROUP: usize = 256;

/// Its fields mean what those of a `Conversion` do.
#[derive(Clone, Copy)]
pub(super) struct FastCamera {
    pub scale: Scale,
    pub camera: Camera,
    pub fill: Option<f64>,
    pub keeps_nan: bool,
    pub bounds: [f64; 2],
}

impl FastCamera {
    /// Whether neither the camera's numbers nor the scale could overflow `f32` on the way.
    pub fn is_usable(&self) -> bool {
        let are_moderate = [self.camera.gain, self.scale.apply(1.0)].iter().all(|number| (1e-9..1e9).contains(number));
        are_moderate && self.camera.offset.abs() < 1e9
    }

    /// Whether some samples may lie outside the image.
    fn is_masked(&self) -> bool {
        self.keeps_nan || self.fill.is_some()
    }

    /// As [`Scale::ingest`].
    #[inline(always)]
    pub fn ingest<S: Simd, T: Number>(self, simd: S, samples: &[T], out: ByteWriter<'_>) -> f32 {
        let (Self { scale, camera, fill, keeps_nan, .. }, is_masked) = (self, self.is_masked());
        let (factor, fill) = (scale.apply(2.0) as f32, fill.unwrap_or(f64::NAN) as f32);
        // As integers, magnitudes keep their order, and infinities and NaNs come above them all.
        let mut peak_bits = u32x16::splat(simd, 0);
        out.convert(
            samples,
            #[inline(always)]
            |line: &[T; 16]| {
                let (mut samples, mut photons) = ([0.0; 16], [0.0; 16]);
                for lane in 0..16 {
                    (samples[lane], photons[lane]) = (line[lane].narrow(), camera.under_the_root(line[lane].widen()));
                }
                let samples = f32x16::simd_from(simd, samples);
                let photons = f32x16::simd_from(simd, photons);
                let mut values = replaced(photons, photons.simd_lt(0.0), 0.0).sqrt() * factor;
                // The transform has turned minus infinity into zero.
                let mut magnitudes = replaced(values, samples.simd_eq(f32::NEG_INFINITY), f32::INFINITY).abs();
                if is_masked {
                    if keeps_nan {
                        let is_nan = !samples.simd_eq(samples);
                        (values, magnitudes) =
                            (replaced(values, is_nan, Pointwise::OUTSIDE), replaced(magnitudes, is_nan, 0.0));
                    }
                    let is_filled = samples.simd_eq(fill);
                    (values, magnitudes) =
                        (replaced(values, is_filled, Pointwise::FILLED), replaced(magnitudes, is_filled, 0.0));
                }
                peak_bits = peak_bits.max(magnitudes.bitcast::<u32x16<S>>());
                <[f32; 16]>::from(values)
            },
        );
        f32::from_bits(<[u32; 16]>::from(peak_bits).into_iter().fold(0, u32::max))
    }

    /// As [`Scale::deliver`]. Results are counted from the camera's offset, so that no rounding is missed.
    #[inline(always)]
    pub fn deliver<S: Simd, T: Number>(self, simd: S, values: &[f32], out: ByteWriter<'_>) -> Delivery {
        let (Self { scale, camera, fill, bounds, .. }, is_masked) = (self, self.is_masked());
        let [gain, black, least, most, unit, read_variance] =
            [camera.gain, camera.offset, bounds[0], bounds[1], scale.undo(1.0), camera.read_variance()]
                .map(|number| number as f32);
        let black_error = (camera.offset - f64::from(black)) as f32;
        let (fill, nan) = (T::nearest(fill.unwrap_or(0.0)), T::nearest(f64::NAN));
        let (factor, mut squared_rounding, mut squared_roots) = (scale.apply(1.0) as f32, 0.0, 0.0);
        out.convert_padded(
            values,
            Pointwise::OUTSIDE,
            #[inline(always)]
            |values: &[f32; GROUP]| {
                // In one loop, each step would wait for the one before it.
                let (mut roots, mut results, mut samples) = ([0.0; GROUP], [0.0; GROUP], [T::zeroed(); GROUP]);
                for at in 0..GROUP {
                    roots[at] = at_least(values[at] * unit, FLOOR);
                    results[at] = roots[at].recip();
                }
                for at in 0..GROUP {
                    results[at] =
                        gain * at_least(photons_from(roots[at], results[at]) - read_variance, 0.0) + black_error;
                }
                for at in 0..GROUP {
                    let unbounded = black + results[at];
                    let bounded = at_most(at_least(unbounded, least), most);
                    let exact = if bounded == unbounded { results[at] } else { bounded - black };
                    samples[at] = T::nearest_f32(bounded);
                    results[at] = ((samples[at].narrow() - black) - exact) * factor;
                }
                squared_rounding += sum_of_squares(simd, &results, values);
                squared_roots += sum_of_squares(simd, &roots, values);
                if is_masked {
                    for (sample, &value) in samples.iter_mut().zip(values) {
                        let mark = if value == Pointwise::FILLED { fill } else { nan };
                        *sample = if value >= Pointwise::OUTSIDE { mark } else { *sample };
                    }
                }
                samples
            },
        );
        let outside = if is_masked { values.iter().filter(|&&value| value >= Pointwise::OUTSIDE).count() } else { 0 };
        Delivery { outside, squared_rounding, squared_slope: (0.5 * camera.gain).powi(2) * squared_roots }
    }
}

#[inline(always)]
fn replaced<S: Simd>(values: f32x16<S>, lanes: <f32x16<S> as SimdBase<S>>::Mask, with: f32) -> f32x16<S> {
    lanes.select(f32x16::splat(values.simd, with), values)
}

/// Of the terms whose values lie within the image.
#[inline(always)]
fn sum_of_squares<S: Simd>(simd: S, terms: &[f32; GROUP], values: &[f32; GROUP]) -> f64 {
    let mut sums = f32x16::splat(simd, 0.0);
    for (&terms, &values) in terms.as_chunks::<16>().0.iter().zip(values.as_chunks::<16>().0) {
        let (terms, values) = (f32x16::simd_from(simd, terms), f32x16::simd_from(simd, values));
        sums += replaced(terms * terms, values.simd_ge(Pointwise::OUTSIDE), 0.0);
    }
    sums.reduce_sum().into()
}
