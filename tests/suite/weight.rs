//! The automatic weight.

use std::{f32::consts::PI, ops::Range};

use ndarray::{ArrayD, Axis, Dimension, IxDyn, s};
use stillvox::{DType, Denoiser, DenoiserBuilder, Device, Element, Norm, Result, Samples, Source};

use crate::support::{assert_same_bits, noise, rms_distance, run};

pub fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn chosen<T: Element>(settings: &DenoiserBuilder, input: &ArrayD<T>) -> f64 {
    settings.build(&cpu()).unwrap().choose_weight(&mut input.view()).unwrap()
}

/// Nested shells of three densities on a gradient.
pub fn shells(shape: &[usize]) -> ArrayD<f32> {
    ArrayD::from_shape_fn(shape, |at| {
        let radius = at.slice().iter().map(|&at| (at as f32 - 20.0).powi(2)).sum::<f32>().sqrt();
        0.3 * ((radius / 13.0).floor() % 3.0) + 0.002 * (at[0] % 128) as f32
    })
}

pub fn blurred_noise(shape: &[usize], sigma: f32, blur: f32) -> ArrayD<f32> {
    let padded: Vec<usize> = shape.iter().map(|side| side + 10).collect();
    let mut field = (1..4).fold(noise(&padded, 0), |sum, seed| sum + noise(&padded, seed)) - 2.0;
    for (axis, &side) in shape.iter().enumerate() {
        let tap = |at: usize| (-0.5 * ((at as f32 - 5.0) / blur.max(0.01)).powi(2)).exp();
        let terms = (0..11).map(|at| &field.slice_axis(Axis(axis), (at..at + side).into()) * tap(at));
        field = terms.reduce(|sum, term| sum + term).unwrap();
    }
    sigma / field.std(0.0) * field
}

/// What a camera records of these mean counts of photons.
pub fn photons(mean: &ArrayD<f32>, [gain, offset, read]: [f32; 3], seed: u64) -> ArrayD<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let counts = mean.mapv(|mean| {
        let (mut count, mut time) = (0.0, -rng.f64().ln());
        while time < f64::from(mean) {
            (count, time) = (count + 1.0, time - rng.f64().ln());
        }
        count
    });
    gain * counts + offset + blurred_noise(mean.shape(), read, 0.0)
}

/// White noise in 41 projections about y, up to 60 degrees from z, after filtered back-projection. Its RMS is 1.
fn tomogram_noise([depth, height, width]: [usize; 3]) -> ArrayD<f32> {
    let (mut volume, detector) = (ArrayD::zeros(&[depth, height, width][..]), depth + width);
    let ramp = |lag: i32| if lag == 0 { 0.25 } else { -(lag.abs() % 2) as f32 / (PI * lag as f32).powi(2) };
    for tilt in 0..41 {
        let white = noise(&[height, detector + 31], tilt) - 0.5;
        let filtered = ArrayD::from_shape_fn(&[height, detector][..], |at| {
            (0..31).map(|tap| ramp(tap as i32 - 15) * white[[at[0], at[1] + tap]]).sum::<f32>()
        });
        let (sin, cos) = (3.0 * (tilt as f32 - 20.0)).to_radians().sin_cos();
        for (at, voxel) in volume.indexed_iter_mut() {
            let place = (at[2] as f32 - width as f32 / 2.0) * cos + (at[0] as f32 - depth as f32 / 2.0) * sin;
            let place = place + detector as f32 / 2.0;
            let [left, right] = [0, 1].map(|step| filtered[[at[1], place as usize + step]]);
            *voxel += left + place.fract() * (right - left);
        }
    }
    &volume / volume.std(0.0)
}

/// The PSNR for a peak of 1.
pub fn decibels(settings: &DenoiserBuilder, noisy: &ArrayD<f32>, truth: &ArrayD<f32>) -> f64 {
    -20.0 * rms_distance(&run(settings, &cpu(), noisy).0, truth).log10()
}

#[test]
fn the_weight_is_within_a_decibel_of_the_best() {
    let plain = Denoiser::builder;
    let cases: [(&[usize], f32, f32, DenoiserBuilder); 9] = [
        (&[128, 128], 0.2, 0.45, plain()),
        (&[20_000], 0.1, 0.0, plain()),
        (&[128, 128], 0.03, 0.0, plain()),
        (&[128, 128], 0.1, 1.0, plain().norm(Norm::Anisotropic)),
        (&[128, 128], 0.1, 1.5, plain()),
        (&[3, 80, 80], 0.1, 0.5, plain()),
        (&[3, 80, 80], 0.1, 0.0, plain().axes("CYX")),
        (&[32, 40, 40], 0.2, 0.0, plain().spacing(&[3.0, 1.0, 1.0])),
        (&[32, 40, 40], 0.1, 1.0, plain()),
    ];
    for (shape, sigma, blur, settings) in cases {
        let truth = shells(shape);
        let noisy = &truth + blurred_noise(shape, sigma, blur);
        let decibels = |settings: DenoiserBuilder| decibels(&settings, &noisy, &truth);
        let weights = (-5..6).map(|power| f64::from(sigma) * 1.4f64.powi(power));
        let best = weights.map(|weight| decibels(settings.clone().weight(weight))).fold(0.0, f64::max);
        let automatic = decibels(settings);
        assert!(automatic > best - 1.0, "{shape:?}, {sigma}, {blur}: {automatic} dB against {best}");
    }
}

#[test]
fn noise_with_a_missing_wedge_and_a_ramp_filter_loses_less_than_a_decibel() {
    let truth = shells(&[40, 48, 56]);
    let sigma = 3.0 * truth.std(0.0);
    let noisy = &truth + sigma * tomogram_noise([40, 48, 56]);
    let decibels = |settings: DenoiserBuilder| decibels(&settings, &noisy, &truth);
    let weights = (-7..1).map(|power| f64::from(sigma) * 1.15f64.powi(power));
    let best = weights.map(|weight| decibels(Denoiser::builder().weight(weight))).fold(0.0, f64::max);
    let automatic = decibels(Denoiser::builder());
    assert!(automatic > best - 1.0, "{automatic} dB against {best}");
}

#[test]
fn each_channel_is_denoised_as_it_is_alone() {
    let shape = shells(&[6, 48, 48]);
    let shape = &shape / shape.fold(0.0, |most, &value| value.max(most));
    let channels =
        [(1600.0, 1), (160.0, 2), (13.0, 3)].map(|(peak, seed)| photons(&(&shape * peak), [2.0, 100.0, 0.0], seed));
    let alone = channels.each_ref().map(|channel| run(&Denoiser::builder(), &cpu(), channel));
    assert!(alone[0].1.weight > 3.0 * alone[2].1.weight && alone[2].1.weight > 0.0);
    for (axis, axes) in [(0, "CZYX"), (1, "ZCYX"), (3, "ZYXC")] {
        let stack = ndarray::stack(Axis(axis), &channels.each_ref().map(|channel| channel.view())).unwrap();
        let (together, report) = run(&Denoiser::builder().axes(axes), &cpu(), &stack);
        for (channel, (clean, own)) in alone.iter().enumerate() {
            assert_eq!(report.weights[channel], own.weight, "{axes}");
            assert_same_bits(&together.index_axis(Axis(axis), channel).to_owned(), clean);
        }
    }
}

#[test]
fn each_of_many_channels_gets_its_own_weight() {
    let (truth, noise) = (shells(&[40, 40]), blurred_noise(&[40, 40], 0.1, 0.0));
    let scales: Vec<f32> = (0..11).map(|channel| if channel == 6 { 0.0 } else { 2f32.powi(channel) }).collect();
    let channels: Vec<_> = scales.iter().map(|&scale| scale * (&truth + &noise)).collect();
    let stack = ndarray::stack(Axis(2), &Vec::from_iter(channels.iter().map(|channel| channel.view()))).unwrap();
    let weights = Denoiser::builder().axes("YXC").build(&cpu()).unwrap().choose_weights(&mut stack.view()).unwrap();
    assert!(weights.len() == 11 && weights[0] > 0.03, "{weights:?}");
    for (weight, scale) in weights.iter().zip(scales) {
        assert!((weight - f64::from(scale) * weights[0]).abs() <= 0.01 * weight, "{weights:?}");
    }
}

#[test]
fn stripes_as_wide_as_a_patch_are_not_taken_for_noise() {
    for width in [7, 8, 16] {
        let stripes = ArrayD::from_shape_fn(&[24, 32, 64][..], |at| (at[2] / width % 2) as f32);
        let weight = chosen(&Denoiser::builder(), &(stripes + blurred_noise(&[24, 32, 64], 0.1, 0.0)));
        assert!((0.05..0.3).contains(&weight), "{weight} for a width of {width}");
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_bone_scan_gets_one_fitting_weight_in_any_budget() {
    let Some(scan) = crate::support::data("corpus/tiff/microct_bone_slices") else { return };
    let sandbox = crate::files::Sandbox::new();
    let weights = ["--region 0,0,0", "--region 99,9,9 --host-memory 8MiB --threads 1"].map(|flags| {
        let report = sandbox.json_with(&format!("denoise {{}} out.npy --force --iterations 1 {flags}"), &scan);
        report["weight"].as_f64().unwrap()
    });
    assert!(weights[0] == weights[1] && (5.0..=16.0).contains(&weights[0]), "{weights:?}");
}

#[cfg(feature = "cli")]
#[test]
fn crops_that_are_rich_in_bone_get_about_the_weight_of_the_whole_scan() {
    let Some(scan) = crate::support::data("corpus/tiff/microct_bone_slices") else { return };
    let scan = crate::files::Sandbox::new().values(scan);
    let whole = chosen(&Denoiser::builder(), &scan);
    for [z, y, x] in [[53, 116, 75], [71, 51, 42]] {
        let crop = chosen(&Denoiser::builder(), &scan.slice(s![z..z + 64, y..y + 64, x..x + 64]).to_owned().into_dyn());
        assert!(crop > whole / 1.5 && crop < whole * 1.5, "{crop} against {whole}");
    }
}

#[test]
fn scale_offset_type_and_borders_do_not_matter() {
    let settings = Denoiser::builder().keep_nan(true);
    let noisy = (shells(&[96, 96]) + blurred_noise(&[96, 96], 0.1, 0.7)).mapv(f64::from);
    let plain = chosen(&settings, &noisy);
    let near = |weight: f64, share: f64| assert!((weight / plain - 1.0).abs() < share, "{weight} against {plain}");
    for scale in [1e-25, 1e25, 1e-200] {
        near(chosen(&settings, &(&noisy * scale)) / scale, 0.02);
    }
    near(chosen(&settings, &noisy.mapv(|value| (30_000.0 + 200.0 * value).round() as u16)) / 200.0, 0.1);
    for border in [0.0, f64::NAN, f64::INFINITY, -3e38] {
        let mut framed = ArrayD::from_elem(IxDyn(&[200, 160]), border);
        framed.slice_mut(s![32..128, 32..128]).assign(&noisy);
        near(chosen(&settings, &framed), 0.3);
    }
    // A fill value is left out exactly as NaN is.
    let mut ruled = noisy.clone();
    ruled.slice_mut(s![..;24, ..]).fill(f64::NAN);
    let filled = ruled.mapv(|value| if value.is_nan() { -5.0 } else { value });
    assert_eq!(chosen(&Denoiser::builder().fill(-5.0), &filled), chosen(&settings, &ruled));
}

#[test]
fn data_without_noise_is_left_alone_and_tiny_data_is_no_error() {
    let settings = Denoiser::builder().keep_nan(true);
    let drawing = shells(&[60, 60]).mapv(|value| (value / 0.3).floor());
    for input in [drawing, ArrayD::from_elem(IxDyn(&[9, 9, 9]), 7.0), ArrayD::from_elem(IxDyn(&[20, 20]), f32::NAN)] {
        assert_eq!(chosen(&settings, &input), 0.0);
    }
    for shape in [&[1][..], &[2], &[9], &[1, 3], &[2, 2], &[5, 1, 5], &[2, 2, 2], &[2, 40, 3]] {
        let weight = chosen(&settings, &noise(shape, 1));
        assert!((0.0..5.0).contains(&weight), "{shape:?}: {weight}");
    }
}

/// A blank volume of any size that notes what is read.
struct Stream {
    shape: Vec<usize>,
    reads: Vec<Vec<Range<usize>>>,
}

impl Source for Stream {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        DType::U16
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        assert!(region.iter().zip(&self.shape).all(|(range, &side)| range.end <= side), "{region:?}");
        self.reads.push(region.into());
        out.as_bytes_mut().fill(0);
        Ok(())
    }
}

#[test]
fn a_vast_volume_is_read_forwards_in_few_places() {
    let cases: [(&[usize], &str); 4] = [
        (&[4000, 4000, 4000], "ZYX"),
        (&[90, 500, 2, 900, 900], "TZCYX"),
        (&[50_000, 50_000, 3], "YXC"),
        (&[1 << 30], "X"),
    ];
    for (shape, axes) in cases {
        let mut stream = Stream { shape: shape.into(), reads: Vec::new() };
        Denoiser::builder().axes(axes).build(&cpu()).unwrap().choose_weight(&mut stream).unwrap();
        for pair in stream.reads.windows(2) {
            assert!(pair[0].iter().map(|range| range.end - 1).lt(pair[1].iter().map(|range| range.start)), "{pair:?}");
        }
        let samples: usize = stream.reads.iter().map(|read| read.iter().map(Range::len).product::<usize>()).sum();
        let channels = axes.find('C').map_or(1, |axis| shape[axis]);
        assert!(
            stream.reads.len() < 800 && samples / channels < 50 << 20,
            "{axes}: {} reads, {samples}",
            stream.reads.len()
        );
    }
}

#[test]
fn channels_along_two_axes_each_get_the_weight_that_they_would_alone() {
    let mut input = crate::support::noise(&[2, 40, 50, 3], 4);
    input.indexed_iter_mut().for_each(|(at, value)| *value *= (1 + 3 * at[0] + at[3]) as f32);
    let choose = |axes: &str, mut view: ndarray::ArrayViewD<'_, f32>| {
        let denoiser = Denoiser::builder().axes(axes).build(&Device::open("cpu").unwrap()).unwrap();
        denoiser.choose_weights(&mut view).unwrap()
    };
    let alone = (0..6).map(|at| choose("YX", input.slice(ndarray::s![at / 3, .., .., at % 3]).into_dyn())[0]);
    assert_eq!(choose("CYXS", input.view()), Vec::from_iter(alone));
}
