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
    kernel::{Model, Wire},
    volume::{Region, within},
};

/// Where samples come from, and where results go.
pub(super) struct Ends<'a> {
    pub source: &'a mut dyn Source,
    pub outlet: Outlet<'a>,
}

pub(super) struct Outlet<'a> {
    pub sink: &'a mut dyn Sink,
    /// The part of the source that the sink stands for.
    pub frame: Region,
    pub journal: &'a mut dyn Journal,
}

impl Outlet<'_> {
    /// `region` is in the source's coordinates.
    pub fn write(&mut self, region: &[Range<usize>], samples: &Samples, sums: Certificate) -> Result<()> {
        self.sink.write(&within(region, &self.frame), samples)?;
        self.journal.written(region, sums)
    }
}

/// The fields that a run's passes take and leave.
pub(super) struct PassState<'a> {
    /// What the first pass starts from, and how many steps of the schedule that has behind it.
    pub first: Option<&'a Store>,
    pub steps_done: usize,
    pub spill: &'a Spill,
    /// Where the last pass leaves its dual field.
    pub last: Option<&'a Store>,
}

/// What lasts for a whole run, shared by the threads of all its devices.
pub(super) struct Run<'a> {
    pub problem: &'a Problem,
    pub cut: Cut,
    pub source: Mutex<&'a mut dyn Source>,
    pub outlet: Mutex<Outlet<'a>>,
    /// The types of the source and the sink.
    pub dtypes: [DType; 2],
    /// Whether they can be read and written in blocks, and so need no slabs.
    pub source_has_blocks: bool,
    pub sink_has_blocks: bool,
    pub has_one_device: bool,
    /// The source and the sink, where the one device can reach them by itself.
    pub resident_source: Option<DeviceArray>,
    pub resident_sink: Option<DeviceArray>,
    /// The problem's own, with the scaling that the device does.
    pub model: Model,
    pub state: PassState<'a>,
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
        state: PassState<'a>,
        alone: Option<&Device>,
        Ends { source, outlet: Outlet { sink, frame, journal } }: &'a mut Ends<'_>,
    ) -> Self {
        let scales = problem.scale.as_f32().filter(|_| !problem.model.masked);
        // A device takes a copy command for each unbroken run, so runs of one sample go through the host.
        let reachable = |array: &&DeviceArray| {
            scales.is_some()
                && array.dtype() == DType::F32
                && problem.has_whole_rows(array.shape())
                && alone.is_some_and(|device| device.is(array.device()))
        };
        let resident_source = source.resident().filter(reachable).map(DeviceArray::share);
        let resident_sink = sink.resident().filter(reachable).map(DeviceArray::share);
        let scale = |end: &Option<DeviceArray>, which: usize| {
            let on_device = end.is_some() || problem.model.wires[which] != Wire::F32;
            problem.scale.as_f32().filter(|_| on_device).map_or(1.0, |scales| scales[which])
        };
        let model =
            Model { scale_in: scale(&resident_source, 0), scale_out: scale(&resident_sink, 1), ..problem.model };

        // What the host does not convert is exact in `f32` already: only its bounds are rounded.
        let mut certificate = Certificate::default();
        if resident_source.is_some() || model.wires[0] != Wire::F32 {
            let bounds = [model.lower.abs(), model.upper.abs()];
            certificate.peak = bounds.into_iter().filter(|&bound| bound < Model::UNBOUNDED).fold(0.0, f32::max);
        }
        let work = |pass: usize| {
            let sides = if pass + 1 == cut.passes { problem.wanted.clone().map(|range| range.len()) } else { cut.size };
            sides.iter().map(|&side| side as f64).product::<f64>() * (cut.pass(pass).len() + 2) as f64
        };
        let total = problem.images as f64 * (0..cut.passes).map(work).sum::<f64>();
        let first_sample = vec![0..1; frame.len()];
        let source_has_blocks = source.blocks(&first_sample, 1).is_some();
        let sink_has_blocks = sink.blocks(&first_sample, 1).is_some();
        Self {
            problem,
            cut,
            dtypes: [source.dtype(), sink.dtype()],
            source_has_blocks,
            sink_has_blocks,
            has_one_device: alone.is_some(),
            source: Mutex::new(*source),
            outlet: Mutex::new(Outlet { sink: *sink, frame: frame.clone(), journal: *journal }),
            resident_source,
            resident_sink,
            model,
            state,
            certificate: Mutex::new(certificate),
            progress: Mutex::new(Progress { done: 0.0, total }),
            stopped: false.into(),
            met_unusable: false.into(),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
    }
}
