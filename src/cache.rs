//! The user's cache folder, which holds what is useful to remember and harmless to lose.

use std::{env, path::PathBuf};

/// `STILLVOX_CACHE_DIR`, or else `stillvox` in the system's usual place. It may not exist yet.
pub(crate) fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = || match env::consts::OS {
        "windows" => variable("LOCALAPPDATA"),
        "macos" => Some(variable("HOME")?.join("Library/Caches")),
        _ => (variable("XDG_CACHE_HOME").filter(|path| path.is_absolute()))
            .or_else(|| Some(variable("HOME")?.join(".cache"))),
    };
    variable("STILLVOX_CACHE_DIR").or_else(|| Some(shared()?.join("stillvox")))
}

/// Names a file after its key. It is FNV-1a, since the standard library's hash may change with the compiler.
pub(crate) fn hash(key: &[u8]) -> u64 {
    key.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
