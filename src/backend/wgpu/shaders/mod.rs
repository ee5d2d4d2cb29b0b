//! The WGSL of each entry point.

#[cfg(all(test, target_os = "linux"))]
mod amd_tests;
#[cfg(all(test, target_os = "linux"))]
mod radv;
#[cfg(test)]
mod tests;

use crate::kernel::{Entry, TgvEntry};

/// The checks that wgpu adds to an entry. In the blocked shader they cost instructions in every phase,
/// so [`bounds::check`](super::bounds::check) stands in for them, once for each launch.
pub(super) fn runtime_checks(entry: Entry) -> wgpu::ShaderRuntimeChecks {
    wgpu::ShaderRuntimeChecks::all(entry != Entry::Blocked)
}

pub(super) fn source(entry: Entry) -> &'static str {
    macro_rules! with_ring {
        ($($file:literal),+) => {
            concat!(
                include_str!("../../../../shaders/ring.wgsl"),
                include_str!("../../../../shaders/tv.wgsl"),
                $(include_str!(concat!("../../../../shaders/", $file))),+
            )
        };
    }
    match entry {
        Entry::Load => with_ring!("tv_fields.wgsl", "load.wgsl"),
        Entry::Dual | Entry::Primal => with_ring!("tv_fields.wgsl", "iterate.wgsl"),
        Entry::Blocked => with_ring!("tv_fields.wgsl", "blocked.wgsl"),
        Entry::Emit => with_ring!("tv_fields.wgsl", "emit.wgsl"),
        Entry::Tgv(TgvEntry::Load | TgvEntry::Emit) => with_ring!("tgv.wgsl", "tgv_fields.wgsl", "tgv_load_emit.wgsl"),
        Entry::Tgv(_) => with_ring!("tgv.wgsl", "tgv_fields.wgsl", "tgv_iterate.wgsl"),
        Entry::Unpack => include_str!("../../../../shaders/unpack.wgsl"),
    }
}
