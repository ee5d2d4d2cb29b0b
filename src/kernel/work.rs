//! The kernels, one variant each.

use super::{launch::Launch, step::Step, unpack::Unpack};

/// Work for a device. A new kernel is a new variant here, not a new backend method.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every kernel is a sweep, so boxing it would save nothing")]
pub(crate) enum Kernel {
    /// Takes the buffers of the model's fields, the inbox and the outbox.
    Sweep(Step),
    /// Takes the one buffer of a batch, and makes these arrays in it, in order.
    Unpack(Vec<Unpack>),
}

impl Kernel {
    /// Whether it stays within buffers of these sizes.
    pub fn fits(&self, buffer_bytes: &[u64]) -> bool {
        match (self, buffer_bytes) {
            (Self::Sweep(step), _) => step.fits(buffer_bytes),
            (Self::Unpack(jobs), &[bytes]) => jobs.iter().all(|job| job.end_bytes() <= bytes),
            (Self::Unpack(_), _) => false,
        }
    }

    /// What a GPU runs, in order. No launch has more than `max_groups` along any dimension.
    pub fn launches(&self, max_groups: u32) -> Vec<Launch> {
        match self {
            Self::Sweep(step) => step.launches(max_groups),
            Self::Unpack(jobs) => jobs.iter().map(Unpack::launch).collect(),
        }
    }
}
