//! Moving bytes between the host and a device, within budgets.

mod copy;
mod pool;

pub(crate) use copy::{fetch, store};
pub(crate) use pool::{Owner, Pool, Restock, Search, Slot, SlotRequest};
