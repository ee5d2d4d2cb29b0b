//! How far the parts of a job array have come, by their records.

use std::{path::Path, sync::Mutex};

use serde::{Deserialize, Serialize};

use super::{
    part::{MAX_PARTS, Part},
    record::{self, ChoiceRecord, Record, SumsRecord},
};
use crate::{
    denoise::Certificate,
    error::{Result, lock},
    formats::{
        Header,
        location::{Location, is_refusal},
        threads::share,
        zarr::{self, StoreKind},
    },
    kernel::InOut,
    volume::{Axes, checked_len},
};

/// The keys of `run.json`, which the first part to start writes.
#[derive(Serialize, Deserialize)]
pub(super) struct RunRecord {
    pub parts: usize,
    #[serde(flatten)]
    pub choice: ChoiceRecord,
    /// A record that lacks this has the count of its settings.
    pub iterations: Option<usize>,
    #[serde(default)]
    pub couples_channels: bool,
    #[serde(default)]
    pub offset: f64,
    pub shape: Vec<usize>,
    pub chunk_shape: Vec<usize>,
    pub dtype: String,
    pub axes: Option<String>,
    pub spacing: Option<Vec<f64>>,
    pub unit: Option<String>,
    /// A record that lacks this is of a store on a disk, in Zarr 3.
    pub store: Option<StoreKind>,
}

impl RunRecord {
    /// The chunks along each axis, or `None` if the shapes make no sense.
    fn chunk_counts(&self) -> Option<Vec<usize>> {
        let has_samples = |shape: &[usize]| checked_len(shape).is_some_and(|len| len > 0) && !shape.is_empty();
        let is_sound = has_samples(&self.shape) && has_samples(&self.chunk_shape);
        let counts = self.shape.iter().zip(&self.chunk_shape).map(|(side, &chunk)| side.div_ceil(chunk));
        (is_sound && self.shape.len() == self.chunk_shape.len()).then(|| counts.collect())
    }
}

/// The keys of the record that each part leaves when its chunks are on the disk.
#[derive(Serialize, Deserialize)]
pub(super) struct PartRecord {
    pub kernels: String,
    pub sums: SumsRecord,
}

/// How far the [parts](super::Job::part) of one output have come.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartStatus {
    /// How many parts there are.
    pub count: usize,
    /// The parts that have yet to finish, or whose chunks are gone.
    pub missing: Vec<usize>,
    /// The certified bound for the whole output, once no part is missing.
    pub rms_error_bound: Option<f64>,
    /// The same with the rounding to the output's type, as in a [`Report`](crate::Report).
    pub rms_output_error_bound: Option<f64>,
    pub(crate) header: Header,
    pub(super) kernels: Vec<String>,
}

/// When every chunk of the parts that have a record is looked for. Otherwise, only the first of each is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ChunkCheck {
    Always,
    /// A thousand parts should not each go over the whole store.
    OnceAllAreRecorded,
}

impl PartStatus {
    /// `None` if this is no store of parts.
    pub(crate) fn of(store: &Path) -> Result<Option<Self>> {
        let store = Location::of(store)?;
        let mut status = match Self::of_records(&store, ChunkCheck::Always) {
            // Some servers refuse a name that they lack.
            Err(error) if is_refusal(&error) => return Ok(None),
            status => status?,
        };
        // The last to finish was stopped before it wrote the metadata, which any part will now do.
        if let Some(status) = status.as_mut().filter(|status| status.missing.is_empty())
            && !zarr::is_complete(&store)?
        {
            (status.missing, status.rms_error_bound, status.rms_output_error_bound) = (vec![0], None, None);
        }
        Ok(status)
    }

    pub(super) fn of_records(store: &Location, check: ChunkCheck) -> Result<Option<Self>> {
        let records = store.join(zarr::PARTS);
        let path = records.join(RUN);
        if !store.is_remote() && !path.name().is_file() {
            return Ok(None);
        }
        let Some(Record { body: run, .. }) = Record::<RunRecord>::read(&path)? else { return Ok(None) };
        // The store may have been renamed, so its name does not say whether it is OME-Zarr.
        let by_its_folders = || if store.join("0").name().is_dir() { StoreKind::Ome05 } else { StoreKind::Array };
        let kind = run.store.unwrap_or_else(by_its_folders);
        let (choice, counts) = run.choice.choice().zip(run.chunk_counts()).ok_or_else(|| record::damaged(&path))?;
        let couples_channels = run.couples_channels;
        let mut status = Self::planned(run).ok_or_else(|| record::damaged(&path))?;
        let axes =
            Axes::resolve(status.header.axes.as_ref(), &status.header.shape).map_err(|_| record::damaged(&path))?;

        let read = Mutex::new(Vec::from_iter((0..status.count).map(|_| None)));
        share(store.requests_at_once().unwrap_or(1), 0..status.count, |index| {
            let done = Record::<PartRecord>::read(&records.join(&format!("{index}.json")))?;
            lock(&read)[index] = done.map(|done| done.body);
            Ok(())
        })?;
        let records = std::mem::take(&mut *lock(&read));
        let most = if check == ChunkCheck::Always || records.iter().all(Option::is_some) { usize::MAX } else { 1 };
        let mut sums = Certificate::default();
        for (index, done) in records.into_iter().enumerate() {
            let chunks = Part { index, count: status.count }.share(&counts, &axes, couples_channels);
            let has_chunks = done.is_some() && zarr::has_chunks(store, kind, &chunks, most)?;
            let Some(done) = done.filter(|_| has_chunks) else {
                status.missing.push(index);
                continue;
            };
            sums.merge(done.sums.into());
            if !status.kernels.contains(&done.kernels) {
                status.kernels.push(done.kernels);
            }
        }
        if status.missing.is_empty() {
            // The input's type has no part in the two bounds.
            let accuracy = sums.accuracy(&choice, false, InOut::both(status.header.dtype));
            status.rms_error_bound = Some(accuracy.rms_error_bound);
            status.rms_output_error_bound = Some(accuracy.rms_output_error_bound);
        }
        Ok(Some(status))
    }

    fn planned(run: RunRecord) -> Option<Self> {
        let header = Header {
            axes: run.axes?.parse().ok(),
            spacing: run.spacing,
            unit: run.unit,
            ..Header::bare(run.shape, run.dtype.parse().ok()?)
        };
        (run.parts <= MAX_PARTS).then(|| Self {
            count: run.parts,
            missing: Vec::new(),
            rms_error_bound: None,
            rms_output_error_bound: None,
            header,
            kernels: Vec::new(),
        })
    }

    /// The missing parts as SLURM's `--array` takes them, such as `0,3-7`.
    pub(crate) fn missing_ranges(&self) -> String {
        let show = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        self.missing.chunk_by(|a, b| a + 1 == *b).map(show).collect::<Vec<_>>().join(",")
    }
}

pub(super) const RUN: &str = "run.json";
