//! A folder with one file for each slice.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
};

use super::{Format, Header, Input, ReadOptions, dicom, disk, names, png, tiff};
use crate::{
    DType, Samples, Sink,
    error::{Error, Result, ensure},
    volume::{check_access, region_len, show_shape},
};

/// An exported study has its files this far down: patient, study, series and the like.
const MAX_DICOM_DEPTH: usize = 6;
/// After this many files that are not DICOM, no more subfolders are searched.
const MAX_OTHER_FILES: usize = 10_000;

/// Hidden files, and those that are not slices such as a scanner's log, are passed over.
pub(super) fn open(folder: &Path, options: &ReadOptions) -> Result<Input> {
    let entries = visible(folder)?;
    let of = |format| {
        Vec::from_iter(
            entries.iter().filter(|path| Format::from_suffix(path) == Some(format) && !path.is_dir()).cloned(),
        )
    };
    let (tiffs, pngs) = (of(Format::Tiff), of(Format::Png));
    let dicoms = dicom_files(&entries, if tiffs.is_empty() && pngs.is_empty() { MAX_DICOM_DEPTH } else { 0 }, &mut 0)?;
    let mut kinds = [("TIFF", tiffs), ("PNG", pngs), ("DICOM", dicoms)];
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.1.len()));
    let [(kind, files), (next, others), _] = kinds;
    ensure!(!files.is_empty(), InvalidData, "the folder holds no .tif, .png or DICOM slices");
    if !others.is_empty() {
        let counts = format!("{} {kind} files and {} {next}", files.len(), others.len());
        ensure!(others.len() * 2 <= files.len(), InvalidData, "the folder holds {counts}; move one kind out");
        log::info!("the folder holds {counts}, and the {kind} files are taken as the slices");
    }
    let input = match kind {
        "DICOM" => dicom::open(folder, &files, options),
        "PNG" => png::open(folder, names::sort(&files, options.dataset.as_deref())?, options),
        _ => tiff::open_folder(&files, options),
    };
    Ok(Input { companions: files, ..input? })
}

fn visible(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = disk::entries(folder).map_err(|cause| Error::file("read", folder, cause))?;
    paths.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    paths.sort();
    Ok(paths)
}

/// They often have no suffix. `others` counts the files that were looked at in vain.
fn dicom_files(entries: &[PathBuf], depth: usize, others: &mut usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in entries {
        let (suffix, mut start) = (Format::from_suffix(path), Vec::new());
        let is_index = path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("DICOMDIR"));
        if path.is_file() && suffix.is_none() && !is_index {
            let read = File::open(path).and_then(|file| file.take(132).read_to_end(&mut start));
            read.map_err(|cause| Error::file("read", path, cause))?;
        }
        if path.is_file() && (suffix == Some(Format::Dicom) || dicom::is_start(&start)) {
            files.push(path.clone());
        } else if depth > 0 && path.is_dir() && !path.is_symlink() && *others < MAX_OTHER_FILES {
            files.extend(dicom_files(&visible(path).unwrap_or_default(), depth - 1, others)?);
        } else {
            *others += 1;
        }
    }
    Ok(files)
}

pub(super) fn slice_name(index: usize, count: usize, suffix: &str) -> String {
    let digits = (count - 1).to_string().len().max(4);
    format!("slice_{index:0digits$}.{suffix}")
}

/// Whether [`slice_name`] could have made it.
pub(super) fn is_slice_name(name: &OsStr, suffix: &str) -> bool {
    let number = name.to_str().and_then(|name| name.strip_prefix("slice_")?.strip_suffix(suffix)?.strip_suffix('.'));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

pub(super) struct SliceSink {
    folder: PathBuf,
    name: PathBuf,
    shape: Vec<usize>,
    slice: Header,
}

/// The header of each slice.
pub(super) fn slice_header(header: &Header) -> Result<Header> {
    let (shown, one_stack) = (show_shape(&header.shape), header.shape.len() == tiff::page_rank(header) + 1);
    ensure!(
        one_stack,
        InvalidArgument,
        "{shown} is not one stack of slices, so it cannot be a folder; end it in .tif or .npy"
    );
    let axes = header.axes.as_ref().and_then(|axes| axes.as_str()[1..].parse().ok());
    Ok(Header { shape: header.shape[1..].into(), axes, ..header.clone() })
}

pub(super) fn create(folder: &Path, name: &Path, header: &Header) -> Result<SliceSink> {
    let slice = slice_header(header)?;
    let sink = SliceSink { folder: folder.into(), name: name.into(), shape: header.shape.clone(), slice };
    fs::create_dir_all(folder).map_err(|cause| Error::file("write", name, cause))?;
    for index in 0..header.shape[0] {
        tiff::create(&sink.path(index), name, &sink.slice, false)?;
    }
    Ok(sink)
}

impl SliceSink {
    fn path(&self, index: usize) -> PathBuf {
        self.folder.join(slice_name(index, self.shape[0], "tif"))
    }
}

impl Sink for SliceSink {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.slice.dtype
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        check_access(&self.shape, self.slice.dtype, region, samples)?;
        let slice_bytes = (region_len(&region[1..]) * self.slice.dtype.bytes()).max(1);
        for (index, bytes) in region[0].clone().zip(samples.as_bytes().chunks_exact(slice_bytes)) {
            let file = File::options().read(true).write(true).open(self.path(index));
            let file = file.map_err(|cause| Error::file("write", &self.name, cause))?;
            tiff::samples(file, &self.name, &self.slice).write_bytes(&region[1..], bytes)?;
        }
        Ok(())
    }
}
