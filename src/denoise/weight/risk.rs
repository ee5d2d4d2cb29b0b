//! Stein's unbiased estimate of the squared error, by Monte Carlo.
//!
//! For noise of covariance Σ it is `‖u − f‖² + 2·tr(Σ·∂u/∂f)`, less a constant, and a [`Probe`] measures the trace.
//! It is always in the data's units, so that models with and without the shot-noise transform can be compared.

use ndarray::{Array5, ArrayView5, Axis, Slice, Zip, s};

use super::{
    channel::Channel,
    noise::Care,
    probe::Probe,
    random::Random,
    sample::Sample,
    solver::{Setup, TrialSolver},
};
use crate::{
    denoise::shot_noise::Camera,
    error::{Result, ensure},
};

/// Voxels this near a cut lack neighbours that they have in the volume, so they do not count.
const MARGIN: usize = 2;
/// A smaller sample is probed several times.
const FEW_VOXELS: [usize; 2] = [1 << 14, 1 << 16];

/// Means over the voxels, in the sample's units.
#[derive(Clone, Copy, Debug)]
pub(super) struct Risk {
    /// The squared error, plus a constant.
    pub total: f64,
    /// `tr(Σ·∂u/∂f)`. Near the best weight it is about the squared error, and much steadier than the total less the
    /// noise's variance.
    pub trace: f64,
}

/// The sample of a problem that has one weight: a channel, or coupled channels. The arrays' axes are the block, the
/// channel, z, y and x.
pub(super) struct Trial<'a> {
    channels: &'a [Channel],
    noisy: Array5<f32>,
    nudged: Array5<f32>,
    response: Array5<f32>,
    /// What 1 stands for, in the data's units.
    unit: f64,
    margins: [usize; 5],
}

impl<'a> Trial<'a> {
    /// `None` if the channels have no noise.
    pub fn new(channels: &'a [Channel]) -> Option<Self> {
        let unit = channels.iter().filter(|channel| channel.is_noisy()).map(|it| it.sample.unit).reduce(f64::max)?;
        let Channel { sample: Sample { blocks, is_cut, .. }, care, .. } = channels.first()?;
        let (z, y, x) = blocks.first()?.dim();
        let few = FEW_VOXELS[usize::from(*care == Care::Thorough)];
        let count = blocks.len() * (few / (blocks.len() * z * y * x)).clamp(1, 8);

        let [mut noisy, mut nudged, mut response] = [(); 3].map(|()| Array5::zeros((count, channels.len(), z, y, x)));
        for (place, channel) in channels.iter().enumerate() {
            let (scale, mut random) = ((channel.sample.unit / unit).min(1e6) as f32, Random::sequence(place));
            for (at, block) in channel.sample.blocks.iter().cycle().take(count).enumerate() {
                let (Probe { nudge, response: own }, at) =
                    (channel.probe(block, &mut random), s![at, place, .., .., ..]);
                noisy.slice_mut(at).assign(&(scale * block));
                nudged.slice_mut(at).assign(&(scale * (nudge + block)));
                response.slice_mut(at).assign(&(scale * own));
            }
        }
        let is_probed = |at: &usize| response.index_axis(Axis(0), *at).iter().any(|&value| value != 0.0);
        let probed: Vec<usize> = (0..count).filter(is_probed).collect();
        let [noisy, nudged, response] = [noisy, nudged, response].map(|all| all.select(Axis(0), &probed));
        let [z, y, x] = is_cut.map(|is_cut| if is_cut { MARGIN } else { 0 });
        (!probed.is_empty()).then_some(Self { channels, noisy, nudged, response, unit, margins: [0, 0, z, y, x] })
    }

    pub fn care(&self) -> Care {
        self.channels[0].care
    }

    /// The RMS of the noise in the units of this model's weight, which are the data's or the transform's.
    pub fn sigma(&self, setup: Setup) -> f64 {
        let sigma = |it: &Channel| if setup.stabilises { it.stabilised_sigma() } else { it.sigma() * it.sample.unit };
        self.channels.iter().map(sigma).fold(0.0, f64::hypot)
    }

    /// How large a change in the risk is, for a model whose best risk is this.
    pub fn error_scale(&self, best: Risk) -> f64 {
        let variance = |it: &Channel| (it.sigma() * it.sample.unit / self.unit).powi(2) / self.channels.len() as f64;
        best.trace.max(0.003 * self.channels.iter().map(variance).sum::<f64>())
    }

    pub fn risk(&self, solver: &mut TrialSolver, setup: Setup, weight: f64) -> Result<Risk> {
        let clean = self.denoised(solver, setup, weight)?;
        let mut traces = self.solve(solver, setup, weight, &self.nudged)?;
        Zip::from(&mut traces).and(&clean).and(&self.response).for_each(|nudged, u, b| *nudged = b * (*nudged - u));
        let trace = self.mean(traces.view());
        Ok(Risk { total: self.mean_square(clean - &self.noisy) + 2.0 * trace, trace })
    }

    pub fn denoised(&self, solver: &mut TrialSolver, setup: Setup, weight: f64) -> Result<Array5<f32>> {
        self.solve(solver, setup, weight, &self.noisy)
    }

    pub fn mean_square(&self, values: Array5<f32>) -> f64 {
        self.mean(values.mapv_into(|value| value * value).view())
    }

    /// What is left out counts as zero.
    fn mean(&self, values: ArrayView5<'_, f32>) -> f64 {
        let margins = self.margins;
        let inner = values.slice_each_axis(|it| Slice::from(margins[it.axis.0]..it.len - margins[it.axis.0]));
        let sum = inner.fold(0.0, |sum, &value| if value.is_nan() { sum } else { sum + f64::from(value) });
        sum / inner.len() as f64
    }

    fn solve(&self, solver: &mut TrialSolver, setup: Setup, weight: f64, noisy: &Array5<f32>) -> Result<Array5<f32>> {
        if !setup.stabilises {
            return solver.solve(setup, weight / self.unit, noisy.view());
        }
        let cameras: Vec<Camera> = self.channels.iter().map(|it| it.sample.in_units(&it.camera, self.unit)).collect();
        let stabilised = each_channel(noisy.clone(), &cameras, |camera, value| camera.stabilise(value.into()));
        ensure!(
            !stabilised.iter().any(|&value| value > 1e12),
            InvalidArgument,
            [camera],
            "with this camera the input holds over 1e23 photons a voxel, which is past 32-bit arithmetic; check its \
             numbers"
        );
        let clean = solver.solve(setup, weight, stabilised.view())?;
        Ok(each_channel(clean, &cameras, |camera, value| camera.restore(value) as f32))
    }
}

/// A NaN stays one.
fn each_channel(mut values: Array5<f32>, cameras: &[Camera], map: impl Fn(Camera, f32) -> f32) -> Array5<f32> {
    for (mut values, &camera) in values.axis_iter_mut(Axis(1)).zip(cameras) {
        values.mapv_inplace(|value| if value.is_nan() { value } else { map(camera, value) });
    }
    values
}
