//! Where a NIfTI header has its fields, and what their values mean.

use crate::{
    DType::{self, F32, F64, I16, I32, I64, U8},
    formats::flat::binary::Field,
};

/// The two versions have the same fields, in other places and widths.
pub struct Version {
    pub bytes: usize,
    pub magic_at: usize,
    /// A pair has `i` in place of the `+`.
    pub magic: &'static [u8],
    pub dim: Field,
    pub intent: Field,
    pub datatype_and_bits: Field,
    pub pixdim: Field,
    pub offset: Field,
    pub slope_and_intercept: Field,
    pub units: Field,
    pub qform_and_sform_codes: Field,
    pub quaternion_and_origin: Field,
    pub rows: Field,
    pub dim_info: Field,
    pub intent_parameters: Field,
    /// The first slice that was timed, the last, and the code of their order.
    pub slices: [Field; 3],
    pub slice_duration_and_time_offset: Field,
    pub display_most_and_least: Field,
    /// Where each of [`TEXTS`] starts.
    pub texts_at: [usize; 3],
}

pub const ONE: Version = Version {
    bytes: 348,
    magic_at: 344,
    magic: b"n+1\0",
    dim: (40, I16),
    intent: (68, I16),
    datatype_and_bits: (70, I16),
    pixdim: (76, F32),
    offset: (108, F32),
    slope_and_intercept: (112, F32),
    units: (123, U8),
    qform_and_sform_codes: (252, I16),
    quaternion_and_origin: (256, F32),
    rows: (280, F32),
    dim_info: (39, U8),
    intent_parameters: (56, F32),
    slices: [(74, I16), (120, I16), (122, U8)],
    slice_duration_and_time_offset: (132, F32),
    display_most_and_least: (124, F32),
    texts_at: [148, 228, 328],
};

pub const TWO: Version = Version {
    bytes: 540,
    magic_at: 4,
    magic: b"n+2\0\r\n\x1a\n",
    dim: (16, I64),
    intent: (504, I32),
    datatype_and_bits: (12, I16),
    pixdim: (104, F64),
    offset: (168, I64),
    slope_and_intercept: (176, F64),
    units: (500, I32),
    qform_and_sform_codes: (344, I32),
    quaternion_and_origin: (352, F64),
    rows: (400, F64),
    dim_info: (524, U8),
    intent_parameters: (80, F64),
    slices: [(224, I64), (232, I64), (496, I32)],
    slice_duration_and_time_offset: (208, F64),
    display_most_and_least: (192, F64),
    texts_at: [240, 320, 508],
};

pub const HEADER_BYTES: Field = (0, I32);
/// The fields of text, with their sizes.
pub const TEXTS: [(&str, usize); 3] = [("descrip", 80), ("aux_file", 24), ("intent_name", 16)];
pub const TYPES: [(u16, DType); 10] = [
    (2, U8),
    (4, I16),
    (8, I32),
    (16, F32),
    (64, F64),
    (256, DType::I8),
    (512, DType::U16),
    (768, DType::U32),
    (1024, I64),
    (1280, DType::U64),
];
/// The types that are several bytes of colour.
pub const COLOURS: [(u16, usize); 2] = [(128, 3), (2304, 4)];
/// Numbered from 1.
pub const UNITS: [&str; 3] = ["m", "mm", "µm"];
pub const SECONDS: u8 = 8;
pub const VECTOR_INTENT: f64 = 1007.0;

/// The seconds in the unit of the fourth axis, from the field of units. `None` if that axis is no time.
pub fn seconds_in(units: u8) -> Option<f64> {
    [1.0, 1.0, 1e-3, 1e-6].get(usize::from(units >> 3 & 7)).copied()
}
