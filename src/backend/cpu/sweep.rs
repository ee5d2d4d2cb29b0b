//! Runs a [`Step`] as a wavefront of [boxes](super::tiling).
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{collections::BTreeMap, ops::Range, sync::Mutex};

use fearless_simd::{Level, Simd, dispatch};

use super::{
    mail::{self, Place},
    processor,
    rows::{self, ANY, LINE, PLAIN, Row, WEIGHTED},
    tiling::{SkewedBox, Tiling},
    wavefront,
};
use crate::{
    error::lock,
    kernel::{Carry, SWEEP_BUFFERS, Step, Window, voxels},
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
        let (layout, model) = (&step.layout, &step.model);
        assert!(layout.pitch >= step.size[2].next_multiple_of(LINE) && layout.slice >= layout.pitch * step.size[1]);
        assert!(layout.ring_slices >= step.size[0].min(step.front.len() + step.emit_level() + 1));
        assert!(model.has_y || step.size[1] == 1);
        for (field, is_used) in buffers.iter().zip([true, true, model.extrapolates, true, true, model.has_y]) {
            assert!(!is_used || field.len() >= layout.ring_slices * layout.slice);
        }
        let ([restored, inbox_end], [_, saved, outbox_end]) = (step.inbox_marks(), step.outbox_marks());
        assert!(!step.levels.contains(&0) || buffers[6].len() >= inbox_end);
        assert!(!step.levels.contains(&step.emit_level()) || buffers[7].len() >= outbox_end);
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
        Self { step, places, fields, zeros, mode: rows::mode(model) }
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
        let Step { layout, model, size, .. } = self.step;
        let slice_start = |z: usize| z % layout.ring_slices * layout.slice;
        let here = slice_start(z);
        let above = if z + 1 < size[0] { slice_start(z + 1) } else { here };
        let below = (z > 0).then(|| slice_start(z - 1));
        // An image's `py` is a stub, so its addresses are formed with wrapping and never used.
        let row = |y: usize| {
            let start = y * layout.pitch;
            let [f, u, ahead, px, pz, py] = self.fields.map(|field| field.wrapping_add(here + start));
            Row {
                f,
                u,
                ahead,
                px,
                pz,
                py,
                to_next_y: if y + 1 < size[1] { layout.pitch as isize } else { 0 },
                to_next_z: above as isize - here as isize,
                py_before: if y > 0 { py.wrapping_sub(layout.pitch) } else { self.zeros.as_ptr() },
                pz_before: below.map_or(self.zeros.as_ptr(), |below| self.fields[4].wrapping_add(below + start)),
                len: size[2],
            }
        };
        let packed = |y: usize| {
            ((z - window[0].start) * window[1].len() + y - window[1].start) * window[2].len() + xs.start
                - window[2].start
        };
        let rates = self.step.rates(level);

        // SAFETY: `new` checked that the fields hold every row of the tile, padded to whole
        // lines, and that the inbox and outbox hold their windows.
        unsafe {
            if level == 0 {
                for y in ys {
                    mail::load(&row(y), xs.clone(), model, Place { index: packed(y), ..self.places[0] });
                }
            } else if level == self.step.emit_level() {
                for y in ys {
                    mail::emit(&row(y), xs.clone(), model, Place { index: packed(y), ..self.places[1] });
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
}
