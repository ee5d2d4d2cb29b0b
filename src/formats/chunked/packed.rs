//! Values that are packed into a smaller type, with attributes that say how, as in netCDF and xarray.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::geometry;
use crate::{
    DType, Samples, Source,
    error::{Result, ensure, err},
    formats::{
        Header, Input,
        convert::{Scale, convert},
    },
    number,
    volume::{Number, Seal, check_access, region_len, region_shape, unravel, with_element},
};

/// The attributes that [`Packed::from_attributes`] reads. They say nothing true of values that were unpacked.
pub(in crate::formats) const KEYS: [&str; 5] =
    ["scale_factor", "add_offset", "_Unsigned", "_FillValue", "missing_value"];

/// Names that other conventions give a slope or an intercept, in lower case and without their separators. They do not
/// agree on the formula.
const OTHER_SLOPES: &str = "slope rescaleslope sclslope bscale scalingfactor scalefactor datascale valuescale scale";
const OTHER_INTERCEPTS: &str = "intercept rescaleintercept sclinter bzero addoffset dataoffset valueoffset offset";

const RUN: usize = 256;

/// How stored samples become values.
pub(in crate::formats) struct Packed {
    /// The type that the stored bits stand for, which may have another sign than the file declares.
    pub meant: DType,
    /// One for each place along the first `scaled_axes` axes, in C order.
    pub scales: Vec<Scale>,
    pub scaled_axes: usize,
    /// Samples that stand for no value, and are read as NaN.
    pub missing: Vec<f64>,
    /// Samples beyond these are taken as these.
    pub limits: [f64; 2],
}

impl Packed {
    /// Samples that are values of this type.
    pub fn plain(meant: DType) -> Self {
        let limits = [f64::NEG_INFINITY, f64::INFINITY];
        Self { meant, scales: vec![Scale::NONE], scaled_axes: 0, missing: Vec::new(), limits }
    }

    /// By the CF conventions. `other` is a scale that the file gives in another way, and `chunk_fill` is a Zarr array's
    /// fill value, which is where xarray puts `_FillValue` in version 2.
    pub fn from_attributes(dtype: DType, attributes: &Value, other: Option<Scale>, chunk_fill: &Value) -> Result<Self> {
        let says = |word: &str| match &attributes["_Unsigned"] {
            Value::String(text) => text.eq_ignore_ascii_case(word),
            other => other.as_bool().is_some_and(|is| is.to_string() == word),
        };
        let family = match dtype.family() {
            'i' if says("true") => 'u',
            'u' if says("false") => 'i',
            family => family,
        };
        let meant = DType::from_parts(family, dtype.bytes() as u64).unwrap_or(dtype);
        let scale = match (one_number(attributes, "scale_factor")?, one_number(attributes, "add_offset")?) {
            (None, None) => other.unwrap_or_else(|| {
                warn_of_other_conventions(attributes);
                Scale::NONE
            }),
            (slope, intercept) => Scale::new(slope.unwrap_or(1.0), intercept.unwrap_or(0.0)),
        };

        // Other writers name their axes as xarray does, and leave the fill value at zero.
        let is_marker = attributes["_ARRAY_DIMENSIONS"].is_array()
            && (scale != Scale::NONE || chunk_fill.as_f64().is_some_and(|fill| fill != 0.0));
        let markers = [&attributes["_FillValue"], &attributes["missing_value"]].into_iter();
        let markers = markers.chain(is_marker.then_some(chunk_fill)).flat_map(markers_in);
        let mut missing: Vec<f64> = markers.map(|marker| as_sample(marker, dtype, meant)).collect();
        if let (Some(&marker), true) = (missing.first(), scale == Scale::NONE && family != 'f') {
            log::warn!(
                "its _FillValue or missing_value says that {} marks missing data, but integers have no NaN, so it is \
                 denoised as a value; to leave it out, save the array as floats",
                number::exact(marker)
            );
            missing.clear();
        }
        if let Some(&marker) = missing.first() {
            log::info!("samples of {} mark missing data, and are read as NaN", number::exact(marker));
        }
        Ok(Self { scales: vec![scale], missing, ..Self::plain(meant) })
    }

    /// Whether the values are other numbers than the samples.
    pub fn changes_values(&self) -> bool {
        !self.missing.is_empty() || self.scales.iter().any(|&scale| scale != Scale::NONE)
    }

    /// An input of the values, from one of the samples.
    pub fn unpack(self, input: Input) -> Input {
        let dtype = Scale::dtype(self.scales.iter().copied(), self.meant, 8 * self.meant.bytes() as u32);
        let needs_nan = !self.missing.is_empty() && dtype.family() != 'f';
        self.unpack_to(if needs_nan { DType::F32 } else { dtype }, input)
    }

    /// As [`unpack`](Self::unpack), to a type that is no narrower than the samples'.
    pub fn unpack_to(self, dtype: DType, input: Input) -> Input {
        if dtype == input.header.dtype && !self.changes_values() {
            return input;
        }
        let mut header = Header { dtype: self.meant, ..input.header };
        header.scale_to(dtype);
        Input { header, source: Box::new(Unpacked { stored: input.source, packed: self, dtype }), ..input }
    }
}

fn one_number(attributes: &Value, key: &str) -> Result<Option<f64>> {
    let number = match &attributes[key] {
        Value::Null => return Ok(None),
        Value::String(text) => text.trim().parse().ok(),
        value => geometry::numbers(value).filter(|numbers| numbers.len() == 1).map(|numbers| numbers[0]),
    };
    let unclear = || err!(InvalidData, "its values are packed, but its `{key}` is not one number; save them as floats");
    number.map(Some).ok_or_else(unclear)
}

/// In version 3 of Zarr, xarray writes a float as its eight bytes in Base64.
fn markers_in(value: &Value) -> Vec<f64> {
    let decode = |text: &str| Some(vec![f64::from_le_bytes(BASE64_STANDARD.decode(text).ok()?.try_into().ok()?)]);
    let numbers = value.as_str().map_or_else(|| geometry::numbers(value), decode);
    numbers.into_iter().flatten().filter(|number| !number.is_nan()).collect()
}

/// A marker may have been written with more digits than the samples have, or with the sign that the file declares.
fn as_sample(marker: f64, declared: DType, meant: DType) -> f64 {
    let count = 2f64.powi(8 * meant.bytes() as i32);
    match (declared.family(), meant.family()) {
        ('f', _) => with_element!(meant, T => T::nearest(marker).widen()),
        ('i', 'u') if marker < 0.0 => marker + count,
        ('u', 'i') if marker >= count / 2.0 => marker - count,
        _ => marker,
    }
}

fn warn_of_other_conventions(attributes: &Value) {
    for (name, value) in attributes.as_object().into_iter().flatten() {
        let plain = name.to_lowercase().replace(['_', ' ', '-'], "");
        let differs = |names: &str, none: f64| {
            names.split(' ').any(|known| known == plain) && value.as_f64().is_some_and(|number| number != none)
        };
        if differs(OTHER_SLOPES, 1.0) || differs(OTHER_INTERCEPTS, 0.0) {
            log::warn!(
                "its attribute `{name}` may mean that its values are packed, but they are read as they are stored; \
                 only `scale_factor` and `add_offset` are applied"
            );
        }
    }
}

struct Unpacked {
    stored: Box<dyn Source>,
    packed: Packed,
    dtype: DType,
}

impl Unpacked {
    /// Turns some samples into values in the same buffer. Those after them must be done already.
    fn widen(&self, bytes: &mut [u8], samples: Range<usize>, scale: Scale) {
        let Packed { meant, missing, limits: [least, most], .. } = &self.packed;
        let mut wide = [0f64; RUN];
        for start in samples.clone().step_by(RUN).rev() {
            let end = samples.end.min(start + RUN);
            let (wide, of) = (&mut wide[..end - start], |dtype: DType| start * dtype.bytes()..end * dtype.bytes());
            convert(&bytes[of(*meant)], *meant, bytemuck::cast_slice_mut(wide), DType::F64, Scale::NONE);
            for sample in wide.iter_mut() {
                *sample = if missing.contains(sample) { f64::NAN } else { sample.clamp(*least, *most) };
            }
            convert(bytemuck::cast_slice(wide), DType::F64, &mut bytes[of(self.dtype)], self.dtype, scale);
        }
    }
}

impl Source for Unpacked {
    fn shape(&self) -> &[usize] {
        self.stored.shape()
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(self.shape(), self.dtype, region, out)?;
        let (stored, len) = (self.stored.dtype(), out.len());
        ensure!(stored.bytes() <= self.dtype.bytes(), InvalidData, "{stored} cannot be unpacked to {}", self.dtype);
        out.lend(stored, len, |samples| self.stored.read(region, samples))?;
        if len == 0 || (self.dtype == self.packed.meant && !self.packed.changes_values()) {
            return Ok(());
        }
        let (outer, inner) = region.split_at(self.packed.scaled_axes);
        let (counts, each) = (region_shape(outer), region_len(inner));
        for part in (0..len / each).rev() {
            let places = unravel(part as u64, &counts).into_iter().zip(outer).zip(self.shape());
            let index = places.fold(0, |index, ((at, range), side)| index * side + range.start + at);
            self.widen(out.as_bytes_mut(), part * each..(part + 1) * each, self.packed.scales[index]);
        }
        Ok(())
    }

    fn as_chunk_shape(&self, seal: Seal) -> Option<Vec<usize>> {
        self.stored.as_chunk_shape(seal)
    }

    fn will_read(&mut self, picks: &[Vec<usize>], seal: Seal) {
        self.stored.will_read(picks, seal);
    }
}
