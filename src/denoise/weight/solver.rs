//! Runs the solver on a sample's blocks, on one thread of the CPU, so that no device or budget changes a choice.

use std::ops::ControlFlow;

use ndarray::{Array5, ArrayView5};

use super::places::Places;
use crate::{
    Device, Method, Model, Norm,
    backend::{block_on, cpu},
    denoise::{builder::DenoiserBuilder, choice::Choice, run::Destination, solve::Solver},
    error::Result,
};

/// What one channel may spend before the search for TGV's ratio stops early, in iterations of TGV on one voxel.
const WORK: f64 = 6e8;
/// Rows that are shorter than this leave most of a SIMD vector empty.
const SHORT_ROW: usize = 16;

/// All that decides a result, but for the weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Setup {
    /// The model is TGV if there is one.
    pub tgv_ratio: Option<f64>,
    /// Whether the shot-noise transform is applied.
    pub stabilises: bool,
    pub iterations: usize,
    pub method: Method,
}

impl Setup {
    /// With enough iterations to compare weights by.
    pub fn tv(stabilises: bool) -> Self {
        Self { tgv_ratio: None, stabilises, iterations: 40, method: Method::Ramp }
    }

    /// Likewise, with the same noise as this.
    pub fn tgv(self, ratio: f64) -> Self {
        Self { tgv_ratio: Some(ratio), iterations: 100, ..self }
    }
}

pub(super) struct TrialSolver {
    device: Device,
    norm: Norm,
    spacing: [f64; 3],
    /// The axes of a sample, in the order in which the solver gets them. The result does not depend on it.
    order: [usize; 5],
    work: f64,
}

impl TrialSolver {
    pub fn new(places: &Places, norm: Norm) -> Result<Self> {
        let device = cpu::find(1).open().map(|(backend, info)| Device::new(backend, info))?;
        let mut axes = [0, 1, 2];
        if places.size[2] < SHORT_ROW {
            axes.sort_by_key(|&axis| places.size[axis]);
        }
        let [z, y, x] = axes.map(|axis| axis + 2);
        Ok(Self { device, norm, spacing: axes.map(|axis| places.spacing[axis]), order: [0, 1, z, y, x], work: 0.0 })
    }

    /// The axes are the block, the channel, z, y and x. Several channels are coupled.
    pub fn solve(&mut self, setup: Setup, weight: f64, noisy: ArrayView5<'_, f32>) -> Result<Array5<f32>> {
        let is_tgv = setup.tgv_ratio.is_some();
        self.work += (noisy.len() * setup.iterations) as f64 * if is_tgv { 1.0 } else { 0.25 };
        // Every setting that has a default in the environment is given, so that the environment cannot change a choice.
        let settings = DenoiserBuilder::default().axes("TCZYX").spacing(&self.spacing).norm(self.norm);
        let settings = settings.iterations(setup.iterations).couple_channels(noisy.dim().1 > 1);
        let settings = if is_tgv { settings.model(Model::Tgv) } else { settings.method(setup.method) };
        let budget: u64 = if is_tgv || noisy.dim().1 > 1 { 24 << 20 } else { 4 << 20 };
        let settings = settings.keep_nan(noisy.iter().any(|value| value.is_nan()));
        let settings = settings.device_memory(budget).host_memory(budget + budget / 2).check()?;
        let mut solver = Solver::new(settings, std::slice::from_ref(&self.device))?;

        let choice = Choice { tgv_ratio: setup.tgv_ratio, ..Choice::plain(weight) };
        let (parameters, observer) = (solver.first_parameters(choice, None, 0.0), &mut |_| ControlFlow::Continue(()));
        let mut clean = Array5::<f32>::zeros(noisy.dim());
        let (mut source, mut sink) = (noisy.permuted_axes(self.order), clean.view_mut().permuted_axes(self.order));
        block_on(solver.run(parameters, &mut source, (&mut sink, Destination::Sink), &mut (), observer))?;
        Ok(clean)
    }

    /// It counts work and not time, so that the choice is the same on every machine.
    pub fn has_spent_its_share(&self, channels: usize) -> bool {
        self.work > WORK * channels as f64
    }
}
