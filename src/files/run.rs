//! Runs a [`Job`], as a whole or as one part of several.

use std::{ops::ControlFlow, path::PathBuf};

use super::{
    crop,
    identity::{Identity, JobSettings},
    job::Job,
    opened::OpenedJob,
    output::{self, PendingOutput},
    part::Part,
    part_status::PartStatus,
    parts::StorePart,
    picture::Picture,
    prepared::{PreparedJob, keep_for_resuming},
    preview::Preview,
    progress::{StageObserver, ticks},
    publication::files_of,
    receipt::Receipt,
    scratch_copy,
    summary::Summary,
};
use crate::{
    DenoiserBuilder, Device, Plan, Report,
    denoise::{Certificate, Journal, ProblemSettings},
    error::{Result, ensure},
    formats::{Access, Header, Target, WriteOptions},
    volume::{Axes, placed, region_shape, volume_len, whole},
};

impl Job {
    /// Runs the job with these settings. Several devices share the work.
    ///
    /// # Errors
    ///
    /// As for [`Denoiser::run`](crate::Denoiser::run), [`open`](super::open) and [`create`](super::create). Whatever
    /// can be known to fail does so before any work. After a later failure, the checkpoint is kept if it is worth
    /// resuming.
    pub fn run(&self, settings: &DenoiserBuilder, devices: &[Device]) -> Result<Summary> {
        self.run_with_progress(settings, devices, |_, _| ControlFlow::Continue(()))
    }

    /// As [`run`](Self::run), calling `observer` on this thread with the stage and the fraction of it that is done.
    /// The stages are `reading`, `denoising` and `writing`, and only the second is always there. The observer cancels
    /// the job by returning [`ControlFlow::Break`].
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run), and [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    pub fn run_with_progress(
        &self,
        settings: &DenoiserBuilder,
        devices: &[Device],
        mut observer: impl FnMut(&'static str, f64) -> ControlFlow<()>,
    ) -> Result<Summary> {
        let (target, part) = (Target::for_name(&self.output)?, self.part.map(Part::checked).transpose()?);
        let opened = OpenedJob::new(self, settings, devices)?;
        output::check_apart(&target, &self.input_files(&opened))?;
        target.check(&opened.header)?;
        let stored = opened.header.clone().with_dtype(target.stored_dtype(&opened.header)?);
        let Some(part) = part else {
            let certified = !opened.is_cropped;
            let report = self.run_whole(&target, opened, &mut observer)?;
            return Ok(Summary { header: stored, report, certified, parts: None });
        };
        let (report, status) = self.run_part(part, &target, opened, &mut observer)?;
        Ok(Summary { header: stored, report, certified: false, parts: Some(status) })
    }

    fn run_whole(&self, target: &Target, opened: OpenedJob, observer: &mut StageObserver<'_>) -> Result<Report> {
        let identity = self.identity(&opened)?;
        if let Some(report) = self.finished_already(target, &opened, &identity)? {
            return Ok(report);
        }
        let mut preview = self.preview.as_ref().map(|path| Preview::new(path, self, &opened)).transpose()?;
        let (header, budget) = (opened.header.clone(), opened.host_budget);
        let mut pending = PendingOutput::new(target, self.force)?;
        let prepared = PreparedJob::new(opened, pending.work())?;
        let direct = target.in_place() && !prepared.copies.of_output;
        let results = if direct { pending.drafts_path() } else { pending.work().plain_file() };
        let mut checkpoint = prepared.checkpoint(self, &identity, pending.work(), &results)?;
        let (resumed, drafts) = (checkpoint.samples() > 0, pending.drafts()?);

        let work = || {
            if direct {
                let mut sink = checkpoint.reopen_results(|| target.create(&drafts, &header))?;
                let report = prepared.denoise(&mut *sink, &mut checkpoint, preview.as_mut(), observer)?;
                drop(sink);
                target.complete(&drafts, &header, self.encoding(budget, &mut ticks(observer, "writing")))?;
                return Ok(report);
            }
            let was_complete = checkpoint.samples() == volume_len(&whole(&header.shape));
            let (report, mut results) =
                prepared.denoise_to_plain_file(&results, &mut checkpoint, preview.as_mut(), observer)?;
            // An earlier run may have stopped in the middle of this. Only a store can be carried on with.
            if !(was_complete && target.is_store()) {
                std::fs::remove_dir_all(&drafts).and_then(|()| std::fs::create_dir(&drafts))?;
            }
            let tick = &mut ticks(observer, "writing");
            if target.in_place() {
                let sink = &mut *target.create(&drafts, &header)?;
                scratch_copy::copy(&mut results, &Access::Any, &whole(&header.shape), sink, budget, tick)?;
                target.complete(&drafts, &header, self.encoding(budget, &mut |_| Ok(())))?;
            } else {
                target.encode(&drafts, &header, &mut results, self.encoding(budget, tick))?;
            }
            Ok(report)
        };
        let report = work().map_err(|error| keep_for_resuming(error, &identity, &mut checkpoint, pending.work()))?;
        let published = pending.publish_with(|pending| {
            let checked = identity.check_input_is_unchanged();
            pending.work().kept = checked.is_ok();
            checked.map_err(|error| keep_for_resuming(error, &identity, &mut checkpoint, pending.work()))?;
            let output = pending.fingerprint()?;
            Ok(checkpoint
                .parameters()
                .map(|parameters| Receipt::new(&identity, &parameters, checkpoint.sums(), output)))
        })?;
        self.draw(preview, resumed.then_some(&header), &report)?;
        drop(published);
        Ok(report)
    }

    /// The report of this same job, if it has made the output already, and is now resumed or was stopped as it
    /// published.
    fn finished_already(&self, target: &Target, opened: &OpenedJob, identity: &Identity) -> Result<Option<Report>> {
        let mut interrupted = PendingOutput::finish_interrupted(target, self.force)?;
        if !self.resume && interrupted.is_none() {
            return Ok(None);
        }
        let destination = output::destination_of(target);
        let receipt = interrupted.as_mut().and_then(|published| published.receipt.take());
        let receipt = receipt.or_else(|| Receipt::recall(&destination));
        let Some(receipt) = receipt.filter(|receipt| receipt.is_for(identity, &files_of(target, &destination))) else {
            return Ok(None);
        };
        log::info!("{} is finished, and this same job made it", self.output.display());
        let report = receipt.report(opened.dtypes(), opened.denoiser(&opened.region)?.1);
        self.preview.iter().try_for_each(|path| Picture::finish_interrupted(path, self.force))?;
        let picture = self.preview.as_ref().filter(|path| self.force || !path.exists());
        let preview = picture.map(|path| Preview::new(path, self, opened)).transpose()?;
        self.draw(preview, Some(&opened.header), &report)?;
        Ok(Some(report))
    }

    /// `unseen` is the output's header if the preview has not seen all of the run, and must read the files.
    fn draw(&self, preview: Option<Preview>, unseen: Option<&Header>, report: &Report) -> Result<()> {
        let Some(mut preview) = preview else { return Ok(()) };
        let drawn =
            unseen.map_or(Ok(()), |header| preview.read_files(self, header)).and_then(|()| preview.write(report));
        drawn.map_err(|error| error.about(format_args!("{} is complete, but has no preview", self.output.display())))
    }

    fn run_part(
        &self,
        part: Part,
        target: &Target,
        mut opened: OpenedJob,
        observer: &mut StageObserver<'_>,
    ) -> Result<(Report, PartStatus)> {
        let (entire, plan) = opened.denoiser(&opened.region)?;
        ensure!(
            entire.problem().tolerance.is_none(),
            InvalidArgument,
            [iterations],
            "a part cannot check a tolerance, which is for the whole; give a number of iterations"
        );
        ensure!(self.preview.is_none(), InvalidArgument, "a part sees too little for a preview; try `stillvox tune`");
        let (identity, kernels) = (self.identity(&opened)?, entire.kernels());
        let (header, budget) = (opened.header.clone(), opened.host_budget);
        let mut store_part = StorePart::new(part, target, &header, &opened.axes)?;
        let (weight, offset) = store_part.join(&identity, || entire.choose_parameters(&mut *opened.input.source))?;
        let parameters = entire.first_parameters(weight, offset);
        if volume_len(&store_part.region) == 0 {
            log::info!("the output has too few chunks for part {part} to get any");
            let (sums, plan) = (Certificate::default(), Plan::for_copy(plan.cut.size, 0));
            let report = Report::of_result(&parameters, &sums.accuracy(0.0, opened.dtypes()), plan);
            return Ok((report, store_part.finish(&identity, &kernels, &sums)?));
        }

        (opened.region, opened.header.shape) =
            (placed(&store_part.region, &opened.region), region_shape(&store_part.region));
        let prepared = PreparedJob::new(opened, &store_part.work)?;
        let results = store_part.work.plain_file();
        let mut checkpoint = prepared.checkpoint(self, &identity, &mut store_part.work, &results)?;
        let work = || {
            if checkpoint.parameters().is_none() {
                checkpoint.begin(&parameters)?;
            }
            let (report, mut results) = prepared.denoise_to_plain_file(&results, &mut checkpoint, None, observer)?;
            // No chunk may enter the store if it could be a mixture.
            identity.check_input_is_unchanged()?;
            store_part.write(&mut results, self.encoding(budget, &mut ticks(observer, "writing"))).map(|()| report)
        };
        let report =
            work().map_err(|error| keep_for_resuming(error, &identity, &mut checkpoint, &mut store_part.work))?;
        Ok((report, store_part.finish(&identity, &kernels, &checkpoint.sums())?))
    }

    /// The means to write an output, once the denoiser has let go of its memory.
    fn encoding<'a>(&self, host_budget: u64, tick: &'a mut dyn FnMut(f64) -> Result<()>) -> WriteOptions<'a> {
        WriteOptions { buffer_bytes: host_budget / 2, threads: self.options.threads, tick }
    }

    fn input_files(&self, opened: &OpenedJob) -> Vec<PathBuf> {
        // A folder of slices may also hold logs that grow, and the output.
        let itself = Some(self.input.clone()).filter(|path| !path.is_dir() || opened.input.companions.is_empty());
        itself.into_iter().chain(opened.input.companions.iter().cloned()).collect()
    }

    fn identity(&self, opened: &OpenedJob) -> Result<Identity> {
        let or_none = |text: &Option<String>| text.clone().unwrap_or("none".into());
        let settings = JobSettings {
            dataset: or_none(&self.options.dataset),
            raw: or_none(&self.options.raw),
            region: crop::show(&opened.region),
            dtype: opened.header.dtype.to_string(),
            problem: opened.settings.problem.clone(),
        };
        let file = &opened.input.header;
        let defaults = JobSettings {
            dataset: or_none(&None),
            raw: or_none(&None),
            region: crop::show(&whole(&file.shape)),
            dtype: file.dtype.to_string(),
            problem: ProblemSettings {
                iterations: Some(ProblemSettings { iterations: None, ..settings.problem.clone() }.iterations()),
                axes: Axes::resolve(file.axes.as_ref(), &file.shape).ok().map(|axes| axes.to_string()),
                spacing: file.spacing.clone(),
                ..ProblemSettings::default()
            },
        };
        Identity::new(self.input_files(opened), &self.output, &settings, &defaults)
    }
}
