//! Runs a [`Step`] as a wavefront of [boxes](super::tiling).
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{collections::BTreeMap, ops::Range, ptr, sync::Mutex};

use fearless_simd::{Level, Simd, dispatch};
use rayon::prelude::*;

use super::{
    arithmetic::{self, ANY, PLAIN, WEIGHTED},
    load_emit::{self, Place},
    packed::PackedRows,
    processor,
    rows::{self, LINE, Row},
    strips::{self, Strip},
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
    let zeros = vec![0.0; step.layout.pitch];
    let sweep = Sweep::new(step, &mut buffers, &zeros);
    let windows = windows_of(step);
    let strips =
        strips::of(step, pool.map_or(1, rayon::ThreadPool::current_num_threads), *processor::WORKING_SET_BYTES);
    let pool = pool.filter(|_| windows.iter().map(voxels).sum::<usize>() >= PARALLEL_FROM);
    let sums = match strips {
        Some(strips) => sweep.run_strips(&strips, pool),
        None => sweep.run_wavefront(&windows, pool),
    };

    if step.levels.contains(&step.emit_level()) && step.finishes() {
        let [start, end, _] = step.outbox_marks();
        let pairs = &mut buffers[SWEEP_BUFFERS - 1][start..end];
        pairs.fill(0.0);
        for (index, total) in pairs.iter_mut().take(2).enumerate() {
            *total = sums.iter().map(|sum| sum[index]).sum::<f64>() as f32;
        }
    }
}

fn windows_of(step: &Step) -> Vec<Window> {
    step.levels.clone().map(|level| step.window(level)).collect()
}

/// A step and its buffers, checked to be large enough.
struct Sweep<'a> {
    step: &'a Step,
    /// Packed rows and slices have no gaps, even in a tile that is smaller than the ring's.
    layout: Layout,
    fields: [*mut f32; 6],
    /// The inbox and the outbox, each at the start of its window.
    places: [Place; 2],
    /// Those windows, and the row of them at which this sweep's rows start, if it is a strip.
    windows: [Window; 2],
    first_row: usize,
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
        let windows = [step.window(0), step.window(step.emit_level())];
        Self { step, layout, places, windows, first_row: 0, fields, zeros, mode: arithmetic::mode(model) }
    }

    /// Returns each box's share of the certificate's sums.
    fn run_wavefront(&self, windows: &[Window], pool: Option<&rayon::ThreadPool>) -> Vec<[f64; 2]> {
        let threads = pool.map_or(1, rayon::ThreadPool::current_num_threads);
        let tiling = Tiling::new(self.step, windows, threads, *processor::WORKING_SET_BYTES);
        let sums = Mutex::new(BTreeMap::new());
        wavefront::run(tiling.counts(), pool, &|task| {
            // SAFETY: the wavefront runs this box after all that it depends on, and beside only such
            // boxes as share no written value with it (see `tiling`).
            let sum = unsafe { self.run_box(&tiling.skewed_box(task), windows) };
            if sum != [0.0; 2] {
                lock(&sums).insert(task, sum);
            }
        });
        lock(&sums).values().copied().collect()
    }

    /// Returns each strip's share of the certificate's sums.
    fn run_strips(&self, strips: &[Strip], pool: Option<&rayon::ThreadPool>) -> Vec<[f64; 2]> {
        let run = |Strip { step, first_row, ring_start }: &Strip| {
            let fields = self.fields.map(|field| field.wrapping_add(*ring_start));
            let sweep = Sweep {
                step,
                layout: step.layout,
                fields,
                first_row: *first_row,
                windows: self.windows.clone(),
                ..*self
            };
            let levels = 0..step.levels.len();
            let whole =
                SkewedBox { levels, slices: step.front.clone(), rows: 0..usize::MAX, lines: 0..usize::MAX / LINE };
            // SAFETY: each strip has its own part of the fields, which hold them all, and of the outbox.
            unsafe { sweep.run_box(&whole, &windows_of(step)) }
        };
        match pool {
            Some(pool) => pool.install(|| strips.par_iter().map(run).collect()),
            None => strips.iter().map(run).collect(),
        }
    }

    /// Returns the box's share of the certificate's sums.
    ///
    /// # Safety
    ///
    /// No other thread may write what the box touches, or touch what it writes.
    unsafe fn run_box(&self, skewed: &SkewedBox, windows: &[Window]) -> [f64; 2] {
        processor::flushing_denormals(|| {
            // SAFETY: the caller rules out races.
            dispatch!(Level::new(), simd => unsafe { self.run_box_with(simd, skewed, windows) })
        })
    }

    #[inline(always)]
    unsafe fn run_box_with<S: Simd>(&self, simd: S, skewed: &SkewedBox, windows: &[Window]) -> [f64; 2] {
        let unskew = |range: &Range<usize>, shift: usize, scale: usize, within: &Range<usize>| {
            let place = |at: usize| (at.saturating_sub(shift) * scale).clamp(within.start, within.end);
            place(range.start)..place(range.end)
        };
        let mut sums = [0.0; 2];
        if is_packed(self.step) {
            for shift in skewed.levels.clone() {
                let (level, window) = (self.step.levels.start + shift, &windows[shift]);
                let (zs, ys) =
                    (unskew(&skewed.slices, level, 1, &window[0]), unskew(&skewed.rows, shift, 1, &window[1]));
                if !ys.is_empty() {
                    // SAFETY: the rows lie in the level's window, and the caller rules out races.
                    unsafe { self.run_packed(simd, level, zs, ys, &mut sums) };
                }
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
                    unsafe { self.run_rows(simd, level, (z, rows, columns), &mut sums) };
                }
            }
        }
        sums
    }

    /// # Safety
    ///
    /// As for `run_box`, and the voxels must lie in the window of `level`.
    #[inline(always)]
    unsafe fn run_rows<S: Simd>(
        &self,
        simd: S,
        level: usize,
        (z, ys, xs): (usize, Range<usize>, Range<usize>),
        sums: &mut [f64; 2],
    ) {
        let model = &self.step.model;
        let first = self.first_row(z);
        let row = |y: usize| {
            let row = self.row(first, y);
            Row {
                py_before: if y > 0 { row.py_before } else { self.zeros.as_ptr() },
                pz_before: if z > 0 { row.pz_before } else { self.zeros.as_ptr() },
                ..row
            }
        };
        let place = |end: usize, z: usize, y: usize| Place {
            index: index_in(&self.windows[end], [z, self.first_row + y, xs.start]),
            ..self.places[end]
        };
        // The usual problem starts from `u = f`, so its first iteration needs no other field loaded. What it then finds
        // in `p` outside its window is left from earlier work, and reaches only the halo.
        let opens = self.mode == PLAIN && self.step.restores == Carry::Nothing && !self.step.iterations.is_empty();
        // The variant of a function in `rows` for this problem.
        macro_rules! variant {
            ($function:ident $(, $constant:literal)*) => {
                match (model.has_y, self.mode) {
                    (true, PLAIN) => rows::$function::<S, true, $($constant,)* PLAIN>,
                    (true, WEIGHTED) => rows::$function::<S, true, $($constant,)* WEIGHTED>,
                    (true, _) => rows::$function::<S, true, $($constant,)* ANY>,
                    (false, PLAIN) => rows::$function::<S, false, $($constant,)* PLAIN>,
                    (false, WEIGHTED) => rows::$function::<S, false, $($constant,)* WEIGHTED>,
                    (false, _) => rows::$function::<S, false, $($constant,)* ANY>,
                }
            };
        }

        // SAFETY: `new` checked that the fields hold every row of the tile, padded to whole
        // lines, and that the inbox and outbox hold their windows.
        unsafe {
            if level == 0 {
                for y in ys {
                    let (row, padded_end, place) = (row(y), xs.end.next_multiple_of(LINE), place(0, z, y));
                    if opens {
                        load_emit::load_samples(&row, xs.clone(), padded_end, model, place);
                    } else {
                        load_emit::load(&row, xs.clone(), padded_end, model, place);
                    }
                }
            } else if level == self.step.emit_level() {
                // The slice that is loaded next, which a strip does straight after this.
                let coming = z + level + 1;
                for y in ys {
                    if self.step.finishes() {
                        let outgoing = place(1, z, y).address(model.wires[1]);
                        let incoming = if self.windows[0][0].contains(&coming) && level < Step::UNDIVIDED_LEVELS {
                            place(0, coming, y).address(model.wires[0])
                        } else {
                            outgoing
                        };
                        let [gap, change] = variant!(certify)(simd, &row(y), xs.clone(), model, [outgoing, incoming]);
                        sums[0] += f64::from(gap);
                        sums[1] += f64::from(change);
                    }
                    load_emit::emit(&row(y), xs.clone(), model, place(1, z, y));
                }
            } else {
                // Nothing reads what the very last iteration would extrapolate.
                let extrapolates = model.extrapolates && !(self.step.finishes() && level == self.step.iterations.len());
                let iterate = match (opens && level == 1, model.has_y, extrapolates) {
                    (true, true, true) => rows::iterate::<S, true, true, true, PLAIN>,
                    (true, true, false) => rows::iterate::<S, true, false, true, PLAIN>,
                    (true, false, true) => rows::iterate::<S, false, true, true, PLAIN>,
                    (true, false, false) => rows::iterate::<S, false, false, true, PLAIN>,
                    (false, _, true) => variant!(iterate, true, false),
                    (false, _, false) => variant!(iterate, false, false),
                };
                iterate(simd, ys.map(row), xs, model, self.step.rates(level));
            }
        }
    }

    /// As `run_rows`, for whole rows that are packed.
    #[inline(always)]
    unsafe fn run_packed<S: Simd>(
        &self,
        simd: S,
        level: usize,
        mut zs: Range<usize>,
        ys: Range<usize>,
        sums: &mut [f64; 2],
    ) {
        let (model, [depth, rows, columns], ring_slices) = (&self.step.model, self.step.size, self.layout.ring_slices);
        while !zs.is_empty() {
            // At either end of the ring or of the tile, a slice has other neighbours than the next one has.
            let (z, slot) = (zs.start, zs.start % ring_slices);
            let alike = if slot == 0 || ys.len() < rows { 1 } else { (ring_slices - slot - 1).min(depth - z - 1) };
            let run = PackedRows {
                start: self.row(self.first_row(z), ys.start),
                slices: alike.clamp(1, zs.len()),
                rows: ys.len(),
                has_row_before: ys.start > 0,
                has_row_after: ys.end < rows,
                has_slice_before: z > 0,
            };
            zs.start += run.slices;
            let place = |end: usize| {
                let window = &self.windows[end];
                Place { index: index_in(window, [z, ys.start, window[2].start]), ..self.places[end] }
            };
            // SAFETY: `new` checked that the fields hold every slice of the tile, that the inbox and
            // outbox hold their windows, and that what is loaded is whole slices.
            unsafe {
                if level == 0 {
                    load_emit::load(&run.start, 0..run.len(), run.len(), model, place(0));
                } else if level < self.step.emit_level() {
                    let iterate =
                        if model.has_y { PackedRows::iterate::<S, true> } else { PackedRows::iterate::<S, false> };
                    iterate(&run, simd, model, self.step.rates(level));
                } else {
                    let (xs, first) = (&self.windows[1][2], place(1));
                    // Whole rows are as unbroken in the outbox as they are here.
                    let (count, len) =
                        if xs.len() == columns { (1, run.len()) } else { (run.slices * run.rows, xs.len()) };
                    for row in 0..count {
                        let start = row * columns + xs.start;
                        load_emit::emit(
                            &run.start,
                            start..start + len,
                            model,
                            Place { index: first.index + row * len, ..first },
                        );
                    }
                    if self.step.finishes() {
                        let [gap, change] = run.certify(simd, model, xs);
                        *sums = [sums[0] + gap, sums[1] + change];
                    }
                }
            }
        }
    }

    /// Row `y` of the slice that starts with `first`. What lies before the tile must not be read.
    #[inline(always)]
    fn row(&self, first: Row, y: usize) -> Row {
        let (row, pitch) = (first.moved_by(y * self.layout.pitch), self.layout.pitch);
        Row {
            to_next_y: if y + 1 < self.step.size[1] { pitch as isize } else { 0 },
            py_before: row.py.wrapping_sub(pitch),
            ..row
        }
    }

    /// Its neighbours along y are for [`row`](Self::row) to fill in.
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
