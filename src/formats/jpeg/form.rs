//! The size and the sample type of a frame.

use crate::DType;

/// What the frames of a volume must have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::formats) struct Form {
    pub rows: usize,
    pub columns: usize,
    pub samples: usize,
    pub dtype: DType,
}

impl Form {
    pub fn bytes(&self) -> u64 {
        self.rows as u64 * (self.columns * self.samples * self.dtype.bytes()) as u64
    }
}
