//! Checks a [`Job`], and has it run as a whole or as one part of several.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use super::{
    crop,
    identity::{Identity, JobSettings},
    job::Job,
    opened::OpenedJob,
    output,
    part::Part,
    run_part, run_whole,
    summary::Summary,
};
use crate::{
    DenoiserBuilder, Device,
    denoise::ProblemSettings,
    error::{Result, ensure},
    formats::{
        Format, Target,
        location::is_address,
        zarr::{Levels, StoreKind},
    },
    volume::{Axes, whole},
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
        let (target, part) = (self.target()?, self.part.map(Part::checked).transpose()?);
        let levels = self.levels.as_deref().map(str::parse::<Levels>).transpose()?;
        let mut opened = OpenedJob::new(self, settings, devices)?;
        output::check_apart(&target, &self.input_files(&opened))?;
        if let Some(levels) = levels {
            opened.header.extras.levels = Some(levels.count_for(&opened.header)?);
        }
        let target = target.fitted_to(&opened.header)?;
        if target.location.is_remote() {
            opened.scratch_or(Path::new("."));
        }
        let identity = self.identity(&opened, levels, target.store_kind)?;
        let (mut header, recipe) = (target.stored(&opened.header)?, opened.recipe.clone());
        let certified = !opened.is_cropped && part.is_none();
        let (report, parts, was_finished) = match part {
            Some(part) => {
                let (report, status) = run_part::run(self, part, &target, opened, &identity, &mut observer)?;
                (report, Some(status), false)
            }
            None => match run_whole::finished_already(self, &target, &opened, &identity)? {
                Some(report) => (report, None, true),
                None => (run_whole::run(self, &target, opened, &identity, &mut observer)?, None, false),
            },
        };
        header.extras.provenance =
            Some(recipe.provenance(&report.settings.typical_choice(), report.settings.iterations()));
        Ok(Summary { header, report, certified, parts, was_finished })
    }

    /// The weight that the job would use for each channel.
    #[cfg(feature = "cli")]
    pub(crate) fn choose_weights(&self, settings: &DenoiserBuilder, devices: &[Device]) -> Result<Vec<f64>> {
        let mut opened = OpenedJob::new(self, settings, devices)?;
        opened.scratch_or(crate::formats::disk::folder_of(&self.output));
        opened.denoiser(&opened.region)?.0.choose_weights(&mut *opened.input.source)
    }

    fn target(&self) -> Result<Target> {
        let mut target = Target::for_name(&self.output)?;
        ensure!(
            target.format == Format::OmeZarr || (self.levels.is_none() && self.ome_zarr_version.is_none()),
            InvalidArgument,
            [levels, ome_zarr_version],
            "only OME-Zarr has levels and a version to choose; end {} in .ome.zarr, or leave them out",
            self.output.display()
        );
        if let Some(version) = &self.ome_zarr_version {
            target.store_kind = StoreKind::of_ome_version(version)?;
        }
        Ok(target)
    }

    fn input_files(&self, opened: &OpenedJob) -> Vec<PathBuf> {
        // A folder of slices may also hold logs that grow, and the output.
        let is_folder = self.input.is_dir() || is_address(&self.input);
        let itself = Some(self.input.clone()).filter(|_| !is_folder || opened.input.companions.is_empty());
        itself.into_iter().chain(opened.input.companions.iter().cloned()).collect()
    }

    fn identity(&self, opened: &OpenedJob, levels: Option<Levels>, kind: StoreKind) -> Result<Identity> {
        let or_none = |text: &Option<String>| text.clone().unwrap_or("none".into());
        let settings = JobSettings {
            dataset: or_none(&self.options.dataset),
            raw: or_none(&self.options.raw),
            region: crop::show(&opened.region),
            dtype: opened.header.dtype.to_string(),
            levels: or_none(&levels.map(|levels| levels.to_string())),
            ome_zarr_version: kind.ome_version().into(),
            problem: opened.settings.problem.clone(),
        };
        let file = &opened.input.header;
        let defaults = JobSettings {
            dataset: or_none(&None),
            raw: or_none(&None),
            region: crop::show(&whole(&file.shape)),
            dtype: file.dtype.to_string(),
            levels: or_none(&None),
            ome_zarr_version: StoreKind::Ome05.ome_version().into(),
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
