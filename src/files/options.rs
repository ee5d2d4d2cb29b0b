//! Opening and creating files.

use std::path::Path;

use super::{
    reader::{Reader, reader_bytes},
    writer::Writer,
};
use crate::{
    Result, Size,
    formats::{Header, ReadOptions},
    memory,
};

/// A program may have many files open, so by default each takes no more than this for its buffers.
const DEFAULT_BUFFER_BYTES: u64 = 256 << 20;

/// Opens a file or a folder with the default [`Options`]. Its format is told from its content.
///
/// With the `remote` feature, a Zarr store may also be named by an `s3://`, `https://` or `http://` address. S3 takes
/// its credentials and its server from the usual `AWS_*` environment variables.
///
/// # Errors
///
/// If it cannot be read, is damaged, is in no format that stillvox reads, or holds several volumes.
pub fn open(path: impl AsRef<Path>) -> Result<Reader> {
    Options::new().open(path)
}

/// Starts a file with the default [`Options`].
///
/// The suffix gives the format: `.tif`, `.ome.tif`, `.npy`, `.nii`, `.nii.gz`, `.nrrd`, `.mha`, `.mrc`, `.h5`,
/// `.nxs`, `.zarr`, `.ome.zarr`, `.png` or `.raw`. A name that ends in `/` is a folder of TIFF slices. A Zarr
/// store may be named by an `s3://` address. Where a format demands an order of axes, they are stored in that.
///
/// # Errors
///
/// If the output exists or cannot be written, or its format cannot hold this volume.
pub fn create(path: impl AsRef<Path>, header: &Header) -> Result<Writer> {
    Options::new().create(path, header)
}

/// How files are opened and created.
///
/// ```no_run
/// let reader = stillvox::files::Options::new().dataset("/exchange/data").open("scan.h5")?;
/// # Ok::<(), stillvox::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    options: ReadOptions,
    host_memory: Option<Size>,
    force: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Which array or series to read, in a file or a folder that has several.
    pub fn dataset(mut self, name: &str) -> Self {
        self.options.dataset = Some(name.into());
        self
    }

    /// Reads a file that has no header, given its shape and type, as in `100,512,512:u16`. Add `be` to the type
    /// for big-endian samples, and `:BYTES` to skip that many at the start.
    pub fn raw(mut self, description: &str) -> Self {
        self.options.raw = Some(description.into());
        self
    }

    /// The most threads that decompress or compress at once; one for each core by default.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = memory::threads_that_fit(threads);
        self
    }

    /// The budget for the buffers and the cache of each file. The default is 256 MiB, or a quarter of
    /// [`memory::available_bytes`] if that is less.
    pub fn host_memory(mut self, budget: impl Into<Size>) -> Self {
        self.host_memory = Some(budget.into());
        self
    }

    /// Whether [`create`](Self::create) may replace an output that exists.
    pub fn force(mut self, force: bool) -> Self {
        self.force = force;
        self
    }

    /// Opens a file or a folder.
    ///
    /// # Errors
    ///
    /// As for [`files::open`](open).
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Reader> {
        Reader::open(path.as_ref(), &ReadOptions { buffer_bytes: self.buffer_bytes()?, ..self.options.clone() })
    }

    /// Starts a file.
    ///
    /// # Errors
    ///
    /// As for [`files::create`](create).
    pub fn create(&self, path: impl AsRef<Path>, header: &Header) -> Result<Writer> {
        Writer::create(path.as_ref(), header, self.force, self.buffer_bytes()?, self.options.threads)
    }

    fn buffer_bytes(&self) -> Result<u64> {
        let budget = memory::host_budget(self.host_memory)?;
        Ok(if self.host_memory.is_some() { budget } else { reader_bytes(budget).min(DEFAULT_BUFFER_BYTES) })
    }
}
