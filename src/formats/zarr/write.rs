//! Writes version 3 with zstd. Several processes can share a store: each writes the chunks of its
//! own region, and then any of them the metadata.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{node::Node, ome, store::Keys};
use crate::{
    Samples, Source,
    error::{Error, Result, ensure},
    formats::{
        Header, WriteOptions,
        chunked::{Patch, chunks_of, extent, geometry, paste},
        disk,
        format::output_file_name,
        threads::{share, threads_within},
    },
    volume::{Axes, blocks, placed, region_len, region_shape, slab_shape, whole},
};

/// The folder in which the parts of a job array keep their records.
pub(crate) const PARTS: &str = "stillvox-parts";
const CHUNK_BYTES: usize = 1 << 20;
const MAX_BLOCK_BYTES: u64 = 64 << 20;
/// Noisy samples gain next to nothing from a higher one.
const LEVEL: i32 = 1;
/// A window of 128 KiB keeps zstd's own memory under [`COMPRESSOR_BYTES`].
const WINDOW_LOG: u32 = 17;
const COMPRESSOR_BYTES: u64 = 1 << 20;
const KEYS: Keys = Keys { prefixed: true, separator: '/' };

/// A store that is to be written.
#[derive(Clone, Copy)]
pub(crate) struct StoreName<'a> {
    /// As the user gave it.
    pub name: &'a Path,
    pub is_ome: bool,
}

/// Where chunks go.
#[derive(Clone, Copy)]
pub(crate) struct Placing<'a> {
    /// The folder that holds the store.
    pub folder: &'a Path,
    /// Where a chunk lies until it is whole.
    pub unfinished: &'a Path,
    /// Whether the chunks that are there already are known to be of this same source.
    pub keeps_chunks: bool,
}

/// The shape of an output's chunks: near cubes of up to 1 MiB. It depends on the header alone.
pub(crate) fn chunk_shape(header: &Header) -> Result<Vec<usize>> {
    let shape = &header.shape;
    let spatial: Vec<bool> = Axes::resolve(header.axes.as_ref(), shape)?.spatial().collect();
    // Leading time points and channels are read one at a time, and trailing ones together.
    let first = spatial.iter().rposition(|&spatial| spatial).unwrap_or(0);
    let mut chunk = vec![1; shape.len()];
    while 2 * chunk.iter().product::<usize>() * header.dtype.bytes() <= CHUNK_BYTES {
        let growing =
            (0..shape.len()).rev().filter(|&axis| (spatial[axis] || axis > first) && chunk[axis] < shape[axis]);
        let Some(axis) = growing.min_by_key(|&axis| chunk[axis]) else { break };
        chunk[axis] = shape[axis].min(2 * chunk[axis]);
    }
    Ok(chunk)
}

/// Writes the chunks of `region`, which must start and end where chunks or the volume do, from a
/// source with the region's shape. Each file appears whole and flushed, so it is safe to repeat.
pub(crate) fn write_chunks(
    store: StoreName<'_>,
    Placing { folder, unfinished, keeps_chunks }: Placing<'_>,
    header: &Header,
    region: &[Range<usize>],
    source: &mut dyn Source,
    encoding: WriteOptions<'_>,
) -> Result<()> {
    let (chunk, dtype) = (chunk_shape(header)?, header.dtype);
    let shape = region_shape(region);
    let aligned = |(axis, range): (usize, &Range<usize>)| {
        let on_edge =
            |at: usize| at == header.shape[axis] || (at < header.shape[axis] && at.is_multiple_of(chunk[axis]));
        on_edge(range.start) && on_edge(range.end)
    };
    ensure!(
        region.len() == chunk.len() && region.iter().enumerate().all(aligned) && source.shape() == shape,
        InvalidArgument,
        "the region {region:?} is not whole chunks of {chunk:?}, or not its source's shape"
    );
    if shape.contains(&0) {
        return Ok(());
    }
    let unwritten = |cause| Error::file("write", store.name, cause);
    let array = array_folder(store, folder);

    // Half the budget reads a row of chunks at once, which makes long runs; the rest compresses.
    let (chunk_bytes, half) = (chunk.iter().product::<usize>() * dtype.bytes(), encoding.buffer_bytes / 2);
    let threads = threads_within(half, chunk_bytes as u64 + COMPRESSOR_BYTES, encoding.threads);
    let counts: Vec<usize> = shape.iter().zip(&chunk).map(|(side, chunk)| side.div_ceil(*chunk)).collect();
    let together = slab_shape(&counts, half.min(MAX_BLOCK_BYTES) as usize / chunk_bytes);
    let block: Vec<usize> = together.iter().zip(&chunk).map(|(count, side)| count * side).collect();
    let (mut samples, order) = (Samples::new(dtype, block.iter().product())?, Vec::from_iter(0..shape.len()));
    let (mut done, total) = (0.0, shape.iter().map(|&side| side as f64).product::<f64>());
    for within in blocks(&shape, &block) {
        samples.set_len(region_len(&within));
        let block = placed(&within, region);
        let missing = Vec::from_iter(chunks_of(&block, &chunk).filter(|at| !(keeps_chunks && has_chunk(&array, at))));
        if !missing.is_empty() {
            source.read(&within, &mut samples)?;
        }
        share(threads, missing.into_iter(), |at| {
            let mut bytes = vec![0; chunk_bytes];
            paste(Patch::Samples(samples.as_bytes(), &order), &block, &mut bytes, &extent(&at, &chunk))?;
            put(unfinished, &array.join(KEYS.name(&at)), |file| compress(&bytes, file)).map_err(unwritten)
        })?;
        flush_names(folder, chunks_of(&block, &chunk).map(|at| array.join(KEYS.name(&at))));
        done += samples.len() as f64;
        (encoding.tick)(done / total)?;
    }
    Ok(())
}

/// For each chunk in a box of the grid, whether the store at this path has it.
pub(crate) fn find_chunks(store: &Path, chunks: &[Range<usize>]) -> impl Iterator<Item = bool> {
    // The store may have been renamed, so its name does not say whether it is OME-Zarr.
    let array = Some(store.join(ome::LEVEL)).filter(|level| level.is_dir()).unwrap_or(store.into());
    let places = blocks(&region_shape(chunks), &vec![1; chunks.len()]).map(|place| placed(&place, chunks));
    places.map(move |place| has_chunk(&array, &Vec::from_iter(place.iter().map(|range| range.start))))
}

/// A chunk appears whole, and none is left out, even if it is all zeros.
fn has_chunk(array: &Path, at: &[usize]) -> bool {
    array.join(KEYS.name(at)).metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// Makes the store readable. Call it only when every chunk is there, since a reader takes a missing
/// one for zeros.
pub(crate) fn write_metadata(store: StoreName<'_>, folder: &Path, header: &Header) -> Result<()> {
    let axes = Axes::resolve(header.axes.as_ref(), &header.shape)?;
    let array = json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": header.shape,
        "data_type": header.dtype.to_string(),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape(header)?}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": KEYS.separator}},
        "fill_value": 0,
        "codecs": [
            {"name": "bytes", "configuration": {"endian": if cfg!(target_endian = "big") { "big" } else { "little" }}},
            {"name": "zstd", "configuration": {"level": LEVEL, "checksum": true}},
        ],
        "dimension_names": geometry::scales(header, &axes).into_iter().map(|(name, _)| name).collect::<Value>(),
        "attributes": geometry::attributes(header),
    });
    let top = folder.join(output_file_name(store.name));
    let mut nodes = vec![(array_folder(store, folder), array)];
    if store.is_ome {
        let group = json!({"zarr_format": 3, "node_type": "group", "attributes": ome::attributes(header, &axes)});
        nodes.push((top.clone(), group));
    }
    let write = || {
        for (node, metadata) in nodes {
            let path = node.join("zarr.json");
            put(&top, &path, |file| file.write_all(format!("{metadata:#}\n").as_bytes()))?;
            flush_names(folder, [path].into_iter());
        }
        Ok(())
    };
    write().map_err(|cause| Error::file("write", store.name, cause))
}

/// It carries on from the chunks that an interrupted call has left in `folder`.
pub(in crate::formats) fn encode(
    store: StoreName<'_>,
    folder: &Path,
    header: &Header,
    source: &mut dyn Source,
    encoding: WriteOptions<'_>,
) -> Result<()> {
    let placing = Placing { folder, unfinished: folder, keeps_chunks: true };
    write_chunks(store, placing, header, &whole(&header.shape), source, encoding)?;
    write_metadata(store, folder, header)
}

/// Refuses what OME-Zarr cannot hold.
pub(in crate::formats) fn check(header: &Header) -> Result<()> {
    let axes = Axes::resolve(header.axes.as_ref(), &header.shape)?;
    let space = axes.as_str().trim_start_matches('T').trim_start_matches('C');
    ensure!(
        space.len() > 1 && !space.contains(['T', 'C', 'S']),
        InvalidArgument,
        "OME-Zarr holds time, then channels, then two or three axes of space, and these axes are {axes}; \
         end the name in .zarr without .ome"
    );
    Ok(())
}

/// Whether these are the entries of a store with one array, laid out as we do it.
pub(in crate::formats) fn could_have_written(entries: &[PathBuf]) -> bool {
    let Some(Ok(Some(node))) = entries.first().and_then(|entry| entry.parent()).map(Node::at) else { return false };
    let inner = if node.is_array() { Some("c") } else { ome::finest_level(&node.attributes) };
    inner.is_some_and(|inner| {
        entries.iter().all(|path| path.ends_with("zarr.json") || path.ends_with(inner) || path.ends_with(PARTS))
    })
}

fn array_folder(store: StoreName<'_>, folder: &Path) -> PathBuf {
    folder.join(output_file_name(store.name)).join(if store.is_ome { ome::LEVEL } else { "" })
}

fn compress(bytes: &[u8], file: &mut File) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(file, LEVEL)?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.include_checksum(true)?;
    // Some readers need the frame to state its length.
    encoder.set_pledged_src_size(Some(bytes.len() as u64))?;
    encoder.write_all(bytes)?;
    encoder.finish().map(drop)
}

fn put(unfinished: &Path, path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    fs::create_dir_all(disk::folder_of(path)).and_then(|()| disk::put(unfinished, path, fill))
}

/// Flushes the folders from `top` down to these files.
fn flush_names(top: &Path, files: impl Iterator<Item = PathBuf>) {
    let mut folders = BTreeSet::new();
    for file in files {
        folders.extend(file.ancestors().skip(1).take_while(|folder| folder.starts_with(top)).map(PathBuf::from));
    }
    folders.iter().for_each(|folder| disk::flush_names(folder));
}
