//! Volumes in files, read and written by region so that size never matters.

mod chunked;
mod convert;
mod dicom;
pub(crate) mod disk;
mod flat;
mod format;
mod geometry;
mod hdf5;
mod header;
mod names;
mod pieces;
mod png;
mod slices;
mod target;
#[cfg(test)]
mod tests;
mod threads;
mod tiff;
mod units;
pub(crate) mod zarr;

use std::{
    ops::{DerefMut, Range},
    path::{Path, PathBuf},
};

use self::{
    flat::{Start, find_beside, metaimage, mrc, nifti, npy, nrrd, raw},
    format::{is_packed, stem, suffix},
};
use crate::{
    DType, Samples, Source,
    backend::cpu::default_threads,
    error::{Error, Result, advise, ensure, err},
    volume::{blocks, region_len, slab_shape},
};

pub(crate) use format::Format;
pub(crate) use header::{Header, Placement};
pub(crate) use target::{Encoding, Target};

/// What the user says of an input, and what its reader may use.
#[derive(Clone, Debug)]
pub(crate) struct Opening {
    /// Which array, series or image, in a file that has several (`--dataset`).
    pub dataset: Option<String>,
    /// `SHAPE:TYPE`, for a file with no header (`--raw`).
    pub raw: Option<String>,
    /// For all the reader's caches and buffers, on all its threads.
    pub buffer_bytes: u64,
    /// The most that may decode at once (`--threads`).
    pub threads: usize,
}

impl Default for Opening {
    fn default() -> Self {
        Self { dataset: None, raw: None, buffer_bytes: 64 << 20, threads: default_threads() }
    }
}

impl Opening {
    /// How many threads may decode, if each needs `bytes`.
    fn threads_of(&self, bytes: u64) -> usize {
        threads::threads_within(self.buffer_bytes, bytes, self.threads)
    }

    /// For a part of a file, which has a share of the buffers.
    fn within(&self, buffer_bytes: u64) -> Self {
        Self { buffer_bytes, ..self.clone() }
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
    /// What it reads besides the file that was named: a detached header's voxels, a folder's slices, or a store's array.
    pub companions: Vec<PathBuf>,
}

/// Opens a file, whatever its suffix, or a folder of slices. Sizes are checked against the file.
pub(crate) fn open(path: &Path, opening: &Opening) -> Result<Input> {
    let metadata = path.metadata().map_err(|cause| Error::file("read", path, cause))?;
    ensure!(
        metadata.is_file() || metadata.is_dir(),
        InvalidData,
        "{} is a pipe or a device, which cannot be read by region; save it to a file",
        path.display()
    );
    let input = match &opening.raw {
        Some(_) if metadata.is_dir() => {
            Err(err!(InvalidArgument, [raw], "it is a folder, and only a file can be read as bare voxels"))
        }
        Some(description) => raw::open(path, description, opening),
        None if zarr::recognises(path) => zarr::open(path, opening),
        None if metadata.is_dir() => slices::open(path, opening),
        None => open_file(path, opening),
    };
    let mut input = input.map_err(|error| error.about(path.display()))?;
    input.header.vet();
    Ok(input)
}

fn open_file(path: &Path, opening: &Opening) -> Result<Input> {
    let beside =
        |suffix: &str| find_beside(path, &format!("{}.{suffix}", stem(path))).ok().filter(|found| found != path);
    // Either half of a pair names both.
    if let Some(header) = (suffix(path) == "img").then(|| beside("hdr").or_else(|| beside("hdr.gz"))).flatten() {
        let mut input = nifti::open(&Start::read(&header)?, opening)?;
        input.companions = vec![header];
        return Ok(input);
    }
    let file = Start::read(path)?;
    ensure!(!file.bytes.is_empty(), InvalidData, "the file is empty");
    let Some(format) = Format::from_content(path, &file.bytes) else {
        return Err(match beside("mhd").or_else(|| beside("nhdr")) {
            Some(header) => err!(InvalidData, "it has no header of its own; name {} instead", header.display()),
            None => err!(
                InvalidData,
                [raw = "SHAPE:TYPE"],
                "it is in no format that stillvox reads; if it is bare voxels, describe them"
            ),
        });
    };
    if opening.dataset.is_some() && !matches!(format, Format::Dicom | Format::Hdf5) {
        advise!(Warn, [dataset], "{} holds one volume, so the choice of one is ignored", path.display());
    }
    match format {
        Format::Npy => npy::open(&file, opening),
        Format::Mrc => mrc::open(&file, opening),
        Format::Nifti => nifti::open(&file, opening),
        _ if file.is_compressed() => {
            Err(err!(InvalidData, "it is a compressed {} file; unpack it first", format.name()))
        }
        Format::Hdf5 => hdf5::open(path, opening),
        Format::Nrrd => nrrd::open(path, opening),
        Format::MetaImage => metaimage::open(path, opening),
        Format::Png => png::open(path, vec![path.into()], opening),
        Format::Dicom => dicom::open(path, &[path.into()], opening),
        _ => tiff::open(path, opening),
    }
}

/// The one of `choices` that is `wanted`, or the only one. Each has a name and a description.
fn choose<T>(plural: &str, mut choices: Vec<(String, String, T)>, wanted: Option<&str>) -> Result<T> {
    const MOST_SHOWN: usize = 30;
    let found = match wanted {
        Some(wanted) => choices.iter().position(|choice| choice.0.to_lowercase() == wanted.trim().to_lowercase()),
        None => (choices.len() == 1).then_some(0),
    };
    if let Some(index) = found {
        return Ok(choices.swap_remove(index).2);
    }
    let mut error = match wanted {
        Some(wanted) => err!(InvalidArgument, "none of its {plural} is `{wanted}`; choose one:"),
        None => err!(InvalidData, "it holds {} {plural}; choose one:", choices.len()),
    };
    for (name, about, _) in choices.iter().take(MOST_SHOWN) {
        error = error.then("\n  ").then_setting("dataset", name).then(format!("  {}", about.trim()));
    }
    Err(if choices.len() > MOST_SHOWN { error.then("\n  and more") } else { error })
}

/// Covers a volume in C order with regions of about `bytes`, and lends `visit` a buffer for each.
fn for_each_slab(
    shape: &[usize],
    dtype: DType,
    bytes: u64,
    mut visit: impl FnMut(&[Range<usize>], &mut Samples) -> Result<()>,
) -> Result<()> {
    let slab = slab_shape(shape, bytes.clamp(4 << 10, 8 << 20) as usize / dtype.bytes());
    let mut samples = Samples::new(dtype, slab.iter().product())?;
    blocks(shape, &slab).try_for_each(|region| {
        samples.set_len(region_len(&region));
        visit(&region, &mut samples)
    })
}

/// A source behind a reference or a box, for what takes one by value.
struct Behind<P>(P);

impl<P: DerefMut<Target: Source> + Send> Source for Behind<P> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.0.read(region, out)
    }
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
