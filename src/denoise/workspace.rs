//! Every buffer that one device uses in a run. All are allocated before any work starts, so memory
//! cannot run out halfway, and they are kept for the next run of the same plan.

use super::{
    copy_threads::CopyThreads,
    plan::{DevicePlan, SLABS, Slots, Workload},
};
use crate::{
    Samples,
    backend::{Backend, Buffer, Direction, Staging},
    error::{Error, Result},
    memory::{Block, Budget, Lease, MemoryKind},
    transfer::{Owner, Pool},
};

pub(super) type Slot = crate::transfer::Slot<Staging>;

pub(super) struct Workspace {
    pub device_plan: DevicePlan,
    pub buffers: DeviceBuffers,
    pub upload_slots: Pool<Staging>,
    pub download_slots: Pool<Staging>,
    pub incoming: HostBuffers,
    pub outgoing: HostBuffers,
    pub device_budget: Budget,
    _leases: Vec<Lease>,
}

pub(super) struct DeviceBuffers {
    pub fields: Vec<Buffer>,
    inboxes: Vec<Buffer>,
    outboxes: Vec<Buffer>,
}

impl DeviceBuffers {
    /// Steps take the inboxes in turn.
    pub fn inbox(&self, step: usize) -> Buffer {
        self.inboxes[step % self.inboxes.len()].clone()
    }

    pub fn outbox(&self, step: usize) -> Buffer {
        self.outboxes[step % self.outboxes.len()].clone()
    }
}

/// What the reader or the writer works with. A slab takes up no RAM until it is used.
pub(super) struct HostBuffers {
    /// Each has a part for each channel of an image.
    pub slabs: Vec<Vec<Samples>>,
    /// Where blocks of the carried fields wait on their way from or to a file.
    pub field_scratch: Block,
    pub threads: CopyThreads,
}

/// An allocation that failed, and whose memory it asked for.
pub(super) struct Refusal {
    pub memory: MemoryKind,
    pub error: Error,
}

impl Workspace {
    pub fn new(
        backend: &dyn Backend,
        workload: &Workload,
        device_plan: DevicePlan,
        device_budget: u64,
        host: &Budget,
    ) -> Result<Self, Refusal> {
        let on_host = |error| Refusal { memory: MemoryKind::Host, error };
        let device_budget = Budget::new(device_budget);
        let shared_bytes = if backend.limits().shares_host_memory { device_plan.device_bytes() } else { 0 };
        let mut leases = vec![host.lease(device_plan.unpinned_bytes() + shared_bytes).map_err(on_host)?];
        let on_device = |error| Refusal { memory: MemoryKind::Device, error };
        leases.push(device_budget.lease(device_plan.held_bytes).map_err(on_device)?);

        let mut allocate = |sizes: &[u64]| {
            let one = |&bytes: &u64| {
                leases.push(device_budget.lease(bytes)?);
                backend.allocate(bytes)
            };
            sizes.iter().map(one).collect::<Result<Vec<_>>>().map_err(on_device)
        };
        let pool = |Slots { count, bytes, .. }, direction| {
            let mut pool = Pool::pinned(host.clone(), direction);
            (0..count).try_for_each(|_| pool.add(backend, &Owner::default(), bytes)).map(|()| pool).map_err(on_host)
        };
        let host_buffers = |dtype, voxels: u64| {
            let slab = |_| (0..workload.fields.channels).map(|_| Samples::new(dtype, voxels as usize)).collect();
            Ok(HostBuffers {
                slabs: (0..SLABS).map(slab).collect::<Result<_>>()?,
                field_scratch: Block::new(device_plan.field_scratch_bytes(voxels))?,
                threads: CopyThreads::new(device_plan.copy_threads),
            })
        };
        Ok(Self {
            device_plan,
            buffers: DeviceBuffers {
                fields: allocate(&device_plan.field_bytes())?,
                inboxes: allocate(&device_plan.mailbox_bytes().input)?,
                outboxes: allocate(&device_plan.mailbox_bytes().output)?,
            },
            upload_slots: pool(device_plan.upload_slots(), Direction::Upload)?,
            download_slots: pool(device_plan.download_slots(), Direction::Download)?,
            incoming: host_buffers(workload.dtypes.input, device_plan.loaded).map_err(on_host)?,
            outgoing: host_buffers(workload.dtypes.output, device_plan.emitted).map_err(on_host)?,
            device_budget,
            _leases: leases,
        })
    }
}
