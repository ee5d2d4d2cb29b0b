//! The settings of a job that concern its files.

use std::{fmt, path::PathBuf};

use super::part::Part;
use crate::{
    DType, Result,
    formats::{ReadOptions, WriteOptions, location::shown},
};

/// Denoises one file into another, within the denoiser's memory budgets.
///
/// The output gets its name only when it is complete. Until then the work lies in a folder named
/// `OUTPUT.partial`, with a checkpoint that a later job can [resume](Self::resume). For an output on S3, that folder
/// lies in the scratch folder, which is then the current one by default.
///
/// The input's own axes and spacing are used, unless the denoiser's settings give others. The default
/// [scratch](crate::DenoiserBuilder::scratch) folder is the output's, because the system's temporary folder is
/// often in RAM. The [module's documentation](super) has an example, and `examples/resume.rs` is a whole program.
#[derive(Clone)]
#[must_use]
pub struct Job {
    pub(crate) input: PathBuf,
    pub(crate) output: PathBuf,
    pub(super) options: ReadOptions,
    pub(super) force: bool,
    pub(super) resume: bool,
    pub(super) region: Option<String>,
    pub(super) dtype: Option<DType>,
    pub(super) preview: Option<PathBuf>,
    pub(super) part: Option<Part>,
    pub(super) levels: Option<String>,
    pub(super) ome_zarr_version: Option<String>,
}

impl Job {
    /// The input is anything that [`open`](super::open) reads, and the output anything that
    /// [`create`](super::create) writes.
    pub fn new(input: impl Into<PathBuf>, output: impl Into<PathBuf>) -> Self {
        Self {
            input: input.into(),
            output: output.into(),
            options: ReadOptions::default(),
            force: false,
            resume: false,
            region: None,
            dtype: None,
            preview: None,
            part: None,
            levels: None,
            ome_zarr_version: None,
        }
    }

    /// As [`Options::dataset`](super::Options::dataset).
    pub fn dataset(mut self, name: &str) -> Self {
        self.options.dataset = Some(name.into());
        self
    }

    /// As [`Options::raw`](super::Options::raw).
    pub fn raw(mut self, description: &str) -> Self {
        self.options.raw = Some(description.into());
        self
    }

    /// As [`Options::threads`](super::Options::threads). Those of the CPU backend are set when its device is opened.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = crate::memory::threads_that_fit(threads);
        self
    }

    /// Whether to replace an output or a preview that exists, and to discard a long run's checkpoint.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Whether to carry on from the checkpoint of an interrupted job, if there is one. The input and the
    /// problem must be the same, and the devices and the budgets need not be. If this same job has
    /// finished the output already, there is nothing to do, and that is no error.
    pub fn resume(mut self, resume: bool) -> Self {
        self.resume = resume;
        self
    }

    /// Denoises only a box, which is written as `START:END` for each axis or for each spatial axis, as in
    /// `0:64,100:356,:`. It takes the place of [`DenoiserBuilder::region`](crate::DenoiserBuilder::region), for
    /// callers who do not know the input's shape.
    pub fn region(mut self, ranges: &str) -> Self {
        self.region = Some(ranges.into());
        self
    }

    /// The output's type, which is the input's by default.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// The levels of an OME-Zarr output's pyramid: a count, or `auto` for as many as bring it down to 256 voxels a
    /// side. By default it has as many as the input.
    pub fn levels(mut self, levels: &str) -> Self {
        self.levels = Some(levels.into());
        self
    }

    /// The version of an OME-Zarr output: `0.5`, which is the default, or `0.4`, which is in Zarr 2.
    pub fn ome_zarr_version(mut self, version: &str) -> Self {
        self.ome_zarr_version = Some(version.into());
        self
    }

    /// Also draws orthogonal slices of the input, the output and their difference, in a PNG.
    pub fn preview(mut self, png: impl Into<PathBuf>) -> Self {
        self.preview = Some(png.into());
        self
    }

    /// Writes only one of `count` parts of a Zarr output, counted from 0. The parts may run in any order, or at
    /// once on several machines, and the last one to finish completes the store.
    pub fn part(mut self, index: usize, count: usize) -> Self {
        self.part = Some(Part { index, count });
        self
    }

    /// The means to write an output, once the denoiser has let go of its memory.
    pub(super) fn encoding<'a>(
        &self,
        host_budget: u64,
        tick: &'a mut dyn FnMut(f64) -> Result<()>,
    ) -> WriteOptions<'a> {
        WriteOptions { buffer_bytes: host_budget / 2, threads: self.options.threads, tick }
    }
}

/// An address may hold a password, which must not reach a log.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("input", &shown(&self.input))
            .field("output", &shown(&self.output))
            .finish_non_exhaustive()
    }
}
