//! A folder with one TIFF for each slice.

use std::{
    ffi::OsStr,
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
};

use super::{Format, Header, Input, tiff};
use crate::{
    DType, Samples, Sink,
    error::{Error, Result, ensure},
    volume::{check_access, region_len, show_shape},
};

/// Hidden files, and those that are not TIFF such as a scanner's log, are passed over.
pub(super) fn open(folder: &Path) -> Result<Input> {
    let unreadable = |cause| Error::file("read", folder, cause);
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        if Format::from_suffix(&path) == Some(Format::Tiff) && !file_name(&path).starts_with('.') && !path.is_dir() {
            files.push(path);
        }
    }
    ensure!(!files.is_empty(), InvalidData, "the folder {} holds no .tif or .tiff slices", folder.display());
    files.sort_by_cached_key(|path| (natural_key(&file_name(path)), path.clone()));
    check_series(folder, &files)?;
    tiff::Stack::of_slices(&files)
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The stem in lower case, as runs of text each followed by a number: `slice2` before `slice10`.
fn natural_key(name: &str) -> Vec<(String, Option<u128>)> {
    let lower = name.rsplit_once('.').map_or(name, |(stem, _)| stem).to_lowercase();
    let (mut rest, mut key) = (lower.as_str(), Vec::new());
    while !rest.is_empty() {
        let (text, tail) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (digits, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_digit()).unwrap_or(tail.len()));
        key.push((text.into(), digits.parse().ok()));
        rest = tail;
    }
    key
}

/// A stray preview or a lost slice would shift every slice after it, unnoticed.
fn check_series(folder: &Path, files: &[PathBuf]) -> Result<()> {
    let names: Vec<String> = files.iter().map(|path| file_name(path)).collect();
    let keys: Vec<_> = names.iter().map(|name| natural_key(name)).collect();
    let (mut steps, mut counters) = (Vec::new(), Vec::new());
    for (keys, names) in keys.windows(2).zip(names.windows(2)) {
        let alike = keys[0].len() == keys[1].len() && keys[0].iter().zip(&keys[1]).all(|(a, b)| a.0 == b.0);
        ensure!(
            alike,
            InvalidData,
            "{} and {} in {} are not of one series; move out the files that are not slices",
            names[0],
            names[1],
            folder.display()
        );
        let change = keys[0].iter().zip(&keys[1]).enumerate().find(|(_, (a, b))| a != b);
        steps.push(change.and_then(|(_, (a, b))| Some(a.1?.abs_diff(b.1?))).unwrap_or(0));
        counters.extend(change.map(|(place, _)| place));
        // Where now one number leads and now another, as in z00_ch01 and z01_ch00, there are two axes.
        ensure!(
            counters.first() == counters.last(),
            InvalidData,
            "the names in {} count along two axes ({} follows {}); give each channel or time point a folder of its own",
            folder.display(),
            names[1],
            names[0]
        );
    }
    let mut sorted = steps.clone();
    sorted.sort_unstable();
    let usual = sorted.get(sorted.len().saturating_sub(1) / 2);
    if let Some(at) = steps.iter().position(|step| Some(step) != usual) {
        log::warn!(
            "the numbering jumps from {} to {}; if slices are missing, their neighbours are taken to touch",
            names[at],
            names[at + 1]
        );
    }
    Ok(())
}

/// Whether this is the name of a slice that [`create`] writes.
pub(crate) fn is_slice_name(name: &OsStr) -> bool {
    let number = name.to_str().and_then(|name| name.strip_prefix("slice_")?.strip_suffix(".tif"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

pub(super) struct SliceSink {
    folder: PathBuf,
    name: PathBuf,
    shape: Vec<usize>,
    slice: Header,
}

pub(super) fn create(folder: &Path, name: &Path, header: &Header) -> Result<SliceSink> {
    let shown = show_shape(&header.shape);
    let one_stack = header.shape.len() == tiff::page_rank(header) + 1;
    ensure!(
        one_stack,
        InvalidArgument,
        "{shown} is not one stack of slices, so it cannot be a folder; end {} in .tif or .npy",
        name.display()
    );
    let axes = header.axes.as_ref().and_then(|axes| axes.as_str()[1..].parse().ok());
    let slice = Header { shape: header.shape[1..].into(), axes, ..header.clone() };
    let sink = SliceSink { folder: folder.into(), name: name.into(), shape: header.shape.clone(), slice };
    fs::create_dir_all(folder).map_err(|cause| Error::file("write", name, cause))?;
    for index in 0..header.shape[0] {
        tiff::create(&sink.path(index), name, &sink.slice)?;
    }
    Ok(sink)
}

impl SliceSink {
    fn path(&self, index: usize) -> PathBuf {
        let digits = (self.shape[0] - 1).to_string().len().max(4);
        self.folder.join(format!("slice_{index:0digits$}.tif"))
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
