//! Chooses a GPU's kernel, and between an integrated GPU and the CPU, by timing them.
//!
//! A blocked kernel is chosen only after it has been seen to give the plain kernel's bits with this
//! driver. So the choice never shows in a result, and small jobs can keep to the plain kernel.
//! A browser makes that comparison too, but times nothing.

mod agreement;
mod cache;
mod choice;
mod kernels;
#[cfg(test)]
mod tests;
mod trial;
mod tuner;

pub(super) use choice::{KernelChoice, faster_than};
pub(crate) use kernels::kernel_name;
#[cfg(any(test, feature = "cli"))]
pub(crate) use {
    kernels::kernels,
    trial::{Trial, TrialProblem},
};
