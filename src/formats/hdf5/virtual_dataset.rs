//! A virtual dataset: boxes of other datasets, in this file or in others, put side by side.

use std::{ops::Range, path::PathBuf};

use hdf5_reader::{error::Error as Failure, io::Cursor};

use super::{
    node::{Node, explain},
    numbers,
};
use crate::{
    DType, Samples, Source,
    error::{Result, ensure, err},
    formats::{
        Header, ReadOptions,
        chunked::{Patch, paste},
        input::Input,
    },
    volume::{Number, Region, blocks, check_access, placed, region_len, region_shape, slab_shape, whole, with_element},
};

const MAX_NESTING: usize = 4;
const MAX_PIECE_SAMPLES: u64 = 4 << 20;
/// A piece as it is read, and three copies on its way to another type.
const PIECE_BYTES_PER_SAMPLE: u64 = 32;

/// Opens one of the sources, which may be a virtual dataset itself, at this depth of nesting.
type OpenDataset = fn(&Node, &ReadOptions, usize) -> Result<Input>;

struct Tile {
    file: PathBuf,
    dataset: String,
    /// `None` for all of the source.
    from: Option<Region>,
    to: Region,
}

pub(super) struct VirtualDataset {
    header: Header,
    fill: Vec<u8>,
    tiles: Vec<Tile>,
    /// For the open source, which has half the buffers. The other half is for the pieces.
    options: ReadOptions,
    nesting: usize,
    open_dataset: OpenDataset,
    /// One at a time, since there may be a file for each slice.
    open: Option<(usize, Box<dyn Source>)>,
}

impl VirtualDataset {
    /// `layout` is the body of the dataset's layout message.
    pub fn new(
        node: &Node,
        layout: &[u8],
        header: &Header,
        fill: Vec<u8>,
        options: &ReadOptions,
        nesting: usize,
        open_dataset: OpenDataset,
    ) -> Result<Self> {
        ensure!(
            nesting < MAX_NESTING,
            InvalidData,
            "its virtual datasets lie more than {MAX_NESTING} deep, or in a circle"
        );
        let list = node.global(&mut Cursor::new(&layout[2..])).map_err(explain)?;
        let mut tiles = Vec::new();
        for (file, dataset, from, to) in parse(&mut Cursor::new(&list), node.sizes().1).map_err(explain)? {
            // HDF5 would fill in for a missing file, which is never what a user wants denoised.
            let file = if file == "." { node.path.to_path_buf() } else { node.neighbour(&file.replace("%%", "%"))? };
            let to = to.unwrap_or_else(|| whole(&header.shape));
            ensure!(
                to.len() == header.shape.len(),
                InvalidData,
                "it is damaged: a source has the wrong number of axes"
            );
            tiles.push(Tile { file, dataset: dataset.replace("%%", "%"), from, to });
        }
        Ok(Self {
            header: header.clone(),
            fill,
            tiles,
            options: options.within(options.buffer_bytes / 2),
            nesting,
            open_dataset,
            open: None,
        })
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.tiles.iter().map(|tile| tile.file.clone()).collect()
    }

    /// Copies what a tile has of a region.
    fn copy(&mut self, index: usize, region: &[Range<usize>], out: &mut [u8]) -> Result<()> {
        let (Tile { file, dataset, from, to }, dtype) = (&self.tiles[index], self.header.dtype);
        let common: Region = to.iter().zip(region).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect();
        if common.iter().any(Range::is_empty) {
            return Ok(());
        }
        let mut source = match self.open.take().filter(|open| open.0 == index) {
            Some((_, source)) => source,
            None => {
                let node = Node::root(file)?.find(dataset)?.ok_or_else(|| err!(InvalidData, "it is missing"))?;
                (self.open_dataset)(&node, &self.options, self.nesting + 1)?.source
            }
        };
        // Axes of length 1 may come and go, as when images are stacked.
        let from = from.clone().unwrap_or_else(|| whole(source.shape()));
        let long = |region: &Region| (0..region.len()).filter(|&axis| region[axis].len() != 1).collect::<Vec<_>>();
        let (theirs, ours) = (long(&from), long(to));
        let alike = theirs.iter().map(|&axis| from[axis].len()).eq(ours.iter().map(|&axis| to[axis].len()));
        ensure!(alike, InvalidData, "it is reshaped, which is not supported; copy the whole with `h5repack -l CONTI`");

        let shape = region_shape(&common);
        let most = (self.options.buffer_bytes / PIECE_BYTES_PER_SAMPLE).min(MAX_PIECE_SAMPLES);
        let (block, order) = (slab_shape(&shape, most as usize), Vec::from_iter(0..shape.len()));
        let mut samples = Samples::new(source.dtype(), block.iter().product())?;
        for within in blocks(&shape, &block) {
            let piece = placed(&within, &common);
            let mut wanted = from.clone();
            for (&theirs, &ours) in theirs.iter().zip(&ours) {
                let start = from[theirs].start + (piece[ours].start - to[ours].start);
                wanted[theirs] = start..start + piece[ours].len();
            }
            samples.set_len(region_len(&piece));
            source.read(&wanted, &mut samples)?;
            let converted = (source.dtype() != dtype).then(|| convert(&samples, dtype));
            paste(Patch::Samples(converted.as_deref().unwrap_or(samples.as_bytes()), &order), &piece, out, region)?;
        }
        self.open = Some((index, source));
        Ok(())
    }
}

/// As HDF5 does it, which rounds to an integer towards zero.
fn convert(samples: &Samples, dtype: DType) -> Vec<u8> {
    let values = numbers::widen(samples.as_bytes(), samples.dtype(), false).into_iter();
    let values = values.map(|value| if dtype.family() == 'f' { value } else { value.trunc() });
    with_element!(dtype, T => values.flat_map(|value| T::nearest(value).to_ne_bytes()).collect())
}

impl Source for VirtualDataset {
    fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    fn dtype(&self) -> DType {
        self.header.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.header.shape, self.header.dtype, region, out)?;
        if out.len() > 0 {
            paste(Patch::Constant(&self.fill), region, out.as_bytes_mut(), region)?;
        }
        (0..self.tiles.len()).try_for_each(|index| {
            self.copy(index, region, out.as_bytes_mut()).map_err(|error| {
                let Tile { file, dataset, .. } = &self.tiles[index];
                error.about(format_args!("the source {dataset} in {}", file.display()))
            })
        })
    }
}

/// The names of a source's file and dataset, and the boxes that it is taken from and put in.
type Mapping = (String, String, Option<Region>, Option<Region>);

fn parse(cursor: &mut Cursor<'_>, length_bytes: u8) -> Result<Vec<Mapping>, Failure> {
    const SAME_FILE: u8 = 4;
    let (version, mut mappings) = (cursor.read_u8()?, Vec::<Mapping>::new());
    for _ in 0..cursor.read_length(length_bytes)? {
        // From HDF5 2.0 on, a name may be that of an earlier mapping.
        let flags = if version > 0 { cursor.read_u8()? } else { 0 };
        let mut name = |shared: bool, of: fn(&Mapping) -> &String| {
            if !shared {
                return cursor.read_null_terminated_string();
            }
            let earlier = mappings.get(cursor.read_length(length_bytes)? as usize);
            earlier.map(of).cloned().ok_or_else(|| Failure::InvalidData("a source has no name".into()))
        };
        let file = if flags & SAME_FILE != 0 { ".".into() } else { name(flags & 1 != 0, |mapping| &mapping.0)? };
        let dataset = name(flags & 2 != 0, |mapping| &mapping.1)?;
        mappings.push((file, dataset, selection(cursor)?, selection(cursor)?));
    }
    Ok(mappings)
}

/// One box, or `None` for everything.
fn selection(cursor: &mut Cursor<'_>) -> Result<Option<Region>, Failure> {
    const HYPERSLAB: u32 = 2;
    const ALL: u32 = 3;
    let refused = || {
        Failure::InvalidData(
            "a virtual dataset has strided or endless sources; copy it with `h5repack -l CONTI`".into(),
        )
    };
    let (regular, size) = match (cursor.read_u32_le()?, cursor.read_u32_le()?) {
        (ALL, 1) => return cursor.skip(8).map(|()| None),
        (HYPERSLAB, 1) => cursor.skip(8).map(|()| (false, 4))?,
        (HYPERSLAB, 2) => cursor.skip(5).map(|()| (true, 8))?,
        (HYPERSLAB, 3) => (cursor.read_u8()? & 1 != 0, cursor.read_u8()?),
        _ => return Err(refused()),
    };
    let rank = cursor.read_u32_le()? as usize;
    // All ones stands for no limit.
    let mut numbers = |count: usize| -> Result<Vec<usize>, Failure> {
        let next = |_| {
            let number = cursor.read_uvar(size.into())?;
            if Cursor::is_undefined_offset(number, size) || number >> 31 > 0 {
                Err(refused())
            } else {
                Ok(number as usize)
            }
        };
        (0..count).map(next).collect()
    };
    if regular {
        let run = |&[start, stride, count, block]: &[usize; 4]| {
            (count == 1 || stride == block).then(|| start..start + count * block).ok_or_else(refused)
        };
        return numbers(4 * rank)?.as_chunks().0.iter().map(run).collect::<Result<_, _>>().map(Some);
    }
    if numbers(1)? != [1] {
        return Err(refused());
    }
    Ok(Some(numbers(rank)?.into_iter().zip(numbers(rank)?).map(|(first, last)| first..last + 1).collect()))
}
