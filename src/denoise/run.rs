//! What the passes and the devices of one run share.

use std::{
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{
    Progress,
    certificate::Certificate,
    journal::Journal,
    plan::Cut,
    problem::Problem,
    spill::{Spill, Store},
};
use crate::{
    DType, Device, DeviceArray, Samples, Sink, Source,
    error::Result,
    kernel::{BusType, Constants, Gains, InOut, Pointwise, Window},
    volume::{Region, within},
};

/// The source and the sink of a run.
pub(super) struct Endpoints<'a> {
    pub source: &'a mut dyn Source,
    pub output: Output<'a>,
    pub destination: Destination,
}

impl Endpoints<'_> {
    /// With a copy of the source in its place, if there is one.
    pub fn with_source<'s>(&'s mut self, copy: Option<&'s mut dyn Source>) -> Endpoints<'s> {
        let Output { sink, sink_region, journal } = &mut self.output;
        let output = Output { sink: *sink, sink_region: sink_region.clone(), journal: *journal };
        match copy {
            Some(source) => Endpoints { source, output, destination: Destination::Sink },
            None => Endpoints { source: self.source, output, destination: self.destination },
        }
    }
}

/// Where the results go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Destination {
    Sink,
    /// The sink is the source too.
    InPlace,
    /// Only the certificate's sums are wanted.
    Nowhere,
}

pub(super) struct Output<'a> {
    pub sink: &'a mut dyn Sink,
    /// The part of the source that the sink stands for.
    pub sink_region: Region,
    pub journal: &'a mut dyn Journal,
}

impl Output<'_> {
    /// `region` is in the source's coordinates.
    pub fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        self.sink.write(&within(region, &self.sink_region), samples)
    }
}

/// Where in the schedule a run starts, the fields that it takes and leaves, and what it writes.
pub(super) struct Span<'a> {
    /// What the first pass starts from, and how many steps of the schedule that has behind it.
    pub first: Option<&'a Store>,
    pub steps_done: usize,
    /// What its values are multiplied by.
    pub first_gains: Gains,
    /// Where the last pass leaves its dual field, or its whole state if it ends a leg.
    pub last: Option<&'a Store>,
    /// What the last pass is to write of each image.
    pub wanted: Vec<Window>,
}

/// What lasts for a whole run, shared by the threads of all its devices.
pub(super) struct Run<'a> {
    pub problem: &'a Problem,
    pub cut: Cut,
    pub source: Mutex<&'a mut dyn Source>,
    pub output: Mutex<Output<'a>>,
    /// The types of the source and the sink.
    pub dtypes: InOut<DType>,
    /// Whether they can be read and written in blocks, and so need no slabs.
    pub source_has_blocks: bool,
    pub sink_has_blocks: bool,
    pub has_one_device: bool,
    /// The source and the sink, where the one device can reach them by itself.
    pub resident_source: Option<DeviceArray>,
    pub resident_sink: Option<DeviceArray>,
    /// Whether the results come to the host.
    pub downloads_results: bool,
    /// The problem's constants, with the scaling that is left to the device.
    pub constants: Constants,
    pub span: Span<'a>,
    pub spill: &'a Spill,
    pub certificate: Mutex<Certificate>,
    pub progress: Mutex<Progress>,
    pub stopped: AtomicBool,
    /// Set when a sample cannot be used. Which is the first is found out afterwards.
    pub met_unusable: AtomicBool,
}

impl<'a> Run<'a> {
    /// `alone` is the device, if there is only one.
    pub fn new(
        problem: &'a Problem,
        cut: Cut,
        span: Span<'a>,
        spill: &'a Spill,
        alone: Option<&Device>,
        Endpoints { source, output: Output { sink, sink_region, journal }, destination }: &'a mut Endpoints<'_>,
    ) -> Self {
        let only_scales = problem.conversions.iter().all(|own| !own.needs_host() && !own.keeps_nan);
        // A device takes a copy command for each unbroken run, so runs of one sample go through the host.
        let reachable = |array: &&DeviceArray| {
            only_scales
                && problem.scale.as_f32().is_some()
                && array.dtype() == DType::F32
                && problem.has_whole_rows(array.shape())
                && alone.is_some_and(|device| device.is(array.device()))
        };
        let resident_source = source.resident().filter(reachable).map(DeviceArray::share);
        let resident_sink = sink.resident().filter(reachable).map(DeviceArray::share);
        let (factors, bus_types) = (problem.scale.as_f32().unwrap_or(InOut::both(1.0)), problem.constants.bus_types);
        let on_device = |array: &Option<DeviceArray>, bus_type: BusType| array.is_some() || bus_type != BusType::F32;
        let scales = InOut {
            input: if on_device(&resident_source, bus_types.input) { factors.input } else { 1.0 },
            output: if on_device(&resident_sink, bus_types.output) { factors.output } else { 1.0 },
        };
        let constants = Constants { scales, ..problem.constants };

        // What the host does not convert is exact in `f32` already: only its bounds are rounded.
        let mut certificate = Certificate::default();
        if resident_source.is_some() || constants.bus_types.input != BusType::F32 {
            let bounds = [constants.pointwise.lower.abs(), constants.pointwise.upper.abs()];
            certificate.peak = bounds.into_iter().filter(|&bound| bound < Pointwise::UNBOUNDED).fold(0.0, f32::max);
        }
        let wanted: f64 =
            span.wanted.iter().map(|window| window.iter().map(|side| side.len() as f64).product::<f64>()).sum();
        let all: f64 = cut.size.iter().map(|&side| side as f64).product();
        let work = |pass: usize| if pass + 1 == cut.passes { wanted } else { all } * (cut.pass(pass).len() + 2) as f64;
        let total = problem.images as f64 * (0..cut.passes).map(work).sum::<f64>();
        let first_sample = vec![0..1; sink_region.len()];
        let source_has_blocks = source.blocks(&first_sample, 1).is_some();
        let sink_has_blocks = sink.blocks(&first_sample, 1).is_some();
        Self {
            problem,
            cut,
            dtypes: InOut { input: source.dtype(), output: sink.dtype() },
            source_has_blocks,
            sink_has_blocks,
            has_one_device: alone.is_some(),
            source: Mutex::new(*source),
            output: Mutex::new(Output { sink: *sink, sink_region: sink_region.clone(), journal: *journal }),
            downloads_results: resident_sink.is_none() && *destination != Destination::Nowhere,
            resident_source,
            resident_sink,
            constants,
            span,
            spill,
            certificate: Mutex::new(certificate.in_units(problem.unit)),
            progress: Mutex::new(Progress { done: 0.0, total }),
            stopped: false.into(),
            met_unusable: false.into(),
        }
    }

    /// Whether nothing but the certificate's sums has to cross the bus.
    pub fn is_resident(&self) -> bool {
        let are_fields_resident = [self.span.first, self.span.last].into_iter().flatten().all(Store::is_resident);
        self.resident_source.is_some() && self.resident_sink.is_some() && self.cut.passes == 1 && are_fields_resident
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}
