//! Messages for what a series says of its values or its geometry, beyond what the volume shows.

use super::{frame::Frame, series::Series, tag, values::Values};
use crate::{error::advise, formats::Header};

/// `frames` are those of the series that are read.
pub(super) fn report(series: &Series, frames: &[Frame], header: &mut Header) {
    let values = &series.values;
    if series.is_direction_assumed {
        log::warn!(
            "its mosaics have no SliceNormalVector, so their slices are taken to go along the normal; check that the \
             output is not mirrored"
        );
    }
    report_inversion(frames, header);
    report_values(values, frames);
    report_geometry(values, &frames[0], header);
}

fn report_inversion(frames: &[Frame], header: &mut Header) {
    let Some(sign) = frames.iter().find_map(|frame| frame.inversion) else { return };
    header.extras.is_inverted = frames.iter().all(|frame| frame.inversion.is_some());
    if header.extras.is_inverted {
        log::warn!(
            "it is {sign}, so its lowest value is shown as white; the values are not inverted, so invert the display \
             if the output shows as a negative"
        );
    } else {
        log::warn!("only some of its images are {sign}, and those are negatives of the rest; convert them first");
    }
}

fn report_values(values: &Values, frames: &[Frame]) {
    let photometric = values.text(tag::PHOTOMETRIC);
    match photometric {
        "PALETTE COLOR" => log::warn!(
            "it is PALETTE COLOR, and is read as its indices; to denoise its colours, apply the palette first, as \
             with `gdcmconv --apply-lut`"
        ),
        // JPEG 2000's decoder turns the other two into RGB.
        _ if photometric.starts_with("YBR") && !["YBR_RCT", "YBR_ICT"].contains(&photometric) => log::warn!(
            "its colours are {photometric:.16}, and are read as luminance and chroma; convert it to RGB first if the \
             output is to be shown as that"
        ),
        _ => {}
    }

    let bits = frames[0].image.bits;
    if let Some(high) = values.number(tag::HIGH_BIT).filter(|&high| high >= f64::from(bits)) {
        log::warn!(
            "its HighBit is {high}, but its values are taken from the lowest {bits} bits; if they look wrong, rewrite \
             it first, as with `gdcmconv --raw`"
        );
    }

    if frames.iter().any(|frame| frame.has_other_units) {
        log::warn!(
            "its RealWorldValueMappingSequence is not applied, so the values are those of its RescaleSlope or its \
             modality LUT, if it has one; apply the map to the output if you need its units"
        );
    }
}

fn report_geometry(values: &Values, first: &Frame, header: &Header) {
    let is_whole = first.window.rows == first.image.form.rows;
    let is_grid = values.has_word(tag::IMAGE_TYPE, "GRID");
    if is_whole && (values.has_word(tag::IMAGE_TYPE, "MOSAIC") || is_grid) {
        log::warn!(
            "each image is a mosaic of slices whose layout was not found, and is taken as one picture; dcm2niix makes \
             volumes of them"
        );
    }
    if values.number(tag::SLIDE_COLUMNS).is_some() && first.image.frames > 1 {
        log::warn!(
            "its frames are the tiles of a whole-slide image, and are not joined; convert it to OME-TIFF first, as \
             with Bio-Formats' bfconvert"
        );
    }
    if header.spacing.is_some() || first.plane.pixel_spacing.is_some() {
        return;
    }
    if values.items(tag::ULTRASOUND_REGIONS).iter().any(|region| region.number(tag::ULTRASOUND_STEP).is_some()) {
        advise!(
            Warn,
            [spacing],
            "the pixel sizes of its ultrasound regions are not used, so pixels are taken as squares"
        );
    } else if let &[down, across] = values.numbers(tag::ASPECT_RATIO)
        && down != across
    {
        advise!(
            Warn,
            [spacing],
            "its PixelAspectRatio, {down} to {across}, is not used, so pixels are taken as squares"
        );
    }
}
