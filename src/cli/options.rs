//! Flags that several subcommands share.

use std::path::{Path, PathBuf};

use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Method, Norm, Result, Size,
    files::{Crop, Job},
    formats::Opening,
    volume::Axes,
};

// What every subcommand takes that denoises a file.
#[derive(clap::Args)]
pub(super) struct JobFlags {
    #[command(flatten)]
    reading: InputFlags,

    #[command(flatten)]
    pub problem: ProblemFlags,

    #[command(flatten)]
    pub resources: ResourceFlags,
}

impl JobFlags {
    pub fn settings(&self) -> DenoiserBuilder {
        self.problem.settings(&self.resources)
    }

    pub fn job(&self, input: &Path, output: &Path, force: bool) -> Job {
        let Self { reading, problem, resources } = self;
        Job {
            force,
            axes: problem.axes.clone(),
            spacing: problem.spacing.clone(),
            region: problem.region.clone(),
            dtype: problem.dtype.0,
            ..resources.job(input, output, reading.opening())
        }
    }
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

impl InputFlags {
    pub fn opening(&self) -> Opening {
        Opening { dataset: self.dataset.clone(), raw: self.raw.clone(), ..Opening::default() }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The problem")]
pub(super) struct ProblemFlags {
    /// The strength, in the data's own units, or auto to choose it from the noise; 0 copies
    #[arg(long, value_name = "W|auto", default_value = "auto", value_parser = weight, allow_hyphen_values = true)]
    pub weight: Weight,

    /// More come closer to the exact solution, and strong weights need more [default: 50, or 25 with ramp]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    iterations: Option<usize>,

    /// Instead, iterate until the certified RMS distance to the exact solution is at most this
    #[arg(long, value_name = "RMS", conflicts_with = "iterations", allow_hyphen_values = true)]
    tolerance: Option<f64>,

    /// The step sizes: accelerated; ramp, which is about twice as fast; or tigre to repeat TIGRE's results with weight 1/lambda
    #[arg(long, default_value_t, value_name = "accelerated|ramp|tigre")]
    method: Method,

    /// isotropic, or anisotropic to favour edges along the axes
    #[arg(long, default_value_t, value_name = "isotropic|anisotropic")]
    norm: Norm,

    /// What a NaN is: an error, or with keep a voxel outside the image, which stays NaN
    #[arg(
        long,
        value_enum,
        default_value_t,
        ignore_case = true,
        hide_possible_values = true,
        value_name = "error|keep"
    )]
    nan: Nan,

    /// The voxel's size along each spatial axis, slowest first [default: the file's, or cubes]
    #[arg(long, value_name = "Z,Y,X", value_delimiter = ',', value_parser = number::<f64>, allow_hyphen_values = true)]
    pub spacing: Option<Vec<f64>>,

    /// Keep the result at or above this
    #[arg(long, value_name = "A", allow_hyphen_values = true)]
    min: Option<f64>,

    /// Keep the result at or below this
    #[arg(long, value_name = "B", allow_hyphen_values = true)]
    max: Option<f64>,

    /// A letter of TZCYX for each axis, slowest first; each T and C is denoised by itself
    /// [default: the file's, or ZYX]
    #[arg(long, value_name = "TZCYX")]
    pub axes: Option<Axes>,

    /// Only this box, as START:END along each axis; it gets the values that a whole run would give it
    #[arg(long, value_name = "Z0:Z1,Y0:Y1,X0:X1")]
    pub region: Option<Crop>,

    /// The output's type: same, u8, i8, u16, i16, u32, i32, u64, i64, f16, f32 or f64
    #[arg(long, value_name = "TYPE", default_value = "same", value_parser = output_type)]
    pub dtype: OutputType,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Nan {
    #[default]
    Error,
    Keep,
}

/// `None` is automatic.
#[derive(Clone, Copy)]
pub(super) struct Weight(pub Option<f64>);

fn weight(text: &str) -> Result<Weight, &'static str> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Weight(None));
    }
    number(text).map(Some).map(Weight).map_err(|_| "give a number, or auto")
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

impl ProblemFlags {
    /// All but the axes, the spacing and the region, on which a file has a say.
    pub fn settings(&self, resources: &ResourceFlags) -> DenoiserBuilder {
        let settings = Denoiser::builder().method(self.method).norm(self.norm).keep_nan(self.nan == Nan::Keep);
        let settings = self.weight.0.into_iter().fold(settings, DenoiserBuilder::weight);
        let settings = self.iterations.into_iter().fold(settings, DenoiserBuilder::iterations);
        let settings = self.tolerance.into_iter().fold(settings, DenoiserBuilder::tolerance);
        let settings = self.min.into_iter().fold(settings, DenoiserBuilder::min);
        resources.apply(self.max.into_iter().fold(settings, DenoiserBuilder::max))
    }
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

    /// Folder for temporary files [default: the output's folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
}

impl ResourceFlags {
    pub fn apply(&self, settings: DenoiserBuilder) -> DenoiserBuilder {
        let settings = self.kernel.iter().fold(settings, |settings, name| settings.kernel(name));
        let settings = self.device_memory.into_iter().fold(settings, DenoiserBuilder::device_memory);
        self.host_memory.into_iter().fold(settings, DenoiserBuilder::host_memory)
    }

    /// A job that leaves all else to its input.
    pub fn job(&self, input: &Path, output: &Path, opening: Opening) -> Job {
        Job {
            input: input.into(),
            output: output.into(),
            opening: Opening { threads: self.threads.unwrap_or(opening.threads), ..opening },
            scratch: self.scratch.clone(),
            host_memory: self.host_memory,
            ..Job::default()
        }
    }

    pub fn open_devices(&self) -> Result<Vec<Device>> {
        let options = self.device.iter().fold(Device::options(), |options, name| options.name(name));
        self.threads.into_iter().fold(options, crate::DeviceOptions::threads).open_all()
    }
}
