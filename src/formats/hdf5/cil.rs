//! What the Core Imaging Library (CIL) writes: one dataset, with its geometry in its attributes.

use serde_json::Value;

use super::{attributes::number_in, nxtomo};
use crate::{
    formats::{
        Header,
        chunked::geometry::{self, Scale},
        convert,
    },
    volume::Axes,
};

/// The attributes that [`packing`] reads.
pub(super) const PACKING_KEYS: [&str; 2] = ["scale", "offset"];

fn is_cil(attributes: &Value) -> bool {
    matches!(attributes["data_type"].as_str(), Some("ImageData" | "AcquisitionData"))
        || attributes["voxel_size_x"].is_number()
}

/// With compression, it stores `value × scale + offset`.
pub(super) fn packing(attributes: &Value) -> Option<convert::Scale> {
    let [scale, offset] = PACKING_KEYS.map(|key| number_in(&attributes[key]));
    let scale = scale.filter(|_| is_cil(attributes) && attributes["data_type"].is_string())?;
    Some(convert::Scale::new(1.0 / scale, -offset.unwrap_or(0.0) / scale))
}

pub(super) fn describe(header: &mut Header, attributes: &Value) {
    if !is_cil(attributes) {
        return;
    }
    let number = |key: &str| number_in(&attributes[key]);
    let label = |axis| attributes[format!("dim{axis}")].as_str().unwrap_or_default().to_lowercase();
    let labels: Vec<String> = (0..header.shape.len()).map(label).collect();
    if attributes["data_type"] == "AcquisitionData" {
        // Projections have no x, y and z of their own, so their axes are taken as they come.
        let mut letters = ["x", "y", "z"].into_iter();
        let letter = |label: &String| if label == "channel" { "c" } else { letters.next().unwrap_or_default() }.into();
        let mut names: Vec<String> = labels.iter().rev().map(letter).collect();
        names.reverse();
        geometry::label(header, &names);
        let (height, width) = (number("pixel_size_v"), number("pixel_size_h"));
        let scale = |label: &String| match label.as_str() {
            "vertical" => Scale { step: height, ..Scale::default() },
            "horizontal" => Scale { step: width, ..Scale::default() },
            _ => Scale::default(),
        };
        if labels.iter().any(|label| label == "angle") {
            width.into_iter().for_each(|width| nxtomo::tell_of_pixels([height.unwrap_or(width), width]));
        } else {
            geometry::measure(header, &labels.iter().map(scale).collect::<Vec<_>>());
        }
        return;
    }

    let name = |label: &String| match label.as_str() {
        "vertical" => "z".into(),
        other => other.trim_start_matches("horizontal_").into(),
    };
    geometry::label(header, &labels.iter().map(name).collect::<Vec<String>>());
    let Ok(axes) = Axes::resolve(header.axes.as_ref(), &header.shape) else { return };
    let scale = |(letter, &side): (char, &usize)| {
        let [step, centre] = ["voxel_size", "center"].map(|key| number(&format!("{key}_{letter}")));
        let start = centre.zip(step).map(|(centre, step)| centre - step * (side as f64 - 1.0) / 2.0);
        Scale { step, start, unit: None }
    };
    let scales: Vec<Scale> = axes.as_str().to_lowercase().chars().zip(&header.shape).map(scale).collect();
    geometry::measure(header, &scales);
}
