//! Reads any region of a chunked array, within a budget.

use std::{collections::HashMap, ops::Range, sync::Mutex};

use super::{Codec, Patch, chunks_of, extent, paste};
use crate::{
    DType, Samples, Size, Source,
    error::{Result, ensure, err, lock},
    formats::{
        Access, Header, ReadOptions,
        threads::{share, threads_within},
    },
    volume::{Seal, check_access, checked_len, show_shape, swap_bytes},
};

/// What the cache spends on a chunk beside its samples.
const ENTRY_BYTES: u64 = 192;

/// Finds chunks.
pub(in crate::formats) trait Store: Send + Sync {
    /// The chunk at a place in the grid, or `None` if it was never written. One of more than `most`
    /// bytes must be refused before it is read.
    fn fetch(&self, at: &[usize], most: usize) -> Result<Option<Stored>>;
}

pub(in crate::formats) struct Stored {
    pub bytes: Vec<u8>,
    /// A bit for each codec that was not applied to this chunk.
    pub skipped: u32,
}

/// How an array's samples become stored chunks.
pub(in crate::formats) struct Chunking {
    pub chunk: Vec<usize>,
    /// The order of the axes within a chunk, slowest first.
    pub order: Vec<usize>,
    /// Whether the byte order is not the machine's.
    pub swapped: bool,
    /// In the order that the writer applied them.
    pub codecs: Vec<Codec>,
    /// The sample that fills a missing chunk, in the machine's byte order.
    pub fill: Vec<u8>,
}

impl Chunking {
    pub fn plain(chunk: Vec<usize>, fill: Vec<u8>) -> Self {
        Self { order: (0..chunk.len()).collect(), chunk, swapped: false, codecs: Vec::new(), fill }
    }
}

struct Reader {
    /// What errors call it.
    name: String,
    shape: Vec<usize>,
    dtype: DType,
    chunking: Chunking,
    chunk_bytes: u64,
    store: Box<dyn Store>,
    budget_bytes: u64,
    threads: usize,
    /// Only chunks that the last read left unfinished, which the next slab will want.
    cache: HashMap<Vec<usize>, Vec<u8>>,
}

pub(in crate::formats) fn reader(
    name: impl ToString,
    header: &Header,
    chunking: Chunking,
    store: impl Store + 'static,
    options: &ReadOptions,
) -> Result<(Access, Box<dyn Source>)> {
    header.bytes()?;
    let (shape, dtype, chunk) = (header.shape.clone(), header.dtype, &chunking.chunk);
    let len = checked_len(chunk).filter(|&len| len > 0 && chunk.len() == shape.len()).ok_or_else(|| {
        err!(InvalidData, "it is damaged: chunks of {} do not suit the shape {}", show_shape(chunk), show_shape(&shape))
    })?;
    let access = Access::Chunks(chunk.iter().zip(&shape).map(|(&chunk, &side)| chunk.min(side)).collect());
    let (name, chunk_bytes, store) = (name.to_string(), len * dtype.bytes() as u64, Box::new(store));
    let (budget_bytes, threads, cache) = (options.buffer_bytes, options.threads, HashMap::new());
    Ok((access, Box::new(Reader { name, shape, dtype, chunking, chunk_bytes, store, budget_bytes, threads, cache })))
}

impl Reader {
    /// How many chunks to decode at once, and how many to keep.
    fn split_budget(&self) -> Result<(usize, usize)> {
        // A codec's input, its output and a block of its own. Plain chunks are used as they are read.
        let working = if self.chunking.codecs.is_empty() { self.chunk_bytes } else { self.chunk_bytes * 5 / 2 };
        ensure!(
            working <= self.budget_bytes,
            BudgetTooSmall,
            [host_memory],
            "each of its chunks ({}) takes {} to decode, and the reader's share of memory is {}; \
             allow {} times as much",
            show_shape(&self.chunking.chunk),
            Size::from(working),
            Size::from(self.budget_bytes),
            working.div_ceil(self.budget_bytes.max(1))
        );
        // Threads get what a whole layer of chunks leaves over, or a quarter if that is more.
        let layer = self.shape.iter().zip(&self.chunking.chunk).skip_while(|(_, chunk)| **chunk == 1).skip(1);
        let layer: u64 = layer.map(|(side, chunk)| side.div_ceil(*chunk) as u64).product();
        let spare = self.budget_bytes.saturating_sub(layer.saturating_mul(self.chunk_bytes + ENTRY_BYTES));
        let threads = threads_within(spare.max(self.budget_bytes / 4), working, self.threads);
        let cache_bytes = self.budget_bytes - threads as u64 * working;
        Ok((threads, (cache_bytes / (self.chunk_bytes + ENTRY_BYTES)) as usize))
    }

    fn decode(&self, at: &[usize]) -> Result<Option<Vec<u8>>> {
        let len = self.chunk_bytes as usize;
        // No codec makes noise grow by more than this.
        let most = len + len / 4 + 1024;
        let Some(Stored { mut bytes, skipped }) = self.store.fetch(at, most)? else { return Ok(None) };
        for (index, codec) in self.chunking.codecs.iter().enumerate().rev() {
            if skipped.checked_shr(index as u32).unwrap_or(0) & 1 == 0 {
                bytes =
                    codec.decode(bytes, most).map_err(|cause| err!(InvalidData, "it cannot be decoded: {cause}"))?;
            }
        }
        ensure!(bytes.len() == len, InvalidData, "it is damaged: it holds {} bytes, not {len}", bytes.len());
        bytes.shrink_to_fit();
        if self.chunking.swapped {
            swap_bytes(&mut bytes, self.dtype.bytes());
        }
        Ok(Some(bytes))
    }

    fn fill(&mut self, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        let (threads, capacity) = self.split_budget()?;
        let mut cache = std::mem::take(&mut self.cache);
        let Chunking { chunk, order, fill, .. } = &self.chunking;
        // Regions move forwards, so one that holds a chunk's last sample is the last to want it.
        let unfinished = |extent: &[Range<usize>]| {
            (0..region.len()).any(|axis| region[axis].end < extent[axis].end.min(self.shape[axis]))
        };

        // Cached chunks go first, to make room for the next layer.
        let mut missing = Vec::new();
        let mut kept = HashMap::new();
        for at in chunks_of(region, chunk) {
            let (found, extent) = (cache.remove_entry(&at), extent(&at, chunk));
            missing.push(found.is_none());
            let Some((at, bytes)) = found else { continue };
            paste(Patch::Samples(&bytes, order), &extent, out, region)?;
            kept.extend(unfinished(&extent).then_some((at, bytes)));
        }
        // A region that is less than a slice leaves out chunks that the next slice will want.
        let count = missing.iter().filter(|&&missing| missing).count();
        kept.extend(cache.into_iter().take(capacity.saturating_sub(kept.len() + count)));

        let shared = Mutex::new((out, kept));
        let wanted = chunks_of(region, chunk).zip(missing).filter_map(|(at, missing)| missing.then_some(at));
        share(threads.min(count), wanted, |at| {
            let decoded = self.decode(&at).map_err(|error| error.about(format_args!("chunk {at:?}")))?;
            let (extent, (out, kept)) = (extent(&at, chunk), &mut *lock(&shared));
            let Some(bytes) = decoded else { return paste(Patch::Constant(fill), &extent, out, region) };
            paste(Patch::Samples(&bytes, order), &extent, out, region)?;
            kept.extend((unfinished(&extent) && kept.len() < capacity).then_some((at, bytes)));
            Ok(())
        })?;
        self.cache = std::mem::take(&mut lock(&shared).1);
        Ok(())
    }
}

impl Source for Reader {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, self.dtype, region, out)?;
        if out.len() == 0 {
            return Ok(());
        }
        self.fill(region, out.as_bytes_mut()).map_err(|error| error.about(format_args!("cannot read {}", self.name)))
    }

    fn as_chunk_shape(&self, _: Seal) -> Option<Vec<usize>> {
        // A chunk that is too large for the budget is refused at the first read, and needs no buffer before that.
        self.split_budget().ok()?;
        Some(self.chunking.chunk.iter().zip(&self.shape).map(|(&chunk, &side)| chunk.min(side)).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use ndarray::{ArrayD, Dimension};

    use super::*;
    use crate::volume::{Region, blocks, region_len};

    /// Each sample spells its own position, and every fifth chunk is missing if `holes` is set.
    struct Pattern {
        chunk: Vec<usize>,
        order: Vec<usize>,
        holes: bool,
        fetches: Arc<AtomicUsize>,
    }

    fn spell(position: impl Iterator<Item = usize>) -> u32 {
        position.fold(1, |number, digit| number * 100 + digit as u32)
    }

    impl Store for Pattern {
        fn fetch(&self, at: &[usize], _: usize) -> Result<Option<Stored>> {
            self.fetches.fetch_add(1, Ordering::Relaxed);
            let value = |within: &[usize]| spell((0..at.len()).map(|axis| at[axis] * self.chunk[axis] + within[axis]));
            let samples = ArrayD::from_shape_fn(&self.chunk[..], |within| value(within.slice()));
            let bytes = samples.permuted_axes(&self.order[..]).iter().flat_map(|value| value.to_ne_bytes()).collect();
            Ok((!self.holes || at.iter().sum::<usize>() % 5 > 0).then_some(Stored { bytes, skipped: 0 }))
        }
    }

    fn open(shape: &[usize], store: Pattern, budget_bytes: u64) -> Box<dyn Source> {
        let chunking = Chunking { order: store.order.clone(), ..Chunking::plain(store.chunk.clone(), vec![7; 4]) };
        let options = ReadOptions::default().within(budget_bytes);
        reader("pattern", &Header::bare(shape.into(), DType::U32), chunking, store, &options).unwrap().1
    }

    fn read(source: &mut dyn Source, region: &[Range<usize>]) -> Result<Vec<u32>> {
        let mut samples = Samples::new(DType::U32, region_len(region))?;
        source.read(region, &mut samples)?;
        Ok(samples.as_slice()?.into())
    }

    #[test]
    fn any_region_is_right_at_any_budget() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..150 {
            let rank = rng.usize(1..5);
            let [shape, chunk] = [9, 5].map(|most| (0..rank).map(|_| rng.usize(1..most)).collect::<Vec<_>>());
            let mut order: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut order);
            let model = ArrayD::from_shape_fn(&shape[..], |at| {
                let present = at.slice().iter().zip(&chunk).map(|(at, side)| at / side).sum::<usize>() % 5 > 0;
                if present { spell(at.slice().iter().copied()) } else { 0x0707_0707 }
            });
            let budget_bytes = (4 * chunk.iter().product::<usize>() as u64) << rng.u32(..8);
            let mut source = open(&shape, Pattern { chunk, order, holes: true, fetches: Arc::default() }, budget_bytes);
            for _ in 0..6 {
                let range = |&side: &usize| Some(rng.usize(..side)).map(|start| start..rng.usize(start..=side));
                let region: Region = shape.iter().filter_map(range).collect();
                assert_eq!(read(&mut *source, &region).unwrap(), read(&mut model.view(), &region).unwrap());
            }
        }
    }

    #[test]
    fn slabs_decode_each_chunk_once_if_a_layer_fits() {
        let (shape, chunk_bytes) = ([20, 16, 16], 8 * 8 * 8 * 4);
        let fetches = |slab: [usize; 3], budget_bytes| {
            let fetches = Arc::<AtomicUsize>::default();
            let store = Pattern { chunk: vec![8; 3], order: vec![0, 1, 2], holes: false, fetches: fetches.clone() };
            let mut source = open(&shape, store, budget_bytes);
            blocks(&shape, &slab).try_for_each(|region| read(&mut *source, &region).map(drop))?;
            Result::<_>::Ok(fetches.load(Ordering::Relaxed))
        };
        for slab in [[1, 16, 16], [3, 16, 16], [11, 16, 16], [1, 5, 16]] {
            assert_eq!(fetches(slab, 5 * (chunk_bytes + ENTRY_BYTES)).unwrap(), 12, "{slab:?}");
        }
        assert_eq!(fetches([1, 16, 16], chunk_bytes).unwrap(), 80);
        assert!(fetches([1, 16, 16], chunk_bytes / 3).unwrap_err().to_string().contains("4 times as much"));
    }
}
