//! The arithmetic of total generalised variation on one vector of voxels: the twin of `shaders/tgv.wgsl`, which
//! explains it. In an image, all that has a `y` in its name is left out, and may be anything.

use fearless_simd::prelude::*;

use super::{tv::ROUNDING, xyz::Xyz};
use crate::kernel::{Pointwise, StepSizes, V_STEP_SHARE};

/// What `v_ahead` holds on an edge that does not exist.
pub(super) const MISSING: f32 = Pointwise::OUTSIDE;

type Vector<S> = Xyz<<S as Simd>::f32s>;

/// The mixed components are xy, yz and zx, each times the root of 2.
#[derive(Clone, Copy)]
pub(super) struct Symmetric<S: Simd> {
    pub diagonal: Vector<S>,
    pub mixed: Vector<S>,
}

/// A vector field at a voxel, and each of its components at the next neighbours.
#[derive(Clone, Copy)]
pub(super) struct Stencil<S: Simd> {
    pub here: Vector<S>,
    pub next: Xyz<Vector<S>>,
}

impl<S: Simd> Stencil<S> {
    /// Each component, one voxel on along its own axis.
    #[inline(always)]
    fn own(&self) -> Vector<S> {
        Xyz { x: self.next.x.x, y: self.next.y.y, z: self.next.z.z }
    }

    /// Along the axis after that: y for x, z for y, and x for z.
    #[inline(always)]
    fn second(&self) -> Vector<S> {
        Xyz { x: self.next.x.y, y: self.next.y.z, z: self.next.z.x }
    }

    #[inline(always)]
    fn third(&self) -> Vector<S> {
        Xyz { x: self.next.x.z, y: self.next.y.x, z: self.next.z.y }
    }
}

#[inline(always)]
pub(super) fn greater<S: Simd>(a: Vector<S>, b: Vector<S>) -> Vector<S> {
    Xyz { x: a.x.max(b.x), y: a.y.max(b.y), z: a.z.max(b.z) }
}

/// `a · b + c`.
#[inline(always)]
fn mul_add<S: Simd>(a: Vector<S>, b: Vector<S>, c: Vector<S>) -> Vector<S> {
    Xyz { x: a.x.mul_add(b.x, c.x), y: a.y.mul_add(b.y, c.y), z: a.z.mul_add(b.z, c.z) }
}

/// The constants of one iteration, in every lane.
pub(super) struct Tgv<S: Simd, const HAS_Y: bool> {
    simd: S,
    pointwise: Pointwise,
    step_sizes: StepSizes,
}

impl<S: Simd, const HAS_Y: bool> Tgv<S, HAS_Y> {
    #[inline(always)]
    pub fn new(simd: S, pointwise: Pointwise, step_sizes: StepSizes) -> Self {
        Self { simd, pointwise, step_sizes }
    }

    #[inline(always)]
    pub fn all(&self, value: f32) -> Vector<S> {
        Xyz::all(S::f32s::splat(self.simd, value))
    }

    /// `factor` over the spacing.
    #[inline(always)]
    fn over_spacing(&self, factor: f32) -> Vector<S> {
        let (splat, [x, y, z]) = (S::f32s::splat, self.pointwise.inverse_spacing);
        Xyz { x: splat(self.simd, factor * x), y: splat(self.simd, factor * y), z: splat(self.simd, factor * z) }
    }

    /// `v`, with `other` for each component whose edge is marked as missing.
    #[inline(always)]
    pub fn if_missing(&self, other: f32, v: Vector<S>, marks: Vector<S>) -> Vector<S> {
        let other = S::f32s::splat(self.simd, other);
        Xyz {
            x: marks.x.simd_lt(MISSING).select(v.x, other),
            y: marks.y.simd_lt(MISSING).select(v.y, other),
            z: marks.z.simd_lt(MISSING).select(v.z, other),
        }
    }

    #[inline(always)]
    pub fn dot(&self, a: Vector<S>, b: Vector<S>) -> S::f32s {
        let in_plane = a.z.mul_add(b.z, a.x * b.x);
        if HAS_Y { a.y.mul_add(b.y, in_plane) } else { in_plane }
    }

    #[inline(always)]
    fn product(&self, a: Symmetric<S>, b: Symmetric<S>) -> S::f32s {
        self.dot(a.diagonal, b.diagonal) + if HAS_Y { self.dot(a.mixed, b.mixed) } else { a.mixed.z * b.mixed.z }
    }

    #[inline(always)]
    fn shrink_factor(&self, squared: S::f32s, radius: f32) -> S::f32s {
        S::f32s::splat(self.simd, radius) / squared.sqrt().max(radius)
    }

    /// `start`, plus `factor` times the symmetrised gradient of `v`.
    #[inline(always)]
    fn plus_strain(&self, start: Symmetric<S>, factor: f32, v: &Stencil<S>) -> Symmetric<S> {
        let (h, mixed_h) = (self.over_spacing(factor), self.over_spacing(factor * std::f32::consts::FRAC_1_SQRT_2));
        let half = mul_add::<S>((v.third() - v.here).yzx(), mixed_h, start.mixed);
        Symmetric {
            diagonal: mul_add::<S>(v.own() - v.here, h, start.diagonal),
            mixed: mul_add::<S>(v.second() - v.here, mixed_h.yzx(), half),
        }
    }

    /// The matrix, with zero for each component that has a missing edge.
    #[inline(always)]
    pub fn where_defined(&self, matrix: Symmetric<S>, marks: &Stencil<S>) -> Symmetric<S> {
        let (first, second) = (greater::<S>(marks.here, marks.second()), greater::<S>(marks.here, marks.third()));
        Symmetric {
            diagonal: self.if_missing(0.0, matrix.diagonal, greater::<S>(marks.here, marks.own())),
            mixed: self.if_missing(0.0, matrix.mixed, greater::<S>(first, second.yzx())),
        }
    }

    /// Minus the adjoint of the symmetrised gradient. It takes the rise of each component of `q` from the voxel
    /// before: along the first axis in its name, and for the mixed ones also along the second. In an image, those
    /// of xy and yz must be zero.
    #[inline(always)]
    pub fn strain_divergence(&self, rise: Symmetric<S>, mixed_rise: Vector<S>) -> Vector<S> {
        let mixed_h = self.over_spacing(std::f32::consts::FRAC_1_SQRT_2);
        let mixed = mul_add::<S>(mixed_rise, mixed_h.yzx(), (rise.mixed * mixed_h).zxy());
        mul_add::<S>(rise.diagonal, self.over_spacing(1.0), mixed)
    }

    /// The new `p`, from `p + σ·∇ū`.
    #[inline(always)]
    pub fn p_step(&self, ascended: Vector<S>, v_here: Vector<S>) -> Vector<S> {
        let p = self.if_missing(0.0, mul_add::<S>(v_here, self.all(-self.step_sizes.sigma), ascended), v_here);
        p * Xyz::all(self.shrink_factor(self.dot(p, p), self.pointwise.weight))
    }

    /// The new `q` before it is projected, [where that is defined](Self::where_defined).
    #[inline(always)]
    pub fn ascend_q(&self, old: Symmetric<S>, v: &Stencil<S>) -> Symmetric<S> {
        self.plus_strain(old, self.step_sizes.sigma / V_STEP_SHARE, v)
    }

    #[inline(always)]
    pub fn project_q(&self, q: Symmetric<S>) -> Symmetric<S> {
        let factor = Xyz::all(self.shrink_factor(self.product(q, q), self.pointwise.ratio * self.pointwise.weight));
        Symmetric { diagonal: q.diagonal * factor, mixed: q.mixed * factor }
    }

    /// The new `v` and its extrapolation, on edges that exist, from `p` plus the divergence of `q`.
    #[inline(always)]
    pub fn v_step(&self, old: Vector<S>, pull: Vector<S>) -> [Vector<S>; 2] {
        let StepSizes { v_step, theta, .. } = self.step_sizes;
        [mul_add::<S>(pull, self.all(v_step), old), mul_add::<S>(pull, self.all(v_step * (1.0 + theta)), old)]
    }

    /// What the regulariser adds to twice the duality gap, and to its slope as the dual point shrinks. `rise` is that
    /// of `u` to its next neighbours.
    #[inline(always)]
    pub fn alignment(&self, rise: Vector<S>, v: &Stencil<S>, settled: &Stencil<S>, q: Symmetric<S>) -> [S::f32s; 2] {
        let Pointwise { weight, ratio, .. } = self.pointwise;
        let gradient = self.if_missing(0.0, rise * self.over_spacing(1.0), settled.here);
        let slope = gradient - v.here;
        let zero = Symmetric { diagonal: self.all(0.0), mixed: self.all(0.0) };
        let bend = self.where_defined(self.plus_strain(zero, 1.0, v), settled);
        let aligned = self.dot(slope, self.if_missing(0.0, settled.here, settled.here)) + self.product(bend, q);
        let excess = (self.dot(slope, slope).sqrt() + self.product(bend, bend).sqrt() * ratio) * weight - aligned;
        let sizes = greater::<S>(gradient, self.all(0.0) - gradient) + greater::<S>(v.here, self.all(0.0) - v.here);
        let allowance = self.dot(sizes, self.all(ROUNDING * (2.0 + 20.0 * ratio) * weight));
        [(excess + allowance) * 2.0, aligned * 2.0]
    }
}
