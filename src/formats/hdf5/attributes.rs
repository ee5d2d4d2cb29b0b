//! The attributes of a group or a dataset.

use hdf5_reader::{
    Attribute, Datatype, StringSize, VarLenKind,
    io::Cursor,
    messages::{HdfMessage, attribute},
};
use serde_json::Value;

use super::{node::Node, numbers};
use crate::{DType, volume::swap_bytes};

const MAX_ITEMS: u64 = 128;

impl Node {
    /// All that can be parsed, as they are stored.
    pub fn stored_attributes(&self) -> Vec<Attribute> {
        let ((offsets, lengths), mut found) = (self.sizes(), Vec::new());
        for message in self.messages.iter() {
            match message {
                HdfMessage::Attribute(attribute) => found.push(attribute.clone()),
                HdfMessage::AttributeInfo(info) => {
                    let all = self.dense(info.fractal_heap_address, info.btree_name_index_address).unwrap_or_default();
                    let parse =
                        |bytes: &Vec<u8>| attribute::parse(&mut Cursor::new(bytes), offsets, lengths, bytes.len());
                    found.extend(all.iter().flat_map(parse));
                }
                _ => {}
            }
        }
        found.into_iter().map(Attribute::from_message).collect()
    }

    /// Those that are strings or short lists of numbers and can be read, as Zarr would hold them.
    pub fn attributes(&self) -> Value {
        let entry = |attribute: Attribute| Some((attribute.name.clone(), self.value(&attribute)?));
        self.stored_attributes().into_iter().filter_map(entry).collect()
    }

    /// As [`attributes`](Self::attributes), for a writer that stores a string as a list of its characters.
    pub fn spelt_attributes(&self) -> Value {
        let entry = |attribute: Attribute| {
            let value = match attribute.datatype {
                Datatype::String { size: StringSize::Fixed(1), .. } => text(&attribute.raw_data).into(),
                _ => self.value(&attribute)?,
            };
            Some((attribute.name, value))
        };
        self.stored_attributes().into_iter().filter_map(entry).collect()
    }

    /// The items of an attribute that are each of any length.
    pub fn heap_items(&self, attribute: &Attribute) -> Vec<Vec<u8>> {
        // Each is a length and then a reference, which for an empty item leads nowhere.
        let fetch = |item: &[u8]| self.global(&mut Cursor::new(&item[4..])).unwrap_or_default();
        let items = attribute.raw_data.chunks_exact(8 + usize::from(self.sizes().0));
        items.take(MAX_ITEMS as usize).map(fetch).collect()
    }

    fn value(&self, attribute: &Attribute) -> Option<Value> {
        attribute.num_elements().ok().filter(|&count| count <= MAX_ITEMS)?;
        let mut items: Vec<Value> = match (&attribute.datatype, numbers::number(&attribute.datatype)) {
            (_, Some((dtype, swapped))) => {
                in_rows(exact_numbers(&attribute.raw_data, dtype, swapped), &attribute.shape)
            }
            (Datatype::VarLen { kind: VarLenKind::String, .. }, _) => {
                self.heap_items(attribute).iter().map(|bytes| text(bytes).into()).collect()
            }
            _ => attribute.read_strings().ok()?.into_iter().map(Value::from).collect(),
        };
        // Many writers store one string as a list of one.
        let single = items.len() == 1 && (attribute.shape.is_empty() || items[0].is_string());
        if single { items.pop() } else { Some(items.into()) }
    }
}

/// Up to the first zero. What is not UTF-8 is taken as Latin-1.
pub(super) fn text(bytes: &[u8]) -> String {
    let bytes = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), Into::into)
}

/// The numbers in a value, which may be written out as text.
pub(super) fn numbers_in(value: &Value) -> Vec<f64> {
    match value {
        Value::String(text) => text.split_whitespace().map_while(|word| word.parse().ok()).collect(),
        Value::Array(items) => items.iter().flat_map(numbers_in).collect(),
        _ => value.as_f64().into_iter().collect(),
    }
}

pub(super) fn number_in(value: &Value) -> Option<f64> {
    numbers_in(value).first().copied()
}

/// Integers stay integers, with all their digits.
fn exact_numbers(bytes: &[u8], dtype: DType, swapped: bool) -> Vec<Value> {
    let mut bytes = bytes.to_vec();
    swap_bytes(&mut bytes, if swapped { dtype.bytes() } else { 1 });
    let (words, wide) = (bytes.as_chunks().0.iter(), numbers::widen(&bytes, dtype, false).into_iter());
    match dtype {
        DType::I64 => words.map(|&word| i64::from_ne_bytes(word).into()).collect(),
        DType::U64 => words.map(|&word| u64::from_ne_bytes(word).into()).collect(),
        _ if dtype.family() == 'f' => wide.map(Value::from).collect(),
        _ => wide.map(|number| (number as i64).into()).collect(),
    }
}

/// Nests a flat list, to give it a shape.
fn in_rows(items: Vec<Value>, shape: &[u64]) -> Vec<Value> {
    let nest = |items: Vec<Value>, &side: &u64| items.chunks((side as usize).max(1)).map(Value::from).collect();
    shape.iter().skip(1).rev().fold(items, nest)
}
