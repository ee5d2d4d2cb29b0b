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

const DRAFT_SUFFIX: &str = ".partial";

/// A file or folder named `NAME.XXXXXX.partial`. Dropping it removes it.
///
/// It lies beside its destination, or inside it if that is a folder already: such a folder may be
/// a mount point, or the only place that the user can write to.
pub(crate) struct Pending {
    draft: Draft,
    /// With links resolved, so that they still lead to the output afterwards.
    destination: PathBuf,
    force: bool,
}

enum Draft {
    File(TempPath),
    Folder(TempDir),
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_names(prefix: &str) -> tempfile::Builder<'_, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(prefix).suffix(DRAFT_SUFFIX);
    names
}

impl Pending {
    pub fn new(name: &Path, is_folder: bool, force: bool) -> Result<Self> {
        let plain: PathBuf = name.components().collect();
        check_replaceable(&plain, is_folder, force)?;
        let destination = plain.canonicalize().unwrap_or(plain);
        // Short enough for any file system, however long the destination's own name is.
        let prefix: String =
            destination.file_name().unwrap_or_default().to_string_lossy().chars().take(48).chain(['.']).collect();
        let (names, folder) =
            (draft_names(&prefix), if destination.is_dir() { &destination } else { folder_of(&destination) });
        // `make_in` leaves the permissions to the user's umask.
        let draft = match is_folder {
            true => names.tempdir_in(folder).map(Draft::Folder),
            false => {
                names.make_in(folder, |path| File::create_new(path)).map(|file| Draft::File(file.into_temp_path()))
            }
        };
        let draft = draft.map_err(|cause| Error::file("write", name, cause.kind().into()).with_source(cause))?;
        Ok(Self { draft, destination, force })
    }

    pub fn path(&self) -> &Path {
        match &self.draft {
            Draft::File(path) => path,
            Draft::Folder(folder) => folder.path(),
        }
    }

    /// The folder that the draft is in.
    pub fn folder(&self) -> &Path {
        folder_of(self.path())
    }

    /// Flushes the draft to the disk and gives it its name. If that name cannot be had after all,
    /// the finished draft is kept, and the error says where.
    pub fn publish(self) -> Result<()> {
        let Self { draft, destination, force } = self;
        let unwritten = |cause| Error::file("write", &destination, cause);
        let sync = |path: &PathBuf| File::options().write(true).open(path)?.sync_all();
        let (draft, is_folder) = match draft {
            Draft::File(path) => (sync(&path.to_path_buf()).and_then(|()| Ok(path.keep()?)).map_err(unwritten)?, false),
            Draft::Folder(folder) => {
                contents(folder.path()).and_then(|slices| slices.iter().try_for_each(sync)).map_err(unwritten)?;
                (folder.keep(), true)
            }
        };
        check_replaceable(&destination, is_folder, force)
            .and_then(|()| replace(&draft, &destination).map_err(unwritten))
            .map_err(|error| error.about(format_args!("the result is in {}", draft.display())))
    }
}

/// What a folder holds, drafts aside.
fn contents(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| !path.to_string_lossy().ends_with(DRAFT_SUFFIX));
    Ok(paths)
}

fn replace(draft: &Path, destination: &Path) -> io::Result<()> {
    if !destination.is_dir() {
        return fs::rename(draft, destination);
    }
    // The old slices all go before any new one comes, so the two runs never mix.
    contents(destination)?.iter().try_for_each(fs::remove_file)?;
    for slice in contents(draft)? {
        fs::rename(&slice, destination.join(slice.file_name().unwrap_or_default()))?;
    }
    fs::remove_dir(draft)
}

fn check_replaceable(destination: &Path, is_folder: bool, force: bool) -> Result<()> {
    match destination.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(cause) => return Err(Error::file("write", destination, cause)),
        Ok(_) => {}
    }
    let shown = destination.display();
    if is_folder {
        ensure!(
            destination.is_dir(),
            Io,
            "{shown} exists and is not a folder; end the name in .tif or .npy to write a file"
        );
        let found = contents(destination).map_err(|cause| Error::file("read", destination, cause))?;
        let ours = found.iter().all(|path| path.file_name().is_some_and(is_slice_name));
        ensure!(
            ours,
            Io,
            "the folder {shown} holds other files than an earlier run's slices, so it is never replaced; name a new one"
        );
        if found.is_empty() {
            return Ok(());
        }
    } else {
        ensure!(
            destination.is_file() || !destination.exists(),
            Io,
            "{shown} is not an ordinary file, so it is never replaced"
        );
    }
    ensure!(force, Io, "{shown} exists; add --force to replace it");
    Ok(())
}
