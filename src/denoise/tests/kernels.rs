//! The GPU kernels against each other. With `STILLVOX_KERNEL` set, every other test runs on one too.

use std::any::Any;

use crate::{
    DType, Denoiser, Device, DeviceKind, ErrorKind, Method, Norm,
    backend::{Limits, probe::Probe, wgpu::Wgpu},
    denoise::tuning::{TrialProblem, kernels},
    kernel::{Entry, GpuKernel, SweepParams},
    support::{assert_same_bits, noise, offered_budget, on, on_every_backend, run},
};

// The CPU has only one kernel.
on_every_backend!(
    but the cpu:
    every_kernel_gives_the_plain_ones_bits_however_the_work_is_cut,
    an_opening_launch_of_any_length_gives_the_plain_kernels_bits,
);

/// TIGRE's first steps are negative, which makes the sign of a blank region's zeros last.
fn an_opening_launch_of_any_length_gives_the_plain_kernels_bits(device: &Device) {
    for (shape, method) in [(&[14, 9, 40][..], Method::Ramp), (&[14, 9, 40], Method::Tigre), (&[30, 300], Method::Ramp)]
    {
        let mut input = noise(shape, 1);
        input.slice_axis_mut(ndarray::Axis(0), (1..).into()).fill(-0.0);
        for iterations in 6..10 {
            let settings = Denoiser::builder().weight(0.1).method(method).iterations(iterations);
            let results: Vec<_> = (kernels(device, shape.len() == 3).iter())
                .map(|gpu_kernel| run(&settings.clone().kernel(gpu_kernel.name()), device, &input).0)
                .collect();
            assert!(results.len() > 1, "there is no blocked kernel to compare");
            results[1..].iter().for_each(|result| assert_same_bits(result, &results[0]));
        }
    }
}

#[test]
fn no_blocked_launch_outlasts_an_integrated_gpus_watchdog() {
    let limits = Limits::gpu(DeviceKind::Integrated, u64::MAX).with(GpuKernel::BlockedLarge, true);
    let size = [40, 1500, 1500];
    let step = TrialProblem { size, iterations: 8, ..TrialProblem::default() }.step(&limits);
    let launches = step.launches(u16::MAX.into());
    let work = launches.iter().filter(|launch| launch.entry == Entry::Blocked).map(|launch| {
        let params: SweepParams =
            bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&launch.params)[..size_of::<SweepParams>()]);
        4 * (0..3).map(|axis| u64::from(params.kept_to[axis] - params.kept_from[axis])).product::<u64>()
    });
    assert!(work.clone().all(|work| work <= limits.submission_work));
    assert_eq!(work.sum::<u64>(), 8 * size.iter().product::<usize>() as u64);
}

fn every_kernel_gives_the_plain_ones_bits_however_the_work_is_cut(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(6);
    // A shape, the iterations, and the percentage of its memory that a second run gets.
    let cases: [(&[usize], usize, Option<u64>); 11] = [
        // Several workgroups along each axis.
        (&[17, 50, 35], 9, None),
        // Narrow and flat slices, and a line.
        (&[5, 420, 3], 6, None),
        (&[5, 2, 530], 8, None),
        (&[900], 11, None),
        (&[60, 3, 4], 24, Some(40)),
        (&[40, 510], 18, Some(30)),
        (&[50, 7], 12, Some(60)),
        (&[30, 20, 21], 10, Some(50)),
        // The ramp method.
        (&[20, 12, 14], 7, None),
        (&[17, 50, 35], 10, Some(40)),
        (&[60, 3, 4], 40, Some(30)),
    ];
    let (mut swept, mut tiled, mut in_passes) = (false, false, false);
    for (case, (shape, iterations, percent)) in cases.into_iter().enumerate() {
        let spacing: Vec<f64> = shape.iter().map(|_| 1.0 + rng.f64()).collect();
        let mut settings = Denoiser::builder().weight(0.1).iterations(iterations).spacing(&spacing).min(0.1).max(0.9);
        let mut input = noise(shape, case as u64);
        if case >= 8 {
            settings = settings.method(Method::Ramp);
        }
        if (6..=8).contains(&case) {
            input.mapv_inplace(|value| if value > 0.9 { f32::NAN } else { value });
            settings = settings.keep_nan(true).norm([Norm::Isotropic, Norm::Anisotropic][case % 2]);
        }
        let (plain, plain_report) = run(&settings.clone().kernel("plain"), device, &input);

        for gpu_kernel in kernels(device, shape.len() == 3).into_iter().skip(1) {
            let settings = settings.clone().kernel(gpu_kernel.name());
            let (whole, report) = run(&settings, device, &input);
            assert_same_bits(&whole, &plain);
            assert!(report.kernels == [gpu_kernel.name()] && report.rms_error_bound == plain_report.rms_error_bound);

            let Some(percent) = percent else { continue };
            let mut probe = Probe::new(device);
            (probe.limits.submission_work, probe.limits.blocking.resident_invocations) =
                (1 << rng.u32(8..16), 1 << rng.u32(6..16));
            probe.limits.blocking.launch_work = 1 << rng.u32(12..16);
            let mut settings = settings.device_memory(report.peak_device_bytes * percent / 100);
            if let Err(error) = settings.build(&probe.device()).unwrap().plan(shape, DType::F32, DType::F32) {
                settings = settings.device_memory(offered_budget(&error));
            }
            let (cut, report) = run(&settings, &probe.device(), &input);
            assert_same_bits(&cut, &plain);
            swept |= report.plan.device_plans[0].layout.ring_slices < report.plan.cut.size[0];
            tiled |= report.plan.tiles() > 1;
            in_passes |= report.plan.passes() > 1;
        }
    }
    assert!(swept && tiled && in_passes, "{swept} {tiled} {in_passes}");
}

/// A device of this test's own, so that no other test's work is counted.
fn with_default_limits(features: wgpu::Features, test: impl FnOnce(&Device)) {
    on("wgpu", |device| test(&crate::support::with_default_limits(device, features)));
}

#[test]
fn webgpus_default_limits_allow_the_smaller_blocked_kernel_and_refuse_the_larger() {
    with_default_limits(wgpu::Features::empty(), |device| {
        let (input, settings) = (noise(&[9, 30, 40], 1), Denoiser::builder().weight(0.1).iterations(7));
        let [plain, blocked] = ["plain", "blocked"].map(|name| run(&settings.clone().kernel(name), device, &input).0);
        assert_same_bits(&blocked, &plain);
        let error = settings.kernel("blocked-large").build(device).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains("use blocked or auto"));
    });
}

#[test]
fn a_repeated_call_builds_nothing_and_shared_memory_is_not_copied() {
    let mut results = Vec::new();
    for features in [wgpu::Features::empty(), wgpu::Features::MAPPABLE_PRIMARY_BUFFERS] {
        with_default_limits(features, |device| {
            let pipeline_counts = || (device.backend() as &dyn Any).downcast_ref::<Wgpu>().unwrap().pipeline_counts();
            let settings = Denoiser::builder().weight(0.1).iterations(5).device_memory(100_000);
            let (mut denoiser, input) = (settings.build(device).unwrap(), noise(&[40, 12, 13], 1));
            let mut output = input.clone();
            let [_, second, third] = [(); 3].map(|()| {
                denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap();
                pipeline_counts()
            });
            assert_eq!((third.pipelines, third.bind_groups), (second.pipelines, second.bind_groups));
            assert_eq!(third.copies == 0, !features.is_empty() && device.backend().limits().shares_host_memory);
            results.push(output);
        });
    }
    results.windows(2).for_each(|pair| assert_same_bits(&pair[0], &pair[1]));
}
