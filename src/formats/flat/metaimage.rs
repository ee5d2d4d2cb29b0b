//! ITK's MetaImage: .mha, and .mhd with its voxels beside it.

use std::path::Path;

use super::{
    Layout,
    body::{Body, Codec},
    layout::code_for,
    notes::{Notes, in_pieces},
    text::{Fields, Lines, invalid, join, plain},
};
use crate::{
    DType,
    error::{Result, err},
    formats::{
        Format, Header, Input, Placement, Provenance, ReadOptions,
        convert::{BIG_ENDIAN, Scale},
        geometry::Grid,
        header::OwnFields,
        own_fields::listed,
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

/// An output has its own of these, or they are about the input's samples. In lower case.
const REPLACED: &str = "objecttype ndims dimsize binarydata binarydatabyteordermsb elementbyteordermsb compresseddata \
    compresseddatasize compressionlevel headersize transformmatrix rotation orientation offset position origin \
    distanceunits elementspacing elementnumberofchannels elementtype elementdatafile elementmin elementmax \
    elementnbits elementtointensityfunctionslope elementtointensityfunctionoffset";
/// These have an entry for each axis. ITK writes the first two into every header.
const OF_THE_AXES: [&str; 4] = ["anatomicalorientation", "centerofrotation", "elementsize", "sequenceid"];
/// Older versions of ITK cannot read a header with a value of 500 bytes.
const MAX_VALUE_BYTES: usize = 480;

/// It has no magic number, but every header has this key.
pub(crate) fn is_start(bytes: &[u8]) -> bool {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    text.windows(5).any(|word| word.eq_ignore_ascii_case(b"NDims"))
}

pub(crate) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let (mut lines, mut fields, mut notes) = (Lines::open(path)?, Fields::default(), Vec::new());
    while fields.get("ElementDataFile").is_none()
        && let Some(line) = lines.next()?
    {
        if let Some((key, value)) = line.split_once(['=', ':']) {
            fields.insert(key, value);
            notes.push((key.trim().into(), value.trim().into()));
        }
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
    let mut header = describe(&fields, dtype)?;
    gather(&mut header, &fields, notes);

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

/// The key of one piece of the record of a run.
fn provenance_key(index: usize) -> String {
    if index == 0 { Provenance::KEY.into() } else { format!("{}_{}", Provenance::KEY, index + 1) }
}

/// Sets the header's own fields and its provenance.
fn gather(header: &mut Header, fields: &Fields, mut notes: Vec<(String, String)>) {
    let line: String = (0..).map_while(|index| fields.get(&provenance_key(index))).collect();
    header.extras.provenance = Provenance::from_line(&line);
    let has_spacing = fields.get("ElementSpacing").is_some();
    notes.retain(|(key, value)| {
        let key = plain(key);
        !value.is_empty() && !REPLACED.split(' ').any(|known| known == key) && (has_spacing || key != "elementsize")
    });
    let notes = Notes::select(notes, header);
    let keys = notes.0.iter().map(|note| &note.0).filter(|key| !OF_THE_AXES[..2].contains(&plain(key).as_str()));
    let names = listed("MetaImage fields", keys).into_iter().collect();
    OwnFields::set(header, Format::MetaImage, names, &(fields.get("NDims"), notes));
}

/// The input's fields that hold for an output with `count` dimensions, and whether others that say something do not.
fn kept(header: &Header, count: usize) -> (Notes, bool) {
    let own = OwnFields::of::<(String, Notes)>(header, Format::MetaImage);
    let Some((own, (own_count, notes))) = own else { return Default::default() };
    let (of_axes, others) = notes.0.into_iter().partition(|note| OF_THE_AXES.contains(&plain(&note.0).as_str()));
    let mut notes = Notes(others);
    let has_lost = notes.retain_for(own, header);
    if own.has_axes_of(header) && own_count == count.to_string() {
        notes.0.splice(..0, of_axes);
    }
    (notes, has_lost)
}

pub(crate) fn layout(header: &Header, data_file: Option<&str>) -> Result<Layout> {
    let (mut grid, (name, dtype)) = (Grid::new(header)?, code_for(&TYPES, header.dtype)?);
    let count = if grid.axes.as_str().contains('T') { 4 } else { grid.rank.max(1) };
    let mut lost = Vec::from_iter(grid.flatten(count.min(3)).then_some("place of a flat image in space"));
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
    let (notes, has_lost) = kept(header, count);
    lost.extend(has_lost.then_some("fields that describe the input's own grid"));
    let record = header.extras.provenance.iter().flat_map(|made| in_pieces(&made.to_line(), MAX_VALUE_BYTES));
    let record = record.enumerate().map(|(index, piece)| (provenance_key(index), piece));
    text.extend(notes.0.into_iter().chain(record).map(|(key, value)| format!("{key} = {value}\n")));
    text += &format!("ElementType = {name}\nElementDataFile = {}\n", data_file.unwrap_or("LOCAL"));
    Ok(Layout { order: grid.order("T*C"), dtype, lost, ..Layout::plain(header, text.into()) })
}
