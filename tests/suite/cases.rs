//! Faults that people have met in other denoisers.

use std::ops::Range;

use ndarray::{ArrayD, Axis, ShapeBuilder, s};
use stillvox::{DType, Denoiser, DenoiserBuilder, Device, Samples, Sink, Source};

use crate::support::{
    assert_close, assert_same_bits, is_slow, noise, offered_budget, on, on_every_backend, run, try_run,
};

on_every_backend!(
    end_slices_keep_their_own_content_when_the_volume_is_cut,
    handles_of_one_adapter_give_the_bits_of_one,
    the_smallest_budget_leaves_no_line_at_a_border,
    a_large_volume_runs_in_a_small_budget,
    one_slice_always_equals_the_image,
    harmless_input_gives_no_nan,
    negative_values_are_not_clipped,
    a_step_edge_shrinks_by_weight_over_length_along_each_axis,
    fifty_iterations_of_a_strong_weight_are_reported_as_too_few,
    the_device_agrees_with_the_cpu,
    spacing_divides_the_shrinkage,
    the_weight_is_in_the_datas_own_units,
    tiny_and_huge_data_scale_exactly,
    a_view_of_any_layout_equals_the_contiguous_array,
    more_than_65535_workgroups_equal_the_cpu,
);

/// 16 of `low` then 16 of `high` along one axis, and constant along the others.
fn step<T: Copy>(shape: &[usize], axis: usize, [low, high]: [T; 2]) -> ArrayD<T> {
    assert_eq!(shape[axis], 32);
    ArrayD::from_shape_fn(shape, |at| if at[axis] < 16 { low } else { high })
}

/// Each half of a step moves by the weight over its length: 0.8 / 16 = 0.05.
fn to_convergence() -> DenoiserBuilder {
    Denoiser::builder().weight(0.8).iterations(5000)
}

const BAR: &[usize] = &[32, 3, 4];

fn smallest_budget(settings: DenoiserBuilder, device: &Device, shape: &[usize]) -> DenoiserBuilder {
    let refusal =
        settings.clone().device_memory(1).build(device).unwrap().plan(shape, DType::F32, DType::F32).unwrap_err();
    settings.device_memory(offered_budget(&refusal))
}

fn end_slices_keep_their_own_content_when_the_volume_is_cut(device: &Device) {
    let side = if is_slow(device) { 8 } else { 32 };
    let input = ArrayD::from_shape_fn(&[96, side, side][..], |at| f32::from(at[0] == 31));
    let settings = Denoiser::builder().weight(0.1).iterations(200);
    let (whole, whole_report) = run(&settings, device, &input);
    let (in_three, report) =
        try_run(&settings, &[device.clone(), device.clone(), device.clone()], input.view()).unwrap();
    assert_eq!(report.plan.tiles(), 3);
    assert_same_bits(&in_three, &whole);
    assert_same_bits(&run(&settings.device_memory(whole_report.peak_device_bytes / 3), device, &input).0, &whole);
}

fn handles_of_one_adapter_give_the_bits_of_one(device: &Device) {
    let (input, settings) =
        (noise(&[33; 3], 1), Denoiser::builder().weight(0.1).iterations(if is_slow(device) { 6 } else { 50 }));
    let whole = run(&settings, device, &input).0;
    for handles in 1..=3 {
        let devices = Device::options().name(&vec![device.info().id(); handles].join(",")).open_all().unwrap();
        let (shared, report) = try_run(&settings, &devices, input.view()).unwrap();
        assert!(report.devices.len() == handles && report.plan.tiles() >= handles as u64);
        assert_same_bits(&shared, &whole);
    }
}

fn the_smallest_budget_leaves_no_line_at_a_border(device: &Device) {
    let (output, report) = run(&smallest_budget(to_convergence(), device, BAR), device, &step(BAR, 0, [0f32, 1.0]));
    assert!(report.plan.passes() > 1 || report.peak_device_bytes < 20_000, "{report:?}");
    assert_close(&output, &step(BAR, 0, [0.05, 0.95]), 1e-5);
}

fn a_large_volume_runs_in_a_small_budget(device: &Device) {
    let (side, small) = if is_slow(device) { (64, 1 << 20) } else { (256, 16 << 20) };
    let iterations = if device.info().backend() == "cpu" { 50 } else { 6 };
    let (input, settings) = (noise(&[side; 3], 1), Denoiser::builder().weight(0.1).iterations(iterations));
    let (cut, report) = run(&settings.clone().device_memory(small), device, &input);
    assert!(report.peak_device_bytes <= small && report.plan.tiles() > 1);
    assert_same_bits(&cut, &run(&settings.device_memory(4 << 30), device, &input).0);
}

fn one_slice_always_equals_the_image(device: &Device) {
    let (image, settings) = (noise(&[64, 64], 1), Denoiser::builder().weight(0.1));
    let expected = run(&settings, device, &image).0.insert_axis(Axis(0));
    for _ in 0..if is_slow(device) { 10 } else { 100 } {
        assert_same_bits(&run(&settings, device, &image.clone().insert_axis(Axis(0))).0, &expected);
    }
}

fn harmless_input_gives_no_nan(device: &Device) {
    let settings = Denoiser::builder().weight(0.3);
    for unchanged in [
        ArrayD::from_elem(&[9, 10, 11][..], 0.7f32),
        ArrayD::zeros(&[4, 4][..]),
        ArrayD::from_elem(&[1, 1, 1][..], 3.3),
    ] {
        let (output, report) = run(&settings, device, &unchanged);
        assert_same_bits(&output, &unchanged);
        assert!(report.converged && report.rms_error_bound < 1e-6);
    }
    let (output, report) = run(&settings, device, &noise(&[5; 3], 1));
    assert!(output.iter().all(|value| value.is_finite()) && report.rms_error_bound.is_finite());
}

fn negative_values_are_not_clipped(device: &Device) {
    assert_close(&run(&to_convergence(), device, &step(BAR, 0, [-1f32, 1.0])).0, &step(BAR, 0, [-0.95, 0.95]), 1e-5);
}

fn a_step_edge_shrinks_by_weight_over_length_along_each_axis(device: &Device) {
    for axis in 0..3 {
        let mut shape = [if is_slow(device) { 3 } else { 32 }; 3];
        shape[axis] = 32;
        assert_close(
            &run(&to_convergence(), device, &step(&shape, axis, [0f32, 1.0])).0,
            &step(&shape, axis, [0.05, 0.95]),
            1e-5,
        );
    }
}

fn fifty_iterations_of_a_strong_weight_are_reported_as_too_few(device: &Device) {
    assert!(!run(&Denoiser::builder().weight(0.8), device, &step(BAR, 0, [0f32, 1.0])).1.converged);
    assert!(run(&Denoiser::builder().weight(0.05), device, &noise(BAR, 1)).1.converged);
}

fn assert_agrees_with_the_cpu(device: &Device, shape: &[usize], iterations: usize) {
    let (input, settings) = (noise(shape, 1), Denoiser::builder().weight(0.1).iterations(iterations));
    let one_thread = Device::options().name("cpu").threads(1).open().unwrap();
    assert_close(&run(&settings, device, &input).0, &run(&settings, &one_thread, &input).0, 1e-5);
}

fn the_device_agrees_with_the_cpu(device: &Device) {
    assert_agrees_with_the_cpu(device, &[17, 31, 33], 50);
}

fn spacing_divides_the_shrinkage(device: &Device) {
    for spacing in [[2.0, 1.0, 1.0], [2e-3, 1e-3, 1e-3]] {
        let output = run(&to_convergence().spacing(&spacing), device, &step(BAR, 0, [0f32, 1.0])).0;
        assert_close(&output, &step(BAR, 0, [0.025, 0.975]), 1e-5);
    }
}

fn the_weight_is_in_the_datas_own_units(device: &Device) {
    assert_eq!(
        run(&to_convergence().weight(800.0), device, &step(BAR, 0, [1000u16, 3000])).0,
        step(BAR, 0, [1050, 2950])
    );
}

fn tiny_and_huge_data_scale_exactly(device: &Device) {
    let input = noise(&[9, 10, 11], 1);
    let expected = run(&Denoiser::builder().weight(0.1), device, &input).0;
    for scale in [2f32.powi(-83), 2f32.powi(83)] {
        assert_same_bits(
            &(run(&Denoiser::builder().weight(0.1 * f64::from(scale)), device, &(&input * scale)).0 / scale),
            &expected,
        );
    }
    let scale = 2f64.powi(-900);
    let wide = run(&Denoiser::builder().weight(0.1 * scale), device, &input.mapv(|value| f64::from(value) * scale)).0;
    assert_same_bits(&wide.mapv(|value| (value / scale) as f32), &expected);
}

fn a_view_of_any_layout_equals_the_contiguous_array(device: &Device) {
    let input = step(&[32, 6, 8], 0, [0f32, 1.0]) + noise(&[32, 6, 8], 1) * 0.1;
    let mut fortran = ArrayD::zeros(input.raw_dim().f());
    fortran.assign(&input);
    let settings = Denoiser::builder().weight(0.8);
    for view in [
        input.slice(s![.., ..;2, 1..;3]).into_dyn(),
        input.slice(s![..;-1, .., ..;-1]).into_dyn(),
        fortran.view(),
        input.t(),
    ] {
        let contiguous = view.as_standard_layout().into_owned();
        assert_same_bits(
            &try_run(&settings, std::slice::from_ref(device), view).unwrap().0,
            &run(&settings, device, &contiguous).0,
        );
    }
}

fn more_than_65535_workgroups_equal_the_cpu(device: &Device) {
    let iterations = if is_slow(device) { 1 } else { 3 };
    for shape in [&[168, 168, 168][..], &[70_000, 2, 2], &[1, 5_000_000]] {
        assert_agrees_with_the_cpu(device, shape, iterations);
    }
}

#[test]
fn a_mixture_of_devices_agrees_with_the_cpu() {
    let (input, settings) = (noise(&[90, 31, 33], 1), Denoiser::builder().weight(0.1).iterations(20));
    on("wgpu", |first| {
        on(if cfg!(target_os = "linux") { "gl" } else { "wgpu" }, |second| {
            let devices = [first.clone(), second.clone(), Device::open("cpu").unwrap()];
            assert_close(
                &try_run(&settings, &devices, input.view()).unwrap().0,
                &run(&settings, &devices[2], &input).0,
                1e-5,
            );
        });
    });
}

/// Slices that are each one grey, so that the answer is that of a one-dimensional problem.
struct Slices {
    greys: Vec<u8>,
    checked: u64,
}

const PAST_2_31: &[usize] = &[1640, 1150, 1150];

impl Source for Slices {
    fn shape(&self) -> &[usize] {
        PAST_2_31
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> stillvox::Result<()> {
        let slices = out.as_bytes_mut().chunks_mut(region[1].len() * region[2].len());
        region[0].clone().zip(slices).for_each(|(z, slice)| slice.fill(self.greys[z]));
        Ok(())
    }
}

impl Sink for Slices {
    fn shape(&self) -> &[usize] {
        PAST_2_31
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> stillvox::Result<()> {
        for (z, slice) in region[0].clone().zip(samples.as_bytes().chunks(region[1].len() * region[2].len())) {
            assert!(slice.iter().all(|&grey| grey == self.greys[z]), "slice {z}");
            self.checked += slice.len() as u64;
        }
        Ok(())
    }
}

#[test]
#[ignore = "slow"]
fn slices_past_two_billion_voxels_are_right() {
    let (settings, device) = (Denoiser::builder().weight(30.0).iterations(10), Device::options().open().unwrap());
    let greys: Vec<u8> = (0..PAST_2_31[0]).map(|z| (z * 37 % 251) as u8).collect();
    let column = ArrayD::from_shape_fn(&[greys.len(), 2, 2][..], |at| greys[at[0]]);
    let expected = run(&settings, &device, &column).0.slice(s![.., 0, 0]).to_vec();
    assert_ne!(expected, greys);
    let mut sink = Slices { greys: expected, checked: 0 };
    settings.build(&device).unwrap().run(&mut Slices { greys, checked: 0 }, &mut sink).unwrap();
    assert_eq!(sink.checked, 1640 * 1150 * 1150);
}
