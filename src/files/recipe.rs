//! The flags that repeat a job, which its output records.

use std::path::Path;

use super::{crop, job::Job};
use crate::{
    Model,
    denoise::{Choice, ProblemSettings, SETTINGS, Setting, ValueKind},
    formats::{
        Provenance,
        disk::resolved,
        location::{is_address, shown},
    },
    volume::Region,
};

/// All but what is chosen from the data, which may not be known yet.
#[derive(Clone)]
pub(super) struct Recipe {
    input: String,
    problem: ProblemSettings,
    /// The flags that are no part of the problem, each with its value.
    others: Vec<(&'static str, Option<String>)>,
}

/// Without the folders above it, which say more of its owner than of the file. A path into a store keeps the store's name.
fn name_of(input: &Path) -> String {
    if is_address(input) {
        return shown(input);
    }
    let path = if input.file_name().is_some() { input.into() } else { resolved(input) };
    let names = Vec::from_iter(path.iter().map(|name| name.to_string_lossy()));
    let store = names.iter().rposition(|name| name.to_lowercase().ends_with(".zarr"));
    names[store.unwrap_or(names.len().saturating_sub(1))..].join("/")
}

impl Recipe {
    /// `given` has the settings as the user gave them, and `crop` is the region if one was asked for.
    pub fn new(job: &Job, given: &ProblemSettings, crop: Option<&Region>) -> Self {
        let others = vec![
            ("dataset", job.options.dataset.clone()),
            ("raw", job.options.raw.clone()),
            ("region", crop.map(|region| crop::show(region))),
            ("dtype", job.dtype.map(|dtype| dtype.to_string())),
            ("levels", job.levels.clone()),
            ("ome-zarr-version", job.ome_zarr_version.clone()),
        ];
        Self { input: name_of(&job.input), problem: given.clone(), others }
    }

    pub fn chooses_iterations(&self) -> bool {
        self.problem.model == Model::Auto && self.problem.iterations.is_none()
    }

    /// Defaults are spelt out too, since a later version may have others.
    pub fn provenance(&self, choice: &Choice, iterations: usize) -> Provenance {
        let mut arguments = flags(&self.problem.with_choice(choice, iterations), |_| true);
        arguments.extend(self.others.iter().flat_map(|(flag, value)| Some(with_value(flag, value.clone()?))).flatten());
        Provenance::new(self.input.clone(), arguments)
    }
}

/// The arguments that give some of these settings.
pub(crate) fn flags(problem: &ProblemSettings, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let arguments = |setting: &Setting<ProblemSettings>| match (setting.print)(problem) {
        Some(_) if setting.kind == ValueKind::Present => vec![format!("--{}", setting.flag)],
        // A bound that is infinite is none.
        Some(value) if !matches!(value.as_str(), "inf" | "-inf") => with_value(setting.flag, value),
        _ => Vec::new(),
    };
    SETTINGS.iter().filter(|setting| is_wanted(setting.flag)).flat_map(arguments).collect()
}

fn with_value(flag: &str, value: String) -> Vec<String> {
    if value.starts_with('-') { vec![format!("--{flag}={value}")] } else { vec![format!("--{flag}"), value] }
}
