//! Total-variation denoising. `docs/architecture.md` explains how the parts fit.

mod advice;
mod allocation;
mod builder;
mod certificate;
mod choice;
mod conversion;
mod convert;
mod copy;
mod copy_threads;
mod denoiser;
mod device_set;
mod execution;
#[cfg(feature = "cli")]
mod inner_step;
mod io_queue;
mod journal;
mod loss_limit;
mod method;
mod offset;
mod overrides;
mod pass;
mod piece;
mod plan;
mod problem;
mod problem_settings;
mod queued;
mod read;
mod report;
mod run;
mod setting_table;
mod shot_noise;
mod shot_noise_simd;
mod solve;
mod spill;
mod steps;
mod sweep;
mod task;
#[cfg(test)]
mod tests;
mod tolerance;
pub(crate) mod tuning;
#[cfg(feature = "cli")]
mod variation;
mod warm_start;
mod weight;
mod workspace;
mod write;

pub use builder::DenoiserBuilder;
pub use denoiser::{Denoiser, denoise};
#[cfg(feature = "cli")]
pub use inner_step::Started;
pub use method::{Method, Model, Noise, Norm};
pub use plan::Plan;
pub use report::{Progress, Report, StageSeconds};
#[cfg(feature = "files")]
pub(crate) use setting_table::Setting;
#[cfg(feature = "files")]
pub use setting_table::ValueKind;
#[cfg(feature = "files")]
pub(crate) use {
    certificate::Certificate,
    choice::Choice,
    journal::{Journal, Leg, RunParameters, Shortfall},
    offset::offset_of,
    problem_settings::{MAX_ITERATIONS, ProblemSettings, SETTINGS},
    shot_noise::Camera,
    spill::SourceAndSink,
};
