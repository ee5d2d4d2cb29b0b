//! Colour tables: 256 reds, then as many greens, then as many blues.

use super::{
    directory::{kind, tag},
    entry::Entry,
    layout::Layout,
    page::Page,
};

pub(super) const TABLE_BYTES: usize = 768;
pub(super) const WHITE: [u8; 3] = [255; 3];

/// The table that runs evenly from black to a colour.
pub(super) fn ramp(colour: [u8; 3]) -> Vec<u8> {
    colour.into_iter().flat_map(|top| (0..=255).map(move |step| ((step * u32::from(top) + 127) / 255) as u8)).collect()
}

/// The colour of a table's last entry.
fn top(table: &[u8]) -> [u8; 3] {
    [table[255], table[511], table[767]]
}

/// Programs round the steps in different ways.
fn is_ramp(table: &[u8]) -> bool {
    ramp(top(table)).iter().zip(table).all(|(even, found)| even.abs_diff(*found) <= 1)
}

/// Gives the layout's channels the colours of these tables, and keeps the tables if their colours do not say all.
pub(super) fn adopt(layout: &mut Layout, tables: Vec<Vec<u8>>) {
    if tables.len() != layout.channels.len() || tables.iter().any(|table| table.len() != TABLE_BYTES) {
        return;
    }
    for (channel, table) in layout.channels.iter_mut().zip(&tables) {
        channel.colour = Some(top(table)).filter(|&colour| colour != [0; 3]);
    }
    if !tables.iter().all(|table| is_ramp(table)) {
        layout.kept.tables = tables;
    }
}

/// Takes the colour of a lone channel from the page's palette.
pub(super) fn adopt_palette(layout: &mut Layout, page: &Page) {
    let map = page.directory.numbers(tag::COLOUR_MAP).unwrap_or_default();
    // Some writers fill the 16 bits of an entry with 8.
    let shift = if map.iter().any(|&level| level > 255) { 8 } else { 0 };
    let table: Vec<u8> = map.iter().map(|level| (level >> shift) as u8).collect();
    let travel: usize = table.windows(2).map(|pair| usize::from(pair[0].abs_diff(pair[1]))).sum();
    // A rainbow travels about ten times the range, over its three colours.
    if travel > 24 * 255 && matches!(page.directory.number(tag::PHOTOMETRIC), Ok(Some(3))) {
        log::warn!(
            "the TIFF's values are numbers in a palette of unrelated colours, and are read as such; to denoise the \
             colours, convert it to RGB first"
        );
    }
    let has_colour = layout.channels.iter().any(|channel| channel.colour.is_some()) || !layout.kept.tables.is_empty();
    let is_lone = !layout.axes.iter().any(|axis| "CS".contains(axis.0) && axis.1 > 1);
    if table.len() == TABLE_BYTES && is_lone && !has_colour && !(is_ramp(&table) && top(&table) == WHITE) {
        layout.channels.resize(1, Default::default());
        adopt(layout, vec![table]);
    }
}

/// The tag from which ImageJ takes the table of a lone channel, of any type.
pub(super) fn palette_entry(table: &[u8]) -> Entry {
    Entry::new(tag::COLOUR_MAP, kind::SHORT, &Vec::from_iter(table.iter().map(|&level| u16::from(level) * 257)))
}
