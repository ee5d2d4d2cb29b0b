use std::{
    collections::HashSet,
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use super::{cache::Cache, tuner::Tuner, *};
use crate::{
    Denoiser, Device, DeviceArray, DeviceKind,
    backend::probe::Probe,
    denoise::method::Method,
    error::{ErrorKind, err, lock},
    kernel::{Entry, Flags, GpuKernel, Step},
    support::{noise, on},
};

const ANSWERS: [&str; 3] = ["a", "b", "c"];
const JOB: TrialProblem =
    TrialProblem { size: [500; 3], iterations: 50, method: Method::Accelerated, options: Flags::NONE };

fn only_file(folder: &Path) -> std::path::PathBuf {
    let [file] = &fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>()[..] else {
        panic!("{folder:?} should hold one file");
    };
    file.clone()
}

#[test]
fn the_first_answer_stands_whoever_else_is_writing() {
    let folder = tempfile::tempdir().unwrap();
    let cache = &Cache(Some(folder.path().join("new")));
    let settled = std::thread::scope(|scope| {
        [0, 1, 2, 0, 1, 2].map(|own| scope.spawn(move || cache.settle("q", &ANSWERS, own))).map(|t| t.join().unwrap())
    });
    assert!(settled.iter().all(|&answer| Some(answer) == cache.recall("q", &ANSWERS)));
    assert_eq!(cache.recall("another", &ANSWERS), None);
    only_file(&folder.path().join("new"));
}

#[test]
fn a_damaged_cache_is_mended_and_an_unwritable_one_is_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache(Some(folder.path().into()));
    cache.settle("q", &ANSWERS, 1);
    let file = only_file(folder.path());
    let whole = fs::read(&file).unwrap();
    for damaged in (0..whole.len()).map(|length| &whole[..length]).chain([&b"\xff\xfe"[..]]) {
        fs::write(&file, damaged).unwrap();
        assert_eq!(cache.recall("q", &ANSWERS), None);
        assert_eq!((cache.settle("q", &ANSWERS, 2), cache.recall("q", &ANSWERS)), (2, Some(2)));
    }
    for cache in [Cache(Some(file)), Cache(None)] {
        assert_eq!((cache.settle("q", &ANSWERS, 1), cache.recall("q", &ANSWERS)), (1, None));
    }
}

#[test]
fn kernels_are_timed_once_within_the_budget_and_the_winner_is_remembered() {
    on("wgpu", |device| {
        let folder = tempfile::tempdir().unwrap();
        // Each probe is the device as a new process sees it.
        let choose = |job: &TrialProblem, room_bytes| {
            let (probe, cache) = (Probe::new(device), Cache(Some(folder.path().into())));
            let gpu_kernel =
                Tuner { device: &probe.device(), cache, room_bytes: Some(room_bytes), size: [8, 60, 200] }.choose(job);
            assert!(probe.counts().peak_device_bytes <= room_bytes.max(2 << 20));
            (gpu_kernel, probe.counts().peak_device_bytes)
        };
        assert_eq!(choose(&JOB, 1 << 20), (GpuKernel::Plain, 0));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0, "a small budget must settle nothing");

        let (winner, timing_bytes) = choose(&JOB, 8 << 20);
        let (file, last_line) = (only_file(folder.path()), format!("\n{winner}\n"));
        let text = fs::read_to_string(&file).unwrap();
        assert!(text.ends_with(&last_line) && text.contains(device.info().driver()), "{text}");

        fs::write(&file, text.replace(&last_line, "\nblocked\n")).unwrap();
        let (remembered, checking_bytes) = choose(&JOB, 1);
        assert!(remembered == GpuKernel::Blocked && (1..timing_bytes / 2).contains(&checking_bytes));
        assert_eq!(choose(&TrialProblem { size: [1 << 20, 2, 2], ..JOB }, 8 << 20), (GpuKernel::Plain, 0));
    });
}

/// What is wrong with the `blocked-large` kernel of a [`Driver`].
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    DoesNotCompile,
    Disagrees,
    NoMemoryToTime,
    NoMemoryToCompare,
}

/// A device as a new process sees it. The more phases a kernel has, the faster it is timed.
struct Driver {
    device: Device,
    fault: Arc<Mutex<Fault>>,
    timed: Arc<Mutex<HashSet<GpuKernel>>>,
    compared: Arc<Mutex<HashSet<GpuKernel>>>,
}

impl Driver {
    fn new(device: &Device, fault: Fault) -> Self {
        let (fault, timed, compared) = (Arc::new(Mutex::new(fault)), Arc::default(), Arc::default());
        let driver = Self { device: device.clone(), fault, timed, compared };
        let (fault, timed, compared) = (driver.fault.clone(), driver.timed.clone(), driver.compared.clone());
        let mut probe = Probe::new(device);
        probe.on_step = Some(Arc::new(move |step: &mut Step| {
            let (gpu_kernel, is_timing) = (step.layout.blocking.gpu_kernel, step.iterations.len() == tuner::ITERATIONS);
            match (if gpu_kernel == GpuKernel::BlockedLarge { *lock(&fault) } else { Fault::None }, is_timing) {
                (Fault::DoesNotCompile, _) => return Err(err!(DeviceUnavailable, "injected: it does not compile")),
                (Fault::NoMemoryToTime, true) | (Fault::NoMemoryToCompare, false) => {
                    return Err(err!(OutOfMemory, "injected: out of memory"));
                }
                (Fault::Disagrees, _) => step.constants.pointwise.weight *= 1.001,
                _ => {}
            }
            lock(if is_timing { &timed } else { &compared }).insert(gpu_kernel);
            if is_timing && step.levels.start > 0 {
                step.levels = 0..0;
                std::thread::sleep(Duration::from_millis([200, 100, 0][gpu_kernel as usize]));
            }
            Ok(())
        }));
        Self { device: probe.device(), ..driver }
    }

    /// The kernel for a job, and how many were timed for it.
    fn choose(&self, folder: &Path) -> (GpuKernel, usize) {
        let cache = Cache(Some(folder.into()));
        let gpu_kernel =
            Tuner { device: &self.device, cache, room_bytes: Some(u64::MAX), size: [4, 8, 8] }.choose(&JOB);
        (gpu_kernel, lock(&self.timed).drain().count())
    }
}

#[test]
fn the_next_best_kernel_stands_in_for_a_faulty_one_and_is_remembered() {
    on("wgpu", |device| {
        for (fault, timed) in [(Fault::DoesNotCompile, 2), (Fault::Disagrees, 3)] {
            let (folder, driver) = (tempfile::tempdir().unwrap(), Driver::new(device, fault));
            assert_eq!(driver.choose(folder.path()), (GpuKernel::Blocked, timed), "{fault:?}");
            assert_eq!(driver.choose(folder.path()), (GpuKernel::Blocked, 0), "{fault:?}");

            let next_process = Driver::new(device, fault);
            assert_eq!(next_process.choose(folder.path()), (GpuKernel::Blocked, 0), "{fault:?}");
            assert_eq!(*lock(&next_process.compared), [GpuKernel::Plain, GpuKernel::Blocked].into());
        }
    });
}

#[test]
fn a_winner_on_file_that_proves_faulty_stays_on_file_and_the_rest_are_timed_once() {
    on("wgpu", |device| {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(Driver::new(device, Fault::None).choose(folder.path()), (GpuKernel::BlockedLarge, 3));
        let file = only_file(folder.path());
        let text = fs::read_to_string(&file).unwrap();
        assert!(text.starts_with("stillvox tuning, format 1\n"), "{text}");
        assert!(text.ends_with("\nthe fastest kernel for volumes\nblocked-large\n"), "{text}");

        for timed in [2, 0] {
            assert_eq!(Driver::new(device, Fault::DoesNotCompile).choose(folder.path()), (GpuKernel::Blocked, timed));
        }
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    });
}

#[test]
fn a_passing_lack_of_memory_is_not_held_against_a_kernel() {
    on("wgpu", |device| {
        let (folder, driver) = (tempfile::tempdir().unwrap(), Driver::new(device, Fault::NoMemoryToTime));
        assert_eq!(driver.choose(folder.path()), (GpuKernel::Blocked, 2));
        assert_eq!(driver.choose(folder.path()), (GpuKernel::Blocked, 0));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

        *lock(&driver.fault) = Fault::NoMemoryToCompare;
        assert_eq!(driver.choose(folder.path()), (GpuKernel::Plain, 1));
        *lock(&driver.fault) = Fault::None;
        assert_eq!(driver.choose(folder.path()), (GpuKernel::BlockedLarge, 0));
        only_file(folder.path());
    });
}

#[test]
fn the_comparison_runs_every_blocked_pipeline_that_the_job_will() {
    let limits = crate::backend::Limits::gpu(DeviceKind::Discrete, u64::MAX);
    let sizes = [[500; 3], [1 << 16, 6, 8], [1 << 16, 7, 13], [1 << 16, 3, 43], [900, 1, 2000], [1 << 16, 1, 30]];
    for (size, gpu_kernel) in
        sizes.into_iter().flat_map(|size| [(size, GpuKernel::Blocked), (size, GpuKernel::BlockedLarge)])
    {
        let pipelines = |problem: &TrialProblem| -> HashSet<_> {
            let launches = problem.step(&limits.with(gpu_kernel, size[1] > 1)).launches(u16::MAX.into());
            let blocked = launches.into_iter().filter(|launch| launch.entry == Entry::Blocked);
            blocked.map(|launch| (launch.variant, launch.invocations)).collect()
        };
        let ramp = TrialProblem { method: Method::Ramp, ..JOB };
        for job in [JOB, ramp, TrialProblem { options: Flags::ANISOTROPIC.with(Flags::MASKED, true), ..ramp }] {
            let job = TrialProblem { size, ..job };
            assert_eq!(pipelines(&job).len(), 2, "one opens the pass, and one goes on with it");
            assert_eq!(pipelines(&agreement::check_for(&job)), pipelines(&job), "{gpu_kernel}, {job:?}");
        }
    }
}

#[test]
fn the_model_counts_what_each_kernel_reads_and_writes() {
    on("wgpu", |device| {
        // One workgroup and no halo: an opening launch that reads one field and writes four, a
        // launch that reads five and writes four, and a plain primal step that reads five and writes two.
        let problem = TrialProblem { size: [5, 6, 7], iterations: 4, ..JOB };
        let bytes = |device, gpu_kernel| Trial::new(device, gpu_kernel, &problem).unwrap().modelled_bytes();
        assert_eq!(
            [GpuKernel::Plain, GpuKernel::Blocked].map(|gpu_kernel| bytes(device, gpu_kernel)),
            [Some(56.0), Some(84.0 / 4.0)]
        );
        assert_eq!(bytes(&Device::open("cpu").unwrap(), GpuKernel::Plain), None);
    });
}

#[test]
fn a_slow_integrated_gpu_gives_way_to_the_cpu_unless_it_was_named_or_holds_the_data() {
    on("wgpu", |device| {
        // A name of its own keeps the made-up timing apart in the cache.
        let mut info = device.info().clone();
        (info.kind, info.name) = (DeviceKind::Integrated, "a slow GPU".into());
        let mut probe = Probe::new(device);
        probe.limits.blocking.largest = GpuKernel::Plain;
        let [named, automatic] = [(); 2].map(|()| Device::new(Box::new(probe.clone()), info.clone()));
        automatic.mark_automatic(1);

        let cpu = automatic.competing_cpu().unwrap();
        probe.fence_delay = Duration::from_millis(60);
        let slow = Device::new(Box::new(probe), info);
        for cache in [Cache(None), Cache::of_user()] {
            assert!(Tuner { device: &slow, cache, room_bytes: Some(u64::MAX), size: [6, 16, 16] }.loses_to(&cpu));
        }

        let (input, settings) = (noise(&[5, 6], 1), Denoiser::builder().weight(0.1).kernel("auto"));
        let ran_on = |device: &Device| crate::support::run(&settings, device, &input).1.devices;
        assert_eq!([ran_on(&automatic), ran_on(&named)], [["cpu"], [device.info().id()]]);
        let [noisy, mut clean] = [(); 2].map(|()| DeviceArray::upload(&automatic, input.view()).unwrap());
        let report = settings.build(&automatic).unwrap().run(&mut &noisy, &mut clean).unwrap();
        assert_eq!(report.devices, [device.info().id()]);
    });
}

#[test]
fn a_pinned_kernel_must_exist_and_leaves_the_cpu_alone() {
    let (cpu, settings) = (Device::open("cpu").unwrap(), Denoiser::builder().weight(0.1));
    assert_eq!(settings.clone().kernel("fused").build(&cpu).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(crate::support::run(&settings.kernel(" Blocked"), &cpu, &noise(&[5, 6], 1)).1.kernels, ["wavefront"]);
}
