//! The samples of one dataset, in any layout.

use std::fs::File;

use hdf5_reader::{
    error::Error as Failure,
    io::Cursor,
    messages::{HdfMessage, filter_pipeline::FilterDescription, layout::DataLayout},
};

use super::{
    bits::Bits,
    index::Index,
    messages,
    node::{Node, explain},
    numbers::number,
    object::message,
    virtual_dataset::VirtualDataset,
};
use crate::{
    Source,
    error::{Result, ensure, err},
    formats::{
        Access, Format, Header, Input, ReadOptions,
        chunked::{self, Chunking, Codec, Packing, Store, Stored},
        input::check_length,
    },
    memory::Block,
    volume::{RawVolume, slab_shape, swap_bytes},
};

/// A layout of version 1 or 2, from HDF5 before 1.6.3, which the library misreads.
fn old_layout(body: &[u8], offset_bytes: u8) -> Result<DataLayout, Failure> {
    const COMPACT: u8 = 0;
    const CONTIGUOUS: u8 = 1;
    const CHUNKED: u8 = 2;
    let mut cursor = Cursor::new(body);
    // The version comes first, and five spare bytes last.
    let start = cursor.read_bytes(8)?;
    let (count, class) = (start[1], start[2]);
    let address = if class == COMPACT { 0 } else { cursor.read_offset(offset_bytes)? };
    let dims: Vec<u32> = (0..count).map(|_| cursor.read_u32_le()).collect::<Result<_, _>>()?;
    match class {
        COMPACT => {
            let len = cursor.read_u32_le()?;
            Ok(DataLayout::Compact { data: cursor.read_bytes(len as usize)?.into() })
        }
        CONTIGUOUS => Ok(DataLayout::Contiguous { address, size: 0 }),
        CHUNKED => Ok(DataLayout::Chunked { address, dims, element_size: 0, chunk_indexing: None }),
        _ => Err(Failure::UnsupportedLayoutClass(class)),
    }
}

/// A single number is an array of one. `nesting` counts the virtual datasets that it is a source of.
pub(super) fn open(node: &Node, options: &ReadOptions, nesting: usize) -> Result<Input> {
    let Node { path, file, .. } = node;
    let ((space, datatype), shape) =
        node.array().zip(node.shape()).ok_or_else(|| err!(InvalidData, "it is not a dataset"))?;
    let stored = messages::scan(file, node.address).map_err(explain)?;
    let stored = |kind: u8| stored.iter().find(|found| found.0 == u16::from(kind)).map_or(&[][..], |found| &found.1);
    let (dtype, swapped) = number(datatype)
        .ok_or_else(|| err!(InvalidData, "its type is not supported; save it as plain integers or real numbers"))?;
    let bits = Bits::of(stored(message::DATATYPE), dtype)?;
    let shape = if shape.is_empty() { vec![1] } else { shape };
    let header = Header::bare(shape.clone(), dtype);
    let bytes = header.bytes()?;

    let (mut layout, mut filters, mut fill) = (None, &[][..], Vec::new());
    for message in node.messages.iter() {
        match message {
            HdfMessage::DataLayout(message) => layout = Some(message.layout.clone()),
            HdfMessage::FilterPipeline(pipeline) => filters = &pipeline.filters,
            HdfMessage::FillValue(message) => fill = message.value.clone().unwrap_or(fill),
            HdfMessage::ExternalFiles(_) => {
                return Err(err!(InvalidData, [raw], "its samples lie in raw files beside it; open those"));
            }
            _ => {}
        }
    }
    if fill.is_empty() {
        fill = vec![0; dtype.bytes()];
    }
    ensure!(fill.len() == dtype.bytes(), InvalidData, "it is damaged: its fill value is not a {dtype}");
    swap_bytes(&mut fill, if swapped { dtype.bytes() } else { 1 });
    // A layout starts with its version and its class, and a chunked one goes on with flags.
    if let layout @ [4 | 5, message::VIRTUAL_CLASS, ..] = stored(message::LAYOUT) {
        let virtual_dataset = VirtualDataset::new(node, layout, &header, fill, options, nesting, open)?;
        let (companions, source) = (virtual_dataset.files(), Box::new(virtual_dataset));
        return Ok(Input { header, format: Format::Hdf5, access: Access::Slices, source, companions });
    }

    if let old @ [1 | 2, ..] = stored(message::LAYOUT) {
        layout = Some(old_layout(old, node.sizes().0).map_err(explain)?);
    }

    let (name, base) = (path.display(), file.superblock().base_address);
    let unwritten = |address| Cursor::is_undefined_offset(address, file.superblock().offset_size);
    let (access, source): (_, Box<dyn Source>) = match layout.ok_or_else(|| err!(InvalidData, "it has no layout"))? {
        DataLayout::Compact { ref data } => {
            check_length(data.len() as u64, bytes)?;
            let mut block = Block::new(data.len() as u64)?;
            block.copy_from_slice(data);
            (Access::Any, Box::new(RawVolume::new(block, name, &shape, dtype, 0, swapped)))
        }
        DataLayout::Contiguous { address, .. } | DataLayout::Chunked { address, .. } if unwritten(address) => {
            log::warn!("the dataset was never written, so it holds only its fill value");
            let chunking = Chunking::plain(slab_shape(&shape, 1 << 16), fill);
            (Access::Any, chunked::reader(name, &header, chunking, Unwritten, &options.within(u64::MAX))?.1)
        }
        DataLayout::Contiguous { address, .. } => {
            check_length(file.storage().len(), address.saturating_add(bytes))?;
            (Access::Any, Box::new(RawVolume::new(File::open(path)?, name, &shape, dtype, base + address, swapped)))
        }
        DataLayout::Chunked { address, ref dims, ref chunk_indexing, .. } => {
            // The size of a sample may follow, as a last axis.
            let chunk: Vec<u32> = dims.iter().copied().take(shape.len()).collect();
            let chunking = Chunking {
                swapped,
                codecs: filters.iter().map(|filter| codec(filter, dtype.bytes())).collect::<Result<_>>()?,
                ..Chunking::plain(chunk.iter().map(|&side| side as usize).collect(), fill)
            };
            let index = Index {
                file: file.clone(),
                samples: File::open(path)?.into(),
                last_found: Default::default(),
                address,
                kind: chunk_indexing.clone(),
                shape: space.dims.clone(),
                max_shape: space.max_dims.as_ref().unwrap_or(&space.dims).clone(),
                chunk,
                sample_bytes: dtype.bytes(),
                plain_edges: matches!(stored(message::LAYOUT), [4 | 5, _, flags, ..] if flags & 1 != 0),
            };
            let fits = [&index.shape, &index.max_shape].iter().all(|sides| sides.len() == shape.len())
                && index.shape.iter().zip(&index.max_shape).all(|(a, b)| a <= b);
            ensure!(fits, InvalidData, "it is damaged: its shape is larger than its maximum");
            chunked::reader(name, &header, chunking, index, options)?
        }
    };
    let source = bits.into_iter().fold(source, |source, bits| bits.widen(source));
    Ok(Input { header, format: Format::Hdf5, access, source, companions: Vec::new() })
}

fn codec(filter: &FilterDescription, sample_bytes: usize) -> Result<Codec> {
    let setting = |index: usize| filter.client_data.get(index).map_or(0, |&value| value as usize);
    let bitshuffle = |packing| Codec::Bitshuffle { sample_bytes, block: setting(3), packing };
    Ok(match (filter.id, setting(4)) {
        (1, _) => Codec::Zlib,
        (2, _) => Codec::Shuffle(sample_bytes),
        (3, _) => Codec::Fletcher32,
        (4..=6, _) => Codec::Hdf5(filter.clone(), sample_bytes),
        (307, _) => Codec::Bzip2,
        (32000, _) => Codec::Lzf,
        (32001, _) => Codec::Blosc,
        (32004, _) => Codec::Lz4Blocks,
        (32008, 0) => bitshuffle(None),
        (32008, 2) => bitshuffle(Some(Packing::Lz4)),
        (32008, 3) => bitshuffle(Some(Packing::Zstd)),
        (32015, _) => Codec::Zstd,
        (id, _) => {
            let name = filter.name.as_deref().and_then(|name| name.split(';').next()).unwrap_or("unnamed");
            return Err(err!(
                InvalidData,
                "its filter {id} ({name}) is not supported; copy it with `h5repack -f GZIP=1`"
            ));
        }
    })
}

struct Unwritten;

impl Store for Unwritten {
    fn fetch(&self, _: &[usize], _: usize) -> Result<Option<Stored>> {
        Ok(None)
    }
}
