//! The transform that gives shot noise a standard deviation of 1 at every brightness, and its inverse.
//!
//! The transform is Anscombe's, generalised to a camera with read noise. The inverse is Mäkitalo and Foi's closed
//! form of the unbiased one. The algebraic inverse would be up to a quarter of a photon too low.

/// Below this, the inverse is zero photons. It is the transform of zero.
pub(super) const FLOOR: f32 = 1.224_744_9;

/// Unlike `max`, it is one instruction, and keeps a NaN.
#[inline(always)]
pub(super) fn at_least<T: PartialOrd>(value: T, least: T) -> T {
    if value < least { least } else { value }
}

#[inline(always)]
pub(super) fn at_most<T: PartialOrd>(value: T, most: T) -> T {
    if value > most { most } else { value }
}

/// The unbiased inverse for a camera that counts photons, and has no read noise.
#[inline(always)]
fn photons(value: f32) -> f32 {
    let value = at_least(value, FLOOR);
    photons_from(value, value.recip())
}

/// As [`photons`], from a value that is at least [`FLOOR`], and its reciprocal.
#[inline(always)]
pub(super) fn photons_from(value: f32, inverse: f32) -> f32 {
    (0.25 * value * value - 0.125) + ((0.625 * FLOOR * inverse - 1.375) * (inverse * inverse) + 0.25 * FLOOR * inverse)
}

/// The slope of [`photons`], near enough for an estimate.
#[inline(always)]
pub(super) fn slope(value: f32) -> f32 {
    0.5 * at_least(value, FLOOR)
}

/// A sample is `gain` times a count of photons, plus `offset`, plus Gaussian noise of RMS `read`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Camera {
    pub gain: f64,
    pub offset: f64,
    pub read: f64,
}

impl Camera {
    /// From each three numbers in turn.
    pub fn list(numbers: &[f64]) -> Vec<Self> {
        numbers.as_chunks().0.iter().map(|&[gain, offset, read]| Self { gain, offset, read }).collect()
    }

    pub fn numbers(self) -> [f64; 3] {
        [self.gain, self.offset, self.read]
    }

    pub fn is_usable(self) -> bool {
        let is_finite = self.offset.is_finite() && self.read_variance() <= f32::MAX.into();
        self.gain > 0.0 && self.gain.is_normal() && self.read >= 0.0 && is_finite
    }

    /// In photons squared.
    #[inline(always)]
    pub fn read_variance(self) -> f64 {
        (self.read / self.gain) * (self.read / self.gain)
    }

    /// A NaN stays one.
    #[inline(always)]
    pub fn stabilise(self, sample: f64) -> f32 {
        2.0 * at_least(self.under_the_root(sample), 0.0).sqrt()
    }

    /// The terms can nearly cancel, and the root would magnify their rounding, so they are added in `f64`.
    #[inline(always)]
    pub fn under_the_root(self, sample: f64) -> f32 {
        ((sample - self.offset) * self.gain.recip() + (0.375 + self.read_variance())) as f32
    }

    /// The mean of the samples whose transforms have this mean.
    #[inline(always)]
    pub fn restore(self, value: f32) -> f64 {
        self.gain * at_least(f64::from(photons(value)) - self.read_variance(), 0.0) + self.offset
    }

    /// The value that is restored to this bound on the result. It is minus infinity if all are above the bound.
    pub fn stabilise_bound(self, bound: f64) -> f64 {
        if bound < self.offset || bound == f64::INFINITY {
            return if bound < self.offset { f64::NEG_INFINITY } else { bound };
        }
        let (mut below, mut above) = (0.0, self.stabilise(bound) + 1.0);
        for _ in 0..64 {
            let middle = f32::midpoint(below, above);
            *if self.restore(middle) <= bound { &mut below } else { &mut above } = middle;
        }
        below.into()
    }

    /// No slope of [`restore`](Self::restore) up to this value is steeper.
    pub fn steepest_up_to(self, value: f64) -> f64 {
        self.gain * (0.5 * value.max(FLOOR.into()) + 0.3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAMERA: Camera = Camera { gain: 2.0, offset: 100.0, read: 0.0 };

    #[test]
    fn the_inverse_of_the_mean_transform_is_the_mean() {
        for mean in [0.1_f64, 0.5, 2.0, 10.0, 60.0] {
            let (mut chance, mut expected) = ((-mean).exp(), 0.0);
            for photons in (0..300).map(f64::from) {
                expected += chance * f64::from(CAMERA.stabilise(100.0 + 2.0 * photons));
                chance *= mean / (photons + 1.0);
            }
            let found = (CAMERA.restore(expected as f32) - 100.0) / 2.0;
            assert!((found - mean).abs() < 0.025, "{mean} became {found}");
        }
    }

    #[test]
    fn the_inverse_rises_and_is_never_steeper_than_is_claimed() {
        for value in (0..4000).map(|step| step as f32 / 128.0) {
            let next = value + 1.0 / 128.0;
            let slope = 128.0 * (CAMERA.restore(next) - CAMERA.restore(value));
            assert!((0.0..=CAMERA.steepest_up_to(next.into())).contains(&slope), "{slope} at {value}");
        }
    }

    #[test]
    fn a_bound_is_restored_to_itself() {
        let camera = Camera { read: 3.0, ..CAMERA };
        for bound in [100.0, 100.5, 130.0, 60_000.0] {
            assert!((camera.restore(camera.stabilise_bound(bound) as f32) / bound - 1.0).abs() < 1e-6, "{bound}");
        }
        assert_eq!(camera.stabilise_bound(99.0), f64::NEG_INFINITY);
    }
}
