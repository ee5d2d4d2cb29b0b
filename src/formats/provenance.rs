//! What an output records of the run that made it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The version of the record's own keys. A later version may add keys, and must keep these.
const FORMAT: u64 = 1;

/// Enough to make an output again. It holds no time, device or budget, so equal results are equal files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    stillvox_format: u64,
    /// Of stillvox.
    pub version: String,
    /// The input's name.
    pub input: String,
    /// The flags of `stillvox denoise` that repeat the run.
    pub arguments: Vec<String>,
}

impl Provenance {
    /// The name of the attribute, field or keyword that holds it, in every format.
    pub const KEY: &str = "stillvox_provenance";

    pub fn new(input: String, arguments: Vec<String>) -> Self {
        Self { stillvox_format: FORMAT, version: env!("CARGO_PKG_VERSION").into(), input, arguments }
    }

    pub fn to_json(&self) -> Value {
        serde_json::json!(self)
    }

    pub fn from_json(json: &Value) -> Option<Self> {
        Self::deserialize(json).ok()
    }

    /// One line of JSON in printable ASCII. A name may hold anything, so each character that could end a field or
    /// start a tag is written as a `\u` escape.
    pub fn to_line(&self) -> String {
        let mut line = String::new();
        for letter in self.to_json().to_string().chars() {
            if (letter.is_ascii_graphic() || letter == ' ') && !"<>&=".contains(letter) {
                line.push(letter);
            } else {
                line.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            }
        }
        line
    }

    /// `None` if the text is no record of ours.
    pub fn from_line(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_a_line_of_plain_ascii() {
        let record = Provenance::new("a\n<b>&c=\"d\"\\ é 🙂\u{7f}.tif".into(), vec!["--weight".into(), "2".into()]);
        let line = record.to_line();
        assert!(line.bytes().all(|byte| (32..127).contains(&byte) && !b"<>&=".contains(&byte)), "{line}");
        assert_eq!(Provenance::from_line(&line), Some(record));
    }
}
