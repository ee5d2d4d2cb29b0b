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
    journal::Journal,
    plan::{Cut, Tile},
    problem::Problem,
    spill::{Spill, Store},
    workspace::Parcel,
};
use crate::{
    DType, Device, DeviceArray, Samples, Sink, Source,
    error::{Result, lock},
    kernel::{Carry, Model, Window, Wire, voxels},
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
pub(super) struct Relay<'a> {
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
    outlet: Mutex<Outlet<'a>>,
    /// The source and the sink, where the one device can reach them by itself.
    pub resident_source: Option<DeviceArray>,
    pub resident_sink: Option<DeviceArray>,
    /// The problem's own, with the scaling that the device does.
    pub model: Model,
    relay: Relay<'a>,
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
        relay: Relay<'a>,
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
        Self {
            problem,
            cut,
            source: Mutex::new(*source),
            outlet: Mutex::new(Outlet { sink: *sink, frame: frame.clone(), journal: *journal }),
            resident_source,
            resident_sink,
            model,
            relay,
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
    /// Over a finished slab.
    pub sums: Certificate,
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
        let (cut, tiles) = (&self.run.cut, self.run.cut.tile_count());
        // Earlier passes serve the halos of the later ones too.
        let wanted = if self.is_last() { self.run.problem.wanted.clone() } else { cut.size.map(|side| 0..side) };
        std::iter::from_fn(|| returned.pop().or_else(|| fresh.next())).find_map(|number| {
            Some(Unit { number, image: number / tiles, tile: cut.tile(number % tiles, self.pass, &wanted)? })
        })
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
        self.origin().is_some() || self.run.resident_source.is_none()
    }

    /// The array that this pass's results go straight into, if they do.
    pub fn resident_sink(&self) -> Option<&DeviceArray> {
        self.run.resident_sink.as_ref().filter(|_| self.is_last())
    }

    /// The entries of the schedule that this pass runs.
    pub fn iterations(&self) -> Range<usize> {
        let (own, before) = (self.run.cut.pass(self.pass), self.run.relay.steps_done);
        before + own.start..before + own.end
    }

    fn origin(&self) -> Option<&Store> {
        if self.pass == 0 { self.run.relay.first } else { Some(self.run.relay.spill.after(self.pass - 1)) }
    }

    fn keeper(&self) -> Option<&Store> {
        if self.is_last() { self.run.relay.last } else { Some(self.run.relay.spill.after(self.pass)) }
    }

    /// What a step restores, and what it saves.
    pub fn carries(&self) -> [Carry; 2] {
        [self.origin(), self.keeper()].map(|store| store.map_or(Carry::Nothing, |store| store.carry))
    }

    /// Where a finished window lies in the sink.
    pub fn in_sink(&self, image: u64, window: &Window) -> Region {
        within(&self.run.problem.region(image, window), &lock(&self.run.outlet).frame)
    }

    /// Sets a parcel's lengths for a window, with no room for what does not travel.
    pub fn size(&self, Shipment { window, parcel, .. }: &mut Shipment, carry: Carry) {
        parcel.samples.set_len(voxels(window));
        parcel.state.set_len(voxels(window) * self.run.model.carried(carry));
    }

    pub fn read(&self, shipment: &mut Shipment) -> Result<()> {
        self.size(shipment, self.carries()[0]);
        let Shipment { image, window, parcel, .. } = shipment;
        if self.run.resident_source.is_none() {
            lock(&self.run.source).read(&self.run.problem.region(*image, window), &mut parcel.samples)?;
        }
        self.origin().map_or(Ok(()), |store| store.read(*image, window, &mut parcel.state))
    }

    pub fn write(&self, Shipment { image, window, parcel, sums }: &mut Shipment) -> Result<()> {
        if self.is_last() && self.run.resident_sink.is_none() {
            lock(&self.run.outlet).write(&self.run.problem.region(*image, window), &parcel.samples, *sums)?;
        }
        self.keeper().map_or(Ok(()), |store| store.write(*image, window, &parcel.state))
    }

    /// Offers the journal the state that this pass has left of an image.
    pub fn conclude(&self, image: u64) -> Result<()> {
        let Some(store) = self.keeper().filter(|_| !self.is_last()) else { return Ok(()) };
        let region = self.run.problem.region(image, &self.run.problem.wanted);
        lock(&self.run.outlet).journal.passed(&region, self.iterations().end, &mut **lock(&store.volume))
    }
}
