//! ImageJ's calibration of values: a function from each stored integer to what it measures.

use crate::{
    DType,
    formats::convert::{Scale, convert},
};

const STRAIGHT_LINE: u32 = 0;
const LAST_FITTED_CURVE: u32 = 13;
const NONE: u32 = 20;
const OPTICAL_DENSITY: u32 = 21;

/// ImageJ holds a signed 16-bit image as unsigned values that are this much higher.
pub(super) const SIGNED_OFFSET: f64 = 32768.0;

/// How much higher than a sample of this type ImageJ's raw value is.
pub(super) fn raw_offset(dtype: DType) -> f64 {
    if dtype == DType::I16 { SIGNED_OFFSET } else { 0.0 }
}

pub(super) struct Calibration {
    /// ImageJ's number for it.
    function: u32,
    coefficients: [f64; 5],
    /// Whether negative results become zero.
    clips: bool,
    is_inverted: bool,
    raw_offset: f64,
}

impl Calibration {
    /// `None` where the values stay as they are stored, with a warning if the function cannot be applied.
    pub fn new(function: u32, given: &[f64], clips: bool, stored: DType, is_inverted: bool) -> Option<Self> {
        if function == NONE || !matches!(stored, DType::U8 | DType::U16 | DType::I16) {
            return None;
        }
        let is_curve = function <= LAST_FITTED_CURVE && given.len() >= 2 && given.iter().all(|given| given.is_finite());
        if !(is_curve || function == OPTICAL_DENSITY && stored == DType::U8) {
            log::warn!(
                "ImageJ's calibration function {function} cannot be applied, so the values are read as they are \
                 stored; to apply it, convert the image to 32 bits in ImageJ"
            );
            return None;
        }
        let coefficients = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0.0));
        let calibration = Self { function, coefficients, clips, is_inverted, raw_offset: raw_offset(stored) };
        (calibration.scale() != Some(Scale::NONE)).then_some(calibration)
    }

    /// `None` unless it is a straight line.
    pub fn scale(&self) -> Option<Scale> {
        let [intercept, slope, ..] = self.coefficients;
        let scale = Scale { slope, intercept: intercept + slope * self.raw_offset };
        (self.function == STRAIGHT_LINE && !self.clips).then_some(scale)
    }

    /// The value of a stored sample.
    pub fn value(&self, stored: f64) -> f64 {
        let ([a, b, c, d, e], x) = (self.coefficients, stored + self.raw_offset);
        let value = match self.function {
            0 => a + b * x,
            1 => a + x * (b + x * c),
            2 => a + x * (b + x * (c + x * d)),
            3 => a + x * (b + x * (c + x * (d + x * e))),
            4 => a * (b * x).exp(),
            5 => a * x.powf(b),
            6 if x == 0.0 => -1000.0 * a,
            6 => a * (b * x).ln(),
            7 => d + (a - d) / (1.0 + (x / c).powf(b)),
            8 if x <= a => 0.0,
            8 => b * (x - a).powf(c) * ((a - x) / d).exp(),
            9 => a + b * (x - c).ln(),
            10 if x >= d || x < a => 0.0,
            10 => c * ((x - a) / (d - x)).powf(1.0 / b),
            11 => a * (-b * x).exp() + c,
            12 => a + (b - a) * (-(x - c).powi(2) / (2.0 * d * d)).exp(),
            13 => a * (1.0 - (-b * x).exp()) + c,
            _ => (255.0 / if self.is_inverted { 255.0 - x } else { x }.max(0.5)).log10(),
        };
        if self.clips && value < 0.0 { 0.0 } else { value }
    }
}

/// Turns the samples at the start of `bytes` into values that fill it. `shown` is at least as wide as `stored`.
pub(super) fn apply(calibration: Option<&Calibration>, bytes: &mut [u8], stored: DType, shown: DType) {
    const RUN: usize = 1024;
    let (count, mut wide) = (bytes.len() / shown.bytes(), [0.0f64; RUN]);
    // Going backwards overwrites only samples that are done.
    for start in (0..count).step_by(RUN).rev() {
        let end = count.min(start + RUN);
        let (wide, range) = (&mut wide[..end - start], |of: DType| start * of.bytes()..end * of.bytes());
        convert(&bytes[range(stored)], stored, bytemuck::cast_slice_mut(wide), DType::F64, Scale::NONE);
        if let Some(calibration) = calibration {
            wide.iter_mut().for_each(|value| *value = calibration.value(*value));
        }
        convert(bytemuck::cast_slice(wide), DType::F64, &mut bytes[range(shown)], shown, Scale::NONE);
    }
}
