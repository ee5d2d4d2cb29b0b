//! Flags that several subcommands share.

use std::path::{Path, PathBuf};

use super::table_flags::TableFlags;
use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Result, Size,
    files::{self, Job, Reader},
    formats::zarr::{Levels, StoreKind},
};

// What every subcommand takes that denoises a file.
#[derive(clap::Args)]
pub(super) struct JobFlags {
    #[command(flatten)]
    pub reading: InputFlags,

    #[command(flatten)]
    pub problem: ProblemFlags,

    #[command(flatten)]
    pub resources: ResourceFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the input")]
pub(super) struct InputFlags {
    /// Which array or series to read, in a file or folder that has several
    #[arg(long, value_name = "PATH")]
    dataset: Option<String>,

    /// Read a file with no header, such as 100,512,512:u16; add `be` to the type for big-endian
    #[arg(long, value_name = "SHAPE:TYPE")]
    raw: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "OME-Zarr outputs")]
pub(super) struct PyramidFlags {
    /// The levels of the pyramid, or auto to go down to 256 voxels a side [default: as many as the input has]
    #[arg(long, value_name = "N|auto", value_parser = |text: &str| text.parse::<Levels>())]
    levels: Option<Levels>,

    /// 0.4 is in Zarr 2, which older viewers need [default: 0.5]
    #[arg(long, value_name = "0.4|0.5", value_parser = StoreKind::of_ome_version)]
    ome_zarr_version: Option<StoreKind>,
}

impl PyramidFlags {
    pub fn apply(&self, job: Job) -> Job {
        let job = self.levels.into_iter().fold(job, |job, levels| job.levels(&levels.to_string()));
        self.ome_zarr_version.into_iter().fold(job, |job, kind| job.ome_zarr_version(kind.ome_version()))
    }
}

/// `None` keeps the input's type.
#[derive(Clone, Copy)]
pub(super) struct OutputType(pub Option<DType>);

fn output_type(text: &str) -> Result<OutputType> {
    if text.eq_ignore_ascii_case("same") { Ok(OutputType(None)) } else { text.parse().map(Some).map(OutputType) }
}

/// An entry of a list, which may have a space after its comma.
pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim().parse()
}

#[derive(clap::Args)]
#[command(next_help_heading = "Devices and memory")]
pub(super) struct ResourceFlags {
    /// auto, cpu, gpu, all, wgpu, vulkan, metal, dx12, gl or cuda; add :N to pick by number, and
    /// name several to share the work [default: $STILLVOX_DEVICE, or auto]
    #[arg(long, value_name = "NAME[,NAME...]")]
    device: Option<String>,

    /// Budget for the solver's buffers on each device, such as 512MiB, 4GB, 4g or 50%
    /// [default: $STILLVOX_DEVICE_MEMORY, or 80% of what is free]
    #[arg(long, value_name = "SIZE")]
    device_memory: Option<Size>,

    /// Budget for all buffers in RAM [default: $STILLVOX_HOST_MEMORY, or 90% of what is available]
    #[arg(long, value_name = "SIZE")]
    host_memory: Option<Size>,

    /// Threads for the CPU backend, and for packing and unpacking files [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// The GPU's kernel: plain, blocked or blocked-large, or auto to time them once
    /// [default: $STILLVOX_KERNEL, or auto]
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,

    /// Folder for temporary files [default: the output's folder, or for S3 the current one]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

impl JobFlags {
    pub fn settings(&self) -> DenoiserBuilder {
        self.resources.apply(self.problem.settings())
    }

    pub fn job(&self, input: &Path, output: &Path) -> Job {
        let job = self.resources.job(input, output);
        let job = self.reading.dataset.as_deref().into_iter().fold(job, Job::dataset);
        let job = self.reading.raw.as_deref().into_iter().fold(job, Job::raw);
        let job = self.problem.region.as_deref().into_iter().fold(job, Job::region);
        self.problem.dtype.0.into_iter().fold(job, Job::dtype)
    }
}

impl InputFlags {
    pub fn open(&self, path: &Path) -> Result<Reader> {
        let options = self.dataset.as_deref().into_iter().fold(files::Options::new(), files::Options::dataset);
        self.raw.as_deref().into_iter().fold(options, files::Options::raw).open(path)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The problem")]
pub(super) struct ProblemFlags {
    #[command(flatten)]
    pub table: TableFlags,

    /// Only this box, as START:END along each axis; the output is identical to the same crop of a full run
    #[arg(long, value_name = "Z0:Z1,Y0:Y1,X0:X1")]
    pub region: Option<String>,

    /// The output's type: same, u8, i8, u16, i16, u32, i32, u64, i64, f16, f32 or f64
    #[arg(long, value_name = "TYPE", default_value = "same", value_parser = output_type)]
    pub dtype: OutputType,
}

impl ProblemFlags {
    /// All but the region, which depends on the input's shape.
    pub fn settings(&self) -> DenoiserBuilder {
        let mut settings = Denoiser::builder();
        settings.problem = self.table.0.clone();
        settings
    }
}

impl ResourceFlags {
    pub fn apply(&self, settings: DenoiserBuilder) -> DenoiserBuilder {
        let settings = self.kernel.as_deref().into_iter().fold(settings, DenoiserBuilder::kernel);
        let settings = self.scratch.iter().fold(settings, DenoiserBuilder::scratch);
        let settings = self.device_memory.into_iter().fold(settings, DenoiserBuilder::device_memory);
        self.host_memory.into_iter().fold(settings, DenoiserBuilder::host_memory)
    }

    pub fn job(&self, input: &Path, output: &Path) -> Job {
        self.threads.into_iter().fold(Job::new(input, output), Job::threads)
    }

    pub fn open_devices(&self) -> Result<Vec<Device>> {
        let options = self.device.iter().fold(Device::options(), |options, name| options.name(name));
        self.threads.into_iter().fold(options, crate::DeviceOptions::threads).open_all()
    }
}
