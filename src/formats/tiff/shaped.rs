//! tifffile's description: JSON with the shape, to which stillvox adds the rest of the header.

use serde_json::{Value, json};

use super::{
    entry::escaped,
    layout::{Axis, Layout},
    output::Output,
    page::Page,
    resolution,
};
use crate::formats::{Channel, Provenance, own_fields::PERSONAL_FIELDS, units};

/// The key of the channels, here and among OME's annotations.
pub(super) const CHANNELS: &str = "stillvox_channels";

pub(super) fn channels_to_json(channels: &[Channel]) -> Value {
    channels.iter().map(|one| json!({"name": one.name, "colour": one.colour, "range": one.range})).collect()
}

pub(super) fn channels_from_json(json: &Value) -> Vec<Channel> {
    let channel = |one: &Value| Channel {
        name: one["name"].as_str().map(Into::into),
        colour: serde_json::from_value(one["colour"].clone()).ok(),
        range: serde_json::from_value(one["range"].clone()).ok(),
    };
    json.as_array().into_iter().flatten().map(channel).collect()
}

/// Also returns whether the pages after the first have no directories. Early versions wrote only `shape=(5, 6, 7)`.
pub(super) fn read(text: &str, first: &Page) -> Option<(Layout, bool)> {
    let json: Value = match text.strip_prefix("shape=(").and_then(|sides| sides.strip_suffix(')')) {
        Some(sides) => serde_json::from_str(&format!(r#"{{"shape": [{sides}]}}"#)).ok()?,
        None => serde_json::from_str(text).ok()?,
    };
    let axes = axes(&json, first)?;
    let mut layout = Layout {
        spacing: spacing(&json, &axes, first),
        axes,
        unit: json["unit"].as_str().map(Into::into),
        origin: serde_json::from_value(json["origin"].clone()).ok(),
        frame_seconds: json["frame_seconds"].as_f64(),
        channels: channels_from_json(&json[CHANNELS]),
        provenance: Provenance::from_json(&json[Provenance::KEY]),
        is_described: true,
        ..Layout::default()
    };
    for (key, value) in json.as_object()? {
        if key != "mode" && !layout.kept.note(key, value.clone()) && layout.unkept.is_empty() {
            layout.unkept.push(PERSONAL_FIELDS.into());
        }
    }
    Some((layout, json["truncated"] == true))
}

/// The description's letters override the page's own, because a writer may store any last axes as rows, columns and
/// colours.
fn axes(json: &Value, first: &Page) -> Option<Vec<Axis>> {
    let shape: Vec<usize> = serde_json::from_value(json.get("shape")?.clone()).ok()?;
    let mut page = first.form.axes();
    page.retain(|axis| axis.1 > 1);
    let mut axes: Vec<Axis> = shape.into_iter().map(|side| ('?', side)).collect();
    for axis in axes.iter_mut().rev().filter(|axis| axis.1 != 1) {
        let Some(own) = page.pop() else { break };
        *axis = Some(own).filter(|own| own.1 == axis.1)?;
    }
    if let Some(letters) = json["axes"].as_str().filter(|letters| letters.chars().count() == axes.len()) {
        axes.iter_mut()
            .zip(letters.chars())
            .for_each(|(axis, letter)| axis.0 = if "TZCYXS".contains(letter) { letter } else { '?' });
    }
    (page.is_empty() && !axes.is_empty()).then_some(axes)
}

fn spacing(json: &Value, axes: &[Axis], first: &Page) -> [Option<f64>; 3] {
    // People give tifffile ImageJ's keys without asking for ImageJ's description.
    if let (Some(depth), Some(unit)) = (json["spacing"].as_f64(), json["unit"].as_str()) {
        let [height, width] = match resolution::pixel_size(&first.directory) {
            Some(sides) if resolution::is_metric(&first.directory) => {
                sides.map(|side| units::convert(side, "µm", unit))
            }
            _ => Some(resolution::sizes(&first.directory)).filter(|sizes| *sizes != [Some(1.0); 2]).unwrap_or_default(),
        };
        return [Some(depth), height, width];
    }
    // One slice of a folder has the spacing of the whole stack.
    let places = axes.iter().rev().filter_map(|axis| "ZYX".find(axis.0)).chain([0]);
    let mut spacing = [None; 3];
    for (place, size) in places.zip(json["spacing"].as_array().into_iter().flatten().rev()) {
        spacing[place] = size.as_f64();
    }
    spacing
}

pub(super) fn write(output: &Output) -> String {
    let (header, letters) = (output.header, output.letters);
    let mut json = json!({
        "shape": header.shape,
        "axes": if output.samples > 1 { format!("{}S", &letters[..letters.len() - 1]) } else { letters.into() },
        "spacing": header.spacing,
        "unit": header.unit,
        "origin": output.origin(),
        "frame_seconds": header.extras.frame_seconds,
        CHANNELS: (!output.channels.is_empty()).then(|| channels_to_json(output.channels)),
        Provenance::KEY: header.extras.provenance.as_ref().map(Provenance::to_json),
    });
    if let Some(keys) = json.as_object_mut() {
        keys.retain(|_, value| !value.is_null() && value != "");
        keys.extend(output.kept.notes.clone());
    }
    // Other readers look for the signs of other dialects anywhere in a description.
    escaped(&json.to_string(), "<=")
}
