//! Runs a pass of very few iterations as strips of rows, each with a small ring of its own.
//!
//! Such a pass does so little arithmetic that filling the ring from memory would be most of its time.
//! A strip takes one slice at a time through all the levels, so its ring stays in the cache. The
//! price is a halo of rows, which is why longer passes run as a wavefront.

use super::tiling::is_packed;
use crate::kernel::{FIELD_BUFFERS, RingLayout, Step};

/// Fewer rows than this would spend more on their halo than the cache saves.
const MIN_ROWS: usize = 12;

pub(super) struct Strip {
    /// The step, for a tile that is only this strip and its halo.
    pub step: Step,
    /// Where that tile starts among the rows of the whole one.
    pub first_row: usize,
    /// Where its ring starts in each field, in floats.
    pub ring_start: usize,
}

/// The strips of a step, if it should run as strips. That is the same for every step of a tile.
pub(super) fn of(step: &Step, threads: usize, cache_bytes: usize) -> Option<Vec<Strip>> {
    let (levels, halo, core) = (step.emit_level() + 1, step.emit_level(), &step.core[1]);
    if levels > Step::UNDIVIDED_LEVELS || is_packed(step) {
        return None;
    }
    let (ring_slices, pitch) = (levels + 1, step.layout.pitch);
    let rows_in_cache = cache_bytes / (FIELD_BUFFERS * 4 * ring_slices * pitch);
    let rows = rows_in_cache.saturating_sub(2 * halo).min(core.len() / (2 * threads)).max(MIN_ROWS);
    let slice = (rows + 2 * halo) * pitch;
    let rings_fit = core.len().div_ceil(rows) * ring_slices * slice <= step.layout.ring_slices * step.layout.slice;
    let strip = |(index, start): (usize, usize)| {
        let end = core.end.min(start + rows);
        let first_row = start.saturating_sub(halo);
        let mut own = Step { layout: RingLayout { slice, ring_slices, ..step.layout }, ..step.clone() };
        own.size[1] = (end + halo).min(step.size[1]) - first_row;
        own.core[1] = start - first_row..end - first_row;
        Strip { step: own, first_row, ring_start: index * ring_slices * slice }
    };
    (rings_fit && core.len() >= 2 * rows).then(|| core.clone().step_by(rows).enumerate().map(strip).collect())
}
