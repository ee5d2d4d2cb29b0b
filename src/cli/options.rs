//! Flags that several subcommands share.

use std::path::PathBuf;

use crate::{DType, Denoiser, DenoiserBuilder, Device, Method, Result, Size, formats::Opening, volume::Axes};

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
    /// More come closer to the exact solution, and strong weights need more
    #[arg(long, value_name = "N", default_value_t = 50, allow_negative_numbers = true)]
    iterations: usize,

    /// The step sizes: accelerated, or tigre to repeat TIGRE's results with weight 1/lambda
    #[arg(long, default_value_t)]
    method: Method,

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
    #[arg(long)]
    pub axes: Option<Axes>,

    /// The output's type: same, u8, i8, u16, i16, u32, i32, u64, i64, f16, f32 or f64
    #[arg(long, value_name = "TYPE", default_value = "same", value_parser = output_type)]
    pub dtype: OutputType,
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
    /// All but the axes and the spacing, on which a file has a say.
    pub fn settings(&self, weight: f64, resources: &ResourceFlags) -> DenoiserBuilder {
        let settings = Denoiser::builder().weight(weight).iterations(self.iterations).method(self.method);
        resources.apply(settings.min(self.min.unwrap_or(f64::NEG_INFINITY)).max(self.max.unwrap_or(f64::INFINITY)))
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
    pub host_memory: Option<Size>,

    /// Threads for the CPU backend [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    /// Folder for temporary files [default: the output's folder]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
}

impl ResourceFlags {
    pub fn apply(&self, settings: DenoiserBuilder) -> DenoiserBuilder {
        let settings = self.device_memory.into_iter().fold(settings, DenoiserBuilder::device_memory);
        self.host_memory.into_iter().fold(settings, DenoiserBuilder::host_memory)
    }

    pub fn open_devices(&self) -> Result<Vec<Device>> {
        let options = self.device.iter().fold(Device::options(), |options, name| options.name(name));
        self.threads.into_iter().fold(options, crate::DeviceOptions::threads).open_all()
    }
}
