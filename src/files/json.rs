//! The JSON that `stillvox denoise --json` prints, and that Python's `denoise_file` returns.

use serde_json::{Value, json};

use super::{job::Job, part_status::PartStatus, summary::Summary};
use crate::Plan;

/// `seconds` is the time of the whole call, with the opening of the devices.
pub fn of_job(job: &Job, Summary { header, report, certified, parts, .. }: &Summary, seconds: f64) -> Value {
    let stages = report.stage_seconds;
    let mut json = json!({
        "output": job.output.to_string_lossy(),
        "preview": job.preview.as_ref().map(|path| path.to_string_lossy()),
        "shape": header.shape(),
        "axes": header.axes(),
        "dtype": header.dtype().to_string(),
        "weight": report.weight,
        "weights": report.weights,
        "model": report.model.to_string(),
        "noise": report.noise.to_string(),
        "method": report.method.to_string(),
        "iterations": report.iterations,
        "rms_error_bound": report.rms_error_bound,
        "rms_output_error_bound": report.rms_output_error_bound,
        "certified": certified,
        "rms_change": report.rms_change,
        "converged": report.converged,
        "devices": report.devices,
        "kernels": report.kernels,
        "peak_device_bytes": report.peak_device_bytes,
        "seconds": seconds,
        "stage_seconds": { "read": stages.read, "device": stages.device, "write": stages.write },
        "limited_by": stages.slowest(),
        "plan": of_plan(&report.plan),
        "arguments": header.extras.provenance.as_ref().map(|made| &made.arguments),
    });
    parts.iter().for_each(|parts| json["parts"] = of_parts(parts));
    json
}

pub(crate) fn of_plan(plan: &Plan) -> Value {
    json!({
        "passes": plan.passes(),
        "tiles": plan.tiles(),
        "device_bytes": plan.device_bytes(),
        "host_bytes": plan.host_bytes(),
        "scratch_bytes": plan.scratch_bytes(),
        "work_ratio": plan.work_ratio(),
    })
}

pub(crate) fn of_parts(parts: &PartStatus) -> Value {
    json!({
        "count": parts.count,
        "missing": parts.missing,
        "rms_error_bound": parts.rms_error_bound,
        "rms_output_error_bound": parts.rms_output_error_bound,
    })
}
