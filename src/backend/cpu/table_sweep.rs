//! Runs the boxes of a step of TGV or of coupled channels. Loading and emitting follow the model's table of fields.
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{ops::Range, ptr, slice};

use fearless_simd::{Level, Simd, dispatch};

use super::{
    coupled::{self, Channel},
    load_emit::{index_in, ring_start},
    processor,
    ring_row::{RingRow, RingStart},
    rows::LINE,
    tgv_rows::{self, TgvRings},
    tiling::{Patch, SkewedBox},
    tv::{Sums, starting_value},
    xyz::Xyz,
};
use crate::kernel::{BusType, Carry, INBOX, InOut, OUTBOX, Regulariser, Ring, Step, Window, voxels};

enum Rings {
    Coupled(Vec<Channel>),
    Tgv(TgvRings),
}

pub(super) struct TableSweep<'a> {
    step: &'a Step,
    rings: Rings,
    /// Every ring, in the order of the table.
    table: Vec<(Ring, RingStart)>,
    /// The rings of `f`, `u` and `ahead`, for each channel.
    scalars: Vec<[RingStart; 3]>,
    mailboxes: InOut<*mut f32>,
    /// What is loaded and emitted, and the word at which the carried fields start in each mailbox.
    windows: InOut<Window>,
    fields_starts: InOut<usize>,
    zeros: &'a [f32],
}

// SAFETY: the pointers are only used by `run_box`, whose callers rule out conflicting accesses.
unsafe impl Sync for TableSweep<'_> {}

impl<'a> TableSweep<'a> {
    pub fn new(step: &'a Step, buffers: &[*mut f32], zeros: &'a [f32]) -> Self {
        let (fields, [_, rows, columns]) = (step.constants.fields, step.size);
        assert!(step.layout.pitch >= columns.next_multiple_of(LINE) && zeros.len() >= step.layout.pitch);
        assert!(step.constants.bus_types == InOut::both(BusType::F32) && (fields.has_y || rows == 1));
        let table: Vec<_> = fields.rings(false).map(|ring| (ring, ring_start(step, buffers, ring))).collect();
        // An image has no rings for y, and never uses their addresses.
        let ring = |name: &str, component: usize| {
            let mut rings = table.iter().filter(|(ring, _)| ring.field.name == name);
            rings.nth(component).map_or(ptr::null_mut(), |&(_, start)| start)
        };
        let ahead = if fields.extrapolates { "ahead" } else { "u" };
        let scalars: Vec<_> =
            (0..fields.channels).map(|channel| ["f", "u", ahead].map(|name| ring(name, channel))).collect();
        let rings = match fields.regulariser {
            Regulariser::Tv => {
                let p = |channel| Xyz { x: ring("px", channel), y: ring("py", channel), z: ring("pz", channel) };
                let channels = scalars.iter().enumerate();
                Rings::Coupled(channels.map(|(index, &[f, u, ahead])| Channel { f, u, ahead, p: p(index) }).collect())
            }
            Regulariser::Tgv => {
                let vector = |name| Xyz { x: ring(name, 0), y: ring(name, 2), z: ring(name, 1) };
                let ([f, u, ahead], [p, q_diagonal, v, v_ahead]) =
                    (scalars[0], ["p", "q_diagonal", "v", "v_ahead"].map(vector));
                let q_mixed = Xyz { x: ring("q_mixed", 1), y: ring("q_mixed", 2), z: ring("q_mixed", 0) };
                Rings::Tgv(TgvRings { f, u, ahead, p, q_diagonal, q_mixed, v, v_ahead })
            }
        };
        Self {
            step,
            rings,
            table,
            scalars,
            mailboxes: InOut { input: buffers[INBOX], output: buffers[OUTBOX] },
            windows: InOut { input: step.window(0), output: step.window(step.emit_level()) },
            fields_starts: InOut { input: step.inbox().fields_start, output: step.outbox().fields_start },
            zeros,
        }
    }

    /// Returns the box's share of the certificate's sums.
    ///
    /// # Safety
    ///
    /// The step must [fit](Step::fits) the buffers. No other thread may write what the box touches, or touch what it
    /// writes.
    pub unsafe fn run_box(&self, skewed: &SkewedBox, windows: &[Window]) -> Sums {
        let (mut sums, instructions) = (Sums::default(), Level::new());
        processor::flushing_denormals(|| {
            skewed.for_each_patch(self.step, windows, |level, patch| {
                // SAFETY: the patch lies in the level's window, and the caller answers for the rest.
                dispatch!(instructions, simd => unsafe {
                    match self.step.constants.fields.has_y {
                        true => self.run_patch::<_, true>(simd, level, patch, &mut sums),
                        false => self.run_patch::<_, false>(simd, level, patch, &mut sums),
                    }
                });
            });
        });
        sums
    }

    #[inline(always)]
    unsafe fn run_patch<S: Simd, const HAS_Y: bool>(&self, simd: S, level: usize, patch: Patch, sums: &mut Sums) {
        let ((z, ys, xs), Step { layout, size, constants, .. }) = (patch, self.step);
        let [below, slice, above] =
            [z.saturating_sub(1), z, (z + 1).min(size[0] - 1)].map(|z| z % layout.ring_slices * layout.slice);
        let (step_sizes, emits) = (self.step.step_sizes(level), level == self.step.emit_level());
        for y in ys {
            let row = &RingRow::<S, HAS_Y> {
                simd,
                here: slice + y * layout.pitch,
                next_y: slice + (y + 1).min(size[1] - 1) * layout.pitch,
                next_z: above + y * layout.pitch,
                previous_y: slice + y.saturating_sub(1) * layout.pitch,
                previous_z: below + y * layout.pitch,
                len: size[2],
                zeros: self.zeros.as_ptr(),
            };
            // SAFETY: as for `run_box`. `new` checked that rows are padded to whole lines.
            unsafe {
                if emits {
                    self.emit(row.here, [z, y], &xs);
                }
                match &self.rings {
                    _ if level == 0 => self.load(row.here, [z, y], &xs),
                    _ if emits && !self.step.finishes() => {}
                    Rings::Coupled(channels) if emits => sums.add(coupled::certify(row, channels, &xs, constants)),
                    Rings::Coupled(channels) => coupled::iterate(row, channels, &xs, constants, step_sizes),
                    Rings::Tgv(rings) if emits => sums.add(tgv_rows::certify(row, rings, &xs, constants)),
                    Rings::Tgv(rings) if self.step.settles(level) => tgv_rows::settle(row, rings, &xs, constants),
                    Rings::Tgv(rings) => {
                        let is_near_a_face = z + 2 >= size[0] || (HAS_Y && y + 2 >= size[1]);
                        let is_all_marked = is_near_a_face || constants.pointwise.is_masked();
                        let marked_from = if is_all_marked { 0 } else { size[2].saturating_sub(2) };
                        tgv_rows::iterate(row, rings, (&xs, marked_from), constants, step_sizes);
                    }
                }
            }
        }
    }

    /// Every field that is not restored starts at zero, but for `u` and `ahead`. So does the padding.
    unsafe fn load(&self, row: usize, [z, y]: [usize; 2], xs: &Range<usize>) {
        let (Step { constants, restores, .. }, window) = (self.step, &self.windows.input);
        let (first, plane, count) = (index_in(window, [z, y, xs.start]), voxels(window), xs.len());
        // SAFETY: as for `run_box`. No two of these slices overlap while they are in use.
        unsafe {
            let arrived = |word: usize| slice::from_raw_parts(self.mailboxes.input.add(word + first), count);
            let piece = |ring: RingStart, len: usize| slice::from_raw_parts_mut(ring.add(row + xs.start), len);
            let mut word = self.fields_starts.input;
            for &(ring, start) in &self.table {
                let padded = piece(start, xs.end.next_multiple_of(LINE) - xs.start);
                padded.fill(0.0);
                if ring.travels_with(*restores) {
                    padded[..count].copy_from_slice(arrived(word));
                    word += plane;
                }
            }
            for (channel, &[f, u, ahead]) in self.scalars.iter().enumerate() {
                let samples = arrived(channel * plane).iter().map(|sample| sample * constants.scales.input);
                piece(f, count).iter_mut().zip(samples.clone()).for_each(|(f, sample)| *f = sample);
                for ring in [u, ahead].into_iter().filter(|_| *restores != Carry::State) {
                    let starts = samples.clone().map(|sample| starting_value(&constants.pointwise, sample));
                    piece(ring, count).iter_mut().zip(starts).for_each(|(u, start)| *u = start);
                }
            }
        }
    }

    unsafe fn emit(&self, row: usize, [z, y]: [usize; 2], xs: &Range<usize>) {
        let (Step { constants, saves, .. }, window) = (self.step, &self.windows.output);
        let (first, plane) = (index_in(window, [z, y, xs.start]), voxels(window));
        // SAFETY: as for `run_box`.
        unsafe {
            let leaving = |word: usize| slice::from_raw_parts_mut(self.mailboxes.output.add(word + first), xs.len());
            let piece = |ring: RingStart| slice::from_raw_parts(ring.add(row + xs.start), xs.len());
            for (field, &(_, start)) in self.table.iter().filter(|(ring, _)| ring.travels_with(*saves)).enumerate() {
                leaving(self.fields_starts.output + field * plane).copy_from_slice(piece(start));
            }
            for (channel, &[_, u, _]) in self.scalars.iter().enumerate().filter(|_| self.step.finishes()) {
                let results = leaving(channel * plane).iter_mut().zip(piece(u));
                results.for_each(|(result, u)| *result = u * constants.scales.output);
            }
        }
    }
}
