//! The arithmetic of a sweep, on pieces of rows.
//!
//! Rows are padded to whole cache lines, so there is no scalar tail: every voxel goes through the
//! same vector instructions wherever it lies, which is what makes the bits independent of tiling.
//! The padding evolves as a separate constant image, because `px` is zero on the last voxel.
//!
//! # Safety
//!
//! Each function needs a [`Row`] whose pointers are valid for `len` floats rounded up to a whole
//! [`LINE`], columns within `0..len`, and no other thread in conflict with it.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*};

use crate::kernel::{Model, Rates};

/// Floats in a cache line, which is a whole number of vectors on every instruction set.
pub(super) const LINE: usize = 16;

/// See `denoise::certificate`.
const ROUNDING: f32 = 4.0 * f32::EPSILON;
const UNDERFLOW: f32 = 1e-30;

pub(super) fn lanes(level: Level) -> usize {
    fn of<S: Simd>(_: S) -> usize {
        S::f32s::LEN
    }
    dispatch!(level, simd => of(simd))
}

/// The start of one row in each field.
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

#[inline(always)]
unsafe fn get<S: Simd>(_: S, row: *const f32, x: usize) -> S::f32s {
    const { assert!(size_of::<S::f32s>() == 4 * S::f32s::LEN) };
    // Going through a slice would let a debug build call other crates' unoptimised copies of its functions.
    // SAFETY: see the module's documentation. A vector is laid out as its floats, and `S` is at hand.
    unsafe { row.add(x).cast::<S::f32s>().read_unaligned() }
}

#[inline(always)]
unsafe fn set<S: Simd>(row: *mut f32, x: usize, value: S::f32s) {
    // SAFETY: see the module's documentation.
    unsafe { row.add(x).cast::<S::f32s>().write_unaligned(value) };
}

/// The last lane of `before`, then all but the last of `here`.
#[inline(always)]
fn shift_in<S: Simd>(before: S::f32s, here: S::f32s) -> S::f32s {
    match S::f32s::LEN {
        4 => before.slide::<3>(here),
        8 => before.slide::<7>(here),
        _ => before.slide::<15>(here),
    }
}

/// Which lanes of the vector at `x` lie before column `end`.
#[inline(always)]
fn lanes_before<S: Simd>(simd: S, x: usize, end: usize) -> <S::f32s as SimdBase<S>>::Mask {
    S::f32s::from_fn(simd, |lane| lane as f32).simd_lt(end.saturating_sub(x).min(LINE) as f32)
}

/// The neighbours along x of the vector that holds a row's last voxel. That voxel and the padding
/// are their own neighbours.
#[inline(always)]
fn next_in_last<S: Simd>(simd: S, here: S::f32s, x: usize, len: usize) -> S::f32s {
    lanes_before(simd, x, len - 1).select(here.slide::<1>(here), here)
}

/// `px` of the voxel before column `x`, in every lane.
#[inline(always)]
unsafe fn px_before<S: Simd>(simd: S, row: &Row, x: usize) -> S::f32s {
    // SAFETY: see the module's documentation.
    S::f32s::splat(simd, if x > 0 { unsafe { *row.px.add(x - 1) } } else { 0.0 })
}

/// What `iterate` is compiled for: cubic voxels and no bounds; any spacing and bounds; and also the
/// anisotropic norm or a mask. The simpler problems pay nothing for the others.
pub(super) const PLAIN: u8 = 0;
pub(super) const WEIGHTED: u8 = 1;
pub(super) const ANY: u8 = 2;

pub(super) fn mode(model: &Model) -> u8 {
    let plain = model.inverse_spacing == [1.0; 3] && [-model.lower, model.upper] == [Model::UNBOUNDED; 2];
    match (model.anisotropic || model.masked, plain) {
        (true, _) => ANY,
        (false, false) => WEIGHTED,
        (false, true) => PLAIN,
    }
}

/// `value`, or zero where the edge from `here` to `next` touches a voxel outside the image.
#[inline(always)]
fn on_edge<S: Simd>(simd: S, masked: bool, value: S::f32s, here: S::f32s, next: S::f32s) -> S::f32s {
    if masked { here.max(next).simd_lt(Model::OUTSIDE).select(value, S::f32s::splat(simd, 0.0)) } else { value }
}

/// One iteration, in place, on each row in turn. Each variant is a function of its own, which
/// gives it all the registers, and compiles far sooner than one function with them all.
#[inline(never)]
pub(super) unsafe fn iterate<S: Simd, const HAS_Y: bool, const EXTRAPOLATES: bool, const MODE: u8>(
    simd: S,
    rows: impl Iterator<Item = Row>,
    columns: Range<usize>,
    model: &Model,
    rates: Rates,
) {
    // SAFETY: see the module's documentation.
    simd.vectorize(
        #[inline(always)]
        || unsafe { iterate_rows::<S, HAS_Y, EXTRAPOLATES, MODE>(simd, rows, columns, model, rates) },
    );
}

#[inline(always)]
unsafe fn iterate_rows<S: Simd, const HAS_Y: bool, const EXTRAPOLATES: bool, const MODE: u8>(
    simd: S,
    rows: impl Iterator<Item = Row>,
    columns: Range<usize>,
    model: &Model,
    rates: Rates,
) {
    let lanes = S::f32s::LEN;
    let splat = |value: f32| S::f32s::splat(simd, value);
    let (plain, masked, anisotropic) = (MODE == PLAIN, MODE == ANY && model.masked, MODE == ANY && model.anisotropic);
    let [hz, hy, hx] = if plain { [1.0; 3] } else { model.inverse_spacing };
    let [sigma_z, sigma_y, sigma_x] = [splat(rates.sigma * hz), splat(rates.sigma * hy), splat(rates.sigma * hx)];
    let [hz, hy, hx] = [splat(hz), splat(hy), splat(hx)];
    let [weight, lower, upper] = [splat(model.weight), splat(model.lower), splat(model.upper)];
    let [b, theta] = [splat(rates.b), splat(rates.theta)];
    let (start, end) = (columns.start / lanes * lanes, columns.end.next_multiple_of(lanes));

    for row in rows {
        let (next_y, next_z) = (row.ahead.wrapping_offset(row.to_next_y), row.ahead.wrapping_offset(row.to_next_z));
        // SAFETY: see the module's documentation. The load at `x + 1` is not made on the last
        // vector of a row, so it stays within the row.
        unsafe {
            // `p + σ·∇ū` along x, z and y, and its squared length.
            macro_rules! ascend {
                ($x:expr) => {{
                    let (x, here) = ($x, get(simd, row.ahead, $x));
                    let next_x = if x + lanes < row.len {
                        get(simd, row.ahead, x + 1)
                    } else {
                        next_in_last(simd, here, x, row.len)
                    };
                    let next_z = get(simd, next_z, x);
                    let px =
                        on_edge(simd, masked, (next_x - here).mul_add(sigma_x, get(simd, row.px, x)), here, next_x);
                    let pz =
                        on_edge(simd, masked, (next_z - here).mul_add(sigma_z, get(simd, row.pz, x)), here, next_z);
                    let (mut py, mut squared) = (px, pz.mul_add(pz, px * px));
                    if HAS_Y {
                        let next_y = get(simd, next_y, x);
                        py =
                            on_edge(simd, masked, (next_y - here).mul_add(sigma_y, get(simd, row.py, x)), here, next_y);
                        squared = py.mul_add(py, squared);
                    }
                    (px, pz, py, squared)
                }};
            }
            // Swaps the squared length for the factor that projects.
            macro_rules! measure {
                ($risen:expr) => {
                    (
                        $risen.0,
                        $risen.1,
                        $risen.2,
                        if anisotropic { weight } else { weight / $risen.3.sqrt().max(weight) },
                    )
                };
            }

            // Three vectors are under way at once, a stage apart. The root and the division take so
            // long that the processor could not look past them to find the other work by itself.
            let mut risen = ascend!(start);
            let mut measured = measure!(risen);
            if start + lanes < end {
                risen = ascend!(start + lanes);
            }
            let (mut x, mut before) = (start, px_before(simd, &row, start));
            while x < end {
                let (px, pz, py, shrink) = measured;
                let (px, pz, py) = if anisotropic {
                    (px.max(-weight).min(weight), pz.max(-weight).min(weight), py.max(-weight).min(weight))
                } else {
                    (px * shrink, pz * shrink, py * shrink)
                };
                measured = measure!(risen);
                if x + 2 * lanes < end {
                    risen = ascend!(x + 2 * lanes);
                }

                set::<S>(row.px, x, px);
                set::<S>(row.pz, x, pz);
                let (dx, dz) = (px - shift_in::<S>(before, px), pz - get(simd, row.pz_before, x));
                let mut divergence = if plain { dx + dz } else { dz.mul_add(hz, dx * hx) };
                if HAS_Y {
                    set::<S>(row.py, x, py);
                    let dy = py - get(simd, row.py_before, x);
                    divergence = if plain { divergence + dy } else { dy.mul_add(hy, divergence) };
                }
                let (f, old) = (get(simd, row.f, x), get(simd, row.u, x));
                let mut moved = ((f - old) + divergence).mul_add(b, old);
                if !plain {
                    moved = moved.max(lower).min(upper);
                }
                if masked {
                    moved = f.simd_lt(Model::OUTSIDE).select(moved, f);
                }
                set::<S>(row.u, x, moved);
                if EXTRAPOLATES {
                    set::<S>(row.ahead, x, (moved - old).mul_add(theta, moved));
                }
                (x, before) = (x + lanes, px);
            }
        }
    }
}

/// Twice the duality gap of `columns`, and their squared change: the twin of `shaders/emit.wgsl`.
#[inline(always)]
pub(super) unsafe fn certify<S: Simd>(simd: S, row: &Row, columns: Range<usize>, model: &Model) -> [f32; 2] {
    let lanes = S::f32s::LEN;
    let zero = S::f32s::splat(simd, 0.0);
    let [hz, hy, hx] = model.inverse_spacing;
    let (mut gap, mut moved) = (zero, zero);
    let start = columns.start / lanes * lanes;
    // SAFETY: as in `iterate`.
    unsafe {
        let mut before = px_before(simd, row, start);
        for x in (start..columns.end).step_by(lanes) {
            let (u, f) = (get(simd, row.u, x), get(simd, row.f, x));
            let next_x = if x + lanes < row.len { get(simd, row.u, x + 1) } else { next_in_last(simd, u, x, row.len) };
            let (px, pz) = (get(simd, row.px, x), get(simd, row.pz, x));
            let (py, py_before) =
                if model.has_y { (get(simd, row.py, x), get(simd, row.py_before, x)) } else { (zero, zero) };

            let (next_y, next_z) =
                (get(simd, row.u.offset(row.to_next_y), x), get(simd, row.u.offset(row.to_next_z), x));
            let gx = on_edge(simd, model.masked, (next_x - u) * hx, u, next_x);
            let gy = on_edge(simd, model.masked, (next_y - u) * hy, u, next_y);
            let gz = on_edge(simd, model.masked, (next_z - u) * hz, u, next_z);
            let (squared, sum) = (gx.mul_add(gx, gy.mul_add(gy, gz * gz)), gx.abs() + gy.abs() + gz.abs());
            let norm = if model.anisotropic { sum } else { squared.simd_lt(UNDERFLOW).select(sum, squared.sqrt()) };
            let variation = norm * model.weight;
            let alignment = (variation - gx.mul_add(px, gy.mul_add(py, gz * pz))).max(zero) + variation * ROUNDING;

            let dx = (px - shift_in::<S>(before, px)) * hx;
            let dy = (py - py_before) * hy;
            let dz = (pz - get(simd, row.pz_before, x)) * hz;
            let (change, divergence) = (u - f, dx + dy + dz);
            let residual = change - divergence;
            let clipped = zero.max((-f + model.lower) - divergence).min((-f + model.upper) - divergence);
            let slack = (change.abs() + dx.abs() + dy.abs() + dz.abs()) * ROUNDING;
            let fit = ((residual - clipped).abs() + slack) * ((residual + clipped).abs() + slack);

            let mut terms = [on_edge(simd, model.masked, alignment.mul_add(2.0, fit), f, f), change * change];
            if x < columns.start || x + lanes > columns.end {
                let wanted = lanes_before(simd, x, columns.end) & !lanes_before(simd, x, columns.start);
                terms = [wanted.select(terms[0], zero), wanted.select(terms[1], zero)];
            }
            gap += terms[0];
            moved += terms[1];
            before = px;
        }
    }
    [gap.reduce_sum(), moved.reduce_sum()]
}
