//! `stillvox denoise`

use std::{path::PathBuf, time::Instant};

use serde_json::json;

use super::{
    options::{JobFlags, ResourceFlags},
    outcome::{Outcome, show_bound, table},
    plan,
};
use crate::{
    DenoiserBuilder, Result, Size, StageSeconds,
    files::{Finished, Job, Part, StageObserver},
    volume::show_shape,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// TIFF, NIfTI, NRRD, MetaImage, MRC, HDF5, Zarr, DICOM, PNG or .npy, or a folder of slices
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Its suffix gives the format; end it in / for a folder of TIFF slices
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
    flags: JobFlags,
}

pub(super) fn run(args: &Args, observer: &mut StageObserver<'_>) -> Result<Outcome> {
    let job = args.flags.job(&args.input, &args.output, args.force);
    let job = Job { resume: args.resume, preview: args.preview.clone(), part: args.part, ..job };
    perform(&job, args.flags.settings(), &args.flags.resources, observer)
}

fn show_stages(stages @ StageSeconds { read, device, write }: &StageSeconds) -> String {
    let show = |slowest| {
        format!("; limited by the {slowest} stage (read {read:.2} s, device {device:.2} s, write {write:.2} s)")
    };
    stages.slowest().map(show).unwrap_or_default()
}

pub(super) fn perform(
    job: &Job,
    settings: DenoiserBuilder,
    resources: &ResourceFlags,
    observer: &mut StageObserver<'_>,
) -> Result<Outcome> {
    let started = Instant::now();
    let Finished { header, report, status } = job.run(settings, &resources.open_devices()?, observer)?;
    let seconds = started.elapsed().as_secs_f64();
    let axes = header.axes.map(|axes| axes.to_string());
    let stages = report.stage_seconds;
    let certified = job.region.is_none() && job.part.is_none();
    let error = format!("{} RMS from the exact solution", show_bound(report.rms_error_bound));
    let text = table(&[
        (
            "wrote",
            format!(
                "{} ({} {}, {})",
                job.output.display(),
                show_shape(&header.shape),
                header.dtype,
                axes.as_deref().unwrap_or("")
            ),
        ),
        ("weight", format!("{}, {} iterations", report.weight, report.iterations)),
        ("change", format!("{:.3e} RMS", report.rms_change)),
        (
            "error",
            if certified {
                format!("at most {error}")
            } else {
                format!("{error} (an estimate, as this is not the whole)")
            },
        ),
        ("memory", format!("{} on the device; {}", Size::from(report.peak_device_bytes), plan::cut(&report.plan))),
        ("time", format!("{seconds:.2} s on {}{}", report.devices.join(", "), show_stages(&stages))),
    ]);
    let json = json!({
        "output": job.output.to_string_lossy(),
        "preview": job.preview.as_ref().map(|path| path.to_string_lossy()),
        "shape": header.shape,
        "axes": axes,
        "dtype": header.dtype.to_string(),
        "weight": report.weight,
        "iterations": report.iterations,
        "rms_error_bound": report.rms_error_bound,
        "certified": certified,
        "rms_change": report.rms_change,
        "converged": report.converged,
        "devices": report.devices,
        "kernels": report.kernels,
        "peak_device_bytes": report.peak_device_bytes,
        "seconds": seconds,
        "stage_seconds": { "read": stages.read, "device": stages.device, "write": stages.write },
        "limited_by": stages.slowest(),
        "plan": plan::to_json(&report.plan),
    });
    let mut outcome = Outcome::new(text, json);
    status.iter().for_each(|status| super::info::add_parts(&mut outcome, status));
    Ok(outcome)
}
