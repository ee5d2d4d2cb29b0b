//! The axes and spacing that ImageJ, OME and tifffile keep in the first page's description.

use super::{directory::tag, page::Page};
use crate::{formats::Header, volume::checked_len};

/// How the pages are numbered, as far as a description says.
#[derive(Default)]
struct Stacking {
    /// Slowest first. A `?` stands for an axis with no label.
    axes: Vec<(char, usize)>,
    /// Along Z, Y and X.
    spacing: [Option<f64>; 3],
    unit: Option<String>,
}

pub(super) struct Described {
    pub header: Header,
    /// More than the file has directories only if they may follow the first as plain samples.
    pub pages: usize,
}

pub(super) fn read(first: &Page, pages: usize) -> Described {
    let text = first.directory.text(tag::DESCRIPTION).unwrap_or_default();
    let stacking = imagej(&text, first).or_else(|| ome(&text, first)).or_else(|| shaped(&text, first));
    if let Some(stacking) = stacking {
        let sides: Vec<usize> = stacking.axes.iter().map(|axis| axis.1).collect();
        let claimed = checked_len(&sides).and_then(|claimed| usize::try_from(claimed).ok()).unwrap_or(0);
        let runs_on = pages == 1 && claimed > 1 && first.contiguous_start().is_some() && !text.contains("<OME");
        if claimed == pages || runs_on {
            return Described { header: header(first, stacking), pages: claimed };
        }
        log::warn!(
            "the TIFF's description calls for {claimed} pages and it has {pages}, so it is read as a plain stack"
        );
    }
    Described { header: plain(first, pages), pages }
}

/// Pages with nothing known of them are slices along Z.
pub(super) fn plain(first: &Page, pages: usize) -> Header {
    let axes = if pages > 1 { vec![('Z', pages)] } else { Vec::new() };
    header(first, Stacking { axes, ..Stacking::default() })
}

fn header(first: &Page, stacking: Stacking) -> Header {
    let (letters, shape): (String, Vec<usize>) = stacking.axes.into_iter().chain(first.form.axes()).unzip();
    let along =
        |letter: char| "ZYX".find(letter).map(|axis| stacking.spacing[axis].filter(|&h| h > 0.0 && h.is_finite()));
    let spacing: Option<Vec<f64>> = letters.chars().filter_map(along).collect();
    if spacing.is_none() && stacking.spacing.iter().any(Option::is_some) {
        log::warn!("the TIFF's spacing is incomplete or makes no sense, so voxels are taken as cubes (--spacing)");
    }
    // One axis with no label is Z.
    let letters = if letters.matches('?').count() == 1 { letters.replace('?', "Z") } else { letters };
    let axes = letters.parse().ok();
    let spacing = spacing
        .filter(|_| axes.is_some() && !letters.contains('?'))
        .filter(|spacing| spacing.len() == letters.matches(['Z', 'Y', 'X']).count());
    Header { shape, dtype: first.form.dtype, axes, unit: stacking.unit.filter(|_| spacing.is_some()), spacing }
}

/// The resolution tags hold pixels in a unit, which is one over the spacing.
fn pixel_size(page: &Page, tag: u16) -> Option<f64> {
    match page.directory.numbers(tag).ok()?[..] {
        [pixels, units] => Some(units as f64 / pixels as f64),
        _ => None,
    }
}

fn imagej(text: &str, first: &Page) -> Option<Stacking> {
    let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).map(str::trim);
    value("ImageJ")?;
    let count = |key: &str| value(key).and_then(|count| count.parse().ok()).unwrap_or(1);
    let mut axes = vec![('T', count("frames")), ('Z', count("slices")), ('C', count("channels"))];
    axes.retain(|axis| axis.1 != 1);
    if axes.is_empty() && count("images") > 1 {
        axes.push(('Z', count("images")));
    }
    // ImageJ leaves out a slice spacing of 1, and the unit of an image that is not calibrated.
    let unit = value("unit").map(|unit| unit.replace("\\u00B5", "µ"));
    let depth = value("spacing").and_then(|spacing| spacing.parse::<f64>().ok()).map(f64::abs);
    let across = [tag::Y_RESOLUTION, tag::X_RESOLUTION].map(|tag| pixel_size(first, tag).or(Some(1.0)));
    let spacing =
        if unit.is_some() || depth.is_some() { [depth.or(Some(1.0)), across[0], across[1]] } else { [None; 3] };
    Some(Stacking { axes, spacing, unit })
}

fn ome(text: &str, first: &Page) -> Option<Stacking> {
    let document = roxmltree::Document::parse(text).ok()?;
    let pixels = document.descendants().find(|node| node.tag_name().name() == "Pixels")?;
    let colours = first.form.planes * first.form.samples;
    let axis = |letter: char| {
        let side: usize = pixels.attribute(format!("Size{letter}").as_str())?.parse().ok()?;
        Some((letter, if letter == 'C' { (side / colours).max(1) } else { side }))
    };
    let order = pixels.attribute("DimensionOrder")?.strip_prefix("XY")?;
    let mut axes: Vec<_> = order.chars().rev().map(axis).collect::<Option<_>>()?;
    axes.retain(|axis| axis.1 != 1);

    let unit_of = |letter: char| pixels.attribute(format!("PhysicalSize{letter}Unit").as_str()).unwrap_or("µm");
    let metres = |letter: char| {
        let units = [("m", 1.0), ("cm", 1e-2), ("mm", 1e-3), ("µm", 1e-6), ("nm", 1e-9), ("Å", 1e-10), ("pm", 1e-12)];
        units.into_iter().find(|unit| unit.0 == unit_of(letter)).map(|unit| unit.1)
    };
    let size = |letter: char| {
        let size: f64 = pixels.attribute(format!("PhysicalSize{letter}").as_str())?.parse().ok()?;
        Some(if unit_of(letter) == unit_of('X') { size } else { size * metres(letter)? / metres('X')? })
    };
    Some(Stacking { axes, spacing: ['Z', 'Y', 'X'].map(size), unit: Some(unit_of('X').into()) })
}

/// tifffile's JSON, to which stillvox adds `spacing` and `unit`.
fn shaped(text: &str, first: &Page) -> Option<Stacking> {
    let json: serde_json::Value = serde_json::from_str(text).ok()?;
    let shape: Vec<usize> = serde_json::from_value(json.get("shape")?.clone()).ok()?;
    let page: Vec<usize> = first.form.axes().iter().map(|axis| axis.1).collect();
    let outer = shape.strip_suffix(&page[..])?;
    let letters = json["axes"]
        .as_str()
        .unwrap_or_default()
        .chars()
        .map(|letter| if "TZC".contains(letter) { letter } else { '?' });
    let mut spacing = [None; 3];
    for (axis, size) in spacing.iter_mut().rev().zip(json["spacing"].as_array().into_iter().flatten().rev()) {
        *axis = size.as_f64();
    }
    let axes = letters.chain(std::iter::repeat('?')).zip(outer.iter().copied()).collect();
    Some(Stacking { axes, spacing, unit: json["unit"].as_str().map(Into::into) })
}

/// The description for a volume whose last `page_rank` axes make a page: ImageJ's where ImageJ
/// could have written the same volume, and otherwise tifffile's.
pub(super) fn describe(header: &Header, page_rank: usize) -> String {
    let letters = header.axes.as_ref().map_or("", |axes| axes.as_str());
    let outer: Vec<(char, usize)> =
        letters.chars().zip(header.shape.iter().copied()).take(header.shape.len() - page_rank).collect();
    let mut order = "TZC".chars();
    let suits_imagej = matches!(header.dtype, crate::DType::U8 | crate::DType::U16 | crate::DType::F32)
        && letters.ends_with("YX")
        && outer.iter().all(|&(letter, side)| side > 1 && order.any(|next| next == letter));
    if !suits_imagej {
        let letters = if page_rank == 3 { format!("{}S", &letters[..letters.len() - 1]) } else { letters.into() };
        let mut json = serde_json::json!({ "shape": header.shape, "axes": letters, "spacing": header.spacing, "unit": header.unit });
        json.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null() && value != ""));
        return ascii(&json.to_string());
    }

    let mut text = format!("ImageJ=1.11a\nimages={}\n", outer.iter().map(|axis| axis.1).product::<usize>());
    for (letter, key) in [('C', "channels"), ('Z', "slices"), ('T', "frames")] {
        text.extend(outer.iter().filter(|axis| axis.0 == letter).map(|(_, side)| format!("{key}={side}\n")));
    }
    if outer.len() > 1 || letters.contains('C') {
        text += "hyperstack=true\nmode=grayscale\n";
    }
    if let Some(spacing) = &header.spacing {
        text += &format!("unit={}\n", header.unit.as_deref().unwrap_or("pixel"));
        if let [depth, _, _] = spacing[..] {
            text += &format!("spacing={depth}\n");
        }
    }
    ascii(&text)
}

/// TIFF text is ASCII, and ImageJ and JSON escape the rest alike.
fn ascii(text: &str) -> String {
    text.encode_utf16()
        .map(|unit| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04X}") })
        .collect()
}
