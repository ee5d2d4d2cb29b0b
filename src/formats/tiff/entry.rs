//! The entries of a directory that is being written, in the machine's byte order.

use super::directory::kind;

#[derive(Clone)]
pub(super) struct Entry {
    pub tag: u16,
    pub kind: u16,
    pub count: usize,
    pub value: Vec<u8>,
}

impl Entry {
    pub fn new<T: bytemuck::Pod>(tag: u16, kind: u16, values: &[T]) -> Self {
        Self { tag, kind, count: values.len(), value: bytemuck::cast_slice(values).into() }
    }

    pub fn text(tag: u16, text: &str) -> Self {
        Self::new(tag, kind::ASCII, format!("{text}\0").as_bytes())
    }
}

/// TIFF text is ASCII, and ImageJ and JSON escape the rest alike. This also escapes the characters in `special`.
pub(super) fn escaped(text: &str, special: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit).map(char::from) {
        Ok(letter @ ' '..='~') if !special.contains(letter) => letter.to_string(),
        _ => format!("\\u{unit:04X}"),
    };
    text.encode_utf16().map(escape).collect()
}
