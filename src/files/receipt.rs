//! The proof that a job made an output, by which the same job knows later that it has nothing to do.
//!
//! Most formats have no place for it, and a file beside the output would be litter. So it is kept in the user's cache
//! folder. Without it, the output is only a file that is in the way.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    fingerprint::Fingerprint,
    identity::Identity,
    opened::OpenedJob,
    record::{ChoiceRecord, Record, SumsRecord},
};
use crate::{
    Report, cache,
    denoise::{Certificate, RunParameters},
    error::Result,
    formats::disk::{entries, folder_of},
};

const KEPT_FOR: Duration = Duration::from_hours(90 * 24);
/// One receipt in about this many also removes the old ones.
const TIDIES_ONE_IN: u32 = 256;

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Receipt(Record<ReceiptRecord>);

#[derive(Clone, Serialize, Deserialize)]
struct ReceiptRecord {
    #[serde(flatten)]
    choice: ChoiceRecord,
    offset: f64,
    iterations: usize,
    sums: SumsRecord,
    output: Fingerprint,
}

/// `destination` has its links resolved, or is an address.
fn path_for(destination: &Path) -> Option<PathBuf> {
    let name = format!("{:016x}.json", cache::hash(destination.as_os_str().as_encoded_bytes()));
    Some(cache::folder()?.join("receipts").join(name))
}

impl Receipt {
    pub fn new(identity: &Identity, parameters: &RunParameters, sums: Certificate, output: Fingerprint) -> Self {
        let (choice, offset, iterations) =
            (ChoiceRecord::of(&parameters.choice), parameters.offset, parameters.iterations);
        Self(Record::new(identity, ReceiptRecord { choice, offset, iterations, sums: sums.into(), output }))
    }

    /// The receipt of the last output that had this place.
    pub fn recall(destination: &Path) -> Option<Self> {
        Record::read(&path_for(destination)?.into()).ok().flatten().map(Self)
    }

    pub fn remember(&self, destination: &Path) {
        let Some(path) = path_for(destination) else { return };
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder_of(&path))?;
            fs::write(&path, serde_json::to_string_pretty(self)? + "\n")?;
            if fastrand::u32(..TIDIES_ONE_IN) == 0 { remove_old(folder_of(&path)) } else { Ok(()) }
        };
        if let Err(cause) = write() {
            log::debug!("cannot write {}: {cause}", path.display());
        }
    }

    /// Whether this job made these very files.
    pub fn is_for(&self, identity: &Identity, output_files: &[PathBuf]) -> bool {
        self.0.check_is_of(identity).is_ok()
            && Fingerprint::of(output_files, |_| true).is_ok_and(|found| found == self.0.body.output)
    }

    /// What the job reported of its result, or `None` if the receipt makes no sense.
    pub fn report(&self, opened: &OpenedJob) -> Result<Option<Report>> {
        let ReceiptRecord { ref choice, offset, iterations, sums, .. } = self.0.body;
        let Some(choice) = choice.choice() else { return Ok(None) };
        let parameters = RunParameters { choice, offset, iterations, shortfalls: Vec::new() };
        let plan =
            opened.denoiser(&opened.region)?.0.plan_with(&opened.input.header.shape, opened.dtypes(), &parameters)?;
        Ok(Some(opened.report(&parameters, Certificate::from(sums), plan)))
    }
}

fn remove_old(folder: &Path) -> io::Result<()> {
    for path in entries(folder)? {
        if path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
