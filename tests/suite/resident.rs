//! Arrays that stay on the device, and an application's own wgpu device.

use ndarray::ArrayD;
use stillvox::{
    DType, Denoiser, Device, DeviceArray, ErrorKind,
    interop::{self, wgpu},
};

use crate::support::{assert_same_bits, noise, on, on_every_backend, run};

on_every_backend!(
    arrays_on_the_device_give_the_bits_of_arrays_on_the_host,
    arrays_of_short_samples_go_by_way_of_the_host,
    a_nan_on_the_device_is_named,
);

fn arrays_on_the_device_give_the_bits_of_arrays_on_the_host(device: &Device) {
    let input = noise(&[2, 21, 40, 45], 1) * 1000.0;
    let settings = Denoiser::builder().weight(90.0).iterations(20).axes("CZYX").min(100.0);
    let (expected, host_report) = run(&settings, device, &input);
    let noisy = DeviceArray::upload(device, input.view()).unwrap();
    for budget in [1 << 30, 500_000] {
        let mut denoiser = settings.clone().device_memory(budget).build(device).unwrap();
        let mut clean = DeviceArray::zeros(device, input.shape(), DType::F32).unwrap();
        let report = denoiser.run(&mut &noisy, &mut clean).unwrap();
        assert_same_bits(&clean.to_array().unwrap(), &expected);
        assert!((report.rms_error_bound / host_report.rms_error_bound - 1.0).abs() < 1e-2);

        let (mut on_host, mut on_device) =
            (input.clone(), DeviceArray::zeros(device, input.shape(), DType::F32).unwrap());
        denoiser.run(&mut &noisy, &mut on_host.view_mut()).unwrap();
        denoiser.run(&mut input.view(), &mut on_device).unwrap();
        assert_same_bits(&on_host, &expected);
        assert_same_bits(&on_device.to_array().unwrap(), &expected);
    }
    assert_same_bits(&noisy.to_array().unwrap(), &input);
    assert_eq!(noisy.view::<f32>().ok(), (device.info().backend() == "cpu").then(|| input.view()));
}

fn arrays_of_short_samples_go_by_way_of_the_host(device: &Device) {
    let input = noise(&[13, 15, 3], 1).mapv(|value| (value * 255.0) as u8);
    let settings = Denoiser::builder().weight(20.0).axes("YXC");
    let mut clean = DeviceArray::zeros(device, input.shape(), DType::U8).unwrap();
    settings.build(device).unwrap().run(&mut &DeviceArray::upload(device, input.view()).unwrap(), &mut clean).unwrap();
    assert_eq!(clean.to_array::<u8>().unwrap(), run(&settings, device, &input).0);
    assert_eq!(clean.to_array::<f32>().unwrap_err().kind(), ErrorKind::InvalidArgument);
}

fn a_nan_on_the_device_is_named(device: &Device) {
    for bad in [f32::NAN, f32::INFINITY] {
        let mut input = noise(&[9, 10], 1);
        input[[4, 7]] = bad;
        let mut denoiser = Denoiser::builder().weight(0.1).min(0.0).max(1.0).build(device).unwrap();
        let error = denoiser
            .run(&mut &DeviceArray::upload(device, input.view()).unwrap(), &mut input.clone().view_mut())
            .unwrap_err();
        assert!(error.to_string().contains("at index [4, 7]"), "{error}");
    }
}

#[test]
fn an_empty_array_reads_back_unless_its_other_sides_are_absurd() {
    let zeros = |shape| DeviceArray::zeros(&Device::open("cpu").unwrap(), shape, DType::U8);
    assert_eq!(zeros(&[0, 7]).unwrap().to_array::<u8>().unwrap().shape(), [0, 7]);
    assert_eq!(zeros(&[0, usize::MAX, 2]).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

/// With WebGPU's default limits.
fn own_device(like: &Device) -> (wgpu::Device, wgpu::Queue) {
    let backends = wgpu::Backends::from_comma_list(like.info().backend());
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    pollster::block_on(adapter.request_device(&Default::default())).unwrap()
}

#[test]
fn an_application_denoises_between_its_own_buffers() {
    on("wgpu", |ours| {
        use wgpu::{BufferUsages as Usage, util::DeviceExt};
        let (gpu, queue) = own_device(ours);
        let device = interop::device_from_wgpu(&gpu, &queue).unwrap();
        let (input, settings) = (noise(&[10, 11, 12], 1), Denoiser::builder().weight(0.1));
        let contents = bytemuck::cast_slice(input.as_slice().unwrap());
        let buffer = |usage| gpu.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage });
        let array =
            |buffer: &wgpu::Buffer| interop::array_from_wgpu(&device, buffer, input.shape(), DType::F32).unwrap();
        let (noisy, clean) = (buffer(Usage::COPY_SRC), buffer(Usage::COPY_SRC | Usage::COPY_DST));

        let mut denoiser = settings.build(&device).unwrap();
        for (from, to, cause) in [
            (&clean, &clean, "one buffer"),
            (&clean, &noisy, "COPY_DST"),
            (&buffer(Usage::STORAGE), &clean, "COPY_SRC"),
        ] {
            assert!(denoiser.run(&mut &array(from), &mut array(to)).unwrap_err().to_string().contains(cause));
        }
        assert!(interop::array_from_wgpu(&device, &noisy, &[10, 11, 13], DType::F32).is_err());
        denoiser.run(&mut &array(&noisy), &mut array(&clean)).unwrap();
        assert_same_bits(&array(&clean).to_array().unwrap(), &run(&settings, &device, &input).0);
    });
}

#[test]
fn a_device_that_is_destroyed_mid_run_gives_an_error() {
    on("wgpu", |ours| {
        let (gpu, queue) = own_device(ours);
        for device in [Device::open(ours.info().id()).unwrap(), interop::device_from_wgpu(&gpu, &queue).unwrap()] {
            let input = noise(&[60, 20, 20], 1);
            let mut denoiser =
                Denoiser::builder().weight(0.1).iterations(5).device_memory(200_000).build(&device).unwrap();
            let mut output = ArrayD::<f32>::zeros(input.shape());
            let outcome = denoiser.run_with_progress(&mut input.view(), &mut output.view_mut(), |_| {
                interop::wgpu_device(&device).unwrap().0.destroy();
                std::ops::ControlFlow::Continue(())
            });
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeviceLost);
        }
    });
}
