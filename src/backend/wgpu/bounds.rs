//! Checks on the host what `shaders/blocked.wgsl` takes for granted, since it runs with no checks of
//! its own. The comment at the head of that file shows why these conditions are enough.

use crate::{
    error::{Result, ensure},
    kernel::{Entry, Launch, SweepParams},
};

/// `buffer_bytes` are the sizes of the buffers that are bound, in their order. A launch of any other
/// shader passes, because wgpu checks each of its accesses.
pub(super) fn check(launch: &Launch, buffer_bytes: &[u64]) -> Result<()> {
    ensure!(
        launch.entry != Entry::Blocked || stays_in_bounds(launch, buffer_bytes),
        InvalidArgument,
        "a launch of the blocked kernel would reach outside its buffers; this is a bug in stillvox"
    );
    Ok(())
}

fn stays_in_bounds(launch: &Launch, buffer_bytes: &[u64]) -> bool {
    let &[f, u, _ahead, px, pz, py, ..] = buffer_bytes else { return false };
    let params: SweepParams =
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&launch.params)[..size_of::<SweepParams>()]);
    // Nothing overflows at this width.
    let wide = u128::from;
    let ([left, top, _], [columns, rows, slices]) = (params.origin.map(wide), params.extent.map(wide));
    let (ring_slices, slice, march) = (wide(params.ring_slices), wide(params.slice), wide(params.march));
    let (kept_from, kept_to, marches) = (wide(params.kept_from[2]), wide(params.kept_to[2]), wide(launch.grid[2]));
    let ring = ring_slices * slice;
    let both_copies = wide(params.copy_start.max(params.other_copy_start)) + ring;
    let holds = |bytes: u64, floats: u128| u128::from(bytes) >= 4 * floats;

    let window_is_in_slice = columns > 0 && rows > 0 && (top + rows - 1) * wide(params.pitch) + left + columns <= slice;
    let window_is_in_ring = wide(params.slot) + slices <= 2 * ring_slices;
    let marches_are_in_window =
        march > 0 && kept_from + marches.saturating_sub(1) * march < kept_to && kept_to <= slices;
    let tile_is_in_workgroup = params.group_log2[0] <= launch.invocations.max(1).ilog2();
    // The shader's own sums have 32 bits.
    let nothing_wraps = both_copies.max(2 * ring_slices).max(kept_to + march) < 1 << 31;
    let buffers_hold_ring = holds(f, ring)
        && [u, px, pz].into_iter().all(|bytes| holds(bytes, both_copies))
        && (params.has_y == 0 || holds(py, both_copies));
    window_is_in_slice
        && window_is_in_ring
        && marches_are_in_window
        && tile_is_in_workgroup
        && nothing_wraps
        && buffers_hold_ring
}
