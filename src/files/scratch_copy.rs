//! Scratch copies of an input or an output whose own layout would make the plan's regions slow.

use std::{fs::File, ops::Range, path::Path};

use crate::{
    DType, Plan, Samples, Sink, Source,
    error::{Result, ensure},
    formats::{Access, Input},
    volume::{
        Axes, Permuted, RawVolume, Region, blocks, cheap_blocks, permute, placed, region_len, region_shape, slab_shape,
        volume_len, within,
    },
};

const MAX_BLOCK_BYTES: u64 = 64 << 20;
/// Each interleaved channel goes over the whole file, which is cheaper than two copies up to here.
const MAX_INTERLEAVED: usize = 4;
/// An input is copied if the tiles and the passes would decode it more often than this.
const MAX_DECODES: usize = 2;

/// Told the share of a copy that is done. An error from it stops the copy.
type Tick<'a> = dyn FnMut(f64) -> Result<()> + 'a;

pub(super) struct ScratchCopies {
    pub of_input: bool,
    /// It depends on the shape alone, so that a resumed run finds its results where they were put.
    pub of_output: bool,
    /// The order of a copy's axes: time points and channels first.
    order: Vec<usize>,
}

/// How many time points and channels alternate sample by sample.
fn interleaved(shape: &[usize], axes: &Axes) -> usize {
    let spatial: Vec<bool> = axes.spatial().collect();
    let fastest = shape.iter().zip(spatial).rev().take_while(|&(&side, spatial)| side == 1 || !spatial);
    Some(fastest.map(|(side, _)| side).product()).filter(|&count| count < shape.iter().product()).unwrap_or(1)
}

/// About how many times a plan decodes each chunk. `sides` are the chunk's along the spatial axes that are longer
/// than 1.
fn decodes(plan: &Plan, sides: &[usize]) -> f64 {
    let (cut, halo) = (&plan.cut, plan.cut.longest_pass() + 1);
    let sides = match *sides {
        [z, y, x] => [z, y, x],
        [z, x] => [z, 1, x],
        _ => [1, 1, sides.first().copied().unwrap_or(1)],
    };
    // Both tiles at a cut decode the chunks that it and their halos pass through.
    let along = |axis: usize| {
        let (cuts, shared) = (cut.tiles[axis] - 1, (sides[axis] + 2 * halo).min(cut.size[axis]));
        1.0 + cuts as f64 * shared as f64 / cut.size[axis] as f64
    };
    cut.passes as f64 * (0..3).map(along).product::<f64>()
}

impl ScratchCopies {
    /// `reach` is what the run reads of the input, and `buffer_bytes` what its reader may cache.
    pub fn new(input: &Input, axes: &Axes, reach: &[Range<usize>], plan: &Plan, buffer_bytes: u64) -> Self {
        let (shape, spatial) = (&input.header.shape, axes.spatial().collect::<Vec<_>>());
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| spatial[axis]);
        let long_axes: Vec<usize> = (0..shape.len()).filter(|&axis| spatial[axis] && shape[axis] > 1).collect();
        let swept = long_axes.first().copied().unwrap_or(0);
        let slow = match &input.access {
            Access::Any => false,
            Access::Transposed => true,
            Access::Slices => plan.tiles() > 1 || plan.passes() > MAX_DECODES,
            Access::Strips(rows) => {
                let strip = [1, *rows, plan.cut.size[2]];
                decodes(plan, &strip[3 - long_axes.len()..]) > MAX_DECODES as f64
            }
            Access::InOrder => {
                plan.tiles() > 1
                    || plan.passes() > 1
                    || (swept..shape.len()).any(|axis| !spatial[axis] && shape[axis] > 1)
            }
            // A sweep works through a layer of chunks at a time, and each image decodes its own.
            Access::Chunks(chunk) => {
                let side = |axis: usize| {
                    if axis > swept && spatial[axis] { reach[axis].len().max(chunk[axis]) } else { chunk[axis] }
                };
                let layer: f64 = (0..shape.len()).map(|axis| side(axis) as f64).product();
                let images: usize =
                    (0..shape.len()).filter(|&axis| !spatial[axis]).map(|axis| chunk[axis].min(shape[axis])).product();
                2.0 * layer * input.header.dtype.bytes() as f64 > buffer_bytes as f64
                    || images > MAX_INTERLEAVED
                    || decodes(plan, &Vec::from_iter(long_axes.iter().map(|&axis| chunk[axis]))) > MAX_DECODES as f64
            }
        };
        let of_output = interleaved(shape, axes) > MAX_INTERLEAVED;
        Self { of_input: slow || of_output, of_output, order }
    }

    /// Copies `reach` to a file with no name, which then stands in for the input.
    pub fn copy_input(
        &self,
        input: &mut Input,
        reach: Region,
        folder: &Path,
        budget: u64,
        tick: &mut Tick<'_>,
    ) -> Result<()> {
        let shape = region_shape(&reach);
        let stored = RawVolume::scratch(folder, &permute(&shape, &self.order), input.header.dtype)?;
        let mut part = Permuted::new(stored, &shape, self.order.clone());
        copy(&mut *input.source, &input.access, &reach, &mut part, budget, tick)?;
        input.source = Box::new(Excerpt { part, reach, shape: input.header.shape.clone() });
        Ok(())
    }

    /// A file for the results, which keeps those that it holds.
    pub fn results(&self, path: &Path, shape: &[usize], dtype: DType) -> Result<Permuted<RawVolume<File>>> {
        Ok(Permuted::new(RawVolume::named(path, &permute(shape, &self.order), dtype)?, shape, self.order.clone()))
    }
}

/// A volume of which only `reach` can be read.
struct Excerpt<S> {
    part: S,
    reach: Region,
    shape: Vec<usize>,
}

impl<S: Source> Source for Excerpt<S> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.part.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        let inside = region.iter().zip(&self.reach).all(|(range, reach)| range.start >= reach.start);
        ensure!(inside, InvalidArgument, "the region {region:?} does not lie within {:?}", self.reach);
        self.part.read(&within(region, &self.reach), out)
    }
}

/// Copies `reach` of a source to a sink of its shape, in blocks that the source finds cheap.
pub(super) fn copy(
    from: &mut dyn Source,
    access: &Access,
    reach: &[Range<usize>],
    to: &mut dyn Sink,
    host_budget: u64,
    tick: &mut Tick<'_>,
) -> Result<()> {
    // Reordering the axes takes a second block.
    let most = (host_budget / 2).min(MAX_BLOCK_BYTES) as usize / from.dtype().bytes();
    let (longest, regions): (_, Box<dyn Iterator<Item = Region>>) = if *access == Access::Transposed {
        let block = long_at_both_ends(&region_shape(reach), most);
        let regions = blocks(&region_shape(reach), &block).map(|region| placed(&region, reach));
        (block.iter().product(), Box::new(regions))
    } else {
        let (longest, regions) = cheap_blocks(reach, from.chunk_shape().as_deref(), most);
        (longest, Box::new(regions))
    };
    let mut samples = Samples::new(from.dtype(), longest)?;
    let mut done = 0.0;
    for region in regions {
        samples.set_len(region_len(&region));
        from.read(&region, &mut samples)?;
        to.write(&within(&region, reach), &samples)?;
        done += samples.len() as f64;
        tick(done / volume_len(reach) as f64)?;
    }
    Ok(())
}

/// A block that makes long runs both in Fortran order and in C order: each end of the shape gets
/// the square root of `most`, and the last end also whatever the first cannot use.
fn long_at_both_ends(shape: &[usize], most: usize) -> Vec<usize> {
    let reversed: Vec<usize> = shape.iter().rev().copied().collect();
    let mut block = slab_shape(&reversed, most.isqrt());
    block.reverse();
    for axis in (0..shape.len()).rev() {
        let others = block.iter().product::<usize>() / block[axis];
        block[axis] = (most / others).clamp(block[axis], shape[axis]);
    }
    block
}
