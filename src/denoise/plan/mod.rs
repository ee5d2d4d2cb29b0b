//! Decides how a job is cut. A pure function of sizes, limits and budgets: it needs no device.

mod cut;
mod description;
mod search;
mod share;
mod task;
#[cfg(test)]
mod tests;

pub(super) use cut::{Cut, Tile};
pub use description::Plan;
pub(super) use search::plan;
pub(super) use share::{SLABS, Share, Slots};
pub(super) use task::{HeldBytes, Target, Task};
