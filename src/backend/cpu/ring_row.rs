//! A row's place in any ring, and access to its vectors and their neighbours.
//!
//! # Safety
//!
//! As in [`rows`](super::rows): each ring must hold the row and its neighbours, padded to whole lines, `x` must be the
//! start of a vector within that, and no other thread may be in conflict.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use fearless_simd::prelude::*;

use super::{
    rows::{get, next_along_row, set, shift_in},
    xyz::Xyz,
};

/// Where the ring of one component of a field starts.
pub(super) type RingStart = *mut f32;

/// Places are in floats from the start of a ring. Across a face, a neighbouring row is the row itself.
#[derive(Clone, Copy)]
pub(super) struct RingRow<S: Simd, const HAS_Y: bool> {
    pub simd: S,
    pub here: usize,
    pub next_y: usize,
    pub next_z: usize,
    pub previous_y: usize,
    pub previous_z: usize,
    pub len: usize,
    /// A row that stands for the dual fields before a face.
    pub zeros: *const f32,
}

impl<S: Simd, const HAS_Y: bool> RingRow<S, HAS_Y> {
    #[inline(always)]
    pub fn splat(&self, value: f32) -> S::f32s {
        S::f32s::splat(self.simd, value)
    }

    #[inline(always)]
    pub unsafe fn get(&self, ring: RingStart, x: usize) -> S::f32s {
        // SAFETY: see the module's documentation.
        unsafe { get(self.simd, ring, self.here + x) }
    }

    #[inline(always)]
    pub unsafe fn set(&self, ring: RingStart, x: usize, value: S::f32s) {
        // SAFETY: see the module's documentation.
        unsafe { set::<S>(ring, self.here + x, value) }
    }

    /// An image's `y` is zero.
    #[inline(always)]
    pub unsafe fn vector(&self, rings: Xyz<RingStart>, x: usize) -> Xyz<S::f32s> {
        // SAFETY: see the module's documentation.
        unsafe {
            let y = if HAS_Y { self.get(rings.y, x) } else { self.splat(0.0) };
            Xyz { x: self.get(rings.x, x), y, z: self.get(rings.z, x) }
        }
    }

    #[inline(always)]
    pub unsafe fn set_vector(&self, rings: Xyz<RingStart>, x: usize, value: Xyz<S::f32s>) {
        // SAFETY: see the module's documentation.
        unsafe {
            self.set(rings.x, x, value.x);
            self.set(rings.z, x, value.z);
            if HAS_Y {
                self.set(rings.y, x, value.y);
            }
        }
    }

    /// The next neighbours of `here`, which is the ring's vector at `x`. Across a face they are `here` again.
    #[inline(always)]
    pub unsafe fn next(&self, ring: RingStart, here: S::f32s, x: usize) -> Xyz<S::f32s> {
        // SAFETY: see the module's documentation.
        unsafe {
            Xyz {
                x: next_along_row(self.simd, ring.add(self.here), here, x, self.len),
                y: if HAS_Y { get(self.simd, ring, self.next_y + x) } else { here },
                z: get(self.simd, ring, self.next_z + x),
            }
        }
    }

    /// The neighbours before the vector at `x`, along x. Across the face that is zero.
    #[inline(always)]
    unsafe fn left(&self, ring: RingStart, x: usize) -> S::f32s {
        // SAFETY: see the module's documentation.
        unsafe { if x == 0 { shift_in::<S>(self.splat(0.0), self.get(ring, 0)) } else { self.get(ring, x - 1) } }
    }

    /// The neighbours before the vectors at `x`, each in its own ring and along its own axis. Across a face they
    /// are zero.
    #[inline(always)]
    pub unsafe fn previous(&self, rings: Xyz<RingStart>, x: usize) -> Xyz<S::f32s> {
        let row =
            |ring: RingStart, start: usize| if start == self.here { self.zeros } else { ring.wrapping_add(start) };
        // SAFETY: see the module's documentation.
        unsafe {
            Xyz {
                x: self.left(rings.x, x),
                y: if HAS_Y { get(self.simd, row(rings.y, self.previous_y), x) } else { self.splat(0.0) },
                z: get(self.simd, row(rings.z, self.previous_z), x),
            }
        }
    }
}
