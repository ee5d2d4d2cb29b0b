//! Cuts a [`Step`] into tasks that stay in cache.
//!
//! Shift level `l` by `l` slices, `l` rows and `l` cache lines. In those *skewed* coordinates a
//! piece of a row depends only on pieces at the same or a lower coordinate on all four axes, and
//! so does everything that reads a value before that piece overwrites it. Boxes of any size can
//! therefore run in place, as a wavefront, with no repeated work, and two boxes that are ready at
//! the same time never touch a value that the other writes.

use std::{collections::BTreeMap, ops::Range, sync::Mutex};

use super::{
    processor::DEEP_FROM_BYTES,
    rows::LINE,
    tv::Sums,
    wavefront::{self, BoxIndex},
};
use crate::{
    error::lock,
    kernel::{Step, Window},
};

/// A line of each of the six fields.
const LINE_BYTES: usize = 6 * 4 * LINE;
/// A box that is shorter or shallower than this spends more time filling the cache than using it.
const MIN_SIDE: usize = 4;

/// A run of packed rows is slow at both ends, so it has about this many voxels or more.
const PACKED_VOXELS: usize = 4096;

/// Whether the ring's rows lie end to end, as in [`packed`](super::packed).
pub(super) fn is_packed(step: &Step) -> bool {
    step.layout.pitch < LINE
}

/// A task's share of the step. Levels count from the step's first.
pub(super) struct SkewedBox {
    pub levels: Range<usize>,
    pub slices: Range<usize>,
    pub rows: Range<usize>,
    pub lines: Range<usize>,
}

/// Where a skewed range lies at the level with this shift, in units of `scale`, and cut to the level's window.
#[inline(always)]
pub(super) fn unskew(range: &Range<usize>, shift: usize, scale: usize, within: &Range<usize>) -> Range<usize> {
    let place = |at: usize| (at.saturating_sub(shift) * scale).clamp(within.start, within.end);
    place(range.start)..place(range.end)
}

/// Some padded rows of one slice: its z, the rows, and their columns.
pub(super) type Patch = (usize, Range<usize>, Range<usize>);

impl SkewedBox {
    /// Calls `visit` with each level and patch of the box, in an order that is safe in place.
    #[inline(always)]
    pub fn for_each_patch(&self, step: &Step, windows: &[Window], mut visit: impl FnMut(usize, Patch)) {
        for front in self.slices.clone() {
            for shift in self.levels.clone() {
                let (level, window) = (step.levels.start + shift, &windows[shift]);
                let z = front.wrapping_sub(level);
                let rows = unskew(&self.rows, shift, 1, &window[1]);
                let columns = unskew(&self.lines, shift, LINE, &window[2]);
                if window[0].contains(&z) && !rows.is_empty() && !columns.is_empty() {
                    visit(level, (z, rows, columns));
                }
            }
        }
    }
}

/// The skewed extent and the task size along each axis of the wavefront: slices, lines, levels, rows.
pub(super) struct Tiling([(Range<usize>, usize); 4]);

impl Tiling {
    pub fn new(step: &Step, windows: &[Window], threads: usize, cache_bytes: usize) -> Self {
        let busy = windows.iter().zip(step.levels.clone()).filter(|([z, ..], _)| !z.is_empty());
        let fronts = busy.map(|([z, ..], level)| z.start + level..z.end + level);
        let fronts = fronts.reduce(|all, front| all.start.min(front.start)..all.end.max(front.end)).unwrap_or(0..0);
        let ([_, rows, columns], levels) = (step.size, step.levels.len());
        if !is_packed(step) {
            // A model with more fields has room for fewer voxels. Boxes that are too thin are slower than ones that
            // outgrow the cache a little, so the first nine fields count as six.
            let fields = step.constants.fields.rings(false).count().max(9);
            // With that many fields, the trips to memory cost more than thin boxes do.
            let box_levels = if cache_bytes >= DEEP_FROM_BYTES || fields > 12 { 16 } else { 8 };
            return Self::of(fronts, [rows, columns], [levels, box_levels], threads, cache_bytes * 9 / fields);
        }
        // A box is a third of the cache, as it moves down through the levels. Small slices stay whole.
        let voxels = cache_bytes / 3 / LINE_BYTES * LINE;
        let box_rows = if rows * columns < 2 * PACKED_VOXELS { rows } else { PACKED_VOXELS / columns };
        let (skewed_rows, slices) = (rows + levels - 1, (voxels / (box_rows * columns)).max(1));
        let along_rows = (0..skewed_rows, if box_rows < rows { box_rows } else { skewed_rows });
        let mut tiling = Self([(fronts, slices), (0..1, 1), (0..levels, 16), along_rows]);
        tiling.share_among(threads, &[(2, MIN_SIDE), (0, PACKED_VOXELS.div_ceil(box_rows * columns))]);
        tiling
    }

    fn of(
        fronts: Range<usize>,
        [rows, columns]: [usize; 2],
        [levels, box_levels]: [usize; 2],
        threads: usize,
        cache_bytes: usize,
    ) -> Self {
        let evenly = |length: usize, most: usize| length.div_ceil(length.div_ceil(most.max(1)));
        let lines = columns.div_ceil(LINE);
        // A box keeps levels + 2 slices of its rows and lines live as it marches through the slices.
        let area = cache_bytes / ((box_levels + 2) * LINE_BYTES);
        // Cutting the rows of a volume halves the speed, which is worse than outgrowing the cache by a few rows.
        let box_lines = evenly(lines, if rows > 1 { area } else { area.min(96) });
        let box_rows = (area / box_lines).max(MIN_SIDE).min(rows);
        // An axis that is not cut needs room for the whole skew.
        let skewed = |length: usize, most: usize| {
            let extent = length + levels - 1;
            (0..extent, if most >= length { extent } else { most })
        };
        let mut tiling = Self([
            (fronts, (4096 / (box_rows * box_lines)).max(32)),
            skewed(lines, box_lines),
            (0..levels, evenly(levels, box_levels)),
            skewed(rows, box_rows),
        ]);
        tiling
            .share_among(threads, &[(0, 2 * MIN_SIDE), (3, MIN_SIDE), (0, MIN_SIDE), (2, MIN_SIDE), (1, 2 * MIN_SIDE)]);
        tiling
    }

    /// Smaller boxes cost memory traffic, so they are halved only while threads would stand idle: along
    /// each of these axes in turn, down to a least size.
    fn share_among(&mut self, threads: usize, cuts: &[(usize, usize)]) {
        for &(axis, least) in cuts {
            while threads > 1 && self.parallelism() < 2 * threads && self.0[axis].1 >= 2 * least {
                self.0[axis].1 /= 2;
            }
        }
    }

    fn counts(&self) -> BoxIndex {
        self.0.each_ref().map(|(extent, size)| extent.len().div_ceil(*size))
    }

    /// Runs every box after all that it depends on, and beside only such boxes as share no written value with it.
    /// Returns their shares of the certificate's sums, in a fixed order.
    pub fn run(&self, pool: Option<&rayon::ThreadPool>, run_box: &(dyn Fn(&SkewedBox) -> Sums + Sync)) -> Vec<Sums> {
        let sums = Mutex::new(BTreeMap::new());
        wavefront::run(self.counts(), pool, &|task| {
            let sum = run_box(&self.skewed_box(task));
            if sum != Sums::default() {
                lock(&sums).insert(task, sum);
            }
        });
        lock(&sums).values().copied().collect()
    }

    /// The tasks, over the longest chain of them.
    fn parallelism(&self) -> usize {
        let counts = self.counts();
        counts.iter().product::<usize>() / counts.iter().sum::<usize>().saturating_sub(3).max(1)
    }

    fn skewed_box(&self, task: BoxIndex) -> SkewedBox {
        let [slices, lines, levels, rows] = std::array::from_fn(|axis| {
            let (extent, size) = &self.0[axis];
            let start = extent.start + task[axis] * size;
            start..extent.end.min(start + size)
        });
        SkewedBox { levels, slices, rows, lines }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_has_work_for_64_cores() {
        let limits = crate::backend::cpu::limits(64);
        for [slices, rows, columns] in [[384, 384, 384], [2000, 2000, 2000], [8192, 1, 8192], [20_000, 64, 64]] {
            let depth = (limits.slab_voxels / rows / columns).max(limits.slab_slices).min(slices);
            for (box_levels, cache_bytes) in [(8, 1 << 20), (16, 1 << 20), (16, DEEP_FROM_BYTES)] {
                let tiling = Tiling::of(0..depth, [rows, columns], [52, box_levels], 64, cache_bytes);
                assert!(tiling.parallelism() >= 64, "{slices}×{rows}×{columns}: {:?}", tiling.counts());
            }
        }
    }

    #[test]
    fn the_rows_of_a_large_volume_stay_whole() {
        for side in [1024, 2000, 4096] {
            assert_eq!(Tiling::of(0..24, [side, side], [52, 8], 8, 1 << 20).counts()[1], 1, "{side}");
        }
    }
}
