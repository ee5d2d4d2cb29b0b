//! Files and folders, in ways that hold on every system.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// The end of the name of whatever is still being written.
pub(crate) const UNFINISHED: &str = ".partial";

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// With links resolved, as far as it exists and its file system can say.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.file_name() {
        Some(name) => resolved(folder_of(path)).join(name),
        None => path.into(),
    })
}

/// What a folder holds, but for what systems and their file browsers put there unasked.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with("._") && ![".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"].contains(&&*name)
    });
    Ok(paths)
}

/// Opens a file to read and write it, or makes it. What it holds is kept.
pub(crate) fn open_kept(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// A file system that has no way to flush must not stop a run. On macOS, network shares have none.
pub(crate) fn flush(file: &File) -> io::Result<()> {
    const ENOTTY_AND_ENOTSUP: [Option<i32>; 2] = [Some(25), Some(45)];
    file.sync_data().or_else(|cause| match cause.kind() {
        io::ErrorKind::Unsupported | io::ErrorKind::InvalidInput => Ok(()),
        _ if cfg!(target_vendor = "apple") && ENOTTY_AND_ENOTSUP.contains(&cause.raw_os_error()) => Ok(()),
        _ => Err(cause),
    })
}

/// Flushes the names in a folder, on systems that can.
pub(crate) fn flush_names(folder: &Path) {
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
}

/// Flushes a file, or all that lies under a folder.
pub(crate) fn flush_all(path: &Path) -> io::Result<()> {
    match path.is_dir() {
        true => entries(path)?.iter().try_for_each(|path| flush_all(path)).map(|()| flush_names(path)),
        false => flush(&File::options().write(true).open(path)?),
    }
}

/// Writes and flushes a file in `folder`, which is removed again unless it is moved.
pub(crate) fn draft(folder: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<tempfile::TempPath> {
    // tempfile's own files can be read by their owner alone.
    let mut draft = tempfile::Builder::new().suffix(UNFINISHED).make_in(folder, |path| File::create_new(path))?;
    fill(draft.as_file_mut())?;
    flush(draft.as_file()).map(|()| draft.into_temp_path())
}

/// Writes a file in `folder`, and moves it to `path` once it is whole and flushed.
pub(crate) fn put(folder: &Path, path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    // On Windows this can replace a file that someone is reading, and tempfile's `persist` cannot.
    fs::rename(draft(folder, fill)?, path)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_is_replaced_whole_or_not_at_all_even_while_it_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("record");
        fs::write(&path, "old").unwrap();
        let reader = File::open(&path).unwrap();
        put(folder.path(), &path, |file| file.write_all(b"new")).unwrap();
        put(folder.path(), &path, |file| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into())))
            .unwrap_err();
        assert_eq!([io::read_to_string(reader).unwrap(), fs::read_to_string(&path).unwrap()], ["old", "new"]);
        assert_eq!(entries(folder.path()).unwrap(), [path]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_file_that_has_no_way_to_be_flushed_is_no_failure() {
        let file = File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        assert!(file.sync_data().is_err() && flush(&file).is_ok());
    }
}
