//! The work of a job, from its checkpoint to results that are ready for the output.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use super::{
    Job,
    checkpoint::{Checkpoint, ResumePolicy},
    disk_space,
    file_totals::FileTotals,
    identity::Identity,
    opened::OpenedJob,
    plane::Tap,
    preview::Preview,
    progress::{StageObserver, ticks},
    reader::reader_bytes,
    scratch_copy::ScratchCopies,
    work_folder::WorkFolder,
};
use crate::{
    Denoiser, ErrorKind, Model, Plan, Progress, Report, Sink, Size,
    backend::block_on,
    error::{Error, Result, advise},
    formats::{Provenance, disk::folder_of, location::is_address},
    volume::{Permuted, RawVolume, Region, volume_len},
};

/// A job whose settings suit its input and its budgets.
pub(super) struct PreparedJob {
    pub opened: OpenedJob,
    pub denoiser: Denoiser,
    pub plan: Plan,
    pub copies: ScratchCopies,
    /// What the denoiser reads of the input.
    reach: Region,
    scratch: PathBuf,
}

impl PreparedJob {
    pub fn new(mut opened: OpenedJob, work: &WorkFolder) -> Result<Self> {
        let scratch = opened.scratch_or(folder_of(&work.path));
        let (denoiser, plan) = opened.denoiser(&opened.region)?;
        let reach = denoiser.reach(&opened.input.header.shape)?;
        let copies = ScratchCopies::new(&opened.input, &opened.axes, &reach, &plan, reader_bytes(opened.host_budget));
        let job = Self { opened, denoiser, plan, copies, reach, scratch };
        if !job.chooses_model() {
            job.advise_on_plan();
        }
        Ok(job)
    }

    /// If so, the plan is the largest that the job could have, until the model is known.
    fn chooses_model(&self) -> bool {
        self.denoiser.problem().model == Model::Auto
    }

    fn advise_on_plan(&self) {
        if (self.plan.work_ratio() > 1.5 && self.opened.devices.len() == 1) || self.plan.scratch_bytes() > 0 {
            advise!(
                Info,
                [device_memory, host_memory],
                "memory is tight: doing {:.1} times the work, with {} of scratch space",
                self.plan.work_ratio(),
                Size::from(self.plan.scratch_bytes())
            );
        }
    }

    /// For the state between passes, and any copy of the input.
    fn scratch_bytes(&self) -> u64 {
        let copy_bytes = volume_len(&self.reach) * self.opened.input.header.dtype.bytes() as u64;
        self.plan.scratch_bytes() + if self.copies.of_input { copy_bytes } else { 0 }
    }

    /// Chooses the model, and plans the job again for that.
    fn choose_model(&mut self, checkpoint: &mut Checkpoint) -> Result<()> {
        let opened = &mut self.opened;
        let parameters = self.denoiser.settle_parameters(&mut *opened.input.source, checkpoint)?;
        opened.settings.problem = opened.settings.problem.with_choice(&parameters.choice, parameters.iterations);
        (self.denoiser, self.plan) = opened.denoiser(&opened.region)?;
        self.reach = self.denoiser.reach(&opened.input.header.shape)?;
        // Its count was chosen to suit the picture, and not the error bound.
        if self.opened.recipe.chooses_iterations() {
            self.denoiser.silence_advice();
        }
        let opened = &self.opened;
        let buffer_bytes = reader_bytes(opened.host_budget);
        self.copies = ScratchCopies::new(&opened.input, &opened.axes, &self.reach, &self.plan, buffer_bytes);
        self.advise_on_plan();
        disk_space::check(&self.scratch, 0, &self.scratch, self.scratch_bytes())
    }

    /// Opens the checkpoint of what is written to `results`, and checks that the rest will fit.
    pub fn checkpoint(
        &self,
        job: &Job,
        identity: &Identity,
        work: &mut WorkFolder,
        results: &Path,
    ) -> Result<Checkpoint> {
        let (opened, policy) = (&self.opened, ResumePolicy { resume: job.resume, force: job.force });
        let checkpoint =
            Checkpoint::open(work, results.into(), identity.clone(), self.denoiser.kernels(), &opened.region, policy)?;
        let copies = 1 + u64::from(results == work.plain_file() && !is_address(&job.output));
        let output_bytes = (copies * opened.header.bytes()?).saturating_sub(FileTotals::of(&work.path)?.allocated);
        let scratch_bytes = if self.chooses_model() { 0 } else { self.scratch_bytes() };
        disk_space::check(folder_of(&work.path), output_bytes, &self.scratch, scratch_bytes)?;
        Ok(checkpoint)
    }

    /// Makes any copy of the input, and chooses the weight. Returns what the output is to record of the run.
    pub fn begin(&mut self, checkpoint: &mut Checkpoint, observer: &mut StageObserver<'_>) -> Result<Provenance> {
        if self.chooses_model() {
            self.choose_model(checkpoint)?;
        }
        let (budget, input) = (self.opened.own_bytes(self.opened.host_budget), &mut self.opened.input);
        // The weight and the offset come from the whole input, so a copy can serve for them only if that is whole.
        if volume_len(&self.reach) * input.header.dtype.bytes() as u64 != input.header.bytes()? {
            self.denoiser.settle_parameters(&mut *input.source, checkpoint)?;
        }
        if self.copies.of_input {
            self.copies.copy_input(
                input,
                self.reach.clone(),
                &self.scratch,
                budget,
                &mut ticks(observer, "reading"),
            )?;
        }
        let parameters = self.denoiser.settle_parameters(&mut *input.source, checkpoint)?;
        Ok(self.opened.recipe.provenance(&parameters.choice, parameters.iterations))
    }

    /// It follows [`begin`](Self::begin), and takes `self` so that the denoiser's and the reader's buffers are free
    /// afterwards.
    pub fn denoise(
        mut self,
        sink: &mut dyn Sink,
        checkpoint: &mut Checkpoint,
        preview: Option<&mut Preview>,
        observer: &mut StageObserver<'_>,
    ) -> Result<Report> {
        let input = &mut self.opened.input;
        let (seen, made) = preview.map(|preview| (&mut preview.input[..], &mut preview.output[..])).unwrap_or_default();
        let observer = &mut |progress: Progress| observer("denoising", progress.fraction());
        block_on(self.denoiser.carry_out(
            &mut Tap(&mut *input.source, seen),
            &mut Tap(sink, made),
            checkpoint,
            observer,
        ))
    }

    /// Denoises into a plain file, and returns that too.
    pub fn denoise_to_plain_file(
        self,
        path: &Path,
        checkpoint: &mut Checkpoint,
        preview: Option<&mut Preview>,
        observer: &mut StageObserver<'_>,
    ) -> Result<(Report, Permuted<RawVolume<File>>)> {
        let mut results = self.copies.results(path, &self.opened.header.shape, self.opened.header.dtype)?;
        let report = self.denoise(&mut results, checkpoint, preview, observer)?;
        checkpoint.save_if_long().map(|()| (report, results))
    }
}

/// Keeps what a run had done when it met `error`, unless another would only fail in the same way.
pub(super) fn keep_for_resuming(
    error: Error,
    identity: &Identity,
    checkpoint: &mut Checkpoint,
    work: &mut WorkFolder,
) -> Error {
    // A file that is being rewritten may fail to be read in any number of ways.
    let changed = (error.kind() != ErrorKind::Cancelled).then(|| identity.check_input_is_unchanged().err()).flatten();
    let error = changed.filter(|changed| changed.kind() == ErrorKind::InvalidData).unwrap_or(error);
    let hopeless =
        matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::InvalidArgument | ErrorKind::NotConverged);
    if checkpoint.is_worth_keeping() && !hopeless {
        // On a full disk this fails, and the last checkpoint remains.
        let _ = checkpoint.save();
        work.kept = true;
        advise!(Info, [resume = "true"], "the work so far is in {}, and the run can be resumed", work.path.display());
    }
    error
}
