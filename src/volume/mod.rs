//! Volumes as things that can be read and written a region at a time.

mod array;
mod axes;
mod block;
mod channels;
mod device_array;
mod device_array_io;
#[cfg(feature = "cli")]
mod discarding;
mod dtype;
mod in_place;
mod lattice;
#[cfg(feature = "files")]
mod permuted;
mod raw;
mod region;
mod samples;
mod storage;
mod traits;

pub(crate) use axes::Axes;
pub(crate) use block::{SinkBlock, SourceBlock};
pub(crate) use channels::Channels;
pub use device_array::DeviceArray;
#[cfg(feature = "cli")]
pub(crate) use discarding::DiscardingSink;
pub use dtype::{DType, Element};
pub(crate) use dtype::{Number, with_element};
pub(crate) use in_place::InPlace;
pub(crate) use lattice::{Lattice, spread};
pub(crate) use raw::RawVolume;
pub(crate) use region::{
    Region, blocks, cheap_blocks, checked_len, for_each_stretch, placed, region_len, region_shape, show_shape,
    slab_shape, unravel, volume_len, whole, within,
};
pub use samples::Samples;
pub(crate) use storage::{Backing, Storage};
pub(crate) use traits::Seal;
pub use traits::{Sink, Source};
#[cfg(feature = "files")]
pub(crate) use {
    permuted::{Permuted, inverse, permute},
    raw::swap_bytes,
    region::check_access,
};
