//! Cuts tiles into steps, and a step into its transfers and its submissions.

use std::ops::Range;

use super::{
    pass::{PassQueue, TileJob},
    piece::{Content, Piece},
    plan::DevicePlan,
    spill::Store,
};
use crate::{
    backend::Limits,
    kernel::{Carry, Mailbox, Step, Window, voxels},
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
        let Step { constants, restores, .. } = self.step;
        let is_resident = self.pass.run.resident_source.is_some();
        let channels = if is_resident { 0 } else { constants.fields.channels };
        let samples = (0..channels).map(|channel| Content::Samples(constants.bus_types.input, channel));
        let skipped_words = if is_resident { self.step.inbox().fields_start } else { 0 };
        let contents = samples.chain((0..constants.fields.carried(restores)).map(Content::Field));
        self.pieces(self.loaded(), skipped_words, contents, self.device_plan.upload_slots().bytes)
    }

    pub fn downloads(&self) -> Vec<Piece> {
        let (Step { constants, saves, .. }, Mailbox { sums_start, fields_start, .. }) =
            (&self.step, self.step.outbox());
        let (finishes, is_resident) = (self.step.finishes(), self.pass.resident_sink().is_some());
        let channels = if finishes && !is_resident { constants.fields.channels } else { 0 };
        let samples = (0..channels).map(|channel| Content::Samples(constants.bus_types.output, channel));
        let sums = finishes.then_some(Content::Sums(4 * (fields_start - sums_start)));
        let contents = samples.chain(sums).chain((0..constants.fields.carried(*saves)).map(Content::Field));
        self.pieces(
            self.emitted(),
            if is_resident { sums_start } else { 0 },
            contents,
            self.device_plan.download_slots().bytes,
        )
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
