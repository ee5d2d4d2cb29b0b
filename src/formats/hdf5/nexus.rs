//! NeXus: attributes that lead to the signal, and datasets of coordinates along its axes.

use serde_json::Value;

use super::{
    dataset,
    node::{Node, join},
    numbers,
};
use crate::{
    Samples,
    formats::{
        Header, Input, ReadOptions,
        chunked::geometry::{self, Scale},
    },
};

const MAX_DEFAULTS: usize = 16;
const MAX_COORDINATES: usize = 1 << 18;
const COORDINATES_BUDGET_BYTES: u64 = 8 << 20;
/// How far a coordinate may stray from even spacing, in steps. Motors report what they reached.
const TOLERANCE: f64 = 0.1;

/// Whether a member is the subject of the group with these attributes. Before 2014 it was the
/// member's `own` attributes that said so.
pub(super) fn is_signal(group: &Value, name: &str, own: impl FnOnce() -> Value) -> bool {
    let marked = |own: Value| own["signal"] == "1" || geometry::numbers(&own["signal"]) == Some(vec![1.0]);
    group["signal"] == name || (group["NX_class"] == "NXdata" && marked(own()))
}

/// Follows `default` attributes from a group to a signal, unless that is only a curve.
pub(super) fn default_signal(root: &Node, start: &str) -> Option<String> {
    let (find, mut group) = (|path: &str| root.find(path).ok().flatten(), start.to_owned());
    for _ in 0..MAX_DEFAULTS {
        let attributes = find(&group)?.attributes();
        if let Some(path) = attributes["signal"].as_str().map(|name| join(&group, name)) {
            let is_curve = find(&path).and_then(|node| node.shape()).is_some_and(|shape| shape.len() < 2);
            return (!is_curve).then_some(path);
        }
        group = join(&group, attributes["default"].as_str()?);
    }
    None
}

/// An NXdata group.
pub(super) struct Plot {
    group: Node,
    /// The dataset of coordinates for each axis of the signal, or `.` for none.
    pub axes: Vec<String>,
}

impl Plot {
    /// The plot whose signal is at `path`, and has these attributes.
    pub fn around(root: &Node, path: &str, own: &Value) -> Option<Self> {
        let (group, name) = path.rsplit_once('/').unwrap_or(("", path));
        let group = root.find(group).ok()??;
        let attributes = group.attributes();
        let axes = geometry::names(&attributes["axes"]).or_else(|| geometry::names(&own["axes"])).unwrap_or_default();
        is_signal(&attributes, name, || own.clone()).then_some(Self { group, axes })
    }

    pub fn measure(&self, header: &mut Header) {
        if header.spacing.is_none() && self.axes.len() == header.shape.len() {
            let scale = |(name, &side): (&String, _)| coordinates(&self.group, name, side).unwrap_or_default();
            let scales: Vec<Scale> = self.axes.iter().zip(&header.shape).map(scale).collect();
            geometry::measure(header, &scales);
        }
    }
}

/// From the centres of `side` samples, or from their edges.
fn coordinates(group: &Node, name: &str, side: usize) -> Option<Scale> {
    let node = group.find(name).ok()??;
    let options = ReadOptions { buffer_bytes: COORDINATES_BUDGET_BYTES, threads: 1, ..ReadOptions::default() };
    let Input { header, mut source, .. } = dataset::open(&node, &options, 0).ok()?;
    let edges = header.shape == [side + 1];
    let len = (edges || header.shape == [side]).then(|| header.shape[0].min(MAX_COORDINATES))?;
    let mut samples = Samples::new(header.dtype, len).ok()?;
    source.read(std::slice::from_ref(&(0..len)), &mut samples).ok()?;
    let values = numbers::widen(samples.as_bytes(), header.dtype, false);
    let step = (values[len - 1] - values[0]) / (len - 1) as f64;
    let on_grid =
        |(index, value): (usize, &f64)| (value - values[0] - index as f64 * step).abs() <= TOLERANCE * step.abs();
    Some(Scale {
        step: Some(if values.iter().enumerate().all(on_grid) { step } else { f64::NAN }),
        start: Some(values[0] + if edges { step / 2.0 } else { 0.0 }),
        unit: node.attributes()["units"].as_str().map(Into::into),
    })
}
