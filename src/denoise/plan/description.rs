//! What the planner returns.

use super::{cut::Cut, device_plan::DevicePlan};

/// How a run is cut to fit its budgets. No choice here changes a bit of the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(crate) cut: Cut,
    /// One for each device.
    pub(crate) device_plans: Vec<DevicePlan>,
    /// The state between passes: in memory unless `scratch_bytes` says otherwise.
    pub(crate) spill_bytes: u64,
    pub(crate) scratch_bytes: u64,
    pub(crate) host_bytes: u64,
    pub(crate) held_scratch_bytes: u64,
    /// A rough measure of the whole run's time, in voxel-iterations.
    pub(crate) cost: f64,
    /// The part of that which may have been done with nothing yet to put in a checkpoint.
    pub(crate) cost_at_risk: f64,
}

impl Plan {
    /// A plan that uses no device.
    pub(crate) fn for_copy(size: [usize; 3], host_bytes: u64) -> Self {
        let cut = Cut { size, iterations: 0, passes: 1, tiles: [1; 3] };
        Self {
            cut,
            device_plans: Vec::new(),
            spill_bytes: 0,
            scratch_bytes: 0,
            host_bytes,
            held_scratch_bytes: 0,
            cost: 0.0,
            cost_at_risk: 0.0,
        }
    }

    pub(crate) fn is_copy(&self) -> bool {
        self.device_plans.is_empty()
    }

    /// Whether one device takes each image whole and once. Each sample is then read before any result near it is written.
    pub(crate) fn is_one_sweep(&self) -> bool {
        self.cut.passes == 1 && self.cut.tile_count() == 1 && self.device_plans.len() == 1
    }

    /// How many times the volume goes through the device, each time for some of the iterations.
    pub fn passes(&self) -> usize {
        self.cut.passes
    }

    /// How many overlapping pieces each channel or time point is cut into.
    pub fn tiles(&self) -> u64 {
        self.cut.tile_count()
    }

    /// The solver's buffers, with a warm start that stays there, on the device that holds the most.
    pub fn device_bytes(&self) -> u64 {
        self.device_plans.iter().map(DevicePlan::device_bytes).max().unwrap_or(0)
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
