//! MetaMorph's STK: one directory, and all the planes in a row behind the first.

use super::{
    coding::Codec,
    directory::{Directory, kind, tag, text_of},
    layout::{Layout, Volume},
    page::Page,
    place::Place,
};
use crate::{
    error::{Result, ensure},
    formats::{input::check_length, units},
};

/// The numbers of the settings that are read.
mod setting {
    pub const IS_CALIBRATED: u64 = 3;
    pub const PIXEL_WIDTH: u64 = 4;
    pub const PIXEL_HEIGHT: u64 = 5;
    pub const UNIT: u64 = 6;
}

const DAY_SECONDS: f64 = 86400.0;

pub(super) fn recognises(directory: &Directory) -> bool {
    directory.has(tag::STK_PLANES)
}

pub(super) fn read(places: &[Place], first: &Page) -> Result<Volume> {
    let (directory, file) = (&first.directory, &first.directory.file);
    let (planes_at, planes) = directory.pointer(tag::STK_PLANES).map_or((0, 0), |tag| (tag.at, tag.count));
    // Each plane has its distance from the next as a fraction, and the day and millisecond of its making and change.
    let records = file.longs(planes_at, planes.saturating_mul(6))?;
    let distances: Vec<f64> = records.chunks(6).map(|record| record[0] as i32 as f64 / record[1] as f64).collect();
    let times: Vec<f64> =
        records.chunks(6).map(|record| record[2] as f64 * DAY_SECONDS + record[3] as f64 / 1e3).collect();
    let places = if places.len() == 1 && planes > 1 { in_a_row(&places[0], first, planes)? } else { places.to_vec() };

    let depth = distances.first().copied().filter(|distance| distance.is_normal());
    let is_in_time =
        planes > 1 && !distances.iter().any(|distance| distance.is_normal()) && times.is_sorted_by(|a, b| a < b);
    let [height, width] = pixel_size(directory).map_or([None; 2], |sides| sides.map(Some));
    let outer = [(if is_in_time { 'T' } else { 'Z' }, places.len())];
    let mut layout = Layout::of_pages(first.form, outer).in_micrometres([depth.filter(|_| planes > 1), height, width]);
    layout.frame_seconds =
        is_in_time.then(|| ((times[times.len() - 1] - times[0]) * 1e3).round() / 1e3 / (planes - 1) as f64);
    layout.unkept.push("MetaMorph's acquisition settings".into());
    Ok(Volume { places, layout })
}

fn in_a_row(place: &Place, first: &Page, planes: u64) -> Result<Vec<Place>> {
    ensure!(
        first.codec == Codec::None && !first.is_tiled,
        InvalidData,
        "it is a compressed MetaMorph stack, which is not supported; save it from MetaMorph uncompressed"
    );
    let last = first.grid()[0] * first.form.planes - 1;
    let end = first.offsets[last] + first.decoded_bytes(last);
    let step = end.saturating_sub(first.offsets[0]).max(first.form.bytes());
    check_length(first.directory.file.len(), end.saturating_add(step.saturating_mul(planes - 1)))?;
    Ok(place.repeated(planes as usize, step))
}

/// The height and width of a pixel in µm. Each setting is a number, and then its value or the place of that.
fn pixel_size(directory: &Directory) -> Option<[f64; 2]> {
    let (file, settings) =
        (&directory.file, directory.pointer(tag::STK_SETTINGS).filter(|tag| tag.kind == kind::LONG)?);
    let pairs = file.longs(settings.at, settings.count.saturating_mul(2)).ok()?;
    let value = |number: u64| pairs.chunks(2).find(|pair| pair[0] == number).map(|pair| pair[1]);
    if value(setting::IS_CALIBRATED) == Some(0) {
        return None;
    }
    let unit_at = value(setting::UNIT)?;
    let unit = text_of(file.bytes(unit_at + 4, file.longs(unit_at, 1).ok()?[0]).ok()?);
    let size = |number: u64| {
        let fraction = file.longs(value(number)?, 2).ok()?;
        units::convert(fraction[0] as f64 / fraction[1] as f64, &unit, "µm")
    };
    Some([size(setting::PIXEL_HEIGHT)?, size(setting::PIXEL_WIDTH)?])
}
