//! `stillvox denoise`

use std::{path::PathBuf, time::Instant};

use super::{
    console, info,
    options::{JobFlags, PyramidFlags, ResourceFlags},
    outcome::{Outcome, table},
    plan,
};
use crate::{
    DenoiserBuilder, Model, Result, Size, StageSeconds,
    denoise::ProblemSettings,
    files::{Job, Part, Summary, json, recipe, summary},
    number,
    volume::show_shape,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// TIFF, NIfTI, NRRD, MetaImage, MRC, HDF5, Zarr, DICOM, PNG, BMP, .vgi or .npy, a folder of slices, or the s3:// or
    /// https:// address of a Zarr store
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Its suffix gives the format; end it in / for a folder of TIFF slices. Zarr can go to an s3:// address
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Also draw orthogonal slices of the input, the output and what was removed
    #[arg(long, value_name = "PNG")]
    preview: Option<PathBuf>,

    /// Carry on from the checkpoint of an interrupted run, if there is one
    #[arg(long)]
    resume: bool,

    /// Write only this share of a Zarr output, as one task of a job array; I counts from 0
    #[arg(long, value_name = "I/N")]
    part: Option<Part>,

    /// Replace the output and the preview if they exist
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    pyramid: PyramidFlags,

    #[command(flatten)]
    flags: JobFlags,
}

fn show_stages(stages @ StageSeconds { read, device, write }: &StageSeconds) -> String {
    let show = |slowest| {
        format!("; limited by the {slowest} stage (read {read:.2} s, device {device:.2} s, write {write:.2} s)")
    };
    stages.slowest().map(show).unwrap_or_default()
}

/// What was chosen from the data as flags, if that is more than the weights.
pub(super) fn chosen_flags(given: &ProblemSettings, used: &ProblemSettings) -> Option<String> {
    const CHOSEN: [&str; 7] = ["model", "tgv-ratio", "noise", "camera", "weight", "iterations", "method"];
    let chose_more = given.model == Model::Auto
        || (used.camera != given.camera)
        || (used.tgv_ratio != given.tgv_ratio && given.weight.is_none());
    chose_more.then(|| recipe::flags(used, |flag| CHOSEN.contains(&flag)).join(" "))
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let job = args.pyramid.apply(args.flags.job(&args.input, &args.output)).force(args.force).resume(args.resume);
    let job = args.preview.iter().fold(job, Job::preview);
    let job = args.part.into_iter().fold(job, |job, part| job.part(part.index, part.count));
    perform(&job, &args.flags.settings(), &args.flags.resources)
}

pub(super) fn perform(job: &Job, settings: &DenoiserBuilder, resources: &ResourceFlags) -> Result<Outcome> {
    let (started, observer) = (Instant::now(), console::observer());
    let summary = job.run_with_progress(settings, &resources.open_devices()?, observer)?;
    let seconds = started.elapsed().as_secs_f64();

    let Summary { header, report, certified, parts, .. } = &summary;
    let volume = format!("{} {}, {}", show_shape(header.shape()), header.dtype(), header.axes().unwrap_or_default());
    let error = format!("{} RMS from the exact solution", number::rounded_up(report.rms_output_error_bound));
    let error = if *certified {
        format!("at most {error}")
    } else {
        format!("{error} (an estimate, as this is not the whole)")
    };
    let mut rows = vec![
        ("wrote", format!("{} ({volume})", job.output.display())),
        ("weight", format!("{}, {}", summary::show_weights(report), summary::show_solver(report))),
        ("change", format!("{} RMS", number::rounded(report.rms_change))),
        ("error", error),
        (
            "",
            format!("This is the solver's error, with rounding to {}. It is not the image's quality.", header.dtype()),
        ),
        ("memory", format!("{} on the device; {}", Size::from(report.peak_device_bytes), plan::cut(&report.plan))),
        ("time", format!("{seconds:.2} s on {}{}", report.devices.join(", "), show_stages(&report.stage_seconds))),
    ];
    rows.splice(2..2, chosen_flags(&settings.problem, &report.settings).map(|flags| ("chosen", flags)));
    let mut text = table(&rows);
    text.extend(parts.as_ref().map(info::describe_parts));
    Ok(Outcome::new(text, json::of_job(job, &summary, seconds)))
}
