//! The sink of a run whose results are not wanted.

use std::ops::Range;

use crate::{DType, Samples, Sink, error::Result};

/// A sink that keeps nothing.
pub(crate) struct DiscardingSink(pub Vec<usize>, pub DType);

impl Sink for DiscardingSink {
    fn shape(&self) -> &[usize] {
        &self.0
    }

    fn dtype(&self) -> DType {
        self.1
    }

    fn write(&mut self, _: &[Range<usize>], _: &Samples) -> Result<()> {
        Ok(())
    }
}
