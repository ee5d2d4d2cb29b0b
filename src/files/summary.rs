//! What a finished job reports.

use super::part_status::PartStatus;
use crate::{Report, formats::Header};

/// The account of a finished [`Job`](super::Job).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The output's header. Its type and its order of axes are those that are stored: a format may lack the type
    /// that was wanted, or demand an order.
    pub header: Header,
    /// The denoiser's own account.
    pub report: Report,
    /// Whether the report's error bound is proved. For a region or a part it is only an estimate.
    pub certified: bool,
    /// How far all the parts have come, if the job was one of several.
    pub parts: Option<PartStatus>,
    /// Whether this same job had made the output before, so that there was nothing to do.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only a batch asks"))]
    pub(crate) was_finished: bool,
}
