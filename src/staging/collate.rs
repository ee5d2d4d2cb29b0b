//! Writes the samples of a batch straight into its staging slot.

use bytemuck::{Pod, bytes_of, cast_slice};

use super::{
    check::BatchPart,
    layout::{BatchLayout, Piece},
    sample::Value,
    schema::{Field, Kind, Schema},
};
use crate::{
    DType,
    backend::ByteWriter,
    volume::{Number, with_element},
};

struct Cursor<'a, 'b> {
    writer: &'a mut ByteWriter<'b>,
    at: usize,
}

impl Cursor<'_, '_> {
    fn put(&mut self, bytes: &[u8]) {
        self.writer.put(self.at, bytes);
        self.at += bytes.len();
    }

    /// Gathers small items first, because the slot may be memory that is slow to write piecemeal.
    fn put_all<T: Pod>(&mut self, mut items: impl Iterator<Item = T>) {
        let mut chunk = [T::zeroed(); 128];
        loop {
            let count = chunk.iter_mut().zip(&mut items).map(|(place, item)| *place = item).count();
            if count == 0 {
                return;
            }
            self.put(cast_slice(&chunk[..count]));
        }
    }
}

pub(super) fn collate(schema: &Schema, parts: &[BatchPart<'_>], layout: &BatchLayout, writer: &mut ByteWriter<'_>) {
    for &(number, piece, at) in &layout.pieces {
        let (name, field) = &schema.fields[number];
        let mut cursor = Cursor { writer, at: at as usize };
        let values = parts.iter().map(|part| (part, part.values.get(name)));
        match piece {
            Piece::Samples => values.for_each(|(part, value)| put_samples(&mut cursor, field, part, value)),
            Piece::Offsets => {
                cursor.put(bytes_of(&0_i32));
                cursor.put_all(values.flat_map(|(part, value)| part.lists(value)).scan(0, |end, rows| {
                    *end += rows.len() as i32;
                    Some(*end)
                }));
            }
            Piece::Values => {
                for value in values.filter_map(|(_, value)| value) {
                    match &value.values {
                        Some(values) => cursor.put(cast_slice(values)),
                        None => cursor.put_all(std::iter::repeat_n(1_f32, value.shape[0])),
                    }
                }
            }
            Piece::Present => cursor
                .put_all(values.flat_map(|(part, value)| std::iter::repeat_n(u8::from(value.is_some()), part.len()))),
            Piece::Table => {
                let channels = field.normalization.iter().flat_map(|by| by.mean.iter().zip(&by.deviation));
                cursor.put_all(channels.map(|(&mean, deviation)| [mean, deviation.recip()]));
            }
        }
    }
}

fn put_samples(cursor: &mut Cursor<'_, '_>, field: &Field, part: &BatchPart<'_>, value: Option<&Value<'_>>) {
    match value {
        Some(value) if value.dtype == field.packed_dtype() => cursor.put(value.bytes()),
        // Only indices change their type, and they are known to be in range.
        Some(value) => with_element!(value.dtype, T => {
            let indices = cast_slice::<u8, T>(value.bytes()).iter().map(|index| index.widen() as u32);
            if field.packed_dtype() == DType::U16 { cursor.put_all(indices.map(|index| index as u16)) } else { cursor.put_all(indices) }
        }),
        None if field.kind == Kind::Dense => {
            cursor.put_all(std::iter::repeat_n(0_u8, part.len() * field.row_len() * field.dtype.bytes()))
        }
        None => {}
    }
}

/// The strings of each text field.
pub(super) fn gather_text(schema: &Schema, parts: &[BatchPart<'_>]) -> Vec<(String, Vec<String>)> {
    let of_part = |name: &str, part: &BatchPart<'_>| {
        part.values.get(name).and_then(|value| value.text.clone()).unwrap_or_else(|| vec![String::new(); part.len()])
    };
    let fields = schema.fields.iter().filter(|(_, field)| field.kind == Kind::Text);
    fields.map(|(name, _)| (name.clone(), parts.iter().flat_map(|part| of_part(name, part)).collect())).collect()
}
