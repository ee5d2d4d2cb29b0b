//! The acquisitions, stacks or echoes of one series, each of which can be read by itself.

use std::collections::HashMap;

use super::{
    frame::Frame,
    keys::{KEYS, Role},
    order::varying,
    positions::Positions,
};
use crate::{error::Result, formats::input::choose};

/// Between a series' number and the part of it, in the name of a dataset.
pub(super) const SEPARATOR: char = ':';
/// The ways to split a series, in the order that they are tried.
const NOUNS: [&str; 9] =
    ["acquisition", "stack", "echo", "type", "kernel", "energy window", "detector", "phase", "time"];

/// A series split by the values of one key.
struct Split<'a> {
    noun: &'static str,
    /// Each with the number that it is known by.
    parts: Vec<(f64, Vec<&'a Frame>)>,
}

impl<'a> Split<'a> {
    /// `None` unless each part is a volume, and most have several frames.
    fn new(frames: &[&'a Frame], key: usize) -> Option<Self> {
        let (mut parts, mut places) = (Vec::<(f64, Vec<_>)>::new(), HashMap::new());
        for &frame in frames {
            let place = *places.entry(frame.keys[key].to_bits()).or_insert(parts.len());
            if place == parts.len() {
                parts.push((frame.keys[key], Vec::new()));
            }
            parts[place].1.push(frame);
        }
        if 2 * parts.len() > frames.len() {
            return None;
        }
        if KEYS[key].role != Role::Label {
            parts.sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        if !(KEYS[key].is_plain_number() && parts.iter().all(|part| part.0.fract() == 0.0 && part.0.abs() < 1e9)) {
            parts.iter_mut().zip(1..).for_each(|(part, number)| part.0 = f64::from(number));
        }
        let are_volumes = parts.iter().all(|part| Positions::new(&part.1).is_none_or(|all| all.are_filled()));
        are_volumes.then_some(Self { noun: KEYS[key].noun, parts })
    }

    fn name(&self, series: &str, number: f64) -> String {
        format!("{series}{SEPARATOR}{}{number}", self.noun)
    }

    /// Whether the parts are evenly spaced stacks, of which one reaches into another.
    fn overlaps(&self) -> bool {
        let range = |part: &(f64, Vec<&Frame>)| {
            Positions::new(&part.1).filter(|all| all.gaps().is_some_and(|gaps| gaps.are_even)).map(|all| all.range())
        };
        let mut ranges = self.parts.iter().map(range).collect::<Option<Vec<_>>>().unwrap_or_default();
        ranges.sort_by(|a, b| a[0].total_cmp(&b[0]));
        ranges.windows(2).any(|pair| pair[1][0] < pair[0][1])
    }

    fn choose(self, series: &str, wanted: Option<&str>) -> Result<Vec<&'a Frame>> {
        let choice = |(number, frames): &(f64, Vec<&'a Frame>)| {
            let range = Positions::new(frames).map(|all| all.range());
            let range = range.map(|[low, high]| format!(", from {low:.2} to {high:.2} mm")).unwrap_or_default();
            (self.name(series, *number), format!("{}{range}", show_shape(frames.len(), frames[0])), frames.clone())
        };
        let plural = format!("{}{}", self.noun, if self.noun == "echo" { "es" } else { "s" });
        let plural = if wanted.is_some() { plural } else { format!("{plural} that overlap or have images missing") };
        choose(&plural, self.parts.iter().map(choice).collect(), wanted)
    }
}

pub(super) fn show_shape(count: usize, frame: &Frame) -> String {
    format!("{count}×{}×{}", frame.window.rows, frame.window.columns)
}

/// The part of a series that is `wanted`, or all of it unless its parts make no volume together.
pub(super) fn select<'a>(frames: Vec<&'a Frame>, series: &str, wanted: Option<&str>) -> Result<Vec<&'a Frame>> {
    let positions = Positions::new(&frames);
    let is_filled = positions.as_ref().is_none_or(Positions::are_filled);
    let is_even = positions.and_then(|all| all.gaps()).is_none_or(|gaps| gaps.are_even);
    if wanted.is_none() && is_filled && is_even {
        return Ok(frames);
    }
    let keys = varying(std::slice::from_ref(&frames), &[Role::Time, Role::Order, Role::Echo, Role::Label, Role::Part]);
    let keys = NOUNS.iter().flat_map(|noun| keys.iter().filter(move |&&key| KEYS[key].noun == *noun));
    let mut splits = Vec::from_iter(keys.filter_map(|&key| Split::new(&frames, key)));
    // A dataset's name must stand for one split only.
    splits.dedup_by_key(|split| split.noun);
    let chosen = match wanted {
        Some(wanted) => Some(splits.iter().position(|split| wanted.to_lowercase().contains(split.noun)).unwrap_or(0)),
        None if is_filled => splits.iter().position(Split::overlaps),
        None => Some(0),
    };
    match chosen.filter(|&index| index < splits.len()) {
        Some(index) => splits.swap_remove(index).choose(series, wanted),
        None if wanted.is_some() => {
            choose("series", vec![(series.into(), show_shape(frames.len(), frames[0]), frames)], wanted)
        }
        None => {
            if let Some(split) = splits.first().filter(|split| ["acquisition", "stack"].contains(&split.noun)) {
                let (noun, name) = (split.noun, split.name(series, split.parts[0].0));
                let count = split.parts.len();
                log::warn!(dataset = name.as_str(); "its {count} {noun}s are read as one volume; one can be chosen alone");
            }
            Ok(frames)
        }
    }
}
