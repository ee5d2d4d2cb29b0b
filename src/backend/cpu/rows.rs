//! A sweep over pieces of rows.
//!
//! Rows are padded to whole cache lines, so there is no scalar tail. The padding evolves as a
//! separate constant image, because `px` is zero on the last voxel.
//!
//! # Safety
//!
//! Each function needs a [`Row`] whose pointers are valid for `len` floats rounded up to a whole
//! [`LINE`], columns within `0..len`, and no other thread in conflict with it.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use super::{
    processor::prefetch,
    tv::{Certifier, Iteration, Sums},
    xyz::Xyz,
};
use crate::kernel::{Constants, StepSizes};

/// Floats in a cache line, which is a whole number of vectors on every instruction set.
pub(super) const LINE: usize = 16;

pub(super) fn lanes(level: Level) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        S::f32s::LEN
    }
    dispatch!(level, simd => of(simd))
}

/// The start of one row in each field.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub f: *mut f32,
    pub u: *mut f32,
    /// It is `u` for a method that does not extrapolate.
    pub ahead: *mut f32,
    pub px: *mut f32,
    pub pz: *mut f32,
    pub py: *mut f32,
    /// Offsets to the next row and slice. At a far face they are zero, and so is the gradient.
    pub to_next_y: isize,
    pub to_next_z: isize,
    pub py_before: *const f32,
    pub pz_before: *const f32,
    pub len: usize,
}

impl Row {
    /// The row that starts this many floats on, in the same slice.
    #[inline(always)]
    pub fn moved_by(self, floats: usize) -> Self {
        Self {
            f: self.f.wrapping_add(floats),
            u: self.u.wrapping_add(floats),
            ahead: self.ahead.wrapping_add(floats),
            px: self.px.wrapping_add(floats),
            pz: self.pz.wrapping_add(floats),
            py: self.py.wrapping_add(floats),
            pz_before: self.pz_before.wrapping_add(floats),
            ..self
        }
    }
}

#[inline(always)]
pub(super) unsafe fn get<S: Simd>(_: S, row: *const f32, x: usize) -> S::f32s {
    const { assert!(size_of::<S::f32s>() == 4 * S::f32s::LEN) };
    // Going through a slice would let a debug build call other crates' unoptimised copies of its functions.
    // SAFETY: see the module's documentation. A vector is laid out as its floats, and `S` is at hand.
    unsafe { row.add(x).cast::<S::f32s>().read_unaligned() }
}

#[inline(always)]
pub(super) unsafe fn set<S: Simd>(row: *mut f32, x: usize, value: S::f32s) {
    // SAFETY: see the module's documentation.
    unsafe { row.add(x).cast::<S::f32s>().write_unaligned(value) };
}

/// The last lane of `before`, then all but the last of `here`.
#[inline(always)]
pub(super) fn shift_in<S: Simd>(before: S::f32s, here: S::f32s) -> S::f32s {
    match S::f32s::LEN {
        4 => before.slide::<3>(here),
        8 => before.slide::<7>(here),
        _ => before.slide::<15>(here),
    }
}

/// Which lanes of the vector at `x` lie before column `end`.
#[inline(always)]
pub(super) fn lanes_before<S: Simd>(simd: S, x: usize, end: usize) -> <S::f32s as SimdBase<S>>::Mask {
    S::f32s::from_fn(simd, |lane| lane as f32).simd_lt(end.saturating_sub(x).min(LINE) as f32)
}

/// Where the vectors start that cover these columns.
#[inline(always)]
pub(super) fn vector_starts<S: Simd>(columns: &Range<usize>) -> impl Iterator<Item = usize> + use<S> {
    (columns.start / S::f32s::LEN..columns.end.div_ceil(S::f32s::LEN)).map(|index| index * S::f32s::LEN)
}

/// `value`, the vector at `x`, with zero in the lanes that lie outside `columns`.
#[inline(always)]
pub(super) fn within_columns<S: Simd>(simd: S, value: S::f32s, x: usize, columns: &Range<usize>) -> S::f32s {
    if x < columns.start || x + S::f32s::LEN > columns.end {
        let wanted = lanes_before(simd, x, columns.end) & !lanes_before(simd, x, columns.start);
        wanted.select(value, S::f32s::splat(simd, 0.0))
    } else {
        value
    }
}

/// The neighbours along x of `here`, the vector at `x`. A row's last voxel and the padding are
/// their own neighbours.
#[inline(always)]
pub(super) unsafe fn next_along_row<S: Simd>(simd: S, row: *const f32, here: S::f32s, x: usize, len: usize) -> S::f32s {
    if x + S::f32s::LEN < len {
        // SAFETY: see the module's documentation. This is not the last vector, so the load stays within the row.
        unsafe { get(simd, row, x + 1) }
    } else {
        lanes_before(simd, x, len - 1).select(here.slide::<1>(here), here)
    }
}

/// `px` of the voxel before column `x`, in every lane.
#[inline(always)]
unsafe fn px_before<S: Simd>(simd: S, row: &Row, x: usize) -> S::f32s {
    // SAFETY: see the module's documentation.
    S::f32s::splat(simd, if x > 0 { unsafe { *row.px.add(x - 1) } } else { 0.0 })
}

/// One iteration, in place, on each row in turn. Each variant is a function of its own, which
/// gives it all the registers, and compiles far sooner than one function with them all.
///
/// If it `OPENS` a pass, it takes `u = ū = f` and `p = 0` without reading them from the ring.
#[inline(never)]
pub(super) unsafe fn iterate<
    S: Simd,
    const HAS_Y: bool,
    const EXTRAPOLATES: bool,
    const OPENS: bool,
    const MODE: u8,
>(
    simd: S,
    rows: impl Iterator<Item = Row>,
    columns: Range<usize>,
    constants: &Constants,
    step_sizes: StepSizes,
) {
    // SAFETY: see the module's documentation.
    simd.vectorize(
        #[inline(always)]
        || unsafe { iterate_rows::<S, HAS_Y, EXTRAPOLATES, OPENS, MODE>(simd, rows, columns, constants, step_sizes) },
    );
}

#[inline(always)]
unsafe fn iterate_rows<S: Simd, const HAS_Y: bool, const EXTRAPOLATES: bool, const OPENS: bool, const MODE: u8>(
    simd: S,
    rows: impl Iterator<Item = Row>,
    columns: Range<usize>,
    constants: &Constants,
    step_sizes: StepSizes,
) {
    let (lanes, zero) = (S::f32s::LEN, S::f32s::splat(simd, 0.0));
    let iteration = Iteration::<S, HAS_Y, MODE>::new(simd, &constants.pointwise, step_sizes);
    let (start, end) = (columns.start / lanes * lanes, columns.end.next_multiple_of(lanes));

    for row in rows {
        let [u, ahead] = if OPENS { [row.f; 2] } else { [row.u, row.ahead] };
        let (next_y, next_z) = (ahead.wrapping_offset(row.to_next_y), ahead.wrapping_offset(row.to_next_z));
        // SAFETY: see the module's documentation.
        unsafe {
            macro_rules! ascend {
                ($x:expr) => {{
                    let (x, here) = ($x, get(simd, ahead, $x));
                    let next = Xyz {
                        x: next_along_row(simd, ahead, here, x, row.len),
                        y: if HAS_Y { get(simd, next_y, x) } else { here },
                        z: get(simd, next_z, x),
                    };
                    let p = if OPENS {
                        Xyz { x: zero, y: zero, z: zero }
                    } else {
                        let py = if HAS_Y { get(simd, row.py, x) } else { here };
                        Xyz { x: get(simd, row.px, x), y: py, z: get(simd, row.pz, x) }
                    };
                    iteration.ascend(p, here, next)
                }};
            }

            // Three vectors are under way at once, a stage apart. The root and the division take so
            // long that the processor could not look past them to find the other work by itself.
            let mut risen = ascend!(start);
            let mut measured = (risen.0, iteration.shrink(risen.1));
            if start + lanes < end {
                risen = ascend!(start + lanes);
            }
            let (mut x, mut last_px) = (start, px_before(simd, &row, start));
            while x < end {
                let p = iteration.project(measured.0, measured.1);
                measured = (risen.0, iteration.shrink(risen.1));
                if x + 2 * lanes < end {
                    risen = ascend!(x + 2 * lanes);
                }

                set::<S>(row.px, x, p.x);
                set::<S>(row.pz, x, p.z);
                let mut before = Xyz { x: shift_in::<S>(last_px, p.x), y: p.y, z: get(simd, row.pz_before, x) };
                if HAS_Y {
                    set::<S>(row.py, x, p.y);
                    before.y = get(simd, row.py_before, x);
                }
                let old = get(simd, u, x);
                let moved = iteration.descend(old, get(simd, row.f, x), p, before);
                set::<S>(row.u, x, moved);
                if EXTRAPOLATES {
                    set::<S>(row.ahead, x, iteration.extrapolate(moved, old));
                }
                (x, last_px) = (x + lanes, p.x);
            }
        }
    }
}

/// Twice the duality gap of `columns`, and their squared change.
///
/// This waits for arithmetic and not for memory, so it meanwhile brings as many floats from each of
/// `upcoming` into the cache. Those may point anywhere.
#[inline(never)]
pub(super) unsafe fn certify<S: Simd, const HAS_Y: bool, const MODE: u8>(
    simd: S,
    row: &Row,
    columns: Range<usize>,
    constants: &Constants,
    upcoming: [*const f32; 2],
) -> Sums {
    // SAFETY: see the module's documentation.
    simd.vectorize(
        #[inline(always)]
        || unsafe { certify_row::<S, HAS_Y, MODE>(simd, *row, columns, constants, upcoming) },
    )
}

/// Two short loops run much faster than one long one, as the processor can see further ahead.
#[inline(always)]
unsafe fn certify_row<S: Simd, const HAS_Y: bool, const MODE: u8>(
    simd: S,
    row: Row,
    columns: Range<usize>,
    constants: &Constants,
    upcoming: [*const f32; 2],
) -> Sums {
    let (lanes, zero, certifier) =
        (S::f32s::LEN, S::f32s::splat(simd, 0.0), Certifier::<S, MODE>::new(simd, &constants.pointwise));
    let start = columns.start / lanes * lanes;
    let (mut alignment, mut fit, mut change) = (zero, zero, zero);
    // SAFETY: see the module's documentation.
    unsafe {
        macro_rules! dual_at {
            ($x:expr) => {
                Xyz {
                    x: get(simd, row.px, $x),
                    y: if HAS_Y { get(simd, row.py, $x) } else { zero },
                    z: get(simd, row.pz, $x),
                }
            };
        }
        for x in (start..columns.end).step_by(lanes) {
            prefetch(upcoming[0].wrapping_add(x - start));
            let u = get(simd, row.u, x);
            let next = Xyz {
                x: next_along_row(simd, row.u, u, x, row.len),
                y: get(simd, row.u.offset(row.to_next_y), x),
                z: get(simd, row.u.offset(row.to_next_z), x),
            };
            let own = certifier.alignment(u, next, dual_at!(x));
            alignment += within_columns(simd, own, x, &columns);
        }
        let mut last_px = px_before(simd, &row, start);
        for x in (start..columns.end).step_by(lanes) {
            prefetch(upcoming[1].wrapping_add(x - start));
            let (p, py_before) = (dual_at!(x), if HAS_Y { get(simd, row.py_before, x) } else { zero });
            let before = Xyz { x: shift_in::<S>(last_px, p.x), y: py_before, z: get(simd, row.pz_before, x) };
            let [own_fit, own_change] = certifier.fit(get(simd, row.u, x), get(simd, row.f, x), p, before);
            fit += within_columns(simd, own_fit, x, &columns);
            change += within_columns(simd, own_change, x, &columns);
            last_px = p.x;
        }
    }
    Sums {
        twice_gap: alignment.mul_add(2.0, fit).reduce_sum().into(),
        squared_change: change.reduce_sum().into(),
        ..Sums::default()
    }
}
