//! One step of a sweep: which voxels of a tile go through which iterations.
//!
//! A pass of `K` iterations has `K + 2` *levels*. Level 0 loads slices from the inbox into the
//! ring, levels 1 to `K` iterate, and level `K + 1` emits finished slices to the outbox. Level `l`
//! trails the front by `l` slices, so the slice above it is always exactly one level old.

use std::{ops::Range, sync::Arc};

use super::Blocking;

/// Six fields, the inbox and the outbox.
pub(crate) const SWEEP_BUFFERS: usize = 8;

/// A box of voxels, as ranges of z, y and x.
pub(crate) type Window = [Range<usize>; 3];

pub(crate) fn voxels(window: &Window) -> usize {
    window.iter().map(Range::len).product()
}

/// How many pairs of partial sums follow `voxels` finished voxels in the outbox. A pair is twice
/// the duality gap, and the squared change from the input.
pub(crate) fn sum_pairs(voxels: usize) -> usize {
    voxels.div_ceil(2048).min(1024)
}

/// Where a voxel lies in each field, in floats: `(z % ring_slices) * slice + y * pitch + x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub pitch: usize,
    pub slice: usize,
    pub ring_slices: usize,
    /// With a blocked kernel, `u` and `p` have a second such ring behind the first.
    pub blocking: Blocking,
}

/// The problem's constants, scaled so that the weight is near 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    pub weight: f32,
    pub lower: f32,
    pub upper: f32,
    /// One over the spacing along z, y and x.
    pub inverse_spacing: [f32; 3],
    /// False for an image, whose rows are the slices and which has no `py`.
    pub has_y: bool,
    /// False for a method whose dual step reads `u` itself, and which therefore has no `ahead`.
    pub extrapolates: bool,
    /// Whether each component of `p` is bounded, and not its length.
    pub anisotropic: bool,
    /// Whether voxels may be [`OUTSIDE`](Self::OUTSIDE).
    pub masked: bool,
    /// How samples lie in the inbox, and in the outbox.
    pub wires: [Wire; 2],
    /// What `f` is multiplied by as it is loaded, and the result as it is emitted. Each is 1 where
    /// the host does the scaling.
    pub scale_in: f32,
    pub scale_out: f32,
}

impl Model {
    /// What the bounds are where the user gave none. Infinity is not safe in every shader compiler.
    pub const UNBOUNDED: f32 = 1e30;

    /// Marks a voxel that lies outside the image. It is far above any usable value, and finite,
    /// because shader compilers may assume that there are no NaNs.
    pub const OUTSIDE: f32 = 1e30;

    /// How many fields travel with `carry`.
    pub fn carried(&self, carry: Carry) -> usize {
        carry.fields(self.has_y, self.extrapolates)
    }
}

/// The type in which samples cross the bus. Integers are packed into words, low bits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wire {
    F32,
    U8,
    I8,
    U16,
    I16,
}

impl Wire {
    pub fn bits(self) -> usize {
        match self {
            Self::F32 => 32,
            Self::U8 | Self::I8 => 8,
            Self::U16 | Self::I16 => 16,
        }
    }

    /// An integer's least value.
    pub fn min(self) -> i32 {
        if matches!(self, Self::I8 | Self::I16) { -(1 << (self.bits() - 1)) } else { 0 }
    }

    pub fn words(self, samples: usize) -> usize {
        samples.div_ceil(32 / self.bits())
    }
}

/// The fields that travel beside the samples, as packed windows in the order `px, pz, py, u, ahead`.
/// Those that the problem does not have are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Carry {
    #[default]
    Nothing,
    /// `p`, from one run to the next.
    Dual,
    /// All but `f`, from one pass to the next.
    State,
}

impl Carry {
    pub fn fields(self, has_y: bool, extrapolates: bool) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Dual => 2 + usize::from(has_y),
            Self::State => 3 + usize::from(has_y) + usize::from(extrapolates),
        }
    }
}

/// The step sizes of one iteration.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub sigma: f32,
    pub b: f32,
    pub theta: f32,
}

impl Rates {
    /// Changes no bit of a cold start. The zeros are negative, since adding +0 would turn −0 into +0.
    const IDLE: Self = Self { sigma: 0.0, b: -0.0, theta: -0.0 };
}

/// Advances the front of a sweep, for some or all of the levels.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub layout: Layout,
    pub model: Model,
    /// The tile's size, halo included. Its faces are treated as the volume's own.
    pub size: [usize; 3],
    /// The part of the tile whose values are wanted.
    pub core: Window,
    /// The slices that level 0 would load, were the tile deep enough.
    pub front: Range<usize>,
    pub levels: Range<usize>,
    pub schedule: Arc<[Rates]>,
    /// The entries of the schedule that this pass runs.
    pub iterations: Range<usize>,
    /// What follows the samples in the inbox.
    pub restores: Carry,
    /// What ends the outbox. Unless it is the whole state, the result and the sums come first.
    pub saves: Carry,
}

impl Step {
    /// A step of at most this many levels is never divided among submissions.
    pub const UNDIVIDED_LEVELS: usize = 4;

    pub fn emit_level(&self) -> usize {
        self.iterations.len() + 1
    }

    /// Whether this is the last pass.
    pub fn finishes(&self) -> bool {
        self.saves != Carry::State
    }

    /// Every level outside the pass's iterations is idle.
    pub fn rates(&self, level: usize) -> Rates {
        let pass = &self.schedule[self.iterations.clone()];
        pass.get(level.wrapping_sub(1)).copied().unwrap_or(Rates::IDLE)
    }

    /// The voxels that `level` works on in this step; it may be empty. An iteration carries
    /// information one voxel, so the halo that still matters shrinks by one with each level.
    pub fn window(&self, level: usize) -> Window {
        let margin = self.emit_level() - level;
        let [z, y, x] = [0, 1, 2].map(|axis| {
            let core = &self.core[axis];
            core.start.saturating_sub(margin)..(core.end + margin).min(self.size[axis])
        });
        let behind = |front: usize| front.saturating_sub(level).clamp(z.start, z.end);
        [behind(self.front.start)..behind(self.front.end), y, x]
    }

    /// Where the carried fields start in the inbox, and where it ends, in words.
    pub fn inbox_marks(&self) -> [usize; 2] {
        let loaded = voxels(&self.window(0));
        let fields = self.model.wires[0].words(loaded);
        [fields, fields + loaded * self.model.carried(self.restores)]
    }

    /// Where the sums and the carried fields start in the outbox, and where it ends, in words.
    pub fn outbox_marks(&self) -> [usize; 3] {
        let emitted = voxels(&self.window(self.emit_level()));
        let finished = if self.finishes() { emitted } else { 0 };
        let sums = self.model.wires[1].words(finished);
        let fields = sums + 2 * sum_pairs(finished);
        [sums, fields, fields + emitted * self.model.carried(self.saves)]
    }
}
