//! A file as a source.

use std::{fmt, ops::Range, path::Path};

use super::part_status::PartStatus;
use crate::{
    DType, ErrorKind, Samples, Source,
    error::{Result, err},
    formats::{
        self, Header, Input, ReadOptions,
        location::{is_address, shown},
    },
    volume::{Seal, SourceBlock, check_access, volume_len},
};

/// The share of the host budget that a reader of compressed data may use.
pub(super) fn reader_bytes(host_budget: u64) -> u64 {
    host_budget / 4
}

/// An open file or folder, from [`open`](super::open).
///
/// Any region can be read. In a compressed file, whole slices in order are the cheapest. A denoiser does not
/// look at the [`header`](Self::header), so give it the axes and the spacing yourself, or use a [`Job`](super::Job).
pub struct Reader {
    pub(super) input: Input,
}

impl Reader {
    pub(super) fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let check_parts = || match PartStatus::of(path)?.filter(|status| !status.missing.is_empty()) {
            Some(status) => {
                Err(err!(InvalidData, "{} is unfinished; run its parts {}", shown(path), status.missing_ranges()))
            }
            None => Ok(()),
        };
        let input = if is_address(path) {
            // Looking for every chunk would take a request for each, so it is done only to explain a failure.
            formats::open(path, options).or_else(|error| match error.kind() {
                ErrorKind::InvalidData => check_parts().and(Err(error)),
                _ => Err(error),
            })
        } else {
            check_parts().and_then(|()| formats::open(path, options))
        };
        input.map(|input| Self { input })
    }

    /// What the file says of its volume.
    pub fn header(&self) -> &Header {
        &self.input.header
    }

    /// The format's name as `stillvox info` gives it, such as `tiff` or `ome-zarr`.
    pub fn format(&self) -> &str {
        self.input.format.name()
    }

    #[cfg(feature = "cli")]
    pub(crate) fn kind(&self) -> formats::Format {
        self.input.format
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        self.header().shape()
    }

    fn dtype(&self) -> DType {
        self.header().dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(self.shape(), self.dtype(), region, out)?;
        if volume_len(region) == 0 { Ok(()) } else { self.input.source.read(region, out) }
    }

    fn as_source_blocks(&mut self, region: &[Range<usize>], most: usize, seal: Seal) -> Option<Vec<SourceBlock<'_>>> {
        self.input.source.as_source_blocks(region, most, seal)
    }

    fn as_chunk_shape(&self, seal: Seal) -> Option<Vec<usize>> {
        self.input.source.as_chunk_shape(seal)
    }

    fn will_read(&mut self, picks: &[Vec<usize>], seal: Seal) {
        self.input.source.will_read(picks, seal);
    }

    fn as_reversed(&mut self, seal: Seal) -> Option<&mut dyn Source> {
        self.input.source.as_reversed(seal)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("format", &self.format()).field("header", self.header()).finish()
    }
}
