//! The dual field that one run leaves to the next, and where it is kept.

use std::path::Path;

use super::{
    device_set::DeviceSet,
    plan::{HeldBytes, Workload},
    problem::Problem,
    spill::Store,
};
use crate::{
    backend::IN_BROWSER,
    error::{ErrorKind, Result},
    kernel::{Carry, Gains},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Home {
    Device,
    Host,
    Scratch,
}

impl Home {
    /// For `groups` of channels like this problem's. `workload` has nothing held for them yet.
    pub fn choose(problem: &Problem, groups: usize, workload: &Workload, devices: &DeviceSet) -> Self {
        let [images, _, z, y, x] = shape(problem);
        let field_bytes = Store::bytes([images, 1, z, y, x]);
        // The CPU would only copy the fields once more. On a GPU they must not force a cut into tiles.
        let has_room = devices.only_device().map(|device| device.backend().limits()).is_some_and(|limits| {
            let with_fields = Workload { held: workload.held + Self::Device.held(problem, groups), ..*workload };
            (limits.own_kernel.is_none() && !IN_BROWSER && field_bytes <= limits.max_array_bytes)
                && devices.assign(&with_fields, &devices.budgets(), false).is_ok_and(|it| it.plan.is_one_sweep())
        });
        if has_room { Self::Device } else { Self::off_device(problem, groups, devices) }
    }

    fn off_device(problem: &Problem, groups: usize, devices: &DeviceSet) -> Self {
        let fits = Self::Host.held(problem, groups).host <= devices.host_budget / 2;
        if fits || IN_BROWSER { Self::Host } else { Self::Scratch }
    }

    pub fn held(self, problem: &Problem, groups: usize) -> HeldBytes {
        let (bytes, none) = (2 * Store::bytes(shape(problem)) * groups as u64, HeldBytes::default());
        match self {
            Self::Device => HeldBytes { device: bytes, ..none },
            Self::Host => HeldBytes { host: bytes, ..none },
            Self::Scratch => HeldBytes { scratch: bytes, ..none },
        }
    }
}

fn shape(problem: &Problem) -> [usize; 5] {
    Store::shape(problem.constants.fields.carried(Carry::Dual), problem.images, problem.size)
}

/// A run reads one of its two stores and writes the other, so the last field survives a run that fails.
pub(super) struct WarmStart {
    pub home: Home,
    stores: [Store; 2],
    /// Of the run that left the last field, if one has: its scaled weight, and what it scaled the data by.
    last_run: Option<(f32, f64)>,
    /// The same for the next field, once that is whole.
    next_run: Option<(f32, f64)>,
}

impl WarmStart {
    /// If the device refuses the memory, the fields go elsewhere.
    pub fn new(problem: &Problem, groups: usize, home: Home, devices: &DeviceSet, folder: &Path) -> Result<Self> {
        let store = || match devices.only_device().filter(|_| home == Home::Device) {
            Some(device) => Store::on_device(Carry::Dual, shape(problem), device),
            None => Store::new(Carry::Dual, shape(problem), (home == Home::Scratch).then_some(folder)),
        };
        match store().and_then(|first| Ok([first, store()?])) {
            Err(error) if home == Home::Device && error.kind() == ErrorKind::OutOfMemory => {
                log::warn!("{}; the warm start is kept on the host", error.without_hints());
                Self::new(problem, groups, Home::off_device(problem, groups, devices), devices, folder)
            }
            stores => Ok(Self { home, stores: stores?, last_run: None, next_run: None }),
        }
    }

    pub fn suits(&self, problem: &Problem) -> bool {
        self.stores[0].shape == shape(problem)
    }

    pub fn last(&self) -> Option<&Store> {
        self.last_run.map(|_| &self.stores[0])
    }

    /// The dual fields keep their proportion to the weight, which is their limit. TGV's slope keeps its value in the
    /// data's units, unless that would be out of all proportion to the new weight.
    pub fn gains_for(&self, problem: &Problem) -> Gains {
        self.last_run.map_or(Gains::NONE, |(weight, factor)| Gains {
            dual: problem.constants.pointwise.weight / weight,
            slope: (problem.scale.apply(1.0) / factor).min(1024.0) as f32,
        })
    }

    pub fn next(&self) -> &Store {
        &self.stores[1]
    }

    pub fn note_written(&mut self, problem: &Problem) {
        self.next_run = Some((problem.constants.pointwise.weight, problem.scale.apply(1.0)));
    }

    /// Forgets a next field that a failed run has left.
    pub fn begin(&mut self) {
        self.next_run = None;
    }

    /// The next field becomes the last, if it was written. All the channels of a run turn together, once it has succeeded.
    pub fn turn(&mut self) {
        if let Some(next_run) = self.next_run.take() {
            self.stores.swap(0, 1);
            self.last_run = Some(next_run);
        }
    }
}
