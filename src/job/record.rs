//! The JSON files in which checkpoints and parts say what they are of. `docs/long-runs.md` has the format.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use serde_json::{Map, Value, json};

use crate::{
    denoise::Certificate,
    error::{Error, Result, ensure, err},
    formats::disk::{self, UNFINISHED, entries, folder_of},
};

const FORMAT: u64 = 1;
const INPUT: &str = "input";

/// What decides a run's result: its input, and its parameters by their flags.
#[derive(Clone, Debug)]
pub(super) struct Identity(Map<String, Value>);

/// The count and size of the files at or under some paths, and the sum of the times when they changed.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    files: u64,
    pub bytes: u64,
    /// What they take of the disk.
    pub allocated: u64,
    changed: u64,
}

impl Census {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut census = Self::default();
        census.add(path, 0, &|_| true).map(|()| census)
    }

    /// The depth is bounded, since links may form a loop.
    fn add(&mut self, path: &Path, depth: usize, counts: &dyn Fn(&Path) -> bool) -> io::Result<()> {
        let metadata = path.metadata()?;
        if !metadata.is_dir() {
            let since_1970 = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            self.changed = self.changed.wrapping_add(since_1970.as_nanos() as u64);
            (self.files, self.bytes) = (self.files + 1, self.bytes + metadata.len());
            #[cfg(unix)]
            let allocated = 512 * std::os::unix::fs::MetadataExt::blocks(&metadata);
            #[cfg(not(unix))]
            let allocated = metadata.len();
            self.allocated += allocated;
        } else if depth < 10 {
            for path in entries(path)?.iter().filter(|path| path.exists() && counts(path)) {
                self.add(path, depth + 1, counts)?;
            }
        }
        Ok(())
    }
}

impl Identity {
    pub fn new(input_files: &[PathBuf], output: &Path, parameters: Vec<(&str, String)>) -> Result<Self> {
        // The output may lie within an input that is a store.
        let is_input =
            |path: &Path| path.file_name() != output.file_name() && !path.to_string_lossy().ends_with(UNFINISHED);
        let mut census = Census::default();
        input_files.iter().try_for_each(|path| census.add(path, 0, &is_input))?;
        let Census { files, bytes, changed, .. } = census;
        let input = (INPUT, format!("{files} files, {bytes} bytes, changed {changed}"));
        Ok(Self([input].into_iter().chain(parameters).map(|(key, value)| (key.into(), value.into())).collect()))
    }

    /// Says how a record's identity differs from this one, if it does. A key that the record lacks
    /// is younger than it.
    pub fn difference(&self, record: &Value) -> Option<Error> {
        let theirs = |key: &str| record["identity"][key].as_str();
        let (key, ours) = self.0.iter().find(|(key, ours)| theirs(key).is_some_and(|theirs| *ours != theirs))?;
        Some(match key.as_str() {
            INPUT => err!(InvalidData, "the input has another size or time of change than it had then"),
            _ => err!(InvalidData, "{key} was {}, and is now {}", theirs(key)?, ours.as_str()?),
        })
    }

    /// A record of this identity, with the keys of `body`.
    pub fn record(&self, body: Value) -> Value {
        let mut record = json!({ "stillvox_format": FORMAT, "identity": self.0 });
        body.as_object().into_iter().flatten().for_each(|(key, value)| record[key] = value.clone());
        record
    }
}

/// Replaces a record in one step.
pub(super) fn write(path: &Path, record: &Value) -> Result<()> {
    let written = disk::put(folder_of(path), path, |file| file.write_all(format!("{record:#}\n").as_bytes()));
    written.map(|()| disk::flush_names(folder_of(path))).map_err(|cause| Error::file("write", path, cause))
}

/// Of several processes that do this at once, the first has its way.
pub(super) fn write_if_absent(path: &Path, record: &Value) -> Result<()> {
    let draft = disk::draft(folder_of(path), |file| file.write_all(format!("{record:#}\n").as_bytes()));
    match draft.and_then(|draft| Ok(draft.persist_noclobber(path)?)) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(Error::file("write", path, cause)),
        _ => Ok(()),
    }
}

/// `None` if there is no such file.
pub(super) fn read(path: &Path) -> Result<Option<Value>> {
    let text = match fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| Error::file("read", path, cause))?,
    };
    let record: Value = serde_json::from_slice(&text).map_err(|_| damaged(path))?;
    let format = record["stillvox_format"].as_u64().filter(|_| record["identity"][INPUT].is_string());
    let format = format.ok_or_else(|| damaged(path))?;
    ensure!(format == FORMAT, InvalidData, "{} is from a newer stillvox; use that one", path.display());
    Ok(Some(record))
}

pub(super) fn damaged(path: &Path) -> Error {
    err!(InvalidData, "{} is damaged; delete its folder to start again", path.display())
}

pub(super) fn sums_to_json(sums: &Certificate) -> Value {
    json!({ "twice_gap": sums.twice_gap, "squared_change": sums.squared_change, "samples": sums.samples, "peak": sums.peak })
}

pub(super) fn sums_from_json(json: &Value) -> Option<Certificate> {
    Some(Certificate {
        twice_gap: json["twice_gap"].as_f64()?,
        // JSON has no infinity, which the square of a clamped `f64` may be.
        squared_change: json["squared_change"].as_f64().unwrap_or(f64::INFINITY),
        samples: json["samples"].as_u64()?,
        peak: json["peak"].as_f64()? as f32,
    })
}
