//! The functions in the PTX, and which of them runs a launch.

use std::ffi::CString;

use crate::kernel::{BlockShape, Entry, Flags, Launch};

/// The flags that each blocked shape is compiled for. One more function takes any others at run time.
const FIXED_FLAGS: [Flags; 4] =
    [Flags::NONE, Flags::NO_AHEAD, Flags::OPENING, Flags::NO_AHEAD.with(Flags::OPENING, true)];

/// A function in the PTX.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Symbol {
    entry: Entry,
    /// For the blocked entry: its shape, and the flags that it is compiled for, if it is.
    block: Option<BlockShape>,
    flags: Option<Flags>,
    /// Whether it is compiled for several channels.
    is_coupled: bool,
}

impl Symbol {
    pub fn all() -> impl Iterator<Item = Self> {
        let plain = |entry| Self { entry, block: None, flags: None, is_coupled: false };
        let flags = || FIXED_FLAGS.into_iter().map(Some).chain([None]);
        let blocked =
            move |block| flags().map(move |flags| Self { block: Some(block), flags, ..plain(Entry::Blocked) });
        let coupled = [Entry::Load, Entry::Dual, Entry::Primal, Entry::Emit]
            .map(|entry| Self { is_coupled: true, ..plain(entry) });
        let others = Entry::ALL.into_iter().filter(|&entry| entry != Entry::Blocked).map(plain);
        BlockShape::ALL.into_iter().flat_map(blocked).chain(others).chain(coupled)
    }

    pub fn of(launch: &Launch) -> Self {
        let blocked = launch.variant.sweep().filter(|variant| variant.block.is_some());
        let flags = blocked.map(|variant| variant.flags).filter(|flags| FIXED_FLAGS.contains(flags));
        let is_coupled = launch.variant.sweep().is_some_and(|variant| variant.channels > 1);
        Self { entry: launch.entry, block: blocked.and_then(|variant| variant.block), flags, is_coupled }
    }

    pub fn name(self) -> CString {
        let flags = self.flags.map_or("any".into(), |flags| flags.0.to_string());
        let suffix = self
            .block
            .map(|BlockShape { invocations, rows, phases }| format!("_{invocations}x{rows}x{phases}_{flags}"));
        let prefix = if self.is_coupled { "coupled_" } else { "" };
        CString::new([prefix, self.entry.name(), &suffix.unwrap_or_default()].concat()).unwrap_or_default()
    }
}
