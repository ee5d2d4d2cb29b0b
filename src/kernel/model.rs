//! A model's fields, as a table.
//!
//! A *field* is a number, or a few, that the solver keeps for each voxel. The planner, the allocator, the
//! checkpoints and the CPU's loading and emitting all work from the table. The GPU kernels spell it
//! out, and tests hold them to it.

/// The buffers that hold fields. With the inbox and the outbox they are the eight that WebGPU guarantees.
pub(crate) const FIELD_BUFFERS: usize = 6;
/// Where the inbox and the outbox are among a sweep's buffers.
pub(crate) const INBOX: usize = FIELD_BUFFERS;
pub(crate) const OUTBOX: usize = FIELD_BUFFERS + 1;
pub(crate) const SWEEP_BUFFERS: usize = FIELD_BUFFERS + 2;

/// The most channels that share one norm.
pub(crate) const MOST_COUPLED: usize = 4;

/// The penalty that is minimised beside the distance to the input. Each has fields and kernels of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Regulariser {
    Tv,
    Tgv,
}

/// Which fields travel between the host and the device, beside the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Carry {
    #[default]
    Nothing,
    /// The dual field, which a warm start keeps from one run to the next.
    Dual,
    /// All that one pass hands to the next.
    State,
}

/// One row of a model's table.
#[derive(Debug, PartialEq)]
pub(crate) struct Field {
    /// As the kernels call it.
    pub name: &'static str,
    /// Its numbers for each voxel of an image, and of a volume.
    pub image_components: usize,
    pub volume_components: usize,
    /// Whether only a method that extrapolates has it.
    pub is_extrapolation: bool,
    /// The buffer that holds it. Fields that share one follow each other in the table's order.
    pub buffer: usize,
    /// The least [`Carry`] that includes it. It is `None` for the input, which every pass reads again.
    pub carried_with: Option<Carry>,
    /// Whether a blocked kernel reads one copy of it while it writes another.
    pub is_double_buffered: bool,
}

impl Field {
    /// What the rows of a table start from.
    pub(super) const SCALAR: Self = Self {
        name: "",
        image_components: 1,
        volume_components: 1,
        is_extrapolation: false,
        buffer: 0,
        carried_with: None,
        is_double_buffered: false,
    };
}

/// The fields of one problem: its model's table, and what decides how many components each has.
///
/// Carried fields travel, and lie in checkpoints, in the order of the table. So that order is part of
/// the checkpoint format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fields {
    pub regulariser: Regulariser,
    pub table: &'static [Field],
    /// The channels that are solved together. Every field has its components for each of them.
    pub channels: usize,
    /// False for an image, whose rows are the slices.
    pub has_y: bool,
    /// False for a method whose dual step reads `u` itself.
    pub extrapolates: bool,
}

/// Where one component of a field lies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ring {
    pub field: &'static Field,
    pub buffer: usize,
    /// The rings that come before it in that buffer.
    pub position: usize,
    /// It is 2 if a second ring follows for double buffering, and otherwise 1.
    pub copies: usize,
}

impl Ring {
    pub fn travels_with(&self, carry: Carry) -> bool {
        self.field.carried_with.is_some_and(|least| least <= carry)
    }
}

impl Fields {
    /// Whether it is the total variation of one channel. Only that has blocked kernels, short integers on the
    /// bus, and packed rows on the CPU.
    pub fn is_plain_tv(self) -> bool {
        self.regulariser == Regulariser::Tv && self.channels == 1
    }

    /// How many partial sums each group of finished voxels gives. `src/denoise/certificate.rs` lists them.
    pub fn sums(self) -> usize {
        if self.regulariser == Regulariser::Tgv { 5 } else { 2 }
    }

    /// A ring for each component of each field, in the order of the table.
    pub fn rings(self, is_blocked: bool) -> impl Iterator<Item = Ring> {
        let components = self.table.iter().flat_map(move |field| std::iter::repeat_n(field, self.components(field)));
        components.scan([0; FIELD_BUFFERS], move |filled, field| {
            let copies = if is_blocked && field.is_double_buffered { 2 } else { 1 };
            filled[field.buffer] += copies;
            Some(Ring { field, buffer: field.buffer, position: filled[field.buffer] - copies, copies })
        })
    }

    fn components(self, field: &Field) -> usize {
        match (field.is_extrapolation && !self.extrapolates, self.has_y) {
            (true, _) => 0,
            (false, true) => self.channels * field.volume_components,
            (false, false) => self.channels * field.image_components,
        }
    }

    /// How many rings each buffer holds.
    pub fn rings_in_buffers(self, is_blocked: bool) -> [usize; FIELD_BUFFERS] {
        let mut counts = [0; FIELD_BUFFERS];
        self.rings(is_blocked).for_each(|ring| counts[ring.buffer] += ring.copies);
        counts
    }

    /// How many numbers of each voxel travel with `carry`.
    pub fn carried(self, carry: Carry) -> usize {
        self.rings(false).filter(|ring| ring.travels_with(carry)).count()
    }
}
