//! ITK's MetaImage: .mha, and .mhd with its voxels beside it.

use std::path::Path;

use super::{
    Layout,
    body::{Body, Codec},
    layout::code_for,
    text::{Fields, Lines, invalid, join},
};
use crate::{
    DType,
    error::{Result, err},
    formats::{
        Format, Header, Input, Placement, ReadOptions,
        convert::{BIG_ENDIAN, Scale},
        geometry::Grid,
        units,
        vector::{UPRIGHT, vector},
    },
};

const TYPES: [(&str, DType); 12] = [
    ("MET_CHAR", DType::I8),
    ("MET_UCHAR", DType::U8),
    ("MET_SHORT", DType::I16),
    ("MET_USHORT", DType::U16),
    ("MET_INT", DType::I32),
    ("MET_UINT", DType::U32),
    ("MET_LONG", DType::I32),
    ("MET_ULONG", DType::U32),
    ("MET_LONG_LONG", DType::I64),
    ("MET_ULONG_LONG", DType::U64),
    ("MET_FLOAT", DType::F32),
    ("MET_DOUBLE", DType::F64),
];

/// It has no magic number, but every header has this key.
pub(crate) fn is_start(bytes: &[u8]) -> bool {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    text.windows(5).any(|word| word.eq_ignore_ascii_case(b"NDims"))
}

pub(crate) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let (mut lines, mut fields) = (Lines::open(path)?, Fields::default());
    while fields.get("ElementDataFile").is_none()
        && let Some(line) = lines.next()?
    {
        line.split_once(['=', ':']).into_iter().for_each(|(key, value)| fields.insert(key, value));
    }
    let flag = |keys: &str| match fields.get(keys).map(str::to_lowercase).as_deref() {
        None => Ok(None),
        Some("true" | "t" | "1") => Ok(Some(true)),
        Some("false" | "f" | "0") => Ok(Some(false)),
        Some(other) => Err(invalid(keys, other)),
    };
    let name = fields.need("ElementType")?.to_uppercase();
    let dtype = TYPES.iter().find(|known| known.0 == name.trim_end_matches("_ARRAY")).map(|known| known.1);
    let dtype = dtype.ok_or_else(|| err!(InvalidData, "its type `{name:.40}` is not supported; save it as numbers"))?;
    let header = describe(&fields, dtype)?;

    let codec = match (flag("BinaryData")?, flag("CompressedData")?) {
        (_, Some(true)) => Codec::Deflate,
        (Some(false), _) => Codec::Text(dtype),
        _ => Codec::None,
    };
    let header_bytes = fields.number::<i64>("HeaderSize")?.unwrap_or(0);
    let start = header_bytes.max(0) as u64;
    let files: Vec<_> = match fields.need("ElementDataFile")? {
        name if name.eq_ignore_ascii_case("local") => vec![(path.into(), start.max(lines.position()))],
        name => lines.data_files(path, name)?.into_iter().map(|file| (file, start)).collect(),
    };
    if let ([(file, start)], Ok(Some(claimed))) = (&files[..], fields.number::<u64>("CompressedDataSize")) {
        let held = file.metadata()?.len().saturating_sub(*start);
        if codec == Codec::Deflate && (1..held).contains(&claimed) {
            log::warn!(
                "CompressedDataSize is {claimed} of the {held} bytes there; all are read, where ITK stops short"
            );
        }
    }
    let body = Body {
        files,
        codec,
        skip: (header_bytes >= 0 || codec != Codec::None).then_some(0),
        big_endian: flag("BinaryDataByteOrderMSB|ElementByteOrderMSB")?.unwrap_or(false),
        scale: Scale::new(
            fields.number("ElementToIntensityFunctionSlope")?.unwrap_or(1.0),
            fields.number("ElementToIntensityFunctionOffset")?.unwrap_or(0.0),
        ),
        if_longer: None,
    };
    body.open(path, header, Format::MetaImage, options)
}

fn describe(fields: &Fields, dtype: DType) -> Result<Header> {
    let sides = fields.sides("NDims", "DimSize")?;
    let (count, rank) = (sides.len(), sides.len().min(3));
    let channels = fields.number("ElementNumberOfChannels")?.filter(|&channels| channels != 1);
    let axes = "XYZTC".chars().chain(std::iter::repeat('?')).zip(sides);
    let axes: Vec<_> = channels.map(|channels| ('S', channels)).into_iter().chain(axes).collect();
    let mut header = Header::labelled(axes.into_iter().rev(), dtype);

    let spacing = fields.numbers::<f64>("ElementSpacing|ElementSize", count)?;
    header.spacing = spacing.as_ref().map(|sizes| sizes[..rank].iter().rev().copied().collect());
    header.extras.frame_seconds = spacing.and_then(|sizes| sizes.get(3).copied());
    header.unit = fields.get("DistanceUnits").filter(|&unit| unit != "?").map(Into::into);
    let origin = fields.numbers::<f64>("Offset|Position|Origin", count)?;
    let matrix = fields.numbers::<f64>("TransformMatrix|Rotation|Orientation", count * count)?;
    if origin.is_some() || matrix.is_some() {
        let steps = matrix.map_or(UPRIGHT.into(), |matrix| matrix.chunks(count).map(vector).collect::<Vec<_>>());
        header.placement = Some(Placement::along(vector(&origin.unwrap_or_default()), &steps[..rank]));
    }
    Ok(header)
}

pub(crate) fn layout(header: &Header, data_file: Option<&str>) -> Result<Layout> {
    let (mut grid, (name, dtype)) = (Grid::new(header)?, code_for(&TYPES, header.dtype)?);
    let count = if grid.axes.as_str().contains('T') { 4 } else { grid.rank.max(1) };
    let lost = Vec::from_iter(grid.flatten(count.min(3)).then_some("place of a flat image in space"));
    let list = |[x, y, z]: [f64; 3], time: f64| join(&[x, y, z, time][..count], " ");

    let order = if BIG_ENDIAN { "True" } else { "False" };
    let mut text = format!("ObjectType = Image\nNDims = {count}\nBinaryData = True\n");
    text += &format!("BinaryDataByteOrderMSB = {order}\nCompressedData = False\n");
    if grid.placed {
        let rows = grid.directions.iter().map(|&along| list(along, 0.0)).chain([list([0.0; 3], 1.0)]);
        text += &format!("TransformMatrix = {}\nOffset = {}\n", join(rows.take(count), " "), list(grid.origin, 0.0));
    }
    text.extend(header.unit.iter().map(|unit| format!("DistanceUnits = {}\n", units::plain(unit))));
    if header.spacing.is_some() || header.extras.frame_seconds.is_some() {
        text += &format!("ElementSpacing = {}\n", list(grid.spacing, header.extras.frame_seconds.unwrap_or(1.0)));
    }
    text += &format!("DimSize = {}\n", list(grid.sides.map(|side| side as f64), grid.frames as f64));
    text.extend((grid.channels > 1).then(|| format!("ElementNumberOfChannels = {}\n", grid.channels)));
    text += &format!("ElementType = {name}\nElementDataFile = {}\n", data_file.unwrap_or("LOCAL"));
    Ok(Layout { head: text.into(), order: grid.order("T*C"), dtype, lost })
}
