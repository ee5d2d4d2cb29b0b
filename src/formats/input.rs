//! What every reader is given, and what it returns.

use std::path::PathBuf;

use super::{format::Format, header::Header, threads::threads_within};
use crate::{
    Source,
    backend::default_threads,
    error::{Result, ensure, err},
};

/// What the user says of an input, and what its reader may use.
#[derive(Clone, Debug)]
pub(crate) struct ReadOptions {
    /// Which array, series or image, in a file that has several (`--dataset`).
    pub dataset: Option<String>,
    /// `SHAPE:TYPE`, for a file with no header (`--raw`).
    pub raw: Option<String>,
    /// For all the reader's caches and buffers, on all its threads.
    pub buffer_bytes: u64,
    /// The most that may decode at once (`--threads`).
    pub threads: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self { dataset: None, raw: None, buffer_bytes: 64 << 20, threads: default_threads() }
    }
}

impl ReadOptions {
    /// How many threads may decode, if each needs `bytes`.
    pub(super) fn threads_of(&self, bytes: u64) -> usize {
        threads_within(self.buffer_bytes, bytes, self.threads)
    }

    /// For a part of a file, which has a share of the buffers.
    pub(super) fn within(&self, buffer_bytes: u64) -> Self {
        Self { buffer_bytes, ..self.clone() }
    }
}

/// Which regions of an input are cheap to read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Any,
    /// Whole slices. A part of one costs as much as all of it.
    Slices,
    /// Whole strips of at most this many rows, each of which is decoded from its start.
    Strips(usize),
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
    /// What it reads besides the file that was named: a detached header's voxels, a folder's slices, or a store's
    /// array.
    pub companions: Vec<PathBuf>,
}

/// The one of `choices` that is `wanted`, or the only one. Each has a name and a description.
pub(super) fn choose<T>(plural: &str, mut choices: Vec<(String, String, T)>, wanted: Option<&str>) -> Result<T> {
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

/// Refuses a file that ends before `end`.
pub(super) fn check_length(file_bytes: u64, end: u64) -> Result<()> {
    ensure!(
        end <= file_bytes,
        InvalidData,
        "it is truncated: it has {file_bytes} bytes, and its header calls for at least {end}; copy it again"
    );
    Ok(())
}
