//! A subcommand's result, as text and as JSON.

use serde_json::{Value, json};

use super::console;
use crate::Error;

/// A subcommand's result, in both its forms.
pub(super) struct Outcome {
    pub text: String,
    pub json: Value,
    pub succeeded: bool,
}

impl Outcome {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, succeeded: true }
    }
}

pub(super) fn failure(error: &Error) -> Value {
    json!({ "error": error.message_with(console::as_flag) })
}

/// Lines of a label and a value, with the values aligned.
pub(super) fn table(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    rows.iter().map(|(label, value)| format!("{label:width$}  {value}\n")).collect()
}

/// Text from a file or its name, with nothing in it that a terminal would act on.
pub(super) fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_debug().to_string() } else { letter.into() })
        .collect()
}
