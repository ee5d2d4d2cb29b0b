//! Restates the user's array and settings in the one form that the kernels solve.
//!
//! That form is a stack of independent *images* of size `[z, y, x]`. Axes of length 1 drop out;
//! two remaining axes become `[z, 1, x]`, so that a sweep goes through the rows; one is `[1, 1, x]`.

use std::sync::Arc;

use super::{builder::Settings, convert::Scale};
use crate::{
    error::{Result, ensure},
    kernel::{Model, Rates, Window},
    volume::{Axes, Region, checked_len, show_shape, unravel},
};

pub(super) struct Problem {
    pub shape: Vec<usize>,
    /// For z, y and x, the array's axis that it stands for.
    axes: [Option<usize>; 3],
    pub size: [usize; 3],
    pub images: u64,
    pub scale: Scale,
    pub model: Model,
    pub schedule: Arc<[Rates]>,
    /// With no weight, or no neighbours, the answer is the clamped input.
    pub is_copy: bool,
}

impl Problem {
    pub fn new(settings: &Settings, shape: &[usize]) -> Result<Self> {
        let samples = checked_len(shape);
        ensure!(samples.is_some(), InvalidArgument, "the shape {} has more than 2^50 samples", show_shape(shape));
        ensure!(samples != Some(0), InvalidArgument, "the shape {} has no samples", show_shape(shape));
        let labels = Axes::resolve(settings.axes.as_ref(), shape)?;
        let spatial: Vec<usize> =
            labels.spatial().enumerate().filter_map(|(axis, spatial)| spatial.then_some(axis)).collect();
        let spacing = settings.spacing.clone().unwrap_or_else(|| vec![1.0; spatial.len()]);
        ensure!(
            spacing.len() == spatial.len(),
            InvalidArgument,
            "the spacing has {} values, but {labels} has {} spatial axes (--spacing)",
            spacing.len(),
            spatial.len()
        );

        let (live, spacing): (Vec<usize>, Vec<f64>) =
            spatial.into_iter().zip(spacing).filter(|&(axis, _)| shape[axis] > 1).unzip();
        let finest = spacing.iter().copied().fold(f64::INFINITY, f64::min);
        let inverse_spacing: Vec<f64> = spacing.iter().map(|h| finest / h).collect();
        let places = match live.len() {
            0 => [None; 3],
            1 => [None, None, Some(0)],
            2 => [Some(0), None, Some(1)],
            _ => [Some(0), Some(1), Some(2)],
        };
        let axes = places.map(|place| place.map(|place| live[place]));
        let size = axes.map(|axis| axis.map_or(1, |axis| shape[axis]));

        let is_copy = settings.weight == 0.0 || live.is_empty();
        let scale = if is_copy { Scale::NONE } else { Scale::for_weight(settings.weight) };
        let bound = |bound: f64| (scale.apply(bound) as f32).clamp(-Model::UNBOUNDED, Model::UNBOUNDED);
        ensure!(
            is_copy || (scale.apply(settings.min).max(-scale.apply(settings.max)) as f32) <= Scale::MAX_MAGNITUDE,
            InvalidArgument,
            "the bounds force values of over 1e15 times the weight, which is past 32-bit arithmetic; use a larger weight, or 0"
        );
        Ok(Self {
            shape: shape.into(),
            axes,
            size,
            images: samples.unwrap_or(0) / size.iter().map(|&side| side as u64).product::<u64>(),
            scale,
            model: Model {
                weight: scale.apply(settings.weight) as f32,
                lower: bound(settings.min),
                upper: bound(settings.max),
                inverse_spacing: places.map(|place| place.map_or(1.0, |place| inverse_spacing[place] as f32)),
                has_y: size[1] > 1,
                scale_in: 1.0,
                scale_out: 1.0,
            },
            schedule: if is_copy {
                Arc::default()
            } else {
                settings.method.schedule(settings.iterations, settings.weight, &inverse_spacing)
            },
            is_copy,
        })
    }

    pub fn samples(&self) -> u64 {
        self.shape.iter().map(|&side| side as u64).product()
    }

    /// Where a window of one image lies in the user's array. Both pack in the same order.
    pub fn region(&self, image: u64, window: &Window) -> Region {
        let place = |axis: usize| self.axes.iter().position(|&own| own == Some(axis));
        let stack: Vec<usize> =
            self.shape.iter().enumerate().map(|(axis, &side)| place(axis).map_or(side, |_| 1)).collect();
        let range = |(axis, at): (usize, usize)| place(axis).map_or(at..at + 1, |place| window[place].clone());
        unravel(image, &stack).into_iter().enumerate().map(range).collect()
    }
}
