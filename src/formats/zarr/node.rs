//! The metadata of a group or an array.

use serde_json::Value;

use crate::{
    error::{Result, err},
    formats::location::{Location, is_refusal, may_be_absent},
};

const MAX_METADATA_BYTES: usize = 32 << 20;
/// Any of these makes a folder an array or a group.
pub(super) const METADATA: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];
/// Where version 2 keeps the attributes.
pub(super) const ATTRIBUTES: &str = ".zattrs";

/// An array or a group.
pub(super) struct Node {
    pub metadata: Value,
    pub attributes: Value,
}

impl Node {
    /// Some servers refuse a name that they lack, so a refusal is an error only if no other name is there.
    pub fn at(folder: &Location) -> Result<Option<Self>> {
        let mut refused = Ok(None);
        for name in METADATA {
            match read_json(&folder.join(name)) {
                Ok(Some(metadata)) => return Self::with_attributes(folder, metadata).map(Some),
                Ok(None) => {}
                Err(error) if is_refusal(&error) => refused = refused.and(Err(error)),
                Err(error) => return Err(error),
            }
        }
        refused
    }

    /// As [`at`](Self::at), for a folder that is only tried, and that a server need not share.
    pub fn if_shared(folder: &Location) -> Result<Option<Self>> {
        Self::at(folder).or_else(|error| if is_refusal(&error) { Ok(None) } else { Err(error) })
    }

    fn with_attributes(folder: &Location, mut metadata: Value) -> Result<Self> {
        let is_version_3 = metadata["zarr_format"] == 3;
        let attributes = match metadata.get_mut("attributes") {
            Some(attributes) => attributes.take(),
            None if is_version_3 && folder.is_remote() => Value::Null,
            None => match read_json(&folder.join(ATTRIBUTES)) {
                Err(error) if may_be_absent(&error) => {
                    log::warn!(
                        "the server answers 403 for {ATTRIBUTES} in {folder}, which may only mean that there is none; \
                         if there is, any spacing and any scale of the values in it are missed"
                    );
                    Value::Null
                }
                found => found?.unwrap_or_default(),
            },
        };
        Ok(Self { metadata, attributes })
    }

    pub fn is_array(&self) -> bool {
        self.metadata["node_type"] == "array" || self.metadata.get("chunks").is_some()
    }
}

fn read_json(file: &Location) -> Result<Option<Value>> {
    let Some(bytes) = file.look_for(MAX_METADATA_BYTES)? else { return Ok(None) };
    serde_json::from_str(&quote_non_finite(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')))
        .map(Some)
        .map_err(|cause| err!(InvalidData, "{file} is damaged: {cause}"))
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
