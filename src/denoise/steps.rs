//! Cuts tiles into steps, and a step into its transfers and its submissions.

use std::ops::Range;

use super::{
    pass::{PassQueue, TileJob},
    piece::{Content, Piece},
    plan::DevicePlan,
    spill::Store,
};
use crate::{
    DeviceArray,
    backend::{Buffer, Command, Limits},
    error::Result,
    kernel::{Carry, Gains, InOut, Kernel, Mailbox, Step, Window, voxels},
    volume::Region,
};

const MAX_LEVELS: usize = 256;

/// A step of a tile, on one device.
pub(super) struct TileStep<'s, 'r, 'a> {
    pass: &'s PassQueue<'r, 'a>,
    device_plan: DevicePlan,
    pub job: TileJob,
    pub step: Step,
}

impl<'s, 'r, 'a> TileStep<'s, 'r, 'a> {
    /// The step whose front starts at slice `start`.
    pub fn new(pass: &'s PassQueue<'r, 'a>, device_plan: DevicePlan, job: TileJob, start: usize) -> Self {
        let (iterations, tile) = (pass.iterations(), &job.tile);
        let carry = |store: Option<&Store>| store.map_or(Carry::Nothing, |store| store.carry);
        let last_front = tile.core[0].end + iterations.len() + 1;
        // A tile that fits the ring whole needs no further steps to drain it.
        let end =
            if tile.size[0] <= device_plan.depth { last_front } else { last_front.min(start + device_plan.depth) };
        let step = Step {
            layout: device_plan.layout,
            constants: pass.run.constants,
            size: tile.size,
            core: tile.core.clone(),
            front: start..end,
            levels: 0..iterations.len() + 2,
            schedule: pass.run.problem.schedule.clone(),
            iterations,
            restores: carry(pass.restored_from()),
            gains: if pass.restored_from().is_some_and(Store::is_resident) {
                pass.restoring_gains()
            } else {
                Gains::NONE
            },
            saves: carry(pass.saved_to()),
        };
        Self { pass, device_plan, job, step }
    }

    pub fn ends_tile(&self) -> bool {
        self.step.front.end == self.step.core[0].end + self.step.emit_level()
    }

    /// What it loads, in the image's coordinates.
    pub fn loaded(&self) -> Window {
        self.job.tile.place(&self.step.window(0))
    }

    pub fn emitted(&self) -> Window {
        self.job.tile.place(&self.step.window(self.step.emit_level()))
    }

    pub fn uploads(&self) -> Vec<Piece> {
        let constants = self.step.constants;
        let is_resident = self.pass.run.resident_source.is_some();
        let channels = if is_resident { 0 } else { constants.fields.channels };
        let samples = (0..channels).map(|channel| Content::Samples(constants.bus_types.input, channel));
        let skipped_words = if is_resident { self.step.inbox().fields_start } else { 0 };
        let contents = samples.chain(self.travelling_fields(self.pass.restored_from()));
        self.pieces(self.loaded(), skipped_words, contents, self.device_plan.upload_slots().bytes)
    }

    pub fn downloads(&self) -> Vec<Piece> {
        let (constants, Mailbox { sums_start, fields_start, .. }) = (self.step.constants, self.step.outbox());
        let (finishes, has_samples) = (self.step.finishes(), self.pass.run.downloads_results);
        let channels = if finishes && has_samples { constants.fields.channels } else { 0 };
        let samples = (0..channels).map(|channel| Content::Samples(constants.bus_types.output, channel));
        let sums = finishes.then_some(Content::Sums(4 * (fields_start - sums_start)));
        let contents = samples.chain(sums).chain(self.travelling_fields(self.pass.saved_to()));
        let skipped_words = if has_samples { 0 } else { sums_start };
        self.pieces(self.emitted(), skipped_words, contents, self.device_plan.download_slots().bytes)
    }

    /// Those of a store that have to cross the bus.
    fn travelling_fields(&self, store: Option<&Store>) -> impl Iterator<Item = Content> + use<> {
        let carry = store.filter(|store| !store.is_resident()).map_or(Carry::Nothing, |store| store.carry);
        (0..self.step.constants.fields.carried(carry)).map(Content::Field)
    }

    /// The kernel for some of the step's levels, and the copies within the device that go before it and after it.
    pub fn commands(&self, levels: Range<usize>, fields: &[Buffer], mailboxes: InOut<Buffer>) -> Result<Vec<Command>> {
        let (step, pass, image, problem) = (&self.step, self.pass, self.job.image, self.pass.run.problem);
        let (loads, emits) = (levels.start == 0, levels.contains(&step.emit_level()));
        let (channels, mut commands) = (0..step.constants.fields.channels, Vec::new());
        if loads {
            let (window, inbox) = (self.loaded(), &mailboxes.input);
            if let Some(source) = &pass.run.resident_source {
                for channel in channels.clone() {
                    let region = problem.in_channel(problem.region(image, &window), channel);
                    commands.push(source.gather(&region, inbox, channel * voxels(&window))?);
                }
            }
            for (array, region, start) in self.resident_fields(pass.restored_from(), &window, step.inbox()) {
                commands.push(array.gather(&region, inbox, start)?);
            }
        }
        commands.push(Command::Run {
            kernel: Kernel::Sweep(Step { levels, ..step.clone() }),
            buffers: fields.iter().chain([&mailboxes.input, &mailboxes.output]).cloned().collect(),
        });
        if emits {
            let (window, outbox) = (self.emitted(), &mailboxes.output);
            if let Some(sink) = pass.resident_sink() {
                for channel in channels {
                    let region = problem.in_channel(pass.in_sink(image, &window), channel);
                    commands.push(sink.scatter(&region, outbox, channel * voxels(&window))?);
                }
            }
            for (array, region, start) in self.resident_fields(pass.saved_to(), &window, step.outbox()) {
                commands.push(array.scatter(&region, outbox, start)?);
            }
        }
        Ok(commands)
    }

    /// Each field of a store that is on the device, with the window's place in it, and its first word in the mailbox.
    fn resident_fields<'t>(
        &self,
        store: Option<&'t Store>,
        window: &Window,
        mailbox: Mailbox,
    ) -> Vec<(&'t DeviceArray, Region, usize)> {
        let Some(store) = store else { return Vec::new() };
        let place = |(field, array)| {
            (array, store.region(self.job.image, 0, window), mailbox.fields_start + field * voxels(window))
        };
        store.resident().iter().enumerate().map(place).collect()
    }

    /// The first `skipped_words` of the inbox or the outbox stay on the device.
    fn pieces(
        &self,
        step_window: Window,
        skipped_words: usize,
        contents: impl Iterator<Item = Content>,
        slot_bytes: u64,
    ) -> Vec<Piece> {
        if voxels(&step_window) == 0 {
            return Vec::new();
        }
        // Where a staging buffer serves as the inbox or the outbox, there is one piece, even if it is empty.
        let (at, is_direct) = (4 * skipped_words, self.device_plan.mailboxes == 0);
        let first =
            Piece { image: self.job.image, step_window, offset: if is_direct { 0 } else { at }, segments: Vec::new() };
        let mut pieces = first.cut(at, contents, slot_bytes as usize);
        pieces.retain(|piece| is_direct || !piece.segments.is_empty());
        pieces
    }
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
            let may_end = step.levels.len() > Step::UNDIVIDED_LEVELS && levels.len().is_multiple_of(limits.level_block);
            levels.len() >= MAX_LEVELS || (work >= limits.submission_work && may_end)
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
