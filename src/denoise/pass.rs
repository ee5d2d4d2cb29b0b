//! One pass over a set of tiles, which any number of devices take from one queue.

use std::{ops::Range, sync::Mutex};

use super::{StageSeconds, plan::Tile, run::Run, spill::Store};
use crate::{
    DeviceArray,
    error::{Result, lock},
    kernel::{Gains, Window},
    volume::{Region, within},
};

/// One tile of one image.
#[derive(Clone)]
pub(super) struct TileJob {
    pub number: u64,
    pub image: u64,
    pub tile: Tile,
}

pub(super) struct PassQueue<'r, 'a> {
    pub run: &'r Run<'a>,
    index: usize,
    /// What is to be written of each image.
    wanted: Window,
    /// Jobs by number: those not yet taken, and those that a failed device gave back.
    jobs: Mutex<(Range<u64>, Vec<u64>)>,
    /// For each stage, the most that it took on any device.
    pub seconds: Mutex<StageSeconds>,
}

impl<'r, 'a> PassQueue<'r, 'a> {
    pub fn new(run: &'r Run<'a>, index: usize, images: Range<u64>, wanted: Window) -> Self {
        let tiles = run.cut.tile_count();
        Self {
            run,
            index,
            wanted,
            jobs: Mutex::new((images.start * tiles..images.end * tiles, Vec::new())),
            seconds: Mutex::default(),
        }
    }

    pub fn take(&self) -> Option<TileJob> {
        let (fresh, returned) = &mut *lock(&self.jobs);
        let (cut, tiles) = (&self.run.cut, self.run.cut.tile_count());
        std::iter::from_fn(|| returned.pop().or_else(|| fresh.next())).find_map(|number| {
            Some(TileJob { number, image: number / tiles, tile: cut.tile(number % tiles, self.index, &self.wanted)? })
        })
    }

    pub fn give_back(&self, number: u64) {
        lock(&self.jobs).1.push(number);
    }

    pub fn jobs_left(&self) -> u64 {
        let (fresh, returned) = &*lock(&self.jobs);
        fresh.end - fresh.start + returned.len() as u64
    }

    pub fn is_last(&self) -> bool {
        self.index + 1 == self.run.cut.passes
    }

    /// The array that this pass's results go straight into, if they do.
    pub fn resident_sink(&self) -> Option<&DeviceArray> {
        self.run.resident_sink.as_ref().filter(|_| self.is_last())
    }

    /// The entries of the schedule that this pass runs.
    pub fn iterations(&self) -> Range<usize> {
        let (own, before) = (self.run.cut.pass(self.index), self.run.span.steps_done);
        before + own.start..before + own.end
    }

    pub fn restored_from(&self) -> Option<&Store> {
        if self.index == 0 { self.run.span.first } else { Some(self.run.spill.after(self.index - 1)) }
    }

    /// What the restored values are multiplied by.
    pub fn restoring_gains(&self) -> Gains {
        if self.index == 0 { self.run.span.first_gains } else { Gains::NONE }
    }

    pub fn saved_to(&self) -> Option<&Store> {
        if self.is_last() { self.run.span.last } else { Some(self.run.spill.after(self.index)) }
    }

    /// Where a finished window lies in the sink.
    pub fn in_sink(&self, image: u64, window: &Window) -> Region {
        within(&self.run.problem.region(image, window), &lock(&self.run.output).sink_region)
    }

    /// Tells the journal of a window whose fields have all been saved, if this pass ends a leg.
    pub fn note_saved(&self, window: &Window) -> Result<()> {
        let ends_leg = self.is_last() && self.iterations().end < self.run.problem.schedule.len();
        if ends_leg { lock(&self.run.output).journal.state_written(window) } else { Ok(()) }
    }
}
