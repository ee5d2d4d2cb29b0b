//! The folder in which a run keeps what is unfinished.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result, ensure, err},
    formats::disk::{entries, flush, open_kept},
};

const LOCK: &str = "stillvox.lock";
/// The record of an output that is being published.
pub(super) const PUBLICATION: &str = "publication.json";

/// A folder that is locked while it is in use, and removed afterwards.
pub(super) struct WorkFolder {
    pub path: PathBuf,
    pub kept: bool,
    lock: Option<File>,
    /// What this run wrote in the lock file, if it could. Where locks do not work, a later run overwrites it.
    token: Option<String>,
}

impl WorkFolder {
    /// Whether a run left this folder.
    pub fn is_one(path: &Path) -> bool {
        path.join(LOCK).exists() || Self::is_empty(path)
    }

    /// Whether this is a folder that holds nothing, or only a lock.
    pub fn is_empty(path: &Path) -> bool {
        entries(path).is_ok_and(|found| found.iter().all(|path| path.ends_with(LOCK)))
    }

    /// `name` is what errors call the output that it is for.
    pub fn claim(path: PathBuf, name: &Path) -> Result<Self> {
        let unwritable = |cause| Error::file("write", name, cause);
        let made = fs::create_dir(&path);
        // What an earlier run left stays until the new one has looked at it.
        let kept = made.is_err();
        match made {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                ensure!(
                    Self::is_one(&path),
                    Io,
                    "{} is in the way, and stillvox did not make it; move it",
                    path.display()
                );
            }
            made => made.map_err(unwritable)?,
        }
        let mut lock = open_kept(&path.join(LOCK)).map_err(unwritable)?;
        // Some network file systems have no locks, which must not stop a run.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(err!(Io, "another run is writing {}; wait for it, or name another output", name.display()));
        }
        let token = Some(format!("{:016x}", fastrand::u64(..) ^ u64::from(std::process::id())));
        let token = token.filter(|token| lock.write_all(token.as_bytes()).and_then(|()| flush(&lock)).is_ok());
        Ok(Self { path, kept, lock: Some(lock), token })
    }

    /// Where results wait, if the output cannot take them as they come.
    pub fn plain_file(&self) -> PathBuf {
        self.path.join("results.raw")
    }

    pub fn is_still_ours(&self) -> bool {
        let (Some(token), Some(mut lock)) = (&self.token, self.lock.as_ref()) else { return true };
        // A fresh handle sees what other machines wrote. Where locks forbid it, they also work.
        let found = fs::read_to_string(self.path.join(LOCK)).or_else(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Err(cause),
            _ => lock.rewind().and_then(|()| io::read_to_string(lock)),
        });
        found.is_ok_and(|found| found == *token)
    }

    /// Removes all that it holds. The lock stays, since it marks the folder as ours.
    pub fn clear(&mut self) -> io::Result<()> {
        self.kept = false;
        let mut paths = entries(&self.path)?;
        // That record tells the next run that the rest is only waiting to be removed.
        paths.sort_by_key(|path| path.ends_with(PUBLICATION));
        paths.iter().filter(|path| !path.ends_with(LOCK)).try_for_each(|path| remove(path))
    }
}

impl Drop for WorkFolder {
    fn drop(&mut self) {
        if !self.kept && self.is_still_ours() && self.clear().is_ok() {
            drop(self.lock.take());
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}
