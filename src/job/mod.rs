//! Denoising from file to file.

mod boxes;
mod checkpoint;
mod crop;
mod output;
pub(crate) mod phantom;
pub(crate) mod picture;
mod plane;
mod preview;
mod record;
mod restage;
mod room;
mod task;
mod tune;

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

pub(crate) use crop::Crop;
pub(crate) use output::Pending;
pub(crate) use task::Task;
pub(crate) use tune::show as show_weight;

use self::{
    checkpoint::{Checkpoint, Intent},
    plane::Tap,
    preview::Preview,
    record::Identity,
    restage::Restaging,
};
use crate::{
    DType, Denoiser, DenoiserBuilder, Device, ErrorKind, Report, Sink, Size, Source,
    error::{Result, ensure},
    formats::{Access, Encoding, Header, Opening, Target},
    volume::{Axes, Region, volume_len},
};

/// Everything about a run that a file may also say, or that concerns files.
#[derive(Default)]
pub(crate) struct Job {
    pub input: PathBuf,
    pub output: PathBuf,
    pub opening: Opening,
    pub force: bool,
    pub resume: bool,
    pub axes: Option<Axes>,
    pub spacing: Option<Vec<f64>>,
    pub region: Option<Crop>,
    pub dtype: Option<DType>,
    pub preview: Option<PathBuf>,
    /// The output's folder by default, because the system's temporary one is often in RAM.
    pub scratch: Option<PathBuf>,
    pub host_memory: Option<Size>,
}

/// Told the name of the current stage, and the share of it that is done.
pub(crate) type Watcher<'a> = dyn FnMut(&'static str, f64) -> ControlFlow<()> + 'a;

/// A job that has passed every check that can be made beforehand.
struct Underway<'a> {
    task: Task,
    target: &'a Target,
    denoiser: Denoiser,
    restaging: Restaging,
    /// What the denoiser reads of the input.
    reach: Region,
    scratch: PathBuf,
    /// Where results wait, if the output cannot take them as they come.
    waiting: Option<PathBuf>,
    preview: Option<&'a mut Preview>,
}

impl Job {
    /// Whatever can be known to fail does so before any work. Returns the output's header too.
    pub fn run(
        &self,
        settings: DenoiserBuilder,
        devices: &[Device],
        watcher: &mut Watcher<'_>,
    ) -> Result<(Header, Report)> {
        let target = Target::for_name(&self.output)?;
        let task = Task::new(self)?;
        let input_files = [std::slice::from_ref(&self.input), &task.input.companions].concat();
        check_apart(&target, &input_files)?;
        target.check(&task.header)?;
        let mut preview = self.preview.as_ref().map(|path| Preview::new(path, self, &task)).transpose()?;
        let mut pending = Pending::new(&target, self.force)?;
        let folder = output::folder_of(&pending.work().path).to_owned();
        let scratch = self.scratch.clone().unwrap_or(folder.clone());
        let (denoiser, plan) = task.denoiser(settings.scratch(&scratch), &task.region, devices)?;
        if (plan.work_ratio() > 1.5 && devices.len() == 1) || plan.scratch_bytes() > 0 {
            log::info!(
                "memory is tight: doing {:.1} times the work, with {} of scratch space (--device-memory, --host-memory)",
                plan.work_ratio(),
                Size::from(plan.scratch_bytes())
            );
        }
        let reach = denoiser.reach(&task.input.header.shape)?;
        let restaging = Restaging::new(&task.input, &task.axes, &reach, &plan, task::reader_bytes(task.host_budget));
        let waiting = (restaging.of_output || !target.in_place()).then(|| pending.work().path.join("results.raw"));

        let results = waiting.clone().unwrap_or_else(|| pending.drafts_path());
        let identity = Identity::new(&input_files, self.parameters(&task, &denoiser))?;
        let intent = Intent { resume: self.resume, force: self.force };
        let mut checkpoint =
            Checkpoint::open(pending.work(), results, identity, denoiser.kernels(), &task.region, intent)?;
        let bytes = task.header.bytes()?;
        let output_bytes =
            bytes * (1 + u64::from(waiting.is_some())) - checkpoint.samples() * task.header.dtype.bytes() as u64;
        let copy_bytes = u64::from(restaging.of_input) * volume_len(&reach) * task.input.header.dtype.bytes() as u64;
        room::check(&folder, output_bytes, &scratch, plan.scratch_bytes() + copy_bytes)?;

        let (header, resumed) = (task.header.clone(), checkpoint.samples() > 0);
        let underway =
            Underway { task, target: &target, denoiser, restaging, reach, scratch, waiting, preview: preview.as_mut() };
        match underway.finish(&pending.drafts()?, &mut checkpoint, watcher) {
            Ok(report) => {
                pending.publish()?;
                let drawn = preview.map_or(Ok(()), |mut preview| {
                    if resumed {
                        preview.read_files(self, &header)?;
                    }
                    preview.write(&report)
                });
                drawn.map_err(|error| {
                    error.about(format_args!("{} is complete, but has no preview", self.output.display()))
                })?;
                Ok((header, report))
            }
            Err(error) => {
                // These would only fail again.
                let hopeless = matches!(
                    error.kind(),
                    ErrorKind::InvalidData | ErrorKind::InvalidArgument | ErrorKind::NotConverged
                );
                if checkpoint.is_worth_keeping() && !hopeless {
                    // On a full disk this fails, and the last checkpoint stands.
                    let _ = checkpoint.save();
                    pending.work().kept = true;
                    log::info!("the work so far is in {}; add --resume to carry on", pending.work().path.display());
                }
                Err(error)
            }
        }
    }

    fn parameters(&self, task: &Task, denoiser: &Denoiser) -> Vec<(&'static str, String)> {
        let or_none = |text: &Option<String>| text.clone().unwrap_or("none".into());
        let mut parameters = vec![
            ("--dataset", or_none(&self.opening.dataset)),
            ("--raw", or_none(&self.opening.raw)),
            ("--region", crop::show(&task.region)),
            ("--dtype", task.header.dtype.to_string()),
        ];
        parameters.extend(denoiser.parameters());
        parameters
    }
}

impl Underway<'_> {
    /// Leaves the whole output in `drafts`.
    fn finish(mut self, drafts: &Path, checkpoint: &mut Checkpoint, watcher: &mut Watcher<'_>) -> Result<Report> {
        let (header, target) = (self.task.header.clone(), self.target);
        let Some(path) = self.waiting.take() else {
            return self.denoise(&mut *target.create(drafts, &header)?, checkpoint, watcher);
        };
        let (mut results, budget) =
            (self.restaging.results(&path, &header.shape, header.dtype)?, self.task.host_budget);
        let report = self.denoise(&mut results, checkpoint, watcher)?;
        checkpoint.save_if_long()?;
        // An earlier run may have stopped in the middle of this.
        std::fs::remove_dir_all(drafts).and_then(|()| std::fs::create_dir(drafts))?;
        if target.in_place() {
            let (whole, mut sink) = (whole_of(&results), target.create(drafts, &header)?);
            restage::copy(&mut results, &Access::Any, &whole, &mut *sink, budget, &mut |done| {
                watcher("writing", done)
            })?;
        } else {
            let tick = &mut |done| {
                ensure!(watcher("writing", done) == ControlFlow::Continue(()), Cancelled, "the run was cancelled");
                Ok(())
            };
            target.encode(drafts, &header, &mut results, Encoding { buffer_bytes: budget / 2, tick })?;
        }
        Ok(report)
    }

    /// Takes `self`, so that the denoiser's and the reader's buffers are free afterwards.
    fn denoise(
        mut self,
        sink: &mut dyn Sink,
        checkpoint: &mut Checkpoint,
        watcher: &mut Watcher<'_>,
    ) -> Result<Report> {
        let (budget, input) = (self.task.own_bytes(self.task.host_budget), &mut self.task.input);
        // The weight comes from the whole input, so a copy can serve for it only if that is whole.
        if self.reach != whole_of(&*input.source) {
            self.denoiser.set_course(&mut *input.source, checkpoint)?;
        }
        if self.restaging.of_input {
            self.restaging
                .copy_input(input, self.reach, &self.scratch, budget, &mut |done| watcher("reading", done))?;
        }
        let (seen, made) =
            self.preview.map(|preview| (&mut preview.input[..], &mut preview.output[..])).unwrap_or_default();
        self.denoiser.resume(&mut Tap(&mut *input.source, seen), &mut Tap(sink, made), checkpoint, &mut |progress| {
            watcher("denoising", progress.fraction())
        })
    }
}

fn whole_of(source: &dyn Source) -> Region {
    source.shape().iter().map(|&side| 0..side).collect()
}

/// Refuses an output that is, or holds, or has as a companion, one of the input's files.
fn check_apart(target: &Target, input_files: &[PathBuf]) -> Result<()> {
    let companions = target.companions().into_iter().map(|name| output::folder_of(&target.name).join(name));
    for output in std::iter::once(target.name.clone()).chain(companions) {
        let Ok(real) = output.canonicalize() else { continue };
        let clashes =
            input_files.iter().filter_map(|path| path.canonicalize().ok()).any(|path| path.starts_with(&real));
        ensure!(!clashes, InvalidArgument, "{} is the input; give the output another name", output.display());
    }
    Ok(())
}
