//! A store on a server, where nothing can be renamed into place.
//!
//! The results wait in a work folder on this machine. Once they are whole, any old store is deleted, the chunks are
//! sent, and the metadata goes last. Meanwhile a record in the store says whose it is, and what its objects are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{output::work_name, publication::exists, record, work_folder::WorkFolder};
use crate::{
    Source, cache,
    error::{Result, ensure},
    formats::{Header, Target, WriteOptions, disk::resolved, location::Location, zarr},
};

const CLAIM: &str = "stillvox-unfinished.json";

/// The keys of the record.
#[derive(Serialize, Deserialize)]
struct Claim {
    stillvox_format: u64,
    /// A hash of the machine's name and the work folder.
    owner: String,
    objects: Objects,
}

/// What the other objects of a claimed store are.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Objects {
    /// Whatever was there before.
    Untouched,
    /// What is left of an old store or of an abandoned run.
    Leftovers,
    /// Chunks of the results in the owner's work folder.
    Results,
}

pub(super) struct Upload {
    pub target: Target,
    pub work: WorkFolder,
    force: bool,
    owner: String,
    /// `None` unless the store holds our claim.
    objects: Option<Objects>,
}

/// Where in `folder` the work for a store on a server lies. Two stores of one name get two folders.
pub(super) fn work_path(folder: &Path, store: &Location, part: Option<usize>) -> PathBuf {
    let address = store.name();
    let name = address.file_name().unwrap_or_default().to_string_lossy();
    let part = part.map(|index| format!("-{index}")).unwrap_or_default();
    folder
        .join(work_name(format!("{name}-{:016x}{part}", cache::hash(address.as_os_str().as_encoded_bytes())).as_ref()))
}

impl Upload {
    /// Locks a work folder in `folder`, and refuses a store that may not be replaced.
    pub fn new(target: &Target, force: bool, folder: &Path) -> Result<Self> {
        let path = work_path(folder, &target.location, None);
        let work = WorkFolder::claim(path.clone(), &path)?;
        let place = format!("{} {}", sysinfo::System::host_name().unwrap_or_default(), resolved(&path).display());
        let owner = format!("{:016x}", cache::hash(place.as_bytes()));
        let upload = Self { target: target.clone(), work, force, owner, objects: None };
        upload.check_replaceable().map(|_| upload)
    }

    fn record(&self) -> Location {
        self.target.location.join(CLAIM)
    }

    /// Returns what the store's objects are to this run.
    fn check_replaceable(&self) -> Result<Objects> {
        let store = &self.target.location;
        let mut names = store.names().map_err(|error| store.failed_to("write", error))?.unwrap_or_default();
        names.retain(|name| name != CLAIM);
        if let Some(Claim { owner, objects, .. }) = record::read(&self.record())? {
            ensure!(
                owner == self.owner || (self.force && self.objects.is_none()),
                Io,
                [force = "true"],
                "another run is writing {store}, or was stopped as it did; wait for it, or take the store over"
            );
            // A claim may have outlived its run, and the store have been finished or written by another program since.
            if objects != Objects::Untouched && names.iter().all(|name| zarr::could_be_unfinished(name)) {
                return Ok(if owner == self.owner { objects } else { Objects::Leftovers });
            }
        }
        if !names.is_empty() {
            ensure!(
                zarr::could_have_written(store, &names)?,
                Io,
                "{store} holds other objects than an earlier run's, so it is never replaced; name a new store"
            );
            if !self.force {
                return Err(exists(&self.target.name));
            }
        }
        Ok(Objects::Untouched)
    }

    fn declare(&mut self, objects: Objects) -> Result<()> {
        let claim = Claim { stillvox_format: record::FORMAT, owner: self.owner.clone(), objects };
        record::write(&claim, &self.record())?;
        self.objects = Some(objects);
        Ok(())
    }

    /// Comes before any work, which also shows that the store can be written. `has_results` is whether the work folder
    /// still holds all the results of the last run.
    pub fn claim(&mut self, has_results: bool) -> Result<()> {
        let found = self.check_replaceable()?;
        self.declare(if found == Objects::Results && !has_results { Objects::Leftovers } else { found })
    }

    /// Writes the store, and carries on from the chunks that an interrupted call has sent.
    pub fn send(&mut self, header: &Header, results: &mut dyn Source, encoding: WriteOptions<'_>) -> Result<()> {
        let keeps_chunks = self.check_replaceable()? == Objects::Results && self.objects == Some(Objects::Results);
        let location = self.target.location.clone();
        if !keeps_chunks {
            self.declare(Objects::Leftovers)?;
            let cleared = zarr::withdraw(&location).and_then(|()| location.delete_all_but(CLAIM));
            cleared.map_err(|error| location.failed_to("replace", error))?;
            self.declare(Objects::Results)?;
        }
        let stored = self.target.stored(header)?;
        let store = self.target.as_store(&stored, &self.work.path, keeps_chunks);
        store.write_all_chunks(&mut *self.target.in_stored_order(results), encoding)?;
        ensure!(self.is_still_ours()?, Io, "another run has taken over {location}; leave it to that one");
        store.write_metadata()?;
        self.record().delete().map_err(|error| location.failed_to("finish", error))?;
        (self.objects, self.work.kept) = (None, false);
        Ok(())
    }

    fn is_still_ours(&self) -> Result<bool> {
        Ok(record::read::<Claim>(&self.record())?.is_some_and(|claim| claim.owner == self.owner))
    }
}

impl Drop for Upload {
    /// A store that this run has not touched is left as it was found.
    fn drop(&mut self) {
        if self.objects == Some(Objects::Untouched) && self.is_still_ours().unwrap_or(false) {
            let _ = self.record().delete();
        }
    }
}
