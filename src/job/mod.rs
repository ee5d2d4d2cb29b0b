//! Denoising from file to file.

mod output;
pub(crate) mod phantom;
pub(crate) mod picture;
mod restage;

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

pub(crate) use output::Pending;

use crate::{
    DType, DenoiserBuilder, Device, Report, Size,
    error::{Result, ensure},
    formats::{self, Format, Header, Input},
    volume::Axes,
};

/// Everything about a run that a file may also say, or that concerns files.
pub(crate) struct Job {
    pub input: PathBuf,
    pub output: PathBuf,
    pub force: bool,
    pub axes: Option<Axes>,
    pub spacing: Option<Vec<f64>>,
    pub dtype: Option<DType>,
    /// The output's folder by default, because the system's temporary one is often in RAM.
    pub scratch: Option<PathBuf>,
    pub host_memory: Option<Size>,
}

/// Told the name of the current stage, and the share of it that is done.
pub(crate) type Watcher<'a> = dyn FnMut(&'static str, f64) -> ControlFlow<()> + 'a;

impl Job {
    /// Whatever can be known to fail does so before any work. Returns the output's header too.
    pub fn run(
        &self,
        settings: DenoiserBuilder,
        devices: &[Device],
        watcher: &mut Watcher<'_>,
    ) -> Result<(Header, Report)> {
        let format = Format::for_output(&self.output)?;
        let mut input = formats::open(&self.input)?;
        let same_file =
            self.input.canonicalize().ok().is_some_and(|input| self.output.canonicalize().ok() == Some(input));
        ensure!(!same_file, InvalidArgument, "{} is the input; give the output another name", self.output.display());
        let header = self.output_header(&input)?;

        let scratch = self.scratch.as_deref().unwrap_or_else(|| output::folder_of(&self.output));
        let mut settings = settings.scratch(scratch);
        if let Some(axes) = &header.axes {
            settings = settings.axes(axes.as_str());
        }
        if let Some(spacing) = &header.spacing {
            settings = settings.spacing(spacing);
        }
        let mut denoiser = settings.build_on(devices)?;
        let plan = denoiser.plan(&header.shape, input.header.dtype, header.dtype)?;
        let restaged_bytes = if restage::is_worthwhile(&input, &plan) { input.header.bytes()? } else { 0 };

        let pending = Pending::new(&self.output, format == Format::Slices, self.force)?;
        self.check_room(scratch, header.bytes()?, plan.scratch_bytes() + restaged_bytes)?;
        let mut sink = format.create(pending.path(), &self.output, &header)?;
        if restaged_bytes > 0 {
            input.source = restage::copy(&mut input, scratch, crate::memory::host_budget(self.host_memory)?, watcher)?;
        }
        let report = denoiser
            .run_with_progress(&mut *input.source, &mut *sink, |progress| watcher("denoising", progress.fraction()))?;
        drop(sink);
        pending.publish()?;
        Ok((header, report))
    }

    /// What was asked for, or else what the file says, or else the defaults.
    fn output_header(&self, input: &Input) -> Result<Header> {
        let file = &input.header;
        let axes = Axes::resolve(self.axes.as_ref().or(file.axes.as_ref()), &file.shape)?;
        if self.axes.is_none() && file.axes.is_none() && matches!(file.shape[..], [_, _, 3 | 4]) {
            log::warn!("taking the axes as {axes}; if the last one is colour, add --axes YXC");
        }
        // The file's spacing belongs to the file's own idea of which axes are spatial.
        let same_axes = file.axes.as_ref().is_some_and(|own| own.spatial().eq(axes.spatial()));
        let own_spacing = file.spacing.clone().filter(|_| same_axes);
        if self.spacing.is_none()
            && let Some(spacing) = &own_spacing
        {
            log::info!("using the file's spacing, {spacing:?} (--spacing)");
        }
        Ok(Header {
            shape: file.shape.clone(),
            dtype: self.dtype.unwrap_or(file.dtype),
            axes: Some(axes),
            unit: file.unit.clone().filter(|_| self.spacing.is_none()),
            spacing: self.spacing.clone().or(own_spacing),
        })
    }

    fn check_room(&self, scratch: &Path, output_bytes: u64, scratch_bytes: u64) -> Result<()> {
        let check = |folder: &Path, needed: u64, way_out: &str| {
            // Some network file systems report nothing, or zero for everything.
            let free = fs4::statvfs(folder)
                .ok()
                .filter(|disk| disk.total_space() > 0)
                .map_or(u64::MAX, |disk| disk.available_space());
            ensure!(
                needed <= free,
                Io,
                "{} has {} free, and this job needs {}; {way_out}",
                folder.display(),
                Size::from(free),
                Size::from(needed)
            );
            Ok(())
        };
        let folder = output::folder_of(&self.output);
        check(folder, output_bytes, "write the output elsewhere")?;
        ensure!(scratch.is_dir(), InvalidArgument, "{} is not a folder (--scratch)", scratch.display());
        let beside = if scratch == folder { output_bytes } else { 0 };
        check(scratch, scratch_bytes + beside, "choose another --scratch, or allow more memory")
    }
}
