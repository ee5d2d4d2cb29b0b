//! What the planner is given.

use crate::{
    DType,
    backend::Limits,
    kernel::{BusType, Carry, Fields, Flags, InOut},
};

/// What is to be done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Workload {
    pub size: [usize; 3],
    pub images: u64,
    pub iterations: usize,
    pub fields: Fields,
    /// The planner has no use for them, but they decide which kernels are compared.
    pub options: Flags,
    pub dtypes: InOut<DType>,
    pub bus_types: InOut<BusType>,
    /// What the first pass restores or the last one saves.
    pub carry: Carry,
    /// What the denoiser holds apart from the plan's own buffers.
    pub held: HeldBytes,
    /// Whether state between passes may go to a file.
    pub has_scratch: bool,
}

impl Workload {
    /// Some of the iterations, which start from a state or end in one.
    pub fn of_leg(&self, iterations: usize) -> Self {
        Self { iterations, carry: Carry::State, ..*self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct HeldBytes {
    pub device: u64,
    pub host: u64,
    pub scratch: u64,
}

impl std::ops::Add for HeldBytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { device: self.device + other.device, host: self.host + other.host, scratch: self.scratch + other.scratch }
    }
}

/// A device as the planner sees it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DeviceCapacity {
    pub limits: Limits,
    pub budget_bytes: u64,
}
