//! A spectrum that is taken as it is measured, for noise that a ramp filter or a missing wedge has shaped.
//!
//! Whatever is left of the image in the flatter patches counts as noise here, so it suits strong noise only.

use std::fmt;

use ndarray::{Array3, Axis, Zip};

use super::{
    random::Random,
    spectrum::{self, cosines},
};

/// The side of a patch. They are cubes, since no plane shows a wedge whole.
const SIDE: usize = 8;
/// Noise is drawn in tiles of this side, each from its own cosine transform.
const TILE: usize = 64;
const CORRECTIONS: usize = 2;

/// The power at each frequency of a patch's cosine transform.
pub(super) struct MeasuredSpectrum(Array3<f64>);

impl MeasuredSpectrum {
    pub fn of(blocks: &[Array3<f32>]) -> Option<Self> {
        let size: [usize; 3] = blocks.first()?.dim().into();
        let patch = size.map(|side| side.min(SIDE));
        let measured = powers(blocks, patch)?;
        // A patch leaks power into neighbouring frequencies. So correct the spectrum until noise that is drawn from
        // it measures as the sample does, as in Richardson-Lucy deconvolution.
        let (mut spectrum, mut random) = (Self(measured.clone()), Random::sequence(usize::from(u16::MAX)));
        for _ in 0..CORRECTIONS {
            let drawn: Vec<_> = blocks.iter().map(|_| spectrum.draw(size, &mut random)).collect();
            spectrum.0 = spectrum.0 * &measured / powers(&drawn, patch)?;
        }
        Some(spectrum)
    }

    pub fn sigma(&self) -> f64 {
        self.0.mean().unwrap_or(0.0).sqrt()
    }

    pub fn draw(&self, size: [usize; 3], random: &mut Random) -> Array3<f32> {
        let mut power = self.0.clone();
        for (axis, &len) in size.iter().enumerate() {
            power = interpolated(&power, Axis(axis), len);
        }
        let mut noise = power.mapv(|power| power.sqrt() as f32 * random.normal());
        for axis in (0..3).filter(|&axis| size[axis] > 1).map(Axis) {
            for mut tile in noise.axis_chunks_iter_mut(axis, TILE) {
                let inverse = cosines(tile.len_of(axis)).t().as_standard_layout().mapv(|cosine| cosine as f32);
                for mut lane in tile.lanes_mut(axis) {
                    let values = inverse.dot(&lane.to_owned());
                    lane.assign(&values);
                }
            }
        }
        noise
    }
}

impl fmt::Debug for MeasuredSpectrum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MeasuredSpectrum").field("sigma", &self.sigma()).finish_non_exhaustive()
    }
}

/// Over the flatter third of the patches.
fn powers(blocks: &[Array3<f32>], patch: [usize; 3]) -> Option<Array3<f64>> {
    let bands = spectrum::measure_in(blocks, patch);
    let mut powers = Array3::zeros(patch);
    bands.iter().for_each(|band| powers[band.index] = 0.3 * band.flattest + 0.7 * band.next);
    // A patch's mean is the image's. The noise is taken to have no more there than at the frequencies next to it.
    let lowest = bands.iter().filter(|band| band.index.iter().sum::<usize>() == 1);
    powers[[0; 3]] = lowest.map(|band| powers[band.index]).reduce(f64::min)?;
    Some(powers)
}

/// From the frequencies of a patch to those of the tiles along an axis of this length.
fn interpolated(power: &Array3<f64>, axis: Axis, len: usize) -> Array3<f64> {
    let (mut size, side) = (power.raw_dim(), power.len_of(axis));
    size[axis.0] = len;
    let mut result = Array3::zeros(size);
    for (at, slice) in result.axis_iter_mut(axis).enumerate() {
        let tile = TILE.min(len - at / TILE * TILE);
        let place = (at % TILE * side) as f64 / tile as f64;
        let [below, above] = [0, 1].map(|step| power.index_axis(axis, (place as usize + step).min(side - 1)));
        Zip::from(slice).and(below).and(above).for_each(|to, a, b| *to = a + place.fract() * (b - a));
    }
    result
}
