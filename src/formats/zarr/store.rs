//! Finds a chunk: a file of its own, or a part of a shard.

use std::{collections::HashSet, fs::File, io::ErrorKind, ops::Range, path::PathBuf, sync::Mutex};

use crate::{
    error::{Result, ensure, lock},
    formats::chunked::{Store, Stored},
    volume::Storage,
};

const ENTRY_BYTES: u64 = 16;
const MAX_REMEMBERED: usize = 4096;

/// How a place in the grid becomes a file's name.
pub(super) struct Keys {
    pub prefixed: bool,
    pub separator: char,
}

impl Keys {
    pub fn name(&self, at: &[usize]) -> String {
        let parts: Vec<String> =
            self.prefixed.then(|| "c".into()).into_iter().chain(at.iter().map(usize::to_string)).collect();
        parts.join(&self.separator.to_string())
    }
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

pub(super) struct Folder {
    path: PathBuf,
    keys: Keys,
    shards: Vec<Sharding>,
    chunk: Vec<usize>,
    /// The file and the offset of each index whose checksum is known to be right.
    verified: Mutex<HashSet<(String, u64)>>,
}

impl Folder {
    pub fn new(path: PathBuf, keys: Keys, shards: Vec<Sharding>, chunk: &[usize]) -> Self {
        Self { path, keys, shards, chunk: chunk.into(), verified: Mutex::default() }
    }

    /// Where the chunk that starts at the voxel `first` lies, in the shard that lies at `span`.
    fn narrow(
        &self,
        (file, key): (&mut File, &str),
        sharding: &Sharding,
        span: Range<u64>,
        first: &[usize],
    ) -> Result<Option<Range<u64>>> {
        let Sharding { shape, chunk, .. } = sharding;
        let (mut entry, mut entries) = (0, 1);
        for &axis in &sharding.order {
            let count = (shape[axis] / chunk[axis]) as u64;
            (entry, entries) = (entry * count + (first[axis] % shape[axis] / chunk[axis]) as u64, entries * count);
        }
        let (index_bytes, len) = (entries * ENTRY_BYTES + 4 * u64::from(sharding.checked), span.end - span.start);
        ensure!(index_bytes <= len, InvalidData, "the shard {key} is truncated; copy it again");
        let index = if sharding.index_first { span.start } else { span.end - index_bytes };
        if sharding.checked && !lock(&self.verified).contains(&(key.into(), index)) {
            let intact = checksum_matches(file, index..index + entries * ENTRY_BYTES)?;
            ensure!(intact, InvalidData, "the shard {key} is damaged or truncated: its index has the wrong checksum");
            let mut verified = lock(&self.verified);
            if verified.len() == MAX_REMEMBERED {
                verified.clear();
            }
            verified.insert((key.into(), index));
        }
        let mut numbers = [[0; 8]; 2];
        file.read_at(index + entry * ENTRY_BYTES, numbers.as_flattened_mut())?;
        let [offset, bytes] = numbers.map(if sharding.big_endian { u64::from_be_bytes } else { u64::from_le_bytes });
        if [offset, bytes] == [u64::MAX; 2] {
            return Ok(None);
        }
        ensure!(offset.saturating_add(bytes) <= len, InvalidData, "the shard {key} is damaged or truncated");
        Ok(Some(span.start + offset..span.start + offset + bytes))
    }
}

fn checksum_matches(file: &mut File, span: Range<u64>) -> Result<bool> {
    let (mut buffer, mut sum, mut stored) = ([0; 16 << 10], 0, [0; 4]);
    for at in span.clone().step_by(buffer.len()) {
        let piece = &mut buffer[..(span.end - at).min(16 << 10) as usize];
        file.read_at(at, piece)?;
        sum = crc32c::crc32c_append(sum, piece);
    }
    file.read_at(span.end, &mut stored)?;
    Ok(sum == u32::from_le_bytes(stored))
}

impl Store for Folder {
    fn fetch(&self, at: &[usize], most: usize) -> Result<Option<Stored>> {
        let first: Vec<usize> = at.iter().zip(&self.chunk).map(|(at, side)| at * side).collect();
        let outer = self.shards.first().map_or(&self.chunk, |sharding| &sharding.shape);
        let key = self.keys.name(&first.iter().zip(outer).map(|(first, side)| first / side).collect::<Vec<_>>());
        let path = self.path.join(&key);
        let metadata = match path.metadata() {
            // A link that leads nowhere stands for data that was not fetched, as in git-annex.
            Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => {
                ensure!(self.path.is_dir(), Io, "the store is no longer there; was it moved, or its disk unmounted?");
                return Ok(None);
            }
            found => found?,
        };
        ensure!(metadata.is_file(), InvalidData, "{key} is not an ordinary file");
        let (mut file, mut span) = (File::open(path)?, 0..metadata.len());
        for sharding in &self.shards {
            let Some(inner) = self.narrow((&mut file, &key), sharding, span, &first)? else { return Ok(None) };
            span = inner;
        }
        let len = span.end - span.start;
        ensure!(len <= most as u64, InvalidData, "it is damaged: {len} bytes are too many for one chunk");
        let mut bytes = vec![0; len as usize];
        file.read_at(span.start, &mut bytes)?;
        Ok(Some(Stored { bytes, skipped: 0 }))
    }
}
