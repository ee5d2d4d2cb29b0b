//! Headers with numbers at fixed places.

use crate::{
    DType,
    formats::convert::{BIG_ENDIAN, Scale, convert},
};

/// Where a number or an array of them starts, and its type.
pub(super) type Field = (usize, DType);

/// The bytes must reach past every field that is asked for.
pub(super) struct Record<'a> {
    pub bytes: &'a [u8],
    pub big_endian: bool,
}

impl Record<'_> {
    pub fn get<const N: usize>(&self, (at, dtype): Field) -> [f64; N] {
        let mut bytes = self.bytes[at..][..N * dtype.bytes()].to_vec();
        if self.big_endian != BIG_ENDIAN {
            crate::volume::swap_bytes(&mut bytes, dtype.bytes());
        }
        let mut numbers = [0.0; N];
        convert(&bytes, dtype, bytemuck::cast_slice_mut(&mut numbers), DType::F64, Scale::NONE);
        numbers
    }

    pub fn one(&self, field: Field) -> f64 {
        self.get::<1>(field)[0]
    }

    /// As [`get`](Self::get), with zero for what is not finite.
    pub fn finite<const N: usize>(&self, field: Field) -> [f64; N] {
        self.get(field).map(|number| if number.is_finite() { number } else { 0.0 })
    }
}

/// In the machine's byte order.
pub(super) fn put(head: &mut [u8], (at, dtype): Field, numbers: &[f64]) {
    let place = &mut head[at..][..numbers.len() * dtype.bytes()];
    convert(bytemuck::cast_slice(numbers), DType::F64, place, dtype, Scale::NONE);
}

/// The text in a field of a fixed size, as Latin-1, which gives every byte back.
pub(super) fn text_in(field: &[u8]) -> String {
    as_text(field.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// Any bytes, in a form that JSON can hold.
pub(super) fn as_text(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub(super) fn as_bytes(text: &str) -> impl Iterator<Item = u8> {
    text.chars().map(|letter| letter as u8)
}

/// Fills the start of a field with as much of the text as fits.
pub(super) fn put_text(field: &mut [u8], text: &str) {
    field.iter_mut().zip(as_bytes(text)).for_each(|(place, byte)| *place = byte);
}
