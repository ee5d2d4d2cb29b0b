//! An output's format, and how it is written.

use std::path::{Path, PathBuf};

use super::{Format, Header, npy, slices, tiff};
use crate::{
    Sink, Source,
    error::{Result, err},
};

/// Each method that writes is given a `folder`, and puts the output in it under its own
/// [file name](Self::file_name), beside its [companions](Self::companions).
pub(crate) struct Target {
    pub format: Format,
    /// As the user gave it, which is what errors call it.
    pub name: PathBuf,
}

/// What an encoder may use.
pub(crate) struct Encoding<'a> {
    /// For all its buffers, on all its threads.
    pub buffer_bytes: u64,
    /// Told the share that is done. An error from it stops the work.
    pub tick: &'a mut dyn FnMut(f64) -> Result<()>,
}

impl Target {
    pub fn for_name(name: &Path) -> Result<Self> {
        let names_folder =
            name.to_string_lossy().ends_with(std::path::is_separator) || name.is_dir() || name.extension().is_none();
        let format = if names_folder { Some(Format::Slices) } else { Format::from_suffix(name) };
        let unknown = || {
            let shown = name.display();
            err!(
                InvalidArgument,
                "cannot tell a format from {shown}; end it in .tif or .npy, or in / for a folder of slices"
            )
        };
        Ok(Self { format: format.ok_or_else(unknown)?, name: name.into() })
    }

    pub fn file_name(&self) -> PathBuf {
        self.name.file_name().map_or("slices".into(), PathBuf::from)
    }

    /// The names of the files that go with it, such as the voxels of a detached header.
    pub fn companions(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    pub fn is_folder(&self) -> bool {
        self.format == Format::Slices
    }

    /// Whether a folder with these entries is an earlier output of this format, and nothing else.
    pub fn could_have_written(&self, entries: &[PathBuf]) -> bool {
        entries.iter().all(|path| path.file_name().is_some_and(slices::is_slice_name))
    }

    /// Refuses a volume that the format cannot hold, and warns of geometry that it cannot.
    pub fn check(&self, _header: &Header) -> Result<()> {
        Ok(())
    }

    /// Whether it is written by [`create`](Self::create), and not by [`encode`](Self::encode).
    pub fn in_place(&self) -> bool {
        true
    }

    /// Lays out a volume, ready to be written in any order. The sink buffers nothing, and the
    /// voxels that an earlier call's sink wrote are kept, which is what lets a run resume.
    pub fn create(&self, folder: &Path, header: &Header) -> Result<Box<dyn Sink>> {
        let (path, name) = (&folder.join(self.file_name()), &self.name);
        Ok(match self.format {
            Format::Npy => Box::new(npy::create(path, name, header)?),
            Format::Tiff => Box::new(tiff::create(path, name, header)?),
            Format::Slices => Box::new(slices::create(path, name, header)?),
        })
    }

    /// Writes a format that is compressed, from a source of which any region is cheap to read.
    pub fn encode(&self, _folder: &Path, _header: &Header, _source: &mut dyn Source, _: Encoding<'_>) -> Result<()> {
        Err(err!(InvalidArgument, "{} is written in place", self.format.name()))
    }
}
