//! The JSON files of checkpoints and parts. `docs/long-runs.md` has the format.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::identity::{Description, Identity};
use crate::{
    denoise::Certificate,
    error::{Error, Result, ensure, err},
    formats::disk::{self, folder_of},
};

const FORMAT: u64 = 1;

/// What every record starts with, and then the keys of its own kind.
#[derive(Serialize, Deserialize)]
pub(super) struct Record<B> {
    stillvox_format: u64,
    pub identity: Description,
    #[serde(flatten)]
    pub body: B,
}

/// The one key that every format will have.
#[derive(Deserialize)]
struct Version {
    stillvox_format: u64,
}

impl<B: Serialize + DeserializeOwned> Record<B> {
    pub fn new(identity: &Identity, body: B) -> Self {
        Self { stillvox_format: FORMAT, identity: identity.description.clone(), body }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let text = match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|cause| Error::file("read", path, cause))?,
        };
        let Version { stillvox_format } = serde_json::from_slice(&text).map_err(|_| damaged(path))?;
        ensure!(stillvox_format == FORMAT, InvalidData, "{} is from a newer stillvox; use that one", path.display());
        let record = serde_json::from_slice(&text).ok().filter(|record: &Self| record.identity.has_input());
        record.map(Some).ok_or_else(|| damaged(path))
    }

    /// Replaces the file in one step.
    pub fn write(&self, path: &Path) -> Result<()> {
        let written = disk::put(folder_of(path), path, |file| self.print(file));
        written.map(|()| disk::flush_names(folder_of(path))).map_err(|cause| Error::file("write", path, cause))
    }

    /// Of several processes that do this at once, the first one's record stays.
    pub fn write_if_absent(&self, path: &Path) -> Result<()> {
        match disk::draft(folder_of(path), |file| self.print(file)).and_then(|draft| Ok(draft.persist_noclobber(path)?))
        {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(Error::file("write", path, cause)),
            _ => Ok(()),
        }
    }

    fn print(&self, file: &mut fs::File) -> io::Result<()> {
        file.write_all((serde_json::to_string_pretty(self)? + "\n").as_bytes())
    }
}

pub(super) fn damaged(path: &Path) -> Error {
    err!(InvalidData, "{} is damaged; delete its folder to start again", path.display())
}

/// A [`Certificate`] in a record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SumsRecord {
    twice_gap: f64,
    /// JSON has no infinity, which the square of a clamped `f64` may be, so that is written as null.
    squared_change: Option<f64>,
    samples: u64,
    peak: f64,
}

impl From<Certificate> for SumsRecord {
    fn from(Certificate { twice_gap, squared_change, samples, peak }: Certificate) -> Self {
        Self { twice_gap, squared_change: Some(squared_change), samples, peak: peak.into() }
    }
}

impl From<SumsRecord> for Certificate {
    fn from(SumsRecord { twice_gap, squared_change, samples, peak }: SumsRecord) -> Self {
        Self { twice_gap, squared_change: squared_change.unwrap_or(f64::INFINITY), samples, peak: peak as f32 }
    }
}
