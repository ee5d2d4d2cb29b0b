//! What HDF5 and Zarr share: arrays in a grid of chunks, each compressed on its own.

mod blosc;
mod choice;
mod codec;
mod course;
pub(super) mod geometry;
mod grid;
pub(super) mod packed;
mod packing;
mod reader;
mod shuffle;
#[cfg(test)]
mod tests;

pub(super) use choice::{Candidate, choose};
pub(super) use codec::Codec;
pub(super) use grid::{Patch, chunks_of, extent, paste};
pub(super) use packing::Packing;
pub(super) use reader::{Chunking, Store, Stored, most_stored_bytes, reader};
