//! Where an MRC header has its fields, and what their values mean.

use crate::{
    DType::{self, F32, I32},
    formats::{
        flat::binary::{Field, Record, text_in},
        vector::{UPRIGHT, Vector},
    },
};

pub const HEADER_BYTES: usize = 1024;
// These go by column, row and section.
pub const SIDES: Field = (0, I32);
pub const FIRST_VOXEL: Field = (16, I32);
pub const AXES: Field = (64, I32);
// These go by x, y and z.
pub const CELL_VOXELS: Field = (28, I32);
pub const CELL_LENGTHS: Field = (40, F32);
pub const CELL_ANGLES: Field = (52, F32);
pub const ORIGIN: Field = (196, F32);

pub const MODE: Field = (12, I32);
pub const MIN_MAX_MEAN: Field = (76, F32);
pub const SPACE_GROUP: Field = (88, I32);
pub const EXTENDED_BYTES: Field = (92, I32);
pub const EXTENDED_TYPE_AT: usize = 104;
pub const VERSION: Field = (108, I32);
pub const IMOD_STAMP_AND_FLAGS: Field = (152, I32);
pub const MAGIC_AT: usize = 208;
pub const RMS: Field = (216, F32);
pub const LABEL_COUNT: Field = (220, I32);
pub const LABELS_AT: usize = 224;
pub const LABEL_BYTES: usize = 80;
pub const MAX_LABELS: usize = 10;

pub const IMOD_STAMP: f64 = 1_146_047_817.0;
// Among IMOD's flags.
pub const SIGNED_BYTES: u32 = 1;
pub const FOUR_BITS_IN_BYTES: u32 = 16;
pub const STACK_OF_VOLUMES: f64 = 401.0;
pub const MODES: [(u8, DType); 5] = [(0, DType::I8), (1, DType::I16), (2, F32), (6, DType::U16), (12, DType::F16)];

/// The directions of a cell's edges: the first along x, and the second in the plane of x and y.
pub fn edges(degrees: Vector) -> [Vector; 3] {
    let cosine = |degrees: f64| if (degrees - 90.0).abs() < 1e-4 { 0.0 } else { degrees.to_radians().cos() };
    let ([alpha, beta, gamma], sine) = (degrees.map(cosine), degrees[2].to_radians().sin());
    let y = (alpha - beta * gamma) / sine;
    let z = (1.0 - beta * beta - y * y).sqrt();
    // Many writers leave the angles at zero.
    if z > 0.01 && sine > 0.01 { [UPRIGHT[0], [gamma, sine, 0.0], [beta, y, z]] } else { UPRIGHT }
}

/// `None` unless IMOD wrote the file.
pub fn imod_flags(record: &Record<'_>) -> Option<u32> {
    let [stamp, flags] = record.get(IMOD_STAMP_AND_FLAGS);
    (stamp == IMOD_STAMP).then_some(flags as i32 as u32)
}

/// Those that are in use and say something.
pub fn labels(record: &Record<'_>) -> Vec<String> {
    let all = record.bytes[LABELS_AT..HEADER_BYTES].chunks(LABEL_BYTES).take(record.one(LABEL_COUNT) as usize);
    all.map(text_in).filter(|label| !label.trim().is_empty()).collect()
}
