//! Denoising from file to file.

mod boxes;
mod census;
mod checkpoint;
mod crop;
mod done;
mod identity;
mod output;
mod parts;
pub(crate) mod phantom;
pub(crate) mod picture;
mod plane;
mod preview;
mod record;
mod restage;
mod room;
mod tally;
mod task;
mod tune;
mod underway;
mod work;

use std::{ops::ControlFlow, path::PathBuf};

use self::{
    identity::{Identity, JobSettings},
    parts::Share,
    preview::Preview,
    underway::{Underway, salvage, waiting_path},
};
use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Report, Size,
    denoise::{Certificate, Journal, ProblemSettings},
    error::{Result, ensure},
    formats::{Access, Encoding, Header, Opening, Target},
    volume::{Axes, placed, region_shape, volume_len, whole},
};

pub(crate) use crop::Crop;
pub(crate) use output::Pending;
pub(crate) use parts::Part;
pub(crate) use tally::Tally;
pub(crate) use task::Task;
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
pub(crate) type Watcher<'a> = dyn FnMut(&'static str, f64) -> ControlFlow<()> + 'a;

pub(crate) struct Finished {
    /// The output's.
    pub header: Header,
    pub report: Report,
    /// If the job was one part of several.
    pub tally: Option<Tally>,
}

/// Tells the watcher of one stage, and fails if it calls a halt.
fn ticks<'a>(watcher: &'a mut Watcher<'_>, stage: &'static str) -> impl FnMut(f64) -> Result<()> + 'a {
    move |done| {
        ensure!(watcher(stage, done).is_continue(), Cancelled, "the run was cancelled");
        Ok(())
    }
}

impl Job {
    /// Whatever can be known to fail does so before any work.
    pub fn run(&self, settings: DenoiserBuilder, devices: &[Device], watcher: &mut Watcher<'_>) -> Result<Finished> {
        let target = Target::for_name(&self.output)?;
        let task = Task::new(self)?;
        output::check_apart(&target, &self.input_files(&task))?;
        target.check(&task.header)?;
        match self.part {
            None => self.run_whole(&target, task, settings, devices, watcher),
            Some(part) => self.run_part(part, &target, task, settings, devices, watcher),
        }
    }

    fn run_whole(
        &self,
        target: &Target,
        task: Task,
        settings: DenoiserBuilder,
        devices: &[Device],
        watcher: &mut Watcher<'_>,
    ) -> Result<Finished> {
        let mut preview = self.preview.as_ref().map(|path| Preview::new(path, self, &task)).transpose()?;
        let (header, budget) = (task.header.clone(), task.host_budget);
        let mut pending = Pending::new(target, self.force)?;
        let underway = Underway::new(self, task, settings, devices, pending.work())?;
        let direct = target.in_place() && !underway.restaging.of_output;
        let results = if direct { pending.drafts_path() } else { waiting_path(pending.work()) };
        let identity = self.identity(&underway.task, &underway.denoiser)?;
        let mut checkpoint = underway.checkpoint(self, &identity, pending.work(), &results)?;
        let (resumed, drafts) = (checkpoint.samples() > 0, pending.drafts()?);

        let work = || {
            if direct {
                return underway.denoise(
                    &mut *target.create(&drafts, &header)?,
                    &mut checkpoint,
                    preview.as_mut(),
                    watcher,
                );
            }
            let (report, mut results) = underway.denoise_aside(&results, &mut checkpoint, preview.as_mut(), watcher)?;
            // An earlier run may have stopped in the middle of this.
            std::fs::remove_dir_all(&drafts).and_then(|()| std::fs::create_dir(&drafts))?;
            let tick = &mut ticks(watcher, "writing");
            if target.in_place() {
                let sink = &mut *target.create(&drafts, &header)?;
                restage::copy(&mut results, &Access::Any, &whole(&header.shape), sink, budget, tick)?;
            } else {
                target.encode(&drafts, &header, &mut results, self.encoding(budget, tick))?;
            }
            Ok(report)
        };
        let report = work().map_err(|error| salvage(error, &mut checkpoint, pending.work()))?;
        pending.publish()?;
        let drawn = preview.map_or(Ok(()), |mut preview| {
            if resumed {
                preview.read_files(self, &header)?;
            }
            preview.write(&report)
        });
        drawn
            .map_err(|error| error.about(format_args!("{} is complete, but has no preview", self.output.display())))?;
        Ok(Finished { header, report, tally: None })
    }

    fn run_part(
        &self,
        part: Part,
        target: &Target,
        mut task: Task,
        settings: DenoiserBuilder,
        devices: &[Device],
        watcher: &mut Watcher<'_>,
    ) -> Result<Finished> {
        let (entire, plan) = task.denoiser(settings.clone(), &task.region, devices)?;
        ensure!(
            entire.problem().tolerance.is_none(),
            InvalidArgument,
            [iterations],
            "a part cannot check a tolerance, which is for the whole; give a number of iterations"
        );
        ensure!(self.preview.is_none(), InvalidArgument, "a part sees too little for a preview; try `stillvox tune`");
        let (identity, kernels) = (self.identity(&task, &entire)?, entire.kernels());
        let (header, budget) = (task.header.clone(), task.host_budget);
        let mut share = Share::new(part, target, &header, &task.axes)?;
        let course = entire.first_course(share.join(&identity, || entire.choose_weight(&mut *task.input.source))?);
        if volume_len(&share.region) == 0 {
            log::info!("the output has too few chunks for part {part} to get any");
            let tally = share.finish(&identity, &kernels, &Certificate::default())?;
            return Ok(Finished { header, report: Report::of_nothing(course.weight, plan), tally: Some(tally) });
        }

        (task.region, task.header.shape) = (placed(&share.region, &task.region), region_shape(&share.region));
        let underway = Underway::new(self, task, settings, devices, &share.work)?;
        let results = waiting_path(&share.work);
        let mut checkpoint = underway.checkpoint(self, &identity, &mut share.work, &results)?;
        let work = || {
            if checkpoint.course().is_none() {
                checkpoint.begin(&course)?;
            }
            let (report, mut results) = underway.denoise_aside(&results, &mut checkpoint, None, watcher)?;
            share.write(&mut results, self.encoding(budget, &mut ticks(watcher, "writing"))).map(|()| report)
        };
        let report = work().map_err(|error| salvage(error, &mut checkpoint, &mut share.work))?;
        Ok(Finished { header, report, tally: Some(share.finish(&identity, &kernels, &checkpoint.sums())?) })
    }

    /// The means to write an output, once the denoiser has let go of its memory.
    fn encoding<'a>(&self, host_budget: u64, tick: &'a mut dyn FnMut(f64) -> Result<()>) -> Encoding<'a> {
        Encoding { buffer_bytes: host_budget / 2, threads: self.opening.threads, tick }
    }

    fn input_files(&self, task: &Task) -> Vec<PathBuf> {
        // A folder of slices may also hold logs that grow, and the output.
        let itself = Some(self.input.clone()).filter(|path| !path.is_dir() || task.input.companions.is_empty());
        itself.into_iter().chain(task.input.companions.iter().cloned()).collect()
    }

    fn identity(&self, task: &Task, denoiser: &Denoiser) -> Result<Identity> {
        let or_none = |text: &Option<String>| text.clone().unwrap_or("none".into());
        let settings = JobSettings {
            dataset: or_none(&self.opening.dataset),
            raw: or_none(&self.opening.raw),
            region: crop::show(&task.region),
            dtype: task.header.dtype.to_string(),
            problem: denoiser.problem().clone(),
        };
        let file = &task.input.header;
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
        Identity::new(&self.input_files(task), &self.output, &settings, &defaults)
    }
}
