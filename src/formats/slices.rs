//! A folder with one file for each slice.

use std::{
    ffi::OsStr,
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    Header, Input, ReadOptions, bmp, dicom,
    folder::{self, Kind},
    names, png, tiff,
};
use crate::{
    DType, Samples, Sink,
    error::{Error, Result, advise, ensure},
    volume::{check_access, region_len, show_shape},
};

/// Hidden files, and those that are not slices such as a scanner's log, are passed over.
pub(super) fn open(folder: &Path, options: &ReadOptions) -> Result<Input> {
    let (kind, files, dataset) = folder::find_slices(folder, options.dataset.as_deref())?;
    let options = &ReadOptions { dataset, ..options.clone() };
    let sorted = || names::sort(&files, options.dataset.as_deref());
    let mut input = match kind {
        Kind::Dicom => dicom::open(folder, &files, options),
        Kind::Png => png::open(folder, sorted()?, options),
        Kind::Bmp => bmp::open(folder, sorted()?, options),
        Kind::Tiff => tiff::open_folder(&files, options),
    }?;
    if kind != Kind::Dicom && matches!(input.header.axes(), Some("ZYX" | "ZYXC")) {
        let pattern = options.dataset.clone().unwrap_or_else(|| names::largest_series(&files).0);
        if let Some(counted) = names::counted_besides_depth(&pattern) {
            advise!(Warn, [axes], "the names, {pattern}, seem to count {counted}, but the files are stacked along Z");
        }
    }
    input.companions.extend(files);
    Ok(input)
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
