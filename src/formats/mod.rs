//! Volumes in files, read and written by region so that size never matters.

mod npy;
mod slices;
mod tiff;

use std::{fs::File, io::Read, path::Path};

pub(crate) use slices::is_slice_name;

use crate::{
    DType, Sink, Source,
    error::{Error, Result, ensure, err},
    volume::{Axes, checked_len, show_shape},
};

/// What a file says of its volume.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// `None` if the file does not label its axes.
    pub axes: Option<Axes>,
    /// One for each spatial axis, slowest first.
    pub spacing: Option<Vec<f64>>,
    pub unit: Option<String>,
}

impl Header {
    pub fn bare(shape: Vec<usize>, dtype: DType) -> Self {
        Self { shape, dtype, axes: None, spacing: None, unit: None }
    }

    /// The size of the samples. Every reader calls this before it trusts a shape.
    pub fn bytes(&self) -> Result<u64> {
        let shape = show_shape(&self.shape);
        let len = checked_len(&self.shape)
            .ok_or_else(|| err!(InvalidData, "its header is damaged: it gives the absurd shape {shape}"))?;
        ensure!(len > 0, InvalidData, "it holds no samples: its shape is {shape}");
        Ok(len * self.dtype.bytes() as u64)
    }
}

/// Which regions of an input are cheap to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Any,
    /// Whole slices. A part of one costs as much as all of it.
    Slices,
    /// Those that are long along the first axis, which is the fastest in the file.
    Transposed,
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

    /// The format that an output's name asks for.
    pub fn for_output(path: &Path) -> Result<Self> {
        let names_folder =
            path.to_string_lossy().ends_with(std::path::is_separator) || path.is_dir() || path.extension().is_none();
        let format = if names_folder { Some(Self::Slices) } else { Self::from_suffix(path) };
        format.ok_or_else(|| {
            err!(
                InvalidArgument,
                "cannot tell a format from {}; end it in .tif or .npy, or in / for a folder of slices",
                path.display()
            )
        })
    }

    /// Lays out a volume at `path`, an empty file or folder, ready to be written in any order.
    /// `name` is what errors call it.
    pub fn create(self, path: &Path, name: &Path, header: &Header) -> Result<Box<dyn Sink>> {
        Ok(match self {
            Self::Npy => Box::new(npy::create(path, name, header)?),
            Self::Tiff => Box::new(tiff::create(path, name, header)?),
            Self::Slices => Box::new(slices::create(path, name, header)?),
        })
    }
}

/// Opens a file, whatever its suffix, or a folder of slices. Sizes are checked against the file.
pub(crate) fn open(path: &Path) -> Result<Input> {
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
