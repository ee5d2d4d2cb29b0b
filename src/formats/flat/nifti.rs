//! NIfTI-1 and NIfTI-2, as one file or a pair, and Analyze 7.5.

use super::{
    Layout, Start,
    binary::{Field, Record, put},
    find_beside,
    layout::code_for,
};
use crate::{
    DType::{self, F32, F64, I16, I32, I64, U8},
    error::{Result, ensure, err},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        convert::Scale,
        format::stem,
        geometry::Grid,
        input::check_length,
        units,
        vector::{Vector, cross, dot, flip_xy, length, minus, times, unit},
    },
};

/// The two versions have the same fields, in other places and widths.
struct Version {
    bytes: usize,
    magic_at: usize,
    /// A pair has `i` in place of the `+`.
    magic: &'static [u8],
    dim: Field,
    intent: Field,
    datatype_and_bits: Field,
    pixdim: Field,
    offset: Field,
    slope_and_intercept: Field,
    units: Field,
    qform_and_sform_codes: Field,
    quaternion_and_origin: Field,
    rows: Field,
}

const ONE: Version = Version {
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
};

const TWO: Version = Version {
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
};

const HEADER_BYTES: Field = (0, I32);
const TYPES: [(u16, DType); 10] = [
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
const COLOURS: [(u16, usize); 2] = [(128, 3), (2304, 4)];
/// Numbered from 1.
const UNITS: [&str; 3] = ["m", "mm", "µm"];
const SECONDS: u8 = 8;
const VECTOR_INTENT: f64 = 1007.0;

fn identify(bytes: &[u8]) -> Option<(&'static Version, Record<'_>)> {
    bytes.get(..4)?;
    let mut all = [&ONE, &TWO].into_iter().flat_map(|version| [false, true].map(|big| (version, big)));
    all.find_map(|(version, big_endian)| {
        let record = Record { bytes, big_endian };
        (record.one(HEADER_BYTES) == version.bytes as f64).then_some((version, record))
    })
}

pub(crate) fn is_start(bytes: &[u8]) -> bool {
    identify(bytes).is_some()
}

pub(crate) fn open(file: &Start<'_>, options: &ReadOptions) -> Result<Input> {
    let (version, record) = identify(&file.bytes).ok_or_else(|| err!(InvalidData, "it has no NIfTI header"))?;
    check_length(file.bytes.len() as u64, version.bytes as u64)?;
    let magic = &file.bytes[version.magic_at..][..4];
    let (attached, analyze) = (magic[..2] == *b"n+", !matches!(magic, [b'n', b'+' | b'i', b'1' | b'2', 0]));

    let (dim, code) = (record.get::<8>(version.dim), record.one(version.datatype_and_bits));
    ensure!((1.0..=7.0).contains(&dim[0]), InvalidData, "its header is damaged: it gives {} axes", dim[0]);
    let mut sides: Vec<usize> = dim[1..=dim[0] as usize].iter().map(|&side| side as usize).collect();
    // Analyze always has four axes, and may leave the last at zero.
    while sides.len() > if analyze { 3 } else { 5 } && sides.pop_if(|side| *side <= 1).is_some() {}
    let colours = COLOURS.iter().find(|known| f64::from(known.0) == code).map(|known| ('S', known.1));
    let dtype = TYPES.iter().find(|known| f64::from(known.0) == code).map(|known| known.1).or(colours.map(|_| U8));
    let dtype = dtype
        .ok_or_else(|| err!(InvalidData, "NIfTI type {code} is not supported; save it as integers or real numbers"))?;
    let rank = sides.len().min(3);
    let mut axes: Vec<_> = colours.into_iter().chain("XYZTC??".chars().zip(sides)).collect();
    // Channels are always the fifth axis, so their file has a fourth even if it has no time.
    axes.retain(|&axis| axis != ('T', 1) || dim[0] < 5.0);
    let mut header = Header::labelled(axes.into_iter().rev(), dtype);

    let pixdim = record.get::<5>(version.pixdim);
    let mut spacing: Vec<f64> = pixdim[1..=rank].into();
    if !analyze {
        let codes = record.one(version.units) as u8;
        header.unit = UNITS.get(usize::from(codes & 7).wrapping_sub(1)).map(|&unit| unit.into());
        let seconds = [1.0, 1.0, 1e-3, 1e-6].get(usize::from(codes >> 3 & 7));
        header.extras.frame_seconds = seconds.filter(|_| dim[0] > 3.0).map(|seconds| seconds * pixdim[4]);
        if let Some((space, origin, steps)) = affine(version, &record, pixdim) {
            // The affine is what places the voxels, but pixdim has its lengths without their rounding.
            for (size, step) in spacing.iter_mut().zip(steps.map(length)).filter(|axis| axis.1.is_normal()) {
                *size = if (size.abs() / step - 1.0).abs() < 1e-4 { size.abs() } else { step };
            }
            header.placement = Some(Placement::along(flip_xy(origin), &steps.map(flip_xy)[..rank]));
            header.extras.nifti_space = Some(space as u8);
        }
    }
    header.spacing = Some(spacing.into_iter().rev().collect());

    let offset = record.one(version.offset) as u64;
    let mut body = if attached {
        file.body(offset.max(version.bytes as u64 + 4 * u64::from(offset < version.bytes as u64)), record.big_endian)
    } else {
        let find = |suffix| find_beside(file.path, &format!("{}.{suffix}", stem(file.path)));
        match find("img") {
            Ok(path) => Start::plain(&path).body(offset, record.big_endian),
            Err(error) => Start::read(&find("img.gz").map_err(|_| error)?)?.body(offset, record.big_endian),
        }
    };
    let [slope, intercept] = record.get(version.slope_and_intercept);
    body.scale = if colours.is_none() { Scale::new(slope, intercept) } else { Scale::NONE };
    body.open(file.path, header, Format::Nifti, options)
}

/// The number of the space, the origin and the step along each axis: the sform's, or else the qform's.
fn affine(version: &Version, record: &Record<'_>, pixdim: [f64; 5]) -> Option<(f64, Vector, [Vector; 3])> {
    let [qform, sform] = record.get(version.qform_and_sform_codes);
    let rows = record.get::<12>(version.rows);
    let column = |index: usize| [0, 4, 8].map(|row| rows[row + index]);
    if sform > 0.0 && (qform <= 0.0 || length(column(0)).is_normal()) {
        return Some((sform, column(3), [0, 1, 2].map(column)));
    }
    let [b, c, d, x, y, z] = record.get(version.quaternion_and_origin);
    // Below f32's precision the root would magnify rounding into a tilt.
    let a = Some(1.0 - dot([b, c, d], [b, c, d])).filter(|&square| square > 3e-7).map_or(0.0, f64::sqrt);
    let columns = [
        [a * a + b * b - c * c - d * d, 2.0 * (b * c + a * d), 2.0 * (b * d - a * c)],
        [2.0 * (b * c - a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d + a * b)],
        times([2.0 * (b * d + a * c), 2.0 * (c * d - a * b), a * a + d * d - b * b - c * c], 1f64.copysign(pixdim[0])),
    ];
    let steps = [0, 1, 2].map(|axis| times(unit(columns[axis]), pixdim[axis + 1].abs()));
    (qform > 0.0).then_some((qform, [x, y, z], steps))
}

/// The last three parts of the quaternion that turns x and y onto these, once they are made square.
fn quaternion(x: Vector, y: Vector) -> Vector {
    let y = unit(minus(y, times(x, dot(x, y))));
    let z = cross(x, y);
    // Each row is the quaternion times four times one of its parts. The largest is the most exact.
    let rows = [
        [1.0 + x[0] + y[1] + z[2], y[2] - z[1], z[0] - x[2], x[1] - y[0]],
        [y[2] - z[1], 1.0 + x[0] - y[1] - z[2], x[1] + y[0], z[0] + x[2]],
        [z[0] - x[2], x[1] + y[0], 1.0 - x[0] + y[1] - z[2], y[2] + z[1]],
        [x[1] - y[0], z[0] + x[2], y[2] + z[1], 1.0 - x[0] - y[1] + z[2]],
    ];
    let best = (0..4).max_by(|&i, &j| rows[i][i].total_cmp(&rows[j][j])).unwrap_or(0);
    let [a, b, c, d] = rows[best];
    times([b, c, d], 0.5f64.copysign(a) / rows[best][best].sqrt())
}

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
    let mut head = vec![0; version.bytes + if pair { 0 } else { 4 }];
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
    Ok(Layout { head, order, dtype, lost: Vec::new() })
}
