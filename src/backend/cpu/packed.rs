//! A sweep over rows that are shorter than a cache line, which padding would make many times slower.
//!
//! Such rows lie end to end, and so do their slices. A vector then spans several rows, and a mask
//! says which of its voxels lie on a face. An iteration is a dual pass and then a primal pass.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{ops::Range, slice};

use fearless_simd::prelude::*;

use super::{
    rows::{self, Row},
    tv::{ANY, Certifier, Iteration, Sums},
    xyz::Xyz,
};
use crate::kernel::{Constants, StepSizes};

/// Rows that follow one another in memory: some of one slice, or all of several slices whose
/// neighbours along z follow one another too.
pub(super) struct PackedRows {
    pub start: Row,
    pub slices: usize,
    /// In each slice.
    pub rows: usize,
    pub has_row_before: bool,
    pub has_row_after: bool,
    pub has_slice_before: bool,
}

/// The vector at `at`, with zeros where that lies outside the field.
#[inline(always)]
fn get<S: Simd>(simd: S, field: &[f32], at: usize) -> S::f32s {
    if at < field.len() && S::f32s::LEN <= field.len() - at {
        // SAFETY: the whole vector lies in the field.
        return unsafe { rows::get(simd, field.as_ptr(), at) };
    }
    // SAFETY: no vector is longer than a line.
    if field.is_empty() { S::f32s::splat(simd, 0.0) } else { unsafe { rows::get(simd, gather(field, at).as_ptr(), 0) } }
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

/// For each lane, its column, and its index among the rows that belong to its slice. Both are small enough
/// to be exact.
struct Position<S: Simd> {
    column: S::f32s,
    in_slice: S::f32s,
    columns: usize,
    slice: usize,
    /// The indices within a slice that have a row after them, and those that have none before.
    with_row_after: f32,
    without_row_before: f32,
    /// How far the start of `py` lies before the first row.
    py_lead: usize,
    /// What one vector further adds to each, short of a wrap.
    strides: [f32; 2],
}

impl<S: Simd> Position<S> {
    #[inline(always)]
    fn first(simd: S, run: &PackedRows) -> Self {
        let (columns, slice) = (run.start.len, run.start.len * run.rows);
        Self {
            column: S::f32s::from_fn(simd, |lane| (lane % columns) as f32),
            in_slice: S::f32s::from_fn(simd, |lane| (lane % slice) as f32),
            columns,
            slice,
            with_row_after: (if run.has_row_after { slice } else { slice - columns }) as f32,
            without_row_before: (if run.has_row_before { 0 } else { columns }) as f32,
            py_lead: run.py_lead(),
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
        let has_next_row = self.in_slice.simd_lt(self.with_row_after);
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
            py = get(simd, p.y, self.py_lead + at);
            let above = get(simd, p.y, (self.py_lead + at).wrapping_sub(self.columns));
            y = self.in_slice.simd_lt(self.without_row_before).select(zero, above);
        }
        (Xyz { x: get(simd, p.x, at), y: py, z: get(simd, p.z, at) }, Xyz { x, y, z: get(simd, pz_before, at) })
    }
}

/// # Safety
///
/// For each method, the pointers of `start` must be valid for all the rows and their
/// neighbours, and no other thread may be in conflict with them.
impl PackedRows {
    pub fn len(&self) -> usize {
        self.slices * self.rows * self.start.len
    }

    fn py_lead(&self) -> usize {
        usize::from(self.has_row_before) * self.start.len
    }

    unsafe fn field<'a>(&self, start: *const f32) -> &'a [f32] {
        // SAFETY: see above.
        unsafe { slice::from_raw_parts(start, self.len()) }
    }

    /// A field with the row after these, and the same rows of the next slices.
    unsafe fn with_neighbours<'a>(&self, start: *const f32) -> (&'a [f32], &'a [f32]) {
        let len = self.len() + usize::from(self.has_row_after) * self.start.len;
        // SAFETY: see above.
        unsafe { (slice::from_raw_parts(start, len), self.field(start.offset(self.start.to_next_z))) }
    }

    unsafe fn field_mut<'a>(&self, start: *mut f32, is_used: bool) -> &'a mut [f32] {
        // SAFETY: see above.
        if is_used { unsafe { slice::from_raw_parts_mut(start, self.len()) } } else { &mut [] }
    }

    /// `p`, whose `y` starts with the row before these, and `pz` of the slices before. What does not
    /// exist is empty, and so reads as zeros.
    unsafe fn dual_field<'a>(&self, constants: &Constants) -> (Xyz<&'a [f32]>, &'a [f32]) {
        let (Row { px, py, pz, pz_before, .. }, lead) = (self.start, self.py_lead());
        // SAFETY: see above.
        unsafe {
            let y = if constants.fields.has_y { slice::from_raw_parts(py.sub(lead), lead + self.len()) } else { &[] };
            (
                Xyz { x: self.field(px), y, z: self.field(pz) },
                if self.has_slice_before { self.field(pz_before) } else { &[] },
            )
        }
    }

    /// One iteration, in place.
    #[inline(never)]
    pub unsafe fn iterate<S: Simd, const HAS_Y: bool>(&self, simd: S, constants: &Constants, step_sizes: StepSizes) {
        simd.vectorize(
            #[inline(always)]
            || {
                let iteration = Iteration::<S, HAS_Y, ANY>::new(simd, &constants.pointwise, step_sizes);
                // SAFETY: see above.
                unsafe {
                    self.dual_pass(simd, &iteration);
                    self.primal_pass(simd, &iteration, constants);
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn dual_pass<S: Simd, const HAS_Y: bool>(&self, simd: S, iteration: &Iteration<S, HAS_Y, ANY>) {
        let Row { ahead, px, py, pz, .. } = self.start;
        // SAFETY: see above. The fields that are written are distinct.
        let ((ahead, next_slices), px, py, pz) = unsafe {
            (self.with_neighbours(ahead), self.field_mut(px, true), self.field_mut(py, HAS_Y), self.field_mut(pz, true))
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
        constants: &Constants,
    ) {
        let Row { f, u, ahead, .. } = self.start;
        // SAFETY: see above. `ahead` is `u` only where it is not used.
        let (f, (p, pz_before), u, ahead) = unsafe {
            (
                self.field(f),
                self.dual_field(constants),
                self.field_mut(u, true),
                self.field_mut(ahead, constants.fields.extrapolates),
            )
        };
        let mut position = Position::first(simd, self);
        for at in (0..self.len()).step_by(S::f32s::LEN) {
            let (old, (p, before)) = (get(simd, u, at), position.with_before(simd, p, pz_before, at));
            let moved = iteration.descend(old, get(simd, f, at), p, before);
            set::<S>(u, at, moved);
            if constants.fields.extrapolates {
                set::<S>(ahead, at, iteration.extrapolate(moved, old));
            }
            position.advance();
        }
    }

    /// Twice the duality gap of these columns, and their squared change.
    #[inline(always)]
    pub unsafe fn certify<S: Simd>(&self, simd: S, constants: &Constants, columns: &Range<usize>) -> Sums {
        // SAFETY: see above.
        let (f, (u, next_slices), (p, pz_before)) =
            unsafe { (self.field(self.start.f), self.with_neighbours(self.start.u), self.dual_field(constants)) };
        let certifier = Certifier::<S, ANY>::new(simd, &constants.pointwise);
        let (mut position, mut sums, zero) = (Position::first(simd, self), Sums::default(), S::f32s::splat(simd, 0.0));
        for at in (0..self.len()).step_by(S::f32s::LEN) {
            let ((u, next), (p, before)) =
                (position.with_next(simd, u, next_slices, at), position.with_before(simd, p, pz_before, at));
            let [fit, change] = certifier.fit(u, get(simd, f, at), p, before);
            let gap = certifier.alignment(u, next, p).mul_add(2.0, fit);
            let in_columns =
                position.column.simd_ge(columns.start as f32) & position.column.simd_lt(columns.end as f32);
            let wanted = in_columns & rows::lanes_before(simd, at, self.len());
            sums.twice_gap += f64::from(wanted.select(gap, zero).reduce_sum());
            sums.squared_change += f64::from(wanted.select(change, zero).reduce_sum());
            position.advance();
        }
        sums
    }
}
