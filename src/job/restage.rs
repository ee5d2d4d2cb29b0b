//! Copies an input to a scratch file first, where the plan's regions would be slow to read from it.

use std::{ops::ControlFlow, path::Path};

use super::Watcher;
use crate::{
    Plan, Samples, Sink, Source,
    error::{Result, ensure},
    formats::{Access, Input},
    volume::{RawVolume, blocks, region_len, slab_shape},
};

const MAX_BLOCK_BYTES: u64 = 64 << 20;

pub(super) fn is_worthwhile(input: &Input, plan: &Plan) -> bool {
    match input.access {
        Access::Any => false,
        Access::Slices => plan.tiles() > 1,
        Access::Transposed => true,
    }
}

pub(super) fn copy(
    input: &mut Input,
    scratch: &Path,
    host_budget: u64,
    watcher: &mut Watcher<'_>,
) -> Result<Box<dyn Source>> {
    let (shape, dtype) = (&input.header.shape, input.header.dtype);
    // Transposing takes a second block.
    let most = (host_budget / 2).min(MAX_BLOCK_BYTES) as usize / dtype.bytes();
    let block =
        if input.access == Access::Transposed { long_at_both_ends(shape, most) } else { slab_shape(shape, most) };
    let mut samples = Samples::new(dtype, block.iter().product())?;
    let mut copy = RawVolume::scratch(scratch, shape, dtype)?;
    let (mut done, total) = (0.0, input.header.bytes()? as f64);
    for region in blocks(shape, &block) {
        samples.set_len(region_len(&region));
        input.source.read(&region, &mut samples)?;
        copy.write(&region, &samples)?;
        done += samples.as_bytes().len() as f64;
        ensure!(watcher("reading", done / total) == ControlFlow::Continue(()), Cancelled, "the run was cancelled");
    }
    Ok(Box::new(copy))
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
