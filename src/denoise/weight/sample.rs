//! The blocks that stand for one channel of a volume.

use ndarray::{Array3, ArrayViewD};

use super::{camera::VarianceLine, median::median};
use crate::denoise::shot_noise::Camera;

/// Values further out than this many units are markers, whose squares would swamp all else.
const FARTHEST: f64 = 1e6;
/// A hot pixel is above its neighbours by this many times their range, and this many units.
const HOT: f32 = 10.0;

pub(super) struct Sample {
    /// All of one shape, which begins with a 1 for each dimension short of three. Values are
    /// counted from their median, and what is left out is NaN.
    pub blocks: Vec<Array3<f32>>,
    /// For each axis, whether the blocks are shorter than the volume.
    pub is_cut: [bool; 3],
    /// What 0 stands for.
    origin: f64,
    /// What 1 stands for: the median step between neighbours that differ.
    pub unit: f64,
    /// Noise below this many units is only rounding.
    pub resolution: f64,
    /// The least and the greatest value, and the mean. Markers do not count.
    pub range: [f64; 2],
    pub mean: f64,
}

impl Sample {
    /// Cuts `values`, from which `offset` was taken, into blocks. `block` is their shape among the axes of `values`,
    /// and `size` the same as z, y and x.
    pub fn new(values: ArrayViewD<'_, f64>, offset: f64, block: &[usize], size: [usize; 3], is_cut: [bool; 3]) -> Self {
        let blocks = || values.exact_chunks(block).into_iter();
        // Neighbours that differ, as a blank border may be most of the sample.
        let mut pairs = Vec::new();
        for block in blocks() {
            let neighbours = block.iter().copied().zip(block.iter().copied().skip(1));
            pairs.extend(neighbours.filter(|(a, b)| (a - b).abs() > 0.0).step_by(7));
        }
        let centre = median(pairs.iter().map(|(a, _)| *a)).or_else(|| median(values.iter().copied())).unwrap_or(0.0);
        let unit = median(pairs.iter().map(|(a, b)| (a - b).abs())).unwrap_or(1.0);
        let scaled = |value: &f64| match value.is_finite() {
            true => ((value - centre) / unit).clamp(-FARTHEST, FARTHEST) as f32,
            false => f32::NAN,
        };
        let blocks: Vec<_> =
            blocks().flat_map(|block| Array3::from_shape_vec(size, block.iter().map(scaled).collect())).collect();

        let resolution = (1e-7 * centre.abs() / unit).max(1e-3);
        Self { blocks, is_cut, origin: centre + offset, unit, resolution, range: [0.0; 2], mean: 0.0 }.summarised()
    }

    fn summarised(self) -> Self {
        let (mut range, mut sum, mut count) = ([0.0_f64; 2], 0.0, 0.0_f64);
        let values = self.blocks.iter().flatten().map(|&value| f64::from(value));
        for value in values.filter(|value| value.abs() < FARTHEST) {
            (range, sum, count) = ([range[0].min(value), range[1].max(value)], sum + value, count + 1.0);
        }
        Self { range, mean: sum / count.max(1.0), ..self }
    }

    /// Lowers each hot pixel to its brightest neighbour. A few of them could outweigh all other voxels in the risk.
    pub fn without_hot_pixels(mut self) -> Self {
        for block in &mut self.blocks {
            let size: [usize; 3] = block.dim().into();
            for at in ndarray::indices(size).into_iter().map(<[usize; 3]>::from) {
                let beside = block[[at[0], at[1], at[2].checked_sub(1).unwrap_or(1).min(size[2] - 1)]];
                if block[at] - beside > HOT {
                    let near = [0, 1, 2].map(|axis| at[axis].saturating_sub(1)..size[axis].min(at[axis] + 2));
                    let value = std::mem::replace(&mut block[at], beside);
                    let near = block.slice_each_axis(|axis| near[axis.axis.0].clone().into());
                    let (least, most) =
                        near.fold((beside, beside), |(least, most), &own| (least.min(own), most.max(own)));
                    block[at] = if value - most > HOT * (most - least).max(1.0) { most } else { value };
                }
            }
        }
        self.summarised()
    }

    /// The share of the values that lie too far below the camera's offset to be its noise.
    pub fn share_below(&self, camera: &Camera) -> f64 {
        let Camera { gain, offset, read } = self.in_units(camera, self.unit);
        let values = || self.blocks.iter().flatten().map(|&value| f64::from(value));
        values().filter(|&value| value < offset - 4.0 * read - 2.0 * gain).count() as f64 / values().count() as f64
    }

    /// The camera, in the data's units, whose noise follows this line.
    pub fn camera_of(&self, line: &VarianceLine) -> Camera {
        let offset = self.origin + line.offset * self.unit;
        Camera { gain: line.gain * self.unit, offset, read: line.at(line.offset).max(0.0).sqrt() * self.unit }
    }

    /// The inverse of [`camera_of`](Self::camera_of).
    pub fn line_of(&self, camera: &Camera) -> VarianceLine {
        let Camera { gain, offset, read } = self.in_units(camera, self.unit);
        VarianceLine { gain, zero: offset - read * read / gain, offset }
    }

    /// The same camera for values that are counted from the sample's origin in this unit.
    pub fn in_units(&self, camera: &Camera, unit: f64) -> Camera {
        Camera { gain: camera.gain / unit, offset: (camera.offset - self.origin) / unit, read: camera.read / unit }
    }

    /// The blocks after the camera's transform.
    pub fn stabilised(&self, camera: &Camera) -> Vec<Array3<f32>> {
        let camera = self.in_units(camera, self.unit);
        self.blocks.iter().map(|block| block.mapv(|value| camera.stabilise(value.into()))).collect()
    }
}
