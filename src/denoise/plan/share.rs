//! The buffers that one device needs for a cut. The planner adds them up and the workspace
//! allocates them, from this one description.

use super::{Cut, Task};
use crate::{
    backend::Limits,
    kernel::{Carry, Layout, Scheme, Wire, sum_pairs},
};

/// Host buffers at each stage of the pipeline: one being filled while the other is emptied.
pub(crate) const STAGES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Share {
    pub layout: Layout,
    /// Slices that enter, and leave, with each step.
    pub depth: usize,
    /// The most voxels that a step loads, and emits.
    pub loaded: u64,
    pub emitted: u64,
    /// The most fields that travel with them.
    pub state_fields: u64,
    pub mailboxes: usize,
    /// Those that may travel with a finished result.
    saved_fields: u64,
    wires: [Wire; 2],
    has_y: bool,
    extrapolates: bool,
    sample_bytes: [u64; 2],
    shares_host_memory: bool,
}

impl Share {
    pub fn new(task: &Task, cut: &Cut, limits: &Limits, depth: usize) -> Self {
        let ([slices, rows, columns], core) = (cut.largest_tile(), cut.largest_core());
        let has_y = task.size[1] > 1;
        // Beyond the step's own slices: one for each level that trails, and then what is read behind
        // the last iteration, by the level that emits or by a blocked launch.
        let behind = limits.blocking.scheme.block(has_y).map_or(2, |block| block.stages);
        let ring_slices = (depth + cut.longest_pass() + behind).min(slices);
        Self {
            layout: limits.layout(ring_slices, rows, columns),
            depth,
            loaded: depth as u64 * rows as u64 * columns as u64,
            emitted: depth.min(core[0]) as u64 * core[1] as u64 * core[2] as u64,
            state_fields: task.carried(if cut.passes > 1 { Carry::State } else { task.carry }) as u64,
            saved_fields: task.carried(task.carry.min(Carry::Dual)) as u64,
            wires: task.wires,
            mailboxes: limits.mailboxes,
            has_y,
            extrapolates: task.extrapolates,
            sample_bytes: [task.input, task.output].map(|dtype| dtype.bytes() as u64),
            shares_host_memory: limits.shares_host_memory,
        }
    }

    /// `f, u, ahead, px, pz, py`. A field that the problem lacks is a stub, there only to be bound.
    pub fn field_bytes(&self) -> [u64; 6] {
        let sides = if self.layout.blocking.scheme == Scheme::Plain { 1 } else { 2 };
        let ring = 4 * self.layout.ring_slices as u64 * self.layout.slice as u64;
        let mut fields = [1, sides, 1, sides, sides, sides].map(|sides| sides * ring);
        if !self.extrapolates {
            fields[2] = 4;
        }
        if !self.has_y {
            fields[5] = 4;
        }
        fields
    }

    pub fn inbox_bytes(&self) -> u64 {
        4 * (self.words(0, self.loaded) + self.loaded * self.state_fields)
    }

    pub fn outbox_bytes(&self) -> u64 {
        let sums = 2 * sum_pairs(usize::try_from(self.emitted).unwrap_or(usize::MAX)) as u64;
        let finished = self.words(1, self.emitted) + sums + self.emitted * self.saved_fields;
        4 * finished.max(self.emitted * self.state_fields)
    }

    fn words(&self, end: usize, samples: u64) -> u64 {
        samples.div_ceil(32 / self.wires[end].bits() as u64)
    }

    pub fn largest_buffer_bytes(&self) -> u64 {
        self.field_bytes()[1].max(self.inbox_bytes()).max(self.outbox_bytes())
    }

    pub fn device_bytes(&self) -> u64 {
        self.field_bytes().iter().sum::<u64>()
            + (self.mailboxes as u64 * (self.inbox_bytes() + self.outbox_bytes())).max(8)
    }

    /// The buffers that the source fills and the sink empties.
    pub fn parcel_bytes(&self) -> u64 {
        let [input, output] = self.sample_bytes.map(|bytes| bytes + 4 * self.state_fields);
        STAGES as u64 * (self.loaded * input + self.emitted * output)
    }

    /// Each way. A slot is held until its whole step is over, so where the upload, the kernels and the
    /// download have an engine each, it takes three to keep them all busy.
    pub fn staging_slots(&self) -> usize {
        STAGES.max(self.mailboxes + 1)
    }

    /// The inboxes, and the outboxes. Where the staging serves instead, a stub of each is there to be bound.
    pub fn mailbox_bytes(&self) -> [Vec<u64>; 2] {
        let each = |bytes| if self.mailboxes == 0 { vec![4] } else { vec![bytes; self.mailboxes] };
        [self.inbox_bytes(), self.outbox_bytes()].map(each)
    }

    pub fn host_bytes(&self) -> u64 {
        let staging = self.staging_slots() as u64 * (self.inbox_bytes() + self.outbox_bytes());
        self.parcel_bytes() + staging + if self.shares_host_memory { self.device_bytes() } else { 0 }
    }
}
