//! Volumes that are put together from several datasets, or from some of the frames of one.

use std::ops::Range;

use super::{dataset, node::Node};
use crate::{
    DType, Samples, Source,
    error::{Result, ensure, err},
    formats::{Access, Format, Header, Input, ReadOptions},
    volume::{Seal, check_access, region_len, region_shape, show_shape, unravel},
};

/// Fills `out` from parts that lie end to end, each with its count of samples. They are read from the last to the
/// first, into the start of `out`, and then moved to their places, so that no other buffer is needed.
fn read_parts<P>(
    out: &mut Samples,
    parts: impl DoubleEndedIterator<Item = (P, usize)>,
    mut read: impl FnMut(P, &mut Samples) -> Result<()>,
) -> Result<()> {
    let (dtype, mut start) = (out.dtype(), out.len());
    for (part, len) in parts.rev().filter(|part| part.1 > 0) {
        out.lend(dtype, len, |samples| read(part, samples))?;
        start -= len;
        if start > 0 {
            out.as_bytes_mut().copy_within(..len * dtype.bytes(), start * dtype.bytes());
        }
    }
    Ok(())
}

/// One dataset for each time point and channel.
struct Stack {
    header: Header,
    /// With their paths, in C order.
    images: Vec<(String, Node)>,
    options: ReadOptions,
    chunk: Option<Vec<usize>>,
    /// One at a time, so that it can have the whole budget.
    open: Option<(usize, Box<dyn Source>)>,
}

/// A volume of `images`, which has `channels` of them for each time point. It has the first `sides` of each along z, y
/// and x, and a T or C axis only where there are several.
pub(super) fn stack(
    images: Vec<(String, Node)>,
    channels: usize,
    sides: [usize; 3],
    options: &ReadOptions,
) -> Result<Input> {
    let (path, node) = images.first().ok_or_else(|| err!(InvalidData, "it holds no image"))?;
    let first = dataset::open(node, options, 0).map_err(|error| error.about(path))?;
    for (path, other) in &images {
        let shape = other.shape().unwrap_or_default();
        let covers = shape.len() == 3 && shape.iter().zip(sides).all(|(&stored, side)| stored >= side);
        ensure!(
            covers && other.array().map(|array| array.1) == node.array().map(|array| array.1),
            InvalidData,
            [dataset],
            "{path} does not hold {} voxels of {}; choose one image",
            show_shape(&sides),
            first.header.dtype
        );
    }
    let outer = [('T', images.len() / channels), ('C', channels)].into_iter().filter(|axis| axis.1 > 1);
    let header = Header::labelled(outer.chain("ZYX".chars().zip(sides)), first.header.dtype);
    header.bytes()?;
    let stacked = |chunk: &[usize]| -> Vec<usize> {
        let within = chunk.iter().zip(sides).map(|(&chunk, side)| chunk.min(side));
        std::iter::repeat_n(1, header.shape.len() - 3).chain(within).collect()
    };
    let access = match first.access {
        Access::Chunks(chunk) => Access::Chunks(stacked(&chunk)),
        other => other,
    };
    let chunk = first.source.as_chunk_shape(Seal).map(|chunk| stacked(&chunk));
    let companions = images.iter().map(|image| image.1.path.to_path_buf()).chain(first.companions).collect();
    let source = Stack { header: header.clone(), images, options: options.clone(), chunk, open: None };
    Ok(Input { header, format: Format::Hdf5, access, source: Box::new(source), companions })
}

impl Source for Stack {
    fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    fn dtype(&self) -> DType {
        self.header.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.header.shape, self.header.dtype, region, out)?;
        let (outer, inner) = region.split_at(region.len() - 3);
        let parts = (0..region_len(outer)).map(|part| (part as u64, region_len(inner)));
        read_parts(out, parts, |part, samples| {
            let places = unravel(part, &region_shape(outer)).into_iter().zip(outer).zip(&self.header.shape);
            let index = places.fold(0, |index, ((at, range), side)| index * side + range.start + at);
            let (path, node) = &self.images[index];
            let mut source = match self.open.take().filter(|open| open.0 == index) {
                Some((_, source)) => source,
                None => dataset::open(node, &self.options, 0).map_err(|error| error.about(path))?.source,
            };
            source.read(inner, samples).map_err(|error| error.about(path))?;
            self.open = Some((index, source));
            Ok(())
        })
    }

    fn as_chunk_shape(&self, _: Seal) -> Option<Vec<usize>> {
        self.chunk.clone()
    }
}

/// Some of the places along a source's first axis.
struct Frames {
    all: Box<dyn Source>,
    kept: Vec<usize>,
    shape: Vec<usize>,
}

/// The input with only these places along its first axis, which are in rising order.
pub(super) fn frames(mut input: Input, kept: Vec<usize>) -> Input {
    input.header.shape[0] = kept.len();
    if let Access::Chunks(chunk) = &mut input.access {
        chunk[0] = chunk[0].min(kept.len());
    }
    let shape = input.header.shape.clone();
    Input { source: Box::new(Frames { all: input.source, kept, shape }), ..input }
}

impl Source for Frames {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.all.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        check_access(&self.shape, self.dtype(), region, out)?;
        let runs = self.kept[region[0].clone()].chunk_by(|frame, next| frame + 1 == *next);
        let parts = runs.map(|run| (run[0]..run[0] + run.len(), run.len() * region_len(&region[1..])));
        read_parts(out, parts, |run, samples| self.all.read(&[&[run], &region[1..]].concat(), samples))
    }

    fn as_chunk_shape(&self, seal: Seal) -> Option<Vec<usize>> {
        let chunk = self.all.as_chunk_shape(seal)?;
        Some(chunk.iter().zip(&self.shape).map(|(&chunk, &side)| chunk.min(side)).collect())
    }
}
