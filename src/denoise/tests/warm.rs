//! Loops of runs with a changing weight, on arrays that stay on the device.

use ndarray::{ArrayD, Zip};

use crate::{
    DType, Denoiser, DenoiserBuilder, Device, DeviceArray, ErrorKind, Method, Model,
    backend::probe::Probe,
    support::{assert_same_bits, noise, on_every_backend, rms_distance, run},
};

on_every_backend!(
    a_warm_start_stays_on_a_gpu_or_spills_with_the_same_bits,
    a_run_in_place_has_the_bits_of_any_other_in_any_budget,
);

const WEIGHTS: [f64; 4] = [0.1, 0.37, 0.06, 0.11];

fn models() -> [(DenoiserBuilder, Vec<usize>); 4] {
    let base = Denoiser::builder().iterations(6);
    [
        (base.clone().method(Method::Ramp).min(0.1), vec![30, 22, 25]),
        (base.clone().axes("TYX"), vec![2, 70, 66]),
        (base.clone().axes("CYX").couple_channels(true), vec![3, 60, 50]),
        (base.model(Model::Tgv), vec![17, 18, 19]),
    ]
}

/// With the least budget that works, or with `wanted` if that is more.
fn within(settings: &DenoiserBuilder, device: &Device, shape: &[usize], wanted: u64) -> (DenoiserBuilder, u64) {
    let refusal = settings.clone().device_memory(1_u64).build(device).unwrap().plan(shape, DType::F32, DType::F32);
    let budget = refusal.unwrap_err().needed_bytes().unwrap().max(wanted);
    (settings.clone().device_memory(budget), budget)
}

/// Each result is the next run's input. The run is in place unless there is a spare.
fn looped(denoiser: &mut Denoiser, array: &mut DeviceArray, mut spare: Option<&mut DeviceArray>) -> u64 {
    let mut run = |weight: f64| {
        denoiser.set_weight(weight).unwrap();
        let Some(spare) = spare.as_deref_mut() else { return denoiser.run_in_place(array).unwrap() };
        std::mem::swap(array, spare);
        denoiser.run(&mut &*spare, array).unwrap()
    };
    WEIGHTS.map(|weight| run(weight).peak_device_bytes).into_iter().max().unwrap()
}

fn a_warm_start_stays_on_a_gpu_or_spills_with_the_same_bits(device: &Device) {
    for (settings, shape) in models() {
        let (settings, input) = (settings.warm_start(true), noise(&shape, 5));
        let on = |device: &Device, settings: DenoiserBuilder, is_in_place: bool| {
            let probe = Probe::new(device);
            let device = probe.device();
            let mut array = DeviceArray::upload(&device, input.view()).unwrap();
            let mut spare = (!is_in_place).then(|| DeviceArray::zeros(&device, &shape, DType::F32).unwrap());
            let mut denoiser = settings.build(&device).unwrap();
            let peak = looped(&mut denoiser, &mut array, spare.as_mut());
            let before = probe.counts();
            looped(&mut denoiser, &mut array, spare.as_mut());
            let after = probe.counts();
            assert_eq!(after.allocations, before.allocations, "{settings:?}");
            let sent = after.uploaded_bytes + after.downloaded_bytes - before.uploaded_bytes - before.downloaded_bytes;
            (array.to_array::<f32>().unwrap(), peak, sent)
        };
        let (roomy, peak, sent) = on(device, settings.clone(), true);
        assert!(sent < 2000 || device.info().backend() == "cpu", "{sent} bytes crossed the bus: {settings:?}");
        assert_same_bits(&on(device, settings.clone(), false).0, &roomy);

        // A third of the room may still hold the warm start, beside thinner slabs. The least budget cannot.
        for wanted in [peak / 3, 0] {
            let (cramped, budget) = within(&settings, device, &shape, wanted);
            let (result, small_peak, sent) = on(device, cramped, true);
            assert!(small_peak <= budget, "{small_peak} bytes in a budget of {budget}: {settings:?}");
            assert!(wanted > 0 || sent > input.len() as u64 || device.info().backend() == "cpu", "{settings:?}");
            assert_same_bits(&result, &roomy);
        }
        let of_cpu = on(&Device::open("cpu").unwrap(), settings, false).0;
        assert!(Zip::from(&roomy).and(&of_cpu).all(|own, other| (own - other).abs() < 1e-5));
    }
}

fn a_run_in_place_has_the_bits_of_any_other_in_any_budget(device: &Device) {
    let tolerant = (Denoiser::builder().tolerance(1e-3), vec![40, 50]);
    let by_channel = (Denoiser::builder().iterations(20).axes("YXC").weights(&[0.2, 0.0, 0.1]), vec![90, 80, 3]);
    let all = models().into_iter().chain([tolerant]).map(|(settings, shape)| (settings.weight(0.2), shape));
    for (settings, shape) in all.chain([by_channel]) {
        let input: ArrayD<f32> = noise(&shape, 6);
        let mut expected = input.clone();
        let plan = settings.build(device).unwrap().run(&mut input.view(), &mut expected.view_mut()).unwrap().plan;
        for share in [1, 2, 4] {
            let mut denoiser = within(&settings, device, &shape, plan.device_bytes() / share).0.build(device).unwrap();
            let mut array = input.clone();
            denoiser.run_in_place(&mut array.view_mut()).unwrap();
            assert_same_bits(&array, &expected);
        }
    }
}

#[test]
fn a_device_that_refuses_the_warm_start_leaves_it_on_the_host() {
    crate::support::on("vulkan", |device| {
        let (input, settings) =
            (noise(&[200, 20, 20], 7), Denoiser::builder().weight(0.1).iterations(4).warm_start(true));
        let mut probe = Probe::new(device);
        probe.device_room = 20 * input.len() as u64;
        let [tight, roomy] = [probe.device(), device.clone()].map(|device| {
            let (mut denoiser, mut array) = (settings.build(&device).unwrap(), input.clone());
            (0..2).for_each(|_| drop(denoiser.run_in_place(&mut array.view_mut()).unwrap()));
            array
        });
        assert_same_bits(&tight, &roomy);
    });
}

#[test]
fn a_weight_that_is_refused_leaves_the_old_one() {
    let mut denoiser =
        Denoiser::builder().weight(0.5).axes("CX").couple_channels(true).build(&Device::open("cpu").unwrap()).unwrap();
    for weights in [&[-1.0][..], &[f64::NAN], &[], &[1.0, 2.0]] {
        assert_eq!(denoiser.set_weights(weights).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(denoiser.run_in_place(&mut noise(&[2, 9], 1).view_mut()).unwrap().weights, [0.5, 0.5]);
}

#[cfg(feature = "cuda")]
#[test]
#[expect(unsafe_code, reason = "it plays an application that has memory and a stream of its own")]
fn the_applications_own_memory_is_read_after_its_stream_has_filled_it() {
    use std::ptr::null_mut;

    use cudarc::driver::sys;

    use crate::interop::array_from_cuda;

    crate::support::on("cuda:0", |device| {
        let mut expected: ArrayD<f32> = noise(&[20, 30], 8);
        let (mut denoiser, bytes) = (Denoiser::builder().weight(0.1).build(device).unwrap(), 4 * expected.len());
        // SAFETY: every handle is made here and outlives its uses, and each copy is waited for.
        unsafe {
            let (mut context, mut stream, mut pinned, mut address) = (null_mut(), null_mut(), null_mut(), 0);
            sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
            sys::cuCtxPushCurrent_v2(context).result().unwrap();
            sys::cuStreamCreate(&mut stream, 1).result().unwrap();
            sys::cuMemHostAlloc(&mut pinned, bytes, 0).result().unwrap();
            sys::cuMemAlloc_v2(&mut address, bytes).result().unwrap();
            pinned.cast::<f32>().copy_from(expected.as_ptr(), expected.len());
            let wrap = |address, rows| array_from_cuda(device, address, &[rows, 30], DType::F32, stream.cast());

            let mut array = wrap(address, 20).unwrap();
            sys::cuMemcpyHtoDAsync_v2(address, pinned, bytes, stream).result().unwrap();
            denoiser.run_in_place(&mut array).unwrap();
            denoiser.run_in_place(&mut expected.view_mut()).unwrap();
            assert_same_bits(&array.to_array::<f32>().unwrap(), &expected);

            let overlapping = denoiser.run(&mut &wrap(address, 19).unwrap(), &mut wrap(address + 120, 19).unwrap());
            assert!(overlapping.unwrap_err().to_string().contains("run_in_place"));
            assert!(wrap(0, 1).is_err() && wrap(address + 2, 1).is_err());
            assert!(array_from_cuda(&Device::open("cpu").unwrap(), address, &[1], DType::F32, null_mut()).is_err());
            drop(array);
            sys::cuStreamSynchronize(stream).result().unwrap();
            sys::cuStreamDestroy_v2(stream).result().unwrap();
            sys::cuMemFree_v2(address).result().unwrap();
            sys::cuMemFreeHost(pinned).result().unwrap();
            sys::cuCtxPopCurrent_v2(&mut context).result().unwrap();
            sys::cuDevicePrimaryCtxRelease_v2(0).result().unwrap();
        }
    });
}

#[test]
fn short_warm_runs_of_tgv_converge_to_its_solution() {
    let cpu = Device::open("cpu").unwrap();
    for (shape, weight) in [(&[200][..], 0.5), (&[30, 34], 0.1), (&[30, 34], 0.5), (&[10, 11, 12], 0.3)] {
        let mut input = noise(shape, 9);
        input.indexed_iter_mut().for_each(|(at, value)| *value = 0.3 * *value + (at[0] as f32 / 4.0).sin().max(0.0));
        let settings = Denoiser::builder().model(Model::Tgv).weight(weight);
        let exact = run(&settings.clone().iterations(20_000), &cpu, &input).0;
        for iterations in [1, 3, 10, 20] {
            let mut denoiser = settings.clone().iterations(iterations).warm_start(true).build(&cpu).unwrap();
            let mut output = input.clone();
            (0..4000 / iterations).for_each(|_| drop(denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap()));
            let error = rms_distance(&output, &exact);
            assert!(error < 2e-3, "{error} for {shape:?} at {weight}, with {iterations} iterations a run");
        }
    }
}

#[test]
fn a_run_that_fails_in_its_last_channel_leaves_every_warm_start_as_it_was() {
    let settings = Denoiser::builder().axes("CYX").weights(&[0.1, 0.2]).iterations(3).warm_start(true);
    let (input, mut spoilt) = (noise(&[2, 9, 9], 1), noise(&[2, 9, 9], 2));
    spoilt[[1, 8, 8]] = f32::NAN;
    let [failed, unbroken] = [Some(&spoilt), None].map(|between| {
        let (mut denoiser, mut output) = (settings.build(&Device::open("cpu").unwrap()).unwrap(), input.clone());
        for given in [&input].into_iter().chain(between).chain([&input]) {
            assert_eq!(denoiser.run(&mut given.view(), &mut output.view_mut()).is_ok(), *given == input);
        }
        output
    });
    assert_same_bits(&failed, &unbroken);
}
