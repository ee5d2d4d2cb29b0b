//! What decides a run's result, so that a checkpoint or a part is never mixed with another run's.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::file_totals::FileTotals;
use crate::{
    denoise::{ProblemSettings, SETTINGS},
    error::{Error, Result, err},
    formats::disk::UNFINISHED,
};

const INPUT: &str = "input";

/// The input and every setting, each as text under its flag. Records hold this.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Description(Map<String, Value>);

impl Description {
    pub fn has_input(&self) -> bool {
        self.0.contains_key(INPUT)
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
    #[serde(flatten)]
    pub problem: ProblemSettings,
}

#[derive(Clone)]
pub(super) struct Identity {
    pub description: Description,
    /// Of a job on the same input that is given no settings.
    defaults: Description,
}

impl Identity {
    pub fn new(input_files: &[PathBuf], output: &Path, settings: &JobSettings, defaults: &JobSettings) -> Result<Self> {
        #[derive(Serialize)]
        struct Whole<'a> {
            input: &'a str,
            #[serde(flatten)]
            settings: &'a JobSettings,
        }

        // The output may lie within an input that is a store.
        let is_input =
            |path: &Path| path.file_name() != output.file_name() && !path.to_string_lossy().ends_with(UNFINISHED);
        let mut totals = FileTotals::default();
        input_files.iter().try_for_each(|path| totals.add(path, 0, &is_input))?;
        let input = &format!("{} files, {} bytes, changed {}", totals.files, totals.bytes, totals.changed);
        let describe = |settings| {
            serde_json::to_value(Whole { input, settings })
                .and_then(serde_json::from_value)
                .map_err(std::io::Error::from)
        };
        Ok(Self { description: describe(settings)?, defaults: describe(defaults)? })
    }

    /// Fails if a record is of another run. A key that the record lacks is younger than the record, so
    /// that run had the setting's default.
    pub fn check(&self, Description(recorded): &Description) -> Result<()> {
        let (Description(ours), Description(defaults)) = (&self.description, &self.defaults);
        if let Some(key) = recorded.keys().find(|key| !ours.contains_key(*key)) {
            return Err(err!(InvalidData, "it was made by a newer stillvox, with the setting `{key}`"));
        }
        for (key, now) in ours {
            match recorded.get(key).or(defaults.get(key)) {
                Some(then) if then != now => return Err(difference(key, then, now)),
                _ => {}
            }
        }
        Ok(())
    }
}

fn difference(key: &str, then: &Value, now: &Value) -> Error {
    let of_problem = SETTINGS.iter().map(|setting| (setting.flag, setting.name));
    let mut flags = of_problem.chain(["dataset", "raw", "region", "dtype"].map(|name| (name, name)));
    let Some((_, setting)) = flags.find(|(flag, _)| key.strip_prefix("--") == Some(flag)) else {
        return err!(InvalidData, "the input has another size or time of change than it had then");
    };
    let [then, now] = [then, now].map(|value| value.as_str().unwrap_or("something else"));
    err!(InvalidData, "").then_setting(setting, "").then(format!(" was {then}, and is now {now}"))
}
