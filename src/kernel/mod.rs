//! What a backend can run, as data.

mod blocking;
mod entry;
mod launch;
mod params;
mod step;
mod unpack;

pub(crate) use blocking::{Block, Blocking, Scheme};
pub(crate) use entry::Entry;
pub(crate) use launch::Launch;
#[cfg(feature = "cuda")]
pub(crate) use params::rule;
pub(crate) use params::{SweepParams, Variant};
pub(crate) use step::{Carry, Layout, Model, Rates, SWEEP_BUFFERS, Step, Window, Wire, sum_pairs, voxels};
pub(crate) use unpack::{Encoding, Operation, Unpack};

/// Work for a device. A new kernel is a new variant here, not a new backend method.
#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every kernel is a sweep, so boxing it would save nothing")]
pub(crate) enum Kernel {
    /// Takes the buffers `f, u, ahead, px, pz, py, inbox, outbox`.
    Sweep(Step),
    /// Takes the one buffer of a batch, and makes these arrays in it, in order.
    Unpack(Vec<Unpack>),
}

impl Kernel {
    /// What a GPU runs, in order. No launch has more than `max_groups` along any dimension.
    pub fn launches(&self, max_groups: u32) -> Vec<Launch> {
        match self {
            Self::Sweep(step) => step.launches(max_groups),
            Self::Unpack(jobs) => jobs.iter().map(Unpack::launch).collect(),
        }
    }
}
