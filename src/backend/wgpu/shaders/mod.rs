//! The WGSL of each entry point.

#[cfg(test)]
mod tests;

use crate::kernel::Entry;

pub(super) fn source(entry: Entry) -> &'static str {
    macro_rules! with_ring {
        ($file:literal) => {
            concat!(include_str!("../../../../shaders/ring.wgsl"), include_str!(concat!("../../../../shaders/", $file)))
        };
    }
    match entry {
        Entry::Load => with_ring!("load.wgsl"),
        Entry::Dual | Entry::Primal => with_ring!("iterate.wgsl"),
        Entry::Blocked => with_ring!("blocked.wgsl"),
        Entry::Emit => with_ring!("emit.wgsl"),
        Entry::Unpack => include_str!("../../../../shaders/unpack.wgsl"),
    }
}
