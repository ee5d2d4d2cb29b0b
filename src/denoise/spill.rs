//! The solver's state between passes, in host memory or in a scratch file.

use std::{path::Path, sync::Mutex};

use super::plan::Plan;
use crate::{
    DType, Samples, Sink, Source,
    error::{Error, Result, lock},
    kernel::{Model, Window},
    memory::{Block, Budget, Lease},
    volume::{RawVolume, Region},
};

trait Store: Source + Sink {}

impl<T: Source + Sink> Store for T {}

/// Pass `n` reads what pass `n − 1` wrote and writes to the other store, so a tile never
/// overwrites a halo that its neighbour has yet to read, and can be done again if a device fails.
#[derive(Default)]
pub(super) struct Spill {
    stores: Vec<Mutex<Box<dyn Store>>>,
    fields: usize,
    _lease: Option<Lease>,
}

impl Spill {
    pub fn new(plan: &Plan, host: &Budget, folder: &Path) -> Result<Self> {
        let count = (plan.passes() - 1).min(2);
        let [z, y, x] = plan.cut.size;
        let fields = Model::state_fields(y > 1);
        let shape = [fields, z, y, x];
        let lease = host.lease(plan.spill_bytes - plan.scratch_bytes)?;
        let store = |_| -> Result<Mutex<Box<dyn Store>>> {
            let bytes = plan.spill_bytes / count as u64;
            Ok(Mutex::new(if plan.scratch_bytes == 0 {
                Box::new(RawVolume::new(Block::new(bytes)?, "memory", &shape, DType::F32, 0, false))
            } else {
                Box::new(RawVolume::scratch(folder, &shape, DType::F32)?)
            }))
        };
        Ok(Self { stores: (0..count).map(store).collect::<Result<_, Error>>()?, fields, _lease: Some(lease) })
    }

    pub fn restore(&self, pass: usize, window: &Window, state: &mut Samples) -> Result<()> {
        lock(&self.stores[(pass - 1) % 2]).read(&self.region(window), state)
    }

    pub fn save(&self, pass: usize, window: &Window, state: &Samples) -> Result<()> {
        lock(&self.stores[pass % 2]).write(&self.region(window), state)
    }

    fn region(&self, window: &Window) -> Region {
        std::iter::once(0..self.fields).chain(window.clone()).collect()
    }
}
