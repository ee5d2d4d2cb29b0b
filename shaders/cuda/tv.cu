// The twin of tv.wgsl: the arithmetic of total variation, for one voxel.

struct Pointwise {
    Vec3 inverse_spacing;
    float weight;
    float lower;
    float upper;
    u32 flags;
    float ratio;
};

#define ANISOTROPIC 1u
#define MASKED 2u
#define NO_AHEAD 4u
#define OPENING 8u
#define MOST_COUPLED 4u
#define OUTSIDE_FROM 1e20f
#define ROUNDING 4.7683716e-7f
#define UNDERFLOW 1e-30f

struct Sums {
    float twice_gap, squared_change;
};

struct Fit {
    float fit, squared_change, slope, curvature;
};

INLINE float sum_of_magnitudes(Vec3 v) {
    return fabsf(v.x) + fabsf(v.y) + fabsf(v.z);
}

INLINE bool is_outside(u32 flags, float value) {
    return (flags & MASKED) && value > OUTSIDE_FROM;
}

INLINE float starting_value(const Pointwise& pointwise, u32 flags, float data) {
    return is_outside(flags, data) ? data : clamp(data, pointwise.lower, pointwise.upper);
}

INLINE Vec3 on_edges(u32 flags, Vec3 v, float here, Vec3 next) {
    return {
        is_outside(flags, fmaxf(here, next.x)) ? 0.0f : v.x,
        is_outside(flags, fmaxf(here, next.y)) ? 0.0f : v.y,
        is_outside(flags, fmaxf(here, next.z)) ? 0.0f : v.z,
    };
}

INLINE Vec3 ascend(u32 flags, Vec3 old, float here, Vec3 next, Vec3 sigma) {
    Vec3 p = {fmaf(next.x - here, sigma.x, old.x), fmaf(next.y - here, sigma.y, old.y), fmaf(next.z - here, sigma.z, old.z)};
    return on_edges(flags, p, here, next);
}

INLINE float shrink_factor(float squared, float radius) {
    return fminf(radius * inverse_sqrt(squared), 1.0f);
}

// `flags` are those of `pointwise`. They are passed apart, so that a kernel can fix them when it is compiled.
INLINE Vec3 dual_step(const Pointwise& pointwise, u32 flags, Vec3 old, float here, Vec3 next, Vec3 sigma) {
    Vec3 p = ascend(flags, old, here, next, sigma);
    float w = pointwise.weight;
    if (flags & ANISOTROPIC) {
        return {clamp(p.x, -w, w), clamp(p.y, -w, w), clamp(p.z, -w, w)};
    }
    // `__fmul_rn` is never fused with a sum that follows.
    float shrink = shrink_factor(fmaf(p.z, p.z, fmaf(p.y, p.y, p.x * p.x)), w);
    return {__fmul_rn(p.x, shrink), __fmul_rn(p.y, shrink), __fmul_rn(p.z, shrink)};
}

INLINE float primal_step(const Pointwise& pointwise, u32 flags, float old, float data, Vec3 rise, float b) {
    Vec3 h = pointwise.inverse_spacing;
    float pull = fmaf(rise.z, h.z, fmaf(rise.y, h.y, fmaf(rise.x, h.x, data - old)));
    return is_outside(flags, data) ? data : clamp(fmaf(b, pull, old), pointwise.lower, pointwise.upper);
}

INLINE float extrapolate(u32 flags, float moved, float old, float theta) {
    return flags & NO_AHEAD ? moved : fmaf(theta, moved - old, moved);
}

INLINE Vec3 slope_sizes(const Pointwise& pointwise, float value, Vec3 next, Vec3 p) {
    Vec3 slope = on_edges(pointwise.flags, (next - splat(value)) * pointwise.inverse_spacing, value, next);
    return {dot(slope, slope), sum_of_magnitudes(slope), dot(slope, p)};
}

INLINE float alignment_term(const Pointwise& pointwise, u32 channels, Vec3 sizes) {
    bool by_sum = (pointwise.flags & ANISOTROPIC) || sizes.x < UNDERFLOW;
    float variation = pointwise.weight * (by_sum ? sizes.y : sqrtf(sizes.x));
    return fmaxf(variation - sizes.z, 0.0f) + channels * ROUNDING * variation;
}

INLINE Fit fit_terms(const Pointwise& pointwise, float value, float data, Vec3 rise) {
    if (is_outside(pointwise.flags, data)) {
        return {0.0f, 0.0f, 0.0f, 0.0f};
    }
    Vec3 terms = rise * pointwise.inverse_spacing;
    float divergence = terms.x + terms.y + terms.z;
    float change = value - data;
    float residual = change - divergence;
    float clipped = clamp(0.0f, (pointwise.lower - data) - divergence, (pointwise.upper - data) - divergence);
    float slack = ROUNDING * (fabsf(change) + sum_of_magnitudes(terms));
    float fit = (fabsf(residual - clipped) + slack) * (fabsf(residual + clipped) + slack);
    float fit_slope = 2.0f * ((residual - clipped) * divergence + slack * fabsf(divergence));

    return {fit, change * change, fit_slope, divergence * divergence};
}
