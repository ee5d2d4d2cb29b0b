//! The automatic weight.

use std::ops::Range;

use ndarray::{ArrayD, Axis, Dimension, IxDyn, s};
use stillvox::{DType, Denoiser, DenoiserBuilder, Device, Element, Norm, Result, Samples, Source};

use crate::support::{noise, rms_distance, run};

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn chosen<T: Element>(settings: &DenoiserBuilder, input: &ArrayD<T>) -> f64 {
    settings.build(&cpu()).unwrap().choose_weight(&mut input.view()).unwrap()
}

/// Nested shells of three densities on a gradient.
fn shells(shape: &[usize]) -> ArrayD<f32> {
    ArrayD::from_shape_fn(shape, |at| {
        let radius = at.slice().iter().map(|&at| (at as f32 - 20.0).powi(2)).sum::<f32>().sqrt();
        0.3 * ((radius / 13.0).floor() % 3.0) + 0.002 * (at[0] % 128) as f32
    })
}

fn blurred_noise(shape: &[usize], sigma: f32, blur: f32) -> ArrayD<f32> {
    let padded: Vec<usize> = shape.iter().map(|side| side + 10).collect();
    let mut field = (1..4).fold(noise(&padded, 0), |sum, seed| sum + noise(&padded, seed)) - 2.0;
    for (axis, &side) in shape.iter().enumerate() {
        let tap = |at: usize| (-0.5 * ((at as f32 - 5.0) / blur.max(0.01)).powi(2)).exp();
        let terms = (0..11).map(|at| &field.slice_axis(Axis(axis), (at..at + side).into()) * tap(at));
        field = terms.reduce(|sum, term| sum + term).unwrap();
    }
    sigma / field.std(0.0) * field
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
        let decibels =
            |settings: DenoiserBuilder| -20.0 * rms_distance(&run(&settings, &cpu(), &noisy).0, &truth).log10();
        let weights = (-5..6).map(|power| f64::from(sigma) * 1.4f64.powi(power));
        let best = weights.map(|weight| decibels(settings.clone().weight(weight))).fold(0.0, f64::max);
        let automatic = decibels(settings);
        assert!(automatic > best - 1.0, "{shape:?}, {sigma}, {blur}: {automatic} dB against {best}");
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
        assert!(stream.reads.len() < 800 && samples < 50 << 20, "{axes}: {} reads, {samples}", stream.reads.len());
    }
}
