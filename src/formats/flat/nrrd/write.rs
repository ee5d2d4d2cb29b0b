//! The header of a NRRD output.

use super::{fields::TYPES, kept::Kept};
use crate::{
    DType,
    error::Result,
    formats::{
        Header, Provenance,
        convert::BIG_ENDIAN,
        flat::{Layout, layout::code_for, text::join},
        geometry::Grid,
        units,
        vector::{Vector, times},
    },
};

pub(crate) fn layout(header: &Header, data_file: Option<&str>) -> Result<Layout> {
    let (mut grid, (names, dtype)) = (Grid::new(header)?, code_for(&TYPES, header.dtype)?);
    // ITK refuses an image whose space has more dimensions than it has.
    let mut lost = Vec::from_iter(grid.flatten(grid.rank).then_some("place of a flat image in space"));
    let axes: Vec<(char, usize)> = grid.axes.as_str().chars().rev().zip(header.shape.iter().rev().copied()).collect();
    let for_each =
        |entry: &mut dyn FnMut(char, usize) -> String| join(axes.iter().map(|axis| entry(axis.0, axis.1)), " ");
    let show = |vector: Vector| format!("({})", join(&vector[..grid.rank], ","));

    let (kept, has_lost) = Kept::of(header);
    lost.extend(has_lost.then_some("fields that describe the input's own grid"));
    let frame = kept.measurement_frame.filter(|_| grid.rank == 3 && (grid.placed || header.spacing.is_some()));

    let version = if frame.is_some() { 5 } else { 4 };
    let mut text = format!("NRRD000{version}\ntype: {}\ndimension: {}\n", names[0], axes.len());
    text += &format!("sizes: {}\n", for_each(&mut |_, side| side.to_string()));
    let mut own_kinds =
        kept.kinds.iter().map(|kind| Some(kind).filter(|kind| !["time", "none", "???"].contains(&kind.as_str())));
    let mut kind = |letter, side| match (letter, side, own_kinds.next().flatten()) {
        (_, _, Some(own)) => own.clone(),
        // ITK takes the kind `time` for a direction in space.
        ('T', ..) => "list".into(),
        ('C' | 'S', 3, _) if dtype == DType::U8 => "RGB-color".into(),
        ('C' | 'S', ..) => "vector".into(),
        _ => "domain".into(),
    };
    text += &format!("kinds: {}\n", for_each(&mut kind));
    let letters = for_each(&mut |letter, _| format!("\"{}\"", letter.to_ascii_lowercase()));
    text += &format!("labels: {}\n", kept.labels.unwrap_or(letters));
    if grid.rank > 0 && (grid.placed || header.spacing.is_some()) {
        text += &match grid.rank {
            3 if grid.placed => "space: left-posterior-superior\n".into(),
            rank => format!("space dimension: {rank}\n"),
        };
        let mut steps = grid.directions.iter().zip(grid.spacing).map(|(&along, size)| show(times(along, size)));
        let mut step = |letter, _| "XYZ".contains(letter).then(|| steps.next()).flatten().unwrap_or("none".into());
        text += &format!("space directions: {}\n", for_each(&mut step));
        text.extend(grid.placed.then(|| format!("space origin: {}\n", show(grid.origin))));
        if let Some(unit) = &header.unit {
            text += &format!("space units:{}\n", format!(" \"{}\"", units::plain(unit)).repeat(grid.rank));
        }
    }
    if let Some(seconds) = header.extras.frame_seconds.filter(|_| grid.frames > 1) {
        let mut step = |letter, _| if letter == 'T' { seconds.to_string() } else { "nan".into() };
        text += &format!("spacings: {}\n", for_each(&mut step));
    }
    text += &format!("endian: {}\nencoding: raw\n", if BIG_ENDIAN { "big" } else { "little" });
    text.extend(frame.map(|frame| format!("measurement frame: {}\n", join(frame.map(show), " "))));
    text.extend(kept.fields.0.iter().map(|(key, value)| format!("{key}: {value}\n")));
    text.extend(kept.notes.0.iter().map(|(key, value)| format!("{key}:={value}\n")));
    text.extend(header.extras.provenance.iter().map(note));
    text += &data_file.map_or("\n".into(), |name| format!("data file: {name}\n"));
    Ok(Layout { dtype, lost, ..Layout::plain(header, text.into()) })
}

/// NRRD has two escapes, which only some readers undo, so the line is spelt without them.
fn note(provenance: &Provenance) -> String {
    let line = provenance.to_line().replace(r"\\", r"\u005c").replace(r"\n", r"\u000a");
    format!("{}:={line}\n", Provenance::KEY)
}
