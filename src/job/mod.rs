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

use self::restage::Restaging;
use crate::{
    DType, DenoiserBuilder, Device, Report, Sink, Size,
    error::{Result, ensure},
    formats::{self, Access, Encoding, Header, Opening, Target},
    volume::Axes,
};

/// Everything about a run that a file may also say, or that concerns files.
pub(crate) struct Job {
    pub input: PathBuf,
    pub output: PathBuf,
    pub opening: Opening,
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
        let target = Target::for_name(&self.output)?;
        let host_budget = crate::memory::host_budget(self.host_memory)?;
        let buffer_bytes = host_budget / 4;
        let mut input = formats::open(&self.input, &Opening { buffer_bytes, ..self.opening.clone() })?;
        let same_file =
            self.input.canonicalize().ok().is_some_and(|input| self.output.canonicalize().ok() == Some(input));
        ensure!(!same_file, InvalidArgument, "{} is the input; give the output another name", self.output.display());
        let axes = Axes::resolve(self.axes.as_ref().or(input.header.axes.as_ref()), &input.header.shape)?;
        let header = self.output_header(&input.header, &axes);
        target.check(&header)?;
        let mut pending = Pending::new(&target, self.force)?;
        pending.work().clear()?;
        let drafts = pending.drafts()?;

        let scratch = self.scratch.as_deref().unwrap_or(&drafts);
        let settings = settings.scratch(scratch).axes(axes.as_str());
        let mut denoiser =
            header.spacing.iter().fold(settings, |settings, spacing| settings.spacing(spacing)).build_on(devices)?;
        let plan = denoiser.plan(&header.shape, input.header.dtype, header.dtype)?;
        if (plan.work_ratio() > 1.5 && devices.len() == 1) || plan.scratch_bytes() > 0 {
            log::info!(
                "memory is tight: doing {:.1} times the work, with {} of scratch space (--device-memory, --host-memory)",
                plan.work_ratio(),
                Size::from(plan.scratch_bytes())
            );
        }
        let restaging = Restaging::new(&header.shape, &axes, &input.access, &plan);
        let copies_bytes =
            u64::from(restaging.of_input) * input.header.bytes()? + u64::from(restaging.of_output) * header.bytes()?;
        check_room(&drafts, header.bytes()?, scratch, plan.scratch_bytes() + copies_bytes)?;
        let mut sink = target.in_place().then(|| target.create(&drafts, &header)).transpose()?;
        if restaging.of_input {
            let mut copy = restaging.scratch(scratch, input.header.dtype)?;
            restage::copy(&mut *input.source, &input.access, &mut copy, host_budget, "reading", watcher)?;
            input.source = Box::new(copy);
        }
        let mut result = restaging.scratch(scratch, header.dtype)?;
        let direct =
            sink.as_mut().filter(|_| !restaging.of_output).map_or(&mut result as &mut dyn Sink, |sink| &mut **sink);
        let report = denoiser
            .run_with_progress(&mut *input.source, direct, |progress| watcher("denoising", progress.fraction()))?;
        drop(denoiser);
        match sink {
            Some(mut sink) if restaging.of_output => {
                restage::copy(&mut result, &Access::Any, &mut *sink, host_budget, "writing", watcher)?;
            }
            Some(_) => {}
            None => target.encode(&drafts, &header, &mut result, Encoding { buffer_bytes, tick: &mut |_| Ok(()) })?,
        }
        pending.publish()?;
        Ok((header, report))
    }

    /// What was asked for, or else what the file says, or else the defaults.
    fn output_header(&self, file: &Header, axes: &Axes) -> Header {
        if self.axes.is_none() && file.axes.is_none() && matches!(file.shape[..], [_, _, 3 | 4]) {
            log::warn!("taking the axes as {axes}; if the last one is colour, add --axes YXC");
        }
        // The file's spacing belongs to the file's own idea of which axes are spatial.
        let same_axes = file.axes.as_ref().is_some_and(|own| own.spatial().eq(axes.spatial()));
        match (&self.spacing, &file.spacing) {
            (None, Some(spacing)) if same_axes => log::info!("using the file's spacing, {spacing:?} (--spacing)"),
            (None, Some(spacing)) => log::warn!(
                "the file's spacing, {spacing:?}, is not for the axes {axes}, so voxels are taken as cubes (--spacing)"
            ),
            _ => {}
        }
        Header {
            shape: file.shape.clone(),
            dtype: self.dtype.unwrap_or(file.dtype),
            axes: Some(axes.clone()),
            placement: file.placement.clone().filter(|_| same_axes),
            unit: file.unit.clone().filter(|_| same_axes && self.spacing.is_none()),
            spacing: self.spacing.clone().or_else(|| file.spacing.clone().filter(|_| same_axes)),
        }
    }
}

fn check_room(folder: &Path, output_bytes: u64, scratch: &Path, scratch_bytes: u64) -> Result<()> {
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
    check(folder, output_bytes, "write the output elsewhere")?;
    ensure!(scratch.is_dir(), InvalidArgument, "{} is not a folder (--scratch)", scratch.display());
    let beside = if scratch == folder { output_bytes } else { 0 };
    check(scratch, scratch_bytes + beside, "choose another --scratch, or allow more memory")
}
