//! Total generalised variation on a piece of a row.
//!
//! # Safety
//!
//! As in [`ring_row`](super::ring_row).
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    ring_row::{RingRow, RingStart},
    rows::{lanes_before, vector_starts, within_columns},
    tgv::{MISSING, Stencil, Symmetric, Tgv, greater},
    tv::{ANY, Certifier, Iteration, Sums},
    xyz::Xyz,
};
use crate::kernel::{Constants, StepSizes};

/// Terms of either sign are raised by this share of their size, which covers the rounding of their sum.
const SUM_ROUNDING: f32 = 1e-3;

#[derive(Clone, Copy)]
pub(super) struct TgvRings {
    pub f: RingStart,
    pub u: RingStart,
    pub ahead: RingStart,
    pub p: Xyz<RingStart>,
    pub q_diagonal: Xyz<RingStart>,
    /// The components xy, yz and zx.
    pub q_mixed: Xyz<RingStart>,
    pub v: Xyz<RingStart>,
    pub v_ahead: Xyz<RingStart>,
}

#[inline(always)]
unsafe fn stencil<S: Simd, const HAS_Y: bool>(row: &RingRow<S, HAS_Y>, rings: Xyz<RingStart>, x: usize) -> Stencil<S> {
    // SAFETY: see the module's documentation.
    unsafe {
        let here = row.vector(rings, x);
        let y = if HAS_Y { row.next(rings.y, here.y, x) } else { Xyz::all(here.y) };
        Stencil { here, next: Xyz { x: row.next(rings.x, here.x, x), y, z: row.next(rings.z, here.z, x) } }
    }
}

/// An image's xy and yz are zero.
#[inline(always)]
unsafe fn q_at<S: Simd, const HAS_Y: bool>(row: &RingRow<S, HAS_Y>, rings: &TgvRings, x: usize) -> Symmetric<S> {
    // SAFETY: see the module's documentation.
    unsafe {
        let mixed = match HAS_Y {
            true => row.vector(rings.q_mixed, x),
            false => Xyz { z: row.get(rings.q_mixed.z, x), ..Xyz::all(row.splat(0.0)) },
        };
        Symmetric { diagonal: row.vector(rings.q_diagonal, x), mixed }
    }
}

#[inline(always)]
unsafe fn q_divergence<S: Simd, const HAS_Y: bool>(
    (row, rings, tgv): (&RingRow<S, HAS_Y>, &TgvRings, &Tgv<S, HAS_Y>),
    x: usize,
) -> Xyz<S::f32s> {
    // SAFETY: see the module's documentation.
    unsafe {
        let q = q_at(row, rings, x);
        let [along_first, along_second] = if HAS_Y {
            [row.previous(rings.q_mixed, x), row.previous(rings.q_mixed.zxy(), x).yzx()]
        } else {
            let before = row.previous(Xyz::all(rings.q_mixed.z), x);
            [Xyz { z: before.z, ..tgv.all(0.0) }, Xyz { z: before.x, ..tgv.all(0.0) }]
        };
        let diagonal = q.diagonal - row.previous(rings.q_diagonal, x);
        tgv.strain_divergence(Symmetric { diagonal, mixed: q.mixed - along_first }, q.mixed - along_second)
    }
}

#[inline(always)]
unsafe fn set_q<S: Simd, const HAS_Y: bool>(row: &RingRow<S, HAS_Y>, rings: &TgvRings, x: usize, q: Symmetric<S>) {
    // SAFETY: see the module's documentation.
    unsafe {
        row.set_vector(rings.q_diagonal, x, q.diagonal);
        if HAS_Y { row.set_vector(rings.q_mixed, x, q.mixed) } else { row.set(rings.q_mixed.z, x, q.mixed.z) }
    }
}

/// One iteration, in place. From column `marked_from` on, an edge of a voxel or of its next neighbours may be missing.
///
/// Each field has a loop of its own. A longer loop would run out of registers, and wait for its roots and divisions.
#[inline(never)]
pub(super) unsafe fn iterate<S: Simd, const HAS_Y: bool>(
    row: &RingRow<S, HAS_Y>,
    rings: &TgvRings,
    (columns, marked_from): (&Range<usize>, usize),
    constants: &Constants,
    step_sizes: StepSizes,
) {
    row.simd.vectorize(
        #[inline(always)]
        || {
            // With copies of its own, the compiler knows that no store changes them.
            let (simd, pointwise) = (row.simd, constants.pointwise);
            let (tgv, tv) = (Tgv::new(simd, pointwise, step_sizes), Iteration::new(simd, &pointwise, step_sizes));
            let (columns, is_masked) = (columns.clone(), pointwise.is_masked());
            let piece = Piece { row: *row, rings: *rings, columns, marked_from, is_masked, tgv, tv };
            // SAFETY: see the module's documentation.
            unsafe {
                piece.step_p();
                piece.step_u();
                piece.step_q();
                piece.step_v();
            }
        },
    );
}

/// A piece of a row, in one iteration.
struct Piece<S: Simd, const HAS_Y: bool> {
    row: RingRow<S, HAS_Y>,
    rings: TgvRings,
    columns: Range<usize>,
    marked_from: usize,
    is_masked: bool,
    tgv: Tgv<S, HAS_Y>,
    tv: Iteration<S, HAS_Y, ANY>,
}

impl<S: Simd, const HAS_Y: bool> Piece<S, HAS_Y> {
    #[inline(always)]
    unsafe fn step_p(&self) {
        let Self { row, rings, columns, tgv, tv, .. } = self;
        for x in vector_starts::<S>(columns) {
            // SAFETY: see the module's documentation.
            unsafe {
                let here = row.get(rings.ahead, x);
                let (ascended, _) = tv.ascend(row.vector(rings.p, x), here, row.next(rings.ahead, here, x));
                row.set_vector(rings.p, x, tgv.p_step(ascended, row.vector(rings.v_ahead, x)));
            }
        }
    }

    #[inline(always)]
    unsafe fn step_u(&self) {
        let Self { row, rings, columns, tv, .. } = self;
        for x in vector_starts::<S>(columns) {
            // SAFETY: see the module's documentation.
            unsafe {
                let (old, before) = (row.get(rings.u, x), row.previous(rings.p, x));
                let moved = tv.descend(old, row.get(rings.f, x), row.vector(rings.p, x), before);
                row.set(rings.u, x, moved);
                row.set(rings.ahead, x, tv.extrapolate(moved, old));
            }
        }
    }

    #[inline(always)]
    unsafe fn step_q(&self) {
        let Self { row, rings, columns, tgv, .. } = self;
        for x in vector_starts::<S>(columns) {
            // SAFETY: see the module's documentation.
            unsafe {
                let around = stencil(row, rings.v_ahead, x);
                let risen = tgv.ascend_q(q_at(row, rings, x), &around);
                let defined = if self.is_marked(x) { tgv.where_defined(risen, &around) } else { risen };
                set_q(row, rings, x, tgv.project_q(defined));
            }
        }
    }

    #[inline(always)]
    unsafe fn step_v(&self) {
        let Self { row, rings, columns, tgv, .. } = self;
        for x in vector_starts::<S>(columns) {
            // SAFETY: see the module's documentation.
            unsafe {
                let pull = row.vector(rings.p, x) + q_divergence((row, rings, tgv), x);
                let [mut v, mut v_ahead] = tgv.v_step(row.vector(rings.v, x), pull);
                if self.is_marked(x) {
                    let marks = self.marks(x);
                    (v, v_ahead) = (tgv.if_missing(0.0, v, marks), tgv.if_missing(MISSING, v_ahead, marks));
                }
                row.set_vector(rings.v, x, v);
                row.set_vector(rings.v_ahead, x, v_ahead);
            }
        }
    }

    #[inline(always)]
    fn is_marked(&self, x: usize) -> bool {
        x + S::f32s::LEN > self.marked_from
    }

    /// For each edge, at least [`MISSING`] if it is.
    #[inline(always)]
    unsafe fn marks(&self, x: usize) -> Xyz<S::f32s> {
        let (row, f) = (&self.row, self.rings.f);
        let (zero, missing) = (row.splat(0.0), row.splat(MISSING));
        let faces = Xyz {
            x: lanes_before(row.simd, x, row.len - 1).select(zero, missing),
            y: if row.next_y == row.here { missing } else { zero },
            z: if row.next_z == row.here { missing } else { zero },
        };
        if !self.is_masked {
            return faces;
        }
        // SAFETY: see the module's documentation.
        unsafe { greater::<S>(faces, greater::<S>(row.next(f, row.get(f, x), x), Xyz::all(row.get(f, x)))) }
    }
}

/// Leaves minus the divergence of `q` in `v_ahead`, as `tgv_settle` in `shaders/tgv_iterate.wgsl` does.
#[inline(always)]
pub(super) unsafe fn settle<S: Simd, const HAS_Y: bool>(
    row: &RingRow<S, HAS_Y>,
    rings: &TgvRings,
    columns: &Range<usize>,
    constants: &Constants,
) {
    let tgv = Tgv::new(row.simd, constants.pointwise, StepSizes::IDLE);
    for x in vector_starts::<S>(columns) {
        // SAFETY: see the module's documentation.
        unsafe {
            let settled = tgv.all(0.0) - q_divergence((row, rings, &tgv), x);
            row.set_vector(rings.v_ahead, x, tgv.if_missing(MISSING, settled, row.vector(rings.v_ahead, x)));
        }
    }
}

#[inline(always)]
pub(super) unsafe fn certify<S: Simd, const HAS_Y: bool>(
    row: &RingRow<S, HAS_Y>,
    rings: &TgvRings,
    columns: &Range<usize>,
    constants: &Constants,
) -> Sums {
    let (simd, pointwise) = (row.simd, constants.pointwise);
    let (tgv, certifier) =
        (Tgv::<S, HAS_Y>::new(simd, pointwise, StepSizes::IDLE), Certifier::<S, ANY>::new(simd, &pointwise));
    let [mut twice_gap, mut squared_change, mut slope, mut curvature, mut longest] = [row.splat(0.0); 5];
    for x in vector_starts::<S>(columns) {
        // SAFETY: see the module's documentation.
        let (alignment, fit, settled) = unsafe {
            let (u, marked) = (row.get(rings.u, x), stencil(row, rings.v_ahead, x));
            let (rise, before) = (row.next(rings.u, u, x) - Xyz::all(u), row.previous(rings.v_ahead, x));
            let settled = tgv.if_missing(0.0, marked.here, marked.here);
            let fit = certifier.fit_terms(u, row.get(rings.f, x), settled - tgv.if_missing(0.0, before, before));
            (tgv.alignment(rise, &stencil(row, rings.v, x), &marked, q_at(row, rings, x)), fit, settled)
        };
        let [gap_term, slope_term] = [alignment[0] + fit[0], alignment[1] + fit[2]];
        twice_gap += within_columns(simd, gap_term.abs().mul_add(SUM_ROUNDING, gap_term), x, columns);
        slope += within_columns(simd, slope_term.abs().mul_add(SUM_ROUNDING, slope_term), x, columns);
        squared_change += within_columns(simd, fit[1], x, columns);
        curvature += within_columns(simd, fit[3], x, columns);
        longest = longest.max(within_columns(simd, tgv.dot(settled, settled), x, columns));
    }
    Sums {
        twice_gap: twice_gap.reduce_sum().into(),
        squared_change: squared_change.reduce_sum().into(),
        gap_slope: slope.reduce_sum().into(),
        gap_curvature: curvature.reduce_sum().into(),
        longest_dual: (longest.reduce_max().sqrt() / pointwise.weight).into(),
    }
}
