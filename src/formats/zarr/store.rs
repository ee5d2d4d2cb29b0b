//! Finds a chunk: a file of its own, or a part of a shard.

use std::{ops::Range, sync::Arc};

use zarrs::array::ChunkKeyEncoding;

use super::remembered::Remembered;
use crate::{
    error::{Result, ensure},
    formats::{
        chunked::{Store, Stored},
        location::Location,
    },
};

const ENTRY_BYTES: u64 = 16;
const MAX_REMEMBERED: usize = 4096;
/// An index that is not kept is checked in pieces of this size.
const PIECE_BYTES: u64 = 64 << 10;

/// The name of the file for a place in the grid.
pub(super) fn key_of(keys: &ChunkKeyEncoding, at: impl IntoIterator<Item = usize>) -> String {
    keys.encode(&Vec::from_iter(at.into_iter().map(|place| place as u64))).as_str().into()
}

/// Chunks side by side, with an index of the offset and the length of each.
pub(super) struct Sharding {
    pub shape: Vec<usize>,
    pub chunk: Vec<usize>,
    /// Of the index's axes.
    pub order: Vec<usize>,
    pub index_first: bool,
    pub big_endian: bool,
    /// Whether a CRC-32C follows the index.
    pub checked: bool,
}

impl Sharding {
    /// The size of the index, without its checksum.
    fn entries_bytes(&self) -> u64 {
        let counts = self.shape.iter().zip(&self.chunk).map(|(side, chunk)| (side / chunk) as u64);
        counts.fold(ENTRY_BYTES, u64::saturating_mul)
    }

    /// The entry of the chunk that starts at the voxel `first`.
    fn entry(&self, first: &[usize]) -> u64 {
        let Self { shape, chunk, order, .. } = self;
        order.iter().fold(0, |entry, &axis| {
            entry * (shape[axis] / chunk[axis]) as u64 + (first[axis] % shape[axis] / chunk[axis]) as u64
        })
    }
}

pub(super) struct Folder {
    location: Location,
    keys: ChunkKeyEncoding,
    shards: Vec<Sharding>,
    chunk: Vec<usize>,
    /// Of the shards on a server.
    lengths: Remembered<String, Option<u64>>,
    /// By its file and its offset, each index whose checksum is right, with its bytes if they are kept.
    indexes: Remembered<(String, u64), Option<Arc<Vec<u8>>>>,
    keeps_indexes: bool,
}

impl Folder {
    /// `index_bytes` is the memory for the shards' indexes.
    pub fn new(
        location: Location,
        keys: ChunkKeyEncoding,
        shards: Vec<Sharding>,
        chunk: &[usize],
        index_bytes: u64,
    ) -> Self {
        let room = shards.iter().map(Sharding::entries_bytes).max().map_or(0, |largest| index_bytes / largest);
        let (keeps_indexes, lengths) = (room > 0, Remembered::new(MAX_REMEMBERED));
        let indexes = Remembered::new(if keeps_indexes { MAX_REMEMBERED.min(room as usize) } else { MAX_REMEMBERED });
        Self { location, keys, shards, chunk: chunk.into(), lengths, indexes, keeps_indexes }
    }

    /// Where the chunk that starts at the voxel `first` lies, in the shard that lies at `span`.
    fn narrow(
        &self,
        (file, key): (&Location, &str),
        sharding: &Sharding,
        span: Range<u64>,
        first: &[usize],
    ) -> Result<Option<Range<u64>>> {
        let index_bytes = sharding.entries_bytes().saturating_add(4 * u64::from(sharding.checked));
        let len = span.end - span.start;
        ensure!(index_bytes <= len, InvalidData, "the shard {key} is truncated; copy it again");
        let start = if sharding.index_first { span.start } else { span.end - index_bytes };
        let kept = self.indexes.get((key.into(), start), || {
            let kept = self.keeps_indexes.then(|| file.read_range(start, index_bytes as usize)).transpose()?;
            let kept = kept.map(Arc::new);
            ensure!(
                !sharding.checked || Index { file, start, kept: kept.clone() }.is_intact(sharding.entries_bytes())?,
                InvalidData,
                "the shard {key} is damaged or truncated: its index has the wrong checksum"
            );
            Ok(kept)
        })?;
        let entry = Index { file, start, kept }.read(sharding.entry(first) * ENTRY_BYTES, ENTRY_BYTES)?;
        let number = if sharding.big_endian { u64::from_be_bytes } else { u64::from_le_bytes };
        let [offset, bytes] = [0, 1].map(|which| number(entry.as_chunks().0[which]));
        if [offset, bytes] == [u64::MAX; 2] {
            return Ok(None);
        }
        ensure!(offset.saturating_add(bytes) <= len, InvalidData, "the shard {key} is damaged or truncated");
        Ok(Some(span.start + offset..span.start + offset + bytes))
    }

    fn fetch_from_shard(&self, file: &Location, key: &str, first: &[usize], most: usize) -> Result<Option<Vec<u8>>> {
        let length = if file.is_remote() { self.lengths.get(key.into(), || file.size()) } else { file.size() };
        let Some(mut span) = length?.map(|len| 0..len) else { return Ok(None) };
        for sharding in &self.shards {
            let Some(inner) = self.narrow((file, key), sharding, span, first)? else { return Ok(None) };
            span = inner;
        }
        let len = span.end - span.start;
        ensure!(len <= most as u64, InvalidData, "it is damaged: {len} bytes are too many for one chunk");
        file.read_range(span.start, len as usize).map(Some)
    }
}

/// A shard's index, in memory or still in its file.
struct Index<'a> {
    file: &'a Location,
    start: u64,
    kept: Option<Arc<Vec<u8>>>,
}

impl Index<'_> {
    fn read(&self, at: u64, len: u64) -> Result<Vec<u8>> {
        // Shards within shards may overlap in a damaged file, so what is kept may be another index.
        match self.kept.as_ref().and_then(|kept| kept.get(at as usize..(at + len) as usize)) {
            Some(bytes) => Ok(bytes.into()),
            None => self.file.read_range(self.start + at, len as usize),
        }
    }

    fn is_intact(&self, entries_bytes: u64) -> Result<bool> {
        let mut sum = 0;
        for at in (0..entries_bytes).step_by(PIECE_BYTES as usize) {
            sum = crc32c::crc32c_append(sum, &self.read(at, PIECE_BYTES.min(entries_bytes - at))?);
        }
        Ok(self.read(entries_bytes, 4)? == sum.to_le_bytes())
    }
}

impl Store for Folder {
    fn fetch(&self, at: &[usize], most: usize) -> Result<Option<Stored>> {
        let first: Vec<usize> = at.iter().zip(&self.chunk).map(|(at, side)| at * side).collect();
        let outer = self.shards.first().map_or(&self.chunk, |sharding| &sharding.shape);
        let key = key_of(&self.keys, first.iter().zip(outer).map(|(first, side)| first / side));
        let file = self.location.join(&key);
        let found =
            if self.shards.is_empty() { file.read(most) } else { self.fetch_from_shard(&file, &key, &first, most) }?;
        if let (None, Location::Local(folder)) = (&found, &self.location) {
            ensure!(folder.is_dir(), Io, "the store is no longer there; was it moved, or its disk unmounted?");
        }
        Ok(found.map(|bytes| Stored { bytes, skipped: 0 }))
    }

    fn requests_at_once(&self) -> Option<usize> {
        self.location.requests_at_once()
    }
}
