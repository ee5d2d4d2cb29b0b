//! What a backend can run, as data.

mod launch;
mod step;

#[cfg(feature = "cuda")]
pub(crate) use launch::WORKGROUP;
pub(crate) use launch::{Entry, Launch, SweepParams};
pub(crate) use step::{Layout, Model, Rates, SWEEP_BUFFERS, Step, Window, sum_pairs, voxels};

/// Work for a device. A new kernel is a new variant here, not a new backend method.
#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    /// Takes the buffers `f, u, ahead, px, pz, py, inbox, outbox`.
    Sweep(Step),
}
