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
}

impl Entry {
    #[cfg(any(test, feature = "cuda"))]
    pub const ALL: [Self; 6] = [Self::Load, Self::Dual, Self::Primal, Self::Emit, Self::Unpack, Self::Blocked];

    pub fn name(self) -> &'static str {
        ["load", "dual", "primal", "emit", "unpack", "blocked"][self as usize]
    }
}
