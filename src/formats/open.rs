//! Finds the reader for a file or a folder.

use std::path::Path;

use super::{
    bmp, dicom,
    flat::{Start, find_beside, metaimage, mrc, nifti, npy, nrrd, raw, vgi},
    foreign,
    format::{Format, stem, suffix},
    hdf5,
    input::{Input, ReadOptions},
    location::{Location, is_address, shown},
    png, slices, tiff, zarr,
};
use crate::error::{Error, Result, advise, ensure, err};

/// Opens a file, whatever its suffix, a folder of slices, or a store on a server. Sizes are checked against the file.
pub(crate) fn open(name: &Path, options: &ReadOptions) -> Result<Input> {
    let mut input = if is_address(name) { open_address(name, options) } else { open_path(name, options) }?;
    input.header.vet();
    Ok(input)
}

fn open_address(name: &Path, options: &ReadOptions) -> Result<Input> {
    let (location, shown) = (Location::of(name)?, shown(name));
    let is_other_format = Format::from_suffix(shown.as_ref()).is_some_and(|format| !format.is_store());
    ensure!(
        !is_other_format && options.raw.is_none(),
        InvalidArgument,
        "only Zarr stores are read from a server; download {shown} first"
    );
    zarr::open(name, location, options).map_err(|error| error.about(shown))
}

fn open_path(path: &Path, options: &ReadOptions) -> Result<Input> {
    let metadata = path.metadata().map_err(|cause| Error::file("read", path, cause))?;
    ensure!(
        metadata.is_file() || metadata.is_dir(),
        InvalidData,
        "{} is a pipe or a device, which cannot be read by region; save it to a file",
        path.display()
    );
    let input = match &options.raw {
        Some(_) if metadata.is_dir() => {
            Err(err!(InvalidArgument, [raw], "it is a folder, and only a file can be read as bare voxels"))
        }
        Some(description) => raw::open(path, description, options),
        None if zarr::recognises(path) => zarr::open(path, path.into(), options),
        None if metadata.is_dir() => slices::open(path, options),
        None => open_file(path, options),
    };
    input.map_err(|error| error.about(path.display()))
}

fn open_file(path: &Path, options: &ReadOptions) -> Result<Input> {
    let beside =
        |suffix: &str| find_beside(path, &format!("{}.{suffix}", stem(path))).ok().filter(|found| found != path);
    // Either half of a pair names both.
    if let Some(header) = (suffix(path) == "img").then(|| beside("hdr").or_else(|| beside("hdr.gz"))).flatten() {
        let start = Start::read(&header)?;
        let unread = foreign::refusal(&header, &start.bytes).filter(|_| !nifti::is_start(&start.bytes));
        let mut input = unread.map_or_else(|| nifti::open(&start, options), Err)?;
        input.companions = vec![header];
        return Ok(input);
    }
    // Bare voxels can start with any bytes, so their header is looked for before their content is.
    let vgi_header = || beside("vgi").or_else(|| beside(&format!("{}.vgi", suffix(path))));
    if let Some(header) = matches!(suffix(path).as_str(), "vol" | "raw").then(vgi_header).flatten() {
        return vgi::open(&header, path, options);
    }
    let file = Start::read(path)?;
    ensure!(!file.bytes.is_empty(), InvalidData, "the file is empty");
    let Some(format) = detect(path, &file.bytes) else {
        return match (foreign::refusal(path, &file.bytes), vgi_header(), beside("mhd").or_else(|| beside("nhdr"))) {
            (Some(refusal), ..) => Err(refusal),
            (_, Some(header), _) => vgi::open(&header, path, options),
            (.., Some(header)) => {
                Err(err!(InvalidData, "it has no header of its own; name {} instead", header.display()))
            }
            _ => Err(err!(
                InvalidData,
                [raw = "SHAPE:TYPE"],
                "it is in no format that stillvox reads; if it is bare voxels, describe them"
            )),
        };
    };
    if options.dataset.is_some() && !matches!(format, Format::Dicom | Format::Hdf5 | Format::Tiff | Format::Vgi) {
        advise!(Warn, [dataset], "{} holds one volume, so the choice of one is ignored", path.display());
    }
    match format {
        Format::Npy => npy::open(&file, options),
        Format::Mrc if mrc::is_start(&file.bytes) => mrc::open(&file, options),
        Format::Mrc => mrc::open(&file, options).map_err(|error| foreign::instead_of_mrc(path, &file.bytes, error)),
        Format::Nifti => nifti::open(&file, options),
        _ if file.is_compressed() => {
            Err(err!(InvalidData, "it is a compressed {} file; unpack it first", format.name()))
        }
        Format::Hdf5 => hdf5::open(path, options),
        Format::Nrrd => nrrd::open(path, options),
        Format::MetaImage => metaimage::open(path, options),
        Format::Png => png::open(path, vec![path.into()], options),
        Format::Bmp => bmp::open(path, vec![path.into()], options),
        Format::Vgi => vgi::open(path, path, options),
        Format::Dicom => dicom::open(path, &[path.into()], options),
        _ => tiff::open(path, options),
    }
}

/// The format of a file that starts with these bytes.
fn detect(path: &Path, start: &[u8]) -> Option<Format> {
    let (named, text) = (Format::from_suffix(path), start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start));
    Some(match start {
        // DICOM's preamble may be a TIFF's header.
        _ if dicom::has_preamble(start) => Format::Dicom,
        [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => Format::Tiff,
        // The XML that describes a set of OME-TIFF files.
        _ if suffix(path) == "ome" => Format::Tiff,
        _ if start.starts_with(npy::MAGIC) => Format::Npy,
        _ if start.starts_with(png::MAGIC) => Format::Png,
        _ if bmp::is_start(start) => Format::Bmp,
        _ if suffix(path) == "vgi" => Format::Vgi,
        _ if text.trim_ascii_start().starts_with(b"NRRD") => Format::Nrrd,
        _ if hdf5::recognises(path) => Format::Hdf5,
        _ if metaimage::is_start(start) => Format::MetaImage,
        // The rest have no clear signature, and old MRC files have none.
        _ if mrc::is_start(start) || named == Some(Format::Mrc) => Format::Mrc,
        _ if nifti::is_start(start) => Format::Nifti,
        _ if dicom::is_start(start) => Format::Dicom,
        _ => return None,
    })
}
