//! What a file says of its volume.

use crate::{
    DType,
    error::{Result, ensure, err},
    volume::{Axes, checked_len, show_shape},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub shape: Vec<usize>,
    /// The type of the values as they are read, with any slope and intercept applied.
    pub dtype: DType,
    /// `None` if the file does not label its axes.
    pub axes: Option<Axes>,
    /// One for each spatial axis, slowest first.
    pub spacing: Option<Vec<f64>>,
    pub unit: Option<String>,
    pub placement: Option<Placement>,
}

/// Where a volume lies. Coordinates are x, y and z in the header's unit, and in a patient they
/// grow to the left, the back and the head, as in DICOM and ITK.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Placement {
    /// The centre of the first voxel.
    pub origin: [f64; 3],
    /// A unit vector for each spatial axis, slowest first.
    pub directions: Vec<[f64; 3]>,
}

impl Placement {
    /// For `rank` spatial axes, of which the last runs along x.
    pub fn upright(origin: [f64; 3], rank: usize) -> Self {
        let along = |axis: usize| std::array::from_fn(|coordinate| f64::from(coordinate == axis));
        Self { origin, directions: (0..rank).rev().map(along).collect() }
    }
}

impl Header {
    pub fn bare(shape: Vec<usize>, dtype: DType) -> Self {
        Self { shape, dtype, axes: None, spacing: None, unit: None, placement: None }
    }

    /// The size of the samples. Every reader calls this before it trusts a shape.
    pub fn bytes(&self) -> Result<u64> {
        let shape = show_shape(&self.shape);
        let len = checked_len(&self.shape)
            .ok_or_else(|| err!(InvalidData, "its header is damaged: it gives the absurd shape {shape}"))?;
        ensure!(len > 0, InvalidData, "it holds no samples: its shape is {shape}");
        Ok(len * self.dtype.bytes() as u64)
    }
}
