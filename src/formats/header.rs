//! What a file says of its volume.

use super::vector::{cross, dot, length, times};
use crate::{
    DType,
    error::{Result, advise, ensure, err},
    volume::{Axes, checked_len, show_shape},
};

/// A voxel's longest side over its shortest. Past the first it is queried, and past the second disbelieved.
const ODD_RATIO: f64 = 20.0;
const ABSURD_RATIO: f64 = 1e4;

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
    pub extras: Extras,
}

/// What only some formats say. It goes to the output unchanged.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Extras {
    /// The type in the file, where a slope or an intercept makes the values another.
    pub stored_dtype: Option<DType>,
    /// From one time point to the next.
    pub frame_seconds: Option<f64>,
    /// NIfTI's number for the space that the placement is in, such as 4 for MNI 152.
    pub nifti_space: Option<u8>,
    /// Whether an MRC file gave its origin in whole voxels, the only way that crystallographers' programs read.
    pub origin_in_voxels: bool,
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
        Self { shape, dtype, axes: None, spacing: None, unit: None, placement: None, extras: Extras::default() }
    }

    /// From each axis's letter and length, slowest first.
    pub(super) fn labelled(axes: impl IntoIterator<Item = (char, usize)>, dtype: DType) -> Self {
        let (letters, shape): (String, _) = axes.into_iter().unzip();
        Self { axes: letters.parse().ok(), ..Self::bare(shape, dtype) }
    }

    pub(super) fn scale_to(&mut self, dtype: DType) {
        self.extras.stored_dtype = Some(std::mem::replace(&mut self.dtype, dtype)).filter(|&stored| stored != dtype);
    }

    /// Mends or drops geometry that makes no sense, and says so.
    pub(super) fn vet(&mut self) {
        self.extras.frame_seconds.take_if(|seconds| !(seconds.is_normal() && *seconds > 0.0));
        self.unit.take_if(|unit| unit.trim().is_empty());
        let Ok(axes) = Axes::resolve(self.axes.as_ref(), &self.shape) else { return };
        let sides: Vec<usize> =
            self.shape.iter().zip(axes.spatial()).filter(|axis| axis.1).map(|axis| *axis.0).collect();
        let usable = |placement: &Placement| {
            let mut numbers = placement.directions.iter().flatten().chain(&placement.origin);
            let apart = match placement.directions[..] {
                [a, b] => length(cross(a, b)),
                [a, b, c] => dot(cross(a, b), c).abs(),
                _ => 1.0,
            };
            numbers.all(|number| number.is_finite()) && apart > 1e-3 && placement.directions.len() == sides.len()
        };
        if self.placement.take_if(|placement| !usable(placement)).is_some() {
            log::warn!("the file's origin or orientation makes no sense, so the output will have none");
        }

        let Some(mut spacing) = self.spacing.take() else { return };
        let shown = format!("{:?}", spacing.iter().map(|&size| size as f32).collect::<Vec<_>>());
        let sane = |size: f64| (1e-30..1e30).contains(&size.abs());
        // Writers put anything down for an axis of one voxel, which takes no part.
        let sizes: Vec<f64> = spacing.iter().zip(&sides).filter(|axis| *axis.1 > 1).map(|axis| axis.0.abs()).collect();
        let (finest, coarsest) = sizes.iter().fold((f64::MAX, 0.0), |ends, &size| (size.min(ends.0), size.max(ends.1)));
        if spacing.len() != sides.len() || !sizes.iter().all(|&size| sane(size)) || coarsest > ABSURD_RATIO * finest {
            advise!(Warn, [spacing], "the file's spacing, {shown}, makes no sense, so voxels are taken as cubes");
            self.unit.take_if(|_| self.placement.is_none());
            return;
        }
        if coarsest > ODD_RATIO * finest {
            let ratio = coarsest / finest;
            advise!(
                Warn,
                [spacing],
                "the file's spacing, {shown}, makes voxels {ratio:.0} times as long as wide; check it"
            );
        }
        for (axis, size) in spacing.iter_mut().enumerate() {
            if !sane(*size) {
                *size = if sizes.is_empty() { 1.0 } else { finest };
            } else if *size < 0.0 {
                log::warn!("the file's spacing, {shown}, has a negative size, which is taken as a reversed axis");
                let placement = self.placement.get_or_insert_with(|| Placement::upright([0.0; 3], sides.len()));
                (*size, placement.directions[axis]) = (-*size, times(placement.directions[axis], -1.0));
            }
        }
        self.spacing = Some(spacing);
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
