//! Writes ImageJ's description and its own tags.

use super::{
    NO_SLICE_SPACING,
    blocks::{self, RawBlock},
};
use crate::{
    DType,
    formats::{
        Provenance,
        tiff::{
            calibration::raw_offset,
            colours::{self, WHITE},
            directory::tag,
            entry::{Entry, escaped},
            layout::count,
            output::Output,
        },
    },
};

/// ImageJ merges no more channels than this.
const MAX_COMPOSITE_CHANNELS: usize = 7;

/// Whether ImageJ reads the values of this type.
pub(in crate::formats::tiff) fn reads(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::U16 | DType::I16 | DType::F32)
}

/// Whether ImageJ could have written the same volume.
pub(in crate::formats::tiff) fn can_hold(output: &Output) -> bool {
    let (header, mut order) = (output.header, "TZC".chars());
    let is_rgb = output.samples == 3
        && header.dtype == DType::U8
        && (output.channels.is_empty() || !output.has_interleaved_channels());
    reads(header.dtype)
        && output.has_upright_pages()
        && (output.samples == 1 || is_rgb)
        // ImageJ takes the size of a pixel from a fraction of 32-bit numbers.
        && header.spacing.iter().flatten().all(|size| (1e-9..1e9).contains(size))
        && output.outer.iter().all(|&(letter, side)| side > 1 && order.any(|next| next == letter))
}

/// The entries of the first page.
pub(in crate::formats::tiff) fn entries(output: &Output) -> Vec<Entry> {
    let (tables, ranges) = (tables(output), raw_ranges(output));
    let mut text = format!("ImageJ=1.11a\nimages={}\n", count(&output.outer));
    for (letter, key) in [('C', "channels"), ('Z', "slices"), ('T', "frames")] {
        text.extend(Some(output.side(letter)).filter(|&side| side > 1).map(|side| format!("{key}={side}\n")));
    }
    if output.outer.len() > 1 || output.side('C') > 1 {
        let mode = match output.side('C') {
            2..=MAX_COMPOSITE_CHANNELS if !tables.is_empty() => "composite",
            2.. if !tables.is_empty() => "color",
            _ => "grayscale",
        };
        text += &format!("hyperstack=true\nmode={}\n", output.kept.mode.as_deref().unwrap_or(mode));
    }
    text += &geometry(output);
    text.extend(ranges.first().map(|[min, max]| format!("min={min}\nmax={max}\n")));
    for (key, value) in &output.kept.notes {
        text += &line(key, &value.as_str().map_or_else(|| value.to_string(), Into::into));
    }
    text.extend(output.header.extras.provenance.iter().map(|run| format!("{}={}\n", Provenance::KEY, run.to_line())));

    let mut entries = vec![Entry::text(tag::DESCRIPTION, &text)];
    if let ([table], 1) = (&tables[..], output.samples) {
        entries.extend((*table != colours::ramp(WHITE)).then(|| colours::palette_entry(table)));
    }
    entries.extend(blocks::entries(&own_blocks(output, tables, &ranges)));
    entries
}

fn line(key: &str, text: &str) -> String {
    format!("{key}={}\n", escaped(text, "\\="))
}

fn geometry(output: &Output) -> String {
    let (header, mut text) = (output.header, String::new());
    let spacing = header.spacing.as_deref().or(output.kept.pixel_size.as_ref().map(|sides| &sides[..]));
    if header.spacing.is_some() {
        text += &line("unit", header.unit.as_deref().unwrap_or("pixel"));
    } else if spacing.is_some() {
        text += &format!("unit=um\n{NO_SLICE_SPACING}=true\n");
    }
    if let Some([depth, _, _]) = spacing {
        text += &format!("spacing={depth}\n");
    }
    text.extend(header.extras.frame_seconds.map(|seconds| format!("finterval={seconds}\n")));
    // ImageJ gives the voxel at which the coordinates are zero.
    let sizes = spacing.into_iter().flatten().rev().chain(std::iter::repeat(&1.0));
    for ((letter, at), size) in "xyz".chars().zip(output.origin().into_iter().flatten()).zip(sizes) {
        text += &format!("{letter}origin={}\n", (0.0 - at) / size);
    }
    text
}

/// One for each channel, or none.
fn tables(output: &Output) -> Vec<Vec<u8>> {
    if output.kept.tables.len() == output.side('C') {
        return output.kept.tables.clone();
    }
    let has_colours = output.channels.iter().any(|channel| channel.colour.is_some());
    let coloured = output.channels.iter().filter(|_| has_colours);
    coloured.map(|channel| colours::ramp(channel.colour.unwrap_or(WHITE))).collect()
}

/// One for each channel, or none. A channel that lacks one gets the span of the others.
fn raw_ranges(output: &Output) -> Vec<[f64; 2]> {
    let known = output.channels.iter().filter_map(|channel| channel.range);
    let Some(span) = known.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]) else { return Vec::new() };
    let raw = |range: [f64; 2]| range.map(|end| end + raw_offset(output.header.dtype));
    output.channels.iter().map(|channel| raw(channel.range.unwrap_or(span))).collect()
}

fn own_blocks(output: &Output, tables: Vec<Vec<u8>>, ranges: &[[f64; 2]]) -> Vec<RawBlock> {
    let mut all: Vec<RawBlock> = Vec::new();
    for block in &output.kept.of_pages.blocks {
        let encode = |entry: &String| match blocks::copied_kind(&block.kind) {
            Some((_, true)) => blocks::encode_text(entry),
            _ => entry.chars().map(|byte| byte as u8).collect(),
        };
        all.push((block.kind.clone(), block.entries.iter().map(encode).collect()));
    }
    // ImageJ has no names for channels, but shows the label of each page.
    if output.channels.iter().any(|channel| channel.name.is_some()) {
        let labels = output.channels.iter().map(|channel| blocks::encode_text(channel.name.as_deref().unwrap_or("")));
        all.retain(|block| block.0 != blocks::LABELS);
        all.push((blocks::LABELS.into(), labels.cycle().take(count(&output.outer)).collect()));
    }
    if ranges.len() > 1 {
        all.push((blocks::RANGES.into(), vec![bytemuck::cast_slice(ranges).into()]));
    }
    if tables.len() > 1 {
        all.push((blocks::TABLES.into(), tables));
    }
    all
}
