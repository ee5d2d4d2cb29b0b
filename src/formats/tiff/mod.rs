//! TIFF and BigTIFF stacks.
//!
//! The `tiff` crate is not used, because it decodes only whole strips, which may be larger than the
//! memory budget, and refuses or alters pixels that scientific files hold: packed 12-bit samples,
//! palette indices and white-is-zero values.

mod decode;
mod description;
mod directory;
mod metadata;
mod page;
mod stack;
mod write;

use std::path::{Path, PathBuf};

use self::{directory::TiffFile, stack::Stack};
use super::{Access, Format, Input, ReadOptions, input::check_length, names};
use crate::{error::Result, volume::RawVolume};

pub(super) use decode::{PackBits, unpack};
pub(super) use write::{check, create, page_rank, samples};

/// The TIFF files of a folder, in any order.
pub(super) fn open_folder(files: &[PathBuf], options: &ReadOptions) -> Result<Input> {
    Stack::of_slices(&names::sort(files, options.dataset.as_deref())?, options)
}

pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Input> {
    let mut stack = Stack::default();
    let first = stack.add(path, |number| format!("page {}", number + 1), "pages")?;
    let described = metadata::read(&first, stack.pages())?;

    // An ImageJ stack over 4 GB has one directory, and all its slices in a row behind the first.
    if let (Some(start), true) = (first.contiguous_start(), described.pages > stack.pages()) {
        let file = TiffFile::open(path)?;
        check_length(file.len(), start.saturating_add(described.header.bytes()?))?;
        let header = described.header;
        let source = Box::new(RawVolume::new(
            std::fs::File::open(path)?,
            path.display(),
            &header.shape,
            header.dtype,
            start,
            file.swapped(),
        ));
        return Ok(Input { header, format: Format::Tiff, access: Access::Any, source, companions: Vec::new() });
    }
    stack.into_input(described.header, Format::Tiff, options)
}
