//! What the `stillvox` binary and the Python package need besides the API. It is no part of that,
//! and may change in any release.

#[cfg(feature = "cuda")]
pub mod card;

use std::{ops::ControlFlow, path::Path, time::Duration};

pub use crate::{
    __with_element as with_element,
    cli::run as run_command,
    denoise::{Started, ValueKind},
    error::record_with,
};
use crate::{
    Denoiser, DenoiserBuilder, Device, DeviceInfo, Progress, Report, Result, Sink, Size, Source,
    denoise::SETTINGS,
    error::err,
    files::{Job, Part, Summary},
    formats::location,
    memory,
    staging::{Batch, Batches, Contents},
};

/// The host budget that a denoiser takes, given this `host_memory`.
pub fn host_budget(given: Option<Size>) -> Result<u64> {
    memory::host_budget(given)
}

/// Every device, for choosing among them without a CUDA context on each.
pub fn list_unopened() -> Vec<DeviceInfo> {
    Device::list_unopened()
}

/// For each axis, the indices that the automatic weight is chosen from, so that Dask can gather only those.
pub fn weight_sample(denoiser: &Denoiser, shape: &[usize]) -> Result<Vec<Vec<usize>>> {
    denoiser.weight_sample(shape)
}

/// What a run on `source` would choose, as the name and the text of each setting that repeats it.
pub fn choose_settings(denoiser: &Denoiser, source: &mut dyn Source) -> Result<Vec<(&'static str, String)>> {
    let chosen = denoiser.choose_settings(source)?;
    Ok(SETTINGS.iter().filter_map(|setting| Some((setting.name, (setting.print)(&chosen)?))).collect())
}

/// The offset that a run on `source` subtracts, or zero.
pub fn choose_offset(denoiser: &Denoiser, source: &mut dyn Source) -> Result<f64> {
    denoiser.choose_offset(source)
}

/// Has a denoiser of one block of a Dask array use the whole array's offset.
pub fn set_offset(builder: &mut DenoiserBuilder, offset: Option<f64>) {
    builder.offset = offset;
}

/// Makes the denoiser's runs the steps of another solver, which [`start`] may leave under way.
pub fn set_inner_step(builder: &mut DenoiserBuilder, is_inner_step: bool) {
    builder.is_inner_step = is_inner_step;
}

/// Runs a denoiser, in place if there is no source.
pub fn start(
    denoiser: &mut Denoiser,
    source: Option<&mut dyn Source>,
    sink: &mut dyn Sink,
    mut observer: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<Started> {
    denoiser.start(source, sink, &mut observer)
}

/// Waits for the denoiser's last run.
pub fn finish(denoiser: &Denoiser, started: &Started) -> Result<Report> {
    denoiser.finish(started)
}

/// The regulariser of `source`, without the weight.
pub fn variation(denoiser: &mut Denoiser, source: &mut dyn Source) -> Result<f64> {
    denoiser.variation(source)
}

/// Tells the device's pool that batches may be taken apart by [`contents`].
pub fn let_batches_move(device: &Device) -> Result<()> {
    crate::staging::let_batches_move(device)
}

/// A batch's contents, which Python may move to any thread. The pool still counts them as held by this thread.
pub fn contents(batch: Batch) -> Contents {
    batch.contents
}

/// Waits a while for the next batch, or the end, so that Python can check for Ctrl-C between tries.
pub fn is_ready_within(batches: &mut Batches, patience: Duration) -> bool {
    batches.is_ready_within(patience)
}

/// The name, the flag and the kind of every setting that changes the result.
pub fn problem_settings() -> impl Iterator<Item = (&'static str, &'static str, ValueKind)> {
    SETTINGS.iter().map(|setting| (setting.name, setting.flag, setting.kind))
}

/// Sets the one of those that has this flag, from text as the command line takes it.
pub fn set_problem_setting(builder: &mut DenoiserBuilder, flag: &str, text: &str) -> Result<()> {
    let setting = SETTINGS.iter().find(|setting| setting.flag == flag);
    let setting = setting.ok_or_else(|| err!(InvalidArgument, "there is no option `{flag}`"))?;
    setting.set(&mut builder.problem, text).map_err(|error| error.then_hint(&[(setting.name, "")]))
}

/// An address without its credentials, or `None` for a path.
pub fn shown_address(name: &Path) -> Option<String> {
    location::is_address(name).then(|| location::shown(name))
}

/// Limits a job to a part, which is written as `I/N`.
pub fn set_part(job: Job, text: &str) -> Result<Job> {
    text.parse().map(|part: Part| job.part(part.index, part.count))
}

/// What `stillvox denoise --json` prints.
pub fn summary_json(job: &Job, summary: &Summary, seconds: f64) -> String {
    crate::files::json::of_job(job, summary, seconds).to_string()
}
