// The twin of tv.wgsl: the arithmetic of total variation, for one voxel.

struct Pointwise {
    Vec3 inverse_spacing;
    float weight;
    float lower;
    float upper;
    u32 flags;
};

#define ANISOTROPIC 1u
#define MASKED 2u
#define NO_AHEAD 4u
#define OPENING 8u
#define OUTSIDE_FROM 1e20f
#define ROUNDING 4.7683716e-7f
#define UNDERFLOW 1e-30f

struct Sums {
    float twice_gap, squared_change;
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

INLINE Vec3 over_spacing(const Pointwise& pointwise, Vec3 v) {
    Vec3 h = pointwise.inverse_spacing;
    return {v.x * h.x, v.y * h.y, v.z * h.z};
}

// `flags` are those of `pointwise`. They are passed apart, so that a kernel can fix them when it is compiled.
INLINE Vec3 dual_step(const Pointwise& pointwise, u32 flags, Vec3 old, float here, Vec3 next, Vec3 sigma) {
    Vec3 p = {fmaf(next.x - here, sigma.x, old.x), fmaf(next.y - here, sigma.y, old.y), fmaf(next.z - here, sigma.z, old.z)};
    p = on_edges(flags, p, here, next);
    float w = pointwise.weight;
    if (flags & ANISOTROPIC) {
        return {clamp(p.x, -w, w), clamp(p.y, -w, w), clamp(p.z, -w, w)};
    }
    // `__fmul_rn` is never fused with a sum that follows.
    float shrink = fminf(w * inverse_sqrt(fmaf(p.z, p.z, fmaf(p.y, p.y, p.x * p.x))), 1.0f);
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

// For a voxel within the image.
INLINE Sums certificate_terms(const Pointwise& pointwise, float value, float data, Vec3 next, Vec3 p, Vec3 rise) {
    Vec3 slope = over_spacing(pointwise, {next.x - value, next.y - value, next.z - value});
    slope = on_edges(pointwise.flags, slope, value, next);
    float squared = dot(slope, slope);
    bool by_sum = (pointwise.flags & ANISOTROPIC) || squared < UNDERFLOW;
    float variation = pointwise.weight * (by_sum ? sum_of_magnitudes(slope) : sqrtf(squared));
    float alignment = fmaxf(variation - dot(slope, p), 0.0f) + ROUNDING * variation;

    Vec3 terms = over_spacing(pointwise, rise);
    float divergence = terms.x + terms.y + terms.z;
    float change = value - data;
    float residual = change - divergence;
    float clipped = clamp(0.0f, (pointwise.lower - data) - divergence, (pointwise.upper - data) - divergence);
    float slack = ROUNDING * (fabsf(change) + sum_of_magnitudes(terms));
    float fit = (fabsf(residual - clipped) + slack) * (fabsf(residual + clipped) + slack);

    return {2.0f * alignment + fit, change * change};
}
