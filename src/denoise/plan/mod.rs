//! Decides how a job is cut. A pure function of sizes, limits and budgets: it needs no device.

mod cut;
mod description;
mod device_plan;
mod search;
#[cfg(test)]
mod tests;
mod workload;

pub(super) use cut::{Cut, Tile};
pub use description::Plan;
pub(super) use device_plan::{DevicePlan, SLABS, Slots};
pub(super) use search::{MIN_DEPTH, plan};
pub(super) use workload::{DeviceCapacity, HeldBytes, Workload};
