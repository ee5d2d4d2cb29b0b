//! Reads the axes, the calibration and the display settings of an ImageJ stack.

use super::{NO_SLICE_SPACING, blocks};
use crate::{
    error::advise,
    formats::{
        Channel, Provenance,
        own_fields::{PERSONAL_FIELDS, mentions_a_person},
        tiff::{
            calibration::{Calibration, raw_offset},
            colours,
            kept::Block,
            layout::{Axis, Layout, count, seconds},
            page::Page,
            resolution,
        },
        units::{self, convert},
    },
};

/// The colours of a composite's channels where the file has no tables.
const DEFAULT_COLOURS: [[u8; 3]; 7] =
    [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255], [0, 255, 255], [255, 0, 255], [255, 255, 0]];
/// No settings are read for more channels than this, so that a damaged count allocates nothing.
const MAX_CHANNELS: usize = 1 << 16;

pub(in crate::formats::tiff) struct Description<'a> {
    text: &'a str,
    page: &'a Page,
}

impl<'a> Description<'a> {
    /// `None` unless the page's description is ImageJ's.
    pub fn new(text: &'a str, page: &'a Page) -> Option<Self> {
        Some(Self { text, page }).filter(|description| description.value("ImageJ").is_some())
    }

    fn value(&self, key: &str) -> Option<&'a str> {
        self.text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).map(str::trim)
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.value(key)?.parse().ok()
    }

    pub fn calibration(&self) -> Option<Calibration> {
        let coefficients: Vec<f64> = (0..5).map_while(|index| self.number(&format!("c{index}"))).collect();
        let (function, clips) = (self.number("cf")? as u32, self.value("zeroclip") == Some("true"));
        let page = Some(self.page).filter(|page| page.form.colours() == 1)?;
        Calibration::new(function, &coefficients, clips, page.form.dtype, page.is_inverted())
    }

    /// `pages` is how many directories there are from this one on.
    pub fn layout(&self, pages: usize, calibration: Option<&Calibration>) -> Layout {
        let mut layout = Layout::of_pages(self.page.form, self.outer_axes(pages));
        self.read_geometry(&mut layout);
        layout.provenance = self.value(Provenance::KEY).and_then(Provenance::from_line);
        let value_of = |raw: f64| {
            let stored = raw - raw_offset(self.page.form.dtype);
            calibration.map_or(stored, |calibration| calibration.value(stored))
        };
        self.read_display(&mut layout, &value_of);
        let lines = self.text.lines().filter_map(|line| line.split_once('='));
        for (key, value) in lines.filter(|&line| line.0 != "mode" && line != ("vunit", "Gray Value")) {
            if !layout.kept.note(key, unescaped(value).into()) {
                layout.unkept.push(PERSONAL_FIELDS.into());
            }
        }
        layout.unkept.dedup();
        layout
    }

    fn outer_axes(&self, pages: usize) -> Vec<Axis> {
        let side = |key: &str| self.value(key).and_then(|side| side.parse::<usize>().ok());
        let mut axes = Vec::from_iter(
            [('T', "frames"), ('Z', "slices"), ('C', "channels")].map(|(letter, key)| (letter, side(key).unwrap_or(1))),
        );
        // The order is given fastest first.
        let order = self.value("order").unwrap_or_default().to_uppercase();
        if "TZC".chars().all(|letter| order.contains(letter)) {
            axes.sort_by_key(|axis| std::cmp::Reverse(order.find(axis.0)));
        }
        let is_settled = |axes: &[Axis]| count(axes) == pages || Some(count(axes)) == side("images");
        // For 48-bit colour, ImageJ counts the samples of a pixel as channels.
        if !is_settled(&axes) {
            axes.retain(|&axis| axis != ('C', self.page.form.colours()));
        }
        match side("images") {
            Some(images) if count(&axes) == 1 => vec![('Z', images)],
            Some(images) if !is_settled(&axes) => {
                advise!(
                    Warn,
                    [axes],
                    "ImageJ's channels, slices and frames do not make up its {images} images, which are taken as slices"
                );
                vec![('Z', images)]
            }
            _ => axes,
        }
    }

    fn read_geometry(&self, layout: &mut Layout) {
        layout.frame_seconds = self.number("finterval").and_then(|step| seconds(step, self.value("tunit")));
        let unit_of = |key: &str| self.value(key).or(self.value("unit")).map(unescaped);
        let (unit, depth) = (unit_of("unit"), self.number("spacing").map(f64::abs));
        let [height, width] = resolution::sizes(&self.page.directory).map(|size| size.unwrap_or(1.0));
        // ImageJ takes the dots per inch of any picture that it opens for a calibration.
        let is_dpi = unit.as_deref().and_then(units::symbol) == Some("in") && resolution::is_usual(width);
        // It leaves out the unit of an image that is not calibrated, and a slice spacing of 1.
        if depth.is_some() || (unit.is_some() && !is_dpi) {
            let has_slices = layout.axes.iter().any(|axis| axis.0 == 'Z') && self.value(NO_SLICE_SPACING).is_none();
            let sizes =
                [(depth.or(has_slices.then_some(1.0)), "zunit"), (Some(height), "yunit"), (Some(width), "unit")];
            layout.spacing = sizes.map(|(size, key)| {
                convert(size?, &unit_of(key).unwrap_or_default(), unit.as_deref().unwrap_or_default())
            });
            layout.unit = unit;
        }
        // ImageJ gives the voxel at which the coordinates are zero.
        let zero = ["xorigin", "yorigin", "zorigin"].map(|key| self.number(key));
        let along = |axis: usize| 0.0 - zero[axis].unwrap_or(0.0) * layout.spacing[2 - axis].unwrap_or(1.0);
        layout.origin = zero.iter().any(Option::is_some).then(|| [0, 1, 2].map(along));
    }

    /// `value_of` turns ImageJ's raw values into those that are read.
    fn read_display(&self, layout: &mut Layout, value_of: &dyn Fn(f64) -> f64) {
        let channels = layout.axes.iter().find(|axis| axis.0 == 'C').map_or(1, |axis| axis.1);
        if channels > MAX_CHANNELS {
            return;
        }
        let range = self.number("min").zip(self.number("max")).and_then(|ends| display_range(ends.into(), value_of));
        let mode = self.value("mode").filter(|mode| channels > 1 && ["composite", "color", "grayscale"].contains(mode));
        let colour = |index: usize| {
            mode.filter(|&mode| mode != "grayscale").map(|_| *DEFAULT_COLOURS.get(index).unwrap_or(&colours::WHITE))
        };
        layout.channels = (0..channels).map(|index| Channel { name: None, colour: colour(index), range }).collect();
        read_blocks(layout, self.page, value_of);
        let has_colours = layout.channels.iter().any(|channel| channel.colour.is_some());
        layout.kept.mode = mode.filter(|&mode| has_colours && mode != "composite").map(Into::into);
    }
}

fn display_range(raw: [f64; 2], value_of: &dyn Fn(f64) -> f64) -> Option<[f64; 2]> {
    let [first, second] = raw.map(value_of);
    (first.is_finite() && second.is_finite() && first != second).then(|| [first.min(second), first.max(second)])
}

/// Reads ImageJ's own tags into a layout that has its channels.
fn read_blocks(layout: &mut Layout, page: &Page, value_of: &dyn Fn(f64) -> f64) {
    let directory = &page.directory;
    for (kind, entries) in blocks::read(directory).unwrap_or_default() {
        if kind == blocks::TABLES {
            colours::adopt(layout, entries);
        } else if kind == blocks::RANGES {
            let number = |bytes: &[u8]| f64::from_bits(directory.file.number(bytes));
            for (channel, ends) in layout.channels.iter_mut().zip(entries.concat().chunks_exact(16)) {
                channel.range = display_range([number(&ends[..8]), number(&ends[8..])], value_of);
            }
        } else if let Some((name, is_text)) = blocks::copied_kind(&kind) {
            let decode = |entry: &Vec<u8>| match is_text {
                true => blocks::decode_text(directory, entry),
                false => entry.iter().copied().map(char::from).collect(),
            };
            let entries: Vec<String> = entries.iter().map(decode).collect();
            // ImageJ keeps the whole header of a DICOM file as its info or as a slice's label.
            if entries.iter().any(|entry| mentions_a_person(entry) || entry.contains("0008,00")) {
                layout.unkept.push(format!("{name}, which may identify a person"));
            } else if kind != blocks::LABELS || !adopt_names(layout, page, &entries) {
                layout.kept.of_pages.blocks.push(Block { kind, name: name.into(), entries });
            }
        }
    }
}

/// Takes the slice labels as the names of the channels, if all the pages of each channel have the same one.
fn adopt_names(layout: &mut Layout, page: &Page, labels: &[String]) -> bool {
    let (channels, pages) = (layout.channels.len(), layout.pages(page.form));
    let faster = layout.axes.iter().skip_while(|axis| axis.0 != 'C').skip(1).take_while(|axis| "TZ".contains(axis.0));
    let run = if labels.len() == channels { 1 } else { count(&Vec::from_iter(faster.copied())).max(1) };
    let name_at = |index: usize| &labels[index / run % channels * run];
    let are_names = channels > 0
        && pages > 1
        && (labels.len() == pages || (labels.len() == channels && channels > 1))
        && labels.iter().enumerate().all(|(index, label)| label == name_at(index) && !label.contains('\n'));
    if are_names {
        for (index, channel) in layout.channels.iter_mut().enumerate() {
            channel.name = Some(labels[index * run].clone()).filter(|name| !name.is_empty());
        }
    }
    are_names
}

/// Undoes each `\uXXXX`.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split("\\u");
    let mut units: Vec<u16> = pieces.next().unwrap_or_default().encode_utf16().collect();
    for piece in pieces {
        match piece.get(..4).and_then(|digits| u16::from_str_radix(digits, 16).ok()) {
            Some(unit) => units.extend([unit].into_iter().chain(piece[4..].encode_utf16())),
            None => units.extend("\\u".encode_utf16().chain(piece.encode_utf16())),
        }
    }
    String::from_utf16_lossy(&units)
}
