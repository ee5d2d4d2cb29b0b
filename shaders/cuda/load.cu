// The twin of load.wgsl.

INLINE float sample_at(const Ring& ring, const Params& params, u32 i) {
    if (params.sample_bits == 32) {
        return __uint_as_float(ring.inbox[i]);
    }
    u32 per_word = 32 / params.sample_bits;
    u32 bits = ring.inbox[i / per_word] >> (i % per_word * params.sample_bits);
    return int((bits - params.sample_min) & ((1u << params.sample_bits) - 1)) + params.sample_min;
}

INLINE void load_window(const Ring& ring, const Params& params, u32 channels) {
    u32 n = window_voxels(params) * channels;
    for (u32 i = blockIdx.x * WORKGROUP + threadIdx.x; i < n; i += params.groups * WORKGROUP) {
        auto restored = [&](u32 field) { return __uint_as_float(ring.inbox[sample_words(params, n) + field * n + i]); };
        u32 here = site_of_sample(params, channels, i).here;
        float data = sample_at(ring, params, i) * params.scale;
        ring.f[here] = data;
        if (params.pointwise.flags & OPENING) {
            continue;
        }
        if (params.carry >= DUAL) {
            auto dual = [&](u32 field) { return warmed(params, restored(field), params.sigma); };
            set_dual(ring, params.has_y, here, {dual(0), dual(1 + params.has_y), dual(1)});
        } else {
            set_dual(ring, params.has_y, here, {0.0f, 0.0f, 0.0f});
        }
        float start = starting_value(params.pointwise, params.pointwise.flags, data);
        ring.u[here] = params.carry == STATE ? restored(2 + params.has_y) : start;
        if (!(params.pointwise.flags & NO_AHEAD)) {
            ring.ahead[here] = params.carry == STATE ? restored(3 + params.has_y) : start;
        }
    }
}

KERNEL load(Ring ring, Params params) { load_window(ring, params, 1); }
KERNEL coupled_load(Ring ring, Params params) { load_window(ring, params, params.channels); }
