//! What every encoder is given.

use std::ops::Range;

use crate::error::Result;

/// What an encoder may use.
pub(crate) struct WriteOptions<'a> {
    /// For all its buffers, on all its threads.
    pub buffer_bytes: u64,
    /// The most that may encode at once.
    pub threads: usize,
    /// Told the share that is done. An error from it stops the work.
    pub tick: &'a mut dyn FnMut(f64) -> Result<()>,
}

impl WriteOptions<'_> {
    /// Runs one stage of the work, whose own progress makes up `span` of the whole.
    pub fn for_span(&mut self, span: Range<f64>, stage: impl FnOnce(WriteOptions<'_>) -> Result<()>) -> Result<()> {
        let tick = &mut |done: f64| (self.tick)(span.start + done * (span.end - span.start));
        stage(WriteOptions { buffer_bytes: self.buffer_bytes, threads: self.threads, tick })
    }
}
