//! Zarr 2 and 3, in a folder or on a server, and OME-Zarr on top of them.

mod array;
mod halved;
mod kept;
mod layout;
mod metadata;
mod node;
mod ome;
mod omero;
mod pyramid;
mod read;
mod remembered;
mod search;
mod store;
mod write;

pub(crate) use layout::{PARTS, StoreKind, chunk_shape};
pub(super) use metadata::losses;
pub(crate) use metadata::{could_be_unfinished, could_have_written, is_complete, withdraw};
pub(crate) use pyramid::Levels;
pub(crate) use read::checksum_of_sample;
pub(super) use read::{open, recognises};
pub(crate) use write::{NewStore, has_chunks};
