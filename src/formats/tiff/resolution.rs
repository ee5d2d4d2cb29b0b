//! The resolution tags, which hold the pixels in a unit: one over the size of a pixel.

use super::{
    directory::{Directory, kind, tag},
    entry::Entry,
};

const INCH: f64 = 25400.0;
const CENTIMETRE: f64 = 1e4;

/// What programs put down for a screen or a printer, in dots per inch.
const USUAL_DPI: [f64; 16] =
    [1.0, 2.54, 72.0, 75.0, 90.0, 96.0, 100.0, 120.0, 144.0, 150.0, 180.0, 200.0, 240.0, 300.0, 350.0, 600.0];

/// The height and width of a pixel, in whatever unit the tags have.
pub(super) fn sizes(directory: &Directory) -> [Option<f64>; 2] {
    [tag::Y_RESOLUTION, tag::X_RESOLUTION].map(|tag| match directory.numbers(tag).ok()?[..] {
        [pixels, units] => Some(units as f64 / pixels as f64),
        _ => None,
    })
}

/// Whether a pixel of this many inches is only a program's default.
pub(super) fn is_usual(inches: f64) -> bool {
    USUAL_DPI.iter().any(|dpi| (dpi * inches - 1.0).abs() < 0.002)
}

/// Whether the tags' unit was chosen. Inches are the default, and so may stand for any.
pub(super) fn is_metric(directory: &Directory) -> bool {
    matches!(directory.number(tag::RESOLUTION_UNIT), Ok(Some(3..=5)))
}

/// The height and width of a pixel in µm, if the tags are a calibration.
pub(super) fn pixel_size(directory: &Directory) -> Option<[f64; 2]> {
    let unit = match directory.number(tag::RESOLUTION_UNIT).ok()?.unwrap_or(2) {
        2 => INCH,
        3 => CENTIMETRE,
        // These two are tifffile's additions.
        4 => 1e3,
        5 => 1.0,
        _ => return None,
    };
    let [height, width] = sizes(directory);
    let sides = [height? * unit, width? * unit];
    (sides.iter().all(|side| side.is_normal()) && !sides.iter().all(|side| is_usual(side / INCH))).then_some(sides)
}

/// The tags for a pixel's height and width, whose unit the description gives.
pub(super) fn entries_without_unit(sides: [f64; 2]) -> [Entry; 3] {
    entries(sides, 1)
}

/// The tags for a pixel's height and width in µm.
pub(super) fn entries_in_centimetres(sides: [f64; 2]) -> [Entry; 3] {
    entries(sides.map(|side| side / CENTIMETRE), 3)
}

fn entries([height, width]: [f64; 2], unit: u16) -> [Entry; 3] {
    let fraction = |tag, size: f64| {
        // Pixels over units. The smaller is rounded first, so that the error falls on the one with nine digits.
        let smaller = (size.min(1.0 / size) * 1e9).round().max(1.0);
        let parts = if size < 1.0 { [smaller / size, smaller] } else { [smaller, smaller * size] };
        Entry { count: 1, ..Entry::new(tag, kind::RATIONAL, &parts.map(|part| part.round() as u32)) }
    };
    [
        fraction(tag::X_RESOLUTION, width),
        fraction(tag::Y_RESOLUTION, height),
        Entry::new(tag::RESOLUTION_UNIT, kind::SHORT, &[unit]),
    ]
}
