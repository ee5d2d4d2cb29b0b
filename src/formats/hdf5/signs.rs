//! Signs of conventions that are not read, but that may change a dataset's axes or spacing.

use super::{chosen::Chosen, node::join};
use crate::{error::advise, formats::Header};

/// Parts of names, in lower case and without their separators.
const SIZES: [&str; 7] = ["voxelsize", "pixelsize", "elementsize", "spacing", "resolution", "voxelwidth", "pixelwidth"];
/// Groups in which writers describe an image that lies beside them.
const DESCRIPTIONS: [&str; 4] = ["metadata", "meta", "header", "info"];

pub(super) fn warn(header: &Header, chosen: &Chosen<'_>) {
    if chosen.attributes["MATLAB_class"].is_string() {
        advise!(Warn, [axes], "MATLAB stores an array with its axes reversed, and it is read as it is stored");
    }
    if chosen.path.starts_with("minc-2.0/image/") {
        advise!(Warn, [dataset], "only a MINC file's full image is read with its scale and its voxel size");
    }
    if let (None, Some(name)) = (&header.spacing, size_field(chosen)) {
        advise!(
            Warn,
            [spacing],
            "`{name:.200}` may give the voxel size, but is not understood, so voxels are taken as cubes"
        );
    }
}

/// The first attribute or member around the dataset whose name suggests a voxel size.
fn size_field(chosen: &Chosen<'_>) -> Option<String> {
    let is_size = |name: &String| {
        let plain = name.to_lowercase().replace(['_', ' ', '-'], "");
        SIZES.iter().any(|size| plain.contains(size))
    };
    let mut places = vec![(chosen.path.to_owned(), chosen.node.clone())];
    for (path, group) in chosen.ancestors() {
        let links = group.links().unwrap_or_default().into_iter().map(|link| link.0);
        let described = links.filter(|name| DESCRIPTIONS.contains(&name.to_lowercase().as_str()));
        places.extend(described.filter_map(|name| Some((join(path, &name), group.member(&name)?))));
        places.push((path.into(), group));
    }
    places.into_iter().find_map(|(path, node)| {
        let attribute = node.stored_attributes().into_iter().map(|attribute| attribute.name).find(is_size);
        let member = || node.links().ok()?.into_iter().map(|link| link.0).find(is_size).map(|name| join(&path, &name));
        attribute.or_else(member)
    })
}
