//! Small random changes to a block, whose effect on the result shows how much of the noise is left in it.

use ndarray::{Array3, Zip, s};

use super::{camera::VarianceLine, noise::Noise, random::Random};

/// The share of the voxels from which a photon is taken, and of those from which two are.
const THINNED: f32 = 0.08;

/// For noise of covariance Σ, the sum of `response` times the change that `nudge` makes to the result has the
/// expectation `tr(Σ·∂u/∂f)`.
pub(super) struct Probe {
    pub nudge: Array3<f32>,
    pub response: Array3<f32>,
}

impl Probe {
    /// `size` times noise like the block's own, and so none where the block is blank.
    pub fn of_even_noise(block: &Array3<f32>, noise: &Noise, size: f32, random: &mut Random) -> Self {
        let drawn = noise.draw(block.dim().into(), random);
        Self { nudge: size * &drawn, response: drawn / size }.without_runs(block, |_| true)
    }

    /// For shot noise that is correlated as `noise` is.
    pub fn of_blurred_shot_noise(
        block: &Array3<f32>,
        line: &VarianceLine,
        noise: &Noise,
        size: f32,
        random: &mut Random,
    ) -> Self {
        let mut drawn = noise.draw(block.dim().into(), random) / noise.sigma() as f32;
        drawn.zip_mut_with(block, |drawn, &value| *drawn *= line.at(value.into()).max(0.0).sqrt() as f32);
        Self { nudge: size * &drawn, response: drawn / size }.without_runs(block, |_| true)
    }

    /// Counts have no derivative. Hudson's lemma, which is Stein's for them, has the effect of one photon fewer. Read
    /// noise adds the derivative at that lower value, which is taken from the effect of two photons fewer. Where there
    /// are many photons, more are taken at once, so that the effect stands out from rounding.
    pub fn of_white_shot_noise(block: &Array3<f32>, line: &VarianceLine, random: &mut Random) -> Self {
        let (mut nudge, mut response) = (Array3::zeros(block.dim()), Array3::zeros(block.dim()));
        let (gain, read_variance) = (line.gain as f32, line.at(line.offset) as f32);
        let lowest = line.offset as f32 - 5.0 * read_variance.max(0.0).sqrt() - gain;
        Zip::from(block).and(&mut nudge).and(&mut response).for_each(|&value, nudge, response| {
            let (variance, lot) = (line.at(value.into()) as f32, random.uniform() / THINNED);
            let parts = [(variance - read_variance, 1.0, lot < 1.0), (read_variance, 2.0, (1.0..2.0).contains(&lot))];
            for (part, photons, is_taken) in parts {
                if part.abs() > 0.02 * gain * gain && value > lowest {
                    let (step, taken) = ((photons * gain).max(0.4 * variance.max(0.0).sqrt()), f32::from(is_taken));
                    *nudge -= taken * step;
                    // The response has a mean of zero, so that it ignores what other voxels' nudges do here.
                    let is_spared = f32::from(lot >= 2.0);
                    *response += (is_spared / (1.0 - 2.0 * THINNED) - taken / THINNED) * part / step;
                }
            }
        });
        // A few photons are often equal by chance.
        Self { nudge, response }.without_runs(block, |value| line.at(value.into()) > 9.0 * line.gain.powi(2))
    }

    /// Leaves out runs of four equal values, which are padding or saturated, if `is_blank` says so of the value.
    fn without_runs(mut self, block: &Array3<f32>, is_blank: impl Fn(f32) -> bool) -> Self {
        for field in [&mut self.nudge, &mut self.response] {
            for (row, mut field) in block.rows().into_iter().zip(field.rows_mut()) {
                for (at, run) in row.windows(4).into_iter().enumerate() {
                    if run.iter().all(|&value| value == run[0] || value.is_nan()) && is_blank(run[0]) {
                        field.slice_mut(s![at..at + 4]).fill(0.0);
                    }
                }
            }
        }
        self
    }
}
