//! The choice of the model, the noise and the camera.

use ndarray::{ArrayD, Axis, Dimension, IxDyn, s};
use stillvox::{Denoiser, DenoiserBuilder, Model, Noise, Report};

use crate::{
    support::{assert_same_bits, noise, rms_distance, run},
    weight::{blurred_noise, cpu, decibels, photons, shells},
};

fn auto() -> DenoiserBuilder {
    Denoiser::builder().model(Model::Auto)
}

fn report(settings: &DenoiserBuilder, input: &ArrayD<f32>) -> Report {
    run(settings, &cpu(), input).1
}

/// Pores with soft walls, from 0 to 1.
fn pores(shape: &[usize]) -> ArrayD<f32> {
    ArrayD::from_shape_fn(shape, |at| {
        let waves = at.slice().iter().zip([0.13, 0.17, 0.21]).map(|(&at, rate)| (rate * at as f32).sin());
        0.5 + 0.5 * (1.5 * waves.sum::<f32>()).tanh()
    })
}

fn squares(shape: &[usize]) -> ArrayD<f32> {
    ArrayD::from_shape_fn(shape, |at| (at.slice().iter().map(|at| at / 27).sum::<usize>() % 3) as f32 / 2.0)
}

#[test]
fn flat_regions_get_tv_and_smooth_ones_tgv() {
    for (truth, model, least_gain) in [(squares(&[96, 96]), Model::Tv, -0.3), (pores(&[96, 96]), Model::Tgv, 2.0)] {
        let noisy = &truth + blurred_noise(truth.shape(), 0.1, 0.0);
        let (clean, report) = run(&auto(), &cpu(), &noisy);
        let gain = -20.0 * rms_distance(&clean, &truth).log10() - decibels(&Denoiser::builder(), &noisy, &truth);
        assert!((report.model, report.noise) == (model, Noise::Gaussian) && gain > least_gain, "{gain} dB: {report:?}");
    }
}

#[test]
fn a_few_photons_in_a_volume_gain_five_decibels() {
    let truth = 0.5 + 8.0 * pores(&[24, 40, 48]);
    let noisy = photons(&truth, [1.0, 0.0, 0.0], 1);
    let (clean, report) = run(&auto(), &cpu(), &noisy);
    let gain = -20.0 * rms_distance(&clean, &truth).log10() - decibels(&Denoiser::builder(), &noisy, &truth);
    assert!((report.model, report.noise) == (Model::Tgv, Noise::Poisson) && gain > 5.0, "{gain} dB: {report:?}");
}

#[test]
fn what_was_chosen_repeats_the_run_and_no_budget_or_region_changes_it() {
    let noisy = photons(&(1.0 + 20.0 * pores(&[72, 72])), [2.0, 100.0, 1.0], 2);
    let (clean, chosen) = run(&auto(), &cpu(), &noisy);
    let given = Denoiser::builder().model(chosen.model).tgv_ratio(chosen.tgv_ratio.unwrap()).camera(&chosen.camera);
    assert_same_bits(&run(&given.weight(chosen.weight).iterations(chosen.iterations), &cpu(), &noisy).0, &clean);
    assert_eq!(format!("{:.2e}", chosen.weight).parse(), Ok(chosen.weight));

    let mut crop = ArrayD::<f32>::zeros(IxDyn(&[8, 9]));
    let settings = auto().region(&[3..11, 40..49]).device_memory(1 << 20).host_memory(4 << 20);
    settings.build(&cpu()).unwrap().run(&mut noisy.view(), &mut crop.view_mut()).unwrap();
    assert_same_bits(&crop, &clean.slice(s![3..11, 40..49]).to_owned().into_dyn());
}

#[test]
fn each_channel_gets_its_own_camera() {
    let cameras = [[2.0, 100.0, 4.0], [0.4, 3000.0, 0.0], [11.0, -50.0, 5.0]];
    let mean = 40.0 * squares(&[160, 160]);
    let channels = [0, 1, 2].map(|channel| photons(&mean, cameras[channel], channel as u64));
    let stack = ndarray::stack(Axis(0), &channels.each_ref().map(|channel| channel.view())).unwrap();
    let report = report(&Denoiser::builder().axes("CYX").noise(Noise::Poisson), &stack);
    assert_eq!(report.camera.len(), 9);
    for (found, camera) in report.camera.chunks(3).zip(cameras) {
        let [gain, offset, read] = camera.map(f64::from);
        assert!((found[0] / gain - 1.0).abs() < 0.1, "{found:?} for {camera:?}");
        // The offset errs on the low side, since no result falls below it. The variance in the dark is still right.
        assert!(found[1] < offset + 0.1 * gain && (found[2] - read).abs() < 0.6 * gain, "{found:?} for {camera:?}");
        let dark_variance = found[0] * (offset - found[1]) + found[2].powi(2);
        assert!((dark_variance - read.powi(2)).abs() < 0.3 * gain.powi(2), "{found:?} for {camera:?}");
    }
    assert!(report.weights.iter().all(|weight| (0.5..2.5).contains(weight)), "{report:?}");
}

#[test]
fn a_model_that_is_given_gets_a_weight_within_half_a_decibel_of_the_best() {
    let (plain, truth) = (Denoiser::builder, pores(&[64, 64]));
    let colour = ndarray::stack(Axis(0), &vec![truth.view(); 3]).unwrap();
    let gaussian = |truth: &ArrayD<f32>| truth + blurred_noise(truth.shape(), 0.1, 0.0);
    let mean = 1.0 + 15.0 * &truth;
    let cases = [
        (plain().model(Model::Tgv).tgv_ratio(0.5).iterations(100), gaussian(&truth), &truth),
        (plain().axes("CYX").couple_channels(true), gaussian(&colour), &colour),
        (plain().camera(&[1.0, 0.0, 0.0]), photons(&mean, [1.0, 0.0, 0.0], 3), &mean),
    ];
    for (settings, noisy, truth) in cases {
        let weight = report(&settings, &noisy).weight;
        let at = |power: i32| decibels(&settings.clone().weight(weight * 1.25f64.powi(power)), &noisy, truth);
        let best = (-4..5).map(at).fold(f64::MIN, f64::max);
        assert!(at(0) > best - 0.5, "{} dB against {best}: {settings:?}", at(0));
    }
}

#[test]
fn what_is_given_is_kept() {
    let noisy = photons(&(1.0 + 20.0 * pores(&[48, 48])), [1.0, 0.0, 0.0], 4);
    let weighted = report(&auto().weight(3.21987), &noisy);
    assert_eq!((weighted.weight, weighted.noise), (3.21987, Noise::Gaussian));
    let fixed = report(&auto().tgv_ratio(0.41).iterations(77).camera(&[1.01, 0.0, 0.0]), &noisy);
    assert_eq!((fixed.tgv_ratio, fixed.iterations, &fixed.camera[..]), (Some(0.41), 77, &[1.01, 0.0, 0.0][..]));
    // So few iterations would leave TGV far from its solution.
    let brief = report(&auto().iterations(10).noise(Noise::Gaussian), &noisy);
    assert_eq!((brief.model, brief.noise), (Model::Tv, Noise::Gaussian));
}

#[test]
fn hot_pixels_do_not_sway_the_choice() {
    let mut noisy = photons(&(1.0 + 20.0 * squares(&[96, 96])), [2.0, 100.0, 1.0], 5);
    let settings = Denoiser::builder().noise(Noise::Poisson);
    let without = report(&settings, &noisy).weight;
    noisy.slice_mut(s![..;17, ..;13]).fill(60_000.0);
    let with = report(&settings, &noisy).weight;
    assert!((with / without - 1.0).abs() < 0.2, "{with} against {without}");
}

#[test]
fn a_pattern_in_every_patch_is_not_taken_for_noise() {
    let truth = ArrayD::from_shape_fn(&[96, 96][..], |at| (at[1] / 3 % 2) as f32);
    let noisy = &truth + blurred_noise(truth.shape(), 0.03, 0.0);
    assert!(rms_distance(&run(&auto(), &cpu(), &noisy).0, &truth) < 0.03);
}

#[test]
fn odd_inputs_give_finite_results_within_their_range() {
    let counts = photons(&(1.0 + 20.0 * pores(&[24, 24])), [1.0, 0.0, 0.0], 6);
    let mut inputs = vec![&counts - 1000.0, -&counts, &counts * 1e30, &counts * 1e-30, shells(&[20, 20]).floor()];
    inputs.extend([-7.0, f32::NAN].map(|value| ArrayD::from_elem(IxDyn(&[9, 9]), value)));
    inputs.extend([&[1][..], &[2], &[9], &[2, 2, 2], &[2, 40, 3]].map(|shape| noise(shape, 1)));
    for input in inputs {
        let (least, most) = input.fold((f32::MAX, f32::MIN), |(least, most), &own| (least.min(own), most.max(own)));
        let allowed = least - 0.1 * (most - least)..=most + 0.1 * (most - least);
        for settings in [auto(), Denoiser::builder().noise(Noise::Poisson)] {
            let (clean, report) = run(&settings.keep_nan(true), &cpu(), &input);
            let is_sound =
                |(own, given): (&f32, &f32)| if given.is_nan() { own.is_nan() } else { allowed.contains(own) };
            assert!(clean.iter().zip(&input).all(is_sound), "{input:?}: {report:?}");
        }
    }
}

#[test]
fn an_absurd_camera_is_an_error_that_names_it() {
    let settings = Denoiser::builder().camera(&[1e-300, 0.0, 0.0]);
    let error = settings.build(&cpu()).unwrap().choose_weight(&mut noise(&[20, 20], 1).view()).unwrap_err();
    assert!(error.to_string().contains("with this camera"), "{error}");
}

#[cfg(feature = "cli")]
#[test]
fn noise_that_does_not_suit_the_settings_gets_a_warning() {
    let mean = 1.0 + 20.0 * squares(&[96, 96]);
    let (shot, gaussian) = (photons(&mean, [2.0, 100.0, 1.0], 7), &mean + blurred_noise(&[96, 96], 2.0, 0.0));
    let steep = 4000.0 * pores(&[96, 96]) + blurred_noise(&[96, 96], 2.0, 0.0);
    let mut padded = shot.clone();
    padded.slice_mut(s![..8, ..]).fill(0.0);
    for (input, flags, warning) in [
        (&shot, "", Some("--model auto")),
        (&gaussian, "", None),
        (&steep, "", Some("changes almost nothing")),
        (&shot, " --camera 2,100,1", None),
        (&shot, " --camera 20,100,1", Some("times the variance that the camera predicts")),
        (&gaussian, " --noise poisson", Some("does not grow with its brightness")),
        (&padded, " --camera 2,100,1", Some("far below the camera's offset")),
        (&padded, " --camera 2,100,1 --fill 0", None),
    ] {
        let ran =
            crate::files::Sandbox::with_input(input).run(&format!("denoise in.npy out.npy --iterations 200{flags}"));
        let is_right = warning.map_or(!ran.stderr.contains("warning"), |warning| ran.stderr.contains(warning));
        assert!(ran.code == Some(0) && is_right, "{flags}: {}", ran.stderr);
    }
}
