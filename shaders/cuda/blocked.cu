// The twin of blocked.wgsl, but that `ahead` waits for the next slice in shared memory, of which CUDA
// has more, to leave the largest shape enough registers. A block may have fewer than INVOCATIONS threads.

struct Voxel {
    float f, u;
    Vec3 p;
};

// The part of the window that a tile keeps, along one axis.
struct Owned {
    u32 from, to;
};

INLINE Owned owned(u32 corner, u32 tile, u32 phases, u32 extent, u32 kept_from, u32 kept_to) {
    return {corner == 0 ? kept_from : corner + phases, corner + tile >= extent ? kept_to : corner + tile - phases};
}

template <u32 INVOCATIONS, u32 ROWS, u32 PHASES>
INLINE void march(const Ring& ring, const Params& params, u32 flags) {
    constexpr bool HAS_Y = ROWS > 1;
    // Planes of INVOCATIONS floats: each phase's `ahead` for each row, and then the sets that take turns,
    // of px for each row and the last row's py. The last invocation reads one float past its plane, so
    // the sets start after a spare one that nobody writes.
    constexpr u32 SETS = 2 + PHASES % 2, SET = (ROWS + HAS_Y) * INVOCATIONS;
    constexpr u32 FIRST_SET = PHASES * ROWS * INVOCATIONS + 1;
    __shared__ SharedFloat exchange[FIRST_SET + SETS * SET];

    u32 invocation = threadIdx.x, width = 1u << params.group_log2.x, height = ROWS << params.group_log2.y;
    u32 corner_x = blockIdx.x * (width - 2 * PHASES), corner_y = blockIdx.y * (height - 2 * PHASES);
    u32 x = corner_x + (invocation & (width - 1)), y = corner_y + (invocation >> params.group_log2.x) * ROWS;
    Owned own_x = owned(corner_x, width, PHASES, params.extent.x, params.kept_from.x, params.kept_to.x);
    Owned own_y = owned(corner_y, height, PHASES, params.extent.y, params.kept_from.y, params.kept_to.y);
    u32 in_slice = (params.origin.y + y) * params.pitch + params.origin.x + x;

    u32 first_kept = params.kept_from.z + blockIdx.z * params.march;
    u32 end = min(first_kept + params.march, params.kept_to.z) + PHASES;
    u32 start = max(first_kept, PHASES) - PHASES;
    u32 slices = min(end, params.extent.z) - start;

    Voxel held[PHASES][ROWS] = {}, coming[ROWS] = {};
    float ahead[ROWS] = {};
    auto fetch = [&](u32 z) {
        UNROLL for (u32 row = 0; row < ROWS; row++) {
            u32 index = slice_start(params, params.slot + z) + in_slice + row * params.pitch;
            u32 at = params.copy_start + index;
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
    UNROLL for (u32 plane = 0; plane < PHASES * ROWS; plane++) {
        exchange[plane * INVOCATIONS + invocation] = 0.0f;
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
        UNROLL for (u32 phase = 0; phase < PHASES; phase++) {
            SharedFloat* duals = exchange + FIRST_SET + phase % SETS * SET + invocation;
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                duals[row * INVOCATIONS] = column[row].p.x;
            }
            if (HAS_Y) {
                duals[ROWS * INVOCATIONS] = column[ROWS - 1].p.y;
            }
            __syncthreads();
            // Only now has every thread read what the phase before made of its last slice.
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                exchange[((phase + PHASES - 1) % PHASES * ROWS + row) * INVOCATIONS + invocation] = ahead[row];
            }

            Phase step_sizes = params.phases[phase];
            bool has_next_slice = taken - phase - 1 < slices - 1;
            float py_before = HAS_Y && y > corner_y ? float(*(duals + ROWS * INVOCATIONS - width)) : 0.0f;
            UNROLL for (u32 row = 0; row < ROWS; row++) {
                Voxel fresh = column[row], old = held[phase][row];
                float px_before = x > corner_x ? float(*(duals + row * INVOCATIONS - 1)) : 0.0f;
                Vec3 rise = {fresh.p.x - px_before, fresh.p.y - py_before, fresh.p.z - old.p.z};
                float moved = primal_step(params.pointwise, flags, fresh.u, fresh.f, rise, step_sizes.b);
                ahead[row] = extrapolate(flags, moved, fresh.u, params.thetas[phase]);
                held[phase][row] = {fresh.f, moved, fresh.p};
                py_before = fresh.p.y;

                SharedFloat* before = exchange + phase * ROWS * INVOCATIONS + invocation;
                float here = before[row * INVOCATIONS], right = before[row * INVOCATIONS + 1];
                float below = HAS_Y ? float(before[row + 1 < ROWS ? (row + 1) * INVOCATIONS : width]) : here;
                Vec3 next = {
                    x + 1 < params.extent.x ? right : here,
                    y + row + 1 < params.extent.y ? below : here,
                    has_next_slice ? ahead[row] : here,
                };
                Vec3 p = dual_step(params.pointwise, flags, old.p, here, next, step_sizes.sigma);
                column[row] = {old.f, old.u, {p.x, HAS_Y ? p.y : 0.0f, p.z}};
            }
        }
        if (start + taken >= first_kept + PHASES && x >= own_x.from && x < own_x.to) {
            u32 first = params.other_copy_start + slice_start(params, params.slot + start + taken - PHASES) + in_slice;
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
#define EVERY_VARIANT(each, invocations, rows, phases) \
    each(invocations, rows, phases, 0, 0) \
    each(invocations, rows, phases, 4, NO_AHEAD) \
    each(invocations, rows, phases, 8, OPENING) \
    each(invocations, rows, phases, 12, NO_AHEAD | OPENING) \
    each(invocations, rows, phases, any, params.pointwise.flags)
#define EVERY_BLOCKED(each) \
    EVERY_VARIANT(each, 256, 1, 4) EVERY_VARIANT(each, 256, 3, 3) EVERY_VARIANT(each, 512, 3, 4)

// The bounds allow a thread 128 registers.
#define BLOCKED(invocations, rows, phases, suffix, flags) \
    extern "C" __global__ void __launch_bounds__(invocations, 512 / invocations) \
        blocked_##invocations##x##rows##x##phases##_##suffix(Ring ring, Params params) { \
        march<invocations, rows, phases>(ring, params, flags); \
    }

EVERY_BLOCKED(BLOCKED)
