//! Decides how a job is cut. A pure function of sizes, limits and budgets: it needs no device.

mod cut;
mod search;
mod share;
#[cfg(test)]
mod tests;

pub(super) use cut::{Cut, Tile};
pub(super) use search::plan;
pub(super) use share::{SLABS, Share, Slots};

use crate::{
    DType,
    backend::Limits,
    kernel::{Carry, Fields, Flags, InOut, Wire},
};

/// What is to be done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Task {
    pub size: [usize; 3],
    pub images: u64,
    pub iterations: usize,
    pub fields: Fields,
    /// The planner has no use for them, but they decide which kernels are compared.
    pub options: Flags,
    pub dtypes: InOut<DType>,
    pub wires: InOut<Wire>,
    /// What the first pass restores or the last one saves.
    pub carry: Carry,
    /// What the denoiser holds apart from the plan's own buffers.
    pub held: HeldBytes,
    /// Whether state between passes may go to a file.
    pub has_scratch: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct HeldBytes {
    pub host: u64,
    pub scratch: u64,
}

/// A device as the planner sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Target {
    pub limits: Limits,
    pub budget_bytes: u64,
}

/// How a run is cut to fit its budgets. No choice here changes a bit of the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(super) cut: Cut,
    /// One for each device.
    pub(super) shares: Vec<Share>,
    /// The state between passes: in memory unless `scratch_bytes` says otherwise.
    pub(super) spill_bytes: u64,
    pub(super) scratch_bytes: u64,
    pub(super) host_bytes: u64,
    pub(super) held_scratch_bytes: u64,
}

impl Plan {
    /// A plan that uses no device.
    pub(super) fn for_copy(size: [usize; 3], host_bytes: u64) -> Self {
        let cut = Cut { size, iterations: 0, passes: 1, tiles: [1; 3] };
        Self { cut, shares: Vec::new(), spill_bytes: 0, scratch_bytes: 0, host_bytes, held_scratch_bytes: 0 }
    }

    pub(super) fn is_copy(&self) -> bool {
        self.shares.is_empty()
    }

    /// How many times the volume goes through the device, each time for some of the iterations.
    pub fn passes(&self) -> usize {
        self.cut.passes
    }

    /// How many overlapping pieces each channel or time point is cut into.
    pub fn tiles(&self) -> u64 {
        self.cut.tile_count()
    }

    /// The solver's buffers, on the device that holds the most.
    pub fn device_bytes(&self) -> u64 {
        self.shares.iter().map(Share::device_bytes).max().unwrap_or(0)
    }

    /// All buffers in host memory, which includes the solver's own unless it is on a discrete GPU.
    pub fn host_bytes(&self) -> u64 {
        self.host_bytes
    }

    /// Space needed in the scratch folder.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes + self.held_scratch_bytes
    }

    /// Voxel-iterations done over those needed. The excess is work repeated where tiles overlap.
    pub fn work_ratio(&self) -> f64 {
        self.cut.work_ratio()
    }
}
