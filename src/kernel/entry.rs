//! The entry points of the GPU kernels.

/// The entry points of the shaders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    Load,
    Dual,
    Primal,
    Emit,
    Unpack,
    Blocked,
    Tgv(TgvEntry),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TgvEntry {
    Load,
    Dual,
    Primal,
    /// Follows the last iteration, and makes the dual point that the certificate needs.
    Settle,
    Emit,
}

impl Entry {
    #[cfg(any(test, feature = "cuda"))]
    pub const ALL: [Self; 11] = [
        Self::Load,
        Self::Dual,
        Self::Primal,
        Self::Emit,
        Self::Unpack,
        Self::Blocked,
        Self::Tgv(TgvEntry::Load),
        Self::Tgv(TgvEntry::Dual),
        Self::Tgv(TgvEntry::Primal),
        Self::Tgv(TgvEntry::Settle),
        Self::Tgv(TgvEntry::Emit),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Dual => "dual",
            Self::Primal => "primal",
            Self::Emit => "emit",
            Self::Unpack => "unpack",
            Self::Blocked => "blocked",
            Self::Tgv(entry) => ["tgv_load", "tgv_dual", "tgv_primal", "tgv_settle", "tgv_emit"][entry as usize],
        }
    }
}
