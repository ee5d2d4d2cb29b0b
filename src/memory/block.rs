//! Large host allocations that fail with an error where `Vec` would abort.

use std::{
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicUsize, Ordering},
};

use bytemuck::{Pod, Zeroable};

use crate::{
    Size,
    error::{Result, err},
};

const CACHE_LINE: usize = 64;
const MAP_FROM_BYTES: usize = 1 << 20;

/// Huge pages start every block on the same cache sets, so blocks that a kernel walks in step
/// would evict one another. Each starts a sixth of a 64 KiB cache way later than the one before.
const STAGGER_BYTES: usize = 171 * CACHE_LINE;

/// Zeroed bytes, aligned to a cache line. Pages take up no RAM until they are touched.
pub(crate) struct Block {
    storage: Storage,
    start: usize,
    len: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; CACHE_LINE]);

enum Storage {
    /// It has no slack beyond its last cache line, so that a memory checker notices an overrun.
    Heap(Vec<CacheLine>),
    Mapped(memmap2::MmapMut),
}

impl Block {
    pub fn new(bytes: u64) -> Result<Self> {
        let refused = || {
            err!(OutOfMemory, [host_memory], "the system refused {} of memory; set a lower budget", Size::from(bytes))
        };
        let len = isize::try_from(bytes).map_err(|_| refused())? as usize;
        if len < MAP_FROM_BYTES || cfg!(target_family = "wasm") {
            let (mut heap, lines) = (Vec::new(), len.div_ceil(CACHE_LINE));
            heap.try_reserve_exact(lines).map_err(|_| refused())?;
            heap.resize(lines, CacheLine::zeroed());
            return Ok(Self { storage: Storage::Heap(heap), start: 0, len });
        }
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let start = COUNT.fetch_add(1, Ordering::Relaxed) % 6 * STAGGER_BYTES;
        let map = memmap2::MmapMut::map_anon(start + len).map_err(|_| refused())?;
        // Only a hint: it saves page faults and TLB misses where the system takes it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { storage: Storage::Mapped(map), start, len })
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let all: &[u8] = match &self.storage {
            Storage::Heap(heap) => bytemuck::cast_slice(heap),
            Storage::Mapped(map) => map,
        };
        &all[self.start..][..self.len]
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.storage {
            Storage::Heap(heap) => bytemuck::cast_slice_mut(heap),
            Storage::Mapped(map) => map,
        };
        &mut all[self.start..][..self.len]
    }
}
