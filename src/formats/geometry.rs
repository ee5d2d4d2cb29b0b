//! A header in the form that some formats need, with fixed places for x, y, z, time and channels.

use super::{
    Header, Placement, units,
    vector::{UPRIGHT, Vector, alike, cross, times, unit},
};
use crate::{error::Result, volume::Axes};

/// The spatial axes are listed fastest first, and made up to three with axes of one voxel.
pub(super) struct Grid {
    pub axes: Axes,
    /// How many spatial axes the volume has of its own.
    pub rank: usize,
    pub sides: [usize; 3],
    pub spacing: Vector,
    pub origin: Vector,
    pub directions: [Vector; 3],
    pub placed: bool,
    pub frames: usize,
    pub channels: usize,
}

impl Grid {
    pub fn new(header: &Header) -> Result<Self> {
        fn last_first<T: Copy>(items: Option<&Vec<T>>, others: [T; 3]) -> [T; 3] {
            std::array::from_fn(|axis| *items.and_then(|items| items.iter().rev().nth(axis)).unwrap_or(&others[axis]))
        }
        let axes = Axes::resolve(header.axes.as_ref(), &header.shape)?;
        let sides_of = |letters: &str| -> Vec<usize> {
            let all = axes.as_str().chars().zip(&header.shape);
            all.filter(|axis| letters.contains(axis.0)).map(|axis| *axis.1).collect()
        };
        let (sides, placement) = (sides_of("ZYX"), header.placement.as_ref());
        let mut directions = last_first(placement.map(|placement| &placement.directions), UPRIGHT);
        if sides.len() < 2 {
            let other = UPRIGHT[if directions[0][2].abs() < 0.9 { 2 } else { 0 }];
            directions[1] = unit(cross(other, directions[0]));
        }
        if sides.len() < 3 {
            directions[2] = unit(cross(directions[0], directions[1]));
        }
        Ok(Self {
            rank: sides.len(),
            sides: last_first(Some(&sides), [1; 3]),
            spacing: last_first(header.spacing.as_ref(), [1.0; 3]),
            origin: placement.map_or([0.0; 3], |placement| placement.origin),
            directions,
            placed: placement.is_some(),
            frames: sides_of("T").iter().product(),
            channels: sides_of("CS").iter().product(),
            axes,
        })
    }

    /// The volume's axes in the order of `kinds`: `T`, `C`, and `*` for the spatial ones as they come.
    pub fn order(&self, kinds: &str) -> Vec<usize> {
        let kind = |letter: u8| match letter {
            b'T' => 'T',
            b'C' | b'S' => 'C',
            _ => '*',
        };
        let letters = self.axes.as_str().as_bytes();
        let mut order: Vec<usize> = (0..letters.len()).collect();
        order.sort_by_key(|&axis| kinds.find(kind(letters[axis])));
        order
    }

    /// Changes the unit of length, if both are known.
    pub fn convert(&mut self, from: Option<&str>, to: &str) {
        let factor = from.and_then(|from| units::convert(1.0, from, to)).unwrap_or(1.0);
        (self.spacing, self.origin) = (times(self.spacing, factor), times(self.origin, factor));
    }

    pub fn is_upright(&self) -> bool {
        alike(&self.directions[..self.rank], &UPRIGHT)
    }

    /// Leaves what a space of `rank` dimensions can hold. Returns whether anything was lost.
    pub fn flatten(&mut self, rank: usize) -> bool {
        let outside = |vector: &Vector| vector[rank..].iter().any(|part| part.abs() > 1e-6);
        let tilted = self.directions[..rank].iter().any(outside);
        if tilted {
            self.directions = UPRIGHT;
        }
        tilted || outside(&self.origin)
    }
}

impl Placement {
    /// From directions of any length, listed fastest first.
    pub(super) fn along(origin: Vector, steps: &[Vector]) -> Self {
        Self { origin, directions: steps.iter().rev().map(|&step| unit(step)).collect() }
    }
}
