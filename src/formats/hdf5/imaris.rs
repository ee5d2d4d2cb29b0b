//! Imaris 5.5: a padded dataset for each level, time point and channel, and a description in attributes of text.

use serde_json::Value;

use super::{
    attributes::{number_in, numbers_in},
    coordinates::{even_step, usual_unit},
    gather,
    node::{MAX_OBJECTS, Node},
};
use crate::{
    error::{Result, advise, ensure, err},
    formats::{
        Channel, Header, Input, ReadOptions,
        chunked::geometry::{self, Scale},
        own_fields::listed,
    },
};

const LEVEL: &str = "ResolutionLevel ";
const TIME: &str = "TimePoint ";
const CHANNEL: &str = "Channel ";

/// The number of the image that a path names, which for the first is empty, and then the level, the time point and the
/// channel, as far as the path goes. `None` if it leads elsewhere.
fn numbers_of(path: &str) -> Option<(&str, Vec<usize>)> {
    let mut names = path.split_terminator('/');
    let image = names.next().map_or(Some(""), |name| name.strip_prefix("DataSet"))?;
    let number = |(prefix, name): (&str, &str)| name.strip_prefix(prefix)?.parse().ok();
    let numbers = [LEVEL, TIME, CHANNEL].into_iter().zip(names.by_ref()).map(number).collect::<Option<_>>()?;
    names.all(|name| name == "Data").then_some((image, numbers))
}

/// The members of a group that are a prefix and a number, in order, or only the one that is `wanted`.
fn numbered(group: &Node, prefix: &str, wanted: Option<&usize>) -> Result<Vec<(usize, Node)>> {
    let mut members = group.numbered(prefix)?;
    members.retain(|member| wanted.is_none_or(|&wanted| wanted == member.0));
    Ok(members)
}

/// `None` unless the file is Imaris's, and `start` is in its pyramid.
pub(super) fn open(root: &Node, start: &str, options: &ReadOptions) -> Result<Option<Input>> {
    let Some((suffix, wanted)) = numbers_of(start) else { return Ok(None) };
    let Some(pyramid) = root.member(&format!("DataSet{suffix}")) else { return Ok(None) };
    let levels = pyramid.numbered(LEVEL)?;
    let found = levels.iter().position(|level| wanted.first().is_none_or(|&wanted| wanted == level.0));
    let Some(at) = found.filter(|_| root.member(start).is_some()) else { return Ok(None) };
    if start.is_empty() && root.member("DataSet1").is_some() {
        advise!(Warn, [dataset = "DataSet1"], "this Imaris file holds several images, and only the first is read");
    }

    let (mut images, mut channels, mut sizes) = (Vec::new(), Vec::new(), Value::Null);
    let times = numbered(&levels[at].1, TIME, wanted.get(1))?;
    for (time, group) in &times {
        let path = format!("DataSet{suffix}/{LEVEL}{}/{TIME}{time}", levels[at].0);
        let found = numbered(group, CHANNEL, wanted.get(2))?;
        if let (true, Some(first)) = (images.is_empty(), found.first()) {
            (channels, sizes) = (found.iter().map(|channel| channel.0).collect(), first.1.spelt_attributes());
        }
        ensure!(
            !found.is_empty() && found.iter().map(|channel| &channel.0).eq(&channels),
            InvalidData,
            [dataset],
            "this Imaris file lacks channels in {path}; choose one time point"
        );
        for (channel, group) in found {
            let path = format!("{path}/{CHANNEL}{channel}/Data");
            let node = group.find("Data")?.ok_or_else(|| err!(InvalidData, "this Imaris file lacks {path}"))?;
            images.push((path, node));
        }
        ensure!(images.len() <= MAX_OBJECTS, InvalidData, [dataset], "it has too many images; choose one time point");
    }

    let info = |name: &str| {
        root.member(&format!("DataSetInfo{suffix}/{name}")).map_or(Value::Null, |it| it.spelt_attributes())
    };
    let image = info("Image");
    let side = |axis: &str| {
        let whole = number_in(&image[axis]).filter(|_| at == 0);
        number_in(&sizes[format!("ImageSize{axis}")]).or(whole).map(|side| side as usize)
    };
    let sides = match ["Z", "Y", "X"].map(side) {
        [Some(z), Some(y), Some(x)] => [z, y, x],
        _ => {
            advise!(Warn, [region], "this Imaris file does not give its image's size, so any padding is read too");
            images.first().and_then(|image| image.1.shape()?.try_into().ok()).unwrap_or_default()
        }
    };
    let mut input = gather::stack(images, channels.len(), sides, options)?;
    let header = &mut input.header;
    measure(header, &image, sides);
    header.extras.levels = Some(levels.len() - at).filter(|_| levels.len() > 1);
    let channels: Vec<Channel> = channels.iter().map(|number| channel(&info(&format!("{CHANNEL}{number}")))).collect();
    if channels.iter().any(|channel| *channel != Channel::default()) {
        header.extras.channels = channels;
    }
    // These count from 1.
    let clock = info("TimeInfo");
    let stamps = times.iter().map(|time| seconds(clock[format!("TimePoint{}", time.0.saturating_add(1))].as_str()?));
    if let Some(stamps) = stamps.collect::<Option<Vec<f64>>>().filter(|stamps| stamps.len() > 1) {
        header.extras.frame_seconds = even_step(&stamps).map(|step| (step * 1e6).round() / 1e6);
        header.extras.unkept.extend(header.extras.frame_seconds.is_none().then(|| "uneven times of its frames".into()));
    }
    let has_scene = ["Scene", "Scene8"].iter().any(|name| root.member(name).is_some());
    header.extras.unkept.extend(has_scene.then(|| "Imaris scene".into()));
    let groups = root.member(&format!("DataSetInfo{suffix}")).and_then(|info| info.links().ok()).unwrap_or_default();
    let is_unread =
        |name: &&String| !["Image", "Imaris", "TimeInfo", CHANNEL].iter().any(|read| name.starts_with(read));
    header.extras.unkept.extend(listed("Imaris metadata", groups.iter().map(|group| &group.0).filter(is_unread)));
    Ok(Some(input))
}

/// The extents are the outer faces of the volume, at every level.
fn measure(header: &mut Header, image: &Value, sides: [usize; 3]) {
    let unit = usual_unit(image["Unit"].as_str().filter(|unit| !unit.is_empty()).unwrap_or("um"));
    let scale = |(side, axis): (usize, u8)| {
        let [low, high] = ["Min", "Max"].map(|end| number_in(&image[format!("Ext{end}{axis}")]));
        let step = low.zip(high).map(|(low, high)| (high - low) / side as f64);
        Scale { step, start: low.zip(step).map(|(low, step)| low + step / 2.0), unit: Some(unit.clone()) }
    };
    geometry::measure(header, &sides.into_iter().zip([2, 1, 0]).map(scale).collect::<Vec<_>>());
}

fn channel(attributes: &Value) -> Channel {
    let name = attributes["Name"].as_str().filter(|&name| !["", "(name not specified)"].contains(&name));
    let colour = <[f64; 3]>::try_from(numbers_in(&attributes["Color"])).ok();
    Channel {
        name: name.map(Into::into),
        colour: colour.map(|colour| colour.map(|part| (255.0 * part).round() as u8)),
        range: numbers_in(&attributes["ColorRange"]).try_into().ok(),
    }
}

/// A time such as `2020-02-29 23:59:58.500`, in seconds since the year 2000.
fn seconds(stamp: &str) -> Option<f64> {
    let parts = stamp.trim().split(['-', ' ', ':']).map(|part| part.parse().ok()).collect::<Option<Vec<f64>>>()?;
    let [year, month, day, hour, minute, second] = parts[..] else { return None };
    // Years that start in March have their leap day last.
    let (year, month) = if month < 3.0 { (year - 2001.0, month + 9.0) } else { (year - 2000.0, month - 3.0) };
    let leap_days = (year / 4.0).floor() - (year / 100.0).floor() + (year / 400.0).floor();
    let days = 365.0 * year + leap_days + ((153.0 * month + 2.0) / 5.0).floor() + day + 59.0;
    Some(((days * 24.0 + hour) * 60.0 + minute) * 60.0 + second)
}
