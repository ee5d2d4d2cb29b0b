//! The elements that were kept of a file, a frame or an item of a sequence.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    DType,
    formats::convert::{BIG_ENDIAN, Scale, convert},
    volume::swap_bytes,
};

/// No text that is kept has more, and some are looked at for every frame.
const MAX_LETTERS: usize = 256;

#[derive(Clone)]
pub(super) enum Value {
    Text(String),
    Numbers(Vec<f64>),
    /// Where a long value lies in the file.
    Place(Range<u64>),
    Items(Vec<Values>),
}

impl Value {
    /// From the bytes of an element of this kind.
    pub fn new(kind: &[u8], bytes: Vec<u8>, big_endian: bool) -> Self {
        let dtype = match kind {
            b"US" => DType::U16,
            b"SS" => DType::I16,
            b"UL" => DType::U32,
            b"SL" => DType::I32,
            b"FL" => DType::F32,
            b"FD" => DType::F64,
            _ => {
                let text = String::from_utf8_lossy(&bytes).trim_matches([' ', '\0']).to_owned();
                // Some scanners write the decimal comma of their locale.
                let numbers = text.split('\\').map(|word| word.trim().replace(',', ".").parse().ok());
                let is_numeric = matches!(kind, b"DS" | b"IS");
                let numbers = if is_numeric { numbers.collect() } else { None };
                return numbers.map_or_else(|| Self::Text(text.chars().take(MAX_LETTERS).collect()), Self::Numbers);
            }
        };
        Self::Numbers(binary_numbers(bytes, dtype, big_endian))
    }
}

pub(super) fn binary_numbers(mut bytes: Vec<u8>, dtype: DType, big_endian: bool) -> Vec<f64> {
    let mut numbers = vec![0.0; bytes.len() / dtype.bytes()];
    bytes.truncate(numbers.len() * dtype.bytes());
    swap_bytes(&mut bytes, if big_endian == BIG_ENDIAN { 1 } else { dtype.bytes() });
    convert(&bytes, dtype, bytemuck::cast_slice_mut(&mut numbers), DType::F64, Scale::NONE);
    numbers
}

#[derive(Clone, Default)]
pub(super) struct Values(BTreeMap<u32, Value>);

impl Values {
    /// An empty element says nothing, and numbers count only if all are finite.
    pub fn insert(&mut self, tag: u32, value: Value) {
        match &value {
            Value::Text(text) if text.is_empty() => {}
            Value::Numbers(numbers) if numbers.is_empty() || !numbers.iter().all(|number| number.is_finite()) => {}
            _ => drop(self.0.insert(tag, value)),
        }
    }

    pub fn text(&self, tag: u32) -> &str {
        if let Some(Value::Text(text)) = self.0.get(&tag) { text } else { "" }
    }

    /// Whether it is one of the element's several texts.
    pub fn has_word(&self, tag: u32, word: &str) -> bool {
        self.text(tag).split('\\').any(|one| one.trim() == word)
    }

    pub fn numbers(&self, tag: u32) -> &[f64] {
        if let Some(Value::Numbers(numbers)) = self.0.get(&tag) { numbers } else { &[] }
    }

    pub fn number(&self, tag: u32) -> Option<f64> {
        self.numbers(tag).first().copied()
    }

    pub fn place(&self, tag: u32) -> Option<Range<u64>> {
        if let Some(Value::Place(place)) = self.0.get(&tag) { Some(place.clone()) } else { None }
    }

    pub fn items(&self, tag: u32) -> &[Self] {
        if let Some(Value::Items(items)) = self.0.get(&tag) { items } else { &[] }
    }
}

/// What a file says of one frame: the frame's own elements, and failing those the file's.
#[derive(Clone, Copy)]
pub(super) struct FrameValues<'a> {
    pub own: &'a Values,
    pub file: &'a Values,
    /// Which of the file's frames it is.
    pub index: usize,
}

impl<'a> FrameValues<'a> {
    /// Whichever of the two has the element.
    pub fn with(self, tag: u32) -> &'a Values {
        if self.own.0.contains_key(&tag) { self.own } else { self.file }
    }

    /// The first of `tags` that has `count` numbers, or else none.
    pub fn numbers(self, tags: &[u32], count: usize) -> &'a [f64] {
        let mut found = tags.iter().flat_map(|&tag| [self.own, self.file].map(|values| values.numbers(tag)));
        found.find(|numbers| numbers.len() == count).unwrap_or_default()
    }

    pub fn number(self, tags: &[u32]) -> Option<f64> {
        self.numbers(tags, 1).first().copied()
    }

    pub fn items(self, tag: u32) -> &'a [Values] {
        self.with(tag).items(tag)
    }

    /// The frame's entry in an element that has one for each frame.
    pub fn entry(self, tag: u32) -> Option<f64> {
        self.file.numbers(tag).get(self.index).copied()
    }
}
