//! What every encoder is given.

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
