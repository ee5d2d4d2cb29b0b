// Several iterations for one trip to memory. A workgroup takes a tile of the window and marches
// along z. Each slice goes through PHASES phases, each a primal step and then the next iteration's
// dual step, so `ahead` never leaves the workgroup. The window's faces and the tile's are treated as
// the volume's own, and what that spoils, PHASES voxels deep, is not kept.
//
// It reads one copy of the ring and writes the other, so no workgroup sees another's results.
//
// It runs without wgpu's run-time checks, so a change here must keep all of this true. The host makes
// sure of the conditions before each launch, in src/backend/wgpu/bounds.rs.
// - Every index into a field comes from `index_of`, which clamps x and y to the window, plus at most
//   one copy's start. The window must not be empty and must lie within a slice, its slices must end
//   within a second lap of the ring, and the buffers must hold each copy of the ring that is used.
// - Every z is in the window. Each march must start before `kept_to.z`, which must not pass the
//   window's end. Then `slices` is at least 1, a fetch is below `start + slices`, and a store is
//   below `kept_to.z`.
// - `place` is an invocation's index in one of the two sets of planes. What is added to it is at most
//   2 * ROWS * INVOCATIONS and never negative, as long as a tile is at most INVOCATIONS wide.
// - `phase` is a constant below 4, nothing is divided, and the one loop counts up to a fixed end.
//
// Rows and phases are spelt out: a loop that a driver did not unroll would put them in slow memory.

override INVOCATIONS: u32;
override PHASES: u32;

// Each invocation has three neighbouring rows of a volume, or one voxel of an image's row.
const ROWS = 3u;

// What invocations tell their neighbours, as planes of INVOCATIONS floats: `ahead` for each row, px for
// each row, and the last row's py. Two sets take turns, so that a phase needs only one barrier.
const PLANES = 2u * ROWS + 1u;
var<workgroup> exchange: array<f32, 2u * PLANES * INVOCATIONS>;

struct Voxel {
    f: f32,
    u: f32,
    ahead: f32,
    p: vec3<f32>,
}

struct Column {
    first: Voxel,
    second: Voxel,
    third: Voxel,
}

// The invocation's first row within the tile and within the window, and its place in `exchange`.
var<private> in_tile: vec2<u32>;
var<private> in_window: vec2<u32>;
var<private> place: u32;

// Past the window's edge it gives the last voxel, so every index lies in the window.
fn index_of(z: u32, row: u32) -> u32 {
    let at = params.origin.xy + min(in_window + vec2(0u, row), params.extent.xy - 1u);
    return slice_start(params.slot + z) + at.y * params.pitch + at.x;
}

// Every invocation loads, even one outside the window, whose values nobody uses. AMD's compiler
// would wait for a conditional load at once, and not let it run beside the phases.
fn fetch(z: u32, row: u32) -> Voxel {
    let index = index_of(z, row);
    if OPENING {
        return Voxel(f[index], 0.0, 0.0, vec3(0.0));
    }
    return Voxel(f[index], u[params.copy_start + index], 0.0, dual_at(vec3(params.copy_start + index)));
}

fn fetch_column(z: u32) -> Column {
    var column: Column;
    column.first = fetch(z, 0u);
    if HAS_Y {
        column.second = fetch(z, 1u);
        column.third = fetch(z, 2u);
    }
    return column;
}

fn keep(voxel: Voxel, z: u32, row: u32, own_from: vec2<u32>, own_to: vec2<u32>) {
    let at = in_window + vec2(0u, row);
    if all(at >= own_from) && all(at < own_to) {
        let index = params.other_copy_start + index_of(z, row);
        u[index] = voxel.u;
        set_dual(index, voxel.p);
    }
}

// The primal step of `fresh`, which takes the place of `held`, and the dual step of `held`, a slice
// before it, which is returned.
fn advance(
    phase: u32,
    row: u32,
    fresh: Voxel,
    held: ptr<function, Voxel>,
    py_before: f32,
    ahead_after: f32,
    has_next_slice: bool,
) -> Voxel {
    let old = *held;
    let step_sizes = params.phases[phase];
    let px_before = select(0.0, exchange[place + (ROWS + row) * INVOCATIONS - 1u], in_tile.x > 0u);
    let moved = primal_step(fresh.u, fresh.f, fresh.p - vec3(px_before, py_before, old.p.z), step_sizes.b);
    let ahead = extrapolate(moved, fresh.u, params.thetas[phase]);
    *held = Voxel(fresh.f, moved, ahead, fresh.p);

    let has_next = in_window + vec2(1u, row + 1u) < params.extent.xy;
    let neighbours = vec3(exchange[place + row * INVOCATIONS + 1u], ahead_after, ahead);
    let next = select(vec3(old.ahead), neighbours, vec3(has_next.x, HAS_Y && has_next.y, has_next_slice));
    return Voxel(old.f, old.u, 0.0, dual_step(old.p, old.ahead, next, step_sizes.sigma));
}

// `taken` slices have entered the first phase before this one, of `slices` in all.
fn run_phase(phase: u32, fresh: Column, held: ptr<function, Column>, taken: u32, slices: u32) -> Column {
    var first = (*held).first;
    var second = (*held).second;
    var third = (*held).third;
    place = select(place + PLANES * INVOCATIONS, place - PLANES * INVOCATIONS, place >= PLANES * INVOCATIONS);
    exchange[place] = first.ahead;
    exchange[place + ROWS * INVOCATIONS] = fresh.first.p.x;
    if HAS_Y {
        exchange[place + INVOCATIONS] = second.ahead;
        exchange[place + 2u * INVOCATIONS] = third.ahead;
        exchange[place + (ROWS + 1u) * INVOCATIONS] = fresh.second.p.x;
        exchange[place + (ROWS + 2u) * INVOCATIONS] = fresh.third.p.x;
        exchange[place + 2u * ROWS * INVOCATIONS] = fresh.third.p.y;
    }
    workgroupBarrier();

    // Until the first slice gets here, the difference wraps round.
    let has_next_slice = taken - phase - 1u < slices - 1u;
    var done: Column;
    if HAS_Y {
        let width = 1u << params.group_log2.x;
        let py_before = select(0.0, exchange[place + 2u * ROWS * INVOCATIONS - width], in_tile.y > 0u);
        done.first = advance(phase, 0u, fresh.first, &first, py_before, second.ahead, has_next_slice);
        done.second = advance(phase, 1u, fresh.second, &second, fresh.first.p.y, third.ahead, has_next_slice);
        done.third = advance(phase, 2u, fresh.third, &third, fresh.second.p.y, exchange[place + width], has_next_slice);
    } else {
        done.first = advance(phase, 0u, fresh.first, &first, 0.0, 0.0, has_next_slice);
    }
    *held = Column(first, second, third);
    return done;
}

@compute @workgroup_size(INVOCATIONS)
fn blocked(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) invocation: u32) {
    let rows = select(1u, ROWS, HAS_Y);
    let tile = vec2(1u << params.group_log2.x, rows << params.group_log2.y);
    let corner = group.xy * (tile - 2u * PHASES);
    in_tile = vec2(invocation & (tile.x - 1u), (invocation >> params.group_log2.x) * rows);
    in_window = corner + in_tile;
    place = invocation;
    let own_from = select(corner + PHASES, params.kept_from.xy, group.xy == vec2(0u));
    let own_to = select(corner + tile - PHASES, params.kept_to.xy, corner + tile >= params.extent.xy);

    let first_kept = params.kept_from.z + group.z * params.march;
    let end = min(first_kept + params.march, params.kept_to.z) + PHASES;
    let start = max(first_kept, PHASES) - PHASES;
    let slices = min(end, params.extent.z) - start;

    // The host lets no such launch through. If nothing wrote to `f`, AMD's compiler would move its
    // loads down to their first use, at the end of the loop, and wait for them there.
    if params.march == 0u {
        f[0] = 0.0;
    }

    var first: Column;
    var second: Column;
    var third: Column;
    var fourth: Column;
    var coming = fetch_column(start);
    for (var taken = 0u; start + taken < end; taken++) {
        var column = coming;
        if OPENING {
            column.first.u = starting_value(column.first.f);
            column.second.u = starting_value(column.second.f);
            column.third.u = starting_value(column.third.f);
        }
        // The next slice is on its way while this one is worked on.
        coming = fetch_column(start + min(taken + 1u, slices - 1u));
        column = run_phase(0u, column, &first, taken, slices);
        column = run_phase(1u, column, &second, taken, slices);
        column = run_phase(2u, column, &third, taken, slices);
        if PHASES > 3u {
            column = run_phase(3u, column, &fourth, taken, slices);
        }
        if start + taken >= first_kept + PHASES {
            let z = start + taken - PHASES;
            keep(column.first, z, 0u, own_from, own_to);
            if HAS_Y {
                keep(column.second, z, 1u, own_from, own_to);
                keep(column.third, z, 2u, own_from, own_to);
            }
        }
    }
}
