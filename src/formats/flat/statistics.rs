//! The range, the mean and the deviation of a volume's samples.

use crate::{
    Source,
    error::Result,
    formats::slabs::for_each_slab,
    volume::{Number, volume_len, whole, with_element},
};

/// Of the samples that are finite. They are added in C order, so the bits do not depend on the budget.
#[derive(Default)]
pub(super) struct Statistics {
    pub count: u64,
    pub least: f64,
    pub most: f64,
    /// The sums are of differences from the first sample, so that data far from zero keeps its deviation.
    first: f64,
    sum: f64,
    squares: f64,
}

impl Statistics {
    /// `tick` is told the share that is done.
    pub fn of(source: &mut dyn Source, buffer_bytes: u64, tick: &mut dyn FnMut(f64) -> Result<()>) -> Result<Self> {
        let (shape, dtype) = (source.shape().to_vec(), source.dtype());
        let (mut statistics, mut done, total) = (Self::default(), 0.0, volume_len(&whole(&shape)) as f64);
        for_each_slab(&shape, dtype, buffer_bytes / 2, |region, samples| {
            source.read(region, samples)?;
            with_element!(dtype, T => for sample in samples.as_slice::<T>()? {
                statistics.add(sample.widen());
            });
            done += samples.len() as f64;
            tick(done / total)
        })?;
        Ok(statistics)
    }

    #[inline]
    fn add(&mut self, value: f64) {
        if !value.is_finite() {
            return;
        }
        if self.count == 0 {
            (self.first, self.least, self.most) = (value, value, value);
        }
        let difference = value - self.first;
        (self.least, self.most) = (self.least.min(value), self.most.max(value));
        self.count += 1;
        self.sum += difference;
        self.squares += difference * difference;
    }

    pub fn mean(&self) -> f64 {
        self.first + self.sum / self.count as f64
    }

    pub fn deviation(&self) -> f64 {
        let count = self.count as f64;
        (self.squares / count - (self.sum / count).powi(2)).max(0.0).sqrt()
    }
}
