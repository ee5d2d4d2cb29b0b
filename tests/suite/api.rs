//! What the library promises beyond the numbers: axes, types, progress and errors.

use std::ops::{ControlFlow, Range};

use ndarray::{ArrayD, Axis, arr1};
use stillvox::{DType, Denoiser, Device, Error, ErrorKind, Samples, Sink, Source};

use crate::support::{assert_same_bits, noise, on_every_backend, run, try_run};

on_every_backend!(
    channels_and_time_points_are_independent,
    progress_rises_to_one_and_a_run_can_be_cancelled,
    threads_open_use_and_close_devices_at_once,
);

fn cpu() -> Device {
    Device::open("cpu").unwrap()
}

fn channels_and_time_points_are_independent(device: &Device) {
    let (input, settings) = (noise(&[2, 20, 3, 9, 10], 1), Denoiser::builder().weight(0.1).iterations(20));
    for budget in [1 << 30, 100_000] {
        let output = run(&settings.clone().axes("tzcyx").device_memory(budget), device, &input).0;
        for (t, c) in ndarray::indices((2, 3)) {
            let volume = |array: &ArrayD<f32>| array.index_axis(Axis(2), c).index_axis(Axis(0), t).to_owned();
            assert_same_bits(&volume(&output), &run(&settings, device, &volume(&input)).0);
        }
    }
    let colour = noise(&[12, 13, 3], 2);
    let green = |array: &ArrayD<f32>| array.index_axis(Axis(2), 1).to_owned();
    assert_same_bits(
        &green(&run(&settings.clone().axes("YXC"), device, &colour).0),
        &run(&settings, device, &green(&colour)).0,
    );
}

fn threads_open_use_and_close_devices_at_once(device: &Device) {
    let (input, settings) = (noise(&[4, 5, 6], 1), Denoiser::builder().weight(0.1).iterations(2));
    let expected = run(&settings, device, &input).0;
    let open = || Device::open(device.info().id()).unwrap();
    std::thread::scope(|scope| {
        let user = scope.spawn(|| assert_same_bits(&run(&settings, &open(), &input).0, &expected));
        let opener = || (0..4).for_each(|_| assert_eq!(open().info().name(), device.info().name()));
        let openers = [scope.spawn(opener), scope.spawn(opener)];
        while !user.is_finished() || !openers.iter().all(|opener| opener.is_finished()) {
            assert_same_bits(&run(&settings, device, &input).0, &expected);
        }
    });
}

fn progress_rises_to_one_and_a_run_can_be_cancelled(device: &Device) {
    let (input, settings) =
        (noise(&[60, 20, 20], 1), Denoiser::builder().weight(0.1).iterations(20).device_memory(300_000));
    for devices in [vec![device.clone()], vec![device.clone(); 2]] {
        let (mut denoiser, mut output) = (settings.build_on(&devices).unwrap(), input.clone());
        let cancelled =
            denoiser.run_with_progress(&mut input.view(), &mut output.view_mut(), |_| ControlFlow::Break(()));
        assert_eq!(cancelled.unwrap_err().kind(), ErrorKind::Cancelled);

        let mut seen = Vec::new();
        let watch = |progress: stillvox::Progress| {
            seen.push(progress.fraction());
            ControlFlow::Continue(())
        };
        denoiser.run_with_progress(&mut input.view(), &mut output.view_mut(), watch).unwrap();
        assert!(seen.is_sorted() && seen.last() == Some(&1.0) && (devices.len() > 1 || seen.len() > 5), "{seen:?}");
        assert_same_bits(&output, &run(&settings, device, &input).0);
    }
}

/// Losing one of these would break callers, and no list of the API's items would show it.
const _: () = {
    use std::fmt::Debug;

    use stillvox::{staging::*, *};

    const fn sent<T: Debug + Send>() {}
    const fn borrowed<T: Debug + Sync>() {}
    macro_rules! shared {
        ($($type:ty),+) => {$(sent::<$type>(); borrowed::<$type>();)+};
    }
    shared!(Denoiser, DenoiserBuilder, Plan, Progress, Report, Method, Norm, Error, ErrorKind, Size);
    shared!(Device, DeviceOptions, DeviceInfo, DeviceKind, DeviceArray, DType, Samples);
    shared!(Schema, Field, Sample, Arrays<'_>, Loader, LoaderBuilder, Stager, Producer, Statistics);
    sent::<Batches>();
    borrowed::<Batch>();
};

#[test]
fn one_call_takes_every_number_type() {
    macro_rules! check {
        ($($type:ty)+) => {$(
            assert_eq!(stillvox::denoise(arr1(&[10 as $type, 100 as $type]).view(), 5.0).unwrap().mapv(|value| (value as f64).round()), arr1(&[15.0, 95.0]));
        )+};
    }
    check!(u8 i8 u16 i16 u32 i32 u64 i64 f32 f64);
    let halves = arr1(&[10.0, 100.0].map(stillvox::half::f16::from_f32));
    assert_eq!(
        stillvox::denoise(halves.view(), 5.0).unwrap().mapv(|value| value.to_f32().round()),
        arr1(&[15.0, 95.0])
    );
}

#[test]
fn a_weight_of_zero_copies_every_bit_and_still_clamps() {
    let integers = arr1(&[i64::MAX, i64::MAX - 1, -3, (1 << 53) + 1]).into_dyn();
    assert_eq!(stillvox::denoise(integers.view(), 0.0).unwrap(), integers);
    assert_eq!(
        run(&Denoiser::builder().weight(0.0).min(0.0), &cpu(), &integers).0,
        integers.mapv(|value| value.max(0))
    );
    let reals = arr1(&[0.1, 1e300, -1e-300]);
    assert_eq!(stillvox::denoise(reals.view(), 0.0).unwrap(), reals);
}

#[test]
fn the_first_unusable_value_is_named_however_the_volume_is_cut() {
    let mut input = noise(&[30, 60, 60], 1);
    input[[25, 1, 1]] = f32::INFINITY;
    input[[3, 59, 58]] = f32::NAN;
    for (weight, budget) in [(0.1, 1 << 30), (0.1, 400_000), (0.0, 1 << 30)] {
        let error =
            try_run(&Denoiser::builder().weight(weight).device_memory(budget), &[cpu()], input.view()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().contains("NaN at index [3, 59, 58]"),
            "{error}"
        );
    }
    let error = stillvox::denoise(arr1(&[0.0, -3e38f32]).view(), 1.0).unwrap_err();
    assert!(error.to_string().contains("at index [1] is over 1e15 times the weight"), "{error}");
}

#[test]
fn senseless_settings_are_refused_with_the_cause() {
    let good = || Denoiser::builder().weight(1.0);
    for (settings, shape, cause) in [
        (good().tolerance(0.0), &[4, 4][..], "tolerance must be positive"),
        (good().tolerance(1.0).iterations(9), &[4, 4], "not both"),
        (good().region(&[0..4, 2..5]), &[4, 4], "does not lie within"),
        (good().region(&[0..4, 0..4]).warm_start(true), &[4, 4], "whole dual field"),
        (good().weight(-1.0), &[4, 4], "zero or positive"),
        (good().weight(f64::NAN), &[4, 4], "zero or positive"),
        (good().iterations(0), &[4, 4], "from 1 to"),
        (good().iterations(usize::MAX), &[4, 4], "from 1 to"),
        (good().min(2.0).max(1.0), &[4, 4], "between the bounds"),
        (good().min(f64::NAN), &[4, 4], "between the bounds"),
        (good().min(1e30), &[4, 4], "past 32-bit"),
        (good().spacing(&[1.0, 0.0]), &[4, 4], "positive"),
        (good().spacing(&[1.0]), &[4, 4], "2 spatial axes"),
        (good().axes("ZYX"), &[4, 4], "give 2 letters"),
        (good().axes("XX"), &[4, 4], "at most once"),
        (good(), &[2, 2, 2, 2], "time points and channels"),
        (good(), &[4, 0], "no samples"),
        (good(), &[usize::MAX, 2], "more than 2^50"),
    ] {
        let error =
            settings.build(&cpu()).and_then(|denoiser| denoiser.plan(shape, DType::F32, DType::F32)).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(cause), "{error}");
    }
    let mismatch = good().build(&cpu()).unwrap().run(&mut arr1(&[0u8; 3]).view(), &mut arr1(&[0u8; 4]).view_mut());
    assert_eq!(mismatch.unwrap_err().to_string(), "the source is 3, but the sink is 4");
}

/// Large enough for reading and writing to get their own threads. It fails past slice 100.
struct Flaky;

impl Flaky {
    const SHAPE: &[usize] = &[200, 128, 128];

    fn access(region: &[Range<usize>]) -> stillvox::Result<()> {
        if region[0].end > 100 { Err(Error::new(ErrorKind::Io, "the disk is gone")) } else { Ok(()) }
    }
}

impl Source for Flaky {
    fn shape(&self) -> &[usize] {
        Self::SHAPE
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn read(&mut self, region: &[Range<usize>], _: &mut Samples) -> stillvox::Result<()> {
        Self::access(region)
    }
}

impl Sink for Flaky {
    fn shape(&self) -> &[usize] {
        Self::SHAPE
    }

    fn dtype(&self) -> DType {
        DType::U8
    }

    fn write(&mut self, region: &[Range<usize>], _: &Samples) -> stillvox::Result<()> {
        Self::access(region)
    }
}

#[test]
fn an_error_of_the_source_or_the_sink_reaches_the_caller() {
    let mut array = ArrayD::<u8>::zeros(Flaky::SHAPE);
    for devices in [vec![cpu()], vec![cpu(), cpu()]] {
        let mut denoiser =
            Denoiser::builder().weight(1.0).iterations(3).device_memory(16 << 20).build_on(&devices).unwrap();
        assert_eq!(denoiser.run(&mut Flaky, &mut array.view_mut()).unwrap_err().to_string(), "the disk is gone");
        assert_eq!(denoiser.run(&mut array.view(), &mut Flaky).unwrap_err().to_string(), "the disk is gone");
    }
}

#[test]
fn a_missing_device_is_an_error_unless_a_fallback_is_wanted() {
    let error = Device::open("vulkan:99").unwrap_err();
    assert!(
        error.kind() == ErrorKind::DeviceUnavailable && error.to_string().contains("`vulkan:99` is not available"),
        "{error}"
    );
    let fallback = Device::options().name("vulkan:99").fallback(true).open().unwrap();
    assert_eq!(fallback.info().id(), Device::open("auto").unwrap().info().id());
    assert_ne!(fallback.info().kind(), stillvox::DeviceKind::Software);
}

#[test]
fn a_request_for_more_than_the_host_has_is_clamped() {
    let available = stillvox::memory::available_bytes().unwrap();
    assert_eq!(stillvox::memory::items_that_fit(3, 1000).unwrap(), 3);
    assert!((1..=8).contains(&stillvox::memory::items_that_fit(1000, available / 4).unwrap()));
}

#[test]
fn calls_in_a_loop_give_each_warning_once() {
    struct Printer;

    impl log::Log for Printer {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &log::Record<'_>) {
            println!("{}", record.args());
        }

        fn flush(&self) {}
    }

    let in_a_loop = || {
        log::set_logger(&Printer).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap();
        let (noisy, blank) = (noise(&[30, 30], 1), ArrayD::<f32>::ones(&[30, 30][..]));
        let mut denoiser = Denoiser::builder().build(&Device::open("cpu").unwrap()).unwrap();
        for _ in 0..150 {
            stillvox::denoise(noisy.view(), 50.0).unwrap();
            denoiser.run(&mut blank.view(), &mut blank.clone().view_mut()).unwrap();
        }
    };
    let on_the_cpu = |command: &mut std::process::Command| {
        command.env("STILLVOX_DEVICE", "cpu");
    };
    if let Some(printed) = crate::support::in_own_process(on_the_cpu, in_a_loop) {
        assert_eq!(
            ["would come closer", "found no noise"].map(|text| printed.matches(text).count()),
            [1, 1],
            "{printed}"
        );
    }
}
