//! Writes a store. Several processes can share one: each writes the chunks of its own region, and then any of them
//! the coarser levels and the metadata.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{
    halved::Halved,
    layout::{COMPRESSION_LEVEL, StoreKind, chunk_shape},
    metadata, omero,
    pyramid::{self, Level},
    read::open_array,
    store::key_of,
};
use crate::{
    Samples, Source,
    error::{Result, ensure, lock},
    formats::{
        Header, ReadOptions, WriteOptions,
        chunked::{Patch, chunks_of, extent, paste},
        disk,
        location::Location,
        threads::{Turns, share, threads_within},
    },
    volume::{blocks, placed, region_len, region_shape, slab_shape, volume_len, whole},
};

const MAX_BLOCK_BYTES: u64 = 64 << 20;
/// A window of 128 KiB keeps zstd's own memory under [`COMPRESSOR_BYTES`].
const WINDOW_LOG: u32 = 17;
const COMPRESSOR_BYTES: u64 = 1 << 20;
/// Enough to decode one chunk of ours, and to keep another.
const LEAST_READER_BYTES: u64 = 4 << 20;

/// A store that is being written.
pub(crate) struct NewStore<'a> {
    /// As the user gave it.
    pub name: &'a Path,
    pub kind: StoreKind,
    pub location: Location,
    /// The folder in which a file on a disk lies until it is whole.
    pub unfinished: &'a Path,
    /// Whether the chunks that are there already are known to be of this same source.
    pub keeps_chunks: bool,
    /// Of the finest level.
    pub header: &'a Header,
}

impl NewStore<'_> {
    /// Writes every chunk of every level, but no metadata.
    pub fn write_all_chunks(&self, source: &mut dyn Source, mut encoding: WriteOptions<'_>) -> Result<()> {
        let levels = self.levels()?;
        let samples = |level: &Level| volume_len(&whole(&level.header.shape)) as f64;
        let finest_share = samples(&levels[0]) / levels.iter().map(samples).sum::<f64>();
        encoding
            .for_span(0.0..finest_share, |encoding| self.write_region(&whole(&self.header.shape), source, encoding))?;
        encoding.for_span(finest_share..1.0, |encoding| self.write_coarser_levels(Some(source), encoding))
    }

    /// Writes the finest level's chunks in `region`, which must start and end where chunks or the volume do, from a
    /// source with the region's shape. Each file appears whole and flushed, so it is safe to repeat.
    pub fn write_region(
        &self,
        region: &[Range<usize>],
        source: &mut dyn Source,
        encoding: WriteOptions<'_>,
    ) -> Result<()> {
        let (chunk, shape) = (chunk_shape(self.header)?, &self.header.shape);
        let aligned = |(axis, range): (usize, &Range<usize>)| {
            let on_edge = |at: usize| at == shape[axis] || (at < shape[axis] && at.is_multiple_of(chunk[axis]));
            on_edge(range.start) && on_edge(range.end)
        };
        ensure!(
            region.len() == chunk.len()
                && region.iter().enumerate().all(aligned)
                && source.shape() == region_shape(region),
            InvalidArgument,
            "the region {region:?} is not whole chunks of {chunk:?}, or not its source's shape"
        );
        if volume_len(region) == 0 { Ok(()) } else { self.write_chunks(0, &chunk, region, source, encoding) }
    }

    /// Makes each level from the one before it, which is read back from the store unless it is the `finest`.
    pub fn write_coarser_levels(&self, mut finest: Option<&mut dyn Source>, encoding: WriteOptions<'_>) -> Result<()> {
        // Half the budget writes, a quarter decodes the finer level, and a quarter holds a block of that.
        let (levels, quarter) = (self.levels()?, encoding.buffer_bytes / 4);
        let mut encoding = WriteOptions { buffer_bytes: 2 * quarter, ..encoding };
        let sizes = Vec::from_iter(levels.iter().map(|level| volume_len(&whole(&level.header.shape)) as f64));
        let done_before = |index: usize| sizes[1..index].iter().sum::<f64>() / sizes[1..].iter().sum::<f64>();
        for index in 1..levels.len() {
            let (finer, own) = (&levels[index - 1].header, &levels[index].header);
            let mut stored = self.read_back(index - 1, finer, quarter, encoding.threads)?;
            let mut source = Halved {
                finer: match finest.take() {
                    Some(finest) => finest,
                    None => &mut *stored,
                },
                finer_chunk: chunk_shape(finer)?,
                shape: own.shape.clone(),
                buffer_bytes: quarter.min(MAX_BLOCK_BYTES),
            };
            encoding.for_span(done_before(index)..done_before(index + 1), |encoding| {
                self.write_chunks(index, &chunk_shape(own)?, &whole(&own.shape), &mut source, encoding)
            })?;
        }
        Ok(())
    }

    /// Makes the store readable. Call it only when every chunk is there, since a reader takes a missing
    /// one for zeros.
    pub fn write_metadata(&self) -> Result<()> {
        let (levels, mut channels) = (self.levels()?, None);
        if self.kind != StoreKind::Array {
            let last = levels.len() - 1;
            channels = omero::attributes(self.header, &mut *self.read_back(last, &levels[last].header, 0, 1)?)?;
        }
        for (file, json) in metadata::files(self.kind, &self.location, &levels, channels)? {
            self.put(&file, format!("{json:#}\n").into())?;
            self.flush_names([file].into_iter());
        }
        Ok(())
    }

    fn levels(&self) -> Result<Vec<Level>> {
        let mut levels = pyramid::levels(self.header)?;
        levels.truncate(if self.kind == StoreKind::Array { 1 } else { usize::MAX });
        Ok(levels)
    }

    fn read_back(&self, level: usize, header: &Header, buffer_bytes: u64, threads: usize) -> Result<Box<dyn Source>> {
        let buffer_bytes = buffer_bytes.max(LEAST_READER_BYTES);
        let options = ReadOptions { buffer_bytes, threads, ..ReadOptions::default() };
        let (folder, metadata) = (self.kind.array(&self.location, level), metadata::of_array(self.kind, header)?);
        Ok(open_array(&self.name.to_string_lossy(), &folder, &metadata, &options)?.source)
    }

    fn write_chunks(
        &self,
        level: usize,
        chunk: &[usize],
        region: &[Range<usize>],
        source: &mut dyn Source,
        encoding: WriteOptions<'_>,
    ) -> Result<()> {
        let (array, keys) = (self.kind.array(&self.location, level), self.kind.keys());
        let file = |at: &[usize]| array.join(&key_of(&keys, at.iter().copied()));
        let (shape, dtype) = (region_shape(region), self.header.dtype);

        // Half the budget reads a row of chunks at once, which makes long runs; the rest compresses and sends.
        let (chunk_bytes, half) = (chunk.iter().product::<usize>() * dtype.bytes(), encoding.buffer_bytes / 2);
        let most_threads = array.requests_at_once().unwrap_or(encoding.threads);
        let threads = threads_within(half, 2 * chunk_bytes as u64 + COMPRESSOR_BYTES, most_threads);
        let compressing = Turns::new(encoding.threads);
        let counts: Vec<usize> = shape.iter().zip(chunk).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
        let together = slab_shape(&counts, half.min(MAX_BLOCK_BYTES) as usize / chunk_bytes);
        let block: Vec<usize> = together.iter().zip(chunk).map(|(count, side)| count * side).collect();
        let (mut samples, order) = (Samples::new(dtype, block.iter().product())?, Vec::from_iter(0..shape.len()));
        let mut done = 0.0;
        for within in blocks(&shape, &block) {
            samples.set_len(region_len(&within));
            let (block, missing) = (placed(&within, region), Mutex::new(Vec::new()));
            share(if self.keeps_chunks { threads } else { 1 }, chunks_of(&block, chunk), |at| {
                let is_kept = self.keeps_chunks && has_chunk(&file(&at))?;
                lock(&missing).extend((!is_kept).then_some(at));
                Ok(())
            })?;
            let missing = std::mem::take(&mut *lock(&missing));
            if !missing.is_empty() {
                source.read(&within, &mut samples)?;
            }
            share(threads, missing.into_iter(), |at| {
                let packed = compressing.take(|| {
                    let mut bytes = vec![0; chunk_bytes];
                    paste(Patch::Samples(samples.as_bytes(), &order), &block, &mut bytes, &extent(&at, chunk))?;
                    Result::<_>::Ok(compress(self.kind, &bytes)?)
                });
                self.put(&file(&at), packed?)
            })?;
            self.flush_names(chunks_of(&block, chunk).map(|at| file(&at)));
            done += samples.len() as f64;
            (encoding.tick)(done / volume_len(region) as f64)?;
        }
        Ok(())
    }

    fn put(&self, file: &Location, bytes: Vec<u8>) -> Result<()> {
        file.put(bytes, self.unfinished)
            .map_err(|error| error.about(format_args!("cannot write {}", self.name.display())))
    }

    /// On a disk, flushes the folders from the one that holds the store down to these files.
    fn flush_names(&self, files: impl Iterator<Item = Location>) {
        let Location::Local(store) = &self.location else { return };
        let mut folders = BTreeSet::from([disk::folder_of(store).to_owned()]);
        for file in files.map(|file| file.name()) {
            folders.extend(file.ancestors().skip(1).take_while(|folder| folder.starts_with(store)).map(PathBuf::from));
        }
        folders.iter().for_each(|folder| disk::flush_names(folder));
    }
}

/// Whether a store has the first `most` chunks in a box of its finest level's grid.
pub(crate) fn has_chunks(store: &Location, kind: StoreKind, chunks: &[Range<usize>], most: usize) -> Result<bool> {
    let (array, keys, has_all) = (kind.array(store, 0), kind.keys(), AtomicBool::new(true));
    let places = chunks_of(chunks, &vec![1; chunks.len()]).take(most).take_while(|_| has_all.load(Ordering::Relaxed));
    share(store.requests_at_once().unwrap_or(1), places, |at| {
        has_all.fetch_and(has_chunk(&array.join(&key_of(&keys, at)))?, Ordering::Relaxed);
        Ok(())
    })?;
    Ok(has_all.into_inner())
}

/// A chunk appears whole, and none is left out, even if it is all zeros.
fn has_chunk(file: &Location) -> Result<bool> {
    match file.size() {
        Err(error) if file.is_remote() => Err(file.failed_to("look for", error)),
        found => Ok(found.is_ok_and(|len| len > Some(0))),
    }
}

fn compress(kind: StoreKind, bytes: &[u8]) -> io::Result<Vec<u8>> {
    let packed = Vec::with_capacity(zstd::zstd_safe::compress_bound(bytes.len()));
    if kind == StoreKind::Ome04 {
        let mut encoder = flate2::write::ZlibEncoder::new(packed, flate2::Compression::new(COMPRESSION_LEVEL.into()));
        return encoder.write_all(bytes).and_then(|()| encoder.finish());
    }
    let mut encoder = zstd::Encoder::new(packed, COMPRESSION_LEVEL.into())?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.include_checksum(true)?;
    // Some readers need the frame to state its length.
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.write_all(bytes)?;
    encoder.finish()
}
