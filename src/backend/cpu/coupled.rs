//! Total variation with one norm over several channels, on a piece of a row.
//!
//! # Safety
//!
//! As in [`ring_row`](super::ring_row).
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    ring_row::{RingRow, RingStart},
    rows::{vector_starts, within_columns},
    tv::{ANY, Certifier, Iteration, Sums},
    xyz::Xyz,
};
use crate::kernel::{Constants, MOST_COUPLED, StepSizes};

pub(super) struct Channel {
    pub f: RingStart,
    pub u: RingStart,
    /// It is `u` for a method that does not extrapolate.
    pub ahead: RingStart,
    pub p: Xyz<RingStart>,
}

#[inline(always)]
pub(super) unsafe fn iterate<S: Simd, const HAS_Y: bool>(
    row: &RingRow<S, HAS_Y>,
    channels: &[Channel],
    columns: &Range<usize>,
    constants: &Constants,
    step_sizes: StepSizes,
) {
    let iteration = Iteration::<S, HAS_Y, ANY>::new(row.simd, &constants.pointwise, step_sizes);
    let mut risen = [Xyz::all(row.splat(0.0)); MOST_COUPLED];
    // SAFETY: see the module's documentation.
    unsafe {
        for x in vector_starts::<S>(columns) {
            let mut squared = row.splat(0.0);
            for (channel, risen) in channels.iter().zip(&mut risen) {
                let here = row.get(channel.ahead, x);
                let (p, own) = iteration.ascend(row.vector(channel.p, x), here, row.next(channel.ahead, here, x));
                (*risen, squared) = (p, squared + own);
            }
            let shrink = iteration.shrink(squared);
            for (channel, &risen) in channels.iter().zip(&risen) {
                row.set_vector(channel.p, x, iteration.project(risen, shrink));
            }
        }
        for &Channel { f, u, ahead, p } in channels {
            for x in vector_starts::<S>(columns) {
                let old = row.get(u, x);
                let moved = iteration.descend(old, row.get(f, x), row.vector(p, x), row.previous(p, x));
                row.set(u, x, moved);
                if constants.fields.extrapolates {
                    row.set(ahead, x, iteration.extrapolate(moved, old));
                }
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn certify<S: Simd, const HAS_Y: bool>(
    row: &RingRow<S, HAS_Y>,
    channels: &[Channel],
    columns: &Range<usize>,
    constants: &Constants,
) -> Sums {
    let (certifier, zero) = (Certifier::<S, ANY>::new(row.simd, &constants.pointwise), row.splat(0.0));
    let (mut twice_gap, mut squared_change) = (zero, zero);
    for x in vector_starts::<S>(columns) {
        let (mut sizes, mut fit, mut change) = ([zero; 3], zero, zero);
        for channel in channels {
            // SAFETY: see the module's documentation.
            unsafe {
                let (u, p) = (row.get(channel.u, x), row.vector(channel.p, x));
                let own = certifier.slope_sizes(u, row.next(channel.u, u, x), p);
                sizes = [sizes[0] + own[0], sizes[1] + own[1], sizes[2] + own[2]];
                let own = certifier.fit(u, row.get(channel.f, x), p, row.previous(channel.p, x));
                (fit, change) = (fit + own[0], change + own[1]);
            }
        }
        twice_gap += within_columns(row.simd, certifier.alignment_of(sizes, channels.len()) * 2.0 + fit, x, columns);
        squared_change += within_columns(row.simd, change, x, columns);
    }
    Sums {
        twice_gap: twice_gap.reduce_sum().into(),
        squared_change: squared_change.reduce_sum().into(),
        ..Sums::default()
    }
}
