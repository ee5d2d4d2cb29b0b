use std::any::Any;

use ndarray::Array2;

use super::*;
use crate::{
    DType, Denoiser, Device, ErrorKind,
    denoise::tuning::TrialProblem,
    kernel::{Entry, Flags, GpuKernel, Kernel, Launch, SweepParams},
    staging::{Arrays, Field, Schema, Stager},
    support::{assert_same_bits, in_own_process, noise, on, run, try_run, with_default_limits},
};

/// A device of the test's own, which it is free to break.
fn on_own_device(test: impl FnOnce(&Device, &Wgpu)) {
    on("wgpu", |shared| {
        let device = with_default_limits(shared, wgpu::Features::empty());
        test(&device, (device.backend() as &dyn Any).downcast_ref().unwrap());
    });
}

#[test]
fn a_shader_that_does_not_compile_fails_alone_and_is_tried_once() {
    on_own_device(|device, backend| {
        let (input, settings) = (noise(&[6, 7, 8], 1), Denoiser::builder().weight(0.1).iterations(7).kernel("plain"));
        let expected = run(&settings, device, &input).0;
        let denoise = |settings| try_run(&settings, std::slice::from_ref(device), input.view()).map(drop);
        let stage = || {
            let schema = Schema::new().field("x", Field::dense(DType::U8, &[4]).normalize(0, &[1.0], &[2.0]));
            Stager::new(device, schema)?.stage(&Arrays::new(2).dense("x", Array2::<u8>::ones((2, 4)).view())).map(drop)
        };
        let uses: [(Entry, &dyn Fn() -> Result<()>); 3] = [
            (Entry::Unpack, &stage),
            (Entry::Blocked, &|| denoise(settings.clone().kernel("blocked"))),
            (Entry::Dual, &|| denoise(settings.clone().keep_nan(true))),
        ];
        for (entry, attempt) in uses {
            lock(&backend.pipelines).broken = Some(entry);
            let error = attempt().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::DeviceUnavailable, "{error}");
            assert!(error.to_string().contains(&format!("cannot compile the {} shader", entry.name())), "{error}");

            let made = backend.pipeline_counts().pipelines;
            assert_eq!(attempt().unwrap_err().to_string(), error.to_string());
            assert_same_bits(&run(&settings, device, &input).0, &expected);
            assert_eq!(backend.pipeline_counts().pipelines, made, "nothing is compiled again");
        }
    });
}

#[test]
fn the_environment_chooses_the_dx12_compiler() {
    let check = || {
        let compiler = adapters::instance_descriptor(wgpu::Backends::DX12).backend_options.dx12.shader_compiler;
        assert!(matches!(compiler, wgpu::Dx12Compiler::DynamicDxc { .. }), "{compiler:?}");
    };
    in_own_process(|command| _ = command.env("WGPU_DX12_COMPILER", "dxc"), check);
}

const PROBLEM: TrialProblem =
    TrialProblem { size: [9, 10, 11], iterations: 7, method: crate::Method::Accelerated, options: Flags::NONE };
const RING_BYTES: u64 = 4 * 9 * 10 * 11;
/// `f`, `u`, `ahead`, `px`, `pz`, `py`, the inbox and the outbox.
const BUFFER_BYTES: [u64; 8] = [
    RING_BYTES,
    2 * RING_BYTES,
    RING_BYTES,
    2 * RING_BYTES,
    2 * RING_BYTES,
    2 * RING_BYTES,
    RING_BYTES,
    2 * RING_BYTES,
];

#[test]
fn a_blocked_launch_is_refused_if_a_field_is_one_float_short() {
    for short in [None, Some(0), Some(1), Some(3), Some(4), Some(5)] {
        on_own_device(|_, backend| {
            let allocate = |index| backend.allocate(BUFFER_BYTES[index] - 4 * u64::from(short == Some(index))).unwrap();
            let kernel = Kernel::Sweep(PROBLEM.step(&backend.limits.with(GpuKernel::Blocked, true)));
            let outcome = Checked::new(vec![Command::Run { kernel, buffers: (0..8).map(allocate).collect() }])
                .and_then(|commands| backend.submit(commands));
            match outcome {
                Ok(_) => assert_eq!(short, None),
                Err(error) => assert!(short.is_some() && error.to_string().contains("outside its buffers"), "{error}"),
            }
        });
    }
}

#[test]
fn a_blocked_launch_is_refused_if_its_parameters_break_what_the_shader_assumes() {
    let step = PROBLEM.step(&Limits::gpu(DeviceKind::Discrete, u64::MAX).with(GpuKernel::Blocked, true));
    let passes = |change: fn(&mut SweepParams)| {
        let mut launch: Launch = step.launches(1024).into_iter().find(|launch| launch.entry == Entry::Blocked).unwrap();
        change(bytemuck::from_bytes_mut(&mut bytemuck::bytes_of_mut(&mut launch.params)[..size_of::<SweepParams>()]));
        bounds::check(&launch, &BUFFER_BYTES).is_ok()
    };
    assert!(passes(|_| {}));
    let changes: [fn(&mut SweepParams); 11] = [
        |params| params.origin[0] += 1,
        |params| params.extent[1] += 1,
        |params| params.extent[0] = 0,
        |params| params.pitch += 1,
        |params| params.slot = params.ring_slices + 1,
        |params| params.copy_start = params.copy_start.max(params.other_copy_start) + 1,
        |params| params.other_copy_start = u32::MAX,
        |params| params.kept_to[2] += 1,
        |params| params.kept_from[2] = params.kept_to[2],
        |params| params.march = u32::MAX,
        |params| params.group_log2[0] = 9,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert!(!passes(change), "change {index}");
    }
}
