//! ImageJ's dialect: lines of `key=value` in the description, and two tags of its own.

mod blocks;
pub(super) mod read;
pub(super) mod write;

/// ImageJ takes a missing slice spacing as 1. This key of ours says that it is unknown.
const NO_SLICE_SPACING: &str = "stillvox_no_slice_spacing";
