//! Copies between a staging buffer and the blocks of a volume, shared among threads.
//!
//! Each thread takes one unbroken run of blocks, so no two fault on the same fresh page.

use std::sync::OnceLock;

use crate::{
    DType,
    backend::ByteWriter,
    error::Result,
    kernel::BusType,
    volume::{SinkBlock, SourceBlock},
};

/// A block that has to be gathered or scattered waits in a buffer, which should stay in the L2 cache.
pub(super) const BLOCK_SAMPLES: usize = 1 << 15;
/// Less than this does not repay waking a thread.
const BYTES_PER_THREAD: usize = 512 << 10;
/// More than this would not stay in the cache until it is used.
const BYPASS_CACHE_FROM_BYTES: usize = 2 << 20;

/// How samples lie in a volume, and in a staging buffer.
#[derive(Clone, Copy)]
pub(super) struct SampleFormat {
    pub dtype: DType,
    pub bus_type: BusType,
}

impl SampleFormat {
    pub const FIELD: Self = Self { dtype: DType::F32, bus_type: BusType::F32 };

    pub fn staged_bytes(self, volume_bytes: usize) -> usize {
        volume_bytes / self.dtype.bytes() * self.bus_type.bits() / 8
    }

    /// The samples in a block, given the scratch space that it may have to wait in.
    pub fn block_samples(self, scratch: &[u8]) -> usize {
        (scratch.len() / self.dtype.bytes()).min(BLOCK_SAMPLES)
    }
}

/// The caller's thread and up to `count − 1` others, which start when they are first needed.
pub(super) struct CopyThreads {
    count: usize,
    pool: OnceLock<Option<rayon::ThreadPool>>,
}

impl CopyThreads {
    pub fn new(count: usize) -> Self {
        Self { count, pool: OnceLock::new() }
    }

    /// Has `convert` write each block to its place in `staging`, and returns all that it returned.
    /// `scratch` may be empty if all blocks are in memory.
    pub fn fill<R: Send>(
        &self,
        blocks: Vec<SourceBlock<'_>>,
        format: SampleFormat,
        scratch: &mut [u8],
        staging: ByteWriter<'_>,
        convert: impl Fn(&[u8], ByteWriter<'_>) -> R + Sync,
    ) -> Result<Vec<R>> {
        let bytes = blocks.iter().map(SourceBlock::bytes).sum();
        let mut rest = staging.bypassing_cache(format.staged_bytes(bytes) >= BYPASS_CACHE_FROM_BYTES);
        let mut tasks = Vec::new();
        for block in blocks {
            let place;
            (place, rest) = rest.split_at(format.staged_bytes(block.bytes()));
            tasks.push((block, place));
        }
        self.share(tasks, bytes, format, scratch, |(block, place), scratch| match block {
            SourceBlock::Memory(samples) => Ok(convert(samples, place)),
            SourceBlock::Gathered { bytes, read } => {
                read(&mut scratch[..bytes]).map(|()| convert(&scratch[..bytes], place))
            }
        })
    }

    /// The reverse of [`fill`](Self::fill).
    pub fn drain<R: Send>(
        &self,
        blocks: Vec<SinkBlock<'_>>,
        format: SampleFormat,
        scratch: &mut [u8],
        mut staging: &[u8],
        convert: impl Fn(&[u8], ByteWriter<'_>) -> R + Sync,
    ) -> Result<Vec<R>> {
        let bytes = blocks.iter().map(SinkBlock::bytes).sum();
        let mut tasks = Vec::new();
        for block in blocks {
            let staged;
            (staged, staging) = staging.split_at(format.staged_bytes(block.bytes()));
            tasks.push((block, staged));
        }
        let bypasses_cache = bytes >= BYPASS_CACHE_FROM_BYTES;
        self.share(tasks, bytes, format, scratch, |(block, staged), scratch| match block {
            SinkBlock::Memory(samples) => {
                Ok(convert(staged, ByteWriter::from(samples).bypassing_cache(bypasses_cache)))
            }
            SinkBlock::Scattered { bytes, write } => {
                let returned = convert(staged, ByteWriter::from(&mut scratch[..bytes]));
                write(&scratch[..bytes]).map(|()| returned)
            }
        })
    }

    /// Runs tasks that copy `bytes` in all. Each thread gets its own part of the scratch space.
    fn share<T: Send, R: Send>(
        &self,
        mut tasks: Vec<T>,
        bytes: usize,
        format: SampleFormat,
        scratch: &mut [u8],
        work: impl Fn(T, &mut [u8]) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let run = |tasks: Vec<T>, scratch: &mut [u8]| tasks.into_iter().map(|task| work(task, scratch)).collect();
        let block_bytes = format.block_samples(scratch) * format.dtype.bytes();
        let threads =
            self.count.min(bytes / BYTES_PER_THREAD).min(scratch.len().checked_div(block_bytes).unwrap_or(usize::MAX));
        let start = || {
            let builder = rayon::ThreadPoolBuilder::new().num_threads(self.count - 1);
            builder.thread_name(|_| "stillvox-copy".into()).build().ok()
        };
        let Some(pool) = (threads > 1).then(|| self.pool.get_or_init(start).as_ref()).flatten() else {
            return run(tasks, scratch);
        };
        let mut outcomes: Vec<Result<Vec<R>>> = (0..threads).map(|_| Ok(Vec::new())).collect();
        pool.in_place_scope(|scope| {
            let (mut scratch, total) = (scratch, tasks.len());
            for (index, outcome) in outcomes.iter_mut().enumerate().rev() {
                let (own_tasks, own_scratch) =
                    (tasks.split_off(total * index / threads), scratch.split_off_mut(..block_bytes));
                let job = || *outcome = run(own_tasks, own_scratch.unwrap_or_default());
                if index > 0 { scope.spawn(|_| job()) } else { job() }
            }
        });
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}
