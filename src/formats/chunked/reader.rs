//! Reads any region of a chunked array, within a budget.

use std::{collections::HashMap, ops::Range, sync::Mutex};

use super::{Codec, Patch, chunks_of, course::Course, extent, paste};
use crate::{
    DType, Samples, Size, Source,
    error::{Result, ensure, err, lock},
    formats::{
        Access, Header, ReadOptions,
        threads::{Turns, share, threads_within},
    },
    volume::{Seal, check_access, checked_len, show_shape, swap_bytes},
};

/// What the cache spends on a chunk beside its samples.
const ENTRY_BYTES: u64 = 192;
/// What a request to a server takes beside its chunk: a thread's stack, and a connection's buffers.
const REQUEST_BYTES: u64 = 128 << 10;

/// Finds chunks.
pub(in crate::formats) trait Store: Send + Sync {
    /// The chunk at a place in the grid, or `None` if it was never written. One of more than `most`
    /// bytes must be refused before it is read.
    fn fetch(&self, at: &[usize], most: usize) -> Result<Option<Stored>>;

    /// How many fetches should be under way at once, if each is mostly a wait for a server.
    fn requests_at_once(&self) -> Option<usize> {
        None
    }
}

/// No codec makes noise grow to more than this.
pub(in crate::formats) fn most_stored_bytes(chunk_bytes: u64) -> usize {
    (chunk_bytes + chunk_bytes / 4 + 1024) as usize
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

    /// The size of a chunk's samples. It refuses chunks that do not suit the array.
    pub fn bytes(&self, header: &Header) -> Result<u64> {
        header.bytes()?;
        let (chunk, shape) = (show_shape(&self.chunk), show_shape(&header.shape));
        let len = checked_len(&self.chunk).filter(|&len| len > 0 && self.chunk.len() == header.shape.len());
        let len =
            len.ok_or_else(|| err!(InvalidData, "it is damaged: chunks of {chunk} do not suit the shape {shape}"))?;
        Ok(len * header.dtype.bytes() as u64)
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
    /// A server's chunks are fetched on many more threads than may decode.
    decoding: Turns,
    /// Chunks that the last reads left unfinished or fetched ahead. One that was never written is empty.
    cache: HashMap<Vec<usize>, Vec<u8>>,
    course: Course,
}

pub(in crate::formats) fn reader(
    name: impl ToString,
    header: &Header,
    chunking: Chunking,
    store: impl Store + 'static,
    options: &ReadOptions,
) -> Result<(Access, Box<dyn Source>)> {
    let chunk_bytes = chunking.bytes(header)?;
    let chunk = chunking.chunk.iter().zip(&header.shape).map(|(&chunk, &side)| chunk.min(side)).collect();
    let reader = Reader {
        name: name.to_string(),
        shape: header.shape.clone(),
        dtype: header.dtype,
        chunking,
        chunk_bytes,
        store: Box::new(store),
        budget_bytes: options.buffer_bytes,
        threads: options.threads,
        decoding: Turns::new(options.threads),
        cache: HashMap::new(),
        course: Course::default(),
    };
    Ok((Access::Chunks(chunk), Box::new(reader)))
}

impl Reader {
    /// How many chunks to fetch and decode at once, and how many to keep.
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
        let (threads, working) = match self.store.requests_at_once() {
            // The other half holds what they fetch ahead.
            Some(most) => {
                let working = working + self.chunk_bytes + REQUEST_BYTES;
                (threads_within(self.budget_bytes / 2, working, most), working)
            }
            // Threads get what a whole layer of chunks leaves over, or a quarter if that is more.
            None => {
                let layer = self.shape.iter().zip(&self.chunking.chunk).skip_while(|(_, chunk)| **chunk == 1).skip(1);
                let layer: u64 = layer.map(|(side, chunk)| side.div_ceil(*chunk) as u64).product();
                let spare = self.budget_bytes.saturating_sub(layer.saturating_mul(self.chunk_bytes + ENTRY_BYTES));
                (threads_within(spare.max(self.budget_bytes / 4), working, self.threads), working)
            }
        };
        let cache_bytes = self.budget_bytes.saturating_sub(threads as u64 * working);
        Ok((threads, (cache_bytes / (self.chunk_bytes + ENTRY_BYTES)) as usize))
    }

    /// A chunk's samples, or nothing if it was never written.
    fn load(&self, at: &[usize]) -> Result<Vec<u8>> {
        let stored = self.store.fetch(at, most_stored_bytes(self.chunk_bytes))?;
        stored.map_or(Ok(Vec::new()), |stored| self.decoding.take(|| self.decode(stored)))
    }

    fn decode(&self, Stored { mut bytes, skipped }: Stored) -> Result<Vec<u8>> {
        let (len, most) = (self.chunk_bytes as usize, most_stored_bytes(self.chunk_bytes));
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
        Ok(bytes)
    }

    fn fill(&mut self, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        let (threads, capacity) = self.split_budget()?;
        let mut cache = std::mem::take(&mut self.cache);
        self.course.follow(region);
        let Chunking { chunk, order, fill, .. } = &self.chunking;
        let paste = |bytes: &[u8], extent: &[Range<usize>], out: &mut [u8]| {
            paste(
                if bytes.is_empty() { Patch::Constant(fill) } else { Patch::Samples(bytes, order) },
                extent,
                out,
                region,
            )
        };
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
            paste(&bytes, &extent, out)?;
            kept.extend(unfinished(&extent).then_some((at, bytes)));
        }
        let count = missing.iter().filter(|&&missing| missing).count();
        // A server takes as long over a few chunks as over many, so idle threads fetch those that come next.
        let idle = if count > 0 && self.store.requests_at_once().is_some() { threads.saturating_sub(count) } else { 0 };
        let mut ahead = self.course.ahead(&self.shape, chunk, idle.min(capacity / 4));
        ahead.retain(|at| !cache.contains_key(at));
        // A region that is less than a slice leaves out chunks that the next slice will want.
        let count = count + ahead.len();
        kept.extend(cache.into_iter().take(capacity.saturating_sub(kept.len() + count)));

        let shared = Mutex::new((out, kept));
        let wanted = chunks_of(region, chunk).zip(missing).filter_map(|(at, missing)| missing.then_some((at, true)));
        share(threads.min(count), wanted.chain(ahead.into_iter().map(|at| (at, false))), |(at, is_wanted)| {
            let bytes = match self.load(&at) {
                Ok(bytes) => bytes,
                Err(error) if is_wanted => return Err(error.about(format_args!("chunk {at:?}"))),
                // If a read does want it, that fetches it again.
                Err(_) => return Ok(()),
            };
            let (extent, (out, kept)) = (extent(&at, chunk), &mut *lock(&shared));
            if is_wanted {
                paste(&bytes, &extent, out)?;
            }
            kept.extend(((!is_wanted || unfinished(&extent)) && kept.len() < capacity).then_some((at, bytes)));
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

    fn will_read(&mut self, picks: &[Vec<usize>], _: Seal) {
        self.course.announce(picks, &self.chunking.chunk);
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
    use crate::volume::{Region, blocks, region_len, slab_shape};

    /// Each sample spells its own position, and every fifth chunk is missing if `holes` is set.
    struct Pattern {
        chunk: Vec<usize>,
        order: Vec<usize>,
        holes: bool,
        is_remote: bool,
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

        fn requests_at_once(&self) -> Option<usize> {
            self.is_remote.then_some(8)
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
            let is_remote = rng.bool();
            let budget_bytes = budget_bytes + u64::from(is_remote) * rng.u64(..20) * REQUEST_BYTES;
            let store = Pattern { chunk, order, holes: true, is_remote, fetches: Arc::default() };
            let mut source = open(&shape, store, budget_bytes);
            for region in blocks(&shape, &slab_shape(&shape, rng.usize(1..200))) {
                assert_eq!(read(&mut *source, &region).unwrap(), read(&mut model.view(), &region).unwrap());
            }
            for _ in 0..6 {
                let range = |&side: &usize| Some(rng.usize(..side)).map(|start| start..rng.usize(start..=side));
                let region: Region = shape.iter().filter_map(range).collect();
                assert_eq!(read(&mut *source, &region).unwrap(), read(&mut model.view(), &region).unwrap());
            }
        }
    }

    #[test]
    fn a_sweep_asks_a_server_for_many_chunks_at_once_and_for_each_once() {
        let (shape, fetches) = ([40, 4, 4], Arc::<AtomicUsize>::default());
        let (chunk, order) = (vec![1, 4, 4], vec![0, 1, 2]);
        let mut source =
            open(&shape, Pattern { chunk, order, holes: true, is_remote: true, fetches: fetches.clone() }, 8 << 20);
        let so_far = |region: Region| read(&mut *source, &region).map(|_| fetches.load(Ordering::Relaxed)).unwrap();
        let mut totals = Vec::from_iter(blocks(&shape, &[1, 2, 4]).map(so_far));
        totals.dedup();
        assert_eq!(totals, [1, 9, 17, 25, 33, 40]);
    }

    #[test]
    fn slabs_decode_each_chunk_once_if_a_layer_fits() {
        let (shape, chunk_bytes) = ([20, 16, 16], 8 * 8 * 8 * 4);
        let fetches = |slab: [usize; 3], budget_bytes| {
            let fetches = Arc::<AtomicUsize>::default();
            let store = Pattern {
                chunk: vec![8; 3],
                order: vec![0, 1, 2],
                holes: false,
                is_remote: false,
                fetches: fetches.clone(),
            };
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
