//! Figures that show where the bottleneck is.

use std::{fmt, time::Duration};

use crate::Size;

/// The figures of a stager or loader since it was made. It prints as a few lines of text.
///
/// If the consumer waits, the producers are the bottleneck: add workers or cache. If the producers
/// wait, the consumer is, as it should be. If both do, the budgets are too small to overlap them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Statistics {
    /// Batches delivered.
    pub batches: u64,
    /// Bytes that went to the device.
    pub bytes_sent: u64,
    /// The most pinned memory held at once by all stagers and loaders on the device.
    pub peak_pinned_bytes: u64,
    /// The most device memory held at once by all of them.
    pub peak_device_bytes: u64,
    /// Pinned and device buffers that all of them have allocated. It stops rising after warm-up.
    pub allocations: u64,
    /// Samples that came from the cache.
    pub cache_hits: u64,
    /// Samples that came from the dataset.
    pub cache_misses: u64,
    /// What the cache holds.
    pub cache_bytes: u64,
    /// Time spent waiting for memory or for the consumer, summed over the producing threads.
    pub producer_wait: Duration,
    /// Time that the consumer spent waiting for its next batch.
    pub consumer_wait: Duration,
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [sent, pinned, device, cached] =
            [self.bytes_sent, self.peak_pinned_bytes, self.peak_device_bytes, self.cache_bytes].map(Size::from);
        writeln!(f, "sent     {} batches, {sent}", self.batches)?;
        writeln!(f, "peak     {pinned} pinned and {device} on the device, from {} allocations", self.allocations)?;
        if self.cache_hits + self.cache_misses > 0 {
            writeln!(f, "cache    {} hits, {} misses, {cached}", self.cache_hits, self.cache_misses)?;
        }
        write!(f, "waiting  {:.1?} by producers, {:.1?} by the consumer", self.producer_wait, self.consumer_wait)
    }
}
