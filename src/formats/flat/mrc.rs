//! MRC2014 and its predecessors, from electron microscopy and crystallography.

use super::{
    Layout, Start,
    binary::{Field, Record, put},
    layout::code_for,
};
use crate::{
    DType::{self, F32, I32},
    error::{Result, ensure, err},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        convert::BIG_ENDIAN,
        format::suffix,
        geometry::Grid,
        input::check_length,
        vector::{UPRIGHT, Vector, alike, dot, length, minus, times},
    },
};

const HEADER_BYTES: usize = 1024;
// These go by column, row and section.
const SIDES: Field = (0, I32);
const FIRST_VOXEL: Field = (16, I32);
const AXES: Field = (64, I32);
// These go by x, y and z.
const CELL_VOXELS: Field = (28, I32);
const CELL_LENGTHS: Field = (40, F32);
const CELL_ANGLES: Field = (52, F32);
const ORIGIN: Field = (196, F32);

const MODE: Field = (12, I32);
const MIN_MAX_MEAN: Field = (76, F32);
const SPACE_GROUP: Field = (88, I32);
const EXTENDED_BYTES: Field = (92, I32);
const VERSION: Field = (108, I32);
const IMOD_STAMP_AND_FLAGS: Field = (152, I32);
const MAGIC_AT: usize = 208;
const RMS: Field = (216, F32);

const IMOD_STAMP: f64 = 1_146_047_817.0;
const STACK_OF_VOLUMES: f64 = 401.0;
const MODES: [(u8, DType); 5] = [(0, DType::I8), (1, DType::I16), (2, F32), (6, DType::U16), (12, DType::F16)];
const RGB_MODE: f64 = 16.0;

pub(crate) fn is_start(bytes: &[u8]) -> bool {
    bytes.get(MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"MAP ") || rest.starts_with(b"MAP\0"))
}

/// The directions of a cell's edges: the first along x, and the second in the plane of x and y.
fn edges(degrees: Vector) -> [Vector; 3] {
    let cosine = |degrees: f64| if (degrees - 90.0).abs() < 1e-4 { 0.0 } else { degrees.to_radians().cos() };
    let ([alpha, beta, gamma], sine) = (degrees.map(cosine), degrees[2].to_radians().sin());
    let y = (alpha - beta * gamma) / sine;
    let z = (1.0 - beta * beta - y * y).sqrt();
    // Many writers leave the angles at zero.
    if z > 0.01 && sine > 0.01 { [UPRIGHT[0], [gamma, sine, 0.0], [beta, y, z]] } else { UPRIGHT }
}

pub(crate) fn open(file: &Start<'_>, options: &ReadOptions) -> Result<Input> {
    check_length(file.bytes.len() as u64, HEADER_BYTES as u64)?;
    // Old files lack the stamp that gives the byte order, and some have a wrong one.
    let oddness = |record: &Record<'_>| {
        let small = record.get::<4>(SIDES).into_iter().chain(record.get::<3>(AXES));
        small.map(|number| u64::from(number as i32 as u32)).sum::<u64>()
    };
    let [little, big] = [false, true].map(|big_endian| Record { bytes: &file.bytes, big_endian });
    let record = if oddness(&big) < oddness(&little) { big } else { little };

    let (mode, [stamp, flags]) = (record.one(MODE), record.get(IMOD_STAMP_AND_FLAGS));
    let dtype = match MODES.iter().find(|known| f64::from(known.0) == mode) {
        Some((0, _)) if stamp == IMOD_STAMP && flags as i32 & 1 == 0 => DType::U8,
        Some(known) => known.1,
        None if mode == RGB_MODE => DType::U8,
        None => return Err(err!(InvalidData, "MRC mode {mode} is not supported; save it in mode 0, 1, 2, 6 or 12")),
    };
    let (sides, extended) = (record.get::<3>(SIDES).map(|side| side as usize), record.one(EXTENDED_BYTES));
    ensure!(extended >= 0.0, InvalidData, "its header is damaged: its extended header claims {extended} bytes");
    let along = record.get::<3>(AXES).map(|axis| (axis as usize).wrapping_sub(1));
    let along = if (0..3).all(|axis| along.contains(&axis)) { along } else { [0, 1, 2] };

    let (cell_voxels, cell, group) =
        (record.get::<3>(CELL_VOXELS), record.get::<3>(CELL_LENGTHS), record.one(SPACE_GROUP));
    let mut axes: Vec<(char, usize)> = along.iter().map(|&axis| ['X', 'Y', 'Z'][axis]).zip(sides).collect();
    let depth = cell_voxels[2] as usize;
    // Tomograms often have the space group of an image stack too, but then the cell has their depth.
    let images = group == 0.0 && (depth == 1 || sides[2] == 1 || suffix(file.path) == "mrcs");
    if images {
        axes.truncate(2);
        axes.extend((sides[2] > 1).then_some(('T', sides[2])));
    } else if (STACK_OF_VOLUMES..=630.0).contains(&group) && depth > 0 && sides[2] % depth == 0 {
        axes[2].1 = depth;
        axes.push(('T', sides[2] / depth));
    }
    let colours = (mode == RGB_MODE).then_some(('C', 3));
    let mut header = Header::labelled(axes.into_iter().rev().chain(colours), dtype);

    let own = &along[..if images { 2 } else { 3 }];
    let calibrated = cell != [0.0; 3];
    let size = |axis: usize| if calibrated { f64::from(cell[axis] as f32 / cell_voxels[axis] as f32) } else { 1.0 };
    header.spacing = calibrated.then(|| own.iter().rev().map(|&axis| size(axis)).collect());
    header.unit = calibrated.then(|| "angstrom".into());
    let (edges, first, mut origin) = (edges(record.get(CELL_ANGLES)), record.get::<3>(FIRST_VOXEL), record.get(ORIGIN));
    header.extras.origin_in_voxels = origin == [0.0; 3] && first != [0.0; 3];
    for (&axis, first) in own.iter().zip(first).filter(|_| header.extras.origin_in_voxels) {
        origin = minus(origin, times(edges[axis], -first * size(axis)));
    }
    header.placement = Some(Placement::along(origin, &own.iter().map(|&axis| edges[axis]).collect::<Vec<_>>()));
    file.body(HEADER_BYTES as u64 + extended as u64, record.big_endian).open(file.path, header, Format::Mrc, options)
}

pub(crate) fn layout(header: &Header) -> Result<Layout> {
    let (mut grid, (mode, dtype)) = (Grid::new(header)?, code_for(&MODES, header.dtype)?);
    grid.convert(header.unit.as_deref(), "Å");
    let stacked = grid.frames * grid.channels;
    let sides = [grid.sides[0], grid.sides[1], grid.sides[2] * stacked];
    ensure!(
        grid.frames.min(grid.channels) == 1 && sides.iter().all(|&side| i32::try_from(side).is_ok()),
        InvalidArgument,
        "MRC cannot hold both time points and channels, or an axis of 2³¹ voxels; write .nrrd or .tif"
    );
    let letters = grid.axes.as_str().chars().rev().filter_map(|letter| "XYZ".find(letter));
    let along = <[usize; 3]>::try_from(letters.collect::<Vec<_>>()).unwrap_or([0, 1, 2]);
    let by_xyz = [0, 1, 2].map(|axis| along.iter().position(|&other| other == axis).unwrap_or(axis));

    let [a, b, c] = by_xyz.map(|axis| grid.directions[axis]);
    let mut angles = [dot(b, c), dot(a, c), dot(a, b)].map(|cosine| cosine.acos().to_degrees());
    let turned = grid.placed && !alike(&edges(angles), &[a, b, c]);
    if turned || !grid.placed {
        angles = [90.0; 3];
    }
    // The edges form a triangular matrix, so the origin is solved for from z back to x.
    let (mut rest, mut first) = (grid.origin, [0.0; 3]);
    for (axis, edge) in edges(angles).into_iter().enumerate().rev() {
        let step = times(edge, grid.spacing[by_xyz[axis]]);
        first[by_xyz[axis]] = (rest[axis] / step[axis]).round();
        rest = minus(rest, times(step, first[by_xyz[axis]]));
    }
    let in_voxels = header.extras.origin_in_voxels && length(rest) < 1e-3 * grid.spacing[0];

    let mut head = vec![0; HEADER_BYTES];
    let mut cell_voxels = by_xyz.map(|axis| grid.sides[axis] as f64);
    if stacked > 1 {
        cell_voxels[2] = grid.sides[2] as f64;
    }
    let cell = [0, 1, 2].map(|axis| cell_voxels[axis] * grid.spacing[by_xyz[axis]]);
    let group = match (grid.rank, stacked) {
        (3, 1) => 1.0,
        (3, _) => STACK_OF_VOLUMES,
        _ => 0.0,
    };
    for (field, numbers) in [
        (SIDES, &sides.map(|side| side as f64)[..]),
        (MODE, &[mode.into()]),
        if in_voxels { (FIRST_VOXEL, &first) } else { (ORIGIN, &grid.origin) },
        (CELL_VOXELS, &cell_voxels),
        (CELL_LENGTHS, if header.spacing.is_some() { &cell } else { &[] }),
        (CELL_ANGLES, &angles),
        (AXES, &along.map(|axis| axis as f64 + 1.0)),
        (SPACE_GROUP, &[group]),
        (VERSION, &[20141.0]),
        // The format's way to say that the statistics are not known.
        (MIN_MAX_MEAN, &[0.0, -1.0, -2.0]),
        (RMS, &[-1.0]),
    ] {
        put(&mut head, field, numbers);
    }
    head[MAGIC_AT..][..6].copy_from_slice(if BIG_ENDIAN { b"MAP \x11\x11" } else { b"MAP DD" });
    let lost = [(turned, "orientation"), (grid.channels > 1, "channels, except as a stack")];
    Ok(Layout { head, order: grid.order("TC*"), dtype, lost: lost.iter().filter(|is| is.0).map(|is| is.1).collect() })
}

pub(in crate::formats) fn record_statistics(
    _path: &std::path::Path,
    _name: &std::path::Path,
    _header: &Header,
    _encoding: crate::formats::WriteOptions<'_>,
) -> Result<()> {
    Ok(())
}
