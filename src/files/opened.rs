//! What a job's flags and its input's header come to, together.

use super::{Job, PartStatus, crop};
use crate::{
    Denoiser, DenoiserBuilder, Device, Plan,
    error::{Result, advise, err},
    formats::{self, Access, Header, Input, Opening},
    kernel::InOut,
    memory::{self, MemoryKind},
    volume::{Axes, Region, whole},
};

/// An open input, and what is wanted of it.
pub(crate) struct OpenedJob {
    pub input: Input,
    pub axes: Axes,
    pub region: Region,
    /// The output's.
    pub header: Header,
    pub host_budget: u64,
}

/// The share of the host budget that a reader of compressed data may use.
pub(super) fn reader_bytes(host_budget: u64) -> u64 {
    host_budget / 4
}

impl OpenedJob {
    pub fn new(job: &Job) -> Result<Self> {
        if let Some(status) = PartStatus::of(&job.input)?.filter(|status| !status.missing.is_empty()) {
            return Err(err!(
                InvalidData,
                "{} is unfinished; run its parts {}",
                job.input.display(),
                status.missing_ranges()
            ));
        }
        let host_budget = memory::host_budget(job.host_memory)?;
        let input =
            formats::open(&job.input, &Opening { buffer_bytes: reader_bytes(host_budget), ..job.opening.clone() })?;
        let shape = &input.header.shape;
        let axes = Axes::resolve(job.axes.as_ref().or(input.header.axes.as_ref()), shape)?;
        let region = match &job.region {
            Some(crop) => crop.resolve(shape, &axes)?,
            None => whole(shape),
        };
        let uncut = output_header(job, &input.header, &axes)?;
        Ok(Self { header: crop::header_of(&region, &uncut, &axes), input, axes, region, host_budget })
    }

    /// What is left of a host budget beside the reader's share, and a margin for what no plan
    /// counts, such as threads' stacks and a folder's names.
    pub(super) fn own_bytes(&self, host_budget: u64) -> u64 {
        let buffered = !matches!(self.input.access, Access::Any | Access::Transposed);
        host_budget - (host_budget / 8).min(16 << 20) - if buffered { reader_bytes(host_budget) } else { 0 }
    }

    /// A denoiser for `region` of the input, and its plan.
    pub fn denoiser(&self, settings: DenoiserBuilder, region: &Region, devices: &[Device]) -> Result<(Denoiser, Plan)> {
        let settings = settings.axes(self.axes.as_str()).region(region);
        let settings = self.header.spacing.iter().fold(settings, |settings, spacing| settings.spacing(spacing));
        let denoiser = settings.host_memory(self.own_bytes(self.host_budget)).build_on(devices)?;
        let (shape, [input, output]) = (&self.input.header.shape, [self.input.header.dtype, self.header.dtype]);
        let plan = denoiser.tuned_plan(shape, InOut { input, output });
        let plan = plan.map_err(|error| {
            // The denoiser's own figure for what would do leaves out the reader's share and the margin.
            let needed = error.needed_bytes().filter(|_| error.setting() == Some(MemoryKind::Host.setting()));
            let mut larger = std::iter::successors(needed, |bytes| bytes.checked_add(bytes / 16 + 1));
            let enough = larger.find(|&bytes| Some(self.own_bytes(bytes)) >= needed);
            enough.map_or(error, |enough| MemoryKind::Host.too_little(self.host_budget, enough))
        })?;
        Ok((denoiser, plan))
    }
}

/// What was asked for, or else what the file says, or else the defaults.
fn output_header(job: &Job, file: &Header, axes: &Axes) -> Result<Header> {
    match (&job.axes, &file.axes, &file.shape[..]) {
        (None, None, [_, _, 3 | 4]) => {
            advise!(Warn, [axes = "YXC"], "taking the axes as {axes}; if the last one is colour, say so")
        }
        (None, None, [_, _, _, ..]) => advise!(Info, [axes], "the file does not label its axes; taking them as {axes}"),
        _ => {}
    }
    // The file's geometry belongs to the file's own idea of which axes are spatial.
    let own_axes = Axes::resolve(file.axes.as_ref(), &file.shape);
    let same_axes = own_axes.is_ok_and(|own| own.spatial().eq(axes.spatial()));
    match (&job.spacing, &file.spacing) {
        (None, Some(spacing)) if same_axes => advise!(Info, [spacing], "using the file's spacing, {spacing:?}"),
        (None, Some(spacing)) => advise!(
            Warn,
            [spacing],
            "the file's spacing, {spacing:?}, is not for the axes {axes}, so voxels are taken as cubes"
        ),
        (None, None) => advise!(Info, [spacing], "the file gives no spacing; taking voxels as cubes"),
        (Some(spacing), _) => axes.check_spacing(spacing)?,
    }
    Ok(Header {
        dtype: job.dtype.unwrap_or(file.dtype),
        axes: Some(axes.clone()),
        spacing: job.spacing.clone().or_else(|| file.spacing.clone().filter(|_| same_axes)),
        unit: file.unit.clone().filter(|_| same_axes && (job.spacing.is_none() || file.placement.is_some())),
        placement: file.placement.clone().filter(|_| same_axes),
        ..file.clone()
    })
}
