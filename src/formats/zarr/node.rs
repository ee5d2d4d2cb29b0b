//! The metadata of a group or an array.

use std::{fs, path::Path};

use serde_json::Value;

use crate::error::{Error, Result, ensure, err};

const MAX_METADATA_BYTES: u64 = 32 << 20;

/// An array or a group.
pub(super) struct Node {
    pub metadata: Value,
    pub attributes: Value,
}

impl Node {
    pub fn at(folder: &Path) -> Result<Option<Self>> {
        let Some(name) = METADATA.into_iter().find(|name| folder.join(name).is_file()) else { return Ok(None) };
        let (mut metadata, beside) = (read_json(&folder.join(name))?, folder.join(".zattrs"));
        let attributes = match metadata.get_mut("attributes") {
            Some(attributes) => attributes.take(),
            None if beside.is_file() => read_json(&beside)?,
            None => Value::Null,
        };
        Ok(Some(Self { metadata, attributes }))
    }

    pub fn is_array(&self) -> bool {
        self.metadata["node_type"] == "array" || self.metadata.get("chunks").is_some()
    }
}

pub(super) fn read_json(path: &Path) -> Result<Value> {
    let (unreadable, shown) = (|cause| Error::file("read", path, cause), path.display());
    let len = path.metadata().map_err(unreadable)?.len();
    ensure!(len <= MAX_METADATA_BYTES, InvalidData, "{shown} has {len} bytes, which is too many for metadata");
    let bytes = fs::read(path).map_err(unreadable)?;
    serde_json::from_str(&quote_non_finite(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')))
        .map_err(|cause| err!(InvalidData, "{shown} is damaged: {cause}"))
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow.
fn quote_non_finite(mut text: &str) -> String {
    let (mut out, mut quoted, mut escaped) = (String::new(), false, false);
    while let Some(letter) = text.chars().next() {
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| !quoted && text.starts_with(**word)) {
            out.extend(["\"", word, "\""]);
            text = &text[word.len()..];
            continue;
        }
        (quoted, escaped) = (quoted ^ (letter == '"' && !escaped), letter == '\\' && !escaped);
        out.push(letter);
        text = &text[letter.len_utf8()..];
    }
    out
}

pub(super) const METADATA: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
