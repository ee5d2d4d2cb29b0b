//! The place of a store or of one of its files: on a disk, or on a server.

mod address;
#[cfg(feature = "remote")]
mod client;
#[cfg(feature = "remote")]
mod failure;
mod place;
mod server;

pub(crate) use address::{is_address, shown};
pub(crate) use place::Location;
pub(crate) use server::{is_refusal, may_be_absent};
