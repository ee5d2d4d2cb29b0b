//! One step of a sweep: which voxels of a tile go through which iterations.
//!
//! A pass of `K` iterations has `K + 2` *levels*. Level 0 loads slices from the inbox into the
//! ring, levels 1 to `K` iterate, and level `K + 1` emits finished slices to the outbox. Level `l`
//! trails the front by `l` slices, so the slice above it is always exactly one level old.

use std::{ops::Range, sync::Arc};

use super::{
    Blocking,
    blocking::GpuKernel,
    model::{Carry, FIELD_BUFFERS, Field, Fields, Regulariser, SWEEP_BUFFERS},
    tv::Pointwise,
};

/// A box of voxels, as ranges of z, y and x.
pub(crate) type Window = [Range<usize>; 3];

pub(crate) fn voxels(window: &Window) -> usize {
    window.iter().map(Range::len).product()
}

/// A group of partial sums covers at least this many voxels, unless it is a step's last.
pub(crate) const VOXELS_PER_SUM: usize = 2048;

/// How many groups of [partial sums](Fields::sums) follow `voxels` finished voxels in the outbox.
pub(crate) fn sum_groups(voxels: usize) -> usize {
    voxels.div_ceil(VOXELS_PER_SUM).min(1024)
}

/// Where a voxel lies in each field, in floats: `(z % ring_slices) * slice + y * pitch + x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingLayout {
    pub pitch: usize,
    pub slice: usize,
    pub ring_slices: usize,
    /// With a blocked kernel, a double-buffered field has a second such ring behind the first.
    pub blocking: Blocking,
}

impl RingLayout {
    pub fn is_blocked(&self) -> bool {
        self.blocking.gpu_kernel != GpuKernel::Plain
    }

    /// The bytes that the fields take in each of their buffers.
    pub fn field_bytes(&self, fields: Fields) -> [u64; FIELD_BUFFERS] {
        let ring_bytes = 4 * self.ring_slices as u64 * self.slice as u64;
        fields.rings_in_buffers(self.is_blocked()).map(|rings| rings as u64 * ring_bytes)
    }
}

/// One value for the way into the device, and one for the way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct InOut<T> {
    pub input: T,
    pub output: T,
}

impl<T> InOut<T> {
    pub fn both(value: T) -> Self
    where
        T: Copy,
    {
        Self { input: value, output: value }
    }

    pub fn map<U>(self, each: impl Fn(T) -> U) -> InOut<U> {
        InOut { input: each(self.input), output: each(self.output) }
    }
}

/// What is the same for every step of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Constants {
    pub fields: Fields,
    pub pointwise: Pointwise,
    /// How samples lie in the inbox and in the outbox.
    pub bus_types: InOut<BusType>,
    /// What `f` is multiplied by as it is loaded, and the result as it is emitted. Each is 1 where
    /// the host does the scaling.
    pub scales: InOut<f32>,
}

/// The type in which samples cross the bus. Integers are packed into words, low bits first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BusType {
    F32,
    U8,
    I8,
    U16,
    I16,
}

impl BusType {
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

/// The step sizes of one iteration.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepSizes {
    pub sigma: f32,
    pub b: f32,
    pub theta: f32,
    /// Only TGV has a `v`.
    pub v_step: f32,
}

impl StepSizes {
    /// Changes no bit of a cold start. The zeros are negative, since adding +0 would turn −0 into +0.
    pub const IDLE: Self = Self { sigma: 0.0, b: -0.0, theta: -0.0, v_step: 0.0 };
}

/// What the fields of a warm start are multiplied by, since the weight and the scale may have changed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Gains {
    pub dual: f32,
    /// For TGV's `v`.
    pub slope: f32,
}

impl Gains {
    pub const NONE: Self = Self { dual: 1.0, slope: 1.0 };

    pub fn of(self, field: &Field) -> f32 {
        if field.name == "v" { self.slope } else { self.dual }
    }
}

/// Advances the front of a sweep, for some or all of the levels.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub layout: RingLayout,
    pub constants: Constants,
    /// The tile's size, halo included. Its faces are treated as the volume's own.
    pub size: [usize; 3],
    /// The part of the tile whose values are wanted.
    pub core: Window,
    /// The slices that level 0 would load, were the tile deep enough.
    pub front: Range<usize>,
    pub levels: Range<usize>,
    pub schedule: Arc<[StepSizes]>,
    /// The entries of the schedule that this pass runs.
    pub iterations: Range<usize>,
    /// What follows the samples in the inbox.
    pub restores: Carry,
    /// Only a GPU applies any, and only to fields that never left it. The host applies them to all others.
    pub gains: Gains,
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

    /// Whether this level is the last step of TGV's schedule, which only prepares the certificate.
    pub fn settles(&self, level: usize) -> bool {
        self.constants.fields.regulariser == Regulariser::Tgv && self.iterations.start + level == self.schedule.len()
    }

    /// Every level outside the pass's iterations is idle.
    pub fn step_sizes(&self, level: usize) -> StepSizes {
        let pass = &self.schedule[self.iterations.clone()];
        pass.get(level.wrapping_sub(1)).copied().unwrap_or(StepSizes::IDLE)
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

    pub fn inbox(&self) -> Mailbox {
        let loaded = voxels(&self.window(0));
        let samples = self.constants.bus_types.input.words(loaded * self.constants.fields.channels);
        Mailbox::new(samples, 0, loaded * self.constants.fields.carried(self.restores))
    }

    pub fn outbox(&self) -> Mailbox {
        let emitted = voxels(&self.window(self.emit_level()));
        let finished = if self.finishes() { emitted } else { 0 };
        let Constants { fields, bus_types, .. } = self.constants;
        let samples = bus_types.output.words(finished * fields.channels);
        Mailbox::new(samples, fields.sums() * sum_groups(finished), emitted * fields.carried(self.saves))
    }

    /// Whether its tile fits the ring, and buffers of these sizes hold all that it touches.
    pub fn fits(&self, buffer_bytes: &[u64]) -> bool {
        let (RingLayout { pitch, slice, ring_slices, .. }, [slices, rows, columns]) = (self.layout, self.size);
        let slices_in_use = slices.min(self.front.len() + self.emit_level() + 1);
        let used =
            |level: usize, mailbox: Mailbox| if self.levels.contains(&level) { 4 * mailbox.end as u64 } else { 0 };
        let mailboxes = [used(0, self.inbox()), used(self.emit_level(), self.outbox())];
        let needed = self.layout.field_bytes(self.constants.fields).into_iter().chain(mailboxes);
        (pitch >= columns && slice >= pitch * rows && ring_slices >= slices_in_use)
            && buffer_bytes.len() == SWEEP_BUFFERS
            && needed.zip(buffer_bytes).all(|(needed, &bytes)| needed <= bytes)
    }
}

/// What a step has in its inbox or its outbox: the samples of each channel in turn, then the certificate's
/// sums, then carried fields. Places are in words.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mailbox {
    pub sums_start: usize,
    pub fields_start: usize,
    pub end: usize,
}

impl Mailbox {
    fn new(sample_words: usize, sum_words: usize, field_words: usize) -> Self {
        let fields_start = sample_words + sum_words;
        Self { sums_start: sample_words, fields_start, end: fields_start + field_words }
    }
}
