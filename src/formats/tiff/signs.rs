//! Signs of the dialects that are not read. Their pages are read as those of a plain TIFF, with a warning.

use super::directory::{Directory, tag};
use crate::error::advise;

#[derive(Clone, Copy, PartialEq)]
enum Affects {
    Values,
    AxesAndSpacing,
    Spacing,
}

const TAGS: [(u16, &str, Affects); 18] = [
    (33445, "Molecular Dynamics GEL", Affects::Values),
    (50706, "DNG", Affects::Values),
    (34361, "Olympus FluoView", Affects::AxesAndSpacing),
    (34362, "Olympus FluoView", Affects::AxesAndSpacing),
    (33560, "Olympus SIS", Affects::AxesAndSpacing),
    (43314, "NIH Image", Affects::AxesAndSpacing),
    (34122, "IPLab", Affects::AxesAndSpacing),
    (51123, "Micro-Manager", Affects::AxesAndSpacing),
    (65420, "Hamamatsu NDPI", Affects::AxesAndSpacing),
    (65331, "Nikon NIS-Elements", Affects::AxesAndSpacing),
    (4864, "Andor", Affects::AxesAndSpacing),
    (34680, "FEI", Affects::Spacing),
    (34682, "FEI", Affects::Spacing),
    (34118, "Zeiss SEM", Affects::Spacing),
    (50431, "Tescan", Affects::Spacing),
    (37706, "TVIPS", Affects::Spacing),
    (65009, "Gatan DigitalMicrograph", Affects::Spacing),
    (33550, "GeoTIFF", Affects::Spacing),
];

/// Words in the description.
const WORDS: [(&str, &str); 6] = [
    ("SCIFIO=", "SCIFIO"),
    ("Aperio ", "Aperio SVS"),
    ("PerkinElmer-QPI", "PerkinElmer QPTIFF"),
    ("<scn ", "Leica SCN"),
    ("DPUfsImport", "Philips"),
    ("[Imaris]", "Imaris"),
];

const GDAL_METADATA: u16 = 42112;
const GDAL_NO_DATA: u16 = 42113;

/// Warns of each sign. One that affects only axes or spacing does not matter where another dialect `is_described` by
/// the file. Returns whether the resolution tags can be trusted.
pub(super) fn report(directory: &Directory, description: &str, is_described: bool) -> bool {
    let by_tag = TAGS.iter().filter(|sign| directory.has(sign.0)).map(|sign| (sign.1, sign.2));
    let by_word =
        WORDS.iter().filter(|sign| description.contains(sign.0)).map(|sign| (sign.1, Affects::AxesAndSpacing));
    let gdal = directory.text(GDAL_METADATA);
    let is_scaled = gdal.contains("role=\"scale\"") || gdal.contains("role=\"offset\"");
    let mut signs: Vec<_> = by_tag.chain(by_word).chain(is_scaled.then_some(("GDAL", Affects::Values))).collect();
    signs.retain(|sign| sign.1 == Affects::Values || !is_described);
    signs.dedup();
    for &(name, affects) in &signs {
        match affects {
            Affects::Values => log::warn!(
                "the TIFF has {name}'s scaling of values, which is not applied; to apply it, save the image as floats \
                 from a program that reads {name} files"
            ),
            Affects::AxesAndSpacing => advise!(
                Warn,
                [axes, spacing],
                "the TIFF has {name} metadata, which is not read, so its pages are taken as slices; convert it to \
                 OME-TIFF with Bio-Formats, or give the axes and the spacing"
            ),
            Affects::Spacing => advise!(
                Warn,
                [spacing],
                "the TIFF has {name} metadata, whose pixel size is not read; convert it to OME-TIFF, or give the \
                 spacing"
            ),
        }
    }
    report_tags(directory);
    signs.iter().all(|sign| sign.1 == Affects::Values)
}

/// TIFF's own tags that change what the samples mean.
fn report_tags(directory: &Directory) {
    let number = |tag| directory.number(tag).ok().flatten();
    if let Some(orientation @ 2..=8) = number(tag::ORIENTATION) {
        log::warn!(
            "the TIFF's Orientation tag, {orientation}, asks for it to be shown mirrored or turned; the output has the \
             rows as they are stored and no such tag, so turn it back in your viewer"
        );
    }
    let colours = match number(tag::PHOTOMETRIC) {
        Some(5) => Some("CMYK"),
        Some(8..=10) => Some("L*a*b*"),
        Some(32803) => Some("a camera's colour mosaic"),
        _ => None,
    };
    if let Some(colours) = colours {
        log::warn!("the TIFF's colours are {colours}, and are read as plain numbers; convert it to RGB first");
    }
    if let Ok(value) = directory.text(GDAL_NO_DATA).trim().parse::<f64>()
        && value.is_finite()
    {
        log::warn!("GDAL's value for no data, {value}, is read like any other; to leave it out, replace it with NaN");
    }
}
