//! Formats that are a header and then the voxels in C order. Each parses its header to a
//! [`Body`](body::Body) and makes one as a [`Layout`], and those two do all the rest.

mod binary;
mod body;
mod gzip;
mod layout;
pub(super) mod metaimage;
pub(super) mod mrc;
pub(super) mod nifti;
mod notes;
pub(super) mod npy;
pub(super) mod nrrd;
pub(super) mod raw;
mod statistics;
mod text;
pub(super) mod vgi;

pub(super) use body::Start;
pub(super) use layout::Layout;
pub(super) use text::find_beside;
