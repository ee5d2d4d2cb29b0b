// The twin of blocked.wgsl, but that `ahead` waits for the next slice in shared memory, of which CUDA
// has more, to leave the largest shape enough registers. A block may have fewer than LANES threads.

struct Voxel {
    float f, u;
    Vec3 p;
};

// The part of the window that a tile keeps, along one axis.
struct Owned {
    u32 from, to;
};

INLINE Owned owned(u32 corner, u32 tile, u32 stages, u32 extent, u32 kept_from, u32 kept_to) {
    return {corner == 0 ? kept_from : corner + stages, corner + tile >= extent ? kept_to : corner + tile - stages};
}

template <u32 LANES, u32 ROWS, u32 STAGES>
INLINE void march(const Ring& ring, const Params& params, u32 flags) {
    constexpr bool HAS_Y = ROWS > 1;
    // Planes of LANES floats: each stage's `ahead` for each row, and then the sets that take turns,
    // of px for each row and the last row's py. The last lane reads one float past its plane, so
    // the sets start after a spare one that nobody writes.
    constexpr u32 SETS = 2 + STAGES % 2, SET = (ROWS + HAS_Y) * LANES, FIRST_SET = STAGES * ROWS * LANES + 1;
    __shared__ SharedFloat posts[FIRST_SET + SETS * SET];

    u32 lane = threadIdx.x, width = 1u << params.group_log2.x, height = ROWS << params.group_log2.y;
    u32 corner_x = blockIdx.x * (width - 2 * STAGES), corner_y = blockIdx.y * (height - 2 * STAGES);
    u32 x = corner_x + (lane & (width - 1)), y = corner_y + (lane >> params.group_log2.x) * ROWS;
    Owned own_x = owned(corner_x, width, STAGES, params.extent.x, params.kept_from.x, params.kept_to.x);
    Owned own_y = owned(corner_y, height, STAGES, params.extent.y, params.kept_from.y, params.kept_to.y);
    u32 in_slice = (params.origin.y + y) * params.pitch + params.origin.x + x;

    u32 first_kept = params.kept_from.z + blockIdx.z * params.march;
    u32 end = min(first_kept + params.march, params.kept_to.z) + STAGES;
    u32 start = max(first_kept, STAGES) - STAGES;
    u32 slices = min(end, params.extent.z) - start;

    Voxel held[STAGES][ROWS] = {}, coming[ROWS] = {};
    float ahead[ROWS] = {};
    auto fetch = [&](u32 z) {
        UNROLL for (u32 row = 0; row < ROWS; row++) {
            u32 index = slice_start(params, params.slot + z) + in_slice + row * params.pitch, at = params.side + index;
            if (x < params.extent.x && y + row < params.extent.y) {
                coming[row].f = ring.f[index];
                if (!(flags & OPENING)) {
                    coming[row].u = ring.u[at];
                    coming[row].p = dual_at(ring, HAS_Y, at);
                }
            }
        }
    };
    fetch(start);
    UNROLL for (u32 plane = 0; plane < STAGES * ROWS; plane++) {
        posts[plane * LANES + lane] = 0.0f;
    }
    ROLLED for (u32 taken = 0; start + taken < end; taken++) {
        Voxel column[ROWS];
        UNROLL for (u32 row = 0; row < ROWS; row++) {
            column[row] = coming[row];
            if (flags & OPENING) {
                column[row].u = starting_value(params.pointwise, flags, column[row].f);
            }
        }
        if (taken + 1 < slices) {
            fetch(start + taken + 1);
        }
        UNROLL for (u32 stage = 0; stage < STAGES; stage++) {
            SharedFloat* duals = posts + FIRST_SET + stage % SETS * SET + lane;
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                duals[row * LANES] = column[row].p.x;
            }
            if (HAS_Y) {
                duals[ROWS * LANES] = column[ROWS - 1].p.y;
            }
            __syncthreads();
            // Only now has every thread read what the stage before made of its last slice.
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                posts[((stage + STAGES - 1) % STAGES * ROWS + row) * LANES + lane] = ahead[row];
            }

            Stage rates = params.stages[stage];
            bool has_next_slice = taken - stage - 1 < slices - 1;
            float py_before = HAS_Y && y > corner_y ? float(*(duals + ROWS * LANES - width)) : 0.0f;
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                Voxel fresh = column[row], old = held[stage][row];
                float px_before = x > corner_x ? float(*(duals + row * LANES - 1)) : 0.0f;
                Vec3 rise = {fresh.p.x - px_before, fresh.p.y - py_before, fresh.p.z - old.p.z};
                float moved = primal_step(params.pointwise, flags, fresh.u, fresh.f, rise, rates.b);
                ahead[row] = extrapolate(flags, moved, fresh.u, params.thetas[stage]);
                held[stage][row] = {fresh.f, moved, fresh.p};
                py_before = fresh.p.y;

                SharedFloat* before = posts + stage * ROWS * LANES + lane;
                float here = before[row * LANES], right = before[row * LANES + 1];
                float below = HAS_Y ? float(before[row + 1 < ROWS ? (row + 1) * LANES : width]) : here;
                Vec3 next = {
                    x + 1 < params.extent.x ? right : here,
                    y + row + 1 < params.extent.y ? below : here,
                    has_next_slice ? ahead[row] : here,
                };
                Vec3 p = dual_step(params.pointwise, flags, old.p, here, next, rates.sigma);
                column[row] = {old.f, old.u, {p.x, HAS_Y ? p.y : 0.0f, p.z}};
            }
        }
        if (start + taken >= first_kept + STAGES && x >= own_x.from && x < own_x.to) {
            u32 first = params.other_side + slice_start(params, params.slot + start + taken - STAGES) + in_slice;
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                if (y + row >= own_y.from && y + row < own_y.to) {
                    ring.u[first + row * params.pitch] = column[row].u;
                    set_dual(ring, HAS_Y, first + row * params.pitch, column[row].p);
                }
            }
        }
    }
}

// The shapes of src/kernel/blocking.rs. Each is compiled for the usual flags, whose bits end its
// name, and once for any flags.
#define EVERY_RULE(each, lanes, rows, stages)          \
    each(lanes, rows, stages, 0, 0)                    \
    each(lanes, rows, stages, 4, NO_AHEAD)             \
    each(lanes, rows, stages, 8, OPENING)              \
    each(lanes, rows, stages, 12, NO_AHEAD | OPENING)  \
    each(lanes, rows, stages, any, params.pointwise.flags)
#define EVERY_BLOCKED(each) EVERY_RULE(each, 256, 1, 4) EVERY_RULE(each, 256, 3, 3) EVERY_RULE(each, 512, 3, 4)

// The bounds allow a thread 128 registers.
#define BLOCKED(lanes, rows, stages, suffix, flags)                                  \
    extern "C" __global__ void __launch_bounds__(lanes, 512 / lanes)                \
        blocked_##lanes##x##rows##x##stages##_##suffix(Ring ring, Params params) {  \
        march<lanes, rows, stages>(ring, params, flags);                             \
    }

EVERY_BLOCKED(BLOCKED)
