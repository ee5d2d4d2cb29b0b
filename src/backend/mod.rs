//! The seam between the logic, which is written once, and the devices.
//!
//! A backend is one queue. Commands take effect in the order submitted, and a backend may overlap
//! those that share no buffer. Handles are opaque, so a wrapper can pass them straight through.

mod byte_writer;
mod candidate;
mod command;
pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod handle;
mod info;
mod interface;
mod limits;
#[cfg(test)]
pub(crate) mod probe;
#[cfg(feature = "cli")]
pub(crate) mod simulated;
#[cfg(test)]
mod tests;
mod waiting;
pub(crate) mod wgpu;

pub(crate) use byte_writer::ByteWriter;
pub(crate) use candidate::Candidate;
pub(crate) use command::{Command, Direction, Span, Transfer};
pub(crate) use handle::{Buffer, Fence, Staging};
pub use info::{DeviceInfo, DeviceKind};
pub(crate) use interface::Backend;
pub(crate) use limits::{Limits, MAX_THREADS, QueueDepth, default_threads};
pub(crate) use waiting::{IN_BROWSER, Waiting, block_on};
