//! Restates the user's array and settings in the one form that the kernels solve.
//!
//! That form is a stack of independent *images* of size `[z, y, x]`. Axes of length 1 drop out;
//! two remaining axes become `[z, 1, x]`, so that a sweep goes through the rows; one is `[1, 1, x]`.
//! Coupled channels are one image together.

use std::{ops::Range, sync::Arc};

use super::{
    Norm,
    builder::Settings,
    choice::Choice,
    conversion::Conversion,
    convert::Scale,
    method::{WARM_UP, tgv_schedule},
};
use crate::{
    DType,
    error::{Result, ensure},
    kernel::{BusType, Constants, Fields, Flags, InOut, MOST_COUPLED, Pointwise, StepSizes, Window},
    number,
    volume::{
        Channels, Number, Region, checked_len, region_shape, show_shape, unravel, volume_len, whole, with_element,
        within,
    },
};

/// What one solve does, once the weight and the iterations are known.
#[derive(Clone, Debug)]
pub(super) struct Request<'a> {
    /// If it differs by channel, the region has only one, unless they are coupled.
    pub choice: &'a Choice,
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
    /// One for each channel of an image.
    pub conversions: Vec<Conversion>,
    /// The channels, if they are coupled.
    coupled: Option<Channels>,
    /// The solver's unit, over that of the certificate, which all the channels of a run share.
    pub unit: f64,
    pub constants: Constants,
    pub schedule: Arc<[StepSizes]>,
    /// Whether that begins with the step of a warm start.
    pub is_warm: bool,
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

/// The channels, if there are several and they are to be coupled.
fn coupled(settings: &Settings, channels: Channels, region: &[Range<usize>]) -> Result<Option<Channels>> {
    if !settings.problem.couple_channels || channels.count() == 1 {
        return Ok(None);
    }
    ensure!(
        channels.count() <= MOST_COUPLED,
        InvalidArgument,
        [couple_channels],
        "the input has {} channels, and at most {MOST_COUPLED} can be coupled; denoise them one by one",
        channels.count()
    );
    ensure!(
        channels.are_all_in(region),
        InvalidArgument,
        [region],
        "coupled channels are denoised together, so the region must hold all {} of them",
        channels.count()
    );
    Ok(Some(channels))
}

/// The fill value as the input's type holds it. It fails if no sample could have it, or the output could not keep it.
pub(super) fn fill_value(fill: Option<f64>, InOut { input, output }: InOut<DType>) -> Result<Option<f64>> {
    let Some(fill) = fill else { return Ok(None) };
    let nearest = |dtype: DType, value: f64| with_element!(dtype, T => T::nearest(value).widen());
    // A float stands for the numbers that round to it, as users see only some of its digits.
    let holds = |dtype: DType, value: f64| match dtype.family() {
        'f' => value.abs() <= dtype.limits()[1] * (1.0 + 1e-7),
        _ => nearest(dtype, value) == value,
    };
    let (held, shown) = (nearest(input, fill), number::exact(fill));
    ensure!(holds(input, fill), InvalidArgument, [fill], "no {input} sample can be {shown}; give the padding's value");
    ensure!(
        holds(output, held),
        InvalidArgument,
        [dtype],
        "a {output} output cannot hold the fill value {shown}; choose another type"
    );
    Ok(Some(held))
}

impl Problem {
    pub fn new(settings: &Settings, shape: &[usize], request: &Request<'_>) -> Result<Self> {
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

        let (problem, choice, channels) = (&settings.problem, request.choice, labels.channels(shape));
        choice.check(channels.count())?;
        let first_channel = channels.first_in(&request.region);
        let (weight, coupled) = (choice.weight(first_channel), coupled(settings, channels, &request.region)?);
        let channels = coupled.as_ref().map_or(1, Channels::count);

        let is_copy = weight == 0.0 || live.is_empty();
        let mut schedule = Vec::new();
        if !is_copy {
            schedule.extend(request.warm.then_some(WARM_UP));
            schedule.extend(match choice.tgv_ratio {
                Some(_) => tgv_schedule(request.iterations, &inverse_spacing, request.warm),
                None => problem.method().schedule(request.iterations, weight, &inverse_spacing),
            });
        }
        let mut reach = request.region.clone();
        for &axis in live.iter().filter(|_| !is_copy) {
            let halo = schedule.len() + 1;
            reach[axis] = reach[axis].start.saturating_sub(halo)..shape[axis].min(reach[axis].end + halo);
        }
        let size = axes.map(|axis| axis.map_or(1, |axis| reach[axis].len()));
        let wanted =
            |axis: usize| request.region[axis].start - reach[axis].start..request.region[axis].end - reach[axis].start;

        let scale = if is_copy { Scale::NONE } else { Scale::for_weight(weight).with_offset(request.offset) };
        let (min, max, fill) = (problem.min, problem.max, fill_value(problem.fill, request.dtypes)?);
        let keeps_nan = problem.keeps_nan() && request.dtypes.input.family() == 'f';
        let conversion = |channel| Conversion {
            scale,
            camera: choice.camera(channel).filter(|_| !is_copy),
            fill,
            keeps_nan,
            bounds: [min, max],
        };
        let conversions: Vec<Conversion> = (first_channel..first_channel + channels).map(conversion).collect();
        // Coupled channels share their bounds on the device. Where their cameras differ those are the widest, and each
        // result is clamped to the user's bounds as it is restored.
        let lower = conversions.iter().map(|own| own.bound(min)).fold(f64::INFINITY, f64::min);
        let upper = conversions.iter().map(|own| own.bound(max)).fold(f64::NEG_INFINITY, f64::max);
        let [lower, upper] =
            [lower, upper].map(|bound| (bound as f32).clamp(-Pointwise::UNBOUNDED, Pointwise::UNBOUNDED));
        let pointwise = Pointwise {
            inverse_spacing: [2, 1, 0].map(|axis| places[axis].map_or(1.0, |place| inverse_spacing[place] as f32)),
            weight: scale.apply(weight) as f32,
            lower,
            upper,
            flags: Flags::NONE
                .with(Flags::ANISOTROPIC, problem.norm == Norm::Anisotropic)
                .with(Flags::MASKED, keeps_nan || fill.is_some()),
            ratio: choice.tgv_ratio.unwrap_or(0.0) as f32,
        };
        let fields = match choice.tgv_ratio {
            Some(_) => Fields::tgv(size[1] > 1),
            None => Fields { channels, ..Fields::tv(size[1] > 1, problem.method().extrapolates()) },
        };
        ensure!(
            !keeps_nan || request.dtypes.output.family() == 'f',
            InvalidArgument,
            [dtype],
            "a {} output cannot keep NaNs; write floats",
            request.dtypes.output
        );
        ensure!(
            is_copy || lower.max(-upper) <= Scale::MAX_MAGNITUDE,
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
        if !fields.is_plain_tv() || conversions[0].needs_host() {
            bus_types = InOut::both(BusType::F32);
        }
        Ok(Self {
            wanted: axes.map(|axis| axis.map_or(0..1, wanted)),
            axes,
            size,
            images: volume_len(&reach) / size.iter().map(|&side| side as u64).product::<u64>() / channels as u64,
            reach,
            scale,
            conversions,
            coupled,
            unit: Scale::of_certificate(choice, live.is_empty()).apply(scale.undo(1.0)),
            constants: Constants { fields, pointwise, bus_types, scales: InOut::both(1.0) },
            schedule: schedule.into(),
            is_warm: request.warm,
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

    /// The part of a region of one image that lies in one of its channels.
    pub fn in_channel(&self, region: Region, channel: usize) -> Region {
        self.coupled.as_ref().map_or(region.clone(), |channels| channels.select(&region, channel))
    }

    /// Where a window of one image lies in the user's array. In each channel, both pack in the same order.
    pub fn region(&self, image: u64, window: &Window) -> Region {
        let place = |axis: usize| self.axes.iter().position(|&own| own == Some(axis));
        let mut stack = region_shape(&self.reach);
        let coupled_axes = self.coupled.as_ref().map_or(&[][..], Channels::axes);
        self.axes.iter().flatten().chain(coupled_axes).for_each(|&axis| stack[axis] = 1);
        let range = |(axis, at): (usize, usize)| {
            let (range, corner) =
                (place(axis).map_or(at..at + 1, |place| window[place].clone()), self.reach[axis].start);
            if coupled_axes.contains(&axis) {
                self.reach[axis].clone()
            } else {
                corner + range.start..corner + range.end
            }
        };
        unravel(image, &stack).into_iter().enumerate().map(range).collect()
    }
}
