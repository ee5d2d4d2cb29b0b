//! What a finished job reports.

use super::part_status::PartStatus;
use crate::{Report, formats::Header};

/// The account of a finished [`Job`](super::Job).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The output's header. Its type is the one that is stored, which is wider where the format lacks the one wanted.
    pub header: Header,
    /// The denoiser's own account.
    pub report: Report,
    /// Whether the report's error bound is proved. For a region or a part it is only an estimate.
    pub certified: bool,
    /// How far all the parts have come, if the job was one of several.
    pub parts: Option<PartStatus>,
}
