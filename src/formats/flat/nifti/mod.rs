//! NIfTI-1 and NIfTI-2, as one file or a pair, and Analyze 7.5.

mod affine;
mod extensions;
mod fields;
mod kept;
mod write;

use self::{
    affine::Affine,
    fields::{COLOURS, HEADER_BYTES, ONE, TWO, TYPES, UNITS, Version, seconds_in},
};
use super::{Start, binary::Record, find_beside};
use crate::{
    DType::U8,
    error::{Result, ensure, err},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        convert::Scale,
        format::stem,
        input::check_length,
        vector::{flip_xy, length},
    },
};

pub(crate) use write::layout;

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
        header.extras.frame_seconds = seconds_in(codes).filter(|_| dim[0] > 3.0).map(|seconds| seconds * pixdim[4]);
        if let Some(Affine { code, origin, steps }) = Affine::of(version, &record) {
            // The affine is what places the voxels, but pixdim has its lengths without their rounding.
            for (size, step) in spacing.iter_mut().zip(steps.map(length)).filter(|axis| axis.1.is_normal()) {
                *size = if (size.abs() / step - 1.0).abs() < 1e-4 { size.abs() } else { step };
            }
            header.placement = Some(Placement::along(flip_xy(origin), &steps.map(flip_xy)[..rank]));
            header.extras.nifti_space = Some(code as u8);
        }
    }
    header.spacing = Some(spacing.into_iter().rev().collect());

    let offset = record.one(version.offset) as u64;
    if !analyze {
        kept::gather(&mut header, version, &record);
        let end = if attached { offset } else { u64::MAX };
        extensions::read(&mut header, file, [version.bytes as u64, end], record.big_endian);
    }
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
