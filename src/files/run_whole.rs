//! Runs a job that writes all of its output, to a disk or to a server.

use std::path::Path;

use super::{
    checkpoint::Checkpoint,
    fingerprint::Fingerprint,
    identity::Identity,
    job::Job,
    opened::OpenedJob,
    output::{self, PendingOutput},
    picture::Picture,
    prepared::{PreparedJob, keep_for_resuming},
    preview::Preview,
    progress::{StageObserver, ticks},
    publication::files_of,
    receipt::Receipt,
    scratch_copy,
    upload::Upload,
};
use crate::{
    Report, Result,
    denoise::Journal,
    formats::{Access, Header, Target},
    volume::{volume_len, whole},
};

/// What both kinds of run work with.
struct Run<'a> {
    job: &'a Job,
    target: &'a Target,
    identity: &'a Identity,
    /// The output's.
    header: Header,
    budget: u64,
    preview: Option<Preview>,
}

pub(super) fn run(
    job: &Job,
    target: &Target,
    opened: OpenedJob,
    identity: &Identity,
    observer: &mut StageObserver<'_>,
) -> Result<Report> {
    let preview = job.preview.as_ref().map(|path| Preview::new(path, job, &opened)).transpose()?;
    let run = Run { job, target, identity, header: opened.header.clone(), budget: opened.host_budget, preview };
    if target.location.is_remote() { run.onto_server(opened, observer) } else { run.onto_disk(opened, observer) }
}

impl Run<'_> {
    fn onto_disk(mut self, opened: OpenedJob, observer: &mut StageObserver<'_>) -> Result<Report> {
        let Self { job, target, identity, budget, .. } = self;
        let mut pending = PendingOutput::new(target, job.force)?;
        let mut prepared = PreparedJob::new(opened, pending.work())?;
        let direct = target.in_place() && !prepared.copies.of_output;
        let results = if direct { pending.drafts_path() } else { pending.work().plain_file() };
        let mut checkpoint = prepared.checkpoint(job, identity, pending.work(), &results)?;
        let (resumed, was_complete, drafts) =
            (checkpoint.samples() > 0, self.is_complete(&checkpoint), pending.drafts()?);

        let work = || {
            self.header.extras.provenance = Some(prepared.begin(&mut checkpoint, observer)?);
            let (header, preview) = (&self.header, self.preview.as_mut());
            if direct {
                let mut sink = checkpoint.reopen_draft(target, header, budget)?;
                let report = prepared.denoise(&mut *sink, &mut checkpoint, preview, observer)?;
                drop(sink);
                target.complete(&drafts, header, job.encoding(budget, &mut ticks(observer, "writing")))?;
                return Ok(report);
            }
            let (report, mut results) = prepared.denoise_to_plain_file(&results, &mut checkpoint, preview, observer)?;
            // An earlier run may have stopped in the middle of this. Only a store can be carried on with.
            if !(was_complete && target.is_store()) {
                std::fs::remove_dir_all(&drafts).and_then(|()| std::fs::create_dir(&drafts))?;
            }
            let tick = &mut ticks(observer, "writing");
            if target.in_place() {
                let sink = &mut *target.create(&drafts, header)?;
                scratch_copy::copy(&mut results, &Access::Any, &whole(&header.shape), sink, budget, tick)?;
                target.complete(&drafts, header, job.encoding(budget, &mut |_| Ok(())))?;
            } else {
                target.encode(&drafts, header, &mut results, job.encoding(budget, tick))?;
            }
            Ok(report)
        };
        let report = work().map_err(|error| keep_for_resuming(error, identity, &mut checkpoint, pending.work()))?;
        let published = pending.publish_with(|pending| {
            let checked = identity.check_input_is_unchanged();
            pending.work().kept = checked.is_ok();
            checked.map_err(|error| keep_for_resuming(error, identity, &mut checkpoint, pending.work()))?;
            Ok(self.receipt(&checkpoint, pending.fingerprint()?))
        })?;
        draw(job, target, self.preview, resumed.then_some(&self.header), &report)?;
        drop(published);
        Ok(report)
    }

    fn onto_server(mut self, opened: OpenedJob, observer: &mut StageObserver<'_>) -> Result<Report> {
        let Self { job, target, identity, budget, .. } = self;
        let mut upload = Upload::new(target, job.force, opened.settings.scratch.as_deref().unwrap_or(Path::new(".")))?;
        let (mut prepared, results) = (PreparedJob::new(opened, &upload.work)?, upload.work.plain_file());
        let mut checkpoint = prepared.checkpoint(job, identity, &mut upload.work, &results)?;
        let resumed = checkpoint.samples() > 0;

        let work = || {
            upload.claim(self.is_complete(&checkpoint))?;
            self.header.extras.provenance = Some(prepared.begin(&mut checkpoint, observer)?);
            let (report, mut results) =
                prepared.denoise_to_plain_file(&results, &mut checkpoint, self.preview.as_mut(), observer)?;
            identity.check_input_is_unchanged()?;
            upload.send(&self.header, &mut results, job.encoding(budget, &mut ticks(observer, "writing")))?;
            Ok(report)
        };
        let report = work().map_err(|error| keep_for_resuming(error, identity, &mut checkpoint, &mut upload.work))?;
        // The store is whole even if it cannot be listed.
        let address = [output::destination_of(target)];
        let receipt = Fingerprint::of(&address, |_| true).ok().and_then(|output| self.receipt(&checkpoint, output));
        receipt.iter().for_each(|receipt| receipt.remember(&address[0]));
        draw(job, target, self.preview, resumed.then_some(&self.header), &report).map(|()| report)
    }

    fn is_complete(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.samples() == volume_len(&whole(&self.header.shape))
    }

    fn receipt(&self, checkpoint: &Checkpoint, output: Fingerprint) -> Option<Receipt> {
        checkpoint.parameters().map(|parameters| Receipt::new(self.identity, &parameters, checkpoint.sums(), output))
    }
}

/// The report of this same job, if it has made the output already, and is now resumed or was stopped as it published.
pub(super) fn finished_already(
    job: &Job,
    target: &Target,
    opened: &OpenedJob,
    identity: &Identity,
) -> Result<Option<Report>> {
    let mut interrupted = match target.location.is_remote() {
        true => None,
        false => PendingOutput::finish_interrupted(target, job.force)?,
    };
    if !job.resume && interrupted.is_none() {
        return Ok(None);
    }
    let destination = output::destination_of(target);
    let receipt = interrupted.as_mut().and_then(|published| published.receipt.take());
    let receipt = receipt.or_else(|| Receipt::recall(&destination));
    let Some(receipt) = receipt.filter(|receipt| receipt.is_for(identity, &files_of(target, &destination))) else {
        return Ok(None);
    };
    let Some(report) = receipt.report(opened)? else { return Ok(None) };
    log::info!("{} is finished, and this same job made it", job.output.display());
    job.preview.iter().try_for_each(|path| Picture::finish_interrupted(path, job.force))?;
    let picture = job.preview.as_ref().filter(|path| job.force || !path.exists());
    let preview = picture.map(|path| Preview::new(path, job, opened)).transpose()?;
    draw(job, target, preview, Some(&opened.header), &report)?;
    Ok(Some(report))
}

/// `unseen` is the output's header if the preview has not seen all of the run, and must read the files.
fn draw(job: &Job, target: &Target, preview: Option<Preview>, unseen: Option<&Header>, report: &Report) -> Result<()> {
    let Some(mut preview) = preview else { return Ok(()) };
    let read = unseen.map_or(Ok(()), |header| preview.read_files(job, target, header));
    let drawn = read.and_then(|()| preview.write(report));
    drawn.map_err(|error| error.about(format_args!("{} is complete, but has no preview", job.output.display())))
}
