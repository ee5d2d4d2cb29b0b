//! Volumes in files, read and written by region so that size never matters.

mod header;
mod npy;
mod slices;
mod target;
mod tiff;

use std::{fs::File, io::Read, path::Path};

pub(crate) use header::{Header, Placement};
pub(crate) use target::{Encoding, Target};

use crate::{
    Source,
    error::{Error, Result, ensure, err},
};

/// What the user says of an input, and what its reader may use.
#[derive(Clone, Debug)]
pub(crate) struct Opening {
    /// Which array, series or image, in a file that has several (`--dataset`).
    pub dataset: Option<String>,
    /// `SHAPE:TYPE`, for a file with no header (`--raw`).
    pub raw: Option<String>,
    /// For all the reader's caches and buffers, on all its threads.
    pub buffer_bytes: u64,
}

impl Default for Opening {
    fn default() -> Self {
        Self { dataset: None, raw: None, buffer_bytes: 64 << 20 }
    }
}

/// Which regions of an input are cheap to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Any,
    /// Whole slices. A part of one costs as much as all of it.
    Slices,
    /// Those that are long along the first axis, which is the fastest in the file.
    Transposed,
    /// Those that follow each other in C order. Going back starts the file again.
    InOrder,
    /// Whole chunks of this shape, on a grid that starts at the first voxel.
    Chunks(Vec<usize>),
}

pub(crate) struct Input {
    pub header: Header,
    pub format: Format,
    pub access: Access,
    pub source: Box<dyn Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Npy,
    Tiff,
    /// A folder with a TIFF for each slice.
    Slices,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Tiff => "tiff",
            Self::Slices => "tiff slices",
        }
    }

    fn from_suffix(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "npy" => Some(Self::Npy),
            "tif" | "tiff" | "btf" | "tf8" => Some(Self::Tiff),
            _ => None,
        }
    }
}

/// Opens a file, whatever its suffix, or a folder of slices. Sizes are checked against the file.
pub(crate) fn open(path: &Path, _opening: &Opening) -> Result<Input> {
    let unreadable = |cause| Error::file("read", path, cause);
    let metadata = path.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return slices::open(path);
    }
    ensure!(
        metadata.is_file(),
        InvalidData,
        "{} is a pipe or a device, which cannot be read by region; save it to a file",
        path.display()
    );
    let mut magic = Vec::new();
    File::open(path).and_then(|file| file.take(npy::MAGIC.len() as u64).read_to_end(&mut magic)).map_err(unreadable)?;
    match &magic[..] {
        [] => Err(err!(InvalidData, "the file is empty")),
        npy::MAGIC => npy::open(path),
        [b'I', b'I', ..] | [b'M', b'M', ..] => tiff::open(path),
        _ => Err(err!(InvalidData, "it is neither a TIFF nor a .npy file; convert it to one of those")),
    }
    .map_err(|error| error.about(path.display()))
}

/// Refuses a file that ends before `end`.
fn check_length(file_bytes: u64, end: u64) -> Result<()> {
    ensure!(
        end <= file_bytes,
        InvalidData,
        "it is truncated: it has {file_bytes} bytes, and its header calls for at least {end}; copy it again"
    );
    Ok(())
}
