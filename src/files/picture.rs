//! Pictures of slices, in rows of labelled panels.

use std::{
    fs::File,
    io::{BufWriter, Write},
    ops::Range,
    path::Path,
};

use font8x8::{BASIC_FONTS, UnicodeFonts};
use ndarray::{Array2, Array3, ArrayView3, s};

use super::output::PendingOutput;
use crate::{
    error::{Error, Result, ensure},
    formats::location::{is_address, shown},
    formats::{Format, Target, disk::resolved},
};

const MARGIN: usize = 8;
/// Each dot of a letter is drawn this many times as large.
const ZOOM: usize = 2;
const LETTER: usize = 8 * ZOOM;
const LINE: usize = LETTER + MARGIN;
const BACKGROUND: [u8; 3] = [32; 3];
const NOT_A_NUMBER: [u8; 3] = [0, 70, 140];
/// The share of the values that a window leaves out at each end.
const OUTLIERS: f64 = 0.005;

/// Rows, columns, and either one channel or red, green and blue.
pub(crate) type Slice = Array3<f32>;

pub(crate) struct Panel {
    pub label: String,
    pub slice: Slice,
    /// From black to white.
    pub window: Range<f32>,
    /// The height and width that it is stretched to.
    pub pixels: [usize; 2],
}

/// A PNG that is yet to be drawn.
pub(crate) struct Picture {
    target: Target,
    force: bool,
}

fn target_at(path: &Path) -> Target {
    // Any format that is one file will do.
    Target::new(Format::Tiff, path)
}

impl Picture {
    /// Checks that it can be written, and that it is none of the job's `others`, nor within one.
    pub fn new(path: &Path, force: bool, others: &[&Path]) -> Result<Self> {
        let shown = shown(path);
        ensure!(!is_address(path), InvalidArgument, "a picture is written to a disk, and {shown} is on a server");
        let is_png = path.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("png"));
        ensure!(is_png, InvalidArgument, "a picture is a PNG, so its name must end in .png, unlike {shown}");
        for other in others.iter().filter(|other| !is_address(other)) {
            let apart = !resolved(path).starts_with(resolved(other));
            ensure!(
                apart,
                InvalidArgument,
                "the picture {shown} would go over or into {}; name another",
                other.display()
            );
        }
        let target = target_at(path);
        drop(PendingOutput::new(&target, force)?);
        Ok(Self { target, force })
    }

    /// Puts a picture in its place if a run was stopped while it did that.
    pub fn finish_interrupted(path: &Path, force: bool) -> Result<()> {
        PendingOutput::finish_interrupted(&target_at(path), force).map(drop)
    }

    /// `notes` are lines of text to go underneath.
    pub fn write(&self, rows: &[Vec<Panel>], notes: &[String]) -> Result<()> {
        let canvas = draw(rows, notes);
        let pending = PendingOutput::new(&self.target, self.force)?;
        let draft = pending.drafts()?.join(self.target.file_name());
        let encode = || {
            let mut file = BufWriter::new(File::create(draft)?);
            let mut encoder = png::Encoder::new(&mut file, canvas.ncols() as u32, canvas.nrows() as u32);
            encoder.set_color(png::ColorType::Rgb);
            let mut writer = encoder.write_header()?;
            let mut stream = writer.stream_writer()?;
            stream.write_all(canvas.as_slice().unwrap_or_default().as_flattened())?;
            stream.finish()?;
            writer.finish()?;
            file.flush()
        };
        encode().map_err(|cause| Error::file("write", &self.target.name, cause))?;
        pending.publish()
    }
}

/// The range of all but the outliers, and never an empty one.
pub(crate) fn window<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> Range<f32> {
    let mut values: Vec<f32> = slices.into_iter().flatten().copied().filter(|value| value.is_finite()).collect();
    values.sort_unstable_by(f32::total_cmp);
    let Some(last) = values.len().checked_sub(1) else { return 0.0..1.0 };
    let [trimmed, all] = [(OUTLIERS * last as f64) as usize, 0].map(|cut| values[cut]..values[last - cut]);
    let around =
        all.start - 0.5 * all.start.abs()..all.start + (0.5 * all.start.abs()).max(f32::from(all.start == 0.0));
    [trimmed, all].into_iter().find(|window| !window.is_empty()).unwrap_or(around)
}

/// As [`window`], with zero in the middle.
pub(crate) fn centred_window<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> Range<f32> {
    let window = window(slices);
    let reach = window.end.max(-window.start);
    -reach..reach
}

/// What the greys of a window mean.
pub(crate) fn legend(what: &str, window: &Range<f32>) -> String {
    let width = f64::from(window.end) - f64::from(window.start);
    // Three digits of the width, however far from zero it lies.
    let show = |value: f32| match value.abs() {
        0.0 => "0".into(),
        1e-3..1e7 => format!("{value:.*}", (2.0 - width.log10().floor()).clamp(0.0, 9.0) as usize),
        _ => format!("{value:.3e}"),
    };
    format!("{what}: black {}, white {}", show(window.start), show(window.end))
}

fn draw(rows: &[Vec<Panel>], notes: &[String]) -> Array2<[u8; 3]> {
    let has_nan = rows.iter().flatten().any(|panel| panel.slice.iter().any(|value| value.is_nan()));
    let notes: Vec<&str> = notes.iter().map(String::as_str).chain(has_nan.then_some("blue: NaN")).collect();
    let width_of = |panel: &Panel| panel.pixels[1].max(LETTER * panel.label.len()) + MARGIN;
    let height_of = |row: &Vec<Panel>| LINE + row.iter().map(|panel| panel.pixels[0]).max().unwrap_or(0) + 2 * MARGIN;
    let column = rows.iter().flatten().map(width_of).max().unwrap_or(0);
    let widths = rows.iter().map(|row| column * row.len()).chain(notes.iter().map(|note| LETTER * note.len() + MARGIN));
    let height = rows.iter().map(height_of).sum::<usize>() + LINE * notes.len();
    let mut canvas = Array2::from_elem((MARGIN + height, MARGIN + widths.max().unwrap_or(0)), BACKGROUND);

    let mut top = MARGIN;
    for row in rows {
        for (panel, left) in row.iter().zip((MARGIN..).step_by(column)) {
            print(&mut canvas, [top, left], &panel.label);
            let [height, width] = panel.pixels;
            let (slice_height, slice_width, _) = panel.slice.dim();
            for (y, x) in ndarray::indices((height, width)) {
                let at = [(2 * y + 1) * slice_height / (2 * height), (2 * x + 1) * slice_width / (2 * width)];
                canvas[[top + LINE + y, left + x]] = colour(panel.slice.view(), at, &panel.window);
            }
        }
        top += height_of(row);
    }
    notes.iter().zip((top..).step_by(LINE)).for_each(|(note, top)| print(&mut canvas, [top, MARGIN], note));
    canvas
}

fn colour(slice: ArrayView3<'_, f32>, [y, x]: [usize; 2], window: &Range<f32>) -> [u8; 3] {
    let values = [0, 1, 2].map(|channel| slice[[y, x, channel.min(slice.dim().2 - 1)]]);
    let [black, white] = [window.start, window.end].map(f64::from);
    let level = |value: f32| (255.0 * (f64::from(value) - black) / (white - black)).round() as u8;
    if values.iter().any(|value| value.is_nan()) { NOT_A_NUMBER } else { values.map(level) }
}

fn print(canvas: &mut Array2<[u8; 3]>, [top, left]: [usize; 2], text: &str) {
    for (index, glyph) in text.chars().map(|letter| BASIC_FONTS.get(letter).unwrap_or_default()).enumerate() {
        for (y, x) in ndarray::indices((8, 8)).into_iter().filter(|&(y, x)| glyph[y] >> x & 1 == 1) {
            let (y, x) = (top + ZOOM * y, left + LETTER * index + ZOOM * x);
            canvas.slice_mut(s![y..y + ZOOM, x..x + ZOOM]).fill([255; 3]);
        }
    }
}
