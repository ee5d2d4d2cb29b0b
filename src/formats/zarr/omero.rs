//! The names, colours and display ranges of an OME-Zarr image's channels.

use serde_json::{Map, Value, json};

use super::pyramid::axes_of;
use crate::{
    DType, Source,
    error::Result,
    formats::{Channel, Header},
    volume::{Lattice, Number, spread, with_element},
};

/// A channel that has no display range gets that of this many runs of voxels along each axis.
const RUNS: usize = 3;
const RUN: usize = 16;

/// The header must have its axes.
pub(super) fn read(header: &mut Header, omero: &Value) {
    let listed = omero["channels"].as_array().filter(|listed| listed.len() == header.channel_count());
    let Some(listed) = listed else { return };
    let colour = |text: &str| {
        let digits = Some(text.trim_start_matches('#')).filter(|digits| digits.len() == 6)?;
        u32::from_str_radix(digits, 16).ok().map(u32::to_be_bytes).map(|[_, rgb @ ..]| rgb)
    };
    let channel = |entry: &Value| Channel {
        name: entry["label"].as_str().filter(|name| !name.is_empty()).map(Into::into),
        colour: entry["color"].as_str().and_then(colour),
        range: entry["window"]["start"].as_f64().zip(entry["window"]["end"].as_f64()).map(Into::into),
    };
    header.extras.channels = listed.iter().map(channel).collect();
    header.extras.is_inverted = listed.iter().all(|entry| entry["inverted"] == true);
}

/// `None` if the header says nothing of its channels. The format demands a colour and a range for each, so a missing
/// colour is white, and a missing range is taken from `coarsest`, the last level of the pyramid.
pub(super) fn attributes(header: &Header, coarsest: &mut dyn Source) -> Result<Option<Value>> {
    let (known, is_inverted) = (&header.extras.channels, header.extras.is_inverted);
    if known.iter().all(|channel| *channel == Channel::default()) && !is_inverted {
        return Ok(None);
    }
    let mut channels = Vec::new();
    for index in 0..header.channel_count() {
        let Channel { name, colour, range } = known.get(index).cloned().unwrap_or_default();
        let [start, end] = range.map_or_else(|| sampled_range(header, coarsest, index), Ok)?;
        let [min, max] = limits(header.dtype).map_or([start, end], |[min, max]| [min.min(start), max.max(end)]);
        let [red, green, blue] = colour.unwrap_or([255; 3]);
        let mut entry = json!({
            "active": true,
            "color": format!("{red:02X}{green:02X}{blue:02X}"),
            "inverted": is_inverted,
            "window": {"min": min, "max": max, "start": start, "end": end},
        });
        name.into_iter().for_each(|name| entry["label"] = name.into());
        channels.push(entry);
    }
    Ok(Some(json!({"channels": channels})))
}

/// The input's own settings, with the colours and the ranges of `new`, which are sure to be valid.
pub(super) fn merged(mut own: Map<String, Value>, new: &Value) -> Value {
    let old = own.get("channels").cloned().unwrap_or_default();
    let merge = |(index, new): (usize, &Value)| {
        let mut entry = new.clone();
        for (key, value) in old[index].as_object().into_iter().flatten() {
            match key.as_str() {
                "color" | "label" => {}
                "window" => ["min", "max"]
                    .into_iter()
                    .filter(|end| value[end].is_number())
                    .for_each(|end| entry[key][end] = value[end].clone()),
                _ => entry[key] = value.clone(),
            }
        }
        entry
    };
    own.insert("channels".into(), new["channels"].as_array().into_iter().flatten().enumerate().map(merge).collect());
    own.into()
}

/// The ends of a viewer's slider, for the types whose whole range is in use.
fn limits(dtype: DType) -> Option<[f64; 2]> {
    let ends = with_element!(dtype, T => [f64::MIN, f64::MAX].map(|end| T::nearest(end).widen()));
    (dtype.family() != 'f' && dtype.bytes() <= 2).then_some(ends)
}

fn sampled_range(header: &Header, source: &mut dyn Source, channel: usize) -> Result<[f64; 2]> {
    let picks = |(letter, &side): (char, &usize)| match letter {
        'C' => vec![channel],
        'T' => vec![0],
        _ if side <= RUNS * RUN => (0..side).collect(),
        _ => spread(&(0..side), RUNS, RUN).flat_map(|first| first..first + RUN).collect(),
    };
    let mut lattice = Lattice::<f64>::new(axes_of(header)?.as_str().chars().zip(source.shape()).map(picks).collect());
    lattice.fill(source, 1 << 20)?;
    let finite = lattice.view()?.into_iter().filter(|value| value.is_finite()).map(|&value| [value; 2]);
    Ok(finite.reduce(|[low, high], [value, _]| [low.min(value), high.max(value)]).unwrap_or([0.0, 1.0]))
}
