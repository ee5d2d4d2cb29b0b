//! Counts the files under a path, to tell whether they have changed.

use std::{io, path::Path, time::UNIX_EPOCH};

use crate::formats::disk::entries;

/// The count and size of the files at or under some paths, and the sum of the times when they changed.
#[derive(Clone, Copy, Default)]
pub(super) struct FileTotals {
    pub files: u64,
    pub bytes: u64,
    /// What they take of the disk.
    pub allocated: u64,
    pub changed: u64,
}

impl FileTotals {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut totals = Self::default();
        totals.add(path, 0, &|_| true).map(|()| totals)
    }

    /// The depth is bounded, since links may form a loop.
    pub fn add(&mut self, path: &Path, depth: usize, counts: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let metadata = path.metadata()?;
        if !metadata.is_dir() {
            let since_1970 = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            self.changed = self.changed.wrapping_add(since_1970.as_nanos() as u64);
            (self.files, self.bytes) = (self.files + 1, self.bytes + metadata.len());
            #[cfg(unix)]
            let allocated = 512 * std::os::unix::fs::MetadataExt::blocks(&metadata);
            #[cfg(not(unix))]
            let allocated = metadata.len();
            self.allocated += allocated;
        } else if depth < 10 {
            for path in entries(path)?.iter().filter(|path| path.exists() && counts(path)) {
                self.add(path, depth + 1, counts)?;
            }
        }
        Ok(())
    }
}
