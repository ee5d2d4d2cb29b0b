//! OME-Zarr: a group whose `multiscales` attribute describes a pyramid of arrays.

use std::path::Path;

use serde_json::{Value, json};

use super::node::Node;
use crate::{
    formats::{
        Header,
        chunked::geometry::{self, Scale},
    },
    volume::Axes,
};

/// The path of the only level that we write.
pub(super) const LEVEL: &str = "0";
/// How far above an array its pyramid's group is looked for.
const MAX_HEIGHT: usize = 4;

fn pyramids(attributes: &Value) -> &[Value] {
    attributes.get("ome").unwrap_or(attributes)["multiscales"].as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn finest_level(attributes: &Value) -> Option<&str> {
    pyramids(attributes).first()?["datasets"][0]["path"].as_str().map(|path| path.trim_matches('/'))
}

/// If the array in `folder` is a level of a pyramid, takes its geometry from there and says so.
pub(super) fn describe(header: &mut Header, folder: &Path) -> bool {
    for group in folder.ancestors().skip(1).take(MAX_HEIGHT) {
        let Ok(Some(node)) = Node::at(group) else { continue };
        for pyramid in pyramids(&node.attributes) {
            let is_ours = |level: &&Value| level["path"].as_str().is_some_and(|path| group.join(path) == folder);
            if let Some(level) = pyramid["datasets"].as_array().and_then(|levels| levels.iter().find(is_ours)) {
                read(header, pyramid, level);
                return true;
            }
        }
    }
    false
}

fn read(header: &mut Header, pyramid: &Value, level: &Value) {
    // Up to version 0.2 there were always these five, and 0.3 gave only names.
    let five = ["t", "c", "z", "y", "x"].map(Value::from);
    let listed = pyramid["axes"].as_array().or(pyramid["coordinateSystems"][0]["axes"].as_array());
    let axes = listed.map_or(&five[..], Vec::as_slice);
    if axes.len() != header.shape.len() {
        return;
    }
    let name = |axis: &Value| match axis["type"].as_str() {
        Some(kind @ ("time" | "channel")) => kind.into(),
        _ => axis.as_str().or(axis["name"].as_str()).unwrap_or_default().into(),
    };
    geometry::label(header, &axes.iter().map(name).collect::<Vec<String>>());

    let unscaled = |axis: &Value| Scale { unit: axis["unit"].as_str().map(Into::into), ..Scale::default() };
    let mut scales: Vec<Scale> = axes.iter().map(unscaled).collect();
    // The level's own come first, then those of the whole pyramid.
    for step in [level, pyramid].iter().filter_map(|owner| owner["coordinateTransformations"].as_array()).flatten() {
        let numbers = |key: &str| step.get(key).and_then(geometry::numbers).unwrap_or_default();
        for (scale, factor) in scales.iter_mut().zip(numbers("scale")) {
            (scale.step, scale.start) = (Some(scale.step.unwrap_or(1.0) * factor), scale.start.map(|at| at * factor));
        }
        for (scale, shift) in scales.iter_mut().zip(numbers("translation")) {
            scale.start = Some(scale.start.unwrap_or(0.0) + shift);
        }
    }
    geometry::measure(header, &scales);
    let seconds = |scale: &Scale| match scale.unit.as_deref()? {
        "hour" => Some(scale.step? * 3600.0),
        "minute" => Some(scale.step? * 60.0),
        "second" => scale.step,
        "millisecond" => Some(scale.step? / 1e3),
        "microsecond" => Some(scale.step? / 1e6),
        _ => None,
    };
    header.extras.frame_seconds = scales.iter().find_map(seconds);
}

/// The attributes of a version 0.5 group with one level.
pub(super) fn attributes(header: &Header, axes: &Axes) -> Value {
    let mut scales = geometry::scales(header, axes);
    scales.iter_mut().filter(|axis| axis.0 == "t").for_each(|axis| axis.1.step = header.extras.frame_seconds);
    let axis =
        |(name, scale): &(String, Scale)| match (name.as_str(), scale.unit.as_deref().and_then(geometry::unit_name)) {
            ("t", _) if scale.step.is_some() => json!({"name": name, "type": "time", "unit": "second"}),
            ("t", _) => json!({"name": name, "type": "time"}),
            ("c", _) => json!({"name": name, "type": "channel"}),
            (_, None) => json!({"name": name, "type": "space"}),
            (_, Some(unit)) => json!({"name": name, "type": "space", "unit": unit}),
        };
    let (steps, starts): (Vec<f64>, Vec<f64>) =
        scales.iter().map(|(_, scale)| (scale.step.unwrap_or(1.0), scale.start.unwrap_or(0.0))).unzip();
    let mut transformations = vec![json!({"type": "scale", "scale": steps})];
    transformations.extend(header.placement.as_ref().map(|_| json!({"type": "translation", "translation": starts})));
    let pyramid = json!({
        "name": "image",
        "axes": scales.iter().map(axis).collect::<Value>(),
        "datasets": [{"path": LEVEL, "coordinateTransformations": transformations}],
    });
    json!({"ome": {"version": "0.5", "multiscales": [pyramid]}})
}
