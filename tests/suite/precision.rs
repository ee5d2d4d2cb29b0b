//! Data that `f32` cannot resolve, and the account that a run gives of its error.

use bytemuck::Pod;
use ndarray::{ArrayD, s};
use stillvox::{Denoiser, Device};

use crate::{
    files::{Sandbox, npy_dictionary, npy_with_header},
    read_npy,
    support::{assert_close, noise, on_every_backend, rms_distance, run},
};

on_every_backend!(
    an_offset_changes_nothing_but_the_offset,
    every_cut_and_region_has_the_same_offset,
    the_output_bound_covers_rounding_and_saturation,
);

const SHAPE: &[usize] = &[12, 14, 20];

/// Whole numbers: noise, and a step of 10.
fn counts(shape: &[usize]) -> ArrayD<f64> {
    let step = ArrayD::from_shape_fn(shape, |at| if at[0] < shape[0] / 2 { 0.0 } else { 10.0 });
    noise(shape, 1).mapv(|value| f64::from(5.0 * value).round()) + step
}

fn save<T: Pod>(sandbox: &Sandbox, name: &str, descr: &str, array: &ArrayD<T>) {
    let dictionary = npy_dictionary(descr, false, array.shape());
    sandbox.write(name, npy_with_header(&dictionary, bytemuck::cast_slice(array.as_slice().unwrap())));
}

fn an_offset_changes_nothing_but_the_offset(device: &Device) {
    let (sandbox, plain) = (Sandbox::new(), counts(SHAPE));
    let denoise = |flags: &str| {
        let report = sandbox.json(&format!("denoise in.npy out.npy --force --device {} {flags}", device.info().id()));
        assert_eq!(report["converged"], true, "{flags}");
        (sandbox.path("out.npy"), report)
    };
    save(&sandbox, "in.npy", "<f8", &plain);
    let bounded = read_npy::<f64>(&denoise("--weight 1 --min 1 --max 13").0);
    let expected = read_npy::<f64>(&denoise("--weight 1").0);

    save(&sandbox, "in.npy", "<f8", &(&plain + 1e9));
    assert_close(&(read_npy::<f64>(&denoise("--weight 1").0) - 1e9), &expected, 1e-4);
    assert_close(&(read_npy::<f64>(&denoise("--weight 1 --min 1000000001 --max 1000000013").0) - 1e9), &bounded, 1e-4);

    save(&sandbox, "in.npy", "<u4", &plain.mapv(|count| 3_000_000_000 + count as u32));
    assert_close(&read_npy::<u32>(&denoise("--weight 1").0).mapv(|value| f64::from(value) - 3e9), &expected, 0.5001);

    // `f64` cannot tell these apart either.
    const FAR: i64 = -(1 << 62) - 3;
    save(&sandbox, "in.npy", "<i8", &plain.mapv(|count| FAR + count as i64));
    let (path, report) = denoise("--weight 1 --iterations 50");
    let found = read_npy::<i64>(&path).mapv(|value| (value - FAR) as f64);
    assert_close(&found, &expected, 0.501);
    assert!(report["rms_output_error_bound"].as_f64().unwrap() < 0.4);
}

fn every_cut_and_region_has_the_same_offset(device: &Device) {
    let (input, settings) = (counts(&[40, 30, 30]) * 0.37 + 1e9, Denoiser::builder().weight(0.5).iterations(4));
    let whole = run(&settings, device, &input).0;
    let (cut, report) = run(&settings.clone().device_memory(200 << 10), device, &input);
    assert!(cut == whole && report.plan.tiles() > 1);

    // This region and its halo lie on one side of the step, so their own middle is another.
    let mut part = ArrayD::<f64>::zeros(&[4, 30, 30][..]);
    let mut denoiser = settings.region(&[2..6, 0..30, 0..30]).build(device).unwrap();
    denoiser.run(&mut input.view(), &mut part.view_mut()).unwrap();
    assert!(part == whole.slice(s![2..6, .., ..]).into_dyn());
}

#[test]
fn parts_share_the_offset_and_the_automatic_weight_ignores_it() {
    let (sandbox, plain) = (Sandbox::new(), counts(&[100, 70, 66]));
    save(&sandbox, "plain.npy", "<f8", &plain);
    save(&sandbox, "far.npy", "<u8", &plain.mapv(|count| (1 << 63) + count as u64));
    save(&sandbox, "in.npy", "<f8", &(plain + 1e9));
    let weight = |name| sandbox.json(&format!("denoise {name} one.npy --iterations 3 --force"))["weight"].clone();
    let weights = ["plain.npy", "far.npy", "in.npy"].map(weight);
    assert!(weights[0].as_f64() > Some(0.0) && weights.iter().all(|weight| *weight == weights[0]), "{weights:?}");
    for index in [1, 0] {
        sandbox.json(&format!("denoise in.npy out.zarr --iterations 3 --part {index}/2"));
    }
    assert_eq!(sandbox.values("out.zarr"), sandbox.values("one.npy"));
    // Released versions refuse an identity with a key that they do not know.
    let run: serde_json::Value = serde_json::from_slice(&sandbox.read("out.zarr/stillvox-parts/run.json")).unwrap();
    assert_eq!(run["identity"]["has_offset"], true);
}

#[test]
fn data_within_a_thousand_ranges_of_zero_is_solved_as_f32() {
    let (cpu, settings) = (Device::open("cpu").unwrap(), Denoiser::builder().weight(1.0).iterations(5));
    let is_as_f32 = |input: &ArrayD<f64>| {
        run(&settings, &cpu, input).0 == run(&settings, &cpu, &input.mapv(|value| value as f32)).0.mapv(f64::from)
    };
    // The range is 15.
    assert!(is_as_f32(&(counts(SHAPE) + 14_985.0)) && !is_as_f32(&(counts(SHAPE) + 14_986.0)));
    let mut with_one_outlier = counts(&[30, 30, 30]) + 100_000.0;
    with_one_outlier[[29, 29, 29]] = 0.0;
    assert!(is_as_f32(&with_one_outlier));
}

#[test]
fn data_that_no_offset_can_mend_is_not_converged_and_gets_a_warning() {
    let (sandbox, mut padded) = (Sandbox::new(), counts(SHAPE) + 1e9);
    padded[[0, 0, 0]] = 0.0;
    save(&sandbox, "padded.npy", "<f8", &padded);
    save(&sandbox, "single.npy", "<f4", &counts(SHAPE).mapv(|count| count as f32 + 1e7));
    // Each channel is flat once it is rounded.
    let channels = [1e9, 2e9].map(|offset| counts(&[14, 20]) + offset);
    save(&sandbox, "two.npy", "<f8", &ndarray::stack![ndarray::Axis(0), channels[0], channels[1]]);
    for name in ["padded.npy", "single.npy", "two.npy --axes CYX", "padded.npy --region 9:,9:,9: --iterations 3"] {
        let ran = sandbox.run(&format!("denoise {name} out.npy --weight 1 --force --json"));
        assert!(ran.stderr.contains("warning: 32-bit arithmetic cannot resolve this data"), "{name}: {}", ran.stderr);
        assert!(ran.stdout.contains("\"converged\":false"), "{name}: {}", ran.stdout);
    }
}

#[test]
fn an_output_type_that_loses_more_than_denoising_changed_gets_a_warning() {
    let sandbox = Sandbox::new();
    save(&sandbox, "far.npy", "<f8", &(counts(SHAPE) + 1e9));
    save(&sandbox, "near.npy", "<f8", &counts(SHAPE));
    save(&sandbox, "bytes.npy", "|u1", &counts(SHAPE).mapv(|count| count as u8));
    for (flags, warns) in [
        ("far.npy --weight 1 --dtype f32", true),
        ("far.npy --weight 1 --dtype u16", true),
        ("near.npy --weight 0.01 --dtype u8", true),
        ("far.npy --weight 1 --dtype u32", false),
        ("far.npy --weight 0 --dtype f32", false),
        ("near.npy --weight 1 --dtype f32", false),
        ("bytes.npy --weight 0.01", false),
    ] {
        let ran = sandbox.run(&format!("denoise {flags} out.npy --force"));
        let has_warned = ran.stderr.contains("choose an output type that holds its values (--dtype)");
        assert_eq!((ran.code, has_warned), (Some(0), warns), "{flags}: {}", ran.stderr);
    }
}

#[test]
fn meeting_a_loose_tolerance_is_not_converging() {
    let sandbox = Sandbox::new();
    save(&sandbox, "in.npy", "<f8", &counts(SHAPE));
    let ran = sandbox.run("denoise in.npy out.npy --weight 30 --tolerance 100 --json");
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert!(report["rms_error_bound"].as_f64().unwrap() > 0.1 * report["rms_change"].as_f64().unwrap());
    assert!(report["converged"] == false && !ran.stderr.contains("warning"), "{report} {}", ran.stderr);
}

fn the_output_bound_covers_rounding_and_saturation(device: &Device) {
    let (sandbox, bytes) = (Sandbox::new(), noise(&[8, 9, 10], 1).mapv(|value| (100.0 * value) as u8));
    save(&sandbox, "u8.npy", "|u1", &bytes);
    save(&sandbox, "u16.npy", "<u2", &bytes.mapv(|byte| u16::from(byte) * 600));
    save(&sandbox, "f32.npy", "<f4", &bytes.mapv(|byte| f32::from(byte) * 4.0 - 100.0));
    for (input, weight, dtype) in
        [("u8", 5, "u8"), ("u8", 5, "i32"), ("u16", 5, "f16"), ("u16", 5, "i16"), ("f32", 5, "u8"), ("f32", 0, "u8")]
    {
        let line = format!("denoise {input}.npy out.npy --weight {weight} --force");
        sandbox.json(&format!("{line} --iterations 500 --dtype f64"));
        let exact = sandbox.values("out.npy");
        let length = if input == "u8" { "--tolerance 0.05" } else { "--iterations 80" };
        let line = format!("{line} {length} --dtype {dtype} --device {}", device.info().id());
        let text = sandbox.run(&line).stdout;
        let printed: f64 = text.split("at most ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        let distance = rms_distance(&sandbox.values("out.npy"), &exact);
        assert!(printed >= distance * 0.9999 && text.contains("not the image's quality"), "{line}: {distance} {text}");

        let report = sandbox.json(&line);
        let [bound, with_rounding] =
            ["rms_error_bound", "rms_output_error_bound"].map(|key| report[key].as_f64().unwrap());
        assert!(
            bound < 0.5 * distance && (0.9999 * distance..2.0 * distance).contains(&with_rounding),
            "{line}: {report}"
        );
    }
}

#[test]
fn a_copy_between_64_bit_integers_keeps_every_bit() {
    let (sandbox, input) = (Sandbox::new(), counts(SHAPE).mapv(|count| (1_i64 << 62) + count as i64));
    save(&sandbox, "in.npy", "<i8", &input);
    assert_eq!(sandbox.json("denoise in.npy u64.npy --weight 0 --dtype u64")["rms_output_error_bound"], 0.0);
    assert_eq!(read_npy::<u64>(&sandbox.path("u64.npy")), input.mapv(|value| value as u64));
    assert!(
        sandbox.json("denoise in.npy f64.npy --weight 0 --dtype f64")["rms_output_error_bound"].as_f64() > Some(5.0)
    );
}
