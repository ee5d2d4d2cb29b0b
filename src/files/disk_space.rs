//! Checks that the disks can take a job before it starts.

use std::path::Path;

use crate::{
    Size,
    error::{Result, ensure},
};

/// Some network file systems report nothing, or zero for everything, and count as endless.
pub(super) fn free_bytes(folder: &Path) -> u64 {
    fs4::statvfs(folder).ok().filter(|disk| disk.total_space() > 0).map_or(u64::MAX, |disk| disk.available_space())
}

fn check_one(folder: &Path, needed: u64, way_out: &str) -> Result<()> {
    let (free, shown) = (free_bytes(folder), folder.display());
    ensure!(
        needed <= free,
        Io,
        "{shown} has {} free, and this job needs {}; {way_out}",
        Size::from(free),
        Size::from(needed)
    );
    Ok(())
}

#[cfg(unix)]
fn same_disk(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let disk = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    disk(a) == disk(b)
}

#[cfg(not(unix))]
fn same_disk(a: &Path, b: &Path) -> bool {
    let drive = |path: &Path| path.canonicalize().ok().and_then(|path| path.iter().next().map(ToOwned::to_owned));
    drive(a) == drive(b)
}

pub(super) fn check(folder: &Path, output_bytes: u64, scratch: &Path, scratch_bytes: u64) -> Result<()> {
    check_one(folder, output_bytes, "write the output elsewhere")?;
    ensure!(scratch.is_dir(), InvalidArgument, [scratch], "{} is not a folder", scratch.display());
    let beside = if same_disk(folder, scratch) { output_bytes } else { 0 };
    check_one(scratch, scratch_bytes + beside, "choose another scratch folder, or allow more memory")
        .map_err(|error| error.then_hint(&[("scratch", ""), ("host_memory", "")]))
}
