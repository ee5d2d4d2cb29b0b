//! Every buffer that one device uses in a run. All are allocated before any work starts, so memory
//! cannot run out halfway, and they are kept for the next run of the same plan.

use super::plan::{STAGES, Share, Task};
use crate::{
    DType, Samples,
    backend::{Backend, Buffer, Direction, Staging},
    error::{Error, Result},
    memory::{Budget, Lease},
    transfer::{Owner, Pool},
};

pub(super) struct Workspace {
    pub share: Share,
    pub fields: Vec<Buffer>,
    pub inboxes: Vec<Buffer>,
    pub outboxes: Vec<Buffer>,
    pub uploads: Pool<Staging>,
    pub downloads: Pool<Staging>,
    pub incoming: Vec<Parcel>,
    pub outgoing: Vec<Parcel>,
    pub device_budget: Budget,
    _leases: Vec<Lease>,
}

/// A slab as the source, the sink and the spill see it.
pub(super) struct Parcel {
    pub samples: Samples,
    pub state: Samples,
}

/// Whose memory a failed allocation asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Device,
    Host,
}

impl Workspace {
    pub fn new(
        backend: &dyn Backend,
        task: &Task,
        share: Share,
        device_budget: u64,
        host: &Budget,
    ) -> Result<Self, (Side, Error)> {
        let on_host = |error| (Side::Host, error);
        let device_budget = Budget::new(device_budget);
        let shared_bytes = if backend.limits().shares_host_memory { share.device_bytes() } else { 0 };
        let mut leases = vec![host.lease(share.parcel_bytes() + shared_bytes).map_err(on_host)?];

        let mut allocate = |sizes: &[u64]| {
            let one = |&bytes: &u64| {
                leases.push(device_budget.lease(bytes)?);
                backend.allocate(bytes)
            };
            sizes.iter().map(one).collect::<Result<Vec<_>>>().map_err(|error| (Side::Device, error))
        };
        let pool = |bytes, direction| {
            let mut pool = Pool::pinned(host.clone(), direction);
            (0..share.staging_slots())
                .try_for_each(|_| pool.add(backend, &Owner::default(), bytes))
                .map(|()| pool)
                .map_err(on_host)
        };
        let parcels = |dtype, voxels: u64| {
            let state_len = (voxels * share.state_fields) as usize;
            let one = |_| {
                Ok(Parcel {
                    samples: Samples::new(dtype, voxels as usize)?,
                    state: Samples::new(DType::F32, state_len)?,
                })
            };
            (0..STAGES).map(one).collect::<Result<Vec<_>>>().map_err(on_host)
        };
        Ok(Self {
            share,
            fields: allocate(&share.field_bytes())?,
            inboxes: allocate(&share.mailbox_bytes()[0])?,
            outboxes: allocate(&share.mailbox_bytes()[1])?,
            uploads: pool(share.inbox_bytes(), Direction::Upload)?,
            downloads: pool(share.outbox_bytes(), Direction::Download)?,
            incoming: parcels(task.input, share.loaded)?,
            outgoing: parcels(task.output, share.emitted)?,
            device_budget,
            _leases: leases,
        })
    }
}
