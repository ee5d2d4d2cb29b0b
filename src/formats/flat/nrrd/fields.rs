//! The values of a NRRD header's fields.

use crate::{
    DType,
    error::Result,
    formats::{
        flat::text::{Fields, invalid},
        vector::{Vector, flip_xy, vector},
    },
};

/// The first spelling is the one that is written.
pub const TYPES: [(&[&str], DType); 10] = [
    (&["int8", "signed char", "char"], DType::I8),
    (&["uint8", "uchar", "unsigned char"], DType::U8),
    (&["int16", "short", "short int", "signed short", "signed short int"], DType::I16),
    (&["uint16", "ushort", "unsigned short", "unsigned short int"], DType::U16),
    (&["int32", "int", "signed int"], DType::I32),
    (&["uint32", "uint", "unsigned int"], DType::U32),
    (&["int64", "longlong", "long long", "long long int", "signed long long", "signed long long int"], DType::I64),
    (&["uint64", "ulonglong", "unsigned long long", "unsigned long long int"], DType::U64),
    (&["float", "float32"], DType::F32),
    (&["double", "float64"], DType::F64),
];

/// Entries such as `(1, 0, 0)`, and `none`.
pub fn vectors(fields: &Fields, key: &str, count: usize) -> Result<Option<Vec<Option<Vec<f64>>>>> {
    let Some(value) = fields.get(key) else { return Ok(None) };
    let marked = value.to_lowercase().replace("none", "()");
    let parse = |entry: &str| match entry.trim().strip_prefix('(')? {
        "" => Some(None),
        parts => parts.split(',').map(|part| part.trim().parse().ok()).collect::<Option<Vec<f64>>>().map(Some),
    };
    let entries = marked.split_terminator(')').map(parse).collect::<Option<Vec<_>>>();
    entries.filter(|entries| entries.len() == count).map(Some).ok_or_else(|| invalid(key, value))
}

pub fn quoted<'a>(fields: &'a Fields, key: &str) -> Vec<&'a str> {
    fields.get(key).unwrap_or_default().split('"').skip(1).step_by(2).collect()
}

/// A vector of a space, whose name is in lower case, in the coordinates that outputs have.
pub fn to_lps(space: &str, parts: &[f64]) -> Vector {
    let [x, y, z] = vector(parts);
    match space.trim_end_matches("-time") {
        "right-anterior-superior" | "ras" | "rast" => flip_xy([x, y, z]),
        "left-anterior-superior" | "las" | "last" => [x, 0.0 - y, z],
        _ => [x, y, z],
    }
}
