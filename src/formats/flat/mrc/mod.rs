//! MRC2014 and its predecessors, from electron microscopy and crystallography.

mod fields;
mod kept;
mod labels;
mod nibbles;
mod sample_type;
mod write;

use self::{
    fields::{
        AXES, CELL_ANGLES, CELL_LENGTHS, CELL_VOXELS, EXTENDED_BYTES, FIRST_VOXEL, HEADER_BYTES, MAGIC_AT, ORIGIN,
        SIDES, SPACE_GROUP, STACK_OF_VOLUMES, edges,
    },
    sample_type::{Packing, SampleType},
};
use super::{
    Start,
    binary::{Field, Record},
};
use crate::{
    DType,
    error::{Result, advise, ensure},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        format::suffix,
        input::check_length,
        vector::{minus, times},
    },
};

pub(crate) use write::{layout, record_statistics};

const CREATOR: Field = (96, DType::I16);
const PRIISM: f64 = -16224.0;

pub(crate) fn is_start(bytes: &[u8]) -> bool {
    bytes.get(MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"MAP ") || rest.starts_with(b"MAP\0"))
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

    let (mut sides, extended) = (record.get::<3>(SIDES).map(|side| side as usize), record.one(EXTENDED_BYTES));
    ensure!(extended >= 0.0, InvalidData, "its header is damaged: its extended header claims {extended} bytes");
    let offset = HEADER_BYTES as u64 + extended as u64;
    let SampleType { dtype, packing } = SampleType::of(file, &record, offset)?;
    if record.one(CREATOR) == PRIISM {
        advise!(
            Warn,
            [axes],
            "this is a Priism or DeltaVision file, whose wavelengths and time points are read as slices, and whose \
             lengths may be in µm; convert it to OME-TIFF with Bio-Formats' `bfconvert`"
        );
    }
    let along = record.get::<3>(AXES).map(|axis| (axis as usize).wrapping_sub(1));
    let along = if (0..3).all(|axis| along.contains(&axis)) { along } else { [0, 1, 2] };

    let (mut cell_voxels, mut cell, group) =
        (record.get::<3>(CELL_VOXELS), record.get::<3>(CELL_LENGTHS), record.one(SPACE_GROUP));
    if packing == Packing::NibblesAsBytes {
        if cell_voxels[0] == sides[0] as f64 {
            (cell_voxels[0], cell[0]) = (2.0 * cell_voxels[0], 2.0 * cell[0]);
        }
        sides[0] = sides[0].saturating_mul(2);
    }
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
    let colours = (packing == Packing::Colours).then_some(('C', 3));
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
    kept::gather(&mut header, file, &record, [cell_voxels, cell]);
    let open = |header| file.body(offset, record.big_endian).open(file.path, header, Format::Mrc, options);
    match packing {
        Packing::Nibbles | Packing::NibblesAsBytes => nibbles::open(header, open),
        Packing::Plain | Packing::Colours => open(header),
    }
}
