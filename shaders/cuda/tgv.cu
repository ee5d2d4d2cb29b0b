// The twin of tgv.wgsl: the arithmetic of total generalised variation, for one voxel.

#define MISSING 1e30f
#define V_STEP_SHARE 0.25f
#define SQRT_HALF 0.70710678f
#define SUM_ROUNDING 1e-3f

struct Symmetric {
    Vec3 diagonal, mixed;
};

struct Stencil {
    Vec3 here, own, second, third;
};

struct Alignment {
    float twice_gap, slope;
};

// `v`, with `other` for each component whose edge is marked as missing.
INLINE Vec3 if_missing(float other, Vec3 v, Vec3 marks) {
    return {marks.x > OUTSIDE_FROM ? other : v.x, marks.y > OUTSIDE_FROM ? other : v.y, marks.z > OUTSIDE_FROM ? other : v.z};
}

INLINE Symmetric where_defined(Symmetric matrix, const Stencil& marks) {
    Vec3 of_squares = greater(greater(marks.here, marks.second), yzx(greater(marks.here, marks.third)));
    return {if_missing(0.0f, matrix.diagonal, greater(marks.here, marks.own)), if_missing(0.0f, matrix.mixed, of_squares)};
}

INLINE float product(Symmetric a, Symmetric b) {
    return dot(a.diagonal, b.diagonal) + dot(a.mixed, b.mixed);
}

INLINE Symmetric strain(Vec3 h, const Stencil& v) {
    return {(v.own - v.here) * h, ((v.second - v.here) * yzx(h) + yzx(v.third - v.here) * h) * SQRT_HALF};
}

INLINE Vec3 strain_divergence(Vec3 h, Symmetric rise, Vec3 mixed_rise) {
    return rise.diagonal * h + (mixed_rise * yzx(h) + zxy(rise.mixed * h)) * SQRT_HALF;
}

INLINE Vec3 p_step(const Params& params, Vec3 old, float here, Vec3 next, Vec3 v_here) {
    Vec3 risen = ascend(params.pointwise.flags, old - v_here * params.sigma, here, next, params.phases[0].sigma);
    risen = if_missing(0.0f, risen, v_here);
    return risen * shrink_factor(dot(risen, risen), params.pointwise.weight);
}

INLINE Symmetric q_step(const Params& params, Symmetric old, const Stencil& v) {
    Symmetric bend = strain(params.pointwise.inverse_spacing, v);
    float sigma = params.sigma / V_STEP_SHARE;
    Symmetric risen = where_defined({old.diagonal + bend.diagonal * sigma, old.mixed + bend.mixed * sigma}, v);
    float shrink = shrink_factor(product(risen, risen), params.pointwise.ratio * params.pointwise.weight);
    return {risen.diagonal * shrink, risen.mixed * shrink};
}

INLINE Alignment alignment_terms(
    const Pointwise& pointwise, float value, Vec3 next, const Stencil& v, const Stencil& settled, Symmetric q) {
    Vec3 gradient = if_missing(0.0f, (next - splat(value)) * pointwise.inverse_spacing, settled.here);
    Vec3 slope = gradient - v.here;
    Symmetric bend = where_defined(strain(pointwise.inverse_spacing, v), settled);
    float w = pointwise.weight, ratio = pointwise.ratio;
    float aligned = dot(slope, if_missing(0.0f, settled.here, settled.here)) + product(bend, q);
    float excess = w * (sqrtf(dot(slope, slope)) + ratio * sqrtf(product(bend, bend))) - aligned;
    float allowance = ROUNDING * (2.0f + 20.0f * ratio) * w * (sum_of_magnitudes(gradient) + sum_of_magnitudes(v.here));
    return {2.0f * (excess + allowance), 2.0f * aligned};
}
