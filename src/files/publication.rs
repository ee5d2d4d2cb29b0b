//! The renames that put a finished draft in its place, and the record from which a later run can finish them.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{receipt::Receipt, record};
use crate::{
    error::{Error, Result, ensure, err},
    formats::{
        Target,
        disk::{UNFINISHED, entries, flush_names, folder_of},
    },
};

/// The keys of its record, which is on the disk before the first rename.
#[derive(Serialize, Deserialize)]
pub(super) struct Publication {
    stillvox_format: u64,
    /// The entries of an earlier output that a folder is to lose.
    replaced: Vec<String>,
    pub receipt: Option<Receipt>,
}

/// Where a draft lies, and where it goes.
pub(super) struct Route<'a> {
    pub target: &'a Target,
    pub drafts: &'a Path,
    pub destination: &'a Path,
    pub force: bool,
}

impl Publication {
    /// The destination must have passed [`check_replaceable`].
    pub fn new(destination: &Path, receipt: Option<Receipt>) -> io::Result<Self> {
        let old = if destination.is_dir() { contents(destination)? } else { Vec::new() };
        Ok(Self { stillvox_format: record::FORMAT, replaced: old.iter().map(|path| name_of(path)).collect(), receipt })
    }

    /// Does the renames that are still to do.
    pub fn carry_out(&self, route: &Route<'_>) -> Result<()> {
        let draft = route.drafts.join(route.target.file_name());
        if !draft.exists() {
            return Ok(());
        }
        let outcome = if route.destination.is_dir() && draft.is_dir() {
            self.refill(route, &draft)
        } else {
            rename(route, &draft)
        };
        outcome.map_err(|error| error.about(format_args!("the result is in {}", draft.display())))
    }

    /// Puts the draft's contents in place of the destination's. One that holds its own work folder
    /// cannot be renamed, so the old entries all go before any new one comes, and the two never mix.
    fn refill(&self, &Route { drafts, destination, force, .. }: &Route<'_>, draft: &Path) -> Result<()> {
        let unwritten = |cause| Error::file("write", destination, cause);
        let mut new = contents(draft).map_err(unwritten)?;
        // Moving is far quicker than deleting, which comes afterwards. This folder gets its second name when the
        // last old entry is in it, and from then on the destination holds only new ones.
        let [filling, filled] = ["replacing", "replaced"].map(|name| folder_of(drafts).join(name));
        if !new.is_empty() && !filled.exists() {
            let (mut old, known) = (contents(destination).map_err(unwritten)?, HashSet::<_>::from_iter(&self.replaced));
            ensure!(
                old.iter().all(|path| known.contains(&name_of(path))),
                Io,
                "the folder {} has been given other files; move them out",
                destination.display()
            );
            if !force && !old.is_empty() {
                return Err(exists(destination));
            }
            // Files such as `zarr.json` describe the folders beside them, so files are moved out first and in last.
            old.sort_by_cached_key(|path| path.is_dir());
            let move_out = || {
                fs::create_dir_all(&filling)?;
                move_all(&old, &filling)?;
                flush_names(destination);
                fs::rename(&filling, &filled).map(|()| flush_names(folder_of(drafts)))
            };
            move_out().map_err(unwritten)?;
        }
        let mut places = new.iter().map(|path| destination.join(path.file_name().unwrap_or_default()));
        if let Some(taken) = places.find(|place| !force && place.symlink_metadata().is_ok()) {
            return Err(exists(&taken));
        }
        new.sort_by_cached_key(|path| !path.is_dir());
        move_all(&new, destination).map(|()| flush_names(destination)).map_err(unwritten)
    }
}

/// Renames a file with its companions, or a folder whose name is free.
fn rename(&Route { target, drafts, destination, force }: &Route<'_>, draft: &Path) -> Result<()> {
    let companions =
        target.companions().into_iter().map(|name| (drafts.join(&name), folder_of(destination).join(name)));
    let mut moves: Vec<(PathBuf, PathBuf)> = companions.filter(|(from, _)| from.exists()).collect();
    moves.push((draft.into(), destination.into()));
    moves.iter().try_for_each(|(_, to)| check_one(target, to, force))?;
    let move_in = || {
        // An old header must never describe new voxels. So it is removed first, and the new header is moved in last.
        if destination.is_file() && moves.len() > 1 {
            fs::remove_file(destination)?;
        }
        moves.iter().try_for_each(|(from, to)| fs::rename(from, to))
    };
    move_in().map(|()| flush_names(folder_of(destination))).map_err(|cause| Error::file("write", destination, cause))
}

fn move_all(paths: &[PathBuf], folder: &Path) -> io::Result<()> {
    paths.iter().try_for_each(|path| fs::rename(path, folder.join(path.file_name().unwrap_or_default())))
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// What a folder holds, work folders aside.
fn contents(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| !path.to_string_lossy().ends_with(UNFINISHED));
    Ok(paths)
}

/// An output at `path`, and the files that go with it.
pub(super) fn files_of(target: &Target, path: &Path) -> Vec<PathBuf> {
    let companions = target.companions().into_iter().map(|name| folder_of(path).join(name));
    std::iter::once(path.into()).chain(companions).collect()
}

/// Refuses to write over anything but an earlier output, and over that without `force`.
pub(super) fn check_replaceable(target: &Target, destination: &Path, force: bool) -> Result<()> {
    files_of(target, destination).iter().try_for_each(|path| check_one(target, path, force))
}

fn check_one(target: &Target, path: &Path, force: bool) -> Result<()> {
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(cause) => return Err(Error::file("write", path, cause)),
        Ok(_) => {}
    }
    let shown = path.display();
    if target.is_folder() {
        ensure!(path.is_dir(), Io, "{shown} exists and is not a folder; move it, or name another output");
        let found = contents(path).map_err(|cause| Error::file("read", path, cause))?;
        if found.is_empty() {
            return Ok(());
        }
        ensure!(
            target.could_have_written(&found),
            Io,
            "the folder {shown} holds other files than an earlier run's, so it is never replaced; name a new one"
        );
    } else {
        ensure!(path.is_file() || !path.exists(), Io, "{shown} is not an ordinary file, so it is never replaced");
    }
    if force { Ok(()) } else { Err(exists(path)) }
}

pub(super) fn exists(path: &Path) -> Error {
    err!(Io, "{} exists; add ", path.display()).then_setting("force", "true").then(" to replace it")
}
