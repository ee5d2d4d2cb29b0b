//! The solver's fields between passes and between runs, in host memory or in a scratch file.

use std::{path::Path, sync::Mutex};

use super::{
    plan::{HeldBytes, Plan, Workload},
    problem::Problem,
};
use crate::{
    DType, Sink, Source,
    backend::IN_BROWSER,
    error::Result,
    kernel::{Carry, Window},
    memory::{Block, Budget, Lease},
    volume::{RawVolume, Region},
};

/// It must offer blocks, as a `RawVolume` in a file or in memory does.
pub(crate) trait SourceAndSink: Source + Sink {}

impl<T: Source + Sink> SourceAndSink for T {}

/// Fields of `f32`, as images × fields × z × y × x. A store of one image serves each in turn.
pub(super) struct Store {
    pub carry: Carry,
    shape: [usize; 5],
    pub volume: Mutex<Box<dyn SourceAndSink>>,
}

impl Store {
    pub fn shape(fields: usize, images: u64, [z, y, x]: [usize; 3]) -> [usize; 5] {
        [images as usize, fields, z, y, x]
    }

    pub fn bytes(shape: [usize; 5]) -> u64 {
        4 * shape.iter().map(|&side| side as u64).product::<u64>()
    }

    pub fn of(carry: Carry, shape: [usize; 5], volume: Box<dyn SourceAndSink>) -> Self {
        Self { carry, shape, volume: Mutex::new(volume) }
    }

    /// In a scratch file if given a folder.
    fn new(carry: Carry, shape: [usize; 5], folder: Option<&Path>) -> Result<Self> {
        let volume: Box<dyn SourceAndSink> = match folder {
            Some(folder) => Box::new(RawVolume::scratch(folder, &shape, DType::F32)?),
            None => Box::new(RawVolume::new(Block::new(Self::bytes(shape))?, "memory", &shape, DType::F32, 0, false)),
        };
        Ok(Self::of(carry, shape, volume))
    }

    /// Where a window of one field lies in the volume.
    pub fn region(&self, image: u64, field: usize, window: &Window) -> Region {
        let image = image as usize % self.shape[0];
        [image..image + 1, field..field + 1].into_iter().chain(window.clone()).collect()
    }
}

/// Pass `n` reads what pass `n − 1` wrote and writes to the other store, so a tile never
/// overwrites a halo that its neighbour has yet to read, and can be done again if a device fails.
pub(super) struct Spill {
    stores: Vec<Store>,
    _lease: Lease,
}

impl Spill {
    pub fn new(workload: &Workload, plan: &Plan, host: &Budget, folder: &Path) -> Result<Self> {
        let lease = host.lease(plan.spill_bytes - plan.scratch_bytes)?;
        let shape = Store::shape(workload.fields.carried(Carry::State), 1, plan.cut.size);
        let store = |_| Store::new(Carry::State, shape, (plan.scratch_bytes > 0).then_some(folder));
        Ok(Self { stores: (0..(plan.passes() - 1).min(2)).map(store).collect::<Result<_>>()?, _lease: lease })
    }

    /// What a pass other than the last writes to.
    pub fn after(&self, pass: usize) -> &Store {
        &self.stores[pass % 2]
    }
}

/// The dual field that one run leaves to the next. A run reads one of its two stores and writes the other, so the last
/// field survives a run that fails.
pub(super) struct WarmStart {
    stores: [Store; 2],
    /// The scaled weight of the run that left the last field, if one has.
    last_weight: Option<f32>,
}

impl WarmStart {
    fn shape(problem: &Problem) -> [usize; 5] {
        Store::shape(problem.constants.fields.carried(Carry::Dual), problem.images, problem.size)
    }

    /// What it takes of host memory, and of scratch space.
    pub fn bytes(problem: &Problem, host_budget: u64) -> HeldBytes {
        let bytes = 2 * Store::bytes(Self::shape(problem));
        if bytes <= host_budget / 2 || IN_BROWSER {
            HeldBytes { host: bytes, scratch: 0 }
        } else {
            HeldBytes { host: 0, scratch: bytes }
        }
    }

    pub fn new(problem: &Problem, host_budget: u64, folder: &Path) -> Result<Self> {
        let folder = (Self::bytes(problem, host_budget).scratch > 0).then_some(folder);
        let store = || Store::new(Carry::Dual, Self::shape(problem), folder);
        Ok(Self { stores: [store()?, store()?], last_weight: None })
    }

    pub fn suits(&self, problem: &Problem) -> bool {
        self.stores[0].shape == Self::shape(problem)
    }

    pub fn last(&self) -> Option<&Store> {
        self.last_weight.map(|_| &self.stores[0])
    }

    /// What the last field is multiplied by. It keeps its proportion to the weight, which is its limit.
    pub fn gain_for(&self, problem: &Problem) -> f32 {
        self.last_weight.map_or(1.0, |last| problem.constants.pointwise.weight / last)
    }

    pub fn next(&self) -> &Store {
        &self.stores[1]
    }

    /// The next field is whole, and becomes the last.
    pub fn turn(&mut self, problem: &Problem) {
        self.stores.swap(0, 1);
        self.last_weight = Some(problem.constants.pointwise.weight);
    }
}
