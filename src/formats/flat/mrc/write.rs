//! The header of an MRC2014 output.

use std::{io::Write, path::Path};

use super::{
    fields::{
        AXES, CELL_ANGLES, CELL_LENGTHS, CELL_VOXELS, FIRST_VOXEL, HEADER_BYTES, MAGIC_AT, MIN_MAX_MEAN, MODE, MODES,
        ORIGIN, RMS, SIDES, SPACE_GROUP, STACK_OF_VOLUMES, VERSION, edges,
    },
    kept, labels,
};
use crate::{
    DType,
    error::{Error, Result, ensure},
    formats::{
        Header, WriteOptions,
        convert::BIG_ENDIAN,
        disk,
        flat::{
            Layout,
            binary::{Record, put},
            layout::code_for,
            statistics::Statistics,
        },
        geometry::Grid,
        vector::{alike, dot, length, minus, times},
    },
    volume::{RawVolume, permute},
};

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
    let (labels, mut lost) = kept::restore(&mut head, header, dtype);
    lost.extend(labels::write(&mut head[..HEADER_BYTES], labels, header.extras.provenance.as_ref()));
    lost.extend(turned.then_some("orientation"));
    lost.extend((grid.channels > 1).then_some("channels, except as a stack"));
    Ok(Layout { head, order: grid.order("TC*"), dtype, lost, put_statistics: Some(put_statistics) })
}

/// Without a finite sample, they stay marked as not known.
fn put_statistics(head: &mut [u8], statistics: &Statistics) {
    if statistics.count > 0 {
        put(head, MIN_MAX_MEAN, &[statistics.least, statistics.most, statistics.mean()]);
        if !overflows_half_floats(head, statistics) {
            put(head, RMS, &[statistics.deviation()]);
        }
    }
}

/// `mrcfile-validate` adds up half floats in their own type, and where that overflows it rejects the true deviation.
fn overflows_half_floats(head: &[u8], statistics: &Statistics) -> bool {
    let mode = Record { bytes: head, big_endian: BIG_ENDIAN }.one(MODE);
    let largest_sum = statistics.count as f64 * statistics.mean().abs().max(statistics.deviation().powi(2));
    MODES.contains(&(mode as u8, DType::F16)) && largest_sum > DType::F16.limits()[1]
}

/// Reads the voxels of a finished file, and puts their statistics in its header. `name` is what errors call it.
pub(crate) fn record_statistics(path: &Path, name: &Path, header: &Header, encoding: WriteOptions<'_>) -> Result<()> {
    let Layout { mut head, order, dtype, .. } = layout(header)?;
    let open = || disk::open_kept(path).map_err(|cause| Error::file("write", name, cause));
    let shape = permute(&header.shape, &order);
    let mut voxels = RawVolume::new(open()?, name.display(), &shape, dtype, head.len() as u64, false);
    put_statistics(&mut head, &Statistics::of(&mut voxels, encoding.buffer_bytes, encoding.tick)?);
    open()?.write_all(&head[..HEADER_BYTES]).map_err(|cause| Error::file("write", name, cause))
}
