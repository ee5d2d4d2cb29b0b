use ndarray::ArrayD;

use crate::{
    Denoiser, DenoiserBuilder, Device, ErrorKind,
    backend::probe::Probe,
    support::{assert_same_bits, noise, on_every_backend, run, try_run},
};

on_every_backend!(
    a_failure_of_any_call_gives_the_right_bits_or_an_error_and_leaks_nothing,
    the_other_devices_take_over_from_a_lost_one,
    a_half_full_device_gets_a_smaller_plan,
    a_full_device_is_an_error_that_says_so,
    the_survivor_of_a_lost_device_keeps_to_its_budget,
    a_later_run_tries_the_full_budget_again,
);

/// Several steps, tiles and passes.
fn small_chunked_job(device: &Device) -> (DenoiserBuilder, ArrayD<f32>, ArrayD<f32>) {
    let (input, settings) = (noise(&[15, 200], 1), Denoiser::builder().weight(0.1).iterations(16));
    let whole = run(&settings, device, &input).0;
    (settings, input, whole)
}

fn cutting_probe(device: &Device, failing_call: Option<usize>) -> Probe {
    let mut probe = Probe::new(device);
    (probe.limits.slab_voxels, probe.limits.slab_slices, probe.limits.max_buffer_bytes) = (1, 5, 11_000);
    (probe.limits.slices_per_phase, probe.failing_call) = (0, failing_call);
    probe
}

fn a_failure_of_any_call_gives_the_right_bits_or_an_error_and_leaks_nothing(device: &Device) {
    let (settings, input, whole) = small_chunked_job(device);
    let healthy = cutting_probe(device, None);
    assert!(run(&settings, &healthy.device(), &input).1.plan.tiles() > 1);

    let (mut recovered, mut lost) = (0, 0);
    for call in 0..healthy.counts().calls {
        let probe = cutting_probe(device, Some(call));
        match try_run(&settings, &[probe.device()], input.view()) {
            Ok((output, _)) => {
                assert_same_bits(&output, &whole);
                recovered += 1;
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::DeviceLost, "call {call}: {error}");
                lost += 1;
            }
        }
        assert_eq!(probe.live_bytes(), 0, "call {call}");
    }
    assert!(recovered == healthy.counts().allocations && lost > 20, "{recovered} and {lost}");
}

fn the_other_devices_take_over_from_a_lost_one(device: &Device) {
    let (settings, input, whole) = small_chunked_job(device);
    let mut takeovers = 0;
    // The second budget forces passes, whose state must survive the loss too.
    for settings in [settings.clone(), settings.iterations(16).device_memory(24_000)] {
        for call in 10..45 {
            let probes = [Some(call), None, Some(call + 7)].map(|call| cutting_probe(device, call));
            let (output, report) = try_run(&settings, &probes.each_ref().map(Probe::device), input.view()).unwrap();
            assert_same_bits(&output, &whole);
            takeovers += 3 - report.devices.len();
        }
    }
    assert!(takeovers > 0);
}

fn a_half_full_device_gets_a_smaller_plan(device: &Device) {
    let (input, settings) = (noise(&[40, 60, 60], 1), Denoiser::builder().weight(0.1).iterations(5));
    let whole = run(&settings, device, &input).0;
    for (device_room, staging_room) in [(500_000, u64::MAX), (u64::MAX, 300_000)] {
        let mut probe = Probe::new(device);
        (probe.device_room, probe.staging_room) = (device_room, staging_room);
        assert_same_bits(&run(&settings, &probe.device(), &input).0, &whole);
    }
}

fn a_full_device_is_an_error_that_says_so(device: &Device) {
    let (settings, input, whole) = small_chunked_job(device);
    let mut full = Probe::new(device);
    full.device_room = 100;
    let error = try_run(&settings, &[full.device()], input.view()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    assert_same_bits(&try_run(&settings, &[full.device(), device.clone()], input.view()).unwrap().0, &whole);
}

fn the_survivor_of_a_lost_device_keeps_to_its_budget(device: &Device) {
    const BUDGET: u64 = 40_000;
    let (settings, input, whole) = small_chunked_job(device);
    let survivor = cutting_probe(device, None);
    // Whichever device takes the tiles, this one is lost in one of the runs.
    let devices = [cutting_probe(device, Some(20)).device(), survivor.device()];
    let (mut denoiser, mut output) = (settings.device_memory(BUDGET).build_on(&devices).unwrap(), input.clone());
    let mut devices_left = || denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap().devices.len();
    assert!((0..1000).any(|_| devices_left() == 1) && devices_left() == 1);
    assert!((BUDGET / 2..=BUDGET).contains(&survivor.counts().peak_device_bytes), "{:?}", survivor.counts());
    assert_same_bits(&output, &whole);
}

fn a_later_run_tries_the_full_budget_again(device: &Device) {
    let (input, settings) = (noise(&[40, 30, 30], 1), Denoiser::builder().weight(0.1).iterations(3));
    let usual = run(&settings, device, &input).1.plan;
    // The first allocation is the device's, and the eleventh is the host's.
    for call in [0, 10] {
        let mut probe = Probe::new(device);
        probe.failing_call = Some(call);
        let mut denoiser = settings.build(&probe.device()).unwrap();
        let [first, second] =
            [(); 2].map(|()| denoiser.run(&mut input.view(), &mut input.clone().view_mut()).unwrap().plan);
        assert!(first != usual && second == usual, "call {call}: {first:?} and then {second:?}");
    }
}
