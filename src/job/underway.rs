//! The work of a job, from its checkpoint to results that are ready for the output.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    Job, Task, Watcher,
    census::Census,
    checkpoint::{Checkpoint, Intent},
    identity::Identity,
    plane::Tap,
    preview::Preview,
    restage::Restaging,
    room, task, ticks,
    work::WorkFolder,
};
use crate::{
    Denoiser, DenoiserBuilder, Device, ErrorKind, Plan, Progress, Report, Sink, Size,
    backend::block_on,
    error::{Error, Result, advise},
    formats::disk::folder_of,
    volume::{Permuted, RawVolume, Region, volume_len},
};

/// A job whose settings suit its input and its budgets.
pub(super) struct Underway {
    pub task: Task,
    pub denoiser: Denoiser,
    pub plan: Plan,
    pub restaging: Restaging,
    /// What the denoiser reads of the input.
    reach: Region,
    scratch: PathBuf,
}

/// Where results wait, if the output cannot take them as they come.
pub(super) fn waiting_path(work: &WorkFolder) -> PathBuf {
    work.path.join("results.raw")
}

impl Underway {
    pub fn new(
        job: &Job,
        task: Task,
        settings: DenoiserBuilder,
        devices: &[Device],
        work: &WorkFolder,
    ) -> Result<Self> {
        let scratch = job.scratch.clone().unwrap_or_else(|| folder_of(&work.path).into());
        let (denoiser, plan) = task.denoiser(settings.scratch(&scratch), &task.region, devices)?;
        if (plan.work_ratio() > 1.5 && devices.len() == 1) || plan.scratch_bytes() > 0 {
            advise!(
                Info,
                [device_memory, host_memory],
                "memory is tight: doing {:.1} times the work, with {} of scratch space",
                plan.work_ratio(),
                Size::from(plan.scratch_bytes())
            );
        }
        let reach = denoiser.reach(&task.input.header.shape)?;
        let restaging = Restaging::new(&task.input, &task.axes, &reach, &plan, task::reader_bytes(task.host_budget));
        Ok(Self { task, denoiser, plan, restaging, reach, scratch })
    }

    /// Opens the checkpoint of what is written to `results`, and checks that the rest will fit.
    pub fn checkpoint(
        &self,
        job: &Job,
        identity: &Identity,
        work: &mut WorkFolder,
        results: &Path,
    ) -> Result<Checkpoint> {
        let (task, intent) = (&self.task, Intent { resume: job.resume, force: job.force });
        let checkpoint =
            Checkpoint::open(work, results.into(), identity.clone(), self.denoiser.kernels(), &task.region, intent)?;
        let copies = 1 + u64::from(results == waiting_path(work));
        let output_bytes = (copies * task.header.bytes()?).saturating_sub(Census::of(&work.path)?.allocated);
        let copy_bytes =
            u64::from(self.restaging.of_input) * volume_len(&self.reach) * task.input.header.dtype.bytes() as u64;
        room::check(folder_of(&work.path), output_bytes, &self.scratch, self.plan.scratch_bytes() + copy_bytes)?;
        Ok(checkpoint)
    }

    /// Takes `self`, so that the denoiser's and the reader's buffers are free afterwards.
    pub fn denoise(
        mut self,
        sink: &mut dyn Sink,
        checkpoint: &mut Checkpoint,
        preview: Option<&mut Preview>,
        watcher: &mut Watcher<'_>,
    ) -> Result<Report> {
        let (budget, input) = (self.task.own_bytes(self.task.host_budget), &mut self.task.input);
        // The weight comes from the whole input, so a copy can serve for it only if that is whole.
        if volume_len(&self.reach) * input.header.dtype.bytes() as u64 != input.header.bytes()? {
            self.denoiser.set_course(&mut *input.source, checkpoint)?;
        }
        if self.restaging.of_input {
            self.restaging.copy_input(input, self.reach, &self.scratch, budget, &mut ticks(watcher, "reading"))?;
        }
        let (seen, made) = preview.map(|preview| (&mut preview.input[..], &mut preview.output[..])).unwrap_or_default();
        let observer = &mut |progress: Progress| watcher("denoising", progress.fraction());
        block_on(self.denoiser.carry_out(
            &mut Tap(&mut *input.source, seen),
            &mut Tap(sink, made),
            checkpoint,
            observer,
        ))
    }

    /// Denoises into a plain file, and returns that too.
    pub fn denoise_aside(
        self,
        path: &Path,
        checkpoint: &mut Checkpoint,
        preview: Option<&mut Preview>,
        watcher: &mut Watcher<'_>,
    ) -> Result<(Report, Permuted<RawVolume<File>>)> {
        let mut results = self.restaging.results(path, &self.task.header.shape, self.task.header.dtype)?;
        let report = self.denoise(&mut results, checkpoint, preview, watcher)?;
        checkpoint.save_if_long().map(|()| (report, results))
    }
}

/// Keeps what a run had done when it met `error`, unless another would only fail in the same way.
pub(super) fn salvage(error: Error, checkpoint: &mut Checkpoint, work: &mut WorkFolder) -> Error {
    let hopeless =
        matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidArgument | ErrorKind::NotConverged);
    if checkpoint.is_worth_keeping() && !hopeless {
        // On a full disk this fails, and the last checkpoint stands.
        let _ = checkpoint.save();
        work.kept = true;
        advise!(Info, [resume = "true"], "the work so far is in {}, and the run can be resumed", work.path.display());
    }
    error
}
