//! The attributes that go from an HDF5 input to an HDF5 output: those of the dataset, and those of the file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    chosen::Chosen,
    node::{Node, join},
};
use crate::formats::{
    Format, Header, Provenance,
    header::OwnFields,
    own_fields::{PERSONAL_FIELDS, is_personal, listed},
};

const MAX_ATTRIBUTES: usize = 128;
const MAX_NAME_BYTES: usize = 255;
const MAX_TEXT_BYTES: usize = 64 << 10;

/// An output has its own of these, or they are about the input's structure or samples. In lower case.
const REPLACED: &str = "spacing spacing_unit origin directions frame_seconds element_size_um dimension_labels \
    _array_dimensions axes axis_names dimension_list reference_list class version flavor nx_class default signal \
    target file_name file_time file_update_time creator hdf5_version h5py_version nexus_version coordinates \
    grid_mapping min max mean minimum maximum actual_range image_minmaxrange pytables_format_version emd_group_type \
    version_major version_minor matlab_class _ncproperties _netcdf4coordinates _netcdf4dimid _nc3_strict _unsigned";
/// These are in terms of the stored samples.
const RANGES: [&str; 3] = ["valid_range", "valid_min", "valid_max"];

/// Sets the header's own fields, and names what no output gets. `applied` are the attributes that the values were
/// unpacked with, and `used` the paths of the datasets that the geometry came from.
pub(super) fn gather(header: &mut Header, format: Format, chosen: &Chosen<'_>, applied: &[&str], used: &[String]) {
    let (mut left_out, mut is_private) = (Vec::new(), false);
    let mut copy = |node: &Node, can_keep: bool| {
        let (values, mut kept) = (node.attributes(), Map::new());
        for name in node.stored_attributes().into_iter().map(|attribute| attribute.name) {
            let is_replaced = REPLACED.split(' ').any(|known| known.eq_ignore_ascii_case(&name))
                || name == Provenance::KEY
                || name.ends_with("_indices")
                || (name == "_FillValue" && values[&name].to_string().contains("null"))
                || applied.contains(&name.as_str())
                || (!applied.is_empty() && RANGES.contains(&name.as_str()));
            let (value, shown) = (&values[&name], values[&name].to_string());
            let fits = name.len() <= MAX_NAME_BYTES && shown.len() <= MAX_TEXT_BYTES && kept.len() < MAX_ATTRIBUTES;
            if is_replaced {
                continue;
            }
            if is_personal(&name, &shown) {
                is_private = true;
            } else if can_keep && fits && !name.is_empty() && is_complete(value) {
                kept.insert(name, value.clone());
            } else {
                left_out.push(name);
            }
        }
        kept
    };
    let (of_dataset, of_file) = (copy(&chosen.node, true), copy(chosen.root, true));
    let mut others = Vec::new();
    for (path, group) in chosen.ancestors() {
        if !path.is_empty() {
            copy(&group, false);
        }
        let leads_to_it = |member: &String| format!("{}/", chosen.path).starts_with(&format!("{member}/"));
        let members = group.links().unwrap_or_default().into_iter().map(|link| join(path, &link.0));
        others.extend(members.filter(|member| !leads_to_it(member) && !used.contains(member)));
    }
    let unkept = &mut header.extras.unkept;
    unkept.extend(listed("rest of the file", &others).into_iter().chain(listed("attributes", &left_out)));
    unkept.extend(is_private.then(|| PERSONAL_FIELDS.into()));
    if let Some(names) = listed("HDF5 attributes", of_dataset.keys().chain(of_file.keys())) {
        OwnFields::set(header, format, vec![names], &Kept { of_dataset, of_file, has_lost: false });
    }
}

/// What could not be read is null, and so is a number that is not finite.
fn is_complete(value: &Value) -> bool {
    value.as_array().map_or(!value.is_null(), |items| items.iter().all(is_complete))
}

/// The input's attributes that hold for an output.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Kept {
    pub of_dataset: Map<String, Value>,
    pub of_file: Map<String, Value>,
    /// Whether others do not.
    pub has_lost: bool,
}

impl Kept {
    pub fn new(header: &Header) -> Self {
        let own = OwnFields::of::<Self>(header, Format::Hdf5).or_else(|| OwnFields::of(header, Format::Nexus));
        let Some((own, mut kept)) = own else { return Self::default() };
        for attributes in [&mut kept.of_dataset, &mut kept.of_file] {
            let count = attributes.len();
            attributes.retain(|name, _| own.holds_for(name, header));
            kept.has_lost |= attributes.len() < count;
        }
        kept
    }
}
