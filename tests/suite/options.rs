//! The norm, masks, regions, tolerances and warm starts, and integers on the bus.

use ndarray::{ArrayD, Axis, Slice, s};
use stillvox::{DType, Denoiser, DenoiserBuilder, Device, DeviceArray, Element, ErrorKind, Method, Norm, Report};

use crate::{
    reference::Reference,
    support::{assert_close, assert_same_bits, noise, on_every_backend, rms_distance, run, try_run},
};

on_every_backend!(
    masks_and_norms_match_the_reference,
    short_integers_give_the_rounded_float_result,
    a_region_has_the_bits_of_a_whole_run,
    a_warm_start_has_the_same_bits_in_any_budget,
);

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

/// The settings with a device budget a little over the least that would do.
fn cramped(settings: &DenoiserBuilder, device: &Device, shape: &[usize]) -> DenoiserBuilder {
    let within = |bytes: u64| settings.clone().device_memory(bytes);
    let fits = |&bytes: &u64| within(bytes).build(device).unwrap().plan(shape, DType::F32, DType::F32).is_ok();
    within(std::iter::successors(Some(4096), |bytes| Some(bytes / 8 * 9)).find(fits).unwrap() / 8 * 9)
}

fn masks_and_norms_match_the_reference(device: &Device) {
    for (shape, masked, anisotropic) in
        [(&[9, 10, 21][..], true, false), (&[9, 10, 21], false, true), (&[17, 35], true, true)]
    {
        let mut input = noise(shape, 1);
        input.zip_mut_with(&noise(shape, 2), |value, &dice| {
            *value = if masked && dice < 0.2 { f32::NAN } else { *value }
        });
        let spacing = &[2.0, 1.0, 1.5][..shape.len()];
        let norm = if anisotropic { Norm::Anisotropic } else { Norm::Isotropic };
        let settings = Denoiser::builder().weight(0.2).iterations(20).spacing(spacing).max(0.6);
        let (ours, report) = run(&settings.norm(norm).keep_nan(masked), device, &input);
        let bounds = [f64::NEG_INFINITY, 0.6];
        let (theirs, bound) =
            Reference { anisotropic, spacing: spacing.into(), bounds, ..Reference::new(0.2, 20) }.solve(&input);

        assert_eq!(ours.mapv(f32::is_nan), input.mapv(f32::is_nan));
        assert_close(&ours.mapv(|value| value.max(-1.0)), &theirs.mapv(|value| value.max(-1.0)), 1e-5);
        assert!((1.0..1.02).contains(&(report.rms_error_bound / bound)), "{} and {bound}", report.rms_error_bound);
    }
}

#[test]
fn a_wall_of_nans_parts_an_image_in_two() {
    let mut input = noise(&[21, 12, 12], 3);
    input.index_axis_mut(Axis(0), 10).fill(f32::NAN);
    let settings = Denoiser::builder().weight(0.3).keep_nan(true);
    let whole = run(&settings, &cpu(), &input).0;
    for half in [s![..10, .., ..], s![11.., .., ..]] {
        let alone = run(&settings, &cpu(), &input.slice(half).into_owned().into_dyn()).0;
        assert_same_bits(&whole.slice(half).into_owned().into_dyn(), &alone);
    }

    let (all_outside, report) = run(&settings, &cpu(), &ArrayD::from_elem(&[3, 4][..], f64::NAN));
    assert!(all_outside.iter().all(|value| value.is_nan()) && report.rms_error_bound < 1e-30);
    assert_same_bits(&run(&settings.clone().weight(0.0), &cpu(), &input).0, &input);

    let mut integers = ArrayD::<u8>::zeros(input.shape());
    let error = settings.build(&cpu()).unwrap().run(&mut input.view(), &mut integers.view_mut()).unwrap_err();
    assert!(error.to_string().contains("cannot keep NaNs"), "{error}");
    input[[12, 0, 1]] = f32::INFINITY;
    let error = try_run(&settings, &[cpu()], input.view()).unwrap_err();
    assert!(error.to_string().contains("inf at index [12, 0, 1]"), "{error}");
}

#[test]
fn the_anisotropic_norm_lowers_a_square_by_its_perimeter_over_its_area() {
    let inside = |at: &ndarray::IxDyn| (8..16).contains(&at[0]) && (8..16).contains(&at[1]);
    let square = ArrayD::from_shape_fn(&[24, 24][..], |at| f32::from(inside(&at)));
    let settings = Denoiser::builder().weight(0.2).norm(Norm::Anisotropic).iterations(3000);
    let exact = square.mapv(|value| if value > 0.0 { 1.0 - 0.2 * 32.0 / 64.0 } else { 0.2 * 32.0 / 512.0 });
    assert_close(&run(&settings, &cpu(), &square).0, &exact, 1e-4);
}

fn short_integers_give_the_rounded_float_result(device: &Device) {
    fn check<T: Element + Into<f32>>(device: &Device, least: f32, most: f32, cast: fn(f32) -> T) {
        // No row, slab or tile is a whole number of words.
        let input = noise(&[21, 17, 19], 1).mapv(|value| cast(least + (1.2 * value - 0.1) * (most - least)));
        let settings = Denoiser::builder().weight(f64::from(most - least) / 300.0).iterations(3);
        let floats = run(&settings, device, &input.mapv(Into::into)).0;
        let integers = run(&cramped(&settings, device, input.shape()), device, &input).0;
        assert_close(&integers.mapv(Into::into), &floats.mapv(|value| value.round_ties_even().clamp(least, most)), 0.0);
    }
    check(device, 0.0, 255.0, |value| value as u8);
    check(device, -128.0, 127.0, |value| value as i8);
    check(device, 0.0, 65535.0, |value| value as u16);
    check(device, -32768.0, 32767.0, |value| value as i16);
}

fn a_region_has_the_bits_of_a_whole_run(device: &Device) {
    let (mut rng, input) = (fastrand::Rng::with_seed(7), noise(&[30, 2, 34, 38], 1));
    let settings = Denoiser::builder().weight(0.4).iterations(9).axes("ZCYX");
    let whole = run(&settings, device, &input).0;
    let cramped = cramped(&settings, device, input.shape());
    for case in 0..if device.info().backend() == "cpu" { 60 } else { 3 } {
        let range = |&side: &usize| Some(rng.usize(..side)).map(|start| start..rng.usize(start + 1..=side)).unwrap();
        let region: Vec<_> = input.shape().iter().map(range).collect();
        let expected = whole.slice_each_axis(|axis| Slice::from(region[axis.axis.0].clone())).to_owned();
        let mut denoiser = [&settings, &cramped][case % 2].clone().region(&region).build(device).unwrap();
        let mut crop = ArrayD::zeros(expected.shape());
        denoiser.run(&mut input.view(), &mut crop.view_mut()).unwrap();
        assert_same_bits(&crop, &expected);
        if case == 0 {
            let mut resident = DeviceArray::upload(device, ArrayD::<f32>::zeros(expected.shape()).view()).unwrap();
            denoiser.run(&mut &DeviceArray::upload(device, input.view()).unwrap(), &mut resident).unwrap();
            assert_same_bits(&resident.to_array().unwrap(), &expected);
        }
    }
}

#[test]
fn a_tolerance_is_met_with_one_count_in_any_budget() {
    let input = noise(&[24, 40, 44], 1);
    let settings = Denoiser::builder().weight(0.15);
    let exact = run(&settings.clone().iterations(4000), &cpu(), &input).0;
    for (method, tolerance) in
        [(Method::Accelerated, 1e-1), (Method::Accelerated, 3e-3), (Method::Accelerated, 1e-3), (Method::Ramp, 1e-3)]
    {
        let settings = settings.clone().method(method);
        let (result, report) = run(&settings.clone().tolerance(tolerance), &cpu(), &input);
        assert!(rms_distance(&result, &exact) <= report.rms_error_bound && report.rms_error_bound <= tolerance);
        assert!(report.iterations == 20 || report.rms_error_bound > tolerance / 2.0, "{report:?}");
        let (cut, cut_report) = run(&settings.clone().tolerance(tolerance).device_memory(600 << 10), &cpu(), &input);
        assert!(cut_report.iterations == report.iterations && cut_report.plan != report.plan);
        assert_same_bits(&cut, &result);
        assert_same_bits(&run(&settings.clone().iterations(report.iterations), &cpu(), &input).0, &result);
    }
}

#[test]
fn a_tolerance_below_the_floor_stops_with_one_that_would_do() {
    let (input, settings) = (noise(&[12, 12, 12], 1), Denoiser::builder().weight(0.15));
    let failure = |tolerance: f64| try_run(&settings.clone().tolerance(tolerance), &[cpu()], input.view()).unwrap_err();
    assert!(failure(1e-12).to_string().contains("no run can certify"));
    let error = failure(1e-6);
    assert_eq!(error.kind(), ErrorKind::NotConverged);
    let offered = error.to_string().split_once("ask for ").unwrap().1.split_once(' ').unwrap().0.parse().unwrap();
    assert!(run(&settings.tolerance(offered), &cpu(), &input).1.rms_error_bound <= offered);
}

/// Ramp's convergence is not proved, and its steps come ever closer to the limit of stability.
#[test]
fn ramp_stays_at_the_solution_however_long_it_runs() {
    let checkerboard = ArrayD::from_shape_fn(&[8, 9, 10][..], |at| ((at[0] + at[1] + at[2]) % 2) as f32);
    for (input, weight) in [(noise(&[8, 9, 10], 1), 0.15), (noise(&[8, 9, 10], 1), 5.0), (checkerboard, 0.5)] {
        let settings = Denoiser::builder().weight(weight);
        let exact = run(&settings.clone().iterations(20_000), &cpu(), &input).0;
        for iterations in [3_000, 100_000] {
            let ours = run(&settings.clone().method(Method::Ramp).iterations(iterations), &cpu(), &input).0;
            let error = rms_distance(&ours, &exact);
            assert!(error < 1e-4, "{error} after {iterations} iterations with weight {weight}");
        }
    }
}

/// The last result of several runs on one input.
fn repeated(settings: &DenoiserBuilder, device: &Device, input: &ArrayD<f32>, runs: usize) -> (ArrayD<f32>, Report) {
    let (mut denoiser, mut output) = (settings.clone().warm_start(true).build(device).unwrap(), input.clone());
    let reports = (0..runs).map(|_| denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap());
    let report = reports.collect::<Vec<_>>().pop().unwrap();
    (output, report)
}

fn a_warm_start_has_the_same_bits_in_any_budget(device: &Device) {
    for (shape, axes, host) in [(&[2, 12, 30, 30][..], "TZYX", 1_000_000), (&[40, 90], "YX", 1 << 30)] {
        let (input, settings) = (noise(shape, 1), Denoiser::builder().weight(0.15).iterations(17).axes(axes));
        let (cold, cold_report) = run(&settings, device, &input);
        assert_same_bits(&repeated(&settings, device, &input, 1).0, &cold);
        let (warm, report) = repeated(&settings, device, &input, 3);
        assert!(report.rms_error_bound < 0.6 * cold_report.rms_error_bound, "{report:?} {cold_report:?}");
        let (cut, cut_report) =
            repeated(&cramped(&settings.warm_start(true), device, shape).host_memory(host), device, &input, 3);
        assert!(cut_report.plan.tiles() > 1 || cut_report.plan.passes() > 1);
        assert_same_bits(&cut, &warm);
    }
}

#[test]
fn a_warm_start_converges_to_the_same_solution_and_can_be_reset() {
    let (input, settings) = (noise(&[16, 16, 16], 1), Denoiser::builder().weight(0.15));
    let exact = run(&settings.clone().iterations(4000), &cpu(), &input).0;
    for method in [Method::Accelerated, Method::Ramp] {
        let (warm, report) = repeated(&settings.clone().method(method), &cpu(), &input, 20);
        assert!(rms_distance(&warm, &exact) <= report.rms_error_bound && report.rms_error_bound < 1e-3, "{report:?}");
    }

    let mut denoiser = settings.clone().warm_start(true).build(&cpu()).unwrap();
    for (input, reset) in [(&input, false), (&input, true), (&noise(&[5, 9], 2), false)] {
        if reset {
            denoiser.reset();
        }
        let mut output = input.clone();
        denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap();
        assert_same_bits(&output, &run(&settings, &cpu(), input).0);
    }
}
