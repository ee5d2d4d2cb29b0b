//! An output that appears under its name only when it is complete.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::{TempDir, TempPath};

use crate::{
    error::{Error, Result, ensure},
    formats::is_slice_name,
};

/// A file or folder beside its destination, named `NAME.XXXXXX.partial`. Dropping it removes it.
pub(crate) struct Pending {
    draft: Draft,
    destination: PathBuf,
    force: bool,
}

enum Draft {
    File(TempPath),
    Folder(TempDir),
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_names(prefix: &str) -> tempfile::Builder<'_, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(prefix).suffix(".partial");
    names
}

impl Pending {
    pub fn new(destination: &Path, is_folder: bool, force: bool) -> Result<Self> {
        let name = destination.file_name();
        ensure!(
            name.is_some(),
            InvalidArgument,
            "{} is not a name for an output; name a file or a new folder",
            destination.display()
        );
        check_replaceable(destination, is_folder, force)?;
        // Short enough for any file system, however long the destination's own name is.
        let prefix: String = name.unwrap_or_default().to_string_lossy().chars().take(48).chain(['.']).collect();
        let (names, folder) = (draft_names(&prefix), folder_of(destination));
        // `make_in` leaves the permissions to the user's umask.
        let draft = match is_folder {
            true => names.tempdir_in(folder).map(Draft::Folder),
            false => {
                names.make_in(folder, |path| File::create_new(path)).map(|file| Draft::File(file.into_temp_path()))
            }
        };
        let draft = draft.map_err(|cause| Error::file("write", destination, cause.kind().into()).with_source(cause))?;
        Ok(Self { draft, destination: destination.components().collect(), force })
    }

    pub fn path(&self) -> &Path {
        match &self.draft {
            Draft::File(path) => path,
            Draft::Folder(folder) => folder.path(),
        }
    }

    /// Flushes the draft to the disk and gives it its name. If that name cannot be had after all,
    /// the finished draft is kept, and the error says where.
    pub fn publish(self) -> Result<()> {
        let Self { draft, destination, force } = self;
        let unwritten = |cause| Error::file("write", &destination, cause);
        let sync = |path: &Path| File::options().write(true).open(path)?.sync_all();
        let (draft, is_folder) = match draft {
            Draft::File(path) => (sync(&path).and_then(|()| Ok(path.keep()?)).map_err(unwritten)?, false),
            Draft::Folder(folder) => {
                fs::read_dir(folder.path())
                    .and_then(|mut slices| slices.try_for_each(|slice| sync(&slice?.path())))
                    .map_err(unwritten)?;
                (folder.keep(), true)
            }
        };
        check_replaceable(&destination, is_folder, force)
            .and_then(|()| replace(&draft, &destination).map_err(unwritten))
            .map_err(|error| error.about(format_args!("the result is in {}", draft.display())))
    }
}

fn replace(draft: &Path, destination: &Path) -> io::Result<()> {
    if !destination.is_dir() {
        return fs::rename(draft, destination);
    }
    // A folder cannot be renamed over another, so the old one steps aside until the new one is in.
    let aside = draft_names("replaced.").tempdir_in(folder_of(destination))?;
    let old = aside.path().join("old");
    fs::rename(destination, &old)?;
    fs::rename(draft, destination).inspect_err(|_| {
        if fs::rename(&old, destination).is_err() {
            let _ = aside.keep();
        }
    })
}

fn check_replaceable(destination: &Path, is_folder: bool, force: bool) -> Result<()> {
    let plain: PathBuf = destination.components().collect();
    match plain.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(cause) => return Err(Error::file("write", destination, cause)),
        Ok(_) => {}
    }
    let shown = destination.display();
    if is_folder {
        ensure!(plain.is_dir(), Io, "{shown} exists and is not a folder; end the name in .tif or .npy to write a file");
        let entries = fs::read_dir(&plain).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|cause| Error::file("read", destination, cause))?;
        let ours = entries.iter().all(|entry| is_slice_name(&entry.file_name()));
        ensure!(
            ours,
            Io,
            "the folder {shown} holds other files than an earlier run's slices, so it is never replaced; name a new one"
        );
        if entries.is_empty() {
            return Ok(());
        }
    }
    ensure!(force, Io, "{shown} exists; add --force to replace it");
    Ok(())
}
