//! NIfTI's two ways to place a volume: the sform, which is a matrix, and the qform, which is a rotation.

use serde::{Deserialize, Serialize};

use super::fields::Version;
use crate::formats::{
    flat::binary::Record,
    vector::{Vector, cross, dot, length, minus, times, unit},
};

/// In NIfTI's coordinates, which grow to the right, the front and the head.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Affine {
    /// The number of the space. It is not positive if the header does not use this form.
    pub code: f64,
    pub origin: Vector,
    /// Along each axis, fastest first.
    pub steps: [Vector; 3],
}

impl Affine {
    /// The sform, or else the qform.
    pub fn of(version: &Version, record: &Record<'_>) -> Option<Self> {
        let (sform, qform) = (Self::sform(version, record), Self::qform(version, record));
        let is_usable = sform.code > 0.0 && (qform.code <= 0.0 || length(sform.steps[0]).is_normal());
        Some(if is_usable { sform } else { qform }).filter(|affine| affine.code > 0.0)
    }

    pub fn sform(version: &Version, record: &Record<'_>) -> Self {
        let ([_, code], rows) = (record.get(version.qform_and_sform_codes), record.get::<12>(version.rows));
        let column = |index: usize| [0, 4, 8].map(|row| rows[row + index]);
        Self { code, origin: column(3), steps: [0, 1, 2].map(column) }
    }

    pub fn qform(version: &Version, record: &Record<'_>) -> Self {
        let pixdim = record.get::<4>(version.pixdim);
        let [b, c, d, x, y, z] = record.get(version.quaternion_and_origin);
        // Below f32's precision the root would magnify rounding into a tilt.
        let a = Some(1.0 - dot([b, c, d], [b, c, d])).filter(|&square| square > 3e-7).map_or(0.0, f64::sqrt);
        let columns = [
            [a * a + b * b - c * c - d * d, 2.0 * (b * c + a * d), 2.0 * (b * d - a * c)],
            [2.0 * (b * c - a * d), a * a + c * c - b * b - d * d, 2.0 * (c * d + a * b)],
            times(
                [2.0 * (b * d + a * c), 2.0 * (c * d - a * b), a * a + d * d - b * b - c * c],
                1f64.copysign(pixdim[0]),
            ),
        ];
        let steps = [0, 1, 2].map(|axis| times(unit(columns[axis]), pixdim[axis + 1].abs()));
        Self { code: record.one(version.qform_and_sform_codes), origin: [x, y, z], steps }
    }

    /// Whether it is made of numbers, and fills three dimensions.
    pub fn is_sound(&self) -> bool {
        self.code > 0.0 && self.volume().is_normal() && self.origin.iter().all(|part| part.is_finite())
    }

    fn volume(&self) -> f64 {
        dot(cross(self.steps[0], self.steps[1]), self.steps[2])
    }

    pub fn has_steps_of(&self, other: &Self) -> bool {
        self.steps.iter().zip(other.steps).all(|(&own, step)| length(minus(own, step)) <= 1e-3 * length(own))
    }

    /// The indices of the voxel that is nearest to a point.
    pub fn voxel_at(&self, point: Vector) -> Vector {
        let across = |axis: usize| cross(self.steps[(axis + 1) % 3], self.steps[(axis + 2) % 3]);
        [0, 1, 2].map(|axis| (dot(across(axis), minus(point, self.origin)) / self.volume()).round())
    }

    pub fn place_of(&self, voxel: Vector) -> Vector {
        (0..3).fold(self.origin, |place, axis| minus(place, times(self.steps[axis], -voxel[axis])))
    }
}

/// The last three parts of the quaternion that turns x and y onto these, once they are made square.
pub(super) fn quaternion(x: Vector, y: Vector) -> Vector {
    let y = unit(minus(y, times(x, dot(x, y))));
    let z = cross(x, y);
    // Each row is the quaternion times four times one of its parts. The largest is the most exact.
    let rows = [
        [1.0 + x[0] + y[1] + z[2], y[2] - z[1], z[0] - x[2], x[1] - y[0]],
        [y[2] - z[1], 1.0 + x[0] - y[1] - z[2], x[1] + y[0], z[0] + x[2]],
        [z[0] - x[2], x[1] + y[0], 1.0 - x[0] + y[1] - z[2], y[2] + z[1]],
        [x[1] - y[0], z[0] + x[2], y[2] + z[1], 1.0 - x[0] - y[1] + z[2]],
    ];
    let best = (0..4).max_by(|&i, &j| rows[i][i].total_cmp(&rows[j][j])).unwrap_or(0);
    let [a, b, c, d] = rows[best];
    times([b, c, d], 0.5f64.copysign(a) / rows[best][best].sqrt())
}
