//! Stein's unbiased estimate of the squared error, by Monte Carlo, and the weight where it is least.
//!
//! For noise of covariance Σ it is `‖u − f‖² + 2·tr(Σ·∂u/∂f)`, less a constant. The trace is the
//! mean of `b·(u(f + εb) − u(f))/ε` over probes `b` of that covariance.

use std::ops::ControlFlow;

use ndarray::{Array3, Axis, Slice, Zip, s};

use super::{
    noise::{Noise, kernel},
    sample::Sample,
};
use crate::{
    Device, Norm,
    backend::{block_on, cpu},
    denoise::{builder::DenoiserBuilder, choice::Choice, solve::Solver},
    error::Result,
};

const ITERATIONS: usize = 30;
/// Large enough to smooth the solver's kinks, and small enough to add little noise.
const EPSILON: f32 = 0.3;
/// The weights tried are half the noise's RMS times these powers of this ratio.
const POWERS: [i32; 2] = [-8, 6];
const RATIO: f64 = 1.6;
/// Voxels this near a cut lack neighbours that they have in the volume, so they do not count.
const MARGIN: usize = 2;
/// A smaller sample is probed several times.
const FEW_VOXELS: usize = 1 << 14;

pub(super) fn best_weight(sample: &Sample, noise: &Noise, norm: Norm) -> Result<f64> {
    let repeats = (FEW_VOXELS / sample.blocks.iter().map(Array3::len).sum::<usize>()).clamp(1, 8);
    let mut seed = 0;
    let blocks = sample.blocks.iter().cycle().take(repeats * sample.blocks.len());
    let mut probed: Vec<_> = blocks.map(|block| (block, probe(block, noise, &mut seed))).collect();
    probed.retain(|(_, probe)| probe.iter().any(|&value| value != 0.0));

    // Every setting that has a default in the environment is given, so that the environment cannot change the weight.
    let settings = DenoiserBuilder::default().iterations(ITERATIONS).norm(norm).spacing(&sample.spacing);
    let settings = settings.keep_nan(sample.blocks.iter().flatten().any(|value| value.is_nan()));
    let device = cpu::find(1).open().map(|(backend, info)| Device::new(backend, info))?;
    let mut solver = Solver::new(settings.device_memory(4 << 20).host_memory(6 << 20).check()?, &[device])?;

    let weight_at = |power: f64| 0.5 * noise.sigma() * RATIO.powf(power);
    let margins = sample.is_cut.map(|is_cut| if is_cut { MARGIN } else { 0 });
    let mut risk = |power: i32| {
        let weight = weight_at(power.into());
        probed.iter().map(|(block, probe)| block_risk(&mut solver, weight, block, probe, margins)).sum::<Result<f64>>()
    };
    let (mut at, mut risks) = (0, [risk(-1)?, risk(0)?, risk(1)?]);
    while risks[0] < risks[1] && at - 1 > POWERS[0] {
        (at, risks) = (at - 1, [risk(at - 2)?, risks[0], risks[1]]);
    }
    while risks[2] < risks[1].min(risks[0]) && at + 1 < POWERS[1] {
        (at, risks) = (at + 1, [risks[1], risks[2], risk(at + 2)?]);
    }
    let curvature = risks[0] + risks[2] - 2.0 * risks[1];
    let vertex = if curvature > 0.0 { (0.5 * (risks[0] - risks[2]) / curvature).clamp(-1.0, 1.0) } else { 0.0 };
    Ok(weight_at(f64::from(at) + vertex))
}

fn block_risk(
    solver: &mut Solver,
    weight: f64,
    block: &Array3<f32>,
    probe: &Array3<f32>,
    margins: [usize; 3],
) -> Result<f64> {
    let mut solve = |noisy: &Array3<f32>| {
        let mut clean = Array3::<f32>::zeros(noisy.dim());
        let (parameters, observer) =
            (solver.first_parameters(Choice::plain(weight), None, 0.0), &mut |_| ControlFlow::Continue(()));
        block_on(solver.run(parameters, &mut noisy.view(), &mut clean.view_mut(), &mut (), observer)).map(|_| clean)
    };
    let nudged = solve(&Zip::from(block).and(probe).map_collect(|f, b| f + EPSILON * b))?;
    let mut terms = solve(block)?;
    Zip::from(&mut terms).and(block).and(probe).and(&nudged).for_each(|u, f, b, nudged| {
        *u = (*u - f).powi(2) + 2.0 * b * (nudged - *u) / EPSILON;
    });
    let inner = terms.slice_each_axis(|axis| Slice::from(margins[axis.axis.0]..axis.len - margins[axis.axis.0]));
    Ok(inner.iter().filter(|term| !term.is_nan()).map(|&term| f64::from(term)).sum())
}

/// Noise like the block's own, and so none where the block is blank.
fn probe(block: &Array3<f32>, noise: &Noise, seed: &mut u64) -> Array3<f32> {
    let size: [usize; 3] = block.dim().into();
    let mut probe = Array3::zeros(size);
    for (variance, blur) in noise.0.iter().filter(|(variance, _)| variance.sqrt() > 0.02 * noise.sigma()) {
        let kernels = blur.map(kernel);
        let padded = [0, 1, 2].map(|axis| size[axis] + kernels[axis].len() - 1);
        let mut term = Array3::from_shape_simple_fn(padded, || normal(seed));
        for (axis, taps) in kernels.iter().enumerate().filter(|(_, taps)| taps.len() > 1) {
            let shifted = |by: usize| term.slice_axis(Axis(axis), (by..by + size[axis]).into());
            let mut blurred = Array3::zeros(shifted(0).dim());
            taps.iter().enumerate().for_each(|(by, &tap)| blurred.scaled_add(tap as f32, &shifted(by)));
            term = blurred;
        }
        probe.scaled_add(variance.sqrt() as f32, &term);
    }
    for (row, mut probe) in block.rows().into_iter().zip(probe.rows_mut()) {
        for (at, run) in row.windows(4).into_iter().enumerate() {
            if run.iter().all(|&value| value == run[0] || value.is_nan()) {
                probe.slice_mut(s![at..at + 4]).fill(0.0);
            }
        }
    }
    probe
}

/// Near enough: the sum of four uniform numbers, from SplitMix64.
fn normal(seed: &mut u64) -> f32 {
    *seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (*seed ^ *seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    let sum: f32 = [0, 16, 32, 48].map(|shift| f32::from(((bits ^ bits >> 31) >> shift) as u16)).iter().sum();
    (sum / 65536.0 - 2.0) * 3f32.sqrt()
}
