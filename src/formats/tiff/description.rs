//! The description that is written on the first page: ImageJ's, OME's or tifffile's.

use crate::{
    DType,
    error::{Result, ensure, err},
    formats::{Header, geometry::Grid, units},
};

fn letters(header: &Header) -> &str {
    header.axes.as_ref().map_or("", |axes| axes.as_str())
}

/// The axes that number the pages, if the last `page_rank` make a page.
fn outer(header: &Header, page_rank: usize) -> Vec<(char, usize)> {
    letters(header).chars().zip(header.shape.iter().copied()).take(header.shape.len() - page_rank).collect()
}

fn origin(header: &Header) -> Option<[f64; 3]> {
    header.placement.as_ref().map(|placement| placement.origin).filter(|&origin| origin != [0.0; 3])
}

/// `None` unless ImageJ could have written the same volume.
pub(super) fn imagej(header: &Header, page_rank: usize) -> Option<String> {
    let (outer, mut order) = (outer(header, page_rank), "TZC".chars());
    let suits = matches!(header.dtype, DType::U8 | DType::U16 | DType::F32)
        && letters(header).ends_with("YX")
        // ImageJ takes the size of a pixel from a fraction of 32-bit numbers.
        && header.spacing.iter().flatten().all(|size| (1e-9..1e9).contains(size))
        && outer.iter().all(|&(letter, side)| side > 1 && order.any(|next| next == letter));
    if !suits {
        return None;
    }
    let mut text = format!("ImageJ=1.11a\nimages={}\n", outer.iter().map(|axis| axis.1).product::<usize>());
    for (letter, key) in [('C', "channels"), ('Z', "slices"), ('T', "frames")] {
        text.extend(outer.iter().filter(|axis| axis.0 == letter).map(|(_, side)| format!("{key}={side}\n")));
    }
    if outer.len() > 1 || letters(header).contains('C') {
        text += "hyperstack=true\nmode=grayscale\n";
    }
    let spacing = header.spacing.as_deref().unwrap_or_default();
    if !spacing.is_empty() {
        text += &format!("unit={}\n", header.unit.as_deref().unwrap_or("pixel").replace(['\n', '\r'], " "));
    }
    if let [depth, _, _] = spacing {
        text += &format!("spacing={depth}\n");
    }
    text.extend(header.extras.frame_seconds.map(|seconds| format!("finterval={seconds}\n")));
    // ImageJ gives the voxel at which the coordinates are zero.
    let sizes = spacing.iter().rev().chain(std::iter::repeat(&1.0));
    for ((letter, at), size) in "xyz".chars().zip(origin(header).into_iter().flatten()).zip(sizes) {
        text += &format!("{letter}origin={}\n", (0.0 - at) / size);
    }
    Some(ascii(&text))
}

pub(super) fn shaped(header: &Header, page_rank: usize) -> String {
    let letters = letters(header);
    let letters = match page_rank {
        3 => format!("{}S", &letters[..letters.len() - 1]),
        _ => letters.into(),
    };
    let mut json = serde_json::json!({
        "shape": header.shape,
        "axes": letters,
        "spacing": header.spacing,
        "unit": header.unit,
        "origin": origin(header),
        "frame_seconds": header.extras.frame_seconds,
    });
    json.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null() && value != ""));
    ascii(&json.to_string())
}

pub(super) fn ome(header: &Header, page_rank: usize) -> Result<String> {
    let (grid, outer) = (Grid::new(header)?, outer(header, page_rank));
    ensure!(
        letters(header)[outer.len()..].starts_with("YX") && outer.iter().all(|axis| axis.0 != 'S'),
        InvalidArgument,
        "OME-TIFF needs the axes to end in YX or YXC, and they are {}; write a plain .tif",
        grid.axes
    );
    let kind = match header.dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        dtype @ (DType::F16 | DType::I64 | DType::U64) => {
            return Err(err!(InvalidArgument, [dtype = "f32"], "OME-TIFF cannot hold {dtype}; write floats"));
        }
        dtype => dtype.to_string(),
    };
    let mut order: String = outer.iter().rev().map(|axis| axis.0).collect();
    order.extend(Vec::from_iter("CZT".chars().filter(|&letter| !order.contains(letter))));
    let ([x, y, z], frames, channels) = (grid.sides, grid.frames, grid.channels);
    let mut pixels = format!(
        r#"ID="Pixels:0" DimensionOrder="XY{order}" Type="{kind}" SizeX="{x}" SizeY="{y}" SizeZ="{z}" SizeC="{channels}" SizeT="{frames}""#
    );
    // With no unit, OME would take them as microns.
    let unit = header.unit.as_deref().and_then(units::symbol).unwrap_or("pixel");
    let unit: String = unit.chars().map(|c| if c.is_ascii() { c.into() } else { format!("&#{};", c as u32) }).collect();
    let lengths = |key: &str, values: &[f64]| -> String {
        let length = |(letter, value)| format!(r#" {key}{letter}="{value}" {key}{letter}Unit="{unit}""#);
        "XYZ".chars().zip(values).map(length).collect()
    };
    pixels.extend(header.spacing.is_some().then(|| lengths("PhysicalSize", &grid.spacing[..grid.rank])));
    pixels.extend(header.extras.frame_seconds.map(|seconds| format!(r#" TimeIncrement="{seconds}""#)));

    let samples = if page_rank == 3 { header.shape[header.shape.len() - 1] } else { 1 };
    let channel = |number| format!(r#"<Channel ID="Channel:0:{number}" SamplesPerPixel="{samples}"/>"#);
    let mut inner: String = (0..channels / samples).map(channel).collect();
    inner += &format!(r#"<TiffData IFD="0" PlaneCount="{}"/>"#, outer.iter().map(|axis| axis.1).product::<usize>());
    inner
        .extend(origin(header).map(|at| format!(r#"<Plane TheZ="0" TheC="0" TheT="0"{}/>"#, lengths("Position", &at))));
    Ok(format!(
        r#"<?xml version="1.0" encoding="UTF-8"?><OME xmlns="{OME_SCHEMA}" Creator="stillvox"><Image ID="Image:0"><Pixels {pixels}>{inner}</Pixels></Image></OME>"#
    ))
}

const OME_SCHEMA: &str = "http://www.openmicroscopy.org/Schemas/OME/2016-06";

/// TIFF text is ASCII, and ImageJ and JSON escape the rest alike.
fn ascii(text: &str) -> String {
    text.encode_utf16()
        .map(|unit| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04X}") })
        .collect()
}
