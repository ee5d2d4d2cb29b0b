//! The attributes that go from a Zarr input to a Zarr output: those of the array, and those of its pyramid's group.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ome;
use crate::formats::{
    Format, Header, Provenance,
    header::OwnFields,
    own_fields::{PERSONAL_FIELDS, is_personal, listed},
};

const MAX_BYTES: usize = 64 << 10;
/// An output has its own of these, or they are about the input's structure or samples. In lower case.
const REPLACED: &str = "spacing spacing_unit origin directions frame_seconds element_size_um dimension_labels \
    _array_dimensions axes axis_names ome multiscales omero _creator coordinates grid_mapping min max mean minimum \
    maximum actual_range _unsigned";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Kept {
    pub of_array: Map<String, Value>,
    pub of_group: Map<String, Value>,
    /// The pyramid's.
    pub name: Option<String>,
    /// All of OME's settings for a viewer, of which a header has only some.
    pub omero: Map<String, Value>,
}

/// Sets the header's own fields, and names what no output gets. `applied` are the attributes that the values were
/// unpacked with.
pub(super) fn gather(header: &mut Header, of_array: &Value, of_group: &Value, applied: &[&str]) {
    let (mut too_long, mut is_private) = (Vec::new(), false);
    let mut copy = |attributes: &Value| {
        let mut kept = Map::new();
        for (name, value) in attributes.as_object().into_iter().flatten() {
            let is_replaced = REPLACED.split(' ').any(|known| known.eq_ignore_ascii_case(name));
            if is_replaced || name == Provenance::KEY || applied.contains(&name.as_str()) {
                continue;
            }
            match value.to_string() {
                text if is_personal(name, &text) => is_private = true,
                text if text.len() > MAX_BYTES => too_long.push(name.clone()),
                _ => kept.extend([(name.clone(), value.clone())]),
            }
        }
        kept
    };
    let (of_image, of_array, of_group) = (ome::own(of_group), copy(of_array), copy(of_group));
    let mut name = of_image["multiscales"][0]["name"].as_str().map(String::from);
    let mut omero = of_image["omero"].as_object().cloned().unwrap_or_default();
    omero.retain(|key, _| !["version", "id"].contains(&key.as_str()));
    is_private |= name.take_if(|name| is_personal("title", name)).is_some();
    if omero.get("name").is_some_and(|name| is_personal("title", &name.to_string())) {
        is_private |= omero.shift_remove("name").is_some();
    }
    let kept = Kept { of_array, of_group, name, omero };
    header.extras.unkept.extend(listed("attributes", &too_long));
    header.extras.unkept.extend(is_private.then(|| PERSONAL_FIELDS.into()));
    let names = listed("Zarr attributes", kept.of_array.keys().chain(kept.of_group.keys()));
    OwnFields::set(header, Format::Zarr, Vec::from_iter(names), &kept);
}

impl Kept {
    /// The input's attributes that hold for an output with this header, and whether others do not.
    pub fn of(header: &Header) -> (Self, bool) {
        let Some((own, mut kept)) = OwnFields::of::<Self>(header, Format::Zarr) else { return Default::default() };
        let count = kept.of_array.len() + kept.of_group.len();
        for attributes in [&mut kept.of_array, &mut kept.of_group] {
            attributes.retain(|name, _| own.holds_for(name, header));
        }
        // Those settings are listed by channel, and name a slice and a time point.
        if !own.is_whole_along("TCZ", header) {
            kept.omero.clear();
        }
        let has_lost = kept.of_array.len() + kept.of_group.len() < count;
        (kept, has_lost)
    }
}
