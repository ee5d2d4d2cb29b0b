//! The solver's fields between passes and between runs, in host memory, in a scratch file or on the device.

use std::{
    path::Path,
    sync::{Mutex, MutexGuard},
};

use super::{
    io_queue::lost_track,
    plan::{Plan, Workload},
};
use crate::{
    DType, Device, DeviceArray, Sink, Source,
    error::{Result, lock},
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
    pub shape: [usize; 5],
    contents: Contents,
}

enum Contents {
    Host(Mutex<Box<dyn SourceAndSink>>),
    /// An array for each field, whose second axis has a length of 1.
    Device(Vec<DeviceArray>),
}

impl Store {
    pub fn shape(fields: usize, images: u64, [z, y, x]: [usize; 3]) -> [usize; 5] {
        [images as usize, fields, z, y, x]
    }

    pub fn bytes(shape: [usize; 5]) -> u64 {
        4 * shape.iter().map(|&side| side as u64).product::<u64>()
    }

    pub fn of(carry: Carry, shape: [usize; 5], volume: Box<dyn SourceAndSink>) -> Self {
        Self { carry, shape, contents: Contents::Host(Mutex::new(volume)) }
    }

    /// In a scratch file if given a folder.
    pub fn new(carry: Carry, shape: [usize; 5], folder: Option<&Path>) -> Result<Self> {
        let volume: Box<dyn SourceAndSink> = match folder {
            Some(folder) => Box::new(RawVolume::scratch(folder, &shape, DType::F32)?),
            None => Box::new(RawVolume::new(Block::new(Self::bytes(shape))?, "memory", &shape, DType::F32, 0, false)),
        };
        Ok(Self::of(carry, shape, volume))
    }

    pub fn on_device(carry: Carry, shape: [usize; 5], device: &Device) -> Result<Self> {
        let [images, fields, z, y, x] = shape;
        let arrays = (0..fields).map(|_| DeviceArray::allocate(device, &[images, 1, z, y, x], DType::F32));
        Ok(Self { carry, shape, contents: Contents::Device(arrays.collect::<Result<_>>()?) })
    }

    /// The fields, if they are on the device. Otherwise there are none.
    pub fn resident(&self) -> &[DeviceArray] {
        if let Contents::Device(arrays) = &self.contents { arrays } else { &[] }
    }

    pub fn is_resident(&self) -> bool {
        matches!(self.contents, Contents::Device(_))
    }

    /// The fields of a store that is not resident.
    pub fn volume(&self) -> Result<MutexGuard<'_, Box<dyn SourceAndSink>>> {
        if let Contents::Host(volume) = &self.contents { Ok(lock(volume)) } else { Err(lost_track()) }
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
