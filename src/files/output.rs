//! An output that appears under its name only when it is complete.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::work_folder::{LOCK, WorkFolder};
use crate::{
    error::{Error, Result, ensure, err},
    formats::{
        Target,
        disk::{UNFINISHED, entries, flush_all, flush_names, folder_of, resolved},
    },
};

/// A folder named `NAME.partial`, which holds the draft and whatever else a run needs to resume.
/// One process has it at a time. Dropping it removes it, unless it is [`kept`](WorkFolder::kept).
///
/// It lies beside its destination, or inside it if that is a folder already: such a folder may be
/// a mount point, or the only place that the user can write to.
pub(crate) struct PendingOutput {
    pub target: Target,
    /// With links resolved, so that they still lead to the output afterwards.
    destination: PathBuf,
    force: bool,
    work: WorkFolder,
}

/// `NAME.partial`, short enough for any file system however long the name is.
fn work_name(destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default().to_string_lossy();
    if name.len() <= 200 {
        return format!("{name}{UNFINISHED}");
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    format!("{}{:08x}{UNFINISHED}", &name[..name.floor_char_boundary(190)], checksum.sum())
}

impl PendingOutput {
    /// What an earlier run left in the folder is still there.
    pub fn new(target: &Target, force: bool) -> Result<Self> {
        let plain: PathBuf = target.name.components().collect();
        check_replaceable(target, &plain, force)?;
        let destination = plain.canonicalize().unwrap_or(plain);
        let [beside, inside] =
            [folder_of(&destination), &destination].map(|folder| folder.join(work_name(&destination)));
        let path = if destination.is_dir() && !beside.join(LOCK).exists() { inside } else { beside };
        Ok(Self { target: target.clone(), destination, force, work: WorkFolder::claim(path, &target.name)? })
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
        let (drafts, target, destination) = (self.drafts()?, &self.target, &self.destination);
        let unwritten = |cause| Error::file("write", destination, cause);
        // Whatever failed to reach the disk may be gone, so the checkpoint of an earlier flush stays.
        flush_all(&drafts).map_err(unwritten)?;
        let draft = drafts.join(target.file_name());
        let replace = || {
            // An old header must never describe new voxels. So it is removed first, and the new header is moved in
            // last.
            if destination.is_file() && !target.companions().is_empty() {
                fs::remove_file(destination)?;
            }
            for companion in target.companions() {
                fs::rename(drafts.join(&companion), folder_of(destination).join(companion))?;
            }
            if destination.is_dir() {
                refill(destination, &draft).map(|()| flush_names(destination))
            } else {
                fs::rename(&draft, destination).map(|()| flush_names(folder_of(destination)))
            }
        };
        let outcome = check_replaceable(target, destination, self.force).and_then(|()| replace().map_err(unwritten));
        self.work.kept = outcome.is_err();
        outcome.map_err(|error| error.about(format_args!("the result is in {}", draft.display())))
    }
}

/// What a folder holds, work folders aside.
fn contents(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| !path.to_string_lossy().ends_with(UNFINISHED));
    Ok(paths)
}

/// Puts the draft's contents in place of the destination's. One that holds its own work folder
/// cannot be renamed, so the old entries all go before any new one comes, and the two never mix.
fn refill(destination: &Path, draft: &Path) -> io::Result<()> {
    // Moving is far quicker than deleting, which comes afterwards.
    let old = tempfile::tempdir_in(folder_of(draft))?;
    for (from, to) in [(destination, old.path()), (draft, destination)] {
        // Files such as `zarr.json` describe the folders beside them, so files are moved out first and moved in last.
        let mut paths = contents(from)?;
        paths.sort_by_key(|path| path.is_dir() == (from == destination));
        paths.iter().try_for_each(|path| fs::rename(path, to.join(path.file_name().unwrap_or_default())))?;
    }
    Ok(())
}

/// An output at `path`, and the files that go with it.
fn files_of(target: &Target, path: &Path) -> Vec<PathBuf> {
    let companions = target.companions().into_iter().map(|name| folder_of(path).join(name));
    std::iter::once(path.into()).chain(companions).collect()
}

/// Refuses an output that is, or holds, or has as a companion, one of the input's files.
pub(super) fn check_apart(target: &Target, input_files: &[PathBuf]) -> Result<()> {
    // The companions of an output that is a link go beside what it leads to.
    for output in files_of(target, &resolved(&target.name)).iter().filter(|output| output.exists()) {
        let (real, shown) = (resolved(output), target.name.display());
        let clashes = input_files.iter().any(|path| resolved(path).starts_with(&real));
        ensure!(!clashes, InvalidArgument, "{shown} is the input, or would replace a part of it; name another output");
    }
    Ok(())
}

fn check_replaceable(target: &Target, destination: &Path, force: bool) -> Result<()> {
    for path in files_of(target, destination) {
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
        if !force {
            return Err(err!(Io, "{shown} exists; add ").then_setting("force", "true").then(" to replace it"));
        }
    }
    Ok(())
}
