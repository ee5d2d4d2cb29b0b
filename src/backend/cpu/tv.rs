//! The arithmetic of total variation on one vector of voxels: the twin of `shaders/tv.wgsl`.
//! Every voxel goes through it wherever it lies, so the bits do not depend on
//! the tiling or on the ring's layout.

use fearless_simd::prelude::*;

use super::xyz::Xyz;
use crate::kernel::{Flags, Pointwise, StepSizes};

/// See `denoise::certificate`.
pub(super) const ROUNDING: f32 = 4.0 * f32::EPSILON;
const UNDERFLOW: f32 = 1e-30;

/// What an [`Iteration`] is compiled for: cubic voxels and no bounds; any spacing and bounds; and also
/// any option. The simpler problems pay nothing for the others.
pub(super) const PLAIN: u8 = 0;
pub(super) const WEIGHTED: u8 = 1;
pub(super) const ANY: u8 = 2;

pub(super) fn mode(pointwise: &Pointwise) -> u8 {
    if pointwise.flags != Flags::NONE {
        ANY
    } else if pointwise.inverse_spacing != [1.0; 3] || pointwise.is_bounded() {
        WEIGHTED
    } else {
        PLAIN
    }
}

/// Where `u` starts.
#[inline(always)]
pub(super) fn starting_value(pointwise: &Pointwise, f: f32) -> f32 {
    let raised = if f < pointwise.lower { pointwise.lower } else { f };
    let is_outside = pointwise.is_masked() && f >= Pointwise::OUTSIDE;
    if raised > pointwise.upper && !is_outside { pointwise.upper } else { raised }
}

/// `value`, or zero where the edge from `here` to `next` touches a voxel outside the image.
#[inline(always)]
fn on_edge<S: Simd>(simd: S, masked: bool, value: S::f32s, here: S::f32s, next: S::f32s) -> S::f32s {
    if masked { here.max(next).simd_lt(Pointwise::OUTSIDE).select(value, S::f32s::splat(simd, 0.0)) } else { value }
}

/// The constants of one iteration, in every lane. An image's `y` components may be anything.
pub(super) struct Iteration<S: Simd, const HAS_Y: bool, const MODE: u8> {
    simd: S,
    masked: bool,
    anisotropic: bool,
    inverse_spacing: Xyz<S::f32s>,
    /// Over the spacing.
    sigma: Xyz<S::f32s>,
    b: S::f32s,
    theta: S::f32s,
    weight: S::f32s,
    lower: S::f32s,
    upper: S::f32s,
}

impl<S: Simd, const HAS_Y: bool, const MODE: u8> Iteration<S, HAS_Y, MODE> {
    #[inline(always)]
    pub fn new(simd: S, pointwise: &Pointwise, StepSizes { sigma, b, theta, .. }: StepSizes) -> Self {
        let splat = S::f32s::splat;
        let [hx, hy, hz] = if MODE == PLAIN { [1.0; 3] } else { pointwise.inverse_spacing };
        Self {
            simd,
            masked: MODE == ANY && pointwise.is_masked(),
            anisotropic: MODE == ANY && pointwise.flags.has(Flags::ANISOTROPIC),
            inverse_spacing: Xyz { x: splat(simd, hx), y: splat(simd, hy), z: splat(simd, hz) },
            sigma: Xyz { x: splat(simd, sigma * hx), y: splat(simd, sigma * hy), z: splat(simd, sigma * hz) },
            b: splat(simd, b),
            theta: splat(simd, theta),
            weight: splat(simd, pointwise.weight),
            lower: splat(simd, pointwise.lower),
            upper: splat(simd, pointwise.upper),
        }
    }

    /// `p + σ·∇ū`, and its squared length.
    #[inline(always)]
    pub fn ascend(&self, p: Xyz<S::f32s>, here: S::f32s, next: Xyz<S::f32s>) -> (Xyz<S::f32s>, S::f32s) {
        let &Self { simd, masked, sigma, .. } = self;
        let x = on_edge(simd, masked, (next.x - here).mul_add(sigma.x, p.x), here, next.x);
        let z = on_edge(simd, masked, (next.z - here).mul_add(sigma.z, p.z), here, next.z);
        let squared = z.mul_add(z, x * x);
        if !HAS_Y {
            return (Xyz { x, y: x, z }, squared);
        }
        let y = on_edge(simd, masked, (next.y - here).mul_add(sigma.y, p.y), here, next.y);
        (Xyz { x, y, z }, y.mul_add(y, squared))
    }

    /// The factor that projects a `p` of this squared length.
    #[inline(always)]
    pub fn shrink(&self, squared: S::f32s) -> S::f32s {
        if self.anisotropic { self.weight } else { self.weight / squared.sqrt().max(self.weight) }
    }

    #[inline(always)]
    pub fn project(&self, Xyz { x, y, z }: Xyz<S::f32s>, shrink: S::f32s) -> Xyz<S::f32s> {
        let w = self.weight;
        if self.anisotropic {
            Xyz { x: x.max(-w).min(w), y: y.max(-w).min(w), z: z.max(-w).min(w) }
        } else {
            Xyz { x: x * shrink, y: y * shrink, z: z * shrink }
        }
    }

    /// The new `u`, from `p` here and at the voxel before along each axis.
    #[inline(always)]
    pub fn descend(&self, old: S::f32s, f: S::f32s, p: Xyz<S::f32s>, before: Xyz<S::f32s>) -> S::f32s {
        let (h, dx, dz) = (self.inverse_spacing, p.x - before.x, p.z - before.z);
        let mut divergence = if MODE == PLAIN { dx + dz } else { dz.mul_add(h.z, dx * h.x) };
        if HAS_Y {
            let dy = p.y - before.y;
            divergence = if MODE == PLAIN { divergence + dy } else { dy.mul_add(h.y, divergence) };
        }
        let mut moved = ((f - old) + divergence).mul_add(self.b, old);
        if MODE != PLAIN {
            moved = moved.max(self.lower).min(self.upper);
        }
        if self.masked { f.simd_lt(Pointwise::OUTSIDE).select(moved, f) } else { moved }
    }

    #[inline(always)]
    pub fn extrapolate(&self, moved: S::f32s, old: S::f32s) -> S::f32s {
        (moved - old).mul_add(self.theta, moved)
    }
}

/// Part of the certificate: sums over some voxels.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Sums {
    pub twice_gap: f64,
    pub squared_change: f64,
    /// Only TGV has these three.
    pub gap_slope: f64,
    pub gap_curvature: f64,
    pub longest_dual: f64,
}

impl Sums {
    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.twice_gap += other.twice_gap;
        self.squared_change += other.squared_change;
        self.gap_slope += other.gap_slope;
        self.gap_curvature += other.gap_curvature;
        self.longest_dual = self.longest_dual.max(other.longest_dual);
    }

    /// In the order that they have in an outbox.
    pub fn as_floats(self) -> [f32; 5] {
        [self.twice_gap, self.squared_change, self.gap_slope, self.gap_curvature, self.longest_dual]
            .map(|sum| sum as f32)
    }
}

/// The constants of the certificate, in every lane. Twice a voxel's share of the duality gap is twice
/// its alignment, plus its fit.
pub(super) struct Certifier<S: Simd, const MODE: u8> {
    simd: S,
    masked: bool,
    anisotropic: bool,
    inverse_spacing: Xyz<S::f32s>,
    weight: f32,
    lower: f32,
    upper: f32,
}

impl<S: Simd, const MODE: u8> Certifier<S, MODE> {
    #[inline(always)]
    pub fn new(simd: S, pointwise: &Pointwise) -> Self {
        let (splat, &Pointwise { inverse_spacing: [hx, hy, hz], weight, lower, upper, .. }) =
            (S::f32s::splat, pointwise);
        Self {
            simd,
            masked: MODE == ANY && pointwise.is_masked(),
            anisotropic: MODE == ANY && pointwise.flags.has(Flags::ANISOTROPIC),
            inverse_spacing: Xyz { x: splat(simd, hx), y: splat(simd, hy), z: splat(simd, hz) },
            weight,
            lower,
            upper,
        }
    }

    #[inline(always)]
    fn over_spacing(&self, v: Xyz<S::f32s>) -> Xyz<S::f32s> {
        let h = self.inverse_spacing;
        if MODE == PLAIN { v } else { Xyz { x: v.x * h.x, y: v.y * h.y, z: v.z * h.z } }
    }

    /// An image's `p.y` must be zero, and its `next.y` must be `u`.
    #[inline(always)]
    pub fn alignment(&self, u: S::f32s, next: Xyz<S::f32s>, p: Xyz<S::f32s>) -> S::f32s {
        self.alignment_of(self.slope_sizes(u, next, p), 1)
    }

    /// The slope's squared length, the sum of its magnitudes, and its product with `p`.
    #[inline(always)]
    pub fn slope_sizes(&self, u: S::f32s, next: Xyz<S::f32s>, p: Xyz<S::f32s>) -> [S::f32s; 3] {
        let &Self { simd, masked, .. } = self;
        let slope = self.over_spacing(Xyz { x: next.x - u, y: next.y - u, z: next.z - u });
        let gx = on_edge(simd, masked, slope.x, u, next.x);
        let gy = on_edge(simd, masked, slope.y, u, next.y);
        let gz = on_edge(simd, masked, slope.z, u, next.z);
        let (squared, sum) = (gx.mul_add(gx, gy.mul_add(gy, gz * gz)), gx.abs() + gy.abs() + gz.abs());
        [squared, sum, gx.mul_add(p.x, gy.mul_add(p.y, gz * p.z))]
    }

    /// From the sizes of the slopes of this many coupled channels, added up.
    #[inline(always)]
    pub fn alignment_of(&self, [squared, sum, along_p]: [S::f32s; 3], channels: usize) -> S::f32s {
        let norm = if self.anisotropic { sum } else { squared.simd_lt(UNDERFLOW).select(sum, squared.sqrt()) };
        let variation = norm * self.weight;
        variation.mul_add(channels as f32 * ROUNDING, (variation - along_p).max(0.0))
    }

    /// The fit, and the squared change. An image's `p.y` and `before.y` must be zero.
    #[inline(always)]
    pub fn fit(&self, u: S::f32s, f: S::f32s, p: Xyz<S::f32s>, before: Xyz<S::f32s>) -> [S::f32s; 2] {
        let [fit, squared_change, ..] = self.fit_terms(u, f, p - before);
        [fit, squared_change]
    }

    /// As [`fit`](Self::fit), and then the slope and the curvature of the fit as `p` shrinks. Outside the image
    /// `rise` must be zero.
    #[inline(always)]
    pub fn fit_terms(&self, u: S::f32s, f: S::f32s, rise: Xyz<S::f32s>) -> [S::f32s; 4] {
        let d = self.over_spacing(rise);
        let (change, divergence) = (u - f, d.x + d.y + d.z);
        let residual = change - divergence;
        let slack = (change.abs() + d.x.abs() + d.y.abs() + d.z.abs()) * ROUNDING;
        let [less, more] = if MODE == PLAIN {
            [residual; 2]
        } else {
            let zero = S::f32s::splat(self.simd, 0.0);
            let clipped = zero.max((-f + self.lower) - divergence).min((-f + self.upper) - divergence);
            [residual - clipped, residual + clipped]
        };
        let fit = on_edge(self.simd, self.masked, (less.abs() + slack) * (more.abs() + slack), f, f);
        [fit, change * change, less.mul_add(divergence, slack * divergence.abs()) * 2.0, divergence * divergence]
    }
}
