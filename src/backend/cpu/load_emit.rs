//! Moves pieces of rows from the inbox into the ring, and from the ring into the outbox.
//!
//! # Safety
//!
//! As in [`rows`](super::rows), and the mailbox must hold the [`Place`]'s window.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{ops::Range, slice};

use super::rows::{LINE, Row};
use crate::kernel::{Carry, Model, Wire};

/// Where a piece of a row lies in a mailbox.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub mailbox: *mut f32,
    /// The piece's first voxel within the packed window, and the voxels in that.
    pub index: usize,
    pub voxels: usize,
    pub carry: Carry,
    /// Words before the carried fields.
    pub fields_start: usize,
}

impl Place {
    /// Each carried field's row in the ring, and the piece's place in the mailbox.
    #[inline(always)]
    fn carried(self, row: &Row, model: &Model) -> impl Iterator<Item = (*mut f32, *mut f32)> {
        let fields = if model.has_y {
            [row.px, row.pz, row.py, row.u, row.ahead]
        } else {
            [row.px, row.pz, row.u, row.ahead, row.py]
        };
        let packed =
            (0..model.carried(self.carry)).map(move |field| self.fields_start + field * self.voxels + self.index);
        fields.into_iter().zip(packed.map(move |at| self.mailbox.wrapping_add(at)))
    }

    /// The word that holds the piece's first sample.
    pub fn address(self, wire: Wire) -> *const f32 {
        self.mailbox.wrapping_add(self.index * wire.bits() / 32)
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
pub(super) unsafe fn load_samples(row: &Row, columns: Range<usize>, padded_end: usize, model: &Model, place: Place) {
    let (count, scale) = (columns.len(), model.scale_in);
    // SAFETY: see the module's documentation.
    unsafe {
        let f = slice::from_raw_parts_mut(row.f.add(columns.start), padded_end - columns.start);
        match model.wires[0] {
            Wire::F32 => convert(place.samples::<f32>(count), f, |value| value * scale),
            Wire::U8 => convert(place.samples::<u8>(count), f, |value| f32::from(value) * scale),
            Wire::I8 => convert(place.samples::<i8>(count), f, |value| f32::from(value) * scale),
            Wire::U16 => convert(place.samples::<u16>(count), f, |value| f32::from(value) * scale),
            Wire::I16 => convert(place.samples::<i16>(count), f, |value| f32::from(value) * scale),
        }
        f[count..].fill(0.0);
    }
}

/// As [`load_samples`], for every field.
#[inline(always)]
pub(super) unsafe fn load(row: &Row, columns: Range<usize>, padded_end: usize, model: &Model, place: Place) {
    let (count, padded) = (columns.len(), padded_end - columns.start);
    // SAFETY: see the module's documentation.
    unsafe {
        load_samples(row, columns.clone(), padded_end, model, place);
        let piece = |field: *mut f32| slice::from_raw_parts_mut(field.add(columns.start), padded);
        let f = piece(row.f);
        for (field, packed) in place.carried(row, model) {
            let (voxels, padding) = piece(field).split_at_mut(count);
            voxels.copy_from_slice(slice::from_raw_parts(packed, count));
            padding.fill(0.0);
        }
        let (lower, upper, masked) = (model.lower, model.upper, model.masked);
        let start = |f: f32| {
            let raised = if f < lower { lower } else { f };
            if raised > upper && !(masked && f == Model::OUTSIDE) { upper } else { raised }
        };
        let (mut done, is_bounded) = (0, [-lower, upper] != [Model::UNBOUNDED; 2]);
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
                if model.has_y {
                    store(row.py, [0.0; LINE]);
                }
                done += LINE;
            }
            let dual = [row.px, row.pz, row.py].into_iter().take(model.carried(Carry::Dual));
            dual.filter(|_| done < padded).for_each(|field| piece(field)[done..].fill(0.0));
        }
        if place.carry != Carry::State {
            convert(&f[done..], &mut piece(row.u)[done..], start);
            if model.extrapolates {
                convert(&f[done..], &mut piece(row.ahead)[done..], start);
            }
        }
    }
}

#[inline(always)]
pub(super) unsafe fn emit(row: &Row, columns: Range<usize>, model: &Model, place: Place) {
    let (count, scale, wire) = (columns.len(), model.scale_out, model.wires[1]);
    // SAFETY: see the module's documentation.
    unsafe {
        let piece = |field: *mut f32| slice::from_raw_parts(field.add(columns.start), count);
        for (field, packed) in place.carried(row, model) {
            slice::from_raw_parts_mut(packed, count).copy_from_slice(piece(field));
        }
        let least = wire.min() as f32;
        // Adding 1.5 × 2²³ leaves the rounded integer in the low bits. Unlike a cast, it vectorises.
        let rounded = |value: f32, range: f32| ((value * scale).max(least).min(least + range) + 12_582_912.0).to_bits();
        match wire.bits() {
            _ if place.carry == Carry::State => {}
            8 => convert(piece(row.u), place.samples(count), |value| rounded(value, 255.0) as u8),
            16 => convert(piece(row.u), place.samples(count), |value| rounded(value, 65535.0) as u16),
            _ => convert(piece(row.u), place.samples(count), |value| value * scale),
        }
    }
}
