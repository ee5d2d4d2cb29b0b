//! What the planner and the sweep need to know about a device.

use std::thread;

use super::DeviceKind;
use crate::kernel::{Blocking, Fields, GpuKernel, RingLayout};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    /// The largest buffer that a kernel can be given.
    pub max_buffer_bytes: u64,
    /// The largest that is only copied from and to.
    pub max_array_bytes: u64,
    /// Whether device buffers come out of the host's RAM.
    pub shares_host_memory: bool,
    /// Inboxes, and outboxes, worth having: two where copies run beside kernels, and none where
    /// a staging buffer can [serve as one](super::Backend::bind_staging).
    pub mailboxes: usize,
    /// A larger upload or download goes in pieces of about this size, so that little memory is pinned.
    pub piece_bytes: u64,
    pub queue: QueueDepth,
    /// Threads that copy to the staging buffers, and as many again that copy from them.
    pub copy_threads: usize,
    /// Rows are padded to a multiple of this many floats, unless they are shorter than that and may be packed.
    pub row_align: usize,
    pub packs_short_rows: bool,
    /// Whether strides are padded so that neighbouring rows and slices use different cache sets.
    pub avoids_aliasing: bool,
    /// A step gains nothing from being larger than both of these.
    pub slab_voxels: usize,
    pub slab_slices: usize,
    /// A blocked kernel also wants this many slices for each of its phases, to repay its warm-up.
    pub slices_per_phase: usize,
    /// Voxel-iterations in one submission: well under the two seconds after which Windows resets
    /// a GPU, and short enough for a cancellation to be felt.
    pub submission_work: u64,
    /// A submission holds a multiple of this many levels, so that the backend can block them.
    pub level_block: usize,
    pub costs: Costs,
    pub blocking: Blocking,
    /// The name of the only kernel of a device that runs none of the GPU's.
    pub own_kernel: Option<&'static str>,
}

/// How much work may wait on the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct QueueDepth {
    /// Steps, beside the one that is being submitted.
    pub steps: usize,
    /// A step of many iterations is many submissions. This bound keeps a cancellation quick.
    pub submissions: usize,
}

/// Rough prices in voxel-iterations. They only rank plans, all of which give the same result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Costs {
    /// Moving one float between the source or sink and the ring.
    pub transfer: f64,
    /// Starting one level.
    pub level: f64,
    /// Starting one step.
    pub step: f64,
    /// A step of `D` slices takes `1 + shallow / D` times as long for each voxel as a deep one.
    pub shallow: f64,
}

impl Limits {
    /// The most that a GPU kernel's 32-bit indices and a Vulkan binding both allow.
    pub const GPU_BUFFER_BYTES: u64 = (1 << 31) - 256;

    /// Each direction leaves a core to the other. More than 16 threads find no memory bandwidth left.
    pub fn copy_threads_for(cores: usize) -> usize {
        (cores - 1).clamp(1, 16)
    }

    pub fn gpu(kind: DeviceKind, max_buffer_bytes: u64) -> Self {
        let (slab_voxels, submission_work, costs) = match kind {
            DeviceKind::Discrete => (1 << 24, 1 << 27, Costs { transfer: 16.0, level: 2e5, step: 2e6, shallow: 0.0 }),
            DeviceKind::Integrated => (1 << 23, 1 << 26, Costs { transfer: 3.0, level: 4e4, step: 4e5, shallow: 0.0 }),
            DeviceKind::Software | DeviceKind::Cpu => {
                (1 << 21, 1 << 23, Costs { transfer: 0.5, level: 3e3, step: 2e4, shallow: 0.0 })
            }
        };
        let is_discrete = kind == DeviceKind::Discrete;
        // A large card needs long launches to fill it, and a small one still ends them within half a second.
        let launch_work = if is_discrete { 1 << 30 } else { submission_work as usize };
        Self {
            max_buffer_bytes: max_buffer_bytes.min(Self::GPU_BUFFER_BYTES),
            max_array_bytes: max_buffer_bytes,
            shares_host_memory: !is_discrete,
            mailboxes: 1,
            // Shared memory is not pinned, and only a whole staging buffer can stand in for a mailbox.
            piece_bytes: if is_discrete { 16 << 20 } else { u64::MAX },
            queue: QueueDepth { steps: 1, submissions: if is_discrete { 32 } else { 4 } },
            copy_threads: Self::copy_threads_for(default_threads()),
            row_align: 1,
            packs_short_rows: true,
            avoids_aliasing: false,
            slab_voxels,
            slab_slices: 1,
            slices_per_phase: if is_discrete { 12 } else { 8 },
            submission_work,
            level_block: 1,
            costs,
            blocking: Blocking { launch_work, ..Blocking::default() },
            own_kernel: None,
        }
    }

    /// For a device whose uploads, kernels and downloads have an engine each, and so can work on
    /// three steps at once.
    #[cfg(any(test, feature = "cli", feature = "cuda"))]
    pub fn with_copy_engines(self) -> Self {
        Self { mailboxes: 2, queue: QueueDepth { steps: 2, submissions: 2 * self.queue.submissions }, ..self }
    }

    /// The limits when iterating with `gpu_kernel`, which the device must have.
    pub fn with(self, gpu_kernel: GpuKernel, has_y: bool) -> Self {
        let Some(block) = gpu_kernel.block(has_y) else { return self };
        // Each march warms up on `2 × phases` slices, and an iteration costs about a third.
        let Costs { transfer, level, step, .. } = self.costs;
        Self {
            slab_slices: self.slab_slices.max(self.slices_per_phase * block.phases),
            costs: Costs {
                transfer: 3.0 * transfer,
                level: level / 2.0,
                step: 3.0 * step,
                shallow: 2.0 * block.phases as f64,
            },
            blocking: Blocking { gpu_kernel, ..self.blocking },
            ..self
        }
    }

    /// The limits for a problem with these fields. An iteration takes about as long as moving them all.
    pub fn for_fields(self, fields: Fields) -> Self {
        if fields.is_plain_tv() {
            return self;
        }
        let slowdown = fields.rings(false).count().div_ceil(6);
        let Costs { transfer, level, step, shallow } = self.costs;
        let [transfer, level, step] = [transfer, level, step].map(|price| price / slowdown as f64);
        Self {
            packs_short_rows: false,
            submission_work: self.submission_work / slowdown as u64,
            costs: Costs { transfer, level, step, shallow },
            ..self
        }
    }

    /// How a ring of slices of `rows` by `columns` is laid out.
    pub fn layout(&self, ring_slices: usize, rows: usize, columns: usize) -> RingLayout {
        if columns < self.row_align && self.packs_short_rows {
            return RingLayout {
                pitch: columns,
                slice: rows.saturating_mul(columns),
                ring_slices,
                blocking: self.blocking,
            };
        }
        let mut pitch = columns.next_multiple_of(self.row_align);
        let mut slice = pitch.saturating_mul(rows);
        if self.avoids_aliasing {
            // Strides that are multiples of a cache way (4 KiB in L1, 64 KiB or so in L2) put the
            // same column of every row or slice on the same few sets.
            const WAY: usize = 16 << 10;
            if pitch.is_multiple_of(512) {
                pitch += self.row_align;
                slice = pitch.saturating_mul(rows);
            }
            if slice >= 4 * WAY {
                // The golden section of a way spreads any number of slices evenly.
                slice = slice.saturating_add((WAY + 6256 - slice % WAY) % WAY);
            } else if slice.is_multiple_of(1024) {
                slice += 400;
            }
        }
        RingLayout { pitch, slice, ring_slices, blocking: self.blocking }
    }
}

pub(crate) const MAX_THREADS: usize = 1024;

pub(crate) fn default_threads() -> usize {
    crate::memory::threads_that_fit(thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS))
}
