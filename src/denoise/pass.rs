//! One pass over a set of tiles, which any number of devices take from one queue.

use std::{ops::Range, sync::Mutex};

use super::{StageSeconds, plan::Tile, run::Run, spill::Store};
use crate::{
    DeviceArray,
    error::{Result, lock},
    kernel::Window,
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
    /// Jobs by number: those not yet taken, and those that a failed device gave back.
    jobs: Mutex<(Range<u64>, Vec<u64>)>,
    /// For each stage, the most that it took on any device.
    pub seconds: Mutex<StageSeconds>,
}

impl<'r, 'a> PassQueue<'r, 'a> {
    pub fn new(run: &'r Run<'a>, index: usize, images: Range<u64>) -> Self {
        let tiles = run.cut.tile_count();
        Self {
            run,
            index,
            jobs: Mutex::new((images.start * tiles..images.end * tiles, Vec::new())),
            seconds: Mutex::default(),
        }
    }

    pub fn take(&self) -> Option<TileJob> {
        let (fresh, returned) = &mut *lock(&self.jobs);
        let (cut, tiles) = (&self.run.cut, self.run.cut.tile_count());
        // Earlier passes serve the halos of the later ones too.
        let wanted = if self.is_last() { self.run.problem.wanted.clone() } else { cut.size.map(|side| 0..side) };
        std::iter::from_fn(|| returned.pop().or_else(|| fresh.next())).find_map(|number| {
            Some(TileJob { number, image: number / tiles, tile: cut.tile(number % tiles, self.index, &wanted)? })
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
        let (own, before) = (self.run.cut.pass(self.index), self.run.state.steps_done);
        before + own.start..before + own.end
    }

    pub fn restored_from(&self) -> Option<&Store> {
        if self.index == 0 { self.run.state.first } else { Some(self.run.state.spill.after(self.index - 1)) }
    }

    /// What the restored values are multiplied by.
    pub fn restoring_gain(&self) -> f32 {
        if self.index == 0 { self.run.state.first_gain } else { 1.0 }
    }

    pub fn saved_to(&self) -> Option<&Store> {
        if self.is_last() { self.run.state.last } else { Some(self.run.state.spill.after(self.index)) }
    }

    /// Where a finished window lies in the sink.
    pub fn in_sink(&self, image: u64, window: &Window) -> Region {
        within(&self.run.problem.region(image, window), &lock(&self.run.output).sink_region)
    }

    /// Offers an image's state after this pass to the journal, which may save it.
    pub fn conclude(&self, image: u64) -> Result<()> {
        let Some(store) = self.saved_to().filter(|_| !self.is_last()) else { return Ok(()) };
        let region = self.run.problem.region(image, &self.run.problem.wanted);
        lock(&self.run.output).journal.passed(&region, self.iterations().end, &mut **lock(&store.volume))
    }
}
