//! What tells one compiled pipeline from another.

use crate::kernel::{Entry, Launch, Variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PipelineKey {
    pub entry: Entry,
    pub variant: Variant,
    pub invocations: u32,
}

impl PipelineKey {
    pub fn of(&Launch { entry, variant, invocations, .. }: &Launch) -> Self {
        Self { entry, variant, invocations }
    }
}
