//! How far the parts of a job array have come, by their records.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::record::{self, Record, SumsRecord};
use crate::{
    Result,
    denoise::Certificate,
    formats::{Header, zarr::write as zarr},
};

/// The keys of `run.json`, which the first part to start writes.
#[derive(Serialize, Deserialize)]
pub(super) struct RunRecord {
    pub parts: usize,
    pub weight: f64,
    pub shape: Vec<usize>,
    pub chunk_shape: Vec<usize>,
    pub dtype: String,
    pub axes: Option<String>,
    pub spacing: Option<Vec<f64>>,
    pub unit: Option<String>,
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
    /// The parts that have yet to finish.
    pub missing: Vec<usize>,
    /// The certified bound for the whole output, once no part is missing.
    pub rms_error_bound: Option<f64>,
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only `stillvox info` shows it"))]
    pub(crate) header: Header,
    pub(super) kernels: Vec<String>,
}

impl PartStatus {
    /// `None` if this is no store of parts.
    pub(crate) fn of(store: &Path) -> Result<Option<Self>> {
        let mut status = Self::of_records(store)?;
        // The last to finish was stopped before it wrote the metadata, which any part will now do.
        if let Some(status) =
            status.as_mut().filter(|status| status.missing.is_empty() && !store.join("zarr.json").exists())
        {
            (status.missing, status.rms_error_bound) = (vec![0], None);
        }
        Ok(status)
    }

    pub(super) fn of_records(store: &Path) -> Result<Option<Self>> {
        let path = store.join(zarr::PARTS).join(RUN);
        if !path.is_file() {
            return Ok(None);
        }
        let run = Record::<RunRecord>::read(&path)?.ok_or_else(|| record::damaged(&path))?.body;
        let (weight, mut status) = (run.weight, Self::planned(run).ok_or_else(|| record::damaged(&path))?);
        let mut sums = Certificate::default();
        for index in 0..status.count {
            let path = path.with_file_name(format!("{index}.json"));
            let Some(Record { body: done, .. }) = Record::<PartRecord>::read(&path)? else {
                status.missing.push(index);
                continue;
            };
            sums.merge(done.sums.into());
            if !status.kernels.contains(&done.kernels) {
                status.kernels.push(done.kernels);
            }
        }
        status.rms_error_bound = status.missing.is_empty().then(|| sums.accuracy(weight).rms_error_bound);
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

pub(super) const MAX_PARTS: usize = 100_000;
