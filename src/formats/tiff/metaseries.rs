//! MetaMorph's MetaSeries: the description of each page has its illumination, its depth and its time.

use super::{
    directory::tag,
    layout::{Layout, Volume},
    page::Form,
    place::Place,
};
use crate::{
    error::{Result, advise},
    formats::{Channel, units},
};

pub(super) fn recognises(description: &str) -> bool {
    description.starts_with("<MetaData>") && description.contains("<prop ")
}

/// The text is searched and not parsed, because MetaMorph does not always escape what users type.
fn property<'a>(description: &'a str, name: &str) -> Option<&'a str> {
    let element = description.split_once(&format!("id=\"{name}\""))?.1.split_once("/>")?.0;
    Some(element.split_once("value=\"")?.1.split_once('"')?.0)
}

struct Plane {
    place: Place,
    /// In µm.
    depth: Option<f64>,
    time: Option<String>,
}

pub(super) fn read(places: &[Place], form: Form, first_description: &str) -> Result<Volume> {
    let mut channels: Vec<(Option<String>, Vec<Plane>)> = Vec::new();
    for place in places {
        let description = place.directory()?.text(tag::DESCRIPTION);
        let text = |name: &str| property(&description, name).filter(|text| !text.is_empty()).map(String::from);
        let depth = text("z-position").and_then(|depth| depth.parse().ok());
        let (name, plane) =
            (text("_IllumSetting_"), Plane { place: place.clone(), depth, time: text("acquisition-time-local") });
        match channels.iter_mut().find(|channel| channel.0 == name) {
            Some(channel) => channel.1.push(plane),
            None => channels.push((name, vec![plane])),
        }
    }
    let planes = &channels[0].1;
    let (mut layout, places) = if channels.iter().all(|channel| channel.1.len() == planes.len()) {
        let (slices, step) = slices(planes);
        let outer = [('T', planes.len() / slices), ('Z', slices), ('C', channels.len())];
        let mut layout = Layout::of_pages(form, outer);
        layout.spacing[0] = step;
        layout.channels = channels.iter().map(|one| Channel { name: one.0.clone(), ..Channel::default() }).collect();
        let in_order = (0..planes.len()).flat_map(|index| channels.iter().map(move |one| one.1[index].place.clone()));
        (layout, in_order.collect())
    } else {
        log::warn!(
            "the MetaMorph series has more planes of one illumination than of another, so all are taken as slices; \
             save each illumination as a file of its own"
        );
        (Layout::of_pages(form, [('Z', places.len())]), places.to_vec())
    };
    let is_calibrated = property(first_description, "spatial-calibration-state") != Some("off");
    let size = |name: &str| {
        let unit = property(first_description, "spatial-calibration-units").filter(|_| is_calibrated)?;
        units::convert(property(first_description, name)?.parse().ok()?, unit, "µm")
    };
    layout.unkept.push("MetaMorph's acquisition settings".into());
    let sizes = [layout.spacing[0], size("spatial-calibration-y"), size("spatial-calibration-x")];
    Ok(Volume { places, layout: layout.in_micrometres(sizes) })
}

/// How many of a channel's planes make one stack, and the step between them.
fn slices(planes: &[Plane]) -> (usize, Option<f64>) {
    let Some(depths) = planes.iter().map(|plane| plane.depth).collect::<Option<Vec<f64>>>() else {
        return (planes.len(), None);
    };
    let first_step = depths.get(1).map_or(0.0, |second| second - depths[0]);
    // A stage reports where it stopped, which is not quite where it was sent.
    let is_step = |pair: &[f64]| ((pair[1] - pair[0]) / first_step - 1.0).abs() < 0.5;
    let slices = 1 + depths.windows(2).take_while(|pair| is_step(pair)).count();
    if slices > 1 && depths.chunks(slices).all(|stack| stack.len() == slices && stack.windows(2).all(is_step)) {
        return (slices, Some((depths[slices - 1] - depths[0]) / (slices - 1) as f64));
    }
    let is_one_way = depths.is_sorted_by(|a, b| a < b) || depths.is_sorted_by(|a, b| a > b);
    let is_in_time = !is_one_way && planes.windows(2).all(|pair| pair[0].time != pair[1].time);
    if depths.iter().any(|&depth| depth != depths[0]) {
        let taken = if is_in_time { "time points" } else { "slices" };
        advise!(Warn, [axes], "MetaMorph's planes lie at uneven depths, and are taken as {taken}");
    }
    (if is_in_time { 1 } else { planes.len() }, None)
}
