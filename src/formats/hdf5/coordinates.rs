//! Small datasets that describe another, such as the coordinates along one of its axes.

use std::ops::Range;

use hdf5_reader::io::Cursor;

use super::{dataset, node::Node, numbers};
use crate::{
    Samples,
    error::advise,
    formats::{
        Header, Input, ReadOptions,
        chunked::geometry::{self, Scale},
        units,
    },
    volume::{Axes, checked_len, region_shape, whole},
};

const MAX_VALUES: usize = 1 << 18;
const BUDGET_BYTES: u64 = 8 << 20;
/// How far a coordinate may stray from even spacing, in steps. Motors report what they reached.
const TOLERANCE: f64 = 0.1;

/// A region of a dataset. `None` if it is large or cannot be read.
pub(super) fn values_in(node: &Node, region: &[Range<usize>]) -> Option<Vec<f64>> {
    let options = ReadOptions { buffer_bytes: BUDGET_BYTES, threads: 1, ..ReadOptions::default() };
    let Input { header, mut source, .. } = dataset::open(node, &options, 0).ok()?;
    let len = checked_len(&region_shape(region)).filter(|&len| len <= MAX_VALUES as u64)?;
    let mut samples = Samples::new(header.dtype, len as usize).ok()?;
    source.read(region, &mut samples).ok()?;
    Some(numbers::widen(samples.as_bytes(), header.dtype, false))
}

/// All of a dataset, which may be a single number.
pub(super) fn values(node: &Node) -> Option<Vec<f64>> {
    let shape = node.shape()?;
    values_in(node, &whole(if shape.is_empty() { &[1] } else { &shape }))
}

/// From the coordinates of the first samples, or of all. The step is NaN if they are uneven.
pub(super) fn scale(node: &Node) -> Option<Scale> {
    let [len] = node.shape()?[..] else { return None };
    let values = values_in(node, &whole(&[len.min(MAX_VALUES)]))?;
    Some(Scale {
        step: Some(even_step(&values).unwrap_or(f64::NAN)),
        start: values.first().copied(),
        unit: node.attributes()["units"].as_str().map(Into::into),
    })
}

pub(super) fn even_step(values: &[f64]) -> Option<f64> {
    let [first, .., last] = *values else { return None };
    let step = (last - first) / (values.len() - 1) as f64;
    let on_grid = |(index, value): (usize, &f64)| (value - first - index as f64 * step).abs() <= TOLERANCE * step.abs();
    values.iter().enumerate().all(on_grid).then_some(step)
}

/// The length of a unit of time in seconds. netCDF goes on to say since when.
pub(super) fn seconds(unit: &str) -> Option<f64> {
    match unit.split_whitespace().next()?.to_lowercase().as_str() {
        "s" | "sec" | "second" | "seconds" => Some(1.0),
        "ms" | "msec" | "milliseconds" => Some(1e-3),
        "us" | "µs" | "microseconds" => Some(1e-6),
        "min" | "minutes" => Some(60.0),
        "h" | "hours" => Some(3600.0),
        "days" => Some(86400.0),
        _ => None,
    }
}

/// A unit's usual symbol, or else the unit as it is.
pub(super) fn usual_unit(unit: &str) -> String {
    units::symbol(unit).unwrap_or(unit).into()
}

/// Sets the axes, the spacing and the time step, from a name and a scale for each axis.
pub(super) fn describe(header: &mut Header, axes: Vec<(String, Scale)>) {
    let unit_seconds = |scale: &Scale| seconds(scale.unit.as_deref()?);
    let (mut names, scales): (Vec<String>, Vec<Scale>) = axes.into_iter().unzip();
    names.iter_mut().zip(&scales).filter(|axis| unit_seconds(axis.1).is_some()).for_each(|axis| *axis.0 = "t".into());
    geometry::label(header, &names);
    // Time and channels are worth knowing even if the other axes have names that mean nothing here.
    let is_spatial = |name: &String| !["t", "time", "c", "channel", "channels"].contains(&name.to_lowercase().as_str());
    let count = names.iter().filter(|name| is_spatial(name)).count();
    if (1..names.len().min(4)).contains(&count) {
        let spatial = names.iter_mut().filter(|name| is_spatial(name));
        spatial.zip(&["z", "y", "x"][3 - count..]).for_each(|(name, letter)| *name = (*letter).into());
        geometry::label(header, &names);
    }
    geometry::measure(header, &scales);
    if Axes::resolve(header.axes.as_ref(), &header.shape).is_err() && scales.iter().any(|scale| scale.step.is_some()) {
        advise!(
            Warn,
            [spacing],
            "the file has coordinates, but which of its axes are spatial is not known, so they are not used"
        );
    }
    let time = header.axes().and_then(|axes| scales.get(axes.find('T')?));
    let frame_seconds = time.and_then(|scale| Some(scale.step? * unit_seconds(scale)?));
    header.extras.frame_seconds = header.extras.frame_seconds.or(frame_seconds);
}

/// The dataset that is attached to each axis as its dimension scale, which is how netCDF-4 stores its dimensions.
pub(super) fn dimension_scales(node: &Node) -> Vec<Option<Node>> {
    let first = |addresses: &Vec<u8>| node.at(Cursor::new(addresses).read_offset(node.sizes().0).ok()?).ok();
    let list = node.stored_attributes().into_iter().find(|attribute| attribute.name == "DIMENSION_LIST");
    list.map_or(Vec::new(), |list| node.heap_items(&list).iter().map(first).collect())
}

/// The name and the scale of an axis, from its dimension scale. `link` is that dataset's name in its group.
pub(super) fn of_dimension(node: &Node, link: Option<&str>) -> (String, Scale) {
    let attributes = node.attributes();
    let name = attributes["NAME"].as_str().filter(|name| !name.is_empty());
    // netCDF says so, at length, if a dimension has no coordinates.
    let is_bare = name.is_some_and(|name| name.starts_with("This is a netCDF dimension"));
    let name = attributes["axis"].as_str().or(name.filter(|_| !is_bare)).or(link).unwrap_or_default();
    (name.into(), if is_bare { Scale::default() } else { scale(node).unwrap_or_default() })
}
