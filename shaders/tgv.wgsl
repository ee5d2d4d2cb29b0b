// The arithmetic of total generalised variation, for one voxel. It builds on tv.wgsl. Its twins are cuda/tgv.cu and
// src/backend/cpu/tgv.rs.
//
// v and p lie on the edges from a voxel to its next neighbours. An edge is missing at the volume's faces and beside
// a voxel outside the image. There the primal step sets v_ahead to MISSING, and any term that has such an edge is
// zero. So no step has to look further than one voxel. Before the first primal step, v is zero and needs no marks.

const MISSING = 1e30;
// As in src/kernel/tgv.rs.
const V_STEP_SHARE = 0.25;
const SQRT_HALF = 0.70710678;
// Terms of either sign are raised by this share of their size, which covers the rounding of their sum.
const SUM_ROUNDING = 1e-3;

// A symmetric matrix. The mixed components are xy, yz and zx, each times the root of 2, so that its length is
// that of a vector of six.
struct Symmetric {
    diagonal: vec3<f32>,
    mixed: vec3<f32>,
}

// A vector field at a voxel and at its next neighbours. Each component is taken one voxel on along its own axis,
// along the axis after that (y for x, z for y, x for z), and along the third.
struct Stencil {
    here: vec3<f32>,
    own: vec3<f32>,
    second: vec3<f32>,
    third: vec3<f32>,
}

fn unless_missing(v: vec3<f32>, marks: vec3<f32>) -> vec3<f32> {
    return select(v, vec3(0.0), marks > vec3(OUTSIDE_FROM));
}

fn or_missing(v: vec3<f32>, is_missing: vec3<bool>) -> vec3<f32> {
    return select(v, vec3(MISSING), is_missing);
}

fn where_defined(matrix: Symmetric, marks: Stencil) -> Symmetric {
    let of_squares = max(max(marks.here, marks.second), max(marks.here, marks.third).yzx);
    let diagonal = unless_missing(matrix.diagonal, max(marks.here, marks.own));
    return Symmetric(diagonal, unless_missing(matrix.mixed, of_squares));
}

fn product(a: Symmetric, b: Symmetric) -> f32 {
    return dot(a.diagonal, b.diagonal) + dot(a.mixed, b.mixed);
}

// The symmetrised gradient.
fn strain(v: Stencil) -> Symmetric {
    let h = params.pointwise.inverse_spacing;
    return Symmetric((v.own - v.here) * h, ((v.second - v.here) * h.yzx + (v.third - v.here).yzx * h) * SQRT_HALF);
}

// Minus its adjoint. It takes the rise of each component of q from the voxel before: along the first axis in its
// name, and for the mixed ones also along the second.
fn strain_divergence(rise: Symmetric, mixed_rise: vec3<f32>) -> vec3<f32> {
    let h = params.pointwise.inverse_spacing;
    return rise.diagonal * h + (mixed_rise * h.yzx + (rise.mixed * h).zxy) * SQRT_HALF;
}

fn p_step(old: vec3<f32>, here: f32, next: vec3<f32>, v_here: vec3<f32>) -> vec3<f32> {
    let risen = unless_missing(ascend(old - params.sigma * v_here, here, next, params.phases[0].sigma), v_here);
    return risen * shrink_factor(dot(risen, risen), params.pointwise.weight);
}

fn q_step(old: Symmetric, v: Stencil) -> Symmetric {
    let bend = strain(v);
    let sigma = params.sigma / V_STEP_SHARE;
    let risen = where_defined(Symmetric(old.diagonal + sigma * bend.diagonal, old.mixed + sigma * bend.mixed), v);
    let shrink = shrink_factor(product(risen, risen), params.pointwise.ratio * params.pointwise.weight);
    return Symmetric(risen.diagonal * shrink, risen.mixed * shrink);
}

// What the regulariser adds to twice the duality gap, and to its slope as the dual point shrinks. `settled` is
// minus the divergence of q. src/denoise/certificate.rs derives them.
fn alignment_terms(value: f32, next: vec3<f32>, v: Stencil, settled: Stencil, q: Symmetric) -> vec2<f32> {
    let gradient = unless_missing((next - value) * params.pointwise.inverse_spacing, settled.here);
    let slope = gradient - v.here;
    let bend = where_defined(strain(v), settled);
    let w = params.pointwise.weight;
    let ratio = params.pointwise.ratio;
    let aligned = dot(slope, unless_missing(settled.here, settled.here)) + product(bend, q);
    let excess = w * (length(slope) + ratio * sqrt(product(bend, bend))) - aligned;
    let allowance = ROUNDING * (2.0 + 20.0 * ratio) * w * dot(abs(gradient) + abs(v.here), vec3(1.0));
    return 2.0 * vec2(excess + allowance, aligned);
}
