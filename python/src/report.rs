//! Reports, plans and statistics, which Python gets as dicts.

use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub struct Report {
    weight: f64,
    weights: Vec<f64>,
    model: String,
    tgv_ratio: Option<f64>,
    noise: String,
    camera: Vec<f64>,
    method: String,
    iterations: usize,
    rms_error_bound: f64,
    rms_output_error_bound: f64,
    rms_change: f64,
    converged: bool,
    devices: Vec<String>,
    kernels: Vec<String>,
    peak_device_bytes: u64,
    seconds: f64,
    stage_seconds: StageSeconds,
    limited_by: Option<&'static str>,
    plan: Plan,
}

#[derive(IntoPyObject)]
pub struct StageSeconds {
    read: f64,
    device: f64,
    write: f64,
}

#[derive(IntoPyObject)]
pub struct Plan {
    passes: usize,
    tiles: u64,
    device_bytes: u64,
    host_bytes: u64,
    scratch_bytes: u64,
    work_ratio: f64,
}

impl From<stillvox::Report> for Report {
    fn from(report: stillvox::Report) -> Self {
        let stages = report.stage_seconds;
        Self {
            weight: report.weight,
            weights: report.weights,
            model: report.model.to_string(),
            tgv_ratio: report.tgv_ratio,
            noise: report.noise.to_string(),
            camera: report.camera,
            method: report.method.to_string(),
            iterations: report.iterations,
            rms_error_bound: report.rms_error_bound,
            rms_output_error_bound: report.rms_output_error_bound,
            rms_change: report.rms_change,
            converged: report.converged,
            devices: report.devices,
            kernels: report.kernels,
            peak_device_bytes: report.peak_device_bytes,
            seconds: report.elapsed.as_secs_f64(),
            stage_seconds: StageSeconds { read: stages.read, device: stages.device, write: stages.write },
            limited_by: stages.slowest(),
            plan: report.plan.into(),
        }
    }
}

impl From<stillvox::Plan> for Plan {
    fn from(plan: stillvox::Plan) -> Self {
        Self {
            passes: plan.passes(),
            tiles: plan.tiles(),
            device_bytes: plan.device_bytes(),
            host_bytes: plan.host_bytes(),
            scratch_bytes: plan.scratch_bytes(),
            work_ratio: plan.work_ratio(),
        }
    }
}

#[derive(IntoPyObject)]
pub struct Statistics {
    batches: u64,
    bytes_sent: u64,
    peak_pinned_bytes: u64,
    peak_device_bytes: u64,
    allocations: u64,
    cache_hits: u64,
    cache_misses: u64,
    cache_bytes: u64,
    producer_wait_seconds: f64,
    consumer_wait_seconds: f64,
}

impl From<stillvox::staging::Statistics> for Statistics {
    fn from(figures: stillvox::staging::Statistics) -> Self {
        Self {
            batches: figures.batches,
            bytes_sent: figures.bytes_sent,
            peak_pinned_bytes: figures.peak_pinned_bytes,
            peak_device_bytes: figures.peak_device_bytes,
            allocations: figures.allocations,
            cache_hits: figures.cache_hits,
            cache_misses: figures.cache_misses,
            cache_bytes: figures.cache_bytes,
            producer_wait_seconds: figures.producer_wait.as_secs_f64(),
            consumer_wait_seconds: figures.consumer_wait.as_secs_f64(),
        }
    }
}
