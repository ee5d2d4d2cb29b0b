//! The two formats of electron microscopy that are called EMD: Berkeley's, and that of Thermo Fisher's Velox.

use serde_json::Value;

use super::{
    attributes::{number_in, text},
    chosen::Chosen,
    coordinates::{self, usual_unit, values_in},
    node::Node,
};
use crate::{
    error::{Result, advise},
    formats::{
        Channel, Header,
        chunked::geometry::{self, Scale},
        input::choose,
        units,
    },
    volume::show_shape,
};

/// Berkeley's has a dataset of coordinates for each axis, of which it may give only the first two. Returns their paths.
pub(super) fn describe_berkeley(header: &mut Header, chosen: &Chosen<'_>) -> Vec<String> {
    // They count from 1, or since version 1.0 from 0.
    let first = usize::from(chosen.group.member("dim0").is_none());
    let names: Vec<String> = (0..header.shape.len()).map(|axis| format!("dim{}", first + axis)).collect();
    if chosen.group.attributes()["emd_group_type"].is_null() || names.iter().any(|name| name == chosen.name) {
        return Vec::new();
    }
    let axis = |name: &String| {
        let node = chosen.group.member(name)?;
        let attributes = node.attributes();
        let said = |key: &str| attributes[key].as_str().or(attributes[format!("dim_{key}")].as_str());
        // A prefix is set apart, as in `[n_m]`.
        let unit = usual_unit(&said("units").unwrap_or_default().replace(['[', ']', '_'], ""));
        let is_index = ["", "px", "pix", "pixel", "pixels", "unknown"].contains(&unit.as_str());
        let scale = Scale { unit: (!is_index).then_some(unit), ..coordinates::scale(&node).unwrap_or_default() };
        Some((said("name").unwrap_or_default().into(), scale))
    };
    let mut axes: Vec<(String, Scale)> = names.iter().map(|name| axis(name).unwrap_or_default()).collect();
    // Beside lengths, coordinates that only count the samples are no size.
    let has_lengths = axes.iter().any(|axis| axis.1.unit.as_deref().and_then(units::symbol).is_some());
    for (_, scale) in axes.iter_mut().filter(|axis| has_lengths && axis.1.unit.is_none()) {
        scale.step.take_if(|step| *step == 1.0);
    }
    coordinates::describe(header, axes);
    names.iter().map(|name| chosen.beside(name)).collect()
}

/// The JSON that describes the first frame. Each frame has a column of bytes.
fn velox_metadata(group: &Node) -> Option<Value> {
    let node = group.member("Metadata")?;
    let [len, _] = node.shape()?[..] else { return None };
    let bytes: Vec<u8> = values_in(&node, &[0..len.min(1 << 18), 0..1])?.into_iter().map(|byte| byte as u8).collect();
    serde_json::from_str(&text(&bytes)).ok()
}

fn is_velox_image(path: &str) -> bool {
    matches!(path.split('/').collect::<Vec<_>>()[..], ["Data", "Image", _, "Data"])
}

/// The path of the image that is meant, if the file is Velox's and has any under `start`.
pub(super) fn pick_velox(root: &Node, start: &str) -> Result<Option<String>> {
    let Some(images) = root.member("Data/Image") else { return Ok(None) };
    let mut choices = Vec::new();
    for (name, target) in images.links()? {
        let path = format!("Data/Image/{name}/Data");
        let Ok(Some(group)) = images.follow(&target, &mut 0) else { continue };
        let Some(shape) = group.member("Data").and_then(|data| data.shape()) else { continue };
        if start.is_empty() || path.starts_with(&format!("{start}/")) {
            let metadata = velox_metadata(&group).unwrap_or_default();
            let detector = metadata["BinaryResult"]["Detector"].as_str().unwrap_or_default();
            choices.push((path.clone(), format!("{} {detector:.60}", show_shape(&shape)), path));
        }
    }
    (!choices.is_empty()).then(|| choose("images", choices, None)).transpose()
}

/// Velox puts the frames last.
pub(super) fn describe_velox(header: &mut Header, chosen: &Chosen<'_>) {
    if !is_velox_image(chosen.path) || header.shape.len() != 3 {
        return;
    }
    geometry::label(header, &["yxt".into()]);
    let Some(metadata) = velox_metadata(&chosen.group) else {
        return advise!(Warn, [spacing], "Velox's Metadata cannot be read, so the pixel size is not known");
    };
    let result = &metadata["BinaryResult"];
    let scale = |size: &str, axis: &str| {
        let unit = result[format!("PixelUnit{}", axis.to_uppercase())].as_str().filter(|unit| !unit.is_empty());
        let (factor, unit) = if unit == Some("m") { (1e9, Some("nm")) } else { (1.0, unit) };
        let [step, start] =
            [&result["PixelSize"][size], &result["Offset"][axis]].map(|it| Some(factor * number_in(it)?));
        Scale { step, start, unit: unit.map(Into::into) }
    };
    geometry::measure(header, &[scale("height", "y"), scale("width", "x")]);
    header.extras.frame_seconds = number_in(&metadata["Scan"]["FrameTime"]);
    let name = result["Detector"].as_str().map(String::from);
    header.extras.channels.extend(name.map(|name| Channel { name: Some(name), ..Channel::default() }));
}
