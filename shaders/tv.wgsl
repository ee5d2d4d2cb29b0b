// The arithmetic of total variation, for one voxel. Its twins are cuda/tv.cu and src/backend/cpu/tv.rs.

// src/kernel/tv.rs documents this struct and the flags.
struct Pointwise {
    inverse_spacing: vec3<f32>,
    weight: f32,
    lower: f32,
    upper: f32,
    flags: u32,
    ratio: f32,
}

// The flags again, fixed when a pipeline is built.
override ANISOTROPIC: bool;
override MASKED: bool;
override NO_AHEAD: bool;
override OPENING: bool;

// A voxel outside the image has a value far above this, in f, u and ahead.
const OUTSIDE_FROM = 1e20;
const ROUNDING = 4.7683716e-7;
const UNDERFLOW = 1e-30;

fn is_outside(value: f32) -> bool {
    return MASKED && value > OUTSIDE_FROM;
}

// Where u starts.
fn starting_value(data: f32) -> f32 {
    return select(clamp(data, params.pointwise.lower, params.pointwise.upper), data, is_outside(data));
}

// Zeroes the components whose edges, from `here` to each of `next`, touch a voxel outside the image.
fn on_edges(v: vec3<f32>, here: f32, next: vec3<f32>) -> vec3<f32> {
    if MASKED {
        return select(v, vec3(0.0), max(next, vec3(here)) > vec3(OUTSIDE_FROM));
    }
    return v;
}

// The steps below leave a compiler no product to fuse with a sum and no sum to reorder, so that
// every kernel that calls them gives the same bits.

fn ascend(old: vec3<f32>, here: f32, next: vec3<f32>, sigma: vec3<f32>) -> vec3<f32> {
    return on_edges(fma(next - here, sigma, old), here, next);
}

// The factor that brings a vector of this squared length within the radius.
fn shrink_factor(squared: f32, radius: f32) -> f32 {
    return select(1.0, min(radius * inverseSqrt(squared), 1.0), squared > radius * radius);
}

// The new p of a voxel, from `ahead` there and at its three next neighbours.
fn dual_step(old: vec3<f32>, here: f32, next: vec3<f32>, sigma: vec3<f32>) -> vec3<f32> {
    let p = ascend(old, here, next, sigma);
    let w = params.pointwise.weight;
    if ANISOTROPIC {
        return clamp(p, vec3(-w), vec3(w));
    }
    let shrink = shrink_factor(fma(p.z, p.z, fma(p.y, p.y, p.x * p.x)), w);
    // With fast math, as on Metal, a bare product would be fused with the next phase's subtraction.
    return fma(p, vec3(shrink), vec3(params.negative_zero));
}

// The new u of a voxel.
fn primal_step(old: f32, data: f32, rise: vec3<f32>, b: f32) -> f32 {
    let h = params.pointwise.inverse_spacing;
    let pull = fma(rise.z, h.z, fma(rise.y, h.y, fma(rise.x, h.x, data - old)));
    return select(clamp(fma(b, pull, old), params.pointwise.lower, params.pointwise.upper), data, is_outside(data));
}

fn extrapolate(moved: f32, old: f32, theta: f32) -> f32 {
    if NO_AHEAD {
        return moved;
    }
    return fma(theta, moved - old, moved);
}

// Twice a voxel's share of the duality gap is twice its alignment, plus its fit. src/denoise/certificate.rs
// derives them.

// The slope's squared length, the sum of its magnitudes, and its product with p. Coupled channels add theirs up.
fn slope_sizes(value: f32, next: vec3<f32>, p: vec3<f32>) -> vec3<f32> {
    let slope = on_edges((next - value) * params.pointwise.inverse_spacing, value, next);
    return vec3(dot(slope, slope), dot(abs(slope), vec3(1.0)), dot(slope, p));
}

fn alignment_term(sizes: vec3<f32>) -> f32 {
    let by_sum = ANISOTROPIC || sizes.x < UNDERFLOW;
    let variation = params.pointwise.weight * select(sqrt(sizes.x), sizes.y, by_sum);
    return max(variation - sizes.z, 0.0) + f32(CHANNELS) * ROUNDING * variation;
}

// The fit and the squared change; then the slope and the curvature of the fit as p shrinks, which only TGV needs.
fn fit_terms(value: f32, data: f32, rise: vec3<f32>) -> vec4<f32> {
    let terms = rise * params.pointwise.inverse_spacing;
    let divergence = terms.x + terms.y + terms.z;
    let change = value - data;
    let residual = change - divergence;
    let least = (params.pointwise.lower - data) - divergence;
    let clipped = clamp(0.0, least, (params.pointwise.upper - data) - divergence);
    let slack = ROUNDING * (abs(change) + dot(abs(terms), vec3(1.0)));
    let fit = (abs(residual - clipped) + slack) * (abs(residual + clipped) + slack);
    let fit_slope = 2.0 * ((residual - clipped) * divergence + slack * abs(divergence));

    return select(vec4(fit, change * change, fit_slope, divergence * divergence), vec4(0.0), is_outside(data));
}
