//! The fields of a text header that its writer named freely, and our own record among them.

use serde::{Deserialize, Serialize};

use crate::formats::{
    Header, Provenance,
    header::OwnFields,
    own_fields::{PERSONAL_FIELDS, is_personal, listed},
};

/// An output's header is held in memory, several times over.
const MAX_BYTES: usize = 4 << 20;

/// Each key with its value, in the file's order.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Notes(pub Vec<(String, String)>);

impl Notes {
    /// Those that an output may have. The header is told of the others.
    pub fn select(all: Vec<(String, String)>, header: &mut Header) -> Self {
        let (mut notes, mut bytes, mut is_private) = (Vec::new(), 0, false);
        // ITK notes how it read the file that it made this one from.
        for (key, value) in
            all.into_iter().filter(|note| !note.0.starts_with(Provenance::KEY) && !note.0.starts_with("ITK_"))
        {
            if is_personal(&key, &value) {
                is_private = true;
            } else if !key.is_empty() {
                bytes += key.len() + value.len();
                notes.push((one_line(&key), one_line(&value)));
            }
        }
        header.extras.unkept.extend(is_private.then(|| PERSONAL_FIELDS.into()));
        if bytes > MAX_BYTES {
            header.extras.unkept.extend(Self(std::mem::take(&mut notes)).listed("header fields"));
        }
        Self(notes)
    }

    pub fn listed(&self, kind: &str) -> Option<String> {
        listed(kind, self.0.iter().map(|note| &note.0))
    }

    /// Leaves those that hold for an output with this header, and returns whether there were others.
    pub fn retain_for(&mut self, own: &OwnFields, header: &Header) -> bool {
        let count = self.0.len();
        self.0.retain(|note| own.holds_for(&note.0, header));
        self.0.len() < count
    }
}

/// With nothing that a reader could take for the end of a line.
pub(super) fn one_line(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\t', " ")
}

/// A line of JSON in pieces of up to `width` bytes. They have no spaces, which readers would trim from their ends.
pub(super) fn in_pieces(line: &str, width: usize) -> Vec<String> {
    let line = line.replace(' ', "\\u0020");
    line.as_bytes().chunks(width).map(|piece| String::from_utf8_lossy(piece).into()).collect()
}
