//! Voxels with no header, which the user describes.

use std::path::Path;

use super::{Layout, Start, body::Body};
use crate::{
    error::{Result, ensure, err},
    formats::{Format, Header, Input, ReadOptions, format::is_packed},
};

/// `description` is `SHAPE:TYPE`, and then `:BYTES` if there is a header to pass over.
pub(crate) fn open(path: &Path, description: &str, options: &ReadOptions) -> Result<Input> {
    let invalid = || {
        err!(
            InvalidArgument,
            [raw],
            "`{description}` is not SHAPE:TYPE; write 100,512,512:u16, or u16be for big-endian"
        )
    };
    let lower = description.to_lowercase();
    let (shape, dtype, skip) = match lower.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [shape, dtype] => (shape, dtype, None),
        [shape, dtype, skip] => (shape, dtype, Some(skip.parse::<u64>().map_err(|_| invalid())?)),
        _ => return Err(invalid()),
    };
    let sides = shape.split([',', 'x', '×']).map(|side| side.trim().parse().ok().filter(|&side| side > 0));
    let name = dtype.strip_suffix("be").or(dtype.strip_suffix("le")).unwrap_or(dtype);
    let header = Header::bare(sides.collect::<Option<_>>().ok_or_else(invalid)?, name.parse()?);

    // Voxels can start with any bytes, so only the name can say that they are compressed.
    let file = if is_packed(path) { Start::read(path)? } else { Start::plain(path) };
    let (length, needed) = (path.metadata()?.len(), header.bytes().map_err(|_| invalid())?);
    let advice = "correct the description, or add :BYTES to it to skip a header";
    ensure!(
        file.is_compressed() || skip.is_some() || length == needed,
        InvalidArgument,
        [raw],
        "it has {length} bytes, and {description} makes {needed}; {advice}"
    );
    let if_longer = skip
        .is_none()
        .then(|| format!("it unpacks to more than the {needed} bytes that {description} makes; {advice}"));
    Body { if_longer, ..file.body(skip.unwrap_or(0), dtype.ends_with("be")) }.open(path, header, Format::Raw, options)
}

pub(crate) fn layout(header: &Header) -> Layout {
    Layout::plain(header, Vec::new())
}
