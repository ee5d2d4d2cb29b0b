//! Runs a [`Step`] as a wavefront of [boxes](super::tiling).
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{collections::BTreeMap, ops::Range, ptr, sync::Mutex};

use fearless_simd::{Level, Simd, dispatch};

use super::{
    arithmetic::{self, ANY, PLAIN, WEIGHTED},
    load_emit::{self, Place},
    packed::Slices,
    processor,
    rows::{self, LINE, Row},
    tiling::{SkewedBox, Tiling, is_packed},
    wavefront,
};
use crate::{
    error::lock,
    kernel::{Carry, Layout, SWEEP_BUFFERS, Step, Window, voxels},
};

/// Below this many voxel-iterations, waking the pool costs more than it saves.
const PARALLEL_FROM: usize = 1 << 18;

pub(super) fn run(step: &Step, buffers: Vec<&mut [u8]>, pool: Option<&rayon::ThreadPool>) {
    let mut buffers: Vec<&mut [f32]> = buffers.into_iter().map(bytemuck::cast_slice_mut).collect();
    let windows: Vec<Window> = step.levels.clone().map(|level| step.window(level)).collect();
    let threads = pool.map_or(1, rayon::ThreadPool::current_num_threads);
    let tiling = Tiling::new(step, &windows, threads, *processor::WORKING_SET_BYTES);
    let zeros = vec![0.0; step.layout.pitch];
    let sweep = Sweep::new(step, &mut buffers, &zeros);

    let level = Level::new();
    let sums = Mutex::new(BTreeMap::new());
    let parallel = windows.iter().map(voxels).sum::<usize>() >= PARALLEL_FROM;
    wavefront::run(tiling.counts(), pool.filter(|_| parallel), &|task| {
        let skewed = tiling.skewed_box(task);
        let sum = processor::flushing_denormals(|| {
            // SAFETY: the wavefront runs this box after all that it depends on, and beside only such
            // boxes as share no written value with it (see `tiling`).
            dispatch!(level, simd => unsafe { sweep.run_box(simd, &skewed, &windows) })
        });
        if sum != [0.0; 2] {
            lock(&sums).insert(task, sum);
        }
    });

    if step.levels.contains(&step.emit_level()) && step.finishes() {
        let [start, end, _] = step.outbox_marks();
        let pairs = &mut buffers[SWEEP_BUFFERS - 1][start..end];
        pairs.fill(0.0);
        for (index, total) in pairs.iter_mut().take(2).enumerate() {
            *total = lock(&sums).values().map(|sum| sum[index]).sum::<f64>() as f32;
        }
    }
}

/// A step and its buffers, checked to be large enough.
struct Sweep<'a> {
    step: &'a Step,
    /// Packed rows and slices have no gaps, even in a tile that is smaller than the ring's.
    layout: Layout,
    fields: [*mut f32; 6],
    /// The inbox and the outbox, each at the start of its window.
    places: [Place; 2],
    /// Stands for the dual field before the first row or slice.
    zeros: &'a [f32],
    mode: u8,
}

// SAFETY: the pointers are only used by `run_box`, whose callers rule out conflicting accesses.
unsafe impl Sync for Sweep<'_> {}

impl<'a> Sweep<'a> {
    fn new(step: &'a Step, buffers: &mut [&mut [f32]], zeros: &'a [f32]) -> Self {
        let (mut layout, model, [_, rows, columns]) = (step.layout, &step.model, step.size);
        if is_packed(step) {
            (layout.pitch, layout.slice) = (columns, rows * columns);
        } else {
            assert!(layout.pitch >= columns.next_multiple_of(LINE) && layout.slice >= layout.pitch * rows);
        }
        assert!(layout.ring_slices >= step.size[0].min(step.front.len() + step.emit_level() + 1));
        assert!(model.has_y || step.size[1] == 1);
        for (field, is_used) in buffers.iter().zip([true, true, model.extrapolates, true, true, model.has_y]) {
            assert!(!is_used || field.len() >= layout.ring_slices * layout.slice);
        }
        let ([restored, inbox_end], [_, saved, outbox_end]) = (step.inbox_marks(), step.outbox_marks());
        assert!(!step.levels.contains(&0) || buffers[6].len() >= inbox_end);
        assert!(!step.levels.contains(&step.emit_level()) || buffers[7].len() >= outbox_end);
        assert!(!step.levels.contains(&0) || step.window(0)[1..] == [0..rows, 0..columns]);
        let mut place = |buffer: usize, level: usize, carry: Carry, fields_start: usize| Place {
            mailbox: buffers[buffer].as_mut_ptr(),
            index: 0,
            voxels: voxels(&step.window(level)),
            carry,
            fields_start,
        };
        let places = [place(6, 0, step.restores, restored), place(7, step.emit_level(), step.saves, saved)];
        let [f, u, ahead, px, pz, py] = std::array::from_fn(|index| buffers[index].as_mut_ptr());
        let fields = [f, u, if model.extrapolates { ahead } else { u }, px, pz, py];
        Self { step, layout, places, fields, zeros, mode: arithmetic::mode(model) }
    }

    /// Returns the box's share of the certificate's sums.
    ///
    /// # Safety
    ///
    /// No other thread may write what the box touches, or touch what it writes.
    #[inline(always)]
    unsafe fn run_box<S: Simd>(&self, simd: S, skewed: &SkewedBox, windows: &[Window]) -> [f64; 2] {
        let unskew = |range: &Range<usize>, shift: usize, scale: usize, within: &Range<usize>| {
            let place = |at: usize| (at.saturating_sub(shift) * scale).clamp(within.start, within.end);
            place(range.start)..place(range.end)
        };
        let mut sums = [0.0; 2];
        if is_packed(self.step) {
            for shift in skewed.levels.clone() {
                let (level, window) = (self.step.levels.start + shift, &windows[shift]);
                // SAFETY: the slices lie in the level's window, and the caller rules out races.
                unsafe {
                    self.run_packed(simd, level, window, unskew(&skewed.slices, level, 1, &window[0]), &mut sums)
                };
            }
            return sums;
        }
        for front in skewed.slices.clone() {
            for shift in skewed.levels.clone() {
                let (level, window) = (self.step.levels.start + shift, &windows[shift]);
                let z = front.wrapping_sub(level);
                let rows = unskew(&skewed.rows, shift, 1, &window[1]);
                let columns = unskew(&skewed.lines, shift, LINE, &window[2]);
                if window[0].contains(&z) && !rows.is_empty() && !columns.is_empty() {
                    // SAFETY: the rows lie in the level's window, and the caller rules out races.
                    unsafe { self.run_rows(simd, level, window, (z, rows, columns), &mut sums) };
                }
            }
        }
        sums
    }

    /// # Safety
    ///
    /// As for `run_box`, and the voxels must lie in `window`, which must be that of `level`.
    #[inline(always)]
    unsafe fn run_rows<S: Simd>(
        &self,
        simd: S,
        level: usize,
        window: &Window,
        (z, ys, xs): (usize, Range<usize>, Range<usize>),
        sums: &mut [f64; 2],
    ) {
        let model = &self.step.model;
        let (first, pitch) = (self.first_row(z), self.layout.pitch);
        let row = |y: usize| {
            let row = first.moved_by(y * pitch);
            Row {
                to_next_y: if y + 1 < self.step.size[1] { pitch as isize } else { 0 },
                py_before: if y > 0 { row.py.wrapping_sub(pitch) } else { self.zeros.as_ptr() },
                pz_before: if z > 0 { row.pz_before } else { self.zeros.as_ptr() },
                ..row
            }
        };
        let packed = |y: usize| index_in(window, [z, y, xs.start]);
        let rates = self.step.rates(level);

        // SAFETY: `new` checked that the fields hold every row of the tile, padded to whole
        // lines, and that the inbox and outbox hold their windows.
        unsafe {
            if level == 0 {
                for y in ys {
                    load_emit::load(
                        &row(y),
                        xs.clone(),
                        xs.end.next_multiple_of(LINE),
                        model,
                        Place { index: packed(y), ..self.places[0] },
                    );
                }
            } else if level == self.step.emit_level() {
                for y in ys {
                    load_emit::emit(&row(y), xs.clone(), model, Place { index: packed(y), ..self.places[1] });
                    if self.step.finishes() {
                        let [gap, change] = rows::certify(simd, &row(y), xs.clone(), model);
                        sums[0] += f64::from(gap);
                        sums[1] += f64::from(change);
                    }
                }
            } else {
                let ys = ys.map(row);
                macro_rules! in_mode {
                    ($has_y:literal, $extrapolates:literal) => {
                        match self.mode {
                            PLAIN => rows::iterate::<S, $has_y, $extrapolates, PLAIN>,
                            WEIGHTED => rows::iterate::<S, $has_y, $extrapolates, WEIGHTED>,
                            _ => rows::iterate::<S, $has_y, $extrapolates, ANY>,
                        }
                    };
                }
                let iterate = match (model.has_y, model.extrapolates) {
                    (true, true) => in_mode!(true, true),
                    (true, false) => in_mode!(true, false),
                    (false, true) => in_mode!(false, true),
                    (false, false) => in_mode!(false, false),
                };
                iterate(simd, ys, xs, model, rates);
            }
        }
    }

    /// As `run_rows`, for whole slices of packed rows.
    #[inline(always)]
    unsafe fn run_packed<S: Simd>(
        &self,
        simd: S,
        level: usize,
        window: &Window,
        mut zs: Range<usize>,
        sums: &mut [f64; 2],
    ) {
        let (model, [depth, rows, columns], ring_slices) = (&self.step.model, self.step.size, self.layout.ring_slices);
        while !zs.is_empty() {
            // At either end of the ring or of the tile, a slice has other neighbours than the next one has.
            let (z, slot) = (zs.start, zs.start % ring_slices);
            let alike = if slot == 0 { 1 } else { (ring_slices - slot - 1).min(depth - z - 1).max(1) };
            let slices = Slices { start: self.first_row(z), count: alike.min(zs.len()), rows };
            let (len, index) = (slices.count * rows * columns, index_in(window, [z, window[1].start, window[2].start]));
            zs.start += slices.count;
            // SAFETY: `new` checked that the fields hold every slice of the tile, and that the inbox
            // and outbox hold their windows. What is loaded is whole slices.
            unsafe {
                if level == 0 {
                    load_emit::load(&slices.start, 0..len, len, model, Place { index, ..self.places[0] });
                } else if level < self.step.emit_level() {
                    let iterate = if model.has_y { Slices::iterate::<S, true> } else { Slices::iterate::<S, false> };
                    iterate(&slices, simd, model, self.step.rates(level));
                } else {
                    self.emit_packed(&slices, window, index);
                    if self.step.finishes() {
                        let [gap, change] = slices.certify(simd, model, window);
                        *sums = [sums[0] + gap, sums[1] + change];
                    }
                }
            }
        }
    }

    /// As `run_rows`. The slices' part of the window goes to the outbox from `index` on.
    unsafe fn emit_packed(&self, slices: &Slices, [_, ys, xs]: &Window, index: usize) {
        let (pitch, slice) = (self.layout.pitch, self.layout.slice);
        let emit = |start: usize, len: usize, index: usize| {
            // SAFETY: see `run_packed`.
            unsafe {
                load_emit::emit(&slices.start, start..start + len, &self.step.model, Place { index, ..self.places[1] })
            };
        };
        if ys.len() * xs.len() == slice {
            return emit(0, slices.count * slice, index);
        }
        let starts = (0..slices.count).flat_map(|z| ys.clone().map(move |y| z * slice + y * pitch + xs.start));
        starts.enumerate().for_each(|(row, start)| emit(start, xs.len(), index + row * xs.len()));
    }

    /// It has no neighbours along y, and before the first slice its `pz_before` is null.
    #[inline(always)]
    fn first_row(&self, z: usize) -> Row {
        let slice_start = |z: usize| z % self.layout.ring_slices * self.layout.slice;
        let here = slice_start(z);
        let above = if z + 1 < self.step.size[0] { slice_start(z + 1) } else { here };
        // An image's `py` is a stub, so its addresses are formed with wrapping and never used.
        let [f, u, ahead, px, pz, py] = self.fields.map(|field| field.wrapping_add(here));
        Row {
            f,
            u,
            ahead,
            px,
            pz,
            py,
            to_next_y: 0,
            to_next_z: above as isize - here as isize,
            py_before: ptr::null(),
            pz_before: if z > 0 { self.fields[4].wrapping_add(slice_start(z - 1)) } else { ptr::null() },
            len: self.step.size[2],
        }
    }
}

/// Where a voxel lies among those of a window.
fn index_in(window: &Window, [z, y, x]: [usize; 3]) -> usize {
    ((z - window[0].start) * window[1].len() + y - window[1].start) * window[2].len() + x - window[2].start
}
