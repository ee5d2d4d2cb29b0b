//! What a file says of its volume.

use super::{
    channel::Channel,
    format::Format,
    provenance::Provenance,
    units,
    vector::{cross, dot, length, times},
};
use crate::{
    DType,
    error::{Result, advise, ensure, err},
    number,
    volume::{Axes, checked_len, show_shape},
};

/// A voxel's longest side over its shortest. Above the first ratio there is a warning, and above the second the spacing
/// is ignored.
const ODD_RATIO: f64 = 20.0;
const ABSURD_RATIO: f64 = 1e4;

/// What a file says of its volume: its shape and type, and where they are known, its axes and its voxel size.
///
/// A header that was read also carries the volume's place in space, so an output that is created from it
/// lies where the input did.
#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub(crate) shape: Vec<usize>,
    /// The type of the values as they are read, with any slope and intercept applied.
    pub(crate) dtype: DType,
    /// `None` if the file does not label its axes.
    pub(crate) axes: Option<Axes>,
    /// One for each spatial axis, slowest first.
    pub(crate) spacing: Option<Vec<f64>>,
    pub(crate) unit: Option<String>,
    pub(crate) placement: Option<Placement>,
    pub(crate) extras: Extras,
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
    /// One for each place along C, or just one where there is no such axis. Empty if the file says nothing of them.
    pub channels: Vec<Channel>,
    /// Whether the lowest value is shown as white.
    pub is_inverted: bool,
    /// The levels of the file's pyramid, from this one down. `None` if it has no pyramid.
    pub levels: Option<usize>,
    /// Header fields that denoising does not change, and that only an output of the same format can hold.
    pub own_fields: Option<OwnFields>,
    /// What the file has and no output gets, in words that follow "the", for a warning.
    pub unkept: Vec<String>,
    /// The run that made the file.
    pub provenance: Option<Provenance>,
}

/// Fields that one format's reader leaves for that format's writer.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct OwnFields {
    pub format: Format,
    /// Those that say something, in words that follow "the", for the warning that another format drops them.
    pub names: Vec<String>,
    /// In whatever form the reader and the writer agree on.
    pub values: serde_json::Value,
    /// The file's own shape and axes. Fields that depend on them hold only for an output that has the same.
    pub shape: Vec<usize>,
    pub axes: Option<Axes>,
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
    /// A header with no axes and no voxel size.
    pub fn new(shape: &[usize], dtype: DType) -> Self {
        Self::bare(shape.into(), dtype)
    }

    /// The length of each axis, slowest first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the values as they are read, with any slope and intercept applied.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// A letter of `TZCYX` for each axis, if the file labels them. Colour samples beside other channels are `S`.
    pub fn axes(&self) -> Option<&str> {
        self.axes.as_ref().map(Axes::as_str)
    }

    /// The voxel's size along each spatial axis, slowest first.
    pub fn spacing(&self) -> Option<&[f64]> {
        self.spacing.as_deref()
    }

    /// The unit of the spacing, such as `mm`.
    pub fn unit(&self) -> Option<&str> {
        self.unit.as_deref()
    }

    /// The same header for samples of another type.
    #[must_use]
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// Labels the axes. If that makes other axes spatial than were before, the voxel size and the place in space
    /// are dropped.
    ///
    /// # Errors
    ///
    /// Unless there is one letter of `TZCYX` for each axis.
    pub fn with_axes(self, axes: &str) -> Result<Self> {
        let axes = Axes::resolve(Some(&axes.parse()?), &self.shape)?;
        let own = Axes::resolve(self.axes.as_ref(), &self.shape);
        let is_same_space = own.is_ok_and(|own| own.spatial().eq(axes.spatial()));
        let labelled = self.relabelled(&axes);
        Ok(if is_same_space { labelled } else { Self { spacing: None, unit: None, placement: None, ..labelled } })
    }

    /// Sets the voxel's size. With no `unit`, the header keeps the one that it has. With another, its origin is
    /// converted, or dropped if either unit is unknown.
    ///
    /// # Errors
    ///
    /// Unless there is one positive number for each spatial axis, or if the unit is not one line of text.
    pub fn with_spacing(mut self, spacing: &[f64], unit: Option<&str>) -> Result<Self> {
        Axes::resolve(self.axes.as_ref(), &self.shape)?.check_spacing(spacing)?;
        let is_positive = spacing.iter().all(|&side| side > 0.0 && side.is_finite());
        ensure!(
            is_positive,
            InvalidArgument,
            setting = spacing,
            "each spacing must be positive and finite, unlike {spacing:?}"
        );
        ensure!(
            !unit.is_some_and(|unit| unit.contains(char::is_control)),
            InvalidArgument,
            "a unit cannot hold control characters"
        );
        if let (Some(old), Some(new)) = (&self.unit, unit) {
            let moved = |placement: Placement| {
                Some(Placement { origin: times(placement.origin, units::convert(1.0, old, new)?), ..placement })
            };
            self.placement = self.placement.take().and_then(moved);
        }
        Ok(Self { spacing: Some(spacing.into()), unit: unit.map(String::from).or(self.unit.clone()), ..self })
    }

    pub(crate) fn bare(shape: Vec<usize>, dtype: DType) -> Self {
        Self { shape, dtype, axes: None, spacing: None, unit: None, placement: None, extras: Extras::default() }
    }

    /// The place of C among the axes.
    pub(crate) fn channel_axis(&self) -> Option<usize> {
        self.axes()?.find('C')
    }

    /// 1 where there is no axis of channels.
    pub(crate) fn channel_count(&self) -> usize {
        self.channel_axis().and_then(|axis| self.shape.get(axis).copied()).unwrap_or(1)
    }

    /// Labels the axes, and drops what was said of channels that are now something else.
    pub(crate) fn relabelled(mut self, axes: &Axes) -> Self {
        let before = (self.channel_axis(), self.channel_count());
        self.axes = Some(axes.clone());
        if self.channel_axis() != before.0 && (before.1, self.channel_count()) != (1, 1) {
            self.extras.channels.clear();
        }
        self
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
        for channel in &mut self.extras.channels {
            channel.range.take_if(|range| !range.iter().all(|end| end.is_finite()));
        }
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
        let shown = number::sides(&spacing);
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
    pub(crate) fn bytes(&self) -> Result<u64> {
        let shape = show_shape(&self.shape);
        let len = checked_len(&self.shape)
            .ok_or_else(|| err!(InvalidData, "its header is damaged: it gives the absurd shape {shape}"))?;
        ensure!(len > 0, InvalidData, "it holds no samples: its shape is {shape}");
        Ok(len * self.dtype.bytes() as u64)
    }
}
