//! An output's format, and how it is written.

use std::path::{Path, PathBuf};

use super::{
    Format, Header,
    arrangement::{reordered, usual_orders},
    dropped::dropped_by,
    encoding::WriteOptions,
    flat::{Layout, metaimage, mrc, nifti, npy, nrrd, raw},
    format::{is_packed, output_file_name, stem, suffix},
    geometry::Grid,
    hdf5,
    location::{Location, is_address},
    png,
    slabs::ByReference,
    slices, tiff,
    zarr::{self, NewStore, StoreKind},
};
use crate::{
    Sink, Source,
    error::{Error, Result, ensure, err},
    volume::{Axes, Permuted, Region, inverse, permute},
};

/// Each method that writes is given a `folder`, and puts the output in it under its own
/// [file name](Self::file_name), beside its [companions](Self::companions).
///
/// Headers, sources and sinks have the caller's order of axes, whichever order is stored.
#[derive(Clone)]
pub(crate) struct Target {
    pub format: Format,
    /// As the user gave it, which is what errors call it.
    pub name: PathBuf,
    /// Where that leads. Only a store can be on a server.
    pub location: Location,
    /// Which kind of store it is, if it is one.
    pub store_kind: StoreKind,
    /// For each stored axis, the caller's axis that it is. `None` if they have the same order.
    order: Option<Vec<usize>>,
}

impl Target {
    /// An output on a disk.
    pub fn new(format: Format, name: &Path) -> Self {
        let store_kind = if format == Format::OmeZarr { StoreKind::Ome05 } else { StoreKind::Array };
        Self { format, name: name.into(), location: name.into(), store_kind, order: None }
    }

    fn for_address(name: &Path) -> Result<Self> {
        let location = Location::of(name)?;
        ensure!(
            location.is_writable(),
            InvalidArgument,
            "{location} is on a web server, which is only read; use s3://"
        );
        match Format::from_suffix(name).filter(|format| format.is_store() && !is_packed(name)) {
            Some(format) => Ok(Self { location, ..Self::new(format, name) }),
            None => {
                Err(err!(InvalidArgument, "only Zarr is written to a server; end {location} in .zarr or .ome.zarr"))
            }
        }
    }

    pub fn for_name(name: &Path) -> Result<Self> {
        if is_address(name) {
            return Self::for_address(name);
        }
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
        let target = Self::new(format, name);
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
        self.format.is_store()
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

    /// The output as a Zarr store, which it must be, under its own name. `stored` is the [stored](Self::stored) header.
    pub fn as_store<'a>(&'a self, stored: &'a Header, unfinished: &'a Path, keeps_chunks: bool) -> NewStore<'a> {
        let (name, kind, location) = (&*self.name, self.store_kind, self.location.clone());
        NewStore { name, kind, location, unfinished, keeps_chunks, header: stored }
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
            let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let (folder, names) =
                (entries.first().and_then(|entry| entry.parent()), Vec::from_iter(entries.iter().map(name)));
            return folder.is_some_and(|folder| zarr::could_have_written(&folder.into(), &names).unwrap_or(false));
        }
        let suffix = if self.format == Format::PngSlices { "png" } else { "tif" };
        entries.iter().all(|path| path.file_name().is_some_and(|name| slices::is_slice_name(name, suffix)))
    }

    /// Settles the order in which the axes are stored. It refuses a volume that the format cannot hold in any, and
    /// warns of whatever is dropped.
    pub fn fitted_to(mut self, header: &Header) -> Result<Self> {
        let axes = Axes::resolve(header.axes.as_ref(), &header.shape)?;
        let fitted = self.losses(header).map(|lost| (None, lost)).or_else(|refusal| {
            let fit = |order: Vec<usize>| self.losses(&reordered(header, &order)).ok().map(|lost| (Some(order), lost));
            // The colours of one picture are no stack of slices.
            let is_slices = self.is_folder() && !self.is_store();
            let stacks_channels = |order: &Vec<usize>| is_slices && Some(order[0]) == header.channel_axis();
            usual_orders(&axes).filter(|order| !stacks_channels(order)).find_map(fit).ok_or(refusal)
        });
        let (order, lost) = fitted.map_err(|error| error.about(self.name.display()))?;
        self.order = order;
        let shown = self.name.display();
        if let Some(stored) = self.arranged(header).axes.filter(|_| self.order.is_some()) {
            log::info!("{shown} cannot hold the axes {axes}, so it gets them in the order {stored}");
        }
        if !lost.is_empty() {
            let is_geometry = lost.iter().any(|lost| ["orientation", "origin", "spacing"].contains(lost));
            let advice = if is_geometry { "; .nrrd and .nii hold the most" } else { "" };
            log::warn!("{shown} cannot hold the {}{advice}", lost.join(" or the "));
        }
        let dropped = dropped_by(self.format, header);
        if !dropped.is_empty() {
            log::warn!("{shown} does not keep the {}", dropped.join("; nor the "));
        }
        Ok(self)
    }

    fn arranged(&self, header: &Header) -> Header {
        self.order.as_ref().map_or_else(|| header.clone(), |order| reordered(header, order))
    }

    /// The caller's region that a stored region is.
    pub fn unarranged(&self, stored: &Region) -> Region {
        self.order.as_ref().map_or_else(|| stored.clone(), |order| permute(stored, &inverse(order)))
    }

    /// A caller's source with its axes in the stored order.
    pub fn in_stored_order<'a>(&self, source: &'a mut dyn Source) -> Box<dyn Source + 'a> {
        let Some(order) = &self.order else { return Box::new(ByReference(source)) };
        let shape = permute(source.shape(), order);
        Box::new(Permuted::new(ByReference(source), &shape, inverse(order)))
    }

    /// The output as it was read back, with its axes in the caller's order.
    pub fn in_callers_order(&self, stored: Box<dyn Source>) -> Box<dyn Source> {
        let Some(order) = self.order.clone().filter(|order| order.len() == stored.shape().len()) else { return stored };
        let shape = permute(stored.shape(), &inverse(&order));
        Box::new(Permuted::new(ByReference(stored), &shape, order))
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
            Format::Hdf5 | Format::Nexus => Ok(hdf5::losses(header)),
            Format::Zarr | Format::OmeZarr => zarr::losses(self.store_kind, header),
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

    /// The header as it is stored: in the format's order of axes, and with a wider type where it lacks the one wanted.
    pub fn stored(&self, header: &Header) -> Result<Header> {
        let mut header = self.arranged(header);
        if matches!(self.format, Format::Nrrd | Format::MetaImage | Format::Mrc | Format::Nifti) {
            header.dtype = self.layout(&header)?.dtype;
        }
        Ok(header)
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
        let sink = self.create_arranged(folder, &self.arranged(header))?;
        Ok(match &self.order {
            Some(order) => Box::new(Permuted::new(ByReference(sink), &header.shape, order.clone())),
            None => sink,
        })
    }

    fn create_arranged(&self, folder: &Path, header: &Header) -> Result<Box<dyn Sink>> {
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
        let header = &self.arranged(header);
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
        let (header, source) = (&self.arranged(header), &mut *self.in_stored_order(source));
        match self.format {
            Format::Zarr | Format::OmeZarr => {
                // It carries on from the chunks that an interrupted call has left.
                let store = NewStore { location: Location::Local(path), ..self.as_store(header, folder, true) };
                store.write_all_chunks(source, encoding).and_then(|()| store.write_metadata())
            }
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
