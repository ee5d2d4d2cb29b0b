//! The axes and spacing that ImageJ, OME and tifffile keep in the first page's description.

use super::{directory::tag, page::Page};
use crate::{
    error::{Result, advise, ensure},
    formats::{Header, Placement, units::convert},
    volume::checked_len,
};

/// What a description says.
#[derive(Default)]
struct Stacking {
    /// All of them, slowest first. A `?` stands for one with no label.
    axes: Vec<(char, usize)>,
    /// Along Z, Y and X.
    spacing: [Option<f64>; 3],
    unit: Option<String>,
    origin: Option<[f64; 3]>,
    frame_seconds: Option<f64>,
}

impl Stacking {
    /// Pages numbered along `outer`, with nothing known of their spacing.
    fn of_pages(first: &Page, outer: impl IntoIterator<Item = (char, usize)>) -> Self {
        let axes = outer.into_iter().filter(|axis| axis.1 != 1).chain(first.form.axes()).collect();
        Self { axes, ..Self::default() }
    }

    fn parse(text: &str, first: &Page) -> Option<Self> {
        imagej(text, first).or_else(|| ome(text, first)).or_else(|| shaped(text, first))
    }

    fn into_header(self, first: &Page) -> Header {
        let (letters, shape): (String, Vec<usize>) = self.axes.into_iter().unzip();
        // One axis with no label is Z.
        let letters = if letters.matches('?').count() == 1 { letters.replace('?', "Z") } else { letters };
        let axes = letters.parse().ok();
        let along =
            |letter: char| "ZYX".find(letter).map(|axis| self.spacing[axis].filter(|&h| h > 0.0 && h.is_finite()));
        let spacing: Option<Vec<f64>> = axes.as_ref().and_then(|_| letters.chars().filter_map(along).collect());
        if spacing.is_none() && self.spacing.iter().any(Option::is_some) {
            advise!(
                Warn,
                [spacing],
                "the TIFF's spacing is incomplete or makes no sense, so voxels are taken as cubes"
            );
        }
        let unit = self.unit.filter(|unit| spacing.is_some() && !unit.starts_with("pixel"));
        let placement = self.origin.map(|origin| Placement::upright(origin, letters.matches(['Z', 'Y', 'X']).count()));
        let mut header = Header { axes, unit, spacing, placement, ..Header::bare(shape, first.form.dtype) };
        header.extras.frame_seconds = self.frame_seconds;
        header
    }
}

pub(super) struct Described {
    pub header: Header,
    /// More than the file has directories only if they may follow the first as plain samples.
    pub pages: usize,
}

fn samples_in(axes: &[(char, usize)]) -> u64 {
    checked_len(&axes.iter().map(|axis| axis.1).collect::<Vec<_>>()).unwrap_or(0)
}

pub(super) fn read(first: &Page, pages: usize) -> Result<Described> {
    let text = first.directory.text(tag::DESCRIPTION).unwrap_or_default();
    if let Some(stacking) = Stacking::parse(&text, first) {
        let claimed = usize::try_from(samples_in(&stacking.axes) / samples_in(&first.form.axes()).max(1)).unwrap_or(0);
        // One file of an OME set describes the whole set.
        let one_of_a_set = pages == 1 && text.contains("<OME");
        let runs_on = pages == 1 && claimed > 1 && first.contiguous_start().is_some() && !one_of_a_set;
        if claimed == pages || runs_on {
            return Ok(Described { header: stacking.into_header(first), pages: claimed });
        }
        // A writer that appends page by page describes only the first.
        ensure!(
            claimed == 1 || one_of_a_set,
            InvalidData,
            "its description calls for {claimed} pages and it has {pages}, so it holds several series or part of one; \
             save the series that you want as a file of its own"
        );
    }
    Ok(Described { header: of_slices(first, pages), pages })
}

/// Pages as slices along Z, with the spacing that the first gives.
pub(super) fn of_slices(first: &Page, pages: usize) -> Header {
    let plain = Stacking::of_pages(first, [('Z', pages)]);
    match Stacking::parse(&first.directory.text(tag::DESCRIPTION).unwrap_or_default(), first) {
        Some(own) => Stacking { axes: plain.axes, ..own },
        None => plain,
    }
    .into_header(first)
}

/// The resolution tags hold pixels in a unit, which is one over the spacing.
fn pixel_size(page: &Page, tag: u16) -> Option<f64> {
    match page.directory.numbers(tag).ok()?[..] {
        [pixels, units] => Some(units as f64 / pixels as f64),
        _ => None,
    }
}

fn seconds(time: f64, unit: Option<&str>) -> Option<f64> {
    match unit.unwrap_or("s") {
        "s" | "sec" => Some(time),
        "ms" | "msec" => Some(time / 1000.0),
        "min" => Some(time * 60.0),
        "h" | "hour" => Some(time * 3600.0),
        _ => None,
    }
}

fn imagej(text: &str, first: &Page) -> Option<Stacking> {
    let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).map(str::trim);
    value("ImageJ")?;
    let count = |key: &str| value(key).and_then(|count| count.parse().ok()).unwrap_or(1);
    let mut axes = vec![('T', count("frames")), ('Z', count("slices")), ('C', count("channels"))];
    if axes.iter().all(|axis| axis.1 == 1) {
        axes = vec![('Z', count("images"))];
    }
    let number = |key: &str| value(key).and_then(|number| number.parse::<f64>().ok());
    // ImageJ gives the voxel at which the coordinates are zero.
    let zero = ["xorigin", "yorigin", "zorigin"].map(number);
    let origin = |sizes: [Option<f64>; 3]| {
        let along = |axis: usize| 0.0 - zero[axis].unwrap_or(0.0) * sizes[2 - axis].unwrap_or(1.0);
        zero.iter().any(Option::is_some).then(|| [0, 1, 2].map(along))
    };
    let frame_seconds = number("finterval").and_then(|step| seconds(step, value("tunit")));
    let stacking = Stacking { origin: origin([None; 3]), frame_seconds, ..Stacking::of_pages(first, axes) };
    let unit_of =
        |key: &str| value(key).or(value("unit")).map(|unit| unit.replace("\\u00B5", "µ").replace("\\u00C5", "Å"));
    let depth = number("spacing").map(f64::abs);
    // ImageJ leaves out the unit of an image that is not calibrated, and a slice spacing of 1.
    if unit_of("unit").is_none() && depth.is_none() {
        return Some(stacking);
    }
    let depth = depth.or(stacking.axes.iter().any(|axis| axis.0 == 'Z').then_some(1.0));
    let across = |tag| pixel_size(first, tag).or(Some(1.0));
    let spacing = [(depth, "zunit"), (across(tag::Y_RESOLUTION), "yunit"), (across(tag::X_RESOLUTION), "unit")]
        .map(|(size, key)| convert(size?, &unit_of(key).unwrap_or_default(), &unit_of("unit").unwrap_or_default()));
    Some(Stacking { spacing, origin: origin(spacing), unit: unit_of("unit"), ..stacking })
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
    let axes: Vec<_> = order.chars().rev().map(axis).collect::<Option<_>>()?;
    let unit_of = |letter: char| pixels.attribute(format!("PhysicalSize{letter}Unit").as_str()).unwrap_or("µm");
    let size = |letter: char| {
        convert(
            pixels.attribute(format!("PhysicalSize{letter}").as_str())?.parse().ok()?,
            unit_of(letter),
            unit_of('X'),
        )
    };
    let plane = pixels.children().find(|node| node.tag_name().name() == "Plane");
    let position = ['X', 'Y', 'Z'].map(|letter| {
        let attribute = |end: &str| plane?.attribute(format!("Position{letter}{end}").as_str());
        convert(attribute("")?.parse().ok()?, attribute("Unit")?, unit_of('X'))
    });
    let step = pixels.attribute("TimeIncrement").and_then(|step| step.parse().ok());
    Some(Stacking {
        origin: position[0].map(|_| position.map(|at| at.unwrap_or(0.0))),
        frame_seconds: step.and_then(|step| seconds(step, pixels.attribute("TimeIncrementUnit"))),
        spacing: ['Z', 'Y', 'X'].map(size),
        unit: Some(unit_of('X').into()),
        ..Stacking::of_pages(first, axes)
    })
}

/// tifffile's JSON, to which stillvox adds the geometry. Its letters override the page's own,
/// because a writer may store any last axes as rows, columns and colours.
fn shaped(text: &str, first: &Page) -> Option<Stacking> {
    let json: serde_json::Value = serde_json::from_str(text).ok()?;
    let shape: Vec<usize> = serde_json::from_value(json.get("shape")?.clone()).ok()?;
    let mut page = first.form.axes();
    page.retain(|axis| axis.1 > 1);
    let mut axes: Vec<(char, usize)> = shape.into_iter().map(|side| ('?', side)).collect();
    for axis in axes.iter_mut().rev().filter(|axis| axis.1 != 1) {
        let Some(own) = page.pop() else { break };
        *axis = Some(own).filter(|own| own.1 == axis.1)?;
    }
    if let Some(letters) = json["axes"].as_str().filter(|letters| letters.chars().count() == axes.len()) {
        axes.iter_mut()
            .zip(letters.chars())
            .for_each(|(axis, letter)| axis.0 = if "TZCYXS".contains(letter) { letter } else { '?' });
    }
    // One slice of a folder has the spacing of the whole stack.
    let places = axes.iter().rev().filter_map(|axis| "ZYX".find(axis.0)).chain([0]);
    let mut spacing = [None; 3];
    for (place, size) in places.zip(json["spacing"].as_array().into_iter().flatten().rev()) {
        spacing[place] = size.as_f64();
    }
    (page.is_empty() && !axes.is_empty()).then(|| Stacking {
        axes,
        spacing,
        unit: json["unit"].as_str().map(Into::into),
        origin: serde_json::from_value(json["origin"].clone()).ok(),
        frame_seconds: json["frame_seconds"].as_f64(),
    })
}
