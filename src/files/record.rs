//! The JSON files that runs leave for each other. `docs/long-runs.md` has the format.

use std::io;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::identity::{Description, Identity};
use crate::{
    denoise::{Camera, Certificate, Choice},
    error::{Error, Result, ensure, err},
    formats::location::Location,
};

pub(super) const FORMAT: u64 = 1;
/// Far more than the longest list of boxes or of slices takes.
const MAX_BYTES: usize = 256 << 20;

/// What every record starts with, and then the keys of its own kind.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record<B> {
    stillvox_format: u64,
    identity: Description,
    input_sample: Option<String>,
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
        Self {
            stillvox_format: FORMAT,
            identity: identity.description.clone(),
            input_sample: Some(identity.input.sample.clone()),
            body,
        }
    }

    /// For the record of a run with this offset.
    pub fn with_offset(mut self, offset: f64) -> Self {
        if offset != 0.0 {
            self.identity.mark_offset();
        }
        self
    }

    /// Fails if it is the record of another run, and names the difference.
    pub fn check_is_of(&self, identity: &Identity) -> Result<()> {
        identity.check(&self.identity, self.input_sample.as_deref())
    }

    /// `None` if there is no such file.
    pub fn read(path: &Location) -> Result<Option<Self>> {
        read::<Self>(path)?
            .map(|record| if record.identity.has_input() { Ok(record) } else { Err(damaged(path)) })
            .transpose()
    }

    /// Replaces the file in one step.
    pub fn write(&self, path: &Location) -> Result<()> {
        write(self, path)
    }

    /// Of several processes that do this at once, the first one's record stays.
    pub fn write_if_absent(&self, path: &Location) -> Result<()> {
        path.put_if_absent(print(self)?).map_err(|error| path.failed_to("write", error))
    }
}

/// Reads any JSON file that has our [`FORMAT`]. `None` if there is no such file.
pub(super) fn read<T: DeserializeOwned>(path: &Location) -> Result<Option<T>> {
    let Some(text) = path.read(MAX_BYTES).map_err(|error| path.failed_to("read", error))? else { return Ok(None) };
    let Version { stillvox_format } = serde_json::from_slice(&text).map_err(|_| damaged(path))?;
    ensure!(stillvox_format == FORMAT, InvalidData, "{path} is from a newer stillvox; use that one");
    serde_json::from_slice(&text).map(Some).map_err(|_| damaged(path))
}

/// Replaces the file in one step, and flushes it.
pub(super) fn write(record: &impl Serialize, path: &Location) -> Result<()> {
    path.replace(print(record)?).map_err(|error| path.failed_to("write", error))
}

fn print(record: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(record)? + "\n").into())
}

pub(super) fn damaged(path: &Location) -> Error {
    err!(InvalidData, "{path} is damaged; delete its folder to start again")
}

/// A [`Choice`] in a record. One that has only `weight` is of total variation with Gaussian noise.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ChoiceRecord {
    weight: Option<f64>,
    /// Those of the channels after the first, if each has its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more_weights: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tgv_ratio: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cameras: Vec<[f64; 3]>,
}

impl ChoiceRecord {
    pub fn of(Choice { tgv_ratio, cameras, weights }: &Choice) -> Self {
        Self {
            weight: weights.first().copied(),
            more_weights: weights.iter().skip(1).copied().collect(),
            tgv_ratio: *tgv_ratio,
            cameras: cameras.iter().map(|camera| camera.numbers()).collect(),
        }
    }

    /// `None` if a number makes no sense.
    pub fn choice(&self) -> Option<Choice> {
        let weights = [&[self.weight?], &self.more_weights[..]].concat();
        let cameras = Camera::list(self.cameras.as_flattened());
        let is_sound = weights.iter().all(|&weight| weight >= 0.0)
            && cameras.iter().all(|camera| camera.is_usable())
            && self.tgv_ratio.is_none_or(|ratio| ratio > 0.0);
        is_sound.then_some(Choice { tgv_ratio: self.tgv_ratio, cameras, weights })
    }
}

/// A [`Certificate`] in a record.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SumsRecord {
    twice_gap: f64,
    /// JSON has no infinity, which the square of a clamped `f64` may be, so that is written as null.
    squared_change: Option<f64>,
    samples: u64,
    peak: f64,
    /// It may be infinite too.
    squared_rounding: Option<f64>,
    /// A record that lacks this measured the rounding of none of its samples.
    unmeasured_samples: Option<u64>,
    /// Only TGV has these three, and only shot noise the last.
    #[serde(default)]
    gap_slope: f64,
    #[serde(default)]
    gap_curvature: f64,
    #[serde(default)]
    longest_dual: f64,
    #[serde(default)]
    squared_slope: f64,
}

impl From<Certificate> for SumsRecord {
    fn from(sums: Certificate) -> Self {
        Self {
            twice_gap: sums.twice_gap,
            squared_change: Some(sums.squared_change),
            samples: sums.samples,
            peak: sums.peak.into(),
            squared_rounding: Some(sums.squared_rounding),
            unmeasured_samples: Some(sums.unmeasured_samples),
            gap_slope: sums.gap_slope,
            gap_curvature: sums.gap_curvature,
            longest_dual: sums.longest_dual,
            squared_slope: sums.squared_slope.min(f64::MAX),
        }
    }
}

impl From<SumsRecord> for Certificate {
    fn from(sums: SumsRecord) -> Self {
        Self {
            twice_gap: sums.twice_gap,
            squared_change: sums.squared_change.unwrap_or(f64::INFINITY),
            samples: sums.samples,
            peak: sums.peak as f32,
            squared_rounding: sums.unmeasured_samples.map_or(0.0, |_| sums.squared_rounding.unwrap_or(f64::INFINITY)),
            unmeasured_samples: sums.unmeasured_samples.unwrap_or(sums.samples),
            gap_slope: sums.gap_slope,
            gap_curvature: sums.gap_curvature,
            longest_dual: sums.longest_dual,
            squared_slope: sums.squared_slope,
        }
    }
}
