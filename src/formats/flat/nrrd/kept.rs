//! The fields that go from a NRRD input to a NRRD output.

use serde::{Deserialize, Serialize};

use super::fields::{quoted, to_lps, vectors};
use crate::{
    formats::{
        Format, Header, Provenance,
        flat::{
            notes::{Notes, one_line},
            text::Fields,
        },
        header::OwnFields,
        own_fields::listed,
        vector::{UPRIGHT, Vector},
    },
    volume::Axes,
};

/// Fields that are about the values, and those that have an entry for each axis.
const OF_THE_VALUES: [&str; 4] = ["content", "sample units", "old min", "old max"];
const OF_THE_AXES: [&str; 3] = ["centerings", "centers", "thicknesses"];
/// NRRD does not allow these beside the directions that an output has.
const NOT_KEPT: [&str; 2] = ["axis mins", "axis maxs"];
/// Kinds that an output has of its own accord, or that say nothing.
const PLAIN_KINDS: [&str; 8] = ["domain", "space", "time", "list", "vector", "rgb-color", "none", "???"];

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Kept {
    pub fields: Notes,
    /// The lines of `key:=value`.
    pub notes: Notes,
    /// For each axis, fastest first. Empty if the file has none.
    pub kinds: Vec<String>,
    /// The field as it is, if it has more to say than the axes' letters.
    pub labels: Option<String>,
    /// The axes of vectors and gradients, in LPS.
    pub measurement_frame: Option<[Vector; 3]>,
}

/// Sets the header's own fields and its provenance.
pub(super) fn gather(header: &mut Header, fields: &Fields, notes: Vec<(String, String)>) {
    let record = notes.iter().rfind(|note| note.0 == Provenance::KEY);
    // A program that copies a note doubles its backslashes.
    header.extras.provenance = record.and_then(|note| Provenance::from_line(&note.1.replace("\\\\", "\\")));
    let given = |keys: &[&str]| -> Vec<(String, String)> {
        keys.iter().filter_map(|&key| Some((key.into(), fields.get(key)?.into()))).collect()
    };
    header.extras.unkept.extend(Notes(given(&NOT_KEPT)).listed("NRRD fields"));
    let kinds: Vec<String> = fields.get("kinds").unwrap_or_default().split_whitespace().map(one_line).collect();
    let labels = quoted(fields, "labels");
    let has_own_labels = labels.len() == header.shape.len()
        && labels.iter().any(|label| !label.is_empty())
        && !labels.concat().parse::<Axes>().is_ok_and(|axes| axes.as_str().len() == labels.len());
    let mut kept = Kept {
        fields: Notes::select(given(&[&OF_THE_VALUES[..], &OF_THE_AXES].concat()), header),
        notes: Notes::select(notes, header),
        kinds: if kinds.len() == header.shape.len() { kinds } else { Vec::new() },
        labels: fields.get("labels").filter(|_| has_own_labels).map(one_line),
        measurement_frame: None,
    };
    header.extras.unkept.dedup();
    kept.measurement_frame = measurement_frame(fields, &kept);

    let more = [
        (kept.has_own_kinds(), "kinds"),
        (kept.labels.is_some(), "labels"),
        (fields.get("measurement frame").is_some(), "measurement frame"),
    ];
    let more: Vec<String> = more.iter().filter(|is| is.0).map(|is| is.1.into()).collect();
    let keys = kept.fields.0.iter().chain(&kept.notes.0).map(|field| &field.0);
    let names = listed("NRRD fields", more.iter().chain(keys)).into_iter().collect();
    OwnFields::set(header, Format::Nrrd, names, &kept);
}

/// Without the field, vectors have the axes of the file's space, which need not be the output's.
fn measurement_frame(fields: &Fields, kept: &Kept) -> Option<[Vector; 3]> {
    let space = fields.get("space").unwrap_or_default().to_lowercase();
    let given = vectors(fields, "measurement frame", 3).ok()?;
    let frame = [0, 1, 2].map(|axis| {
        let column = given.as_ref().map_or(&UPRIGHT[axis][..], |columns| columns[axis].as_deref().unwrap_or_default());
        to_lps(&space, column)
    });
    let has_vectors = kept.kinds.iter().any(|kind| kind.contains("vector") || kind.contains("matrix"))
        || kept.notes.0.iter().any(|note| note.0.starts_with("DWMRI_"));
    let is_finite = frame.as_flattened().iter().all(|part| part.is_finite());
    (is_finite && (given.is_some() || (has_vectors && frame != UPRIGHT))).then_some(frame)
}

impl Kept {
    /// The input's fields that hold for an output, and whether others do not.
    pub fn of(header: &Header) -> (Self, bool) {
        let Some((own, mut kept)) = OwnFields::of::<Self>(header, Format::Nrrd) else { return Default::default() };
        let mut has_lost = kept.notes.retain_for(own, header);
        if !own.has_axes_of(header) {
            has_lost |= kept.fields.0.extract_if(.., |field| OF_THE_AXES.contains(&field.0.as_str())).count() > 0;
            has_lost |= kept.measurement_frame.take().is_some();
        }
        // Only an output's own labels can say that its fastest axis is time.
        if !own.has_axes_of(header) || header.axes().is_some_and(|axes| axes.ends_with('T')) {
            has_lost |= kept.labels.take().is_some();
        }
        // Most kinds have a length of their own.
        if !own.is_whole_along("TCS", header) {
            has_lost |= kept.has_own_kinds();
            kept.kinds.clear();
        }
        (kept, has_lost)
    }

    fn has_own_kinds(&self) -> bool {
        self.kinds.iter().any(|kind| !PLAIN_KINDS.contains(&kind.to_lowercase().as_str()))
    }
}
