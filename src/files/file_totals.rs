//! Counts the files under a path.

use std::{fs::Metadata, io, path::Path, time::UNIX_EPOCH};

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
        for_each_file(path, &|_| true, &mut |_, metadata| totals.add(metadata)).map(|()| totals)
    }

    pub fn add(&mut self, file: &Metadata) -> io::Result<()> {
        let since_1970 = file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.changed = self.changed.wrapping_add(since_1970.as_nanos() as u64);
        (self.files, self.bytes) = (self.files + 1, self.bytes + file.len());
        #[cfg(unix)]
        let allocated = 512 * std::os::unix::fs::MetadataExt::blocks(file);
        #[cfg(not(unix))]
        let allocated = file.len();
        self.allocated += allocated;
        Ok(())
    }
}

type Visit<'a> = dyn FnMut(&Path, &Metadata) -> io::Result<()> + 'a;

/// Visits a file, or the files under a folder in the order of their names. It leaves out what `counts` refuses.
pub(super) fn for_each_file(path: &Path, counts: &dyn Fn(&Path) -> bool, visit: &mut Visit<'_>) -> io::Result<()> {
    // Links may form a loop.
    const MOST_DEPTH: usize = 10;
    let mut waiting = vec![(path.to_owned(), 0)];
    while let Some((path, depth)) = waiting.pop() {
        match path.metadata() {
            Ok(metadata) if !metadata.is_dir() => visit(&path, &metadata)?,
            Ok(_) if depth < MOST_DEPTH => {
                let mut inner = entries(&path)?;
                inner.sort_unstable();
                waiting.extend(inner.into_iter().rev().filter(|path| counts(path)).map(|path| (path, depth + 1)));
            }
            Err(cause) if depth == 0 => return Err(cause),
            // A link that leads nowhere is no file.
            _ => {}
        }
    }
    Ok(())
}
