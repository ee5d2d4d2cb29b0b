use fastrand::Rng;
use ndarray::ArrayD;

use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Method, Model, Norm,
    backend::probe::Probe,
    support::{assert_close, assert_same_bits, is_slow, noise, offered_budget, on, on_every_backend, run},
};

on_every_backend!(
    no_cut_changes_a_bit,
    no_cut_changes_a_bit_of_any_other_model,
    submissions_do_not_pile_up,
    thousands_of_frames_allocate_only_for_the_first,
    each_voxel_crosses_the_bus_once_each_way,
    a_small_binding_limit_is_met_with_tiles,
    arrays_on_the_device_never_cross_the_bus,
);

fn no_cut_changes_a_bit(device: &Device) {
    let on_cpu = device.info().backend() == "cpu";
    let mut rng = Rng::with_seed(4);
    // Sweeps, tiles along y, tiles along x, passes in memory, passes through a scratch file.
    let mut reached = [0; 5];
    for case in 0..if on_cpu { 200 } else { 40 } {
        let most = if on_cpu { 70 } else { 40 };
        let shape: Vec<usize> = match rng.usize(..8) {
            0 => vec![rng.usize(2..3000)],
            1 | 2 => vec![rng.usize(2..2 * most), rng.usize(2..if on_cpu { 4000 } else { 200 })],
            3 if on_cpu => vec![rng.usize(2..20), rng.usize(2..20), rng.usize(600..1400)],
            _ => (0..3).map(|_| rng.usize(1..most)).collect(),
        };
        let mut settings = Denoiser::builder().weight(rng.f64() * 0.5 + 0.01).iterations(rng.usize(1..30));
        if rng.bool() {
            let spacing: Vec<f64> = shape.iter().map(|_| 1.0 + rng.f64()).collect();
            settings = settings
                .spacing(&spacing)
                .min(0.2)
                .max(0.7)
                .method([Method::Accelerated, Method::Tigre][rng.usize(..2)]);
        }
        if case % 3 == 1 {
            settings = settings.method(Method::Ramp);
        }
        let mut input = noise(&shape, case);
        if case % 4 == 3 {
            input.mapv_inplace(|value| if value > 0.9 { f32::NAN } else { value });
            settings = settings.keep_nan(true).norm([Norm::Isotropic, Norm::Anisotropic][case as usize / 4 % 2]);
        }
        let levels = assert_a_random_cut_agrees(device, &settings, &input, &mut rng);
        reached.iter_mut().zip(levels).for_each(|(count, hit)| *count += usize::from(hit));
    }
    assert!(reached.iter().all(|&count| count > 0), "{reached:?}");
}

fn no_cut_changes_a_bit_of_any_other_model(device: &Device) {
    let on_cpu = device.info().backend() == "cpu";
    let (mut rng, most) = (Rng::with_seed(5), if on_cpu { 60 } else { 36 });
    // For TGV, for coupled channels, and for channels with numbers of their own.
    let mut reached = [[0; 5]; 3];
    for case in 0..if on_cpu { 180 } else { 45 } {
        let mut shape: Vec<usize> = match rng.usize(..8) {
            0 => vec![rng.usize(2..2000)],
            1 | 2 => vec![rng.usize(2..2 * most), rng.usize(2..if on_cpu { 3000 } else { 150 })],
            _ => (0..3).map(|_| rng.usize(2..most)).collect(),
        };
        let spacing: Vec<f64> = shape.iter().map(|_| 1.0 + rng.f64()).collect();
        let mut axes = String::from(&"ZYX"[3 - shape.len()..]);
        let (model, channels) = (case as usize % 3, rng.usize(2..5));
        let mut settings = Denoiser::builder().weight(rng.f64() * 0.5 + 0.01).iterations(rng.usize(1..40));
        settings = match model {
            0 => settings.model(Model::Tgv).tgv_ratio(0.2 + 3.0 * rng.f64()),
            1 => settings.couple_channels(true).method([Method::Ramp, Method::Accelerated][rng.usize(..2)]),
            _ => settings.weights(&[0.3, 0.0, 0.02, 1.5][..channels]),
        };
        if model > 0 {
            let place = rng.usize(..=shape.len());
            shape.insert(place, channels);
            axes.insert(place, 'C');
        }
        let mut input = noise(&shape, case);
        settings = settings.axes(&axes);
        if rng.bool() {
            settings = settings.spacing(&spacing).min(0.2).max(0.7);
        }
        if rng.u8(..3) == 0 {
            settings = settings.camera(&[0.05, 0.1, 0.02]);
        }
        if rng.u8(..3) == 0 {
            input.mapv_inplace(|value| {
                if value > 0.95 {
                    f32::NAN
                } else if value > 0.9 {
                    -1.0
                } else {
                    value
                }
            });
            settings = settings.keep_nan(true).fill(-1.0);
        }
        let levels = assert_a_random_cut_agrees(device, &settings, &input, &mut rng);
        reached[model].iter_mut().zip(levels).for_each(|(count, hit)| *count += usize::from(hit));
    }
    let has_each_level = |[swept, along_y, along_x, in_memory, in_a_file]: [usize; 5]| {
        if on_cpu {
            swept * along_y * along_x * in_memory * in_a_file > 0
        } else {
            swept * (along_y + along_x) * (in_memory + in_a_file) > 0
        }
    };
    assert!(reached.into_iter().all(has_each_level), "{reached:?}");
}

/// Returns whether the cut had a sweep, tiles along y, tiles along x, passes in memory, and passes through a file.
fn assert_a_random_cut_agrees(
    device: &Device,
    settings: &DenoiserBuilder,
    input: &ArrayD<f32>,
    rng: &mut Rng,
) -> [bool; 5] {
    let on_cpu = device.info().backend() == "cpu";
    let (whole, whole_report) = run(settings, device, input);

    let inner =
        if on_cpu { Device::options().name("cpu").threads(rng.usize(1..6)).open().unwrap() } else { device.clone() };
    let mut probe = Probe::new(&inner);
    // These keep three or four rings in a buffer.
    let shares_buffers = whole_report.model == Model::Tgv || settings.problem.couple_channels;
    probe.limits.max_buffer_bytes = if shares_buffers { 4 } else { 1 } << rng.u32(17..24);
    probe.limits.slab_voxels = 1 << rng.u32(8..20);
    probe.limits.slab_slices = rng.usize(1..30);
    probe.limits.slices_per_phase = 0;
    probe.limits.submission_work = 1 << rng.u32(14..24);
    probe.limits.level_block = rng.usize(1..9);
    probe.limits.mailboxes = rng.usize(usize::from(!on_cpu)..3);
    probe.limits.costs.transfer = 4.0 * rng.f64();
    let cut_device = probe.device();

    let mut budgets = [8, 4].map(|steps| whole_report.plan.device_bytes() >> rng.u32(..steps));
    if rng.bool() {
        budgets[1] = 1 << 30;
    }
    let budgeted = |[device, host]: [u64; 2]| settings.clone().device_memory(device).host_memory(host);
    while let Err(error) = budgeted(budgets).build(&cut_device).unwrap().plan(input.shape(), DType::F32, DType::F32) {
        budgets[usize::from(error.setting() == Some("host_memory"))] = offered_budget(&error).bytes(|| 0);
    }
    let (cut, report) = run(&budgeted(budgets), &cut_device, input);

    println!("{settings:?}: {:?}", report.plan);
    assert_same_bits(&cut, &whole);
    let (bound, whole_bound) = (report.rms_error_bound, whole_report.rms_error_bound);
    assert!((bound - whole_bound).abs() <= 1e-3 * whole_bound, "{bound} and {whole_bound}");
    assert!(report.peak_device_bytes == probe.counts().peak_device_bytes && report.peak_device_bytes <= budgets[0]);
    let plan = report.plan;
    let swept = plan.device_plans.first().is_some_and(|device_plan| device_plan.layout.ring_slices < plan.cut.size[0]);
    [swept, plan.cut.tiles[1] > 1, plan.cut.tiles[2] > 1, plan.spill_bytes > plan.scratch_bytes, plan.scratch_bytes > 0]
}

fn submissions_do_not_pile_up(device: &Device) {
    let mut probe = Probe::new(device);
    probe.limits.queue.submissions = 4;
    let iterations = if is_slow(device) { 2_000 } else { 100_000 };
    let (_, report) =
        run(&Denoiser::builder().weight(0.1).iterations(iterations), &probe.device(), &noise(&[16; 3], 1));
    assert!(probe.counts().peak_in_flight <= 4 && report.peak_device_bytes < 1 << 20);
    assert!(report.rms_error_bound < 1e-3);
}

fn thousands_of_frames_allocate_only_for_the_first(device: &Device) {
    let probe = Probe::new(device);
    let mut denoiser = Denoiser::builder().weight(0.1).iterations(3).build(&probe.device()).unwrap();
    let mut after_first = None;
    for seed in 0..2407 {
        let frame = noise(&[12, 16], seed);
        denoiser.run(&mut frame.view(), &mut frame.clone().view_mut()).unwrap();
        assert_eq!(*after_first.get_or_insert(probe.counts().allocations), probe.counts().allocations);
    }
}

fn each_voxel_crosses_the_bus_once_each_way(device: &Device) {
    let mut probe = Probe::new(device);
    (probe.limits.slab_voxels, probe.limits.slab_slices, probe.limits.mailboxes) = (1, 8, 1);
    let input = noise(&[64, 20, 20], 1);
    run(&Denoiser::builder().weight(0.1).iterations(10), &probe.device(), &input);
    let (counts, bytes) = (probe.counts(), 4 * input.len() as u64);
    assert!(counts.uploaded_bytes == bytes && counts.downloaded_bytes < bytes + bytes / 100, "{counts:?}");
}

fn with_binding_limit(device: &Device, shape: &[usize], limit: u64, iterations: usize) {
    let (settings, input) = (Denoiser::builder().weight(0.1).iterations(iterations), noise(shape, 1));
    let mut probe = Probe::new(device);
    probe.limits.max_buffer_bytes = limit;
    assert_close(
        &run(&settings, &probe.device(), &input).0,
        &run(&settings, &Device::open("cpu").unwrap(), &input).0,
        1e-5,
    );
}

fn a_small_binding_limit_is_met_with_tiles(device: &Device) {
    with_binding_limit(device, &[30, 64, 64], 128 << 10, 10);
}

#[test]
#[ignore = "slow"]
fn a_volume_past_the_default_binding_limit_equals_the_cpu() {
    on("wgpu", |device| with_binding_limit(device, &[600, 512, 512], 128 << 20, 4));
}

fn arrays_on_the_device_never_cross_the_bus(device: &Device) {
    let (probe, input) = (Probe::new(device), noise(&[30, 30, 30], 1));
    let device = probe.device();
    let [noisy, mut clean] = [(); 2].map(|()| crate::DeviceArray::upload(&device, input.view()).unwrap());
    let before = probe.counts();
    Denoiser::builder()
        .weight(0.1)
        .iterations(4)
        .device_memory(400_000)
        .build(&device)
        .unwrap()
        .run(&mut &noisy, &mut clean)
        .unwrap();
    let after = probe.counts();
    assert!(after.uploaded_bytes == before.uploaded_bytes && after.downloaded_bytes < 1000, "{after:?}");
}
