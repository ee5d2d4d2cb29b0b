//! Work that has been handed to the queue.

use super::{countdown::Countdown, failure::lost};
use crate::{backend::IN_BROWSER, error::Result};

pub(super) struct Submission {
    /// A browser gives none.
    #[cfg_attr(target_family = "wasm", expect(dead_code))]
    pub index: Option<wgpu::SubmissionIndex>,
    /// Callbacks yet to run: one for the work, and one for each staging buffer to be mapped again.
    pub pending: Countdown,
    /// How many pipelines were known not to compile when it was made.
    #[cfg_attr(not(target_family = "wasm"), expect(dead_code))]
    pub known_compile_errors: usize,
}

pub(super) fn send(queue: &wgpu::Queue, encoder: wgpu::CommandEncoder) -> Result<Option<wgpu::SubmissionIndex>> {
    match queue.submit([encoder.finish()]) {
        None if !IN_BROWSER => Err(lost("a submission was refused")),
        index => Ok(index),
    }
}
