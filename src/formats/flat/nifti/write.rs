//! The header of a NIfTI output.

use super::{
    affine::quaternion,
    extensions,
    fields::{COLOURS, HEADER_BYTES, ONE, SECONDS, TWO, TYPES, UNITS, VECTOR_INTENT},
    kept,
};
use crate::{
    DType::U8,
    error::Result,
    formats::{
        Header,
        flat::{Layout, binary::put, layout::code_for},
        geometry::Grid,
        units,
        vector::{cross, dot, flip_xy},
    },
};

pub(crate) fn layout(header: &Header, pair: bool) -> Result<Layout> {
    let (mut grid, (code, dtype)) = (Grid::new(header)?, code_for(&TYPES, header.dtype)?);
    let unit = header.unit.as_deref().and_then(units::symbol).map(|unit| match unit {
        "m" => 0,
        "mm" | "cm" | "in" => 1,
        _ => 2,
    });
    unit.iter().for_each(|&unit| grid.convert(header.unit.as_deref(), UNITS[unit]));
    let interleaved = dtype == U8 && grid.axes.as_str().ends_with(['C', 'S']);
    let colour = COLOURS.iter().find(|known| interleaved && known.1 == grid.channels);
    let (code, samples) = colour.copied().unwrap_or((code, 1));

    let [x, y, z] = grid.sides;
    let mut dim = [grid.rank.max(1), x, y, z, grid.frames, grid.channels / samples, 1, 1];
    if dim[5] > 1 {
        dim[0] = 5;
    } else if grid.axes.as_str().contains('T') {
        dim[0] = 4;
    }
    let version = if dim.iter().all(|&side| i16::try_from(side).is_ok()) { &ONE } else { &TWO };
    let (mut head, provenance) = (vec![0; version.bytes], header.extras.provenance.as_ref());
    if !pair || provenance.is_some() {
        head.extend(extensions::write(provenance));
    }
    head[version.magic_at..][..version.magic.len()].copy_from_slice(version.magic);
    head[version.magic_at + 1] = if pair { b'i' } else { b'+' };

    let ([x, y, z], origin, sizes) = (grid.directions.map(flip_xy), flip_xy(grid.origin), grid.spacing);
    let handedness = if dot(cross(x, y), z) < 0.0 { -1.0 } else { 1.0 };
    let (seconds, offset) = (header.extras.frame_seconds, if pair { 0 } else { head.len() });
    let units = unit.map_or(0, |unit| unit as u8 + 1) | seconds.map_or(0, |_| SECONDS);
    for (field, numbers) in [
        (HEADER_BYTES, &[version.bytes as f64][..]),
        (version.dim, &dim.map(|side| side as f64)),
        (version.intent, &[if dim[5] > 1 { VECTOR_INTENT } else { 0.0 }]),
        (version.datatype_and_bits, &[code.into(), (8 * samples * dtype.bytes()) as f64]),
        (version.pixdim, &[handedness, sizes[0], sizes[1], sizes[2], seconds.unwrap_or(1.0), 1.0, 1.0, 1.0]),
        (version.offset, &[offset as f64]),
        (version.slope_and_intercept, &[1.0, 0.0]),
        (version.units, &[units.into()]),
    ] {
        put(&mut head, field, numbers);
    }
    if grid.placed {
        let rows = [0, 1, 2].map(|row| [x[row] * sizes[0], y[row] * sizes[1], z[row] * sizes[2], origin[row]]);
        put(&mut head, version.qform_and_sform_codes, &[header.extras.nifti_space.unwrap_or(1).into(); 2]);
        put(&mut head, version.quaternion_and_origin, &[quaternion(x, y), origin].concat());
        put(&mut head, version.rows, rows.as_flattened());
    }
    let order = grid.order(if colour.is_some() { "T*C" } else { "CT*" });
    let lost = kept::restore(&mut head, header, version);
    Ok(Layout { order, dtype, lost, ..Layout::plain(header, head) })
}
