// The twin of emit.wgsl.

INLINE Sums certify(const Ring& ring, const Params& params, u32 channels, const Site& site, bool is_first_channel) {
    float alignment = 0.0f;
    if (channels == 1 || is_first_channel) {
        Vec3 sizes = splat(0.0f);
        for (u32 channel = 0; channel < channels; channel++) {
            Site own = in_channel(params, site, channel);
            Vec3 p = dual_at(ring, params.has_y, own.here);
            sizes = sizes + slope_sizes(params.pointwise, ring.u[own.here], neighbours(ring.u, own), p);
        }
        alignment = alignment_term(params.pointwise, channels, sizes);
    }
    Vec3 rise = rise_at(ring, site, dual_at(ring, params.has_y, site.here));
    Fit terms = fit_terms(params.pointwise, ring.u[site.here], ring.f[site.single], rise);
    return {2.0f * alignment + terms.fit, terms.squared_change};
}

INLINE u32 encode(const Params& params, float value) {
    if (params.sample_bits == 32) {
        return __float_as_uint(value);
    }
    u32 all_set = (1u << params.sample_bits) - 1;
    float least = params.sample_min;
    return int(rintf(clamp(value, least, least + all_set))) & all_set;
}

INLINE void emit_window(const Ring& ring, const Params& params, u32 channels) {
    __shared__ Sums sums[WORKGROUP];
    u32 n = window_voxels(params) * channels, invocation = threadIdx.x;
    u32 words = sample_words(params, n), per_word = 32 / params.sample_bits;
    u32 saved = params.carry == STATE ? 0 : words + 2 * params.groups;
    Sums sum = {0.0f, 0.0f};
    for (u32 word = blockIdx.x * WORKGROUP + invocation; word < words; word += params.groups * WORKGROUP) {
        u32 packed_samples = 0;
        for (u32 i = word * per_word; i < (word + 1) * per_word && i < n; i++) {
            Site site = site_of_sample(params, channels, i);
            auto save = [&](u32 field, float value) { ring.outbox[saved + field * n + i] = __float_as_uint(value); };
            if (params.carry >= DUAL) {
                save(0, ring.px[site.here]);
                save(1, ring.pz[site.here]);
                if (params.has_y) {
                    save(2, ring.py[site.here]);
                }
            }
            if (params.carry == STATE) {
                save(2 + params.has_y, ring.u[site.here]);
                if (!(params.pointwise.flags & NO_AHEAD)) {
                    save(3 + params.has_y, ring.ahead[site.single]);
                }
            } else {
                float result = result_for(ring.f[site.single], ring.u[site.here] * params.scale);
                packed_samples |= encode(params, result) << (i % per_word * params.sample_bits);
                Sums own = certify(ring, params, channels, site, i < window_voxels(params));
                sum = {sum.twice_gap + own.twice_gap, sum.squared_change + own.squared_change};
            }
        }
        if (params.carry != STATE) {
            ring.outbox[word] = packed_samples;
        }
    }
    if (params.carry == STATE) {
        return;
    }

    sums[invocation] = sum;
    for (u32 stride = WORKGROUP / 2; stride > 0; stride /= 2) {
        __syncthreads();
        if (invocation < stride) {
            sums[invocation].twice_gap += sums[invocation + stride].twice_gap;
            sums[invocation].squared_change += sums[invocation + stride].squared_change;
        }
    }
    if (invocation == 0) {
        ring.outbox[words + 2 * blockIdx.x] = __float_as_uint(sums[0].twice_gap);
        ring.outbox[words + 2 * blockIdx.x + 1] = __float_as_uint(sums[0].squared_change);
    }
}

KERNEL_OF_FEW_BLOCKS(4) emit(Ring ring, Params params) { emit_window(ring, params, 1); }
KERNEL_OF_FEW_BLOCKS(2) coupled_emit(Ring ring, Params params) { emit_window(ring, params, params.channels); }
