//! What a finished job reports.

use super::part_status::PartStatus;
use crate::{Noise, Report, formats::Header, number};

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

/// One weight if all the channels have it, or else those of the first few.
pub(crate) fn show_weights(report: &Report) -> String {
    const MOST: usize = 8;
    let are_equal = report.weights.iter().all(|&weight| weight == report.weight);
    let shown = report.weights.iter().take(if are_equal { 1 } else { MOST }).copied().map(number::exact);
    let more = (!are_equal && report.weights.len() > MOST).then(|| "...".into());
    shown.chain(more).collect::<Vec<_>>().join(",")
}

/// The iterations, and the model unless it is the default.
pub(crate) fn show_solver(report: &Report) -> String {
    let tgv = report.tgv_ratio.map(|ratio| format!(" of TGV with ratio {}", number::exact(ratio)));
    let noise = if report.noise == Noise::Poisson { ", shot noise" } else { "" };
    format!("{} iterations{}{noise}", report.iterations, tgv.unwrap_or_default())
}
