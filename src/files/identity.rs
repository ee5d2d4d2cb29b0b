//! What decides a run's result, so that a checkpoint or a part is never mixed with another run's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::fingerprint::Fingerprint;
use crate::{
    denoise::{ProblemSettings, SETTINGS},
    error::{Error, Result, ensure, err},
};

const INPUT: &str = "input";
/// A version that subtracts no offset would mix its results with those of one that does. It refuses this key.
const HAS_OFFSET: &str = "has_offset";

/// The input and every setting, each as text under its flag. Records hold this.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Description(Map<String, Value>);

impl Description {
    pub fn has_input(&self) -> bool {
        self.0.contains_key(INPUT)
    }

    pub fn mark_offset(&mut self) {
        self.0.insert(HAS_OFFSET.into(), true.into());
    }
}

/// The settings of a job that change its result, as they apply to its input.
#[derive(Serialize)]
pub(super) struct JobSettings {
    #[serde(rename = "--dataset")]
    pub dataset: String,
    #[serde(rename = "--raw")]
    pub raw: String,
    #[serde(rename = "--region")]
    pub region: String,
    #[serde(rename = "--dtype")]
    pub dtype: String,
    #[serde(rename = "--levels")]
    pub levels: String,
    #[serde(rename = "--ome-zarr-version")]
    pub ome_zarr_version: String,
    #[serde(flatten)]
    pub problem: ProblemSettings,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub description: Description,
    /// Of a job on the same input that is given no settings.
    defaults: Description,
    pub input: Fingerprint,
    input_files: Vec<PathBuf>,
    output: PathBuf,
}

fn fingerprint(input_files: &[PathBuf], output: &Path) -> Result<Fingerprint> {
    // The output may lie within an input that is a store.
    Fingerprint::of(input_files, |path| path.file_name() != output.file_name())
}

impl Identity {
    pub fn new(
        input_files: Vec<PathBuf>,
        output: &Path,
        settings: &JobSettings,
        defaults: &JobSettings,
    ) -> Result<Self> {
        #[derive(Serialize)]
        struct Whole<'a> {
            input: &'a str,
            #[serde(flatten)]
            settings: &'a JobSettings,
        }

        let input = fingerprint(&input_files, output)?;
        let describe = |settings| {
            serde_json::to_value(Whole { input: &input.totals, settings })
                .and_then(serde_json::from_value)
                .map_err(std::io::Error::from)
        };
        let (description, defaults) = (describe(settings)?, describe(defaults)?);
        Ok(Self { description, defaults, input, input_files, output: output.into() })
    }

    /// Fails if the input is no longer what it was when the run began, so that the result may be a mixture.
    pub fn check_input_is_unchanged(&self) -> Result<()> {
        ensure!(
            fingerprint(&self.input_files, &self.output)? == self.input,
            InvalidData,
            "the input changed during the run, so the result is discarded; run again once nothing is writing to it"
        );
        Ok(())
    }

    /// Fails if a record is of another run. A key that the record lacks is younger than the record, so
    /// that run had the setting's default. A record with no sample knows its input by size and time alone.
    pub fn check(&self, Description(recorded): &Description, input_sample: Option<&str>) -> Result<()> {
        let (Description(ours), Description(defaults)) = (&self.description, &self.defaults);
        if let Some(key) = recorded.keys().find(|key| !ours.contains_key(*key) && *key != HAS_OFFSET) {
            return Err(err!(InvalidData, "it was made by a newer stillvox, with the setting `{key}`"));
        }
        for (key, now) in ours {
            match recorded.get(key).or(defaults.get(key)) {
                Some(then) if then != now => return Err(difference(key, then, now)),
                _ => {}
            }
        }
        ensure!(
            input_sample.is_none_or(|sample| sample == self.input.sample),
            InvalidData,
            "the input has other content than it had then"
        );
        Ok(())
    }
}

fn difference(key: &str, then: &Value, now: &Value) -> Error {
    let of_problem = SETTINGS.iter().map(|setting| (setting.flag, setting.name));
    let of_job = ["dataset", "raw", "region", "dtype", "levels"].map(|name| (name, name));
    let mut flags = of_problem.chain(of_job).chain([("ome-zarr-version", "ome_zarr_version")]);
    let Some((_, setting)) = flags.find(|(flag, _)| key.strip_prefix("--") == Some(flag)) else {
        return err!(InvalidData, "the input has another size or time of change than it had then");
    };
    let [then, now] = [then, now].map(|value| value.as_str().unwrap_or("something else"));
    err!(InvalidData, "").then_setting(setting, "").then(format!(" was {then}, and is now {now}"))
}
