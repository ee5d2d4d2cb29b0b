//! What a backend can run, as data.

mod blocking;
mod entry;
mod launch;
mod model;
mod params;
mod step;
mod tgv;
mod tv;
mod unpack;
mod work;

pub(crate) use blocking::{BlockShape, Blocking, GpuKernel};
pub(crate) use entry::{Entry, TgvEntry};
pub(crate) use launch::Launch;
#[cfg(all(feature = "cli", feature = "cuda"))]
pub(crate) use launch::WORKGROUP;
#[cfg(test)]
pub(crate) use model::Field;
pub(crate) use model::{Carry, FIELD_BUFFERS, Fields, INBOX, MOST_COUPLED, OUTBOX, Regulariser, Ring, SWEEP_BUFFERS};
pub(crate) use params::{SweepParams, Variant};
pub(crate) use step::{
    BusType, Constants, Gains, InOut, Mailbox, RingLayout, Step, StepSizes, VOXELS_PER_SUM, Window, sum_groups, voxels,
};
pub(crate) use tgv::V_STEP_SHARE;
pub(crate) use tv::{Flags, Pointwise};
pub(crate) use unpack::{Encoding, Operation, Unpack};
pub(crate) use work::Kernel;
