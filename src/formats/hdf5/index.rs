//! Finds a dataset's chunks in the file.

use std::{fs::File, sync::Mutex};

use hdf5_reader::{
    Hdf5File,
    chunk_index::{ChunkEntry, collect_implicit_chunk_entries},
    error::Error as Failure,
    extensible_array::collect_extensible_array_chunk_entries_storage,
    fixed_array::collect_fixed_array_chunk_entries_storage,
    messages::layout::ChunkIndexing,
};

use super::{btree, node::explain};
use crate::{
    error::{Result, ensure, lock},
    formats::{
        chunked::{Store, Stored},
        input::check_length,
    },
    volume::Storage,
};

/// Looks each chunk up when it is wanted, since a list of them all would grow with the volume.
pub(super) struct Index {
    pub file: Hdf5File,
    /// The library's own buffers cannot be taken from it without a copy.
    pub samples: Mutex<File>,
    /// What the last search found, which usually includes the next chunk.
    pub last_found: Mutex<Vec<ChunkEntry>>,
    pub address: u64,
    /// `None` for a B-tree of version 1.
    pub kind: Option<ChunkIndexing>,
    pub shape: Vec<u64>,
    pub max_shape: Vec<u64>,
    pub chunk: Vec<u32>,
    pub sample_bytes: usize,
    /// Whether chunks that reach past the volume skip the filters.
    pub plain_edges: bool,
}

impl Index {
    /// The entries at a place in the grid, and perhaps some near it. `first` is the chunk's first sample.
    fn entries(&self, at: &[u64], first: &[u64]) -> Result<Vec<ChunkEntry>, Failure> {
        let Self { file, address, shape, max_shape, chunk, .. } = self;
        let (storage, offsets, lengths) =
            (file.storage(), file.superblock().offset_size, file.superblock().length_size);
        let (address, only) = (*address, Some((at, at)));
        match self.kind {
            None => btree::search_version_1(file, address, first),
            Some(ChunkIndexing::SingleChunk { filtered_size: size, filters: filter_mask }) => {
                Ok(vec![ChunkEntry { address, size, filter_mask, offsets: vec![0; shape.len()] }])
            }
            // These two number their chunks by the maximum shape.
            Some(ChunkIndexing::Implicit) => {
                collect_implicit_chunk_entries(address, max_shape, chunk, self.sample_bytes, only, storage.len())
            }
            Some(ChunkIndexing::FixedArray { .. }) => {
                collect_fixed_array_chunk_entries_storage(storage, address, offsets, lengths, max_shape, chunk, only)
            }
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                let most = Some(&max_shape[..]);
                collect_extensible_array_chunk_entries_storage(
                    storage, address, offsets, lengths, shape, most, chunk, only,
                )
            }
            Some(ChunkIndexing::BTreeV2) => btree::search_version_2(file, address, at, chunk),
        }
    }
}

impl Store for Index {
    fn fetch(&self, at: &[usize], most: usize) -> Result<Option<Stored>> {
        let at: Vec<u64> = at.iter().map(|&at| at as u64).collect();
        let first: Vec<u64> = at.iter().zip(&self.chunk).map(|(at, &side)| at * u64::from(side)).collect();
        let wanted = |entries: &[ChunkEntry]| entries.iter().find(|entry| entry.offsets.starts_with(&first)).cloned();
        let mut entry = wanted(&lock(&self.last_found));
        if entry.is_none() {
            let entries = self.entries(&at, &first).map_err(explain)?;
            entry = wanted(&entries);
            *lock(&self.last_found) = entries;
        }
        let Some(entry) = entry else { return Ok(None) };
        // An index of chunks that have no filters gives no sizes.
        let plain_bytes = self.chunk.iter().map(|&side| u64::from(side)).product::<u64>() * self.sample_bytes as u64;
        let len = if entry.size == 0 { plain_bytes } else { entry.size };
        ensure!(len <= most as u64, InvalidData, "it is damaged: {len} bytes are too many for one chunk");
        check_length(self.file.storage().len(), entry.address.saturating_add(len))?;
        let mut bytes = vec![0; len as usize];
        lock(&self.samples).read_at(self.file.superblock().base_address + entry.address, &mut bytes)?;
        let at_edge = (0..at.len()).any(|axis| first[axis] + u64::from(self.chunk[axis]) > self.shape[axis]);
        Ok(Some(Stored { bytes, skipped: if self.plain_edges && at_edge { u32::MAX } else { entry.filter_mask } }))
    }
}
