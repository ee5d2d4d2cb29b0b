//! Streams tiles through one device.
//!
//! While the device works on one step, the next is read and converted, and the one before is
//! converted and written. The pipeline runs on from one tile into the next. It is `async`, and
//! starts no thread: waiting is the backend's business, and overlapping I/O is the lanes'.

use std::{collections::VecDeque, ops::Range, sync::atomic::Ordering};

use super::{
    certificate::Certificate,
    lane::Lane,
    round::{Round, Shipment, Unit},
    workspace::Workspace,
};
use crate::{
    backend::{Backend, Command, Fence, Limits},
    error::{Error, Result, ensure, err, lock},
    kernel::{Kernel, Step, Window, voxels},
    transfer::Slot,
};

/// Enough to keep a device busy, and few enough that memory stays flat and a stop is quick.
const MAX_IN_FLIGHT: usize = 4;
const MAX_LEVELS: usize = 256;

pub(super) struct Sweep<'s, 'r, 'a> {
    round: &'s Round<'r, 'a>,
    backend: &'s dyn Backend,
    space: &'s mut Workspace,
    reader: Lane<'s, Shipment>,
    writer: Lane<'s, Shipment>,
    /// Called as work completes. An error from it stops the sweep.
    tick: &'s mut dyn FnMut() -> Result<()>,
    /// The unit being cut into steps, and where its next step starts.
    cursor: Option<(Unit, usize)>,
    /// Steps whose input is being read.
    ahead: VecDeque<(Unit, Step)>,
    in_flight: VecDeque<Flight>,
    /// Units taken and not finished, oldest first.
    open: VecDeque<Tally>,
    steps_sent: usize,
}

struct Flight {
    fence: Fence,
    progress: f64,
    delivery: Option<Delivery>,
}

struct Delivery {
    slot: Slot,
    image: u64,
    window: Window,
    floats: usize,
    ends_unit: bool,
}

/// What a unit adds to the run, held back until it is whole in case it has to be done again.
#[derive(Default)]
struct Tally {
    number: u64,
    certificate: Certificate,
    progress: f64,
}

impl<'s, 'r, 'a> Sweep<'s, 'r, 'a> {
    pub fn new(
        round: &'s Round<'r, 'a>,
        backend: &'s dyn Backend,
        space: &'s mut Workspace,
        [reader, writer]: [Lane<'s, Shipment>; 2],
        tick: &'s mut dyn FnMut() -> Result<()>,
    ) -> Self {
        let (ahead, in_flight, open) = Default::default();
        Self { round, backend, space, reader, writer, tick, cursor: None, ahead, in_flight, open, steps_sent: 0 }
    }

    /// Works until the round has no more units. After an error the unfinished ones are back in
    /// its queue, and the workspace is not fit for reuse.
    pub async fn run(mut self) -> Result<()> {
        let outcome = self.stream().await;
        for tally in self.open.drain(..) {
            self.round.give_back(tally.number);
            lock(&self.round.run.progress).done -= tally.progress;
        }
        // The buffers count against the budget until the device has let go of them.
        for flight in self.in_flight.drain(..) {
            let _ = self.backend.wait(&flight.fence).await;
        }
        // A failed write outranks a lost device: the unit that it belongs to counts as finished.
        while let Some(shipment) = self.writer.pop()? {
            self.space.outgoing.push(shipment.parcel);
        }
        outcome
    }

    async fn stream(&mut self) -> Result<()> {
        loop {
            self.read_ahead();
            if let Some((unit, step)) = self.ahead.pop_front() {
                self.send(&unit, step).await?;
            } else if self.in_flight.is_empty() {
                return Ok(());
            } else {
                self.retire().await?;
            }
        }
    }

    fn read_ahead(&mut self) {
        while self.ahead.len() < 2 && !self.space.incoming.is_empty() {
            let Some((unit, step)) = self.next_step() else { return };
            let window = unit.tile.place(&step.window(0));
            if voxels(&window) > 0
                && let Some(parcel) = self.space.incoming.pop()
            {
                self.reader.push(Shipment { image: unit.image, window, parcel });
            }
            self.ahead.push_back((unit, step));
        }
    }

    fn next_step(&mut self) -> Option<(Unit, Step)> {
        // With several devices, one that books units far ahead leaves the others idle at the end.
        if self.cursor.is_none() && !self.ahead.is_empty() && self.round.units_left() < 8 {
            return None;
        }
        let (unit, start) = self.cursor.take().or_else(|| {
            let unit = self.round.take()?;
            self.open.push_back(Tally { number: unit.number, ..Tally::default() });
            Some((unit, 0))
        })?;
        let (run, tile, share) = (self.round.run, &unit.tile, &self.space.share);
        let iterations = run.cut.pass(self.round.pass);
        let last_front = tile.core[0].end + iterations.len() + 1;
        // A tile that fits the ring whole needs no further steps to drain it.
        let end = if tile.size[0] <= share.depth { last_front } else { last_front.min(start + share.depth) };
        let step = Step {
            layout: share.layout,
            model: run.problem.model,
            size: tile.size,
            core: tile.core.clone(),
            front: start..end,
            levels: 0..iterations.len() + 2,
            schedule: run.problem.schedule.clone(),
            iterations,
        };
        self.cursor = (end < last_front).then(|| (unit.clone(), end));
        Some((unit, step))
    }

    async fn send(&mut self, unit: &Unit, step: Step) -> Result<()> {
        let mailbox = self.steps_sent % self.space.inboxes.len();
        self.steps_sent += 1;
        let (inbox, outbox) = (self.space.inboxes[mailbox].clone(), self.space.outboxes[mailbox].clone());
        let buffers: Vec<_> = self.space.fields.iter().chain([&inbox, &outbox]).cloned().collect();

        for (levels, progress) in submissions(&step, &self.backend.limits()) {
            let upload = if levels.start == 0 { Some(self.stage(unit).await?) } else { None };
            let mut delivery = None;
            if levels.contains(&step.emit_level()) {
                let window = step.window(step.emit_level());
                delivery = Some(Delivery {
                    slot: self.download_slot().await?,
                    image: unit.image,
                    floats: step.outbox_floats(),
                    ends_unit: window[0].end == step.core[0].end,
                    window: unit.tile.place(&window),
                });
            }

            let mut commands = Vec::with_capacity(3);
            if let Some(slot) = &upload {
                commands.push(Command::Upload {
                    from: slot.staging.clone(),
                    to: inbox.clone(),
                    bytes: 4 * step.inbox_floats() as u64,
                });
            }
            commands.push(Command::Run {
                kernel: Kernel::Sweep(Step { levels, ..step.clone() }),
                buffers: buffers.clone(),
            });
            if let Some(Delivery { slot, floats, .. }) = &delivery {
                commands.push(Command::Download {
                    from: outbox.clone(),
                    to: slot.staging.clone(),
                    bytes: 4 * *floats as u64,
                });
            }
            while self.in_flight.len() >= MAX_IN_FLIGHT {
                self.retire().await?;
            }
            let fence = self.backend.submit(commands)?;
            if let Some(slot) = upload {
                self.space.uploads.give(slot, Some(fence.clone()));
            }
            self.in_flight.push_back(Flight { fence, progress, delivery });
        }
        Ok(())
    }

    /// Converts the oldest slab that has been read into an upload slot.
    async fn stage(&mut self, unit: &Unit) -> Result<Slot> {
        let slot = self.space.uploads.take(self.backend).await?.ok_or_else(out_of_step)?;
        let parcel = self.reader.pop()?.ok_or_else(out_of_step)?.parcel;
        let mut peak = None;
        self.backend.write(&slot.staging, &mut |mut filler| {
            peak = self.round.run.problem.scale.ingest(&parcel.samples, &mut filler)?;
            filler.put(4 * parcel.samples.len(), parcel.state.as_bytes());
            Ok(())
        })?;
        let Some(peak) = peak else {
            self.round.run.met_unusable.store(true, Ordering::Relaxed);
            return Err(err!(InvalidData, "the input holds a value that cannot be used"));
        };
        let tally = self.open.iter_mut().find(|tally| tally.number == unit.number).ok_or_else(out_of_step)?;
        tally.certificate.peak = tally.certificate.peak.max(peak);
        self.space.incoming.push(parcel);
        self.read_ahead();
        Ok(slot)
    }

    async fn download_slot(&mut self) -> Result<Slot> {
        loop {
            match self.space.downloads.take(self.backend).await? {
                Some(slot) => return Ok(slot),
                None => self.retire().await?,
            }
        }
    }

    /// Waits for the oldest submission, and hands on what it finished.
    async fn retire(&mut self) -> Result<()> {
        let Flight { fence, progress, delivery } = self.in_flight.pop_front().ok_or_else(out_of_step)?;
        self.backend.wait(&fence).await?;
        self.open.front_mut().ok_or_else(out_of_step)?.progress += progress;
        lock(&self.round.run.progress).done += progress;
        if let Some(delivery) = delivery {
            self.deliver(delivery)?;
        }
        ensure!(!self.round.run.is_stopped(), Cancelled, "the run was stopped");
        (self.tick)()
    }

    fn deliver(&mut self, Delivery { slot, image, window, floats, ends_unit }: Delivery) -> Result<()> {
        let parcel = match self.space.outgoing.pop() {
            Some(parcel) => parcel,
            None => self.writer.pop()?.ok_or_else(out_of_step)?.parcel,
        };
        let (round, mut shipment) = (self.round, Shipment { image, window, parcel });
        round.size(&mut shipment, !round.is_last());
        let tally = self.open.front_mut().ok_or_else(out_of_step)?;
        self.backend.read(&slot.staging, &mut |bytes| {
            let (bytes, parcel) = (&bytes[..4 * floats], &mut shipment.parcel);
            if !round.is_last() {
                parcel.state.as_bytes_mut().copy_from_slice(bytes);
                return Ok(());
            }
            let (results, sums) = bytemuck::cast_slice(bytes).split_at(parcel.samples.len());
            tally.certificate.add_pairs(sums);
            round.run.problem.scale.deliver(results, &mut parcel.samples)
        })?;
        self.space.downloads.give(slot, None);
        self.writer.push(shipment);
        if ends_unit && let Some(tally) = self.open.pop_front() {
            lock(&round.run.certificate).merge(tally.certificate);
        }
        Ok(())
    }
}

fn out_of_step() -> Error {
    err!(Io, "the pipeline lost track of a buffer, which is a bug in stillvox")
}

/// Groups the levels that have anything to do into short submissions, each with the number of
/// core voxels that it takes through a level.
fn submissions(step: &Step, limits: &Limits) -> Vec<(Range<usize>, f64)> {
    let mut groups: Vec<(Range<usize>, f64)> = Vec::new();
    let mut work = 0;
    let behind = step.front.start.saturating_sub(step.size[0]);
    for level in behind..step.levels.end.min(step.front.end) {
        let window = step.window(level);
        if voxels(&window) == 0 {
            continue;
        }
        let in_core = |axis: usize| {
            window[axis].end.min(step.core[axis].end).saturating_sub(window[axis].start.max(step.core[axis].start))
        };
        let progress = (0..3).map(in_core).product::<usize>() as f64;
        let is_full = |levels: &Range<usize>| {
            levels.len() >= MAX_LEVELS
                || (work >= limits.submission_work && levels.len().is_multiple_of(limits.level_block))
        };
        match groups.last_mut() {
            Some((levels, total)) if !is_full(levels) => (levels.end, *total) = (level + 1, *total + progress),
            _ => {
                groups.push((level..level + 1, progress));
                work = 0;
            }
        }
        work += voxels(&window) as u64;
    }
    groups
}
