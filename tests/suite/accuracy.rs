//! Results and bounds against the `f64` reference, TIGRE and scikit-image.

use ndarray::{ArrayD, Axis, s};
use stillvox::{Denoiser, DenoiserBuilder, Device, Method};

use crate::{
    read_npy,
    reference::Reference,
    support::{assert_close, data, noise, on_every_backend, rms_distance, run},
};

on_every_backend!(
    results_and_bounds_follow_the_reference,
    the_bound_is_never_below_the_true_error,
    the_bound_covers_what_f32_cannot_hold,
    the_tigre_method_repeats_tigre,
    the_limit_is_scikit_images,
);

fn settings_of(reference: &Reference) -> DenoiserBuilder {
    let method = reference.method.parse().unwrap();
    let settings = Denoiser::builder().weight(reference.weight).iterations(reference.iterations).method(method);
    settings.spacing(&reference.spacing).min(reference.bounds[0]).max(reference.bounds[1])
}

fn random_case(rng: &mut fastrand::Rng, longest: usize) -> (Reference, ArrayD<f32>) {
    let shape: Vec<usize> =
        (0..rng.usize(1..4)).map(|axis| rng.usize(if axis == 0 { 2 } else { 1 }..longest)).collect();
    let mut reference = Reference::new(0.01 + 0.3 * rng.f64(), rng.usize(1..80));
    let cubes = rng.bool();
    reference.spacing = shape.iter().map(|_| if cubes { 1.0 } else { 0.2 + rng.f64() }).collect();
    reference.method = ["tigre", "ramp", "accelerated", "accelerated"][usize::from(rng.u8(..4))];
    if rng.bool() {
        reference.bounds = [0.4 * rng.f64(), 1.0 - 0.4 * rng.f64()];
    }
    (reference, noise(&shape, rng.u64(..)))
}

fn results_and_bounds_follow_the_reference(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..60 {
        let (reference, input) = random_case(&mut rng, 36);
        let ((output, report), (expected, bound)) =
            (run(&settings_of(&reference), device, &input), reference.solve(&input));
        println!("{:?} {reference:?}", input.shape());
        assert_close(&output, &expected, 1e-5);
        assert!(
            report.rms_error_bound >= bound - 1e-5 && report.rms_error_bound <= 1.01 * bound + 5e-4,
            "{report:?} and {bound}"
        );
        assert!((report.rms_change - rms_distance(&expected, &input)).abs() < 1e-5);
    }
}

fn the_bound_is_never_below_the_true_error(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..if device.info().backend() == "cpu" { 10 } else { 4 } {
        let (reference, input) = random_case(&mut rng, 9);
        let (exact, slack) = Reference { iterations: 50_000, method: "accelerated", ..reference.clone() }.solve(&input);
        for iterations in [1, 2, 10, 50, 300, 2000] {
            let (output, report) = run(&settings_of(&reference).iterations(iterations), device, &input);
            let error = rms_distance(&output, &exact);
            assert!(
                report.rms_error_bound >= error - slack.min(1e-6),
                "{error} after {iterations}: {report:?} for {reference:?}"
            );
        }
    }
}

fn the_bound_covers_what_f32_cannot_hold(device: &Device) {
    // Two samples move together by the weight, or meet halfway.
    for (low, high, weight) in [(1e9, 1e9 + 20.0, 1.0), (0.0, 1e-25, 1.0), (0.0, 1e-45, 1.0), (0.1, 0.7, 1e-9)] {
        let (output, report) =
            run(&Denoiser::builder().weight(weight).iterations(3), device, &ndarray::arr1(&[low, high]).into_dyn());
        let shift = f64::min(weight, (high - low) / 2.0);
        assert!(
            report.rms_error_bound >= rms_distance(&output, &ndarray::arr1(&[low + shift, high - shift]).into_dyn()),
            "{high}"
        );
    }
}

fn the_tigre_method_repeats_tigre(device: &Device) {
    let Some(golden) = data("golden") else { return };
    let noisy = read_npy::<f32>(&golden.join("noisy.npy"));
    // TIGRE puts a copy of slice 1 in front of the volume, and zeros behind it.
    let (copy, zeros) = (noisy.select(Axis(0), &[1]), ArrayD::zeros(&[1, 33, 45][..]));
    let padded = ndarray::concatenate![Axis(0), copy, noisy, zeros];
    for (lambda, iterations) in [(15, 50), (15, 100), (50, 50)] {
        let theirs = read_npy::<f32>(&golden.join(format!("tigre_lambda{lambda}_iter{iterations}.npy")));
        let settings = Denoiser::builder().method(Method::Tigre).weight(1.0 / f64::from(lambda)).iterations(iterations);
        let slices =
            |array: &ArrayD<f32>, from: usize, to: usize| array.slice(s![from..=to, .., ..]).into_owned().into_dyn();
        assert_close(&slices(&run(&settings, device, &noisy).0, 12, 27), &slices(&theirs, 12, 27), 1e-5);
        assert_close(&slices(&run(&settings, device, &padded).0, 1, 40), &theirs, 1e-5);
    }
}

fn the_limit_is_scikit_images(device: &Device) {
    let Some(golden) = data("golden") else { return };
    let (ours, report) =
        run(&Denoiser::builder().weight(0.05).iterations(1000), device, &read_npy::<f32>(&golden.join("noisy.npy")));
    let distance = rms_distance(&ours, &read_npy::<f32>(&golden.join("skimage_weight0.05_converged.npy")));
    assert!(distance <= 1e-5 && distance <= report.rms_error_bound, "{distance}: {report:?}");
}
