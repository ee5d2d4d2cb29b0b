//! TGV, shot noise, channels and the fill value, through the library.

use ndarray::{ArrayD, Axis, IxDyn, s};
use stillvox::{Denoiser, DenoiserBuilder, Device, DeviceArray, ErrorKind, Method, Model, Noise, Norm};

use crate::{
    reference::Reference,
    support::{assert_close, assert_same_bits, is_slow, noise, on_every_backend, rms_distance, run, try_run},
};

on_every_backend!(
    tgv_agrees_with_the_reference,
    coupled_channels_agree_with_the_reference,
    shot_noise_agrees_with_the_reference,
    tgv_converges_to_a_linear_ramp,
    no_bound_is_below_the_true_error,
    a_region_of_any_model_is_a_crop_of_the_whole,
    tgv_works_on_arrays_that_stay_on_the_device,
    a_warm_start_helps_every_model,
    a_fill_value_is_a_mask_that_keeps_its_value,
);

const CAMERA: [f64; 3] = [2.0, 100.0, 1.5];

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn settings_of(reference: &Reference, rank: usize) -> DenoiserBuilder {
    let [min, max] = reference.bounds;
    let mut settings = Denoiser::builder().weight(reference.weight).iterations(reference.iterations).min(min).max(max);
    if !reference.spacing.is_empty() {
        settings = settings.spacing(&reference.spacing[usize::from(reference.coupled)..]);
    }
    match reference.tgv_ratio {
        Some(ratio) => settings.model(Model::Tgv).tgv_ratio(ratio),
        None if reference.coupled => {
            let axes = format!("C{}", &"ZYX"[4 - rank..]);
            settings.couple_channels(true).axes(&axes).method(reference.method.parse().unwrap())
        }
        None => settings.method(reference.method.parse().unwrap()),
    }
}

/// Noise on a slope with a step in it.
fn scene(shape: &[usize], seed: u64) -> ArrayD<f32> {
    let mut scene = noise(shape, seed) * 0.3;
    let last = shape.len() - 1;
    for (at, value) in scene.indexed_iter_mut() {
        *value += 0.4 * at[last] as f32 / shape[last] as f32 + if 2 * at[0] < shape[0] { 0.3 } else { 0.0 };
    }
    scene
}

fn with_holes(input: &ArrayD<f32>) -> ArrayD<f32> {
    let mut holed = input.clone();
    holed.zip_mut_with(&noise(input.shape(), 99), |value, &chance| {
        *value = if chance < 0.07 { f32::NAN } else { *value }
    });
    holed
}

/// It runs as it is, then with spacing and bounds, and then with holes too.
fn assert_agrees(device: &Device, plain: &Reference, shape: &[usize]) {
    let spacing = [1.0, 2.0, 1.3, 1.1][4 - shape.len()..].to_vec();
    let (constrained, input) = (Reference { spacing, bounds: [0.25, 0.8], ..plain.clone() }, scene(shape, 1));
    for (reference, input) in [(plain, &input), (&constrained, &input), (&constrained, &with_holes(&input))] {
        let has_holes = input.iter().any(|value| value.is_nan());
        let (ours, report) = run(&settings_of(reference, shape.len()).keep_nan(has_holes), device, input);
        let (expected, bound) = reference.solve(input);
        assert_eq!(ours.mapv(f32::is_nan), input.mapv(f32::is_nan));
        assert_close(&ours.mapv(|value| value.max(-9.0)), &expected.mapv(|value| value.max(-9.0)), 2e-5);
        let ratio = report.rms_error_bound / bound;
        assert!((0.999..1.05).contains(&ratio), "{ratio} times the reference's bound: {shape:?}, {reference:?}");
    }
}

fn tgv_agrees_with_the_reference(device: &Device) {
    for (shape, ratio, iterations) in [
        (&[11, 13, 19][..], 2.0, 60),
        (&[2, 3, 2], 0.5, 1),
        (&[21, 37], 0.3, 100),
        (&[9, 16], 6.0, 30),
        (&[70], 1.0, 40),
    ] {
        assert_agrees(device, &Reference { tgv_ratio: Some(ratio), ..Reference::new(0.08, iterations) }, shape);
    }
}

fn coupled_channels_agree_with_the_reference(device: &Device) {
    for (shape, method) in [(&[3, 7, 9, 18][..], "ramp"), (&[4, 17, 33], "accelerated"), (&[2, 50], "ramp")] {
        assert_agrees(device, &Reference { coupled: true, method, ..Reference::new(0.15, 25) }, shape);
    }
}

fn anscombe(sample: f64, [gain, offset, read]: [f64; 3]) -> f64 {
    2.0 * ((sample - offset) / gain + 3.0 / 8.0 + (read / gain).powi(2)).max(0.0).sqrt()
}

fn unbiased_inverse(value: f64, [gain, offset, read]: [f64; 3]) -> f64 {
    let (d, root) = (value.max(1.5_f64.sqrt()), 1.5_f64.sqrt());
    let photons = d * d / 4.0 + root / (4.0 * d) - 11.0 / (8.0 * d * d) + 5.0 * root / (8.0 * d.powi(3)) - 1.0 / 8.0;
    gain * (photons - (read / gain).powi(2)).max(0.0) + offset
}

fn solve_with_shot_noise(reference: &Reference, input: &ArrayD<f32>) -> ArrayD<f64> {
    let stabilised = input.mapv(|sample| anscombe(sample.into(), CAMERA));
    reference.solve(&stabilised).0.mapv(|value| unbiased_inverse(value, CAMERA))
}

/// From below the camera's offset to 40 photons above it.
fn photons(shape: &[usize]) -> ArrayD<f32> {
    scene(shape, 2).mapv(|value| (90.0 + 90.0 * value).round())
}

fn shot_noise_agrees_with_the_reference(device: &Device) {
    let (tv, input) = (Reference { method: "ramp", ..Reference::new(0.9, 25) }, photons(&[3, 14, 23]));
    for reference in [Reference { tgv_ratio: Some(1.0), ..tv.clone() }, Reference { coupled: true, ..tv.clone() }, tv] {
        let (settings, expected) =
            (settings_of(&reference, 3).camera(&CAMERA), solve_with_shot_noise(&reference, &input));
        let (ours, report) = run(&settings, device, &input);
        assert_close(&ours, &expected, 2e-5 * 80.0);
        assert!((report.rms_change / rms_distance(&ours, &input) - 1.0).abs() < 0.2, "{report:?}");
        let (rounded, report) = run(&settings, device, &input.mapv(|sample| sample as u16));
        assert_close(&rounded, &expected, 0.502);
        assert!(report.rms_output_error_bound - report.rms_error_bound >= 0.999 * rms_distance(&rounded, &ours));
    }
}

#[test]
fn the_bounds_hold_in_the_datas_units_with_shot_noise() {
    let settings = Denoiser::builder().weight(0.5).camera(&CAMERA);
    for [min, max] in [[120.0, 150.0], [0.0, 130.0], [0.0, 50.0], [400.0, 500.0]] {
        let (ours, report) = run(&settings.clone().min(min).max(max), &cpu(), &photons(&[30, 40]));
        let [least, most] =
            [f32::min, f32::max].map(|extreme| f64::from(ours.iter().copied().reduce(extreme).unwrap()));
        assert!(least >= min && most <= max && report.rms_error_bound.is_finite(), "{least} to {most}");
        assert!(least < min + 1e-3 || most > max - 1e-3, "{least} to {most}");
    }
}

fn tgv_converges_to_a_linear_ramp(device: &Device) {
    let ramp =
        ArrayD::from_shape_fn(IxDyn(&[5, 6, 7]), |at| 0.05 * at[0] as f32 - 0.02 * at[1] as f32 + 0.1 * at[2] as f32);
    let settings = Denoiser::builder().weight(0.2).iterations(if is_slow(device) { 600 } else { 2000 });
    assert_close(&run(&settings.clone().model(Model::Tgv), device, &ramp).0, &ramp, 1e-4);
    assert!(rms_distance(&run(&settings.iterations(50), device, &ramp).0, &ramp) > 0.02);
}

fn no_bound_is_below_the_true_error(device: &Device) {
    let tgv = Reference { tgv_ratio: Some(0.7), ..Reference::new(0.1, 0) };
    let coupled = Reference { coupled: true, method: "ramp", ..Reference::new(0.1, 0) };
    for (reference, has_camera) in [
        (tgv.clone(), false),
        (Reference { bounds: [0.3, 0.6], ..tgv.clone() }, false),
        (coupled.clone(), false),
        (Reference { weight: 1.0, ..tgv }, true),
        (Reference { weight: 1.0, coupled: false, ..coupled }, true),
    ] {
        let converged = Reference { iterations: 4000, ..reference.clone() };
        let input = if has_camera { photons(&[3, 5, 8]) } else { scene(&[3, 5, 8], 3) };
        let exact = if has_camera { solve_with_shot_noise(&converged, &input) } else { converged.solve(&input).0 };
        for iterations in [1, 4, 20, 150] {
            let settings = settings_of(&Reference { iterations, ..reference.clone() }, 3);
            let (ours, report) = run(&if has_camera { settings.camera(&CAMERA) } else { settings }, device, &input);
            let error = rms_distance(&ours, &exact);
            assert!(error <= report.rms_error_bound, "{error} after {iterations}: {reference:?}, {report:?}");
        }
    }
}

fn every_model() -> [DenoiserBuilder; 4] {
    let usual = Denoiser::builder().weight(0.2).iterations(5).axes("YXC");
    [
        usual.clone().model(Model::Tgv),
        usual.clone().couple_channels(true),
        usual.clone().weights(&[0.3, 0.01, 0.1]),
        usual.camera(&[0.01, 0.0, 0.0, 0.05, 0.1, 0.0, 0.02, -1.0, 0.1]),
    ]
}

fn a_region_of_any_model_is_a_crop_of_the_whole(device: &Device) {
    let input = noise(&[40, 50, 3], 1);
    for settings in every_model() {
        let mut part = ArrayD::<f32>::zeros(IxDyn(&[10, 9, 3]));
        let mut denoiser = settings.clone().region(&[15..25, 20..29, 0..3]).build(device).unwrap();
        denoiser.run(&mut input.view(), &mut part.view_mut()).unwrap();
        assert_same_bits(&part, &run(&settings, device, &input).0.slice(s![15..25, 20..29, ..]).to_owned().into_dyn());
    }
}

fn tgv_works_on_arrays_that_stay_on_the_device(device: &Device) {
    let (input, settings) = (noise(&[9, 10, 21], 1), Denoiser::builder().weight(0.1).model(Model::Tgv).iterations(6));
    let [noisy, mut clean] = [(); 2].map(|()| DeviceArray::upload(device, input.view()).unwrap());
    settings.build(device).unwrap().run(&mut &noisy, &mut clean).unwrap();
    assert_same_bits(&clean.to_array().unwrap(), &run(&settings, device, &input).0);
}

fn a_warm_start_helps_every_model(device: &Device) {
    let input = scene(&[12, 18, 3], 1);
    for settings in every_model() {
        let exact = run(&settings.clone().iterations(3000), &cpu(), &input).0;
        let (mut denoiser, mut output) =
            (settings.iterations(12).warm_start(true).build(device).unwrap(), input.clone());
        let [cold, _, _, warm] = [(); 4].map(|()| {
            denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap();
            rms_distance(&output, &exact)
        });
        assert!(warm < 0.8 * cold, "{cold}, and then {warm}: {denoiser:?}");
    }
}

#[test]
fn each_channel_is_denoised_as_it_would_be_alone() {
    let (input, weights, device) = (scene(&[2, 20, 3, 30], 1), [0.02, 0.0, 3.0], cpu());
    let (together, report) = run(&Denoiser::builder().weights(&weights).axes("TYCX"), &device, &input);
    let [mut squared_bound, mut squared_change] = [0.0; 2];
    for (channel, weight) in weights.into_iter().enumerate() {
        let own = input.index_axis(Axis(2), channel).to_owned();
        let (alone, report) = run(&Denoiser::builder().weight(weight).axes("TYX"), &device, &own);
        assert_same_bits(&together.index_axis(Axis(2), channel).to_owned(), &alone);
        squared_bound += report.rms_error_bound.powi(2) / 3.0;
        squared_change += report.rms_change.powi(2) / 3.0;
    }
    assert!((report.rms_error_bound / squared_bound.sqrt() - 1.0).abs() < 1e-3, "{report:?}");
    assert!((report.rms_change / squared_change.sqrt() - 1.0).abs() < 1e-5, "{report:?}");
    assert_eq!((report.weight, report.weights), (0.02, weights.to_vec()));
}

/// Integer CT, with zeros outside a round field of view.
fn a_fill_value_is_a_mask_that_keeps_its_value(device: &Device) {
    let radius = |at: &IxDyn| (at[1] as f32 - 19.5).hypot(at[2] as f32 - 19.5);
    let mut scan = noise(&[4, 40, 40], 1).mapv(|value| (900.0 + 200.0 * value) as u16);
    scan.indexed_iter_mut().filter(|(at, _)| radius(at) > 18.0).for_each(|(_, value)| *value = 0);
    let rim = |volume: &ArrayD<u16>| {
        let values = Vec::from_iter(volume.indexed_iter().filter(|(at, _)| (17.0..=18.0).contains(&radius(at))));
        values.iter().map(|&(_, &value)| f64::from(value)).sum::<f64>() / values.len() as f64
    };
    let usual = Denoiser::builder().weight(60.0).iterations(30);
    assert!(rim(&run(&usual, device, &scan).0) < rim(&scan) - 15.0);
    for settings in [usual.clone(), usual.model(Model::Tgv).min(10.0)] {
        let filled = run(&settings.clone().fill(0.0), device, &scan).0;
        let with_nans = scan.mapv(|value| if value == 0 { f32::NAN } else { value.into() });
        let masked = run(&settings.keep_nan(true), device, &with_nans).0;
        assert_eq!(filled, masked.mapv(|value| value.round_ties_even() as u16));
        assert!((rim(&filled) - rim(&scan)).abs() < 5.0);
    }
}

#[test]
fn a_fill_value_is_told_from_nans_and_from_the_data() {
    let far = ndarray::array![1e9, 1e9 + 1.0, -9999.0, 1e9 + 4.0, f64::NAN, 1e9, -9999.0].into_dyn();
    for weight in [0.0, 10.0] {
        let settings = Denoiser::builder().weight(weight).iterations(500).fill(-9999.0).keep_nan(true).min(0.0);
        let (ours, middle) = (run(&settings, &cpu(), &far).0, if weight == 0.0 { 0.0 } else { 0.5 });
        assert!(ours[2] == -9999.0 && ours[6] == -9999.0 && ours[4].is_nan() && ours[3] == 1e9 + 4.0, "{ours}");
        assert!((ours[0] - 1e9 - middle).abs() < 1e-3, "{ours}");
    }
    let lowest = ndarray::array![1.0, f32::MIN, 2.0].into_dyn();
    assert_same_bits(&run(&Denoiser::builder().weight(1.0).fill(-3.4028235e38), &cpu(), &lowest).0, &lowest);
}

#[test]
fn the_new_models_use_the_ramp_method_unless_another_is_given() {
    let (input, usual) = (photons(&[2, 9, 9]), Denoiser::builder().weight(1.0).axes("CYX"));
    for (settings, expected) in [
        (usual.clone().noise(Noise::Gaussian), (Model::Tv, Noise::Gaussian, Method::Accelerated, 50)),
        (usual.clone().camera(&CAMERA), (Model::Tv, Noise::Poisson, Method::Ramp, 25)),
        (
            usual.clone().camera(&CAMERA).method(Method::Accelerated),
            (Model::Tv, Noise::Poisson, Method::Accelerated, 50),
        ),
        (usual.clone().couple_channels(true), (Model::Tv, Noise::Gaussian, Method::Ramp, 25)),
        (usual.model(Model::Tgv), (Model::Tgv, Noise::Gaussian, Method::Accelerated, 300)),
    ] {
        let report = run(&settings, &cpu(), &input).1;
        assert_eq!((report.model, report.noise, report.method, report.iterations), expected);
        assert_eq!(report.tgv_ratio, (report.model == Model::Tgv).then_some(2.0));
    }
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_reason() {
    let usual = || Denoiser::builder().weight(1.0).axes("CYX");
    for (settings, reason) in [
        (usual().weights(&[1.0, 2.0]), "2 weights, and the input has 5 channels"),
        (usual().weights(&[]), "list of weights is empty"),
        (usual().weights(&[1.0, 1.0, -1.0, 1.0, 1.0]), "not -1"),
        (usual().couple_channels(true), "at most 4 can be coupled"),
        (usual().couple_channels(true).weights(&[1.0, 2.0]), "share one weight"),
        (usual().couple_channels(true).model(Model::Tgv), "only the tv model couples"),
        (usual().couple_channels(true).axes("YCX").region(&[0..5, 0..2, 0..6]), "must hold all 4"),
        (usual().model(Model::Tgv).norm(Norm::Anisotropic), "only the isotropic norm"),
        (usual().model(Model::Tgv).method(Method::Ramp), "step sizes of its own"),
        (usual().model(Model::Tgv).tgv_ratio(f64::NAN), "between 1e-6 and 1e6"),
        (usual().tgv_ratio(1.0), "only TGV has a ratio"),
        (usual().camera(&[0.0, 0.0, 0.0]), "a positive gain"),
        (usual().camera(&[1.0, 0.0]), "three finite numbers"),
        (usual().camera(&[CAMERA, CAMERA].concat()), "2 cameras"),
        (usual().camera(&CAMERA).noise(Noise::Gaussian), "Gaussian noise has no camera"),
        (usual().camera(&CAMERA).method(Method::Tigre), "only for the tv model with Gaussian noise"),
        (usual().fill(f64::NAN), "must be finite"),
        (usual().fill(-1.0), "no uint8 sample can be -1"),
        (usual().fill(0.5), "no uint8 sample can be 0.5"),
    ] {
        let planned =
            settings.build(&cpu()).and_then(|own| own.plan(&[5, 4, 6], stillvox::DType::U8, stillvox::DType::U8));
        let error = planned.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_sample_that_is_not_finite_is_named_under_every_model() {
    for (settings, value) in
        every_model().into_iter().flat_map(|own| [f32::NAN, f32::NEG_INFINITY].map(|bad| (own.clone(), bad)))
    {
        let mut input = noise(&[8, 9, 3], 1);
        input[[4, 5, 2]] = value;
        let error = try_run(&settings.fill(7.0), &[cpu()], input.view()).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains("[4, 5, 2]"), "{error}");
    }
}
