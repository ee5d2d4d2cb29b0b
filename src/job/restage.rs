//! Scratch copies of an input or an output whose own layout would make the plan's regions slow.

use std::{fs::File, ops::ControlFlow, path::Path};

use super::Watcher;
use crate::{
    DType, Plan, Samples, Sink, Source,
    error::{Result, ensure},
    formats::Access,
    volume::{Axes, Permuted, RawVolume, blocks, permute, region_len, slab_shape},
};

const MAX_BLOCK_BYTES: u64 = 64 << 20;
/// Each interleaved channel goes over the whole file, which is cheaper than two copies up to here.
const MAX_INTERLEAVED: usize = 4;

pub(super) struct Restaging {
    pub of_input: bool,
    pub of_output: bool,
    shape: Vec<usize>,
    /// The order of a copy's axes: time points and channels first.
    order: Vec<usize>,
}

impl Restaging {
    pub fn new(shape: &[usize], axes: &Axes, access: &Access, plan: &Plan) -> Self {
        let spatial: Vec<bool> = axes.spatial().collect();
        let interleaved: usize = shape
            .iter()
            .zip(&spatial)
            .rev()
            .take_while(|&(&side, &spatial)| side == 1 || !spatial)
            .map(|(side, _)| side)
            .product();
        let of_output = interleaved > MAX_INTERLEAVED && interleaved < shape.iter().product();
        let mut order: Vec<usize> = (0..shape.len()).collect();
        order.sort_by_key(|&axis| spatial[axis]);
        let of_input = of_output || *access == Access::Transposed || (*access != Access::Any && plan.tiles() > 1);
        Self { of_input, of_output, shape: shape.into(), order }
    }

    pub fn scratch(&self, folder: &Path, dtype: DType) -> Result<Permuted<RawVolume<File>>> {
        Ok(Permuted::new(
            RawVolume::scratch(folder, &permute(&self.shape, &self.order), dtype)?,
            &self.shape,
            self.order.clone(),
        ))
    }
}

/// `stage` is what the watcher is told.
pub(super) fn copy(
    from: &mut dyn Source,
    access: &Access,
    to: &mut dyn Sink,
    host_budget: u64,
    stage: &'static str,
    watcher: &mut Watcher<'_>,
) -> Result<()> {
    let (shape, dtype) = (from.shape().to_vec(), from.dtype());
    // Reordering the axes takes a second block.
    let most = (host_budget / 2).min(MAX_BLOCK_BYTES) as usize / dtype.bytes();
    let block = if *access == Access::Transposed { long_at_both_ends(&shape, most) } else { slab_shape(&shape, most) };
    let mut samples = Samples::new(dtype, block.iter().product())?;
    let (mut done, total) = (0.0, shape.iter().map(|&side| side as f64).product::<f64>());
    for region in blocks(&shape, &block) {
        samples.set_len(region_len(&region));
        from.read(&region, &mut samples)?;
        to.write(&region, &samples)?;
        done += samples.len() as f64;
        ensure!(watcher(stage, done / total) == ControlFlow::Continue(()), Cancelled, "the run was cancelled");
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
