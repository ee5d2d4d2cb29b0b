//! Opens an array of a store.

use std::{path::Path, sync::Mutex};

use serde_json::Value;

use super::{
    array::{self, Array},
    kept,
    node::{METADATA, Node},
    ome,
    search::find_array,
    store::Folder,
};
use crate::{
    error::{Result, err, lock},
    formats::{
        Format, Input, Provenance, ReadOptions,
        chunked::{
            self, Store, geometry,
            packed::{self, Packed},
        },
        format::suffix,
        location::{Location, shown},
        threads::{share, threads_within},
    },
    volume::{spread, unravel},
};

/// The chunks that stand for an array whose server cannot list it, and the memory for fetching them.
const SAMPLED_CHUNKS: usize = 16;
const SAMPLING_BYTES: u64 = 8 << 20;

/// Whether this is a store, by its contents or its name, or the metadata of one.
pub(in crate::formats) fn recognises(path: &Path) -> bool {
    let named = path.is_dir() && suffix(path) == "zarr";
    named || METADATA.iter().any(|name| path.ends_with(name) || path.join(name).is_file())
}

/// `named` is where `name` leads.
pub(in crate::formats) fn open(name: &Path, named: Location, options: &ReadOptions) -> Result<Input> {
    let (named, is_file) = match named {
        Location::Local(path) => (Location::Local(std::path::absolute(path)?), name.is_file()),
        remote => (remote, METADATA.iter().any(|file| Path::new(&shown(name)).ends_with(file))),
    };
    let root = named.parent().filter(|_| is_file).unwrap_or(named);
    let chosen = find_array(&root, options.dataset.as_deref())?;
    let folder = root.join(&chosen);
    let node = Node::at(&folder)?.filter(Node::is_array).ok_or_else(|| err!(InvalidData, "`{chosen}` is missing"))?;

    let mut input = open_array(&shown(name), &folder, &node.metadata, options)?;
    let header = &mut input.header;
    header.extras.provenance = Provenance::from_json(&node.attributes[Provenance::KEY]);
    let of_group = ome::describe(header, &folder)?;
    if of_group.is_some() {
        input.format = Format::OmeZarr;
    }
    geometry::label(header, &geometry::names(&node.metadata["dimension_names"]).unwrap_or_default());
    geometry::read_axes(header, &node.attributes);
    geometry::read_scales(header, &node.attributes);
    let packed = Packed::from_attributes(header.dtype, &node.attributes, None, &node.metadata["fill_value"])?;
    let applied = if packed.changes_values() { &packed::KEYS[..] } else { &[] };
    kept::gather(header, &node.attributes, &of_group.unwrap_or_default(), applied);
    Ok(packed.unpack(input))
}

/// The samples of the array in `folder`, with a bare header. `name` is what errors call it.
pub(super) fn open_array(name: &str, folder: &Location, metadata: &Value, options: &ReadOptions) -> Result<Input> {
    let Array { header, chunking, keys, shards } = array::parse(metadata)?;
    // On a disk an entry of an index is cheap to read again.
    let index_bytes = if folder.is_remote() && !shards.is_empty() { options.buffer_bytes / 8 } else { 0 };
    let store = Folder::new(folder.clone(), keys, shards, &chunking.chunk, index_bytes);
    let options = options.within(options.buffer_bytes - index_bytes);
    let (access, source) = chunked::reader(name, &header, chunking, store, &options)?;
    Ok(Input { header, format: Format::Zarr, access, source, companions: vec![folder.name()] })
}

/// A checksum of an array's metadata and of a few chunks that are spread over it.
pub(crate) fn checksum_of_sample(folder: &Location) -> Result<u32> {
    let node = Node::at(folder)?.ok_or_else(|| err!(InvalidData, "{folder} is no longer there"))?;
    let Array { header, chunking, keys, shards } = array::parse(&node.metadata)?;
    let most = chunked::most_stored_bytes(chunking.bytes(&header)?);
    let counts = Vec::from_iter(header.shape.iter().zip(&chunking.chunk).map(|(side, chunk)| side.div_ceil(*chunk)));
    let all = 0..counts.iter().product();
    let store = Folder::new(folder.clone(), keys, shards, &chunking.chunk, 0);

    let checksum = Mutex::new(crc32c::crc32c(format!("{}{}", node.metadata, node.attributes).as_bytes()));
    let picks = spread(&all, SAMPLED_CHUNKS.min(all.len()), 1);
    share(threads_within(SAMPLING_BYTES, most as u64, SAMPLED_CHUNKS), picks, |index| {
        let found =
            store.fetch(&unravel(index as u64, &counts), most).map_err(|error| folder.failed_to("read", error))?;
        let sum = found.map_or(0, |stored| crc32c::crc32c_append(index as u32, &stored.bytes));
        let mut checksum = lock(&checksum);
        *checksum = checksum.wrapping_add(sum);
        Ok(())
    })?;
    Ok(*lock(&checksum))
}
