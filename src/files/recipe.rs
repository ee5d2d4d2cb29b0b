//! The flags that repeat a job, which its output records.

use std::path::Path;

use super::{crop, job::Job};
use crate::{
    denoise::{ProblemSettings, SETTINGS},
    formats::{
        Provenance,
        disk::resolved,
        location::{is_address, shown},
    },
    volume::Region,
};

/// All but the weight, which may not be chosen yet.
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
        // The default count may change in a later version.
        let iterations = given.tolerance.is_none().then(|| given.iterations());
        let others = vec![
            ("dataset", job.options.dataset.clone()),
            ("raw", job.options.raw.clone()),
            ("region", crop.map(|region| crop::show(region))),
            ("dtype", job.dtype.map(|dtype| dtype.to_string())),
            ("levels", job.levels.clone()),
            ("ome-zarr-version", job.ome_zarr_version.clone()),
        ];
        Self { input: name_of(&job.input), problem: ProblemSettings { iterations, ..given.clone() }, others }
    }

    pub fn provenance(&self, weight: f64) -> Provenance {
        let problem = ProblemSettings { weight: Some(weight), ..self.problem.clone() };
        // A bound that is infinite is none.
        let value = |text: Option<String>| text.filter(|text| !matches!(text.as_str(), "inf" | "-inf"));
        let settings = SETTINGS.iter().map(|setting| (setting.flag, value((setting.print)(&problem))));
        let mut arguments = Vec::new();
        for (flag, value) in settings.chain(self.others.iter().cloned()) {
            match value {
                Some(value) if value.starts_with('-') => arguments.push(format!("--{flag}={value}")),
                Some(value) => arguments.extend([format!("--{flag}"), value]),
                None => {}
            }
        }
        Provenance::new(self.input.clone(), arguments)
    }
}
