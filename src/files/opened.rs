//! What a job's settings and its input's header come to, together.

use std::path::{Path, PathBuf};

use super::{
    crop::{self, Crop},
    disk_space::free_bytes,
    job::Job,
    reader::{Reader, reader_bytes},
    recipe::Recipe,
};
use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Plan, Report,
    denoise::{Certificate, Choice, ProblemSettings, RunParameters},
    error::{Result, advise, ensure},
    formats::{Access, Header, Input, ReadOptions, location::is_address},
    kernel::InOut,
    memory::{self, MemoryKind},
    number,
    volume::{Axes, Channels, Region, whole},
};

/// An open input, and what is wanted of it.
pub(super) struct OpenedJob {
    pub input: Input,
    /// With the axes and the spacing filled in.
    pub settings: DenoiserBuilder,
    pub devices: Vec<Device>,
    pub axes: Axes,
    pub region: Region,
    /// Whether the region was asked for.
    pub is_cropped: bool,
    /// The output's.
    pub header: Header,
    pub recipe: Recipe,
    pub host_budget: u64,
}

impl OpenedJob {
    pub fn new(job: &Job, settings: &DenoiserBuilder, devices: &[Device]) -> Result<Self> {
        let is_on_disk = !settings.scratch.as_deref().is_some_and(is_address);
        ensure!(is_on_disk, InvalidArgument, [scratch], "the scratch folder must be on a disk, and not on a server");
        let given_axes = settings.problem.parsed_axes()?;
        let crop = job.region.as_deref().map(str::parse).transpose()?.or(settings.region.as_deref().map(Crop::of));
        let host_budget = memory::host_budget(settings.host_memory)?;
        let input =
            Reader::open(&job.input, &ReadOptions { buffer_bytes: reader_bytes(host_budget), ..job.options.clone() })?
                .input;
        let shape = &input.header.shape;
        let axes = Axes::resolve(given_axes.as_ref().or(input.header.axes.as_ref()), shape)?;
        let region = crop.as_ref().map_or(Ok(whole(shape)), |crop| crop.resolve(shape, &axes))?;
        let mut uncut =
            output_header(&settings.problem, &input.header, &axes)?.with_dtype(job.dtype.unwrap_or(input.header.dtype));
        if settings.problem.couple_channels && axes.channels(shape).count() == 1 {
            advise!(Warn, [axes], "the axes {axes} have only one channel, so there is nothing to couple");
        }
        let recipe = Recipe::new(job, &settings.problem, crop.as_ref().map(|_| &region));
        // It is written again once the model and its numbers are known.
        uncut.extras.provenance = Some(recipe.provenance(&Choice::plain(0.0), 1));
        // A job is one run, so there is nothing to start warm from.
        let mut settings = settings.clone().warm_start(false).axes(axes.as_str());
        settings.problem.spacing = settings.problem.spacing.or(uncut.spacing.clone());
        Ok(Self {
            header: crop::header_of(&region, &uncut, &axes),
            recipe,
            input,
            settings,
            devices: devices.into(),
            axes,
            region,
            is_cropped: crop.is_some(),
            host_budget,
        })
    }

    pub fn dtypes(&self) -> InOut<DType> {
        InOut { input: self.input.header.dtype, output: self.header.dtype }
    }

    /// The input's.
    pub fn channels(&self) -> Channels {
        self.axes.channels(&self.input.header.shape)
    }

    /// For a result that took no time, such as one that an earlier run finished.
    pub fn report(&self, parameters: &RunParameters, sums: Certificate, plan: Plan) -> Report {
        let accuracy = sums.accuracy(&parameters.choice, plan.is_copy(), self.dtypes());
        Report::of_result(&self.settings.problem, self.channels().count(), parameters, &accuracy, plan)
    }

    /// Sets the scratch folder to this one unless the user chose another, and returns the folder in use.
    pub fn scratch_or(&mut self, folder: &Path) -> PathBuf {
        self.settings.scratch.get_or_insert_with(|| folder.into()).clone()
    }

    /// What is left of a host budget beside the reader's share, and a margin for what no plan
    /// counts, such as threads' stacks and a folder's names.
    pub(super) fn own_bytes(&self, host_budget: u64) -> u64 {
        let buffered = !matches!(self.input.access, Access::Any | Access::Transposed);
        host_budget - (host_budget / 8).min(16 << 20) - if buffered { reader_bytes(host_budget) } else { 0 }
    }

    /// A denoiser for `region` of the input, and its plan. Where the disk cannot hold the best plan's state between
    /// passes, it is one that does without, if there is any.
    pub fn denoiser(&self, region: &Region) -> Result<(Denoiser, Plan)> {
        let best = self.denoiser_with(region, false)?;
        let needed = best.1.scratch_bytes();
        let lacks_room = |folder: &Path| needed.saturating_add(self.header.bytes().unwrap_or(0)) > free_bytes(folder);
        if needed > 0 && self.settings.scratch.as_deref().is_some_and(lacks_room) {
            return Ok(self.denoiser_with(region, true).unwrap_or(best));
        }
        Ok(best)
    }

    fn denoiser_with(&self, region: &Region, avoids_scratch: bool) -> Result<(Denoiser, Plan)> {
        let mut settings = self.settings.clone().region(region);
        settings.avoids_scratch = avoids_scratch;
        let denoiser = settings.host_memory(self.own_bytes(self.host_budget)).build_on(&self.devices)?;
        let plan = denoiser.tuned_plan(&self.input.header.shape, self.dtypes()).map_err(|error| {
            // The denoiser's own figure for what would do leaves out the reader's share and the margin.
            let needed = error.needed_bytes().filter(|_| error.setting() == Some(MemoryKind::Host.setting()));
            let mut larger = std::iter::successors(needed, |bytes| bytes.checked_add(bytes / 16 + 1));
            let enough = larger.find(|&bytes| Some(self.own_bytes(bytes)) >= needed);
            enough.map_or(error, |enough| MemoryKind::Host.too_little(self.host_budget, enough))
        })?;
        Ok((denoiser, plan))
    }
}

/// The axes that were asked for, and the file's own calibration. A spacing that was given fills in for one that it
/// lacks.
fn output_header(given: &ProblemSettings, file: &Header, axes: &Axes) -> Result<Header> {
    match (&given.axes, &file.axes, &file.shape[..]) {
        (None, None, [_, _, 3 | 4]) => {
            advise!(Warn, [axes = "YXC"], "taking the axes as {axes}; if the last one is colour, say so")
        }
        (None, None, [_, _, _, ..]) => advise!(Info, [axes], "the file does not label its axes; taking them as {axes}"),
        (Some(_), Some(own), _) if own.has_a_letter_elsewhere_than(axes) => advise!(
            Warn,
            [axes],
            "the file's axes are {own}, and {axes} only relabels them without moving any data; to reorder them, \
             transpose the volume first, as with numpy.transpose. If the file's labels are right, give none"
        ),
        (None, Some(_), _) => hint_at_slices(file),
        _ => {}
    }
    // The file's geometry belongs to the file's own idea of which axes are spatial.
    let own_axes = Axes::resolve(file.axes.as_ref(), &file.shape);
    let same_axes = own_axes.is_ok_and(|own| own.spatial().eq(axes.spatial()));
    match (&given.spacing, &file.spacing) {
        (None, Some(spacing)) if same_axes => {
            advise!(Info, [spacing], "using the file's spacing, {}", number::sides(spacing))
        }
        (None, Some(spacing)) => advise!(
            Warn,
            [spacing],
            "the file's spacing, {}, is not for the axes {axes}, so voxels are taken as cubes",
            number::sides(spacing)
        ),
        (None, None) => advise!(Info, [spacing], "the file gives no spacing; taking voxels as cubes"),
        (Some(spacing), _) => axes.check_spacing(spacing)?,
    }
    // Several formats must state a spacing, and say 1 if they know none.
    let says_something = |spacing: &Vec<f64>| file.unit.is_some() || spacing.iter().any(|&side| side != 1.0);
    let keeps_own = same_axes && (given.spacing.is_none() || file.spacing.as_ref().is_some_and(says_something));
    if let (true, Some(_), Some(own)) = (keeps_own, &given.spacing, &file.spacing) {
        log::info!(
            "the spacing that was given shapes the smoothing; the output keeps the file's, {}",
            number::sides(own)
        );
    }
    Ok(Header {
        spacing: if keeps_own { file.spacing.clone() } else { given.spacing.clone() },
        unit: file.unit.clone().filter(|_| keeps_own || (same_axes && file.placement.is_some())),
        placement: file.placement.clone().filter(|_| same_axes),
        ..file.clone().relabelled(axes)
    })
}

/// Programs that are not told what a stack's planes are often call them channels or time points.
fn hint_at_slices(file: &Header) {
    /// Few microscopes record more channels.
    const MOST_CHANNELS: usize = 4;
    let letters = file.axes().unwrap_or_default();
    let side = |letter: char| letters.find(letter).map_or(1, |axis| file.shape[axis]);
    let (level, letter, planes) = match (side('Z'), side('C'), side('T')) {
        (1, channels, _) if channels > MOST_CHANNELS => (log::Level::Warn, 'C', "channels"),
        (1, _, 2..) => (log::Level::Info, 'T', "separate images"),
        _ => return,
    };
    let swapped = |own| {
        if own == letter {
            'Z'
        } else if own == 'Z' {
            letter
        } else {
            own
        }
    };
    let axes = String::from_iter(letters.chars().map(swapped));
    log::log!(
        level,
        axes = axes.as_str();
        "the file says that it has {} {planes}, so each is denoised by itself; if they are slices of one volume, say so",
        side(letter)
    );
}
