//! A sweep over rows that are shorter than a cache line, which padding would make many times slower.
//!
//! Such rows lie end to end, and so do their slices. A vector then spans several rows, and a mask
//! says which of its voxels lie on a face. An iteration is a dual pass and then a primal pass.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::slice;

use fearless_simd::prelude::*;

use super::{
    arithmetic::{self, ANY, Iteration, Xyz},
    rows::{self, Row},
};
use crate::kernel::{Model, Rates, Window};

/// Slices that follow one another in memory, and whose neighbours along z do too.
pub(super) struct Slices {
    /// The first row. Its `pz_before` is null before the tile's first slice.
    pub start: Row,
    pub count: usize,
    pub rows: usize,
}

/// The vector at `at`, with zeros where that lies outside the field.
#[inline(always)]
fn get<S: Simd>(simd: S, field: &[f32], at: usize) -> S::f32s {
    if at < field.len() && S::f32s::LEN <= field.len() - at {
        // SAFETY: the whole vector lies in the field.
        return unsafe { rows::get(simd, field.as_ptr(), at) };
    }
    // SAFETY: no vector is longer than a line.
    unsafe { rows::get(simd, gather(field, at).as_ptr(), 0) }
}

#[cold]
fn gather(field: &[f32], at: usize) -> [f32; rows::LINE] {
    std::array::from_fn(|lane| field.get(at.wrapping_add(lane)).copied().unwrap_or(0.0))
}

/// Stores the lanes that lie in the field.
#[inline(always)]
fn set<S: Simd>(field: &mut [f32], at: usize, value: S::f32s) {
    let rest = &mut field[at..];
    if S::f32s::LEN <= rest.len() {
        // SAFETY: the whole vector lies in the field.
        return unsafe { rows::set::<S>(rest.as_mut_ptr(), 0, value) };
    }
    rest.copy_from_slice(&value.as_slice()[..rest.len()]);
}

/// For each lane, its column and its index within its slice. Both are exact below 2²⁴.
struct Position<S: Simd> {
    column: S::f32s,
    in_slice: S::f32s,
    columns: usize,
    slice: usize,
    /// What one vector further adds to each, short of a wrap.
    strides: [f32; 2],
}

impl<S: Simd> Position<S> {
    #[inline(always)]
    fn first(simd: S, slices: &Slices) -> Self {
        let (columns, slice) = (slices.start.len, slices.start.len * slices.rows);
        Self {
            column: S::f32s::from_fn(simd, |lane| (lane % columns) as f32),
            in_slice: S::f32s::from_fn(simd, |lane| (lane % slice) as f32),
            columns,
            slice,
            strides: [(S::f32s::LEN % columns) as f32, (S::f32s::LEN % slice) as f32],
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        let (column, in_slice) = (self.column + self.strides[0], self.in_slice + self.strides[1]);
        self.column = column.simd_lt(self.columns as f32).select(column, column - self.columns as f32);
        self.in_slice = in_slice.simd_lt(self.slice as f32).select(in_slice, in_slice - self.slice as f32);
    }

    /// A field's vector at `at`, and its next neighbours. Across a face a voxel is its own neighbour.
    #[inline(always)]
    fn with_next(&self, simd: S, field: &[f32], next_slices: &[f32], at: usize) -> (S::f32s, Xyz<S::f32s>) {
        let here = get(simd, field, at);
        let x = self.column.simd_lt((self.columns - 1) as f32).select(get(simd, field, at + 1), here);
        let has_next_row = self.in_slice.simd_lt((self.slice - self.columns) as f32);
        let y = has_next_row.select(get(simd, field, at + self.columns), here);
        (here, Xyz { x, y, z: get(simd, next_slices, at) })
    }

    /// `p` at `at`, and each component at the voxel before along its axis. Across a face that is zero.
    #[inline(always)]
    fn with_before(&self, simd: S, p: Xyz<&[f32]>, pz_before: &[f32], at: usize) -> (Xyz<S::f32s>, Xyz<S::f32s>) {
        let zero = S::f32s::splat(simd, 0.0);
        let x = self.column.simd_lt(1.0).select(zero, get(simd, p.x, at.wrapping_sub(1)));
        let (mut py, mut y) = (zero, zero);
        if !p.y.is_empty() {
            py = get(simd, p.y, at);
            y = self.in_slice.simd_lt(self.columns as f32).select(zero, get(simd, p.y, at.wrapping_sub(self.columns)));
        }
        (Xyz { x: get(simd, p.x, at), y: py, z: get(simd, p.z, at) }, Xyz { x, y, z: get(simd, pz_before, at) })
    }
}

/// # Safety
///
/// For each method, the pointers of `start` must be valid for all the slices, as must those of the
/// neighbours along z, and no other thread may be in conflict with them.
impl Slices {
    fn len(&self) -> usize {
        self.count * self.rows * self.start.len
    }

    /// A null pointer gives an empty field, which reads as zeros.
    unsafe fn field<'a>(&self, start: *const f32) -> &'a [f32] {
        // SAFETY: see above.
        if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, self.len()) } }
    }

    unsafe fn field_mut<'a>(&self, start: *mut f32, is_used: bool) -> &'a mut [f32] {
        // SAFETY: see above.
        if is_used { unsafe { slice::from_raw_parts_mut(start, self.len()) } } else { &mut [] }
    }

    unsafe fn dual_field<'a>(&self, model: &Model) -> Xyz<&'a [f32]> {
        let Row { px, py, pz, .. } = self.start;
        // SAFETY: see above.
        unsafe { Xyz { x: self.field(px), y: if model.has_y { self.field(py) } else { &[] }, z: self.field(pz) } }
    }

    /// One iteration, in place.
    #[inline(never)]
    pub unsafe fn iterate<S: Simd, const HAS_Y: bool>(&self, simd: S, model: &Model, rates: Rates) {
        simd.vectorize(
            #[inline(always)]
            || {
                let iteration = Iteration::<S, HAS_Y, ANY>::new(simd, model, rates);
                // SAFETY: see above.
                unsafe {
                    self.dual_pass(simd, &iteration);
                    self.primal_pass(simd, &iteration, model);
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn dual_pass<S: Simd, const HAS_Y: bool>(&self, simd: S, iteration: &Iteration<S, HAS_Y, ANY>) {
        let Row { ahead, px, py, pz, to_next_z, .. } = self.start;
        // SAFETY: see above. The fields that are written are distinct.
        let (ahead, next_slices, px, py, pz) = unsafe {
            let next_slices = self.field(ahead.offset(to_next_z));
            (
                self.field(ahead),
                next_slices,
                self.field_mut(px, true),
                self.field_mut(py, HAS_Y),
                self.field_mut(pz, true),
            )
        };
        let mut position = Position::first(simd, self);
        for at in (0..self.len()).step_by(S::f32s::LEN) {
            let (here, next) = position.with_next(simd, ahead, next_slices, at);
            let old =
                Xyz { x: get(simd, px, at), y: if HAS_Y { get(simd, py, at) } else { here }, z: get(simd, pz, at) };
            let (p, squared) = iteration.ascend(old, here, next);
            let p = iteration.project(p, iteration.shrink(squared));
            set::<S>(px, at, p.x);
            set::<S>(pz, at, p.z);
            if HAS_Y {
                set::<S>(py, at, p.y);
            }
            position.advance();
        }
    }

    #[inline(always)]
    unsafe fn primal_pass<S: Simd, const HAS_Y: bool>(
        &self,
        simd: S,
        iteration: &Iteration<S, HAS_Y, ANY>,
        model: &Model,
    ) {
        let Row { f, u, ahead, pz_before, .. } = self.start;
        // SAFETY: see above. `ahead` is `u` only where it is not used.
        let (f, p, pz_before, u, ahead) = unsafe {
            let ahead = self.field_mut(ahead, model.extrapolates);
            (self.field(f), self.dual_field(model), self.field(pz_before), self.field_mut(u, true), ahead)
        };
        let mut position = Position::first(simd, self);
        for at in (0..self.len()).step_by(S::f32s::LEN) {
            let (old, (p, before)) = (get(simd, u, at), position.with_before(simd, p, pz_before, at));
            let moved = iteration.descend(old, get(simd, f, at), p, before);
            set::<S>(u, at, moved);
            if model.extrapolates {
                set::<S>(ahead, at, iteration.extrapolate(moved, old));
            }
            position.advance();
        }
    }

    /// Twice the duality gap of the window's rows and columns, and their squared change.
    #[inline(always)]
    pub unsafe fn certify<S: Simd>(&self, simd: S, model: &Model, [_, rows, columns]: &Window) -> [f64; 2] {
        let Row { f, u, to_next_z, pz_before, len: row_len, .. } = self.start;
        // SAFETY: see above.
        let (f, next_slices, u, p, pz_before) = unsafe {
            (
                self.field(f),
                self.field(u.offset(to_next_z)),
                self.field(u),
                self.dual_field(model),
                self.field(pz_before),
            )
        };
        let (mut position, mut sums, zero) = (Position::first(simd, self), [0.0; 2], S::f32s::splat(simd, 0.0));
        for at in (0..self.len()).step_by(S::f32s::LEN) {
            let (primal, dual) =
                (position.with_next(simd, u, next_slices, at), position.with_before(simd, p, pz_before, at));
            let [gap, change] = arithmetic::certify(simd, model, primal, get(simd, f, at), dual);
            let Position { column, in_slice, .. } = position;
            let in_columns = column.simd_ge(columns.start as f32) & column.simd_lt(columns.end as f32);
            let in_rows =
                in_slice.simd_ge((rows.start * row_len) as f32) & in_slice.simd_lt((rows.end * row_len) as f32);
            let wanted = in_columns & in_rows & rows::lanes_before(simd, at, self.len());
            sums[0] += f64::from(wanted.select(gap, zero).reduce_sum());
            sums[1] += f64::from(wanted.select(change, zero).reduce_sum());
            position.advance();
        }
        sums
    }
}
