//! Runs a [`Step`] as a wavefront of [boxes](super::tiling).
#![expect(unsafe_code, reason = "threads share the ring, ordered by the wavefront")]

use std::{ops::Range, ptr};

use fearless_simd::{Level, Simd, dispatch};
use rayon::prelude::*;

use super::{
    load_emit::{self, Place, index_in, ring_start},
    packed::PackedRows,
    processor,
    rows::{self, LINE, Row},
    strips::{self, Strip},
    table_sweep::TableSweep,
    tiling::{Patch, SkewedBox, Tiling, is_packed, unskew},
    tv::{self, ANY, PLAIN, Sums, WEIGHTED},
};
use crate::kernel::{Carry, Gains, INBOX, InOut, Mailbox, OUTBOX, RingLayout, Step, Window, voxels};

/// Below this many voxel-iterations, waking the pool costs more than it saves.
const PARALLEL_FROM: usize = 1 << 18;

pub(super) fn run(step: &Step, buffers: Vec<&mut [u8]>, pool: Option<&rayon::ThreadPool>) {
    let mut buffers: Vec<&mut [f32]> = buffers.into_iter().map(bytemuck::cast_slice_mut).collect();
    let bytes: Vec<u64> = buffers.iter().map(|buffer| size_of_val(*buffer) as u64).collect();
    assert!(step.fits(&bytes) && !step.layout.is_blocked() && step.gains == Gains::NONE);
    let zeros = vec![0.0; step.layout.pitch];
    let starts: Vec<*mut f32> = buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()).collect();
    let (windows, threads) = (windows_of(step), pool.map_or(1, rayon::ThreadPool::current_num_threads));
    let pool = pool.filter(|_| windows.iter().map(voxels).sum::<usize>() >= PARALLEL_FROM);
    let tiling =
        || Tiling::new(step, &windows, if pool.is_some() { threads } else { 1 }, *processor::WORKING_SET_BYTES);
    let shares = if step.constants.fields.is_plain_tv() {
        let carried = InOut { input: step.restores, output: step.saves }.map(|carry| {
            let rings = step.constants.fields.rings(false).filter(|ring| ring.travels_with(carry));
            rings.map(|ring| ring_start(step, &starts, ring)).collect::<Vec<_>>()
        });
        let sweep = &Sweep::new(step, &starts, &carried, &zeros);
        match strips::of(step, threads, *processor::WORKING_SET_BYTES) {
            Some(strips) => sweep.run_strips(&strips, pool),
            // SAFETY: the tiling rules out races between boxes.
            None => tiling().run(pool, &|skewed| unsafe { sweep.run_box(skewed, &windows) }),
        }
    } else {
        let sweep = &TableSweep::new(step, &starts, &zeros);
        // SAFETY: the step fits the buffers, and the tiling rules out races between boxes.
        tiling().run(pool, &|skewed| unsafe { sweep.run_box(skewed, &windows) })
    };

    if step.levels.contains(&step.emit_level()) && step.finishes() {
        let (Mailbox { sums_start, fields_start, .. }, mut total) = (step.outbox(), Sums::default());
        shares.into_iter().for_each(|share| total.add(share));
        let groups = &mut buffers[OUTBOX][sums_start..fields_start];
        groups.fill(0.0);
        groups.iter_mut().zip(total.as_floats()).take(step.constants.fields.sums()).for_each(|(word, sum)| *word = sum);
    }
}

fn windows_of(step: &Step) -> Vec<Window> {
    step.levels.clone().map(|level| step.window(level)).collect()
}

/// A step of plain total variation and its buffers, checked to be large enough.
struct Sweep<'a> {
    step: &'a Step,
    /// Packed rows and slices have no gaps, even in a tile that is smaller than the ring's.
    layout: RingLayout,
    /// The first row of each ring.
    origin: Row,
    /// The inbox and the outbox, each at the start of its window.
    inbox: Place<'a>,
    outbox: Place<'a>,
    /// Those windows, and the row of them at which this sweep's rows start, if it is a strip.
    loaded: Window,
    emitted: Window,
    first_row: usize,
    /// Stands for the dual field before the first row or slice.
    zeros: &'a [f32],
    mode: u8,
}

// SAFETY: the pointers are only used by `run_box`, whose callers rule out conflicting accesses.
unsafe impl Sync for Sweep<'_> {}

impl<'a> Sweep<'a> {
    /// The step must [fit](Step::fits) the buffers. `carried` has the rings that it restores and saves.
    fn new(step: &'a Step, buffers: &[*mut f32], carried: &'a InOut<Vec<*mut f32>>, zeros: &'a [f32]) -> Self {
        let (mut layout, constants, [_, rows, columns]) = (step.layout, &step.constants, step.size);
        if is_packed(step) {
            (layout.pitch, layout.slice) = (columns, rows * columns);
        } else {
            assert!(layout.pitch >= columns.next_multiple_of(LINE) && layout.slice >= layout.pitch * rows);
        }
        assert!(constants.fields.has_y || rows == 1);
        let (loaded, emitted) = (step.window(0), step.window(step.emit_level()));
        assert!(!step.levels.contains(&0) || loaded[1..] == [0..rows, 0..columns]);

        let named = |name: &str| {
            let ring = constants.fields.rings(false).find(|ring| ring.field.name == name);
            ring.map(|ring| ring_start(step, buffers, ring))
        };
        let required = |name: &str| named(name).expect("the step is one of total variation");
        let origin = Row {
            f: required("f"),
            u: required("u"),
            ahead: named("ahead").unwrap_or_else(|| required("u")),
            px: required("px"),
            pz: required("pz"),
            // An image has none, so its addresses are formed with wrapping and never used.
            py: named("py").unwrap_or(ptr::null_mut()),
            to_next_y: 0,
            to_next_z: 0,
            py_before: ptr::null(),
            pz_before: ptr::null(),
            len: columns,
        };
        let place = |buffer: usize, window: &Window, carry: Carry, rings: &'a [*mut f32], mailbox: Mailbox| Place {
            mailbox: buffers[buffer],
            index: 0,
            voxels: voxels(window),
            carry,
            rings,
            f_ring: origin.f,
            fields_start: mailbox.fields_start,
        };
        Self {
            step,
            layout,
            origin,
            inbox: place(INBOX, &loaded, step.restores, &carried.input, step.inbox()),
            outbox: place(OUTBOX, &emitted, step.saves, &carried.output, step.outbox()),
            loaded,
            emitted,
            first_row: 0,
            zeros,
            mode: tv::mode(&constants.pointwise),
        }
    }

    /// Returns each strip's share of the certificate's sums.
    fn run_strips(&self, strips: &[Strip], pool: Option<&rayon::ThreadPool>) -> Vec<Sums> {
        let run = |Strip { step, first_row, ring_start }: &Strip| {
            let sweep = Sweep {
                step,
                layout: step.layout,
                origin: self.origin.moved_by(*ring_start),
                first_row: *first_row,
                loaded: self.loaded.clone(),
                emitted: self.emitted.clone(),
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
    unsafe fn run_box(&self, skewed: &SkewedBox, windows: &[Window]) -> Sums {
        processor::flushing_denormals(|| {
            // SAFETY: the caller rules out races.
            dispatch!(Level::new(), simd => unsafe { self.run_box_with(simd, skewed, windows) })
        })
    }

    #[inline(always)]
    unsafe fn run_box_with<S: Simd>(&self, simd: S, skewed: &SkewedBox, windows: &[Window]) -> Sums {
        let mut sums = Sums::default();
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
        skewed.for_each_patch(
            self.step,
            windows,
            #[inline(always)]
            // SAFETY: the rows lie in the level's window, and the caller rules out races.
            |level, patch| unsafe { self.run_rows(simd, level, patch, &mut sums) },
        );
        sums
    }

    /// # Safety
    ///
    /// As for `run_box`, and the voxels must lie in the window of `level`.
    #[inline(always)]
    unsafe fn run_rows<S: Simd>(&self, simd: S, level: usize, (z, ys, xs): Patch, sums: &mut Sums) {
        let constants = &self.step.constants;
        let first = self.first_row(z);
        let row = |y: usize| {
            let row = self.row(first, y);
            Row {
                py_before: if y > 0 { row.py_before } else { self.zeros.as_ptr() },
                pz_before: if z > 0 { row.pz_before } else { self.zeros.as_ptr() },
                ..row
            }
        };
        let in_inbox = |z: usize, y: usize| Place {
            index: index_in(&self.loaded, [z, self.first_row + y, xs.start]),
            ..self.inbox
        };
        let in_outbox =
            |y: usize| Place { index: index_in(&self.emitted, [z, self.first_row + y, xs.start]), ..self.outbox };
        // The usual problem starts from `u = f`, so its first iteration needs no other field loaded. What it then finds
        // in `p` outside its window is left from earlier work, and reaches only the halo.
        let opens = self.mode == PLAIN && self.step.restores == Carry::Nothing && !self.step.iterations.is_empty();
        // The variant of a function in `rows` for this problem.
        macro_rules! variant {
            ($function:ident $(, $constant:literal)*) => {
                match (constants.fields.has_y, self.mode) {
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
                    let (row, padded_end, place) = (row(y), xs.end.next_multiple_of(LINE), in_inbox(z, y));
                    if opens {
                        load_emit::load_samples(&row, xs.clone(), padded_end, constants, place);
                    } else {
                        load_emit::load(&row, xs.clone(), padded_end, constants, place);
                    }
                }
            } else if level == self.step.emit_level() {
                // The slice that is loaded next, which a strip does straight after this.
                let coming = z + level + 1;
                for y in ys {
                    if self.step.finishes() {
                        let outgoing = in_outbox(y).address(constants.bus_types.output);
                        let incoming = if self.loaded[0].contains(&coming) && level < Step::UNDIVIDED_LEVELS {
                            in_inbox(coming, y).address(constants.bus_types.input)
                        } else {
                            outgoing
                        };
                        sums.add(variant!(certify)(simd, &row(y), xs.clone(), constants, [outgoing, incoming]));
                    }
                    load_emit::emit(&row(y), xs.clone(), constants, in_outbox(y));
                }
            } else {
                // Nothing reads what the very last iteration would extrapolate.
                let extrapolates =
                    constants.fields.extrapolates && !(self.step.finishes() && level == self.step.iterations.len());
                let iterate = match (opens && level == 1, constants.fields.has_y, extrapolates) {
                    (true, true, true) => rows::iterate::<S, true, true, true, PLAIN>,
                    (true, true, false) => rows::iterate::<S, true, false, true, PLAIN>,
                    (true, false, true) => rows::iterate::<S, false, true, true, PLAIN>,
                    (true, false, false) => rows::iterate::<S, false, false, true, PLAIN>,
                    (false, _, true) => variant!(iterate, true, false),
                    (false, _, false) => variant!(iterate, false, false),
                };
                iterate(simd, ys.map(row), xs, constants, self.step.step_sizes(level));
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
        sums: &mut Sums,
    ) {
        let (constants, [depth, rows, columns], ring_slices) =
            (&self.step.constants, self.step.size, self.layout.ring_slices);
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
            let index = |window: &Window| index_in(window, [z, ys.start, window[2].start]);
            // SAFETY: `new` checked that the fields hold every slice of the tile, that the inbox and
            // outbox hold their windows, and that what is loaded is whole slices.
            unsafe {
                if level == 0 {
                    load_emit::load(
                        &run.start,
                        0..run.len(),
                        run.len(),
                        constants,
                        Place { index: index(&self.loaded), ..self.inbox },
                    );
                } else if level < self.step.emit_level() {
                    let iterate = if constants.fields.has_y {
                        PackedRows::iterate::<S, true>
                    } else {
                        PackedRows::iterate::<S, false>
                    };
                    iterate(&run, simd, constants, self.step.step_sizes(level));
                } else {
                    let (xs, first) = (&self.emitted[2], Place { index: index(&self.emitted), ..self.outbox });
                    // Whole rows are as unbroken in the outbox as they are here.
                    let (count, len) =
                        if xs.len() == columns { (1, run.len()) } else { (run.slices * run.rows, xs.len()) };
                    for row in 0..count {
                        let start = row * columns + xs.start;
                        load_emit::emit(
                            &run.start,
                            start..start + len,
                            constants,
                            Place { index: first.index + row * len, ..first },
                        );
                    }
                    if self.step.finishes() {
                        sums.add(run.certify(simd, constants, xs));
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
        Row {
            to_next_z: above as isize - here as isize,
            pz_before: if z > 0 { self.origin.pz.wrapping_add(slice_start(z - 1)) } else { ptr::null() },
            ..self.origin.moved_by(here)
        }
    }
}
