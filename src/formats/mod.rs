//! Volumes in files, read and written by region so that size never matters.

mod arrangement;
mod bmp;
mod channel;
mod chunked;
mod convert;
mod dicom;
pub(crate) mod disk;
mod dropped;
mod encoding;
mod flat;
mod folder;
mod foreign;
mod format;
mod geometry;
mod hdf5;
mod header;
mod input;
mod jpeg;
pub(crate) mod location;
mod names;
mod open;
mod own_fields;
mod pictures;
mod pieces;
mod png;
mod provenance;
mod slabs;
mod slices;
mod target;
#[cfg(test)]
mod tests;
pub(crate) mod threads;
mod tiff;
mod units;
mod vector;
pub(crate) mod zarr;

pub(crate) use channel::Channel;
pub(crate) use encoding::WriteOptions;
pub(crate) use format::Format;
pub use header::Header;
pub(crate) use header::Placement;
pub(crate) use input::{Access, Input, ReadOptions};
pub(crate) use open::open;
pub(crate) use provenance::Provenance;
pub(crate) use slabs::ByReference;
pub(crate) use target::Target;
