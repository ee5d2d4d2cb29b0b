//! Moves pieces of rows from the inbox into the ring, and from the ring into the outbox.
//!
//! # Safety
//!
//! As in [`rows`](super::rows), and the mailbox must hold the [`Place`]'s window.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{ops::Range, slice};

use super::{
    rows::{LINE, Row},
    tv::starting_value,
};
use crate::kernel::{BusType, Carry, Constants, Ring, Step, Window};

pub(super) fn ring_start(step: &Step, buffers: &[*mut f32], ring: Ring) -> *mut f32 {
    buffers[ring.buffer].wrapping_add(ring.position * step.layout.ring_slices * step.layout.slice)
}

/// Where a voxel lies among those of a window.
#[inline(always)]
pub(super) fn index_in(window: &Window, [z, y, x]: [usize; 3]) -> usize {
    ((z - window[0].start) * window[1].len() + y - window[1].start) * window[2].len() + x - window[2].start
}

/// Where a piece of a row lies in a mailbox.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub mailbox: *mut f32,
    /// The piece's first voxel within the packed window, and the voxels in that.
    pub index: usize,
    pub voxels: usize,
    pub carry: Carry,
    /// Where the ring of each carried field starts, and that of `f`, from which a row's place in them is told.
    pub rings: &'a [*mut f32],
    pub f_ring: *mut f32,
    /// Words before the carried fields.
    pub fields_start: usize,
}

impl Place<'_> {
    /// Each carried field's row in the ring, and the piece's place in the mailbox.
    #[inline(always)]
    fn carried(self, row: &Row) -> impl Iterator<Item = (*mut f32, *mut f32)> {
        let in_ring = (row.f.addr() - self.f_ring.addr()) / size_of::<f32>();
        let in_mailbox = move |field: usize| self.fields_start + field * self.voxels + self.index;
        (0..)
            .zip(self.rings)
            .map(move |(field, ring)| (ring.wrapping_add(in_ring), self.mailbox.wrapping_add(in_mailbox(field))))
    }

    /// The word that holds the piece's first sample.
    pub fn address(self, bus_type: BusType) -> *const f32 {
        self.mailbox.wrapping_add(self.index * bus_type.bits() / 32)
    }

    #[inline(always)]
    unsafe fn samples<'a, T>(self, count: usize) -> &'a mut [T] {
        // SAFETY: see the module's documentation.
        unsafe { slice::from_raw_parts_mut(self.mailbox.cast::<T>().add(self.index), count) }
    }
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], each: impl Fn(A) -> B) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = each(from));
}

/// Loads only `f`. The row's padding, up to column `padded_end`, is set to zero.
#[inline(always)]
pub(super) unsafe fn load_samples(
    row: &Row,
    columns: Range<usize>,
    padded_end: usize,
    constants: &Constants,
    place: Place<'_>,
) {
    let (count, scale) = (columns.len(), constants.scales.input);
    // SAFETY: see the module's documentation.
    unsafe {
        let f = slice::from_raw_parts_mut(row.f.add(columns.start), padded_end - columns.start);
        match constants.bus_types.input {
            BusType::F32 => convert(place.samples::<f32>(count), f, |value| value * scale),
            BusType::U8 => convert(place.samples::<u8>(count), f, |value| f32::from(value) * scale),
            BusType::I8 => convert(place.samples::<i8>(count), f, |value| f32::from(value) * scale),
            BusType::U16 => convert(place.samples::<u16>(count), f, |value| f32::from(value) * scale),
            BusType::I16 => convert(place.samples::<i16>(count), f, |value| f32::from(value) * scale),
        }
        f[count..].fill(0.0);
    }
}

/// As [`load_samples`], for every field.
#[inline(always)]
pub(super) unsafe fn load(
    row: &Row,
    columns: Range<usize>,
    padded_end: usize,
    constants: &Constants,
    place: Place<'_>,
) {
    let (count, padded) = (columns.len(), padded_end - columns.start);
    // SAFETY: see the module's documentation.
    unsafe {
        load_samples(row, columns.clone(), padded_end, constants, place);
        let piece = |field: *mut f32| slice::from_raw_parts_mut(field.add(columns.start), padded);
        let f = piece(row.f);
        for (field, packed) in place.carried(row) {
            let (voxels, padding) = piece(field).split_at_mut(count);
            voxels.copy_from_slice(slice::from_raw_parts(packed, count));
            padding.fill(0.0);
        }
        let pointwise = constants.pointwise;
        let start = |f: f32| starting_value(&pointwise, f);
        let (mut done, is_bounded) = (0, pointwise.is_bounded());
        if place.carry == Carry::Nothing {
            // Most of these stores miss the cache. A line of each field in turn lets the misses overlap.
            for line in f.as_chunks::<LINE>().0 {
                let store = |field: *mut f32, values: [f32; LINE]| {
                    field.add(columns.start + done).cast::<[f32; LINE]>().write(values)
                };
                let mut u = [0.0; LINE];
                if is_bounded {
                    convert(line, &mut u, start)
                } else {
                    u = *line
                }
                store(row.u, u);
                store(row.ahead, u);
                store(row.px, [0.0; LINE]);
                store(row.pz, [0.0; LINE]);
                if constants.fields.has_y {
                    store(row.py, [0.0; LINE]);
                }
                done += LINE;
            }
            let dual = [row.px, row.pz, row.py].into_iter().take(2 + usize::from(constants.fields.has_y));
            dual.filter(|_| done < padded).for_each(|field| piece(field)[done..].fill(0.0));
        }
        if place.carry != Carry::State {
            convert(&f[done..], &mut piece(row.u)[done..], start);
            if constants.fields.extrapolates {
                convert(&f[done..], &mut piece(row.ahead)[done..], start);
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn emit(row: &Row, columns: Range<usize>, constants: &Constants, place: Place<'_>) {
    let (count, scale, bus_type) = (columns.len(), constants.scales.output, constants.bus_types.output);
    // SAFETY: see the module's documentation.
    unsafe {
        let piece = |field: *mut f32| slice::from_raw_parts(field.add(columns.start), count);
        for (field, packed) in place.carried(row) {
            slice::from_raw_parts_mut(packed, count).copy_from_slice(piece(field));
        }
        let least = bus_type.min() as f32;
        // Adding 1.5 × 2²³ leaves the rounded integer in the low bits. Unlike a cast, it vectorises.
        let rounded = |value: f32, range: f32| ((value * scale).max(least).min(least + range) + 12_582_912.0).to_bits();
        match bus_type.bits() {
            _ if place.carry == Carry::State => {}
            8 => convert(piece(row.u), place.samples(count), |value| rounded(value, 255.0) as u8),
            16 => convert(piece(row.u), place.samples(count), |value| rounded(value, 65535.0) as u16),
            _ => convert(piece(row.u), place.samples(count), |value| value * scale),
        }
    }
}
