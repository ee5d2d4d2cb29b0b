//! An output's format, and how it is written.

use std::path::{Path, PathBuf};

use super::{
    Format, Header,
    encoding::WriteOptions,
    flat::{Layout, metaimage, mrc, nifti, npy, nrrd, raw},
    format::{is_packed, output_file_name, stem, suffix},
    geometry::Grid,
    hdf5, png, slices, tiff,
    zarr::{self, write::StoreName},
};
use crate::{
    DType, Sink, Source,
    error::{Error, Result, ensure, err},
};

/// Each method that writes is given a `folder`, and puts the output in it under its own
/// [file name](Self::file_name), beside its [companions](Self::companions).
#[derive(Clone)]
pub(crate) struct Target {
    pub format: Format,
    /// As the user gave it, which is what errors call it.
    pub name: PathBuf,
}

impl Target {
    pub fn for_name(name: &Path) -> Result<Self> {
        let names_folder =
            name.to_string_lossy().ends_with(std::path::is_separator) || name.is_dir() || name.extension().is_none();
        let shown = name.display();
        let format = match Format::from_suffix(name) {
            Some(Format::Png) if names_folder => Format::PngSlices,
            Some(store @ (Format::Zarr | Format::OmeZarr)) if !is_packed(name) => store,
            _ if names_folder => Format::Slices,
            Some(Format::Dicom) => {
                return Err(err!(InvalidArgument, "DICOM is only read; end {shown} in .nii.gz or .nrrd"));
            }
            Some(format) => format,
            None => {
                return Err(err!(
                    InvalidArgument,
                    "cannot tell a format from {shown}; end it in .tif or .npy, in .nii.gz, .nrrd, .mha, .mrc, .h5, .nxs, \
                     .zarr, .ome.zarr, .png or .raw, or in / for a folder of slices"
                ));
            }
        };
        let target = Self { format, name: name.into() };
        let gzips = matches!(format, Format::Npy | Format::Mrc | Format::Raw) || suffix(name) == "nii";
        ensure!(
            !target.is_packed() || (gzips && name.extension().is_some_and(|last| last.eq_ignore_ascii_case("gz"))),
            InvalidArgument,
            "{shown} cannot be compressed; only .nii, .mrc, .npy and .raw can, with .gz"
        );
        Ok(target)
    }

    fn is_packed(&self) -> bool {
        !matches!(self.format, Format::Slices | Format::PngSlices) && is_packed(&self.name)
    }

    pub fn is_store(&self) -> bool {
        matches!(self.format, Format::Zarr | Format::OmeZarr)
    }

    fn is_ome(&self) -> bool {
        self.format == Format::Tiff && suffix(stem(&self.name).as_ref()) == "ome"
    }

    /// The names of the header and the voxels, if they are two files.
    fn pair(&self) -> Option<[PathBuf; 2]> {
        let own = self.file_name();
        // Readers look for the other half in the same letter case.
        let upper = own.extension()?.as_encoded_bytes().iter().all(u8::is_ascii_uppercase);
        let other = |suffix: &str| own.with_extension(if upper { suffix.to_uppercase() } else { suffix.into() });
        match (self.format, suffix(&own).as_str()) {
            (Format::Nrrd, "nhdr") | (Format::MetaImage, "mhd") => Some([own.clone(), other("raw")]),
            (Format::Nifti, "hdr") => Some([own.clone(), other("img")]),
            (Format::Nifti, "img") => Some([other("hdr"), own.clone()]),
            _ => None,
        }
    }

    pub fn file_name(&self) -> PathBuf {
        output_file_name(&self.name)
    }

    /// The output as a Zarr store, which it must be.
    pub fn as_store(&self) -> StoreName<'_> {
        StoreName { name: &self.name, is_ome: self.format == Format::OmeZarr }
    }

    /// The names of the files that go with it, such as the voxels of a detached header.
    pub fn companions(&self) -> Vec<PathBuf> {
        self.pair().into_iter().flatten().filter(|name| *name != self.file_name()).collect()
    }

    pub fn is_folder(&self) -> bool {
        self.is_store() || matches!(self.format, Format::Slices | Format::PngSlices)
    }

    /// Whether a folder with these entries is an earlier output of this format, and nothing else.
    pub fn could_have_written(&self, entries: &[PathBuf]) -> bool {
        if self.is_store() {
            return zarr::could_have_written(entries);
        }
        let suffix = if self.format == Format::PngSlices { "png" } else { "tif" };
        entries.iter().all(|path| path.file_name().is_some_and(|name| slices::is_slice_name(name, suffix)))
    }

    /// Refuses a volume that the format cannot hold, and warns of geometry that it cannot.
    pub fn check(&self, header: &Header) -> Result<()> {
        let lost = self.losses(header).map_err(|error| error.about(self.name.display()))?;
        if !lost.is_empty() {
            log::warn!(
                "{} cannot hold the {}; .nrrd and .nii hold the most",
                self.name.display(),
                lost.join(" or the ")
            );
        }
        Ok(())
    }

    fn losses(&self, header: &Header) -> Result<Vec<&'static str>> {
        let grid = Grid::new(header)?;
        let geometry = [
            (!grid.is_upright(), "orientation"),
            (grid.origin != [0.0; 3], "origin"),
            (header.spacing.is_some(), "spacing"),
        ];
        let of_first = |count| geometry.iter().take(count).filter(|has| has.0).map(|has| has.1).collect();
        match self.format {
            Format::Tiff => tiff::check(header, self.is_ome()).map(|()| of_first(1)),
            Format::Slices => tiff::check(&slices::slice_header(header)?, false).map(|()| of_first(1)),
            Format::Png | Format::PngSlices => png::form(header, self.is_folder()).map(|_| of_first(3)),
            Format::Npy | Format::Raw => Ok(of_first(3)),
            Format::Hdf5 | Format::Nexus | Format::Zarr => Ok(Vec::new()),
            Format::OmeZarr => zarr::check(header).map(|()| Vec::new()),
            _ => {
                let Layout { dtype, lost, .. } = self.layout(header)?;
                if dtype != header.dtype {
                    log::info!(
                        "{} cannot hold {}, so it gets the same values as {dtype}",
                        self.name.display(),
                        header.dtype
                    );
                }
                Ok(lost)
            }
        }
    }

    /// The type that a volume is stored as: its own, or a wider one where the format lacks that.
    pub fn stored_dtype(&self, header: &Header) -> Result<DType> {
        match self.format {
            Format::Nrrd | Format::MetaImage | Format::Mrc | Format::Nifti => Ok(self.layout(header)?.dtype),
            _ => Ok(header.dtype),
        }
    }

    /// The name of a detached header's voxels, as a line of that header gives it.
    fn data_file(&self) -> Result<Option<String>> {
        let Some([_, voxels]) = self.pair() else { return Ok(None) };
        let Some(name) = voxels.to_str().filter(|name| !name.contains(char::is_control)) else {
            return Err(err!(
                InvalidArgument,
                "its header must name {voxels:?} in a line of text, which cannot hold a line break, a control \
                 character or bytes that are not UTF-8; choose another name"
            ));
        };
        // Readers trim the name, and take one that starts with LIST for a list of names.
        let is_misread = name.to_uppercase().starts_with("LIST") || name.starts_with(char::is_whitespace);
        Ok(Some(if is_misread { format!("./{name}") } else { name.into() }))
    }

    fn layout(&self, header: &Header) -> Result<Layout> {
        match self.format {
            Format::Npy => Ok(npy::layout(header)),
            Format::Raw => Ok(raw::layout(header)),
            Format::Nrrd => nrrd::layout(header, self.data_file()?.as_deref()),
            Format::MetaImage => metaimage::layout(header, self.data_file()?.as_deref()),
            Format::Mrc => mrc::layout(header),
            Format::Nifti => nifti::layout(header, self.pair().is_some()),
            other => Err(err!(InvalidArgument, "{} is not written this way", other.name())),
        }
    }

    /// Whether it is written by [`create`](Self::create), and not by [`encode`](Self::encode).
    pub fn in_place(&self) -> bool {
        !self.is_packed() && !self.is_store() && !matches!(self.format, Format::Png | Format::PngSlices)
    }

    /// Lays out a volume, ready to be written in any order. The sink buffers nothing, and the
    /// voxels that an earlier call's sink wrote are kept, which is what lets a run resume.
    pub fn create(&self, folder: &Path, header: &Header) -> Result<Box<dyn Sink>> {
        let (path, name) = (&folder.join(self.file_name()), &self.name);
        Ok(match (self.format, self.pair()) {
            (Format::Tiff, _) => Box::new(tiff::create(path, name, header, self.is_ome())?),
            (Format::Slices, _) => Box::new(slices::create(path, name, header)?),
            (Format::Hdf5 | Format::Nexus, _) => {
                Box::new(hdf5::create(path, name, header, self.format == Format::Nexus)?)
            }
            (_, None) => self.layout(header)?.create(path, None, name, header)?,
            (_, Some([head, voxels])) => {
                self.layout(header)?.create(&folder.join(head), Some(&folder.join(voxels)), name, header)?
            }
        })
    }

    /// Fills in what a header says of the voxels, once the sink from [`create`](Self::create) has written them all.
    pub fn complete(&self, folder: &Path, header: &Header, encoding: WriteOptions<'_>) -> Result<()> {
        match self.format {
            Format::Mrc => mrc::record_statistics(&folder.join(self.file_name()), &self.name, header, encoding),
            _ => Ok(()),
        }
    }

    /// Writes a format that is compressed, from a source of which any region is cheap to read.
    pub fn encode(
        &self,
        folder: &Path,
        header: &Header,
        source: &mut dyn Source,
        encoding: WriteOptions<'_>,
    ) -> Result<()> {
        let (path, name) = (folder.join(self.file_name()), &self.name);
        match self.format {
            Format::Zarr | Format::OmeZarr => zarr::encode(self.as_store(), folder, header, source, encoding),
            Format::Png => png::encode(&[path], false, name, header, source, encoding),
            Format::PngSlices => {
                std::fs::create_dir_all(&path).map_err(|cause| Error::file("write", name, cause))?;
                let count = header.shape[0];
                let paths: Vec<_> =
                    (0..count).map(|index| path.join(slices::slice_name(index, count, "png"))).collect();
                png::encode(&paths, true, name, header, source, encoding)
            }
            _ => self.layout(header)?.encode(&path, name, source, encoding),
        }
    }
}
