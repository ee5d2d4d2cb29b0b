//! OME-Zarr: a group whose `multiscales` attribute describes a pyramid of arrays.

use serde_json::{Map, Value, json};

use super::{
    layout::StoreKind,
    node::Node,
    omero,
    pyramid::{Level, axes_of},
};
use crate::{
    ErrorKind,
    error::{Result, advise},
    formats::{
        Header, Provenance,
        chunked::geometry::{self, Scale},
        location::{Location, is_refusal, may_be_absent},
    },
};

/// How far above an array its pyramid's group is looked for.
const MAX_HEIGHT: usize = 4;
/// What our pyramids give as the method that made their levels.
const METHOD: &str = "stillvox";

/// Version 0.5 keeps its attributes under a key of their own.
pub(super) fn own(attributes: &Value) -> &Value {
    attributes.get("ome").unwrap_or(attributes)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The paths of the first pyramid's levels, finest first.
pub(super) fn level_paths(attributes: &Value) -> Vec<&str> {
    let levels = list(&own(attributes)["multiscales"][0]["datasets"]).iter();
    levels.map_while(|level| level["path"].as_str()).map(|path| path.trim_matches('/')).collect()
}

pub(super) fn is_ours(attributes: &Value) -> bool {
    own(attributes)["multiscales"][0]["metadata"]["method"] == METHOD
}

/// If the array in `folder` is a level of a pyramid, takes its geometry and its channels from there, and returns
/// the attributes of the pyramid's group.
pub(super) fn describe(header: &mut Header, folder: &Location) -> Result<Option<Value>> {
    for group in std::iter::successors(folder.parent(), Location::parent).take(MAX_HEIGHT) {
        let node = match Node::at(&group) {
            Ok(Some(node)) => node,
            Ok(None) => continue,
            // A server need not share what lies outside the store.
            Err(error) if is_refusal(&error) && !group.to_string().contains(".zarr") => continue,
            Err(error) if group.is_remote() && error.kind() == ErrorKind::Io && !may_be_absent(&error) => {
                return Err(error);
            }
            // A damaged file above the array is not the array's fault.
            Err(error) => {
                advise!(
                    Warn,
                    [axes, spacing],
                    "{error}; if the array is a level of a pyramid, its axes and spacing are missed"
                );
                continue;
            }
        };
        for pyramid in list(&own(&node.attributes)["multiscales"]) {
            let levels = list(&pyramid["datasets"]);
            let is_this = |level: &Value| level["path"].as_str().is_some_and(|path| group.join(path) == *folder);
            let Some(index) = levels.iter().position(is_this) else { continue };
            read(header, pyramid, &levels[index]);
            omero::read(header, &own(&node.attributes)["omero"]);
            header.extras.levels = Some(levels.len() - index);
            header.extras.provenance = Provenance::from_json(&node.attributes[Provenance::KEY]);
            if matches!(Node::at(&group.join("labels")), Ok(Some(_))) {
                header.extras.unkept.push("label images".into());
            }
            return Ok(Some(node.attributes));
        }
    }
    Ok(None)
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

/// The attributes of a pyramid's group.
pub(super) fn attributes(
    kind: StoreKind,
    levels: &[Level],
    omero: Option<Value>,
    name: Option<String>,
) -> Result<Map<String, Value>> {
    let header = &levels[0].header;
    let mut scales = geometry::scales(header, &axes_of(header)?);
    scales.iter_mut().filter(|axis| axis.0 == "t").for_each(|axis| axis.1.step = header.extras.frame_seconds);
    let axis =
        |(name, scale): &(String, Scale)| match (name.as_str(), scale.unit.as_deref().and_then(geometry::unit_name)) {
            ("t", _) if scale.step.is_some() => json!({"name": name, "type": "time", "unit": "second"}),
            ("t", _) => json!({"name": name, "type": "time"}),
            ("c", _) => json!({"name": name, "type": "channel"}),
            (_, None) => json!({"name": name, "type": "space"}),
            (_, Some(unit)) => json!({"name": name, "type": "space", "unit": unit}),
        };
    let dataset = |(index, level): (usize, &Level)| {
        // A coarse voxel's centre lies in the middle of those that it covers.
        let placed = |((_, scale), &factor): (&(String, Scale), &usize)| {
            let (step, factor) = (scale.step.unwrap_or(1.0), factor as f64);
            (step * factor, scale.start.unwrap_or(0.0) + step * (factor - 1.0) / 2.0)
        };
        let (steps, starts): (Vec<f64>, Vec<f64>) = scales.iter().zip(&level.factors).map(placed).unzip();
        let mut transformations = vec![json!({"type": "scale", "scale": steps})];
        if index > 0 || header.placement.is_some() {
            transformations.push(json!({"type": "translation", "translation": starts}));
        }
        json!({"path": index.to_string(), "coordinateTransformations": transformations})
    };
    let mut pyramid = json!({
        "name": name.as_deref().unwrap_or("image"),
        "axes": scales.iter().map(axis).collect::<Value>(),
        "datasets": levels.iter().enumerate().map(dataset).collect::<Value>(),
        "type": "mean",
        "metadata": {"method": METHOD},
    });
    let (version, mut attributes) = (Value::from(kind.ome_version()), Map::new());
    match kind {
        StoreKind::Ome04 => pyramid["version"] = version,
        _ => attributes.extend([("version".into(), version)]),
    }
    attributes.insert("multiscales".into(), json!([pyramid]));
    attributes.extend(omero.map(|omero| ("omero".into(), omero)));
    Ok(if kind == StoreKind::Ome04 { attributes } else { Map::from_iter([("ome".into(), attributes.into())]) })
}
