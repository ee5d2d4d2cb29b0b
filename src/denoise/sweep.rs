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
    backend::{Backend, Buffer, Command, Direction, Fence, Limits},
    error::{Error, Result, ensure, err, lock},
    kernel::{Kernel, Step, Window, voxels},
};

type Slot = crate::transfer::Slot<crate::backend::Staging>;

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
    /// Where the sums and the carried fields start in the slot, and where they end, in words.
    marks: [usize; 3],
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
                && self.round.uploads()
                && let Some(parcel) = self.space.incoming.pop()
            {
                self.reader.push(Shipment { image: unit.image, window, parcel, sums: Certificate::default() });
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
        let (iterations, [restores, saves]) = (self.round.iterations(), self.round.carries());
        let last_front = tile.core[0].end + iterations.len() + 1;
        // A tile that fits the ring whole needs no further steps to drain it.
        let end = if tile.size[0] <= share.depth { last_front } else { last_front.min(start + share.depth) };
        let step = Step {
            layout: share.layout,
            model: run.model,
            size: tile.size,
            core: tile.core.clone(),
            front: start..end,
            levels: 0..iterations.len() + 2,
            schedule: run.problem.schedule.clone(),
            iterations,
            restores,
            saves,
        };
        self.cursor = (end < last_front).then(|| (unit.clone(), end));
        Some((unit, step))
    }

    async fn send(&mut self, unit: &Unit, step: Step) -> Result<()> {
        let mailbox = self.steps_sent % self.space.inboxes.len();
        self.steps_sent += 1;

        for (levels, progress) in submissions(&step, &self.backend.limits()) {
            let (mut inbox, mut outbox) = (self.space.inboxes[mailbox].clone(), self.space.outboxes[mailbox].clone());
            let (mut commands, mut afterwards) = (Vec::new(), Vec::new());
            let (loads, emits) = (levels.start == 0, levels.contains(&step.emit_level()));
            let upload = if loads { self.load(unit, &step, &mut inbox, &mut commands).await? } else { None };
            let delivery = if emits { Some(self.emit(unit, &step, &mut outbox, &mut afterwards).await?) } else { None };
            commands.push(Command::Run {
                kernel: Kernel::Sweep(Step { levels, ..step.clone() }),
                buffers: self.space.fields.iter().cloned().chain([inbox, outbox]).collect(),
            });
            commands.append(&mut afterwards);
            while self.in_flight.len() >= MAX_IN_FLIGHT {
                self.retire().await?;
            }
            let fence = self.backend.submit(commands)?;
            if let Some(mut slot) = upload {
                slot.busy_until = Some(fence.clone());
                self.space.uploads.give(slot);
            }
            self.in_flight.push_back(Flight { fence, progress, delivery });
        }
        Ok(())
    }

    /// Adds the commands that fill the inbox, and returns the slot that they use, if any.
    async fn load(
        &mut self,
        unit: &Unit,
        step: &Step,
        inbox: &mut Buffer,
        commands: &mut Vec<Command>,
    ) -> Result<Option<Slot>> {
        let (direct, bytes) = (self.space.share.mailboxes == 0, 4 * step.inbox_marks()[1] as u64);
        let slot = match self.round.uploads() {
            true => Some(self.stage(unit, step).await?),
            false if direct => Some(self.space.uploads.take(self.backend).await?.ok_or_else(out_of_step)?),
            false => None,
        };
        match &slot {
            Some(slot) if direct => *inbox = slot.buffer.as_mailbox(),
            Some(slot) => commands.push(Command::hand_over(Direction::Upload, &slot.buffer, inbox, 0, bytes)),
            None => {}
        }
        if let Some(source) = &self.round.run.resident_source {
            commands.push(
                source.gather(&self.round.run.problem.region(unit.image, &unit.tile.place(&step.window(0))), inbox)?,
            );
        }
        Ok(slot)
    }

    /// Adds the commands that empty the outbox.
    async fn emit(
        &mut self,
        unit: &Unit,
        step: &Step,
        outbox: &mut Buffer,
        commands: &mut Vec<Command>,
    ) -> Result<Delivery> {
        let within_tile = step.window(step.emit_level());
        let (window, slot) = (unit.tile.place(&within_tile), self.download_slot().await?);
        let (direct, mut marks) = (self.space.share.mailboxes == 0, step.outbox_marks());
        if direct {
            *outbox = slot.buffer.as_mailbox();
        }
        let sink = self.round.resident_sink();
        commands.extend(sink.map(|sink| sink.scatter(&self.round.in_sink(unit.image, &window), outbox)).transpose()?);
        if !direct {
            let kept_on_device = sink.map_or(0, |_| marks[0]);
            marks = marks.map(|mark| mark - kept_on_device);
            let (offset, bytes) = (4 * kept_on_device as u64, 4 * marks[2] as u64);
            commands.push(Command::hand_over(Direction::Download, &slot.buffer, outbox, offset, bytes));
        }
        Ok(Delivery { slot, image: unit.image, window, marks, ends_unit: within_tile[0].end == step.core[0].end })
    }

    /// Converts the oldest slab that has been read into an upload slot.
    async fn stage(&mut self, unit: &Unit, step: &Step) -> Result<Slot> {
        let slot = self.space.uploads.take(self.backend).await?.ok_or_else(out_of_step)?;
        let parcel = self.reader.pop()?.ok_or_else(out_of_step)?.parcel;
        let mut peak = Some(0.0);
        self.backend.write(&slot.buffer, &mut |mut filler| {
            if self.round.run.resident_source.is_none() {
                peak = self.round.run.problem.scale.ingest(&step.model, &parcel.samples, &mut filler)?;
            }
            filler.put(4 * step.inbox_marks()[0], parcel.state.as_bytes());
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

    fn deliver(&mut self, Delivery { slot, image, window, marks, ends_unit }: Delivery) -> Result<()> {
        let (round, run) = (self.round, self.round.run);
        let parcel = match self.space.outgoing.pop() {
            Some(parcel) => parcel,
            None => self.writer.pop()?.ok_or_else(out_of_step)?.parcel,
        };
        let tally = self.open.front_mut().ok_or_else(out_of_step)?;
        let sums = Certificate { peak: tally.certificate.peak, ..Certificate::default() };
        let mut shipment = Shipment { image, window, parcel, sums };
        round.size(&mut shipment, round.carries()[1]);
        let Shipment { parcel, sums, .. } = &mut shipment;
        self.backend.read(&slot.buffer, &mut |bytes| {
            let words: &[f32] = bytemuck::cast_slice(&bytes[..4 * marks[2]]);
            if round.resident_sink().is_some() {
                sums.samples = parcel.samples.len() as u64;
            } else if round.is_last() {
                sums.samples = run.problem.scale.deliver(&run.model, words, &mut parcel.samples)? as u64;
            }
            sums.add_pairs(&words[marks[0]..marks[1]]);
            parcel.state.as_mut_slice()?.copy_from_slice(&words[marks[1]..]);
            Ok(())
        })?;
        tally.certificate.merge(*sums);
        self.space.downloads.give(slot);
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
pub(super) fn submissions(step: &Step, limits: &Limits) -> Vec<(Range<usize>, f64)> {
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
