//! The ten labels of an MRC header, of which the last few hold the record of a run.

use super::fields::{LABEL_BYTES, LABEL_COUNT, LABELS_AT, MAX_LABELS};
use crate::formats::{
    Provenance,
    flat::{
        binary::{put, put_text},
        notes::in_pieces,
    },
};

/// Takes the record of a run out of a file's labels.
pub(super) fn take_provenance(labels: &mut Vec<String>) -> Option<Provenance> {
    let first = labels.iter().rposition(|label| label.starts_with(Provenance::KEY))?;
    // Another program may have added labels after it.
    let (end, provenance) = (first + 1..=labels.len()).find_map(|end| {
        let line = labels[first..end].concat();
        Some((end, Provenance::from_line(line.strip_prefix(Provenance::KEY)?.strip_prefix('=')?)?))
    })?;
    labels.drain(first..end);
    Some(provenance)
}

fn as_labels(provenance: &Provenance) -> Vec<String> {
    in_pieces(&format!("{}={}", Provenance::KEY, provenance.to_line()), LABEL_BYTES)
}

/// Writes as many of the input's labels as leave room for the record, and then that. Returns what had no room.
pub(super) fn write(head: &mut [u8], mut labels: Vec<String>, provenance: Option<&Provenance>) -> Vec<&'static str> {
    let mut lost = Vec::new();
    let mut record = provenance.map(as_labels).unwrap_or_default();
    if let Some(mut shorter) = provenance.filter(|_| record.len() > MAX_LABELS).cloned() {
        while record.len() > MAX_LABELS && shorter.input.pop().is_some() {
            record = as_labels(&shorter);
        }
        let fits = record.len() <= MAX_LABELS;
        lost.push(if fits { "end of the input's name" } else { "record of this run" });
        record.retain(|_| fits);
    }
    if labels.len() + record.len() > MAX_LABELS {
        labels.truncate(MAX_LABELS - record.len());
        lost.push("last of the input's labels");
    }
    labels.extend(record);
    put(head, LABEL_COUNT, &[labels.len() as f64]);
    for (field, label) in head[LABELS_AT..].chunks_mut(LABEL_BYTES).zip(&labels) {
        put_text(field, label);
    }
    lost
}
