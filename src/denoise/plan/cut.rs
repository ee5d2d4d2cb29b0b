//! The division of the iterations into passes and of an image into tiles.

use std::ops::Range;

use crate::kernel::Window;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cut {
    pub size: [usize; 3],
    pub iterations: usize,
    pub passes: usize,
    /// Tiles along z, y and x.
    pub tiles: [usize; 3],
}

/// A box that one sweep covers.
#[derive(Clone, Debug)]
pub(crate) struct Tile {
    /// Where it starts in the image, and its size, halo included.
    pub origin: [usize; 3],
    pub size: [usize; 3],
    /// What it is responsible for, counted from `origin`.
    pub core: Window,
}

impl Tile {
    /// From the tile's coordinates to the image's.
    pub fn place(&self, window: &Window) -> Window {
        [0, 1, 2].map(|axis| self.origin[axis] + window[axis].start..self.origin[axis] + window[axis].end)
    }
}

/// The `index`-th of `parts` ranges that cover `0..length` and differ in length by at most one.
fn part(length: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| (length as u128 * index as u128 / parts as u128) as usize;
    edge(index)..edge(index + 1)
}

/// An iteration carries information one voxel, and the certificate looks one further.
fn halo(iterations: usize) -> usize {
    iterations + 1
}

impl Cut {
    pub fn pass(&self, index: usize) -> Range<usize> {
        part(self.iterations, self.passes, index)
    }

    pub fn longest_pass(&self) -> usize {
        self.iterations.div_ceil(self.passes)
    }

    pub fn tile_count(&self) -> u64 {
        self.tiles.iter().map(|&count| count as u64).product()
    }

    /// `None` if no part of the tile is wanted.
    pub fn tile(&self, index: u64, pass: usize, wanted: &Window) -> Option<Tile> {
        let at = crate::volume::unravel(index, &self.tiles);
        let halo = halo(self.pass(pass).len());
        let core = [0, 1, 2].map(|axis| {
            let own = part(self.size[axis], self.tiles[axis], at[axis]);
            own.start.max(wanted[axis].start)..own.end.min(wanted[axis].end)
        });
        let origin = core.each_ref().map(|core| core.start.saturating_sub(halo));
        core.iter().all(|range| !range.is_empty()).then(|| Tile {
            origin,
            size: [0, 1, 2].map(|axis| (core[axis].end + halo).min(self.size[axis]) - origin[axis]),
            core: [0, 1, 2].map(|axis| core[axis].start - origin[axis]..core[axis].end - origin[axis]),
        })
    }

    pub fn largest_core(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.size[axis].div_ceil(self.tiles[axis]))
    }

    pub fn largest_tile(&self) -> [usize; 3] {
        let core = self.largest_core();
        [0, 1, 2]
            .map(|axis| (core[axis] + halo(self.longest_pass()) * (self.tiles[axis] - 1).min(2)).min(self.size[axis]))
    }

    /// How many times over the tiles cover the image, each with this margin around its core.
    pub fn coverage(&self, margin: usize) -> f64 {
        let along = |axis: usize| {
            let (length, tiles) = (self.size[axis], self.tiles[axis]);
            // Each inner edge adds a margin on both sides, less what would stick out of the image.
            let edges = (1..tiles).map(|index| part(length, tiles, index).start);
            let outside = |room: usize| (room < margin).then(|| (margin - room) as f64);
            let lost: f64 =
                edges.clone().map_while(outside).chain(edges.rev().map_while(|edge| outside(length - edge))).sum();
            1.0 + (2.0 * margin as f64 * (tiles - 1) as f64 - lost) / length as f64
        };
        (0..3).map(along).product()
    }

    pub fn work_ratio(&self) -> f64 {
        if self.iterations == 0 || self.tile_count() == 1 {
            return 1.0;
        }
        // The last iteration of a pass has a margin of 1, the one before it 2, and so on.
        let (shortest, longer) = (self.iterations / self.passes, self.iterations % self.passes);
        let each: f64 = (1..=shortest).map(|margin| self.coverage(margin)).sum();
        (each * self.passes as f64 + self.coverage(shortest + 1) * longer as f64) / self.iterations as f64
    }
}
