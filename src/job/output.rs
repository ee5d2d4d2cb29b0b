//! An output that appears under its name only when it is complete.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Seek, Write},
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result, ensure, err},
    formats::Target,
};

const SUFFIX: &str = ".partial";
const LOCK: &str = "stillvox.lock";

/// A folder named `NAME.partial`, which holds the draft and whatever else a run needs to resume.
/// One process has it at a time. Dropping it removes it, unless it is [`kept`](WorkFolder::kept).
///
/// It lies beside its destination, or inside it if that is a folder already: such a folder may be
/// a mount point, or the only place that the user can write to.
pub(crate) struct Pending<'a> {
    target: &'a Target,
    /// With links resolved, so that they still lead to the output afterwards.
    destination: PathBuf,
    force: bool,
    work: WorkFolder,
}

/// A folder that is locked while it is in use, and removed afterwards.
pub(super) struct WorkFolder {
    pub path: PathBuf,
    pub kept: bool,
    lock: Option<File>,
    /// What this run wrote in the lock file, if it could. Where locks do not work, a later run overwrites it.
    token: Option<String>,
}

impl WorkFolder {
    /// `name` is what errors call the output that it is for.
    pub fn claim(path: PathBuf, name: &Path) -> Result<Self> {
        let unwritable = |cause| Error::file("write", name, cause);
        let made = fs::create_dir(&path);
        // What an earlier run left stays until the new one has looked at it.
        let kept = made.is_err();
        match made {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                let ours = path.join(LOCK).exists() || entries(&path).is_ok_and(|found| found.is_empty());
                ensure!(ours, Io, "{} is in the way, and stillvox did not make it; move it", path.display());
            }
            made => made.map_err(unwritable)?,
        }
        let lock = File::options().read(true).write(true).create(true).truncate(false).open(path.join(LOCK));
        let mut lock = lock.map_err(unwritable)?;
        // Some network file systems have no locks, which must not stop a run.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(err!(Io, "another run is writing {}; wait for it, or name another output", name.display()));
        }
        let token = Some(format!("{:016x}", fastrand::u64(..) ^ u64::from(std::process::id())));
        let token = token.filter(|token| lock.write_all(token.as_bytes()).and_then(|()| lock.sync_data()).is_ok());
        Ok(Self { path, kept, lock: Some(lock), token })
    }

    fn is_still_ours(&self) -> bool {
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
        entries(&self.path)?.iter().filter(|path| !path.ends_with(LOCK)).try_for_each(|path| remove(path))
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

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `NAME.partial`, short enough for any file system however long the name is.
fn work_name(destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default().to_string_lossy();
    if name.len() <= 200 {
        return format!("{name}{SUFFIX}");
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    format!("{}{:08x}{SUFFIX}", &name[..name.floor_char_boundary(190)], checksum.sum())
}

impl<'a> Pending<'a> {
    /// What an earlier run left in the folder is still there.
    pub fn new(target: &'a Target, force: bool) -> Result<Self> {
        let plain: PathBuf = target.name.components().collect();
        check_replaceable(target, &plain, force)?;
        let destination = plain.canonicalize().unwrap_or(plain);
        let [beside, inside] =
            [folder_of(&destination), &destination].map(|folder| folder.join(work_name(&destination)));
        let path = if destination.is_dir() && !beside.join(LOCK).exists() { inside } else { beside };
        Ok(Self { target, destination, force, work: WorkFolder::claim(path, &target.name)? })
    }

    pub(super) fn work(&mut self) -> &mut WorkFolder {
        &mut self.work
    }

    pub(super) fn drafts_path(&self) -> PathBuf {
        self.work.path.join("draft")
    }

    /// The folder that the format writes into, which this makes.
    pub fn drafts(&self) -> Result<PathBuf> {
        let folder = self.drafts_path();
        fs::create_dir_all(&folder).map_err(|cause| Error::file("write", &self.target.name, cause))?;
        Ok(folder)
    }

    /// Flushes the draft to the disk and gives it its name. If that name cannot be had after all,
    /// the finished draft is kept, and the error says where.
    pub fn publish(mut self) -> Result<()> {
        self.work.kept = true;
        ensure!(
            self.work.is_still_ours(),
            Io,
            "another run has taken over {}; leave it to that one",
            self.target.name.display()
        );
        let (drafts, target, destination) = (self.drafts()?, self.target, &self.destination);
        let unwritten = |cause| Error::file("write", destination, cause);
        // Whatever failed to reach the disk may be gone, so the checkpoint of an earlier flush stays.
        sync(&drafts).map_err(unwritten)?;
        let draft = drafts.join(target.file_name());
        let replace = || {
            // An old header must never describe new voxels, so it goes first, and its heir comes last.
            if destination.is_file() && !target.companions().is_empty() {
                fs::remove_file(destination)?;
            }
            for companion in target.companions() {
                fs::rename(drafts.join(&companion), folder_of(destination).join(companion))?;
            }
            if destination.is_dir() { refill(destination, &draft) } else { fs::rename(&draft, destination) }
        };
        let outcome = check_replaceable(target, destination, self.force).and_then(|()| replace().map_err(unwritten));
        self.work.kept = outcome.is_err();
        outcome.map_err(|error| error.about(format_args!("the result is in {}", draft.display())))
    }
}

pub(super) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// What a folder holds, work folders aside.
fn contents(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| !path.to_string_lossy().ends_with(SUFFIX));
    Ok(paths)
}

fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
}

/// Flushes a file, or all the files under a folder, to the disk.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    match path.is_dir() {
        true => entries(path)?.iter().try_for_each(|path| sync(path)),
        false => File::options().write(true).open(path)?.sync_data(),
    }
}

/// Puts the draft's contents in place of the destination's. One that holds its own work folder
/// cannot be renamed, so the old entries all go before any new one comes, and the two never mix.
fn refill(destination: &Path, draft: &Path) -> io::Result<()> {
    // Moving is far quicker than deleting, which comes afterwards.
    let old = tempfile::tempdir_in(folder_of(draft))?;
    for (from, to) in [(destination, old.path()), (draft, destination)] {
        // It is files that say what folders hold, so they leave first and come last.
        let mut paths = contents(from)?;
        paths.sort_by_key(|path| path.is_dir() == (from == destination));
        paths.iter().try_for_each(|path| fs::rename(path, to.join(path.file_name().unwrap_or_default())))?;
    }
    Ok(())
}

fn check_replaceable(target: &Target, destination: &Path, force: bool) -> Result<()> {
    let companions = target.companions().into_iter().map(|name| folder_of(destination).join(name));
    for path in std::iter::once(destination.into()).chain(companions) {
        match path.symlink_metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
            Err(cause) => return Err(Error::file("write", &path, cause)),
            Ok(_) => {}
        }
        let shown = path.display();
        if target.is_folder() {
            ensure!(path.is_dir(), Io, "{shown} exists and is not a folder; move it, or name another output");
            let found = contents(&path).map_err(|cause| Error::file("read", &path, cause))?;
            if found.is_empty() {
                continue;
            }
            ensure!(
                target.could_have_written(&found),
                Io,
                "the folder {shown} holds other files than an earlier run's, so it is never replaced; name a new one"
            );
        } else {
            ensure!(path.is_file() || !path.exists(), Io, "{shown} is not an ordinary file, so it is never replaced");
        }
        ensure!(force, Io, "{shown} exists; add --force to replace it");
    }
    Ok(())
}
