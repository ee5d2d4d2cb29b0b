//! NeXus: attributes that lead to the signal, and datasets of coordinates along its axes.

use serde_json::Value;

use super::{
    chosen::Chosen,
    coordinates,
    node::{Node, join},
};
use crate::formats::{
    Header,
    chunked::geometry::{self, Scale},
    convert,
};

const MAX_DEFAULTS: usize = 16;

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
    /// The plot whose signal this is.
    pub fn around(Chosen { group, name, attributes: own, .. }: &Chosen<'_>) -> Option<Self> {
        let attributes = group.attributes();
        let axes = geometry::names(&attributes["axes"]).or_else(|| geometry::names(&own["axes"])).unwrap_or_default();
        is_signal(&attributes, name, || own.clone()).then(|| Self { group: group.clone(), axes })
    }

    pub fn measure(&self, header: &mut Header) {
        if header.spacing.is_none() && self.axes.len() == header.shape.len() {
            let scale = |(name, &side): (&String, _)| scale_along(&self.group, name, side).unwrap_or_default();
            let scales: Vec<Scale> = self.axes.iter().zip(&header.shape).map(scale).collect();
            geometry::measure(header, &scales);
        }
    }
}

/// From the centres of `side` samples, or from their edges.
fn scale_along(group: &Node, name: &str, side: usize) -> Option<Scale> {
    let node = group.member(name)?;
    let [len] = node.shape()?[..] else { return None };
    let mut scale = (len == side || len == side + 1).then(|| coordinates::scale(&node))??;
    if len > side {
        scale.start = scale.start.zip(scale.step).map(|(edge, step)| edge + step / 2.0);
    }
    Some(scale)
}

/// In an NXdata group, the values of a field are `(stored + offset) × scaling_factor`.
pub(super) fn packing(chosen: &Chosen<'_>) -> Option<convert::Scale> {
    let attributes = chosen.group.attributes();
    let is_signal = is_signal(&attributes, chosen.name, || chosen.attributes.clone());
    let field = |name: &str| {
        let own = chosen.group.member(&format!("{}_{name}", chosen.name));
        let node = own.or_else(|| chosen.group.member(name).filter(|_| is_signal))?;
        let number = coordinates::values(&node).filter(|values| values.len() == 1).map(|values| values[0]);
        if number.is_none() {
            log::warn!("its NeXus `{name}` is not one number, so it is not applied; apply it to the output");
        }
        number
    };
    match (attributes["NX_class"] == "NXdata").then(|| (field("scaling_factor"), field("offset")))? {
        (None, None) => None,
        (factor, offset) => {
            Some(convert::Scale::new(factor.unwrap_or(1.0), offset.unwrap_or(0.0) * factor.unwrap_or(1.0)))
        }
    }
}
