//! The host's side of a sweep: pieces, blocks, slabs and the threads that move them.

use std::{ops::Range, thread, time::Duration};

use ndarray::{ArrayD, ArrayViewD, Axis};

use crate::{
    DType, Denoiser, DenoiserBuilder, Device, Element, ErrorKind, Method, Report, Result, Samples, Sink, Source,
    backend::probe::Probe,
    error::err,
    support::{assert_same_bits, noise, on_every_backend, run},
    volume::{RawVolume, whole},
};

on_every_backend!(pieces_of_any_size_give_the_same_result, a_failure_among_pieces_gives_an_error_and_leaks_nothing);

/// A volume behind the public traits alone, so that it offers no blocks. It calls `before` on each access.
struct Slabs<V>(V, fn(&[Range<usize>]) -> Result<()>);

fn slabs<V>(volume: V) -> Slabs<V> {
    Slabs(volume, |_| Ok(()))
}

impl<V: Source> Source for Slabs<V> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> Result<()> {
        self.1(region).and_then(|()| self.0.read(region, out))
    }
}

impl<V: Sink> Sink for Slabs<V> {
    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn dtype(&self) -> DType {
        self.0.dtype()
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> Result<()> {
        self.1(region).and_then(|()| self.0.write(region, samples))
    }
}

#[derive(Clone, Copy, Debug)]
enum Endpoints {
    Arrays,
    /// Arrays whose first axis is their fastest.
    Strided,
    Files,
    Slabs,
}

/// The bytes of the second of two results, which differ after a warm start, and its report.
fn run_between<T: Element>(
    ends: Endpoints,
    settings: &DenoiserBuilder,
    device: &Device,
    input: &ArrayD<T>,
) -> (Vec<u8>, Report) {
    let (mut denoiser, mut output) = (settings.build(device).unwrap(), input.clone());
    let mut twice = |source: &mut dyn Source, sink: &mut dyn Sink| {
        denoiser.run(source, sink).and_then(|_| denoiser.run(source, sink)).unwrap()
    };
    let report = match ends {
        Endpoints::Arrays => twice(&mut input.view(), &mut output.view_mut()),
        Endpoints::Slabs => twice(&mut slabs(input.view()), &mut slabs(output.view_mut())),
        Endpoints::Strided => {
            let source = input.t().as_standard_layout().into_owned().reversed_axes();
            output = source.clone();
            twice(&mut source.view(), &mut output.view_mut())
        }
        Endpoints::Files => {
            let [mut source, mut sink] =
                [(); 2].map(|()| RawVolume::scratch(&std::env::temp_dir(), input.shape(), T::DTYPE).unwrap());
            let (all, mut samples) = (whole(input.shape()), Samples::new(T::DTYPE, input.len()).unwrap());
            source.write_bytes(&all, bytemuck::cast_slice(input.as_slice().unwrap())).unwrap();
            let report = twice(&mut source, &mut sink);
            sink.read(&all, &mut samples).and_then(|()| output.view_mut().write(&all, &samples)).unwrap();
            report
        }
    };
    (bytemuck::cast_slice(output.as_standard_layout().as_slice().unwrap()).into(), report)
}

fn assert_same_result<T: Element>(
    ends: Endpoints,
    settings: &DenoiserBuilder,
    devices: [&Device; 2],
    input: &ArrayD<T>,
) -> Report {
    let (expected, whole) = run_between(Endpoints::Slabs, &settings.clone().device_memory(1 << 30), devices[0], input);
    let (found, report) = run_between(ends, settings, devices[1], input);
    assert!(found == expected, "{ends:?} of {}: {:?}", T::DTYPE, report.plan);
    for (found, expected) in [(report.rms_error_bound, whole.rms_error_bound), (report.rms_change, whole.rms_change)] {
        assert!((found / expected - 1.0).abs() < 1e-4, "{found} and {expected}");
    }
    report
}

/// A device that takes each step in pieces.
pub(super) fn piecewise(device: &Device, piece_bytes: u64, mailboxes: usize) -> Probe {
    let mut probe = Probe::new(device);
    let limits = &mut probe.limits;
    (limits.piece_bytes, limits.mailboxes, limits.queue.steps) = (piece_bytes, mailboxes, mailboxes);
    (limits.slab_voxels, limits.slab_slices, limits.slices_per_phase, limits.level_block) = (1, 14, 0, 1);
    probe
}

fn pieces_of_any_size_give_the_same_result(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(8);
    let (mut in_pieces, mut tiled, mut in_passes) = (0, 0, 0);
    for case in 0..36 {
        let (is_tiled, has_passes) = ((12..24).contains(&case), case >= 24);
        let [rows, columns] = if is_tiled { [22..30, 22..40] } else { [1..24, 3..40] };
        let shape = [rng.usize(20..50), rng.usize(rows), rng.usize(columns)];
        let mut probe = piecewise(device, 4 << rng.u32(4..12), rng.usize(1..3));
        probe.limits.submission_work = 1 << rng.u32(10..18);
        let mut settings = Denoiser::builder().weight(9.0).iterations(rng.usize(2..8)).warm_start(rng.u8(..4) == 0);
        if is_tiled {
            // A blocked kernel, which `STILLVOX_KERNEL` may pin, keeps two sides of a field in one buffer.
            let plan = settings.build(&probe.device()).unwrap().plan(&shape, DType::F32, DType::F32).unwrap();
            let [one_side, all_sides, ..] = plan.device_plans[0].field_bytes();
            (settings, probe.limits.max_buffer_bytes) = (settings.iterations(2), 14_000 * all_sides / one_side);
        } else if has_passes {
            let method = [Method::Accelerated, Method::Ramp][rng.usize(..2)];
            let bytes =
                settings.build(&probe.device()).unwrap().plan(&shape, DType::F32, DType::F32).unwrap().device_bytes();
            settings = settings.method(method).iterations(24).device_memory(bytes);
        }
        let (input, devices) = (100.0 * noise(&shape, case), [device, &probe.device()]);
        let ends = [Endpoints::Arrays, Endpoints::Strided, Endpoints::Files, Endpoints::Slabs][case as usize % 4];
        let Report { plan, .. } = match case % 3 {
            0 => assert_same_result(ends, &settings, devices, &input.mapv(|value| value as u8)),
            1 => assert_same_result(ends, &settings, devices, &input.mapv(|value| value as i16)),
            _ => {
                let with_holes = input.mapv(|value| if value > 90.0 { f64::NAN } else { value.into() });
                assert_same_result(ends, &settings.keep_nan(true), devices, &with_holes)
            }
        };
        let (device_plan, counts) = (plan.device_plans[0], probe.counts());
        assert_eq!(counts.peak_upload_bytes + counts.peak_download_bytes, device_plan.pinned_bytes());
        in_pieces += usize::from(device_plan.upload_slots().bytes < device_plan.inbox_bytes());
        (tiled, in_passes) = (tiled + usize::from(plan.tiles() > 1), in_passes + usize::from(plan.passes() > 1));
    }
    assert!(in_pieces > 18 && tiled > 0 && in_passes > 0, "{in_pieces} {tiled} {in_passes}");
}

fn a_failure_among_pieces_gives_an_error_and_leaks_nothing(device: &Device) {
    let (settings, input) = (Denoiser::builder().weight(0.1).iterations(3), noise(&[20, 30], 1));
    let (healthy, expected) = (piecewise(device, 500, 2), run(&settings, device, &input).0);
    run(&settings, &healthy.device(), &input);
    for call in healthy.counts().allocations..healthy.counts().calls {
        let mut probe = piecewise(device, 500, 2);
        probe.failing_call = Some(call);
        let outcome = crate::support::try_run(&settings, &[probe.device()], input.view());
        assert!(outcome.unwrap_err().kind() == ErrorKind::DeviceLost && probe.live_bytes() == 0, "call {call}");

        let mut probe = piecewise(device, 500, 2);
        probe.failing_call = Some(call);
        let devices = [probe.device(), piecewise(device, 500, 2).device()];
        assert_same_bits(&crate::support::try_run(&settings, &devices, input.view()).unwrap().0, &expected);
    }
}

/// Large enough for every thread to start.
fn large() -> ArrayD<f32> {
    noise(&[40, 300, 310], 1)
}

#[test]
fn threads_share_the_copies_without_changing_them() {
    let (settings, input) = (Denoiser::builder().weight(0.1).iterations(2).warm_start(true), large());
    let [one, five] = [1, 5].map(|threads| Device::options().name("cpu").threads(threads).open().unwrap());
    for ends in [Endpoints::Arrays, Endpoints::Strided, Endpoints::Files, Endpoints::Slabs] {
        for device in [&five, &piecewise(&five, 12 << 20, 2).device()] {
            assert_same_result(ends, &settings, [&one, device], &input);
        }
    }
}

#[test]
fn an_unusable_sample_is_found_whichever_thread_copies_it() {
    let device = Device::options().name("cpu").threads(4).open().unwrap();
    for at in [[0, 0, 0], [13, 7, 301], [39, 299, 309]] {
        let mut input = large();
        input[&at[..]] = f32::INFINITY;
        let error =
            crate::support::try_run(&Denoiser::builder().weight(0.1), std::slice::from_ref(&device), input.view())
                .unwrap_err();
        assert!(error.to_string().contains(&format!("index {at:?}")), "{error}");
    }
}

#[test]
fn the_report_names_the_stage_that_limited_the_run() {
    let (cpu, input) = (Device::open("cpu").unwrap(), noise(&[60, 8, 8], 1));
    let wait = |_: &[Range<usize>]| {
        thread::sleep(Duration::from_millis(100));
        Ok(())
    };
    for stage in ["read", "device", "write"] {
        let (mut probe, mut output) = (piecewise(&cpu, u64::MAX, 1), input.clone());
        let (mut source, mut sink) = (slabs(input.view()), slabs(output.view_mut()));
        match stage {
            "read" => source.1 = wait,
            "write" => sink.1 = wait,
            _ => probe.fence_delay = Duration::from_millis(100),
        }
        let mut denoiser = Denoiser::builder().weight(0.1).iterations(2).build(&probe.device()).unwrap();
        let report = denoiser.run(&mut source, &mut sink).unwrap();
        assert_eq!(report.stage_seconds.slowest(), Some(stage), "{report:?}");
    }
    assert_eq!(run(&Denoiser::builder().weight(0.0), &cpu, &input).1.stage_seconds.slowest(), None);
}

/// A sink that lies on a GPU fails as a lost device does, and no other device can make up for that.
#[test]
fn a_sink_that_is_lost_with_the_last_slab_fails_the_run() {
    let (cpu, input) = (Device::open("cpu").unwrap(), noise(&[2, 20, 20], 1));
    let mut output = input.clone();
    let mut sink =
        Slabs(output.view_mut(), |region| if region[0].start == 1 { Err(err!(DeviceLost, "lost")) } else { Ok(()) });
    let mut denoiser = Denoiser::builder().weight(0.1).axes("CYX").build_on(&[cpu.clone(), cpu]).unwrap();
    assert_eq!(denoiser.run(&mut input.view(), &mut sink).unwrap_err().kind(), ErrorKind::DeviceLost);
}

/// Short rows are packed, and long ones padded. A narrow region has short rows, halo included.
#[test]
fn packed_rows_give_the_bits_of_padded_ones() {
    let cpu = Device::open("cpu").unwrap();
    for (shape, method) in [
        (&[40, 9, 30][..], Method::Accelerated),
        (&[40, 9, 30], Method::Ramp),
        (&[70, 30], Method::Tigre),
        (&[5, 2100, 30], Method::Accelerated),
    ] {
        let (input, last) = (noise(shape, 1), shape.len() - 1);
        let settings = Denoiser::builder().weight(0.1).iterations(4).method(method);
        let (padded, report) = run(&settings, &cpu, &input);
        assert!(report.plan.device_plans[0].layout.pitch > 30);
        for columns in [0..1, 0..9, 12..15, 24..30] {
            let mut region = whole(shape);
            region[last] = columns.clone();
            let expected: ArrayViewD<'_, f32> = padded.slice_axis(Axis(last), columns.into());
            let mut packed = expected.to_owned();
            let report = settings
                .clone()
                .region(&region)
                .build(&cpu)
                .unwrap()
                .run(&mut input.view(), &mut packed.view_mut())
                .unwrap();
            assert!(report.plan.device_plans[0].layout.pitch < 16);
            assert_same_bits(&packed, &expected.to_owned());
        }
    }
}

#[test]
fn strips_give_the_bits_of_a_wavefront() {
    let [one, three] = [1, 3].map(|threads| Device::options().name("cpu").threads(threads).open().unwrap());
    let input = noise(&[70, 90, 110], 1);
    for (iterations, method) in [(1, Method::Accelerated), (2, Method::Accelerated), (2, Method::Ramp)] {
        let settings =
            Denoiser::builder().weight(0.1).iterations(iterations).method(method).min(0.2).warm_start(iterations == 1);
        // Steps of four slices leave no room for the strips' rings.
        let mut shallow = Probe::new(&one);
        (shallow.limits.slab_voxels, shallow.limits.slab_slices) = (1, 4);
        let mut deep = Probe::new(&three);
        (deep.limits.slab_voxels, deep.limits.submission_work, deep.limits.level_block) = (1, 1, 1);
        assert_same_result(Endpoints::Arrays, &settings, [&shallow.device(), &deep.device()], &input);

        // A region has a halo on every side, as a tile does.
        let settings = settings.warm_start(false).region(&[5..65, 7..80, 9..100]);
        let [wavefront, strips] = [shallow, deep].map(|probe| {
            let mut denoiser = settings.build(&probe.device()).unwrap();
            let mut output = ArrayD::<f32>::zeros(vec![60, 73, 91]);
            denoiser.run(&mut input.view(), &mut output.view_mut()).unwrap();
            output
        });
        assert_same_bits(&strips, &wavefront);
    }
}
