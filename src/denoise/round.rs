//! One pass over a set of tiles, which any number of devices take from one queue.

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
    plan::{Cut, Tile},
    problem::Problem,
    spill::Spill,
    workspace::Parcel,
};
use crate::{
    DType, Device, DeviceArray, Sink, Source,
    error::{Result, lock},
    kernel::{Model, Window, voxels},
};

/// What lasts for a whole run, shared by the threads of all its devices.
pub(super) struct Run<'a> {
    pub problem: &'a Problem,
    pub cut: Cut,
    pub source: Mutex<&'a mut dyn Source>,
    pub sink: Mutex<&'a mut dyn Sink>,
    /// The source and the sink, where the one device can reach them by itself.
    pub resident_source: Option<DeviceArray>,
    pub resident_sink: Option<DeviceArray>,
    /// The problem's own, with the scaling of whichever of those are used.
    pub model: Model,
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
        spill: &'a Spill,
        alone: Option<&Device>,
        source: &'a mut dyn Source,
        sink: &'a mut dyn Sink,
    ) -> Self {
        let scales = problem.scale.as_f32();
        let reachable = |array: &&DeviceArray| {
            scales.is_some() && array.dtype() == DType::F32 && alone.is_some_and(|device| device.is(array.device()))
        };
        let resident_source = source.resident().filter(reachable).map(DeviceArray::share);
        let resident_sink = sink.resident().filter(reachable).map(DeviceArray::share);
        let scale =
            |end: &Option<DeviceArray>, which: usize| end.as_ref().and(scales).map_or(1.0, |scales| scales[which]);
        let model =
            Model { scale_in: scale(&resident_source, 0), scale_out: scale(&resident_sink, 1), ..problem.model };

        // The host never sees a resident source, which is `f32` already: only its bounds are rounded.
        let mut certificate = Certificate::default();
        if resident_source.is_some() {
            let bounds = [model.lower.abs(), model.upper.abs()];
            certificate.peak = bounds.into_iter().filter(|&bound| bound < Model::UNBOUNDED).fold(0.0, f32::max);
        }
        let levels = cut.iterations + 2 * cut.passes;
        Self {
            problem,
            cut,
            source: Mutex::new(source),
            sink: Mutex::new(sink),
            resident_source,
            resident_sink,
            model,
            spill,
            certificate: Mutex::new(certificate),
            progress: Mutex::new(Progress { done: 0.0, total: problem.samples() as f64 * levels as f64 }),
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

/// One tile of one image.
#[derive(Clone)]
pub(super) struct Unit {
    pub number: u64,
    pub image: u64,
    pub tile: Tile,
}

/// A slab on its way from the source or to the sink.
pub(super) struct Shipment {
    pub image: u64,
    /// In the image's coordinates.
    pub window: Window,
    pub parcel: Parcel,
}

pub(super) struct Round<'r, 'a> {
    pub run: &'r Run<'a>,
    pub pass: usize,
    /// Units by number: those not yet taken, and those that a failed device gave back.
    queue: Mutex<(Range<u64>, Vec<u64>)>,
}

impl<'r, 'a> Round<'r, 'a> {
    pub fn new(run: &'r Run<'a>, pass: usize, images: Range<u64>) -> Self {
        let tiles = run.cut.tile_count();
        Self { run, pass, queue: Mutex::new((images.start * tiles..images.end * tiles, Vec::new())) }
    }

    pub fn take(&self) -> Option<Unit> {
        let (fresh, returned) = &mut *lock(&self.queue);
        let number = returned.pop().or_else(|| fresh.next())?;
        let tiles = self.run.cut.tile_count();
        Some(Unit { number, image: number / tiles, tile: self.run.cut.tile(number % tiles, self.pass) })
    }

    pub fn give_back(&self, number: u64) {
        lock(&self.queue).1.push(number);
    }

    pub fn units_left(&self) -> u64 {
        let (fresh, returned) = &*lock(&self.queue);
        fresh.end - fresh.start + returned.len() as u64
    }

    pub fn is_last(&self) -> bool {
        self.pass + 1 == self.run.cut.passes
    }

    /// Whether anything that a step loads comes from the host.
    pub fn uploads(&self) -> bool {
        self.pass > 0 || self.run.resident_source.is_none()
    }

    /// The array that this pass's results go straight into, if they do.
    pub fn resident_sink(&self) -> Option<&DeviceArray> {
        self.run.resident_sink.as_ref().filter(|_| self.is_last())
    }

    /// Sets a parcel's lengths for a window, with no room for what does not travel.
    pub fn size(&self, Shipment { window, parcel, .. }: &mut Shipment, with_state: bool) {
        let fields = if with_state { Model::state_fields(self.run.problem.model.has_y) } else { 0 };
        parcel.samples.set_len(voxels(window));
        parcel.state.set_len(voxels(window) * fields);
    }

    pub fn read(&self, shipment: &mut Shipment) -> Result<()> {
        self.size(shipment, self.pass > 0);
        let Shipment { image, window, parcel } = shipment;
        if self.run.resident_source.is_none() {
            lock(&self.run.source).read(&self.run.problem.region(*image, window), &mut parcel.samples)?;
        }
        if self.pass > 0 {
            self.run.spill.restore(self.pass, window, &mut parcel.state)?;
        }
        Ok(())
    }

    pub fn write(&self, Shipment { image, window, parcel }: &mut Shipment) -> Result<()> {
        if self.is_last() {
            lock(&self.run.sink).write(&self.run.problem.region(*image, window), &parcel.samples)
        } else {
            self.run.spill.save(self.pass, window, &parcel.state)
        }
    }
}
