//! `stillvox bench`

mod ends;
mod measure;

use std::time::Duration;

use serde_json::{Value, json};

use self::measure::{ITERATIONS, STAGES};
use super::{
    console, devices,
    outcome::{Outcome, failure, table},
    plan,
};
use crate::{
    Denoiser, Device, DeviceKind, Result, Size,
    denoise::tuning::{kernel_name, kernels},
    error::ensure,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The devices to time [default: every one]
    #[arg(long, value_name = "NAME[,NAME...]")]
    device: Option<String>,

    /// About the most time to take; a run that would pass its share is stopped, and its time extrapolated
    #[arg(long, value_name = "N", default_value_t = 200.0)]
    seconds: f64,
}

/// A device's figures, as lines and as JSON.
#[derive(Default)]
struct Sheet {
    rows: Vec<(String, String)>,
    json: Value,
    failed: bool,
}

impl Sheet {
    /// Adds a row, and its JSON to the list under `key`. One failure does not stop the rest.
    fn add(&mut self, key: &str, label: String, row: Result<(String, Value)>) {
        self.failed |= row.is_err();
        let (text, json) =
            row.unwrap_or_else(|error| (format!("failed: {}", error.message_with(console::as_flag)), failure(&error)));
        self.rows.push((format!("  {label}"), text));
        match (key.ends_with('s'), &mut self.json[key]) {
            (true, Value::Array(list)) => list.push(json),
            (true, none) => *none = json!([json]),
            (false, none) => *none = json,
        }
    }

    fn text(&self) -> String {
        table(&self.rows.iter().map(|(label, text)| (label.as_str(), text.clone())).collect::<Vec<_>>())
    }
}

fn time_device(device: &Device, share: Duration) -> Sheet {
    let (info, mut sheet) = (device.info(), Sheet { json: devices::to_json(device.info()), ..Sheet::default() });
    let brief = (share / 30).min(Duration::from_secs(1));
    // Large enough to overflow the caches: for a copy, for a kernel, and for a streamed run.
    let (copy_bytes, size, side) = match info.kind() {
        _ if share < Duration::from_secs(2) => (1 << 20, [16, 24, 24], 24),
        DeviceKind::Discrete if info.free_memory_bytes() > 6 << 30 => (512 << 20, [128, 768, 768], 1024),
        DeviceKind::Discrete => (128 << 20, [64, 440, 440], 512),
        DeviceKind::Integrated | DeviceKind::Cpu => (128 << 20, [64, 384, 384], 384),
        DeviceKind::Software => (32 << 20, [24, 52, 52], 48),
    };

    let bandwidths = measure::bandwidths(device, copy_bytes, brief);
    let [copy, upload, download] = *bandwidths.as_ref().unwrap_or(&[f64::NAN; 3]);
    let text = format!("{:.1} GB/s within, {:.1} up, {:.1} down", copy / 1e9, upload / 1e9, download / 1e9);
    let json = json!({ "copy_bytes_per_second": copy, "upload_bytes_per_second": upload, "download_bytes_per_second": download });
    sheet.add("bandwidth", "copies".into(), bandwidths.map(|_| (text, json)));

    let mut fastest = f64::NAN;
    for gpu_kernel in kernels(device, true) {
        let name = kernel_name(device, gpu_kernel);
        let row = measure::kernel(device, gpu_kernel, size, brief).map(|(rate, bytes)| {
            fastest = fastest.max(rate);
            // The CPU's kernel is set beside one that makes a trip to memory for each iteration.
            let (bytes, of) = bytes.map_or((44.0, "one trip's"), |bytes| (bytes, "its modelled"));
            let share = rate * bytes / copy;
            let text = format!("{:.0} M voxel-iterations/s; {:.0}% of the bandwidth limit at {of} {bytes:.1} bytes", rate / 1e6, 100.0 * share);
            (text, json!({ "name": name, "voxel_iterations_per_second": rate, "bytes_per_voxel_iteration": bytes, "bandwidth_share": share }))
        });
        sheet.add("kernels", format!("{name} kernel"), row);
    }

    let mut runs = vec![(side, None)];
    if matches!(info.kind(), DeviceKind::Discrete | DeviceKind::Integrated) && side > 24 {
        runs.extend([(2000, None), (2000, Some(Size::from(info.free_memory_bytes().min(4 << 30))))]);
    }
    for (side, budget) in runs {
        let settings = budget.into_iter().fold(Denoiser::builder(), |settings, budget| settings.device_memory(budget));
        let row = measure::streamed(settings, device, side, share / 4).map(|(seconds, extrapolated, plan)| {
            let voxels = (side as f64).powi(3);
            let (work, transfer) = (voxels * ITERATIONS as f64, 4.0 * voxels * (1.0 / upload + 1.0 / download));
            let compute = work * plan.work_ratio() / fastest;
            let text = format!(
                "{:.0} M voxel-iterations/s; {seconds:.2} s{}, beside {compute:.2} s of compute and {transfer:.2} s of transfer; {}",
                work / seconds / 1e6,
                if extrapolated { " (extrapolated)" } else { "" },
                plan::cut(&plan)
            );
            let json = json!({
                "shape": [side, side, side],
                "voxel_iterations_per_second": work / seconds,
                "seconds": seconds,
                "extrapolated": extrapolated,
                "compute_seconds": compute,
                "transfer_seconds": transfer,
                "plan": crate::files::json::of_plan(&plan),
            });
            (text, json)
        });
        sheet.add(
            "streams",
            format!("{side}³ streamed{}", budget.map(|size| format!(" in {size}")).unwrap_or_default()),
            row,
        );
    }

    let side = if side < 64 { 16 } else { 64 };
    let row = measure::repeated_call(device, side, brief).map(|[call, kernel]| {
        let text = format!("{:.2} ms, {:.2} times its kernel's time", 1e3 * call, call / kernel);
        (text, json!({ "shape": [side, side, side], "seconds": call, "kernel_seconds": kernel }))
    });
    sheet.add("repeated_call", format!("{side}³ called again"), row);
    let row = measure::staging(device, brief)
        .map(|rate| (format!("{:.1} GB/s", rate / 1e9), json!({ "bytes_per_second": rate })));
    sheet.add("staging", "staging".into(), row);
    sheet
}

pub(super) fn run(Args { device, seconds }: &Args) -> Result<Outcome> {
    ensure!(
        (0.1..=1e6).contains(seconds),
        InvalidArgument,
        "the time must be from 0.1 to a million seconds (--seconds)"
    );
    let listed = || Device::list().into_iter().map(|info| Device::open(info.id())).collect();
    let devices: Vec<Result<Device>> = match device {
        Some(names) => Device::options().name(names).open_all()?.into_iter().map(Ok).collect(),
        None => listed(),
    };
    let (total, count) = (Duration::from_secs_f64(*seconds), devices.len() as u32);
    let (mut outcome, mut reports) = (Outcome::new(String::new(), Value::Null), Vec::new());
    for device in devices {
        let Ok(device) = device.inspect_err(|error| log::warn!("{}", error.message_with(console::as_flag))) else {
            continue;
        };
        let info = device.info();
        console::say(format_args!("timing {}", info.id()));
        let sheet = time_device(&device, total / count);
        let caveat =
            if info.kind() == DeviceKind::Software { ", a software adapter, which says nothing of a GPU" } else { "" };
        outcome.text += &format!("{}: {}{caveat}\n{}\n", info.id(), info.name(), sheet.text());
        outcome.succeeded &= !sheet.failed;
        reports.push(sheet.json);
    }

    let (cpu, mut sheet) = (Device::open("cpu")?, Sheet::default());
    for (slowest, stage) in STAGES.into_iter().enumerate() {
        let ratio = measure::overlap(&cpu, slowest, (total / 100).min(Duration::from_secs(1)));
        let row = |ratio| {
            (format!("{ratio:.2} times that stage's time"), json!({ "slowest_stage": stage, "time_ratio": ratio }))
        };
        sheet.add("overlaps", format!("slowest at {stage}"), ratio.map(row));
    }
    outcome.text += &format!("a streamed run on a simulated card, whose stages only wait\n{}", sheet.text());
    outcome.succeeded &= !sheet.failed;
    outcome.json = json!({ "version": env!("CARGO_PKG_VERSION"), "iterations": ITERATIONS, "devices": reports, "overlaps": sheet.json["overlaps"] });
    Ok(outcome)
}
