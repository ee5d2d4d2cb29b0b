//! Restates the user's array and settings in the one form that the kernels solve.
//!
//! That form is a stack of independent *images* of size `[z, y, x]`. Axes of length 1 drop out;
//! two remaining axes become `[z, 1, x]`, so that a sweep goes through the rows; one is `[1, 1, x]`.

use std::{ops::Range, sync::Arc};

use super::{builder::Settings, convert::Scale, method::WARM_UP};
use crate::{
    DType,
    error::{Result, ensure},
    kernel::{BusType, Constants, Fields, InOut, StepSizes, TV_FIELDS, Window},
    volume::{Region, checked_len, region_shape, show_shape, unravel, volume_len, whole, within},
};

/// What one solve does, once the weight and the iterations are known.
#[derive(Clone, Debug)]
pub(super) struct Request {
    pub weight: f64,
    pub offset: f64,
    pub iterations: usize,
    /// The samples that are wanted.
    pub region: Region,
    /// The types of the source and the sink.
    pub dtypes: InOut<DType>,
    /// Whether there is a dual field to start from.
    pub warm: bool,
}

pub(super) struct Problem {
    /// The part of the array that affects the wanted samples. Windows count from its corner.
    pub reach: Region,
    /// For z, y and x, the array's axis that it stands for.
    axes: [Option<usize>; 3],
    pub size: [usize; 3],
    pub wanted: Window,
    pub images: u64,
    pub scale: Scale,
    pub constants: Constants,
    pub schedule: Arc<[StepSizes]>,
    /// With no weight, or no neighbours, the answer is the clamped input.
    pub is_copy: bool,
}

/// The region that the settings ask for, checked against the shape.
pub(super) fn wanted_region(settings: &Settings, shape: &[usize]) -> Result<Region> {
    let (samples, shown) = (checked_len(shape), show_shape(shape));
    ensure!(samples.is_some(), InvalidArgument, "the shape {shown} has more than 2^50 samples");
    ensure!(samples != Some(0), InvalidArgument, "the shape {shown} has no samples");
    let region = settings.region.clone().unwrap_or_else(|| whole(shape));
    let inside = region.iter().zip(shape).all(|(range, &side)| !range.is_empty() && range.end <= side);
    ensure!(
        inside && region.len() == shape.len(),
        InvalidArgument,
        [region],
        "the region {region:?} is empty or does not lie within {shown}; give a range for each axis"
    );
    Ok(region)
}

impl Problem {
    pub fn new(settings: &Settings, shape: &[usize], request: &Request) -> Result<Self> {
        let labels = settings.problem.axes_for(shape)?;
        let spatial: Vec<usize> =
            labels.spatial().enumerate().filter_map(|(axis, spatial)| spatial.then_some(axis)).collect();
        let spacing = settings.problem.spacing.clone().unwrap_or_else(|| vec![1.0; spatial.len()]);
        labels.check_spacing(&spacing)?;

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

        let is_copy = request.weight == 0.0 || live.is_empty();
        let mut schedule = Vec::new();
        if !is_copy {
            schedule.extend(request.warm.then_some(WARM_UP));
            schedule.extend(settings.problem.method.schedule(request.iterations, request.weight, &inverse_spacing));
        }
        let mut reach = request.region.clone();
        for &axis in live.iter().filter(|_| !is_copy) {
            let halo = schedule.len() + 1;
            reach[axis] = reach[axis].start.saturating_sub(halo)..shape[axis].min(reach[axis].end + halo);
        }
        let size = axes.map(|axis| axis.map_or(1, |axis| reach[axis].len()));
        let wanted =
            |axis: usize| request.region[axis].start - reach[axis].start..request.region[axis].end - reach[axis].start;

        let scale = if is_copy { Scale::NONE } else { Scale::for_weight(request.weight).with_offset(request.offset) };
        let along_xyz = [2, 1, 0].map(|axis| places[axis].map_or(1.0, |place| inverse_spacing[place] as f32));
        let pointwise = settings.problem.pointwise(request.weight, scale, along_xyz, request.dtypes.input);
        ensure!(
            !pointwise.is_masked() || request.dtypes.output.family() == 'f',
            InvalidArgument,
            [dtype],
            "a {} output cannot keep NaNs; write floats",
            request.dtypes.output
        );
        let (min, max) = (settings.problem.min, settings.problem.max);
        ensure!(
            is_copy || (scale.apply_to_sample(min).max(-scale.apply_to_sample(max)) as f32) <= Scale::MAX_MAGNITUDE,
            InvalidArgument,
            "the bounds force values of over 1e15 times the weight, which is past 32-bit arithmetic; use a larger \
             weight, or 0"
        );
        // The solution lies within the input's range and the bounds. Results that may pass the output's range are
        // converted on the host, which measures how far they saturate.
        let [least, greatest] = request.dtypes.input.limits().map(|limit| limit.clamp(min, max));
        let [lowest, highest] = request.dtypes.output.limits();
        let mut bus_types = request.dtypes.map(|dtype| scale.bus_type(dtype));
        if least < lowest || greatest > highest {
            bus_types.output = BusType::F32;
        }
        Ok(Self {
            wanted: axes.map(|axis| axis.map_or(0..1, wanted)),
            axes,
            size,
            images: volume_len(&reach) / size.iter().map(|&side| side as u64).product::<u64>(),
            reach,
            scale,
            constants: Constants {
                fields: Fields {
                    table: TV_FIELDS,
                    has_y: size[1] > 1,
                    extrapolates: settings.problem.method.extrapolates(),
                },
                pointwise,
                bus_types,
                scales: InOut::both(1.0),
            },
            schedule: schedule.into(),
            is_copy,
        })
    }

    /// Whether an image's rows are unbroken in an array of this shape, which channels behind them prevent.
    pub fn has_whole_rows(&self, shape: &[usize]) -> bool {
        self.axes[2].is_some_and(|x| shape[x + 1..].iter().all(|&side| side == 1))
    }

    /// The inverse of [`region`](Self::region).
    pub fn window(&self, region: &[Range<usize>]) -> Window {
        let within = within(region, &self.reach);
        self.axes.map(|axis| axis.map_or(0..1, |axis| within[axis].clone()))
    }

    /// Where a window of one image lies in the user's array. Both pack in the same order.
    pub fn region(&self, image: u64, window: &Window) -> Region {
        let place = |axis: usize| self.axes.iter().position(|&own| own == Some(axis));
        let mut stack = region_shape(&self.reach);
        self.axes.iter().flatten().for_each(|&axis| stack[axis] = 1);
        let range = |(axis, at): (usize, usize)| {
            let (range, corner) =
                (place(axis).map_or(at..at + 1, |place| window[place].clone()), self.reach[axis].start);
            corner + range.start..corner + range.end
        };
        unravel(image, &stack).into_iter().enumerate().map(range).collect()
    }
}
