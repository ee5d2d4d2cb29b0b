//! Grey pictures of slices, side by side and labelled.

use std::{fs::File, io::BufWriter, ops::Range, path::Path};

use font8x8::{BASIC_FONTS, UnicodeFonts};
use ndarray::{Array2, ArrayView2, s};

use super::Pending;
use crate::{
    error::{Error, Result},
    formats::{Format, Target},
};

const MARGIN: usize = 8;
/// Each pixel of a slice or a letter is drawn this many times as large.
const ZOOM: usize = 2;
const LETTER: usize = 8 * ZOOM;

/// Writes a PNG in which `window` runs from black to white.
pub(crate) fn write(path: &Path, panels: &[(&str, ArrayView2<'_, f32>)], window: Range<f32>) -> Result<()> {
    let top = 2 * MARGIN + LETTER;
    let width_of =
        |(label, slice): &(&str, ArrayView2<'_, f32>)| (ZOOM * slice.ncols()).max(LETTER * label.len()) + MARGIN;
    let height = top + ZOOM * panels.iter().map(|(_, slice)| slice.nrows()).max().unwrap_or(0) + MARGIN;
    let mut canvas = Array2::from_elem((height, MARGIN + panels.iter().map(width_of).sum::<usize>()), 32u8);

    let mut left = MARGIN;
    for panel @ (label, slice) in panels {
        let mut dot =
            |y: usize, x: usize, grey: u8| canvas.slice_mut(s![y..y + ZOOM, left + x..left + x + ZOOM]).fill(grey);
        for ((y, x), value) in slice.indexed_iter() {
            dot(top + ZOOM * y, ZOOM * x, (255.0 * (value - window.start) / (window.end - window.start)).round() as u8);
        }
        for (index, glyph) in label.chars().map(|letter| BASIC_FONTS.get(letter).unwrap_or_default()).enumerate() {
            for (y, x) in ndarray::indices((8, 8)).into_iter().filter(|&(y, x)| glyph[y] >> x & 1 == 1) {
                dot(MARGIN + ZOOM * y, LETTER * index + ZOOM * x, 255);
            }
        }
        left += width_of(panel);
    }

    let target = Target { format: Format::Tiff, name: path.into() };
    let pending = Pending::new(&target, true)?;
    let draft = pending.drafts()?.join(target.file_name());
    let encode = || {
        let file = BufWriter::new(File::create(draft)?);
        let mut writer = png::Encoder::new(file, canvas.ncols() as u32, canvas.nrows() as u32).write_header()?;
        writer.write_image_data(&canvas.iter().copied().collect::<Vec<_>>())?;
        Ok(writer.finish()?)
    };
    encode().map_err(|cause| Error::file("write", path, cause))?;
    pending.publish()
}
