//! From stored values to real ones, by a slope or by a table.

use std::{io, ops::Range};

use super::{
    tag,
    values::{FrameValues, Values, binary_numbers},
};
use crate::{
    DType,
    formats::convert::{Scale, convert},
};

#[derive(Clone)]
pub(super) enum Mapping {
    Linear(Scale),
    Table(Table),
    /// The file has a table that makes no sense.
    Damaged,
}

/// A modality LUT. Its entries are read only when a frame is decoded.
#[derive(Clone)]
pub(super) struct Table {
    /// The stored value that gets the first entry.
    first: f64,
    place: Range<u64>,
    entry_dtype: DType,
    /// Of its values, which may be narrower than the entries that hold them.
    dtype: DType,
}

/// Converts a row of stored values.
pub(super) type Converter = Box<dyn Fn(&[u8], &mut [u8]) + Send>;

impl Mapping {
    pub fn new(values: FrameValues<'_>) -> Self {
        if let Some(item) = values.items(tag::MODALITY_TABLES).first() {
            let is_signed = values.file.number(tag::SIGNED) == Some(1.0);
            return Table::new(item, is_signed).map_or(Self::Damaged, Self::Table);
        }
        let slope = values.number(&[tag::SLOPE, tag::DOSE_SCALING]).unwrap_or(1.0);
        Self::Linear(Scale::new(slope, values.number(&[tag::INTERCEPT]).unwrap_or(0.0)))
    }

    fn scale(&self) -> Option<Scale> {
        if let Self::Linear(scale) = self { Some(*scale) } else { None }
    }

    fn table(&self) -> Option<&Table> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// Whether it gives the same values as an item of a RealWorldValueMappingSequence.
    pub fn agrees_with(&self, map: &Values) -> bool {
        let near = |tag, ours: f64| map.number(tag).is_some_and(|theirs| (ours - theirs).abs() <= 1e-4 * ours.abs());
        self.scale().is_some_and(|ours| near(tag::REAL_SLOPE, ours.slope) && near(tag::REAL_INTERCEPT, ours.intercept))
    }

    /// A type that holds whatever `bits` of `stored` can become under any of `mappings`.
    pub fn dtype<'a>(mappings: impl Iterator<Item = &'a Self> + Clone, stored: DType, bits: u32) -> DType {
        let scales = mappings.clone().filter_map(Self::scale);
        let linear = scales.clone().next().map(|_| Scale::dtype(scales, stored, bits));
        let wider = |a: DType, b: DType| match a.bytes().max(b.bytes()) {
            _ if a == b => a,
            ..4 => DType::F32,
            _ => DType::F64,
        };
        mappings.filter_map(Self::table).map(|table| table.dtype).chain(linear).reduce(wider).unwrap_or(stored)
    }

    /// What converts a row of `from` to one of `to`. `read` gives the bytes at a place in the file.
    pub fn converter(
        &self,
        [from, to]: [DType; 2],
        big_endian: bool,
        read: impl Fn(Range<u64>) -> io::Result<Vec<u8>>,
    ) -> io::Result<Converter> {
        let table = match self {
            &Self::Linear(scale) => return Ok(Box::new(move |stored, row| convert(stored, from, row, to, scale))),
            Self::Table(table) => table,
            Self::Damaged => return Err(io::Error::other("its modality LUT makes no sense")),
        };
        let (first, entries) = (table.first, binary_numbers(read(table.place.clone())?, table.entry_dtype, big_endian));
        if table.dtype == DType::U8 && entries.iter().any(|&entry| entry > 255.0) {
            return Err(io::Error::other("its modality LUT has entries of more bits than its descriptor gives"));
        }
        Ok(Box::new(move |stored, row| {
            let mut numbers = vec![0.0; stored.len() / from.bytes()];
            convert(stored, from, bytemuck::cast_slice_mut(&mut numbers), DType::F64, Scale::NONE);
            // Values beyond either end of the table get the entry at that end.
            for number in &mut numbers {
                *number = entries[((*number - first) as usize).min(entries.len() - 1)];
            }
            convert(bytemuck::cast_slice(&numbers), DType::F64, row, to, Scale::NONE);
        }))
    }
}

impl Table {
    /// `None` unless the item has all the entries that it describes.
    fn new(item: &Values, is_signed: bool) -> Option<Self> {
        const WORD_VALUES: f64 = 65536.0;
        let &[count, first, bits] = item.numbers(tag::TABLE_DESCRIPTOR) else { return None };
        let place = item.place(tag::TABLE_DATA)?;
        // The count has no sign, whatever the descriptor's kind, and 0 stands for the most.
        let count = if count <= 0.0 { count + WORD_VALUES } else { count };
        let count = Some(count as u64).filter(|count| (1..=WORD_VALUES as u64).contains(count))?;
        // Where elements have no kinds, only the pixels say whether the first value has a sign.
        let first = if is_signed && first >= WORD_VALUES / 2.0 { first - WORD_VALUES } else { first };
        let dtype = if bits <= 8.0 { DType::U8 } else { DType::U16 };
        // Entries of 8 bits may each have a word to themselves.
        let entry_dtype = if place.end - place.start >= 2 * count { DType::U16 } else { dtype };
        let end = place.start + count * entry_dtype.bytes() as u64;
        (end <= place.end).then_some(Self { first, place: place.start..end, entry_dtype, dtype })
    }
}
