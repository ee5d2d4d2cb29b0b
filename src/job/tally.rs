//! How far the parts of a job array have come, by their records.

use std::path::Path;

use serde_json::Value;

use super::{
    parts::{MAX_PARTS, RUN},
    record,
};
use crate::{
    Result,
    denoise::Certificate,
    formats::{Header, zarr::write as zarr},
};

pub(crate) struct Tally {
    pub count: usize,
    pub missing: Vec<usize>,
    /// For the whole store, once no part is missing.
    pub rms_error_bound: Option<f64>,
    pub header: Header,
    pub(super) kernels: Vec<String>,
}

impl Tally {
    /// `None` if this is no store of parts.
    pub fn of(store: &Path) -> Result<Option<Self>> {
        let mut tally = Self::of_records(store)?;
        // The last to finish was stopped before it wrote the metadata, which any part will now do.
        if let Some(tally) =
            tally.as_mut().filter(|tally| tally.missing.is_empty() && !store.join("zarr.json").exists())
        {
            (tally.missing, tally.rms_error_bound) = (vec![0], None);
        }
        Ok(tally)
    }

    pub(super) fn of_records(store: &Path) -> Result<Option<Self>> {
        let path = store.join(zarr::PARTS).join(RUN);
        if !path.is_file() {
            return Ok(None);
        }
        let run = record::read(&path)?.unwrap_or_default();
        let (mut tally, weight) =
            Self::planned(&run).zip(run["weight"].as_f64()).ok_or_else(|| record::damaged(&path))?;
        let mut sums = Certificate::default();
        for index in 0..tally.count {
            let path = path.with_file_name(format!("{index}.json"));
            let Some(done) = record::read(&path)? else {
                tally.missing.push(index);
                continue;
            };
            sums.merge(record::sums_from_json(&done["sums"]).ok_or_else(|| record::damaged(&path))?);
            let kernels =
                done["kernels"].as_str().filter(|&kernels| !tally.kernels.iter().any(|known| known == kernels));
            tally.kernels.extend(kernels.map(String::from));
        }
        tally.rms_error_bound = tally.missing.is_empty().then(|| sums.verdict(weight).rms_error_bound);
        Ok(Some(tally))
    }

    fn planned(run: &Value) -> Option<Self> {
        let shape = serde_json::from_value(run["shape"].clone()).ok()?;
        let header = Header {
            axes: run["axes"].as_str()?.parse().ok(),
            spacing: serde_json::from_value(run["spacing"].clone()).ok()?,
            unit: run["unit"].as_str().map(String::from),
            ..Header::bare(shape, run["dtype"].as_str()?.parse().ok()?)
        };
        let count = run["parts"].as_u64().filter(|&count| count <= MAX_PARTS as u64)? as usize;
        Some(Self { count, missing: Vec::new(), rms_error_bound: None, header, kernels: Vec::new() })
    }

    /// The missing parts as SLURM's `--array` takes them, such as `0,3-7`.
    pub fn missing_ranges(&self) -> String {
        let show = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        self.missing.chunk_by(|a, b| a + 1 == *b).map(show).collect::<Vec<_>>().join(",")
    }
}
