//! `stillvox selftest`

use std::time::Instant;

use ndarray::ArrayD;
use serde_json::{Value, json};

use super::{devices, outcome::Outcome};
use crate::{
    Denoiser, DenoiserBuilder, Device, DeviceInfo, Model, Report, Result, Size, cli::phantom, denoise::tuning,
    error::ensure, kernel::GpuKernel, reference::Reference,
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Check only these [default: every device]
    #[arg(long, value_name = "NAME[,NAME...]")]
    device: Option<String>,
}

const TOLERANCE: f64 = 1e-5;

/// A case's name, the kernel's, and what came of it.
type Check = (&'static str, Option<&'static str>, Result<String>);

#[derive(Clone)]
struct Case {
    name: &'static str,
    input: ArrayD<f32>,
    settings: DenoiserBuilder,
    expected: ArrayD<f64>,
    expected_bound: f64,
    /// TGV and coupled channels have no blocked kernel.
    is_plain_tv: bool,
}

fn cases() -> Vec<Case> {
    let case = |name, shape: [usize; 3], reference: Reference| {
        let input = phantom::with_noise(&phantom::clean(shape), 0.1).into_dyn();
        let method = reference.method.parse().unwrap_or_default();
        let settings = Denoiser::builder().weight(reference.weight).iterations(reference.iterations).method(method);
        let spacing = if reference.spacing.is_empty() { &[1.0; 3][..] } else { &reference.spacing };
        let settings = match reference.tgv_ratio {
            Some(ratio) => settings.model(Model::Tgv).tgv_ratio(ratio).spacing(spacing),
            None if reference.coupled => settings.couple_channels(true).axes("CYX"),
            None => settings.spacing(spacing),
        };
        let settings = settings.min(reference.bounds[0]).max(reference.bounds[1]);
        let (expected, expected_bound) = reference.solve(&input);
        let is_plain_tv = reference.tgv_ratio.is_none() && !reference.coupled;
        Case { name, input, settings, expected, expected_bound, is_plain_tv }
    };
    let constrained =
        Reference { method: "tigre", spacing: vec![2.0, 1.0, 1.5], bounds: [0.0, 0.9], ..Reference::new(0.07, 32) };
    vec![
        case("volume", [37, 61, 67], Reference::new(0.07, 30)),
        case("image", [1, 301, 523], Reference::new(0.07, 30)),
        case("ramp", [33, 58, 41], Reference { method: "ramp", ..Reference::new(0.07, 25) }),
        case("tigre, spacing, bounds", [45, 38, 41], constrained),
        case("tgv", [25, 38, 41], Reference { tgv_ratio: Some(1.5), ..Reference::new(0.07, 20) }),
        case("coupled channels", [3, 130, 211], Reference { method: "ramp", coupled: true, ..Reference::new(0.1, 15) }),
    ]
}

impl Case {
    fn run(&self, device: &Device, budget_bytes: u64) -> Result<(ArrayD<f32>, Report)> {
        let mut output = self.input.clone();
        let mut denoiser = self.settings.clone().device_memory(budget_bytes).build(device)?;
        let report = denoiser.run(&mut self.input.view(), &mut output.view_mut())?;
        Ok((output, report))
    }

    fn check_whole(&self, output: &ArrayD<f32>, report: &Report) -> Result<String> {
        let differences = output.iter().zip(&self.expected).map(|(&ours, theirs)| (f64::from(ours) - theirs).abs());
        let worst = differences.max_by(f64::total_cmp).unwrap_or(0.0);
        ensure!(worst <= TOLERANCE, InvalidData, "{worst:.1e} from the reference, and {TOLERANCE:e} is allowed");
        let (bound, expected) = (report.rms_error_bound, self.expected_bound);
        ensure!(
            (0.99..1.05).contains(&(bound / expected)),
            InvalidData,
            "the bound is {}, and the reference's {}",
            crate::number::rounded(bound),
            crate::number::rounded(expected)
        );
        Ok(format!("within {worst:.1e} of the reference"))
    }

    fn check_cut(&self, device: &Device, whole: &ArrayD<f32>, budget_bytes: u64) -> Result<String> {
        let (output, report) = self.run(device, budget_bytes)?;
        compare(&output, whole, &format!("in {} ({})", Size::from(budget_bytes), super::plan::cut(&report.plan)))
    }

    fn check_every_kernel(&self, device: &Device) -> Vec<Check> {
        let mut plain = None;
        let check = |gpu_kernel: GpuKernel| {
            let pinned = Self { settings: self.settings.clone().kernel(gpu_kernel.name()), ..self.clone() };
            let results = pinned.check(device, gpu_kernel, &mut plain);
            results.into_iter().map(move |result| (self.name, Some(tuning::kernel_name(device, gpu_kernel)), result))
        };
        let kernels = tuning::kernels(device, self.input.shape()[0] > 1).into_iter();
        kernels.filter(|&gpu_kernel| self.is_plain_tv || gpu_kernel == GpuKernel::Plain).flat_map(check).collect()
    }

    /// The plain kernel comes first, and leaves its result in `plain` for the others to match.
    fn check(&self, device: &Device, gpu_kernel: GpuKernel, plain: &mut Option<ArrayD<f32>>) -> Vec<Result<String>> {
        let (whole, report) = match self.run(device, 256 << 20) {
            Ok(outcome) => outcome,
            Err(error) => return vec![Err(error)],
        };
        // The plain kernel also tests the cutting itself, down to passes.
        let budgets: &[u64] = match gpu_kernel {
            GpuKernel::Plain if self.is_plain_tv => &[1536 << 10, 640 << 10],
            GpuKernel::Plain if report.model == Model::Tgv => &[1536 << 10],
            GpuKernel::Plain => &[128 << 10],
            _ => &[2560 << 10],
        };
        let mut results = vec![self.check_whole(&whole, &report)];
        results.extend(budgets.iter().map(|&budget_bytes| self.check_cut(device, &whole, budget_bytes)));
        match gpu_kernel {
            GpuKernel::Plain => *plain = Some(whole),
            _ => results.extend(plain.iter().map(|plain| compare(&whole, plain, "beside the plain kernel"))),
        }
        results
    }
}

fn compare(output: &ArrayD<f32>, expected: &ArrayD<f32>, how: &str) -> Result<String> {
    let differing = output.iter().zip(expected).filter(|(ours, theirs)| ours.to_bits() != theirs.to_bits()).count();
    ensure!(differing == 0, InvalidData, "{differing} voxels differ {how}");
    Ok(format!("same bits {how}"))
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    // The advice that these short runs draw would only confuse a report.
    log::set_max_level(log::max_level().min(log::LevelFilter::Error));
    let started = Instant::now();
    let targets: Vec<(DeviceInfo, Option<Device>)> = match &args.device {
        Some(names) => Device::options()
            .name(names)
            .open_all()?
            .into_iter()
            .map(|device| (device.info().clone(), Some(device)))
            .collect(),
        None => Device::list().into_iter().map(|info| (info, None)).collect(),
    };
    let system = format!("{} {}", std::env::consts::OS, std::env::consts::ARCH);
    let cuda = if cfg!(feature = "cuda") { "with" } else { "without" };
    let mut text = format!("stillvox {} {cuda} CUDA, on {system}\n", env!("CARGO_PKG_VERSION"));
    let (cases, mut reports, mut failures) = (cases(), Vec::new(), 0);

    for (listed, opened) in targets {
        let (info, checks) = match opened.map_or_else(|| Device::open(listed.id()), Ok) {
            Ok(device) => {
                (device.info().clone(), cases.iter().flat_map(|case| case.check_every_kernel(&device)).collect())
            }
            Err(error) => (listed, vec![("open", None, Err(error))]),
        };
        text += &format!("\n{}", devices::describe(&info));
        let mut report = devices::to_json(&info);
        let mut record = |(name, kernel, result): Check| {
            let passed = result.is_ok();
            let detail = result.unwrap_or_else(|error| error.message_with(super::console::as_flag));
            let by = kernel.map(|kernel| format!(" ({kernel})")).unwrap_or_default();
            failures += usize::from(!passed);
            text += &format!("  {:6}  {name}{by}: {detail}\n", if passed { "ok" } else { "FAILED" });
            json!({ "name": name, "kernel": kernel, "passed": passed, "detail": detail })
        };
        report["checks"] = checks.into_iter().map(&mut record).collect::<Value>();
        reports.push(report);
    }

    let seconds = started.elapsed().as_secs_f64();
    let verdict = if failures == 0 { "All checks passed".into() } else { format!("{failures} of the checks FAILED") };
    text += &format!("\n{verdict}, in {seconds:.1} s\n");
    let json = json!({ "passed": failures == 0, "version": env!("CARGO_PKG_VERSION"), "system": system, "seconds": seconds, "devices": reports });
    Ok(Outcome { text, json, succeeded: failures == 0 })
}
