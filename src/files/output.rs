//! An output that appears under its name only when it is complete.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    fingerprint::Fingerprint,
    publication::{Publication, Route, check_replaceable, files_of},
    receipt::Receipt,
    record,
    work_folder::{PUBLICATION, WorkFolder},
};
use crate::{
    error::{Error, Result, ensure},
    formats::{
        Target,
        disk::{UNFINISHED, flush_all, folder_of, resolved},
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
pub(super) fn work_name(destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default().to_string_lossy();
    if name.len() <= 200 {
        return format!("{name}{UNFINISHED}");
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(name.as_bytes());
    format!("{}{:08x}{UNFINISHED}", &name[..name.floor_char_boundary(190)], checksum.sum())
}

/// An output's place, with links resolved, or its address.
pub(super) fn destination_of(target: &Target) -> PathBuf {
    if target.location.is_remote() {
        return target.location.name();
    }
    resolved(&target.name.components().collect::<PathBuf>())
}

fn work_path(destination: &Path) -> PathBuf {
    let [beside, inside] = [folder_of(destination), destination].map(|folder| folder.join(work_name(destination)));
    if destination.is_dir() && !WorkFolder::is_one(&beside) { inside } else { beside }
}

/// An output that has its name. Dropping it removes the work folder, and until then a run counts as interrupted.
pub(crate) struct Published {
    pub(super) receipt: Option<Receipt>,
    _work: WorkFolder,
}

impl PendingOutput {
    /// What an earlier run left in the folder is still there, unless that run was finished but for publishing.
    pub fn new(target: &Target, force: bool) -> Result<Self> {
        drop(Self::finish_interrupted(target, force)?);
        check_replaceable(target, &target.name.components().collect::<PathBuf>(), force)?;
        Self::claim(target, force)
    }

    fn claim(target: &Target, force: bool) -> Result<Self> {
        let destination = destination_of(target);
        let work = WorkFolder::claim(work_path(&destination), &target.name)?;
        Ok(Self { target: target.clone(), destination, force, work })
    }

    /// Finishes the publishing of a run that was stopped in the middle of it, or while it removed its work folder.
    pub(super) fn finish_interrupted(target: &Target, force: bool) -> Result<Option<Published>> {
        let work = work_path(&destination_of(target));
        if !work.join(PUBLICATION).exists() && !WorkFolder::is_empty(&work) {
            return Ok(None);
        }
        let mut pending = Self::claim(target, force)?;
        let Some(publication) = record::read(&work.join(PUBLICATION).into())? else {
            pending.work.kept = !WorkFolder::is_empty(&work);
            return Ok(Some(Published { receipt: None, _work: pending.work }));
        };
        log::info!("an earlier run was stopped as it put {} in place; finishing that", target.name.display());
        pending.carry_out(publication).map(Some)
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
    pub fn publish(self) -> Result<()> {
        self.publish_with(|_| Ok(None)).map(drop)
    }

    /// As [`publish`](Self::publish). `approve` has the last word, and may make a receipt for the flushed draft.
    pub(super) fn publish_with(
        mut self,
        approve: impl FnOnce(&mut Self) -> Result<Option<Receipt>>,
    ) -> Result<Published> {
        self.work.kept = true;
        ensure!(
            self.work.is_still_ours(),
            Io,
            "another run has taken over {}; leave it to that one",
            self.target.name.display()
        );
        let (drafts, destination) = (self.drafts()?, self.destination.clone());
        let unwritten = |cause| Error::file("write", &destination, cause);
        // Whatever failed to reach the disk may be gone, so the checkpoint of an earlier flush stays.
        flush_all(&drafts).map_err(unwritten)?;
        let receipt = approve(&mut self)?;
        let draft = drafts.join(self.target.file_name());
        check_replaceable(&self.target, &destination, self.force)
            .map_err(|error| error.about(format_args!("the result is in {}", draft.display())))?;
        let publication = Publication::new(&destination, receipt).map_err(unwritten)?;
        record::write(&publication, &self.work.path.join(PUBLICATION).into())?;
        self.carry_out(publication)
    }

    /// The fingerprint that the output will have, since renaming changes none of it.
    pub(super) fn fingerprint(&self) -> Result<Fingerprint> {
        Fingerprint::of(&files_of(&self.target, &self.drafts_path().join(self.target.file_name())), |_| true)
    }

    fn carry_out(mut self, publication: Publication) -> Result<Published> {
        let Self { target, destination, force, .. } = &self;
        publication.carry_out(&Route { target, drafts: &self.drafts_path(), destination, force: *force })?;
        publication.receipt.iter().for_each(|receipt| receipt.remember(destination));
        self.work.kept = false;
        Ok(Published { receipt: publication.receipt, _work: self.work })
    }
}

/// Refuses an output that is, or holds, or has as a companion, one of the input's files.
pub(super) fn check_apart(target: &Target, input_files: &[PathBuf]) -> Result<()> {
    let clashes = |output: &PathBuf| match target.location.is_remote() {
        true => input_files.iter().any(|address| address.starts_with(output)),
        false => output.exists() && input_files.iter().any(|path| resolved(path).starts_with(resolved(output))),
    };
    // The companions of an output that is a link go beside what it leads to.
    ensure!(
        !files_of(target, &destination_of(target)).iter().any(clashes),
        InvalidArgument,
        "{} is the input, or would replace a part of it; name another output",
        target.name.display()
    );
    Ok(())
}
