//! Denoising from file to file.

mod boxes;
mod checkpoint;
mod crop;
mod done;
mod file_totals;
mod identity;
mod output;
mod parts;

mod disk_space;
mod opened;
mod part_status;
pub(crate) mod picture;
mod plane;
mod prepared;
mod preview;
mod record;
mod scratch_copy;
mod tune;
mod work_folder;

use std::{ops::ControlFlow, path::PathBuf};

use self::{
    identity::{Identity, JobSettings},
    parts::StorePart,
    prepared::{PreparedJob, keep_for_resuming, plain_file_path},
    preview::Preview,
};
use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Report, Size,
    denoise::{Certificate, Journal, ProblemSettings},
    error::{Result, ensure},
    formats::{Access, Encoding, Header, Opening, Target},
    volume::{Axes, placed, region_shape, volume_len, whole},
};

pub(crate) use crop::Crop;
pub(crate) use opened::OpenedJob;
pub(crate) use output::PendingOutput;
pub(crate) use part_status::PartStatus;
pub(crate) use parts::Part;
pub(crate) use tune::show as show_weight;

/// Everything about a run that a file may also say, or that concerns files.
#[derive(Default)]
pub(crate) struct Job {
    pub input: PathBuf,
    pub output: PathBuf,
    /// Its threads also encode the output.
    pub opening: Opening,
    pub force: bool,
    pub resume: bool,
    pub axes: Option<Axes>,
    pub spacing: Option<Vec<f64>>,
    pub region: Option<Crop>,
    pub dtype: Option<DType>,
    pub preview: Option<PathBuf>,
    pub part: Option<Part>,
    /// The output's folder by default, because the system's temporary one is often in RAM.
    pub scratch: Option<PathBuf>,
    pub host_memory: Option<Size>,
}

/// Told the name of the current stage, and the share of it that is done.
pub(crate) type StageObserver<'a> = dyn FnMut(&'static str, f64) -> ControlFlow<()> + 'a;

pub(crate) struct Finished {
    /// The output's.
    pub header: Header,
    pub report: Report,
    /// If the job was one part of several.
    pub status: Option<PartStatus>,
}

/// Tells the observer of one stage, and fails if it calls a halt.
fn ticks<'a>(observer: &'a mut StageObserver<'_>, stage: &'static str) -> impl FnMut(f64) -> Result<()> + 'a {
    move |done| {
        ensure!(observer(stage, done).is_continue(), Cancelled, "the run was cancelled");
        Ok(())
    }
}

impl Job {
    /// Whatever can be known to fail does so before any work.
    pub fn run(
        &self,
        settings: DenoiserBuilder,
        devices: &[Device],
        observer: &mut StageObserver<'_>,
    ) -> Result<Finished> {
        let target = Target::for_name(&self.output)?;
        let opened = OpenedJob::new(self)?;
        output::check_apart(&target, &self.input_files(&opened))?;
        target.check(&opened.header)?;
        match self.part {
            None => self.run_whole(&target, opened, settings, devices, observer),
            Some(part) => self.run_part(part, &target, opened, settings, devices, observer),
        }
    }

    fn run_whole(
        &self,
        target: &Target,
        opened: OpenedJob,
        settings: DenoiserBuilder,
        devices: &[Device],
        observer: &mut StageObserver<'_>,
    ) -> Result<Finished> {
        let mut preview = self.preview.as_ref().map(|path| Preview::new(path, self, &opened)).transpose()?;
        let (header, budget) = (opened.header.clone(), opened.host_budget);
        let mut pending = PendingOutput::new(target, self.force)?;
        let prepared = PreparedJob::new(self, opened, settings, devices, pending.work())?;
        let direct = target.in_place() && !prepared.copies.of_output;
        let results = if direct { pending.drafts_path() } else { plain_file_path(pending.work()) };
        let identity = self.identity(&prepared.opened, &prepared.denoiser)?;
        let mut checkpoint = prepared.checkpoint(self, &identity, pending.work(), &results)?;
        let (resumed, drafts) = (checkpoint.samples() > 0, pending.drafts()?);

        let work = || {
            if direct {
                return prepared.denoise(
                    &mut *target.create(&drafts, &header)?,
                    &mut checkpoint,
                    preview.as_mut(),
                    observer,
                );
            }
            let (report, mut results) =
                prepared.denoise_to_plain_file(&results, &mut checkpoint, preview.as_mut(), observer)?;
            // An earlier run may have stopped in the middle of this.
            std::fs::remove_dir_all(&drafts).and_then(|()| std::fs::create_dir(&drafts))?;
            let tick = &mut ticks(observer, "writing");
            if target.in_place() {
                let sink = &mut *target.create(&drafts, &header)?;
                scratch_copy::copy(&mut results, &Access::Any, &whole(&header.shape), sink, budget, tick)?;
            } else {
                target.encode(&drafts, &header, &mut results, self.encoding(budget, tick))?;
            }
            Ok(report)
        };
        let report = work().map_err(|error| keep_for_resuming(error, &mut checkpoint, pending.work()))?;
        pending.publish()?;
        let drawn = preview.map_or(Ok(()), |mut preview| {
            if resumed {
                preview.read_files(self, &header)?;
            }
            preview.write(&report)
        });
        drawn
            .map_err(|error| error.about(format_args!("{} is complete, but has no preview", self.output.display())))?;
        Ok(Finished { header, report, status: None })
    }

    fn run_part(
        &self,
        part: Part,
        target: &Target,
        mut opened: OpenedJob,
        settings: DenoiserBuilder,
        devices: &[Device],
        observer: &mut StageObserver<'_>,
    ) -> Result<Finished> {
        let (entire, plan) = opened.denoiser(settings.clone(), &opened.region, devices)?;
        ensure!(
            entire.problem().tolerance.is_none(),
            InvalidArgument,
            [iterations],
            "a part cannot check a tolerance, which is for the whole; give a number of iterations"
        );
        ensure!(self.preview.is_none(), InvalidArgument, "a part sees too little for a preview; try `stillvox tune`");
        let (identity, kernels) = (self.identity(&opened, &entire)?, entire.kernels());
        let (header, budget) = (opened.header.clone(), opened.host_budget);
        let mut share = StorePart::new(part, target, &header, &opened.axes)?;
        let course = entire.first_course(share.join(&identity, || entire.choose_weight(&mut *opened.input.source))?);
        if volume_len(&share.region) == 0 {
            log::info!("the output has too few chunks for part {part} to get any");
            let status = share.finish(&identity, &kernels, &Certificate::default())?;
            return Ok(Finished { header, report: Report::of_nothing(course.weight, plan), status: Some(status) });
        }

        (opened.region, opened.header.shape) = (placed(&share.region, &opened.region), region_shape(&share.region));
        let prepared = PreparedJob::new(self, opened, settings, devices, &share.work)?;
        let results = plain_file_path(&share.work);
        let mut checkpoint = prepared.checkpoint(self, &identity, &mut share.work, &results)?;
        let work = || {
            if checkpoint.course().is_none() {
                checkpoint.begin(&course)?;
            }
            let (report, mut results) = prepared.denoise_to_plain_file(&results, &mut checkpoint, None, observer)?;
            share.write(&mut results, self.encoding(budget, &mut ticks(observer, "writing"))).map(|()| report)
        };
        let report = work().map_err(|error| keep_for_resuming(error, &mut checkpoint, &mut share.work))?;
        Ok(Finished { header, report, status: Some(share.finish(&identity, &kernels, &checkpoint.sums())?) })
    }

    /// The means to write an output, once the denoiser has let go of its memory.
    fn encoding<'a>(&self, host_budget: u64, tick: &'a mut dyn FnMut(f64) -> Result<()>) -> Encoding<'a> {
        Encoding { buffer_bytes: host_budget / 2, threads: self.opening.threads, tick }
    }

    fn input_files(&self, opened: &OpenedJob) -> Vec<PathBuf> {
        // A folder of slices may also hold logs that grow, and the output.
        let itself = Some(self.input.clone()).filter(|path| !path.is_dir() || opened.input.companions.is_empty());
        itself.into_iter().chain(opened.input.companions.iter().cloned()).collect()
    }

    fn identity(&self, opened: &OpenedJob, denoiser: &Denoiser) -> Result<Identity> {
        let or_none = |text: &Option<String>| text.clone().unwrap_or("none".into());
        let settings = JobSettings {
            dataset: or_none(&self.opening.dataset),
            raw: or_none(&self.opening.raw),
            region: crop::show(&opened.region),
            dtype: opened.header.dtype.to_string(),
            problem: denoiser.problem().clone(),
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
        Identity::new(&self.input_files(opened), &self.output, &settings, &defaults)
    }
}
