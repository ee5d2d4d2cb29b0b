//! Writes the XML of one image in one file.

use super::{
    metadata::OUR_ANNOTATION,
    xml::{SCHEMA, element, escape},
};
use crate::{
    DType,
    error::{Result, ensure, err},
    formats::{
        Provenance,
        geometry::Grid,
        tiff::{
            kept::Element,
            layout::count,
            output::Output,
            shaped::{CHANNELS, channels_to_json},
        },
        units,
    },
};

type Attributes = Vec<(String, String)>;

const ANNOTATION_ID: &str = "Annotation:0";

fn pair(key: impl ToString, value: impl ToString) -> (String, String) {
    (key.to_string(), value.to_string())
}

/// OME's name for a type, if it has one.
pub(in crate::formats::tiff) fn type_name(dtype: DType) -> Option<String> {
    match dtype {
        DType::F32 => Some("float".into()),
        DType::F64 => Some("double".into()),
        DType::F16 | DType::I64 | DType::U64 => None,
        dtype => Some(dtype.to_string()),
    }
}

pub(in crate::formats::tiff) fn description(output: &Output) -> Result<String> {
    let (pixels, annotation, kept) = (pixels(output)?, annotation(output), &output.kept.ome);
    let link = annotation.as_ref().map(|_| element("AnnotationRef", &[pair("ID", ANNOTATION_ID)], ""));
    let image = element(
        "Image",
        &[&[pair("ID", "Image:0")], &kept.image.attributes[..]].concat(),
        &format!("{}{pixels}{}", kept.image.children, link.unwrap_or_default()),
    );
    let inner = format!("{}{image}{}", kept.instruments, annotation.unwrap_or_default());
    let root = element("OME", &[pair("xmlns", SCHEMA), pair("Creator", "stillvox")], &inner);
    Ok(format!(r#"<?xml version="1.0" encoding="UTF-8"?>{root}"#))
}

/// Lengths along X, Y and Z, each with its unit.
fn lengths(key: &str, values: &[f64], unit: &str) -> Attributes {
    let length = |(letter, value)| [pair(format!("{key}{letter}"), value), pair(format!("{key}{letter}Unit"), unit)];
    "XYZ".chars().zip(values).flat_map(length).collect()
}

fn pixels(output: &Output) -> Result<String> {
    let (header, grid) = (output.header, Grid::new(output.header)?);
    ensure!(
        output.has_upright_pages() && output.outer.iter().all(|axis| axis.0 != 'S'),
        InvalidArgument,
        "OME-TIFF needs the axes to end in YX or YXC, and they are {}; write a plain .tif",
        grid.axes
    );
    let kind = type_name(header.dtype)
        .ok_or_else(|| err!(InvalidArgument, [dtype = "f32"], "OME-TIFF cannot hold {}; write floats", header.dtype))?;
    let mut order: String = output.outer.iter().rev().map(|axis| axis.0).collect();
    order.extend(Vec::from_iter("CZT".chars().filter(|&letter| !order.contains(letter))));
    let mut attributes = vec![pair("ID", "Pixels:0"), pair("DimensionOrder", format!("XY{order}")), pair("Type", kind)];
    let sides = grid.sides.into_iter().chain([grid.channels, grid.frames]);
    attributes.extend("XYZCT".chars().zip(sides).map(|(letter, side)| pair(format!("Size{letter}"), side)));

    // With no unit, OME would take the lengths as microns.
    let mut unit = header.unit.as_deref().and_then(units::symbol).unwrap_or("pixel");
    if header.spacing.is_some() {
        attributes.extend(lengths("PhysicalSize", &grid.spacing[..grid.rank], unit));
    } else if let Some([height, width]) = output.kept.pixel_size {
        unit = "µm";
        attributes.extend(lengths("PhysicalSize", &[width, height], unit));
    }
    attributes.extend(header.extras.frame_seconds.map(|seconds| pair("TimeIncrement", seconds)));

    let mut inner: String = (0..grid.channels / output.samples).map(|index| channel(output, index)).collect();
    inner += &element("TiffData", &[pair("IFD", 0), pair("PlaneCount", count(&output.outer))], "");
    if !output.kept.of_pages.planes.is_empty() {
        inner += &output.kept.of_pages.planes;
    } else if let Some(origin) = output.origin() {
        let first = ["TheZ", "TheC", "TheT"].map(|key| pair(key, 0));
        inner += &element("Plane", &[&first[..], &lengths("Position", &origin, unit)].concat(), "");
    }
    Ok(element("Pixels", &attributes, &inner))
}

fn channel(output: &Output, index: usize) -> String {
    let kept = Some(&output.kept.ome.channels).filter(|kept| kept.len() == output.side('C'));
    let Element { attributes: others, children } = kept.and_then(|kept| kept.get(index).cloned()).unwrap_or_default();
    let mut attributes = vec![pair("ID", format!("Channel:0:{index}")), pair("SamplesPerPixel", output.samples)];
    if let Some(channel) = output.channels.get(index).filter(|_| !output.has_interleaved_channels()) {
        attributes.extend(channel.name.iter().map(|name| pair("Name", name)));
        attributes.extend(
            channel.colour.map(|[red, green, blue]| pair("Color", i32::from_be_bytes([red, green, blue, 255]))),
        );
    }
    let new = Vec::from_iter(others.into_iter().filter(|other| attributes.iter().all(|own| own.0 != other.0)));
    element("Channel", &[attributes, new].concat(), &children)
}

/// What OME has no field for: the provenance, display ranges, and the names of interleaved samples.
fn annotation(output: &Output) -> Option<String> {
    let needs_channels = output.channels.iter().any(|one| one.range.is_some() || output.has_interleaved_channels());
    let entries = [
        (Provenance::KEY, output.header.extras.provenance.as_ref().map(Provenance::to_line)),
        (CHANNELS, needs_channels.then(|| channels_to_json(output.channels).to_string())),
    ];
    let entry = |(key, text): (&str, Option<String>)| Some(element("M", &[pair("K", key)], &escape(&text?)));
    let entries = Some(String::from_iter(entries.into_iter().filter_map(entry))).filter(|all| !all.is_empty())?;
    let attributes = [pair("ID", ANNOTATION_ID), pair("Namespace", OUR_ANNOTATION)];
    Some(element(
        "StructuredAnnotations",
        &[],
        &element("MapAnnotation", &attributes, &element("Value", &[], &entries)),
    ))
}
