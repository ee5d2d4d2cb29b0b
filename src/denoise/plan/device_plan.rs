//! The buffers that one device needs for a cut. The planner adds them up and the workspace
//! allocates them, from this one description.

use super::{Cut, Workload};
use crate::{
    backend::{Limits, QueueDepth},
    denoise::copy_threads::BLOCK_SAMPLES,
    kernel::{BusType, Carry, FIELD_BUFFERS, Fields, InOut, RingLayout, sum_groups},
};

/// Slabs at each end of the pipeline: one is filled while the other is emptied.
pub(crate) const SLABS: usize = 2;
/// When a step travels in pieces, the queue holds this many pieces for each step of its depth. They are a
/// few milliseconds of work, which is enough to ride out the host's delays.
const PIECES_PER_STEP: u64 = 4;

/// The staging buffers for one direction.
#[derive(Clone, Copy)]
pub(crate) struct Slots {
    pub count: usize,
    pub bytes: u64,
    /// How many stay queued on the device while the host works on the others.
    pub queued: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DevicePlan {
    pub layout: RingLayout,
    /// Slices that enter, and leave, with each step.
    pub depth: usize,
    /// The most voxels that a step loads, and emits.
    pub loaded: u64,
    pub emitted: u64,
    /// The most fields that travel with them.
    pub state_fields: u64,
    pub mailboxes: usize,
    pub queue: QueueDepth,
    pub copy_threads: usize,
    /// What the denoiser keeps on the device apart from these buffers.
    pub held_bytes: u64,
    piece_bytes: u64,
    slice_voxels: u64,
    /// Those that may travel with a finished result.
    saved_fields: u64,
    bus_types: InOut<BusType>,
    fields: Fields,
    sample_bytes: InOut<u64>,
    shares_host_memory: bool,
}

impl DevicePlan {
    pub fn new(workload: &Workload, cut: &Cut, limits: &Limits, depth: usize) -> Self {
        let ([slices, rows, columns], core) = (cut.largest_tile(), cut.largest_core());

        // Beyond the step's own slices: one for each level that trails, and then what is read behind
        // the last iteration, by the level that emits or by a blocked launch.
        let behind = limits.blocking.gpu_kernel.block(workload.fields.has_y).map_or(2, |block| block.phases);
        let ring_slices = (depth + cut.longest_pass() + behind).min(slices);
        let job_voxels = workload.size.iter().map(|&side| side as u64).product::<u64>() * workload.images;
        Self {
            layout: limits.layout(ring_slices, rows, columns),
            depth,
            loaded: depth as u64 * rows as u64 * columns as u64,
            emitted: depth.min(core[0]) as u64 * core[1] as u64 * core[2] as u64,
            state_fields: workload.fields.carried(if cut.passes > 1 { Carry::State } else { workload.carry }) as u64,
            saved_fields: workload.fields.carried(workload.carry.min(Carry::Dual)) as u64,
            bus_types: workload.bus_types,
            mailboxes: limits.mailboxes,
            queue: limits.queue,
            copy_threads: limits.copy_threads,
            held_bytes: workload.held.device,
            // Pinning is slower than copying, so a small job gains from smaller pieces.
            piece_bytes: (job_voxels / 64).clamp(limits.piece_bytes / 4, limits.piece_bytes) / 4 * 4,
            slice_voxels: rows as u64 * columns as u64,
            fields: workload.fields,
            sample_bytes: workload.dtypes.map(|dtype| dtype.bytes() as u64),
            shares_host_memory: limits.shares_host_memory,
        }
    }

    /// A buffer that holds no field of this problem is a stub, which is there only to be bound.
    pub fn field_bytes(&self) -> [u64; FIELD_BUFFERS] {
        self.layout.field_bytes(self.fields).map(|bytes| bytes.max(4))
    }

    fn samples(&self, voxels: u64) -> u64 {
        voxels * self.fields.channels as u64
    }

    pub fn inbox_bytes(&self) -> u64 {
        4 * (words(self.bus_types.input, self.samples(self.loaded)) + self.loaded * self.state_fields)
    }

    pub fn outbox_bytes(&self) -> u64 {
        let finished = 4
            * (words(self.bus_types.output, self.samples(self.emitted)) + self.emitted * self.saved_fields)
            + self.sums_bytes();
        finished.max(4 * self.emitted * self.state_fields)
    }

    fn sums_bytes(&self) -> u64 {
        4 * self.fields.sums() as u64 * sum_groups(usize::try_from(self.emitted).unwrap_or(usize::MAX)) as u64
    }

    pub fn largest_buffer_bytes(&self) -> u64 {
        self.field_bytes().into_iter().fold(self.inbox_bytes().max(self.outbox_bytes()), u64::max)
    }

    pub fn device_bytes(&self) -> u64 {
        self.held_bytes
            + self.field_bytes().iter().sum::<u64>()
            + (self.mailboxes as u64 * (self.inbox_bytes() + self.outbox_bytes())).max(8)
    }

    /// For the reader or the writer, whose steps have this many voxels: a block for each copy thread.
    pub fn field_scratch_bytes(&self, voxels: u64) -> u64 {
        4 * self.state_fields.min(1) * voxels.min((self.copy_threads * BLOCK_SAMPLES) as u64)
    }

    /// The slabs and the scratch space of the reader and the writer.
    pub fn unpinned_bytes(&self) -> u64 {
        let of_end = |voxels: u64, sample_bytes: u64| {
            SLABS as u64 * self.samples(voxels) * sample_bytes + self.field_scratch_bytes(voxels)
        };
        of_end(self.loaded, self.sample_bytes.input) + of_end(self.emitted, self.sample_bytes.output)
    }

    pub fn upload_slots(&self) -> Slots {
        self.slots(self.inbox_bytes())
    }

    pub fn download_slots(&self) -> Slots {
        self.slots(self.outbox_bytes())
    }

    fn slots(&self, mailbox_bytes: u64) -> Slots {
        // A piece holds at least a slice, or the sums.
        let bytes = self.piece_bytes.max(4 * self.slice_voxels).max(self.sums_bytes()).min(mailbox_bytes);
        let affordable = self.piece_bytes.saturating_mul(PIECES_PER_STEP) / bytes;
        let per_step = mailbox_bytes.div_ceil(bytes).min(affordable).clamp(1, PIECES_PER_STEP) as usize;
        Slots { count: (self.queue.steps + 1) * per_step, bytes, queued: self.queue.steps * per_step }
    }

    pub fn pinned_bytes(&self) -> u64 {
        [self.upload_slots(), self.download_slots()].iter().map(|slots| slots.count as u64 * slots.bytes).sum()
    }

    /// The inboxes, and the outboxes. Where the staging serves instead, a stub of each is there to be bound.
    pub fn mailbox_bytes(&self) -> InOut<Vec<u64>> {
        let each = |bytes| if self.mailboxes == 0 { vec![4] } else { vec![bytes; self.mailboxes] };
        InOut { input: self.inbox_bytes(), output: self.outbox_bytes() }.map(each)
    }

    pub fn host_bytes(&self) -> u64 {
        self.unpinned_bytes() + self.pinned_bytes() + if self.shares_host_memory { self.device_bytes() } else { 0 }
    }
}

fn words(bus_type: BusType, samples: u64) -> u64 {
    samples.div_ceil(32 / bus_type.bits() as u64)
}
