//! What the unit tests and the suite share: devices, test data and comparisons.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::PathBuf,
    sync::{Mutex, Once},
};

use ndarray::{ArrayD, ArrayViewD};
use stillvox::{
    DenoiserBuilder, Device, DeviceKind, Element, Report,
    interop::{device_from_wgpu, wgpu_device},
};

/// Makes a test of each function for each backend that this system can have.
macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {
        $crate::support::on_every_backend!(@ cpu, all(), $($test)+);
        $crate::support::on_every_backend!(but the cpu: $($test),+);
    };
    (but the cpu: $($test:ident),+ $(,)?) => {
        $crate::support::on_every_backend!(@ vulkan, not(target_vendor = "apple"), $($test)+);
        $crate::support::on_every_backend!(@ gl, target_os = "linux", $($test)+);
        $crate::support::on_every_backend!(@ cuda, feature = "cuda", $($test)+);
        $crate::support::on_every_backend!(@ metal, target_vendor = "apple", $($test)+);
        $crate::support::on_every_backend!(@ dx12, windows, $($test)+);
    };
    (@ $backend:ident, $condition:meta, $($test:ident)+) => {
        #[cfg($condition)]
        mod $backend {
            $(#[test]
            fn $test() {
                $crate::support::on(stringify!($backend), super::$test);
            })+
        }
    };
}
pub(crate) use on_every_backend;

/// Says so past the harness's capture, once for each reason, or for each test under
/// `STILLVOX_TEST_LIST_SKIPS`. Under `STILLVOX_TEST_STRICT` it is a failure.
pub fn skip(reason: impl std::fmt::Display) {
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    assert!(std::env::var_os("STILLVOX_TEST_STRICT").is_none(), "cannot skip: {reason}");
    let lists_all = std::env::var_os("STILLVOX_TEST_LIST_SKIPS").is_some();
    if lists_all || REPORTED.lock().unwrap().insert(reason.to_string()) {
        let (test, others) = (std::thread::current(), if lists_all { "" } else { " (and any others for this reason)" });
        let _ = writeln!(std::io::stderr(), "SKIPPED {}{others}: {reason}", test.name().unwrap_or("a test"));
    }
}

static DRIVER_ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps what Vulkan's validation layers and GL's debug output find.
struct Listener;

impl log::Log for Listener {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let message = record.args().to_string();
        // Debug builds mark their SPIR-V as made from WGSL, a language that old layers have not heard of.
        // Nor have they heard of all the properties that a new driver can be asked for.
        let layer_too_old = message.contains("Invalid source language operand: 10")
            || (message.contains("VkPhysicalDeviceProperties2-pNext") && message.contains("unknown VkStructureType"));
        if (message.starts_with("VALIDATION") && !layer_too_old) || message.starts_with("GLES: [API/Error]") {
            DRIVER_ERRORS.lock().unwrap().push(message);
        }
    }

    fn flush(&self) {}
}

/// Runs `test` on a device that is opened once, or skips if there is none.
pub fn on(name: &'static str, test: impl FnOnce(&Device)) {
    static LISTEN: Once = Once::new();
    static OPENED: Mutex<BTreeMap<&str, Result<Device, String>>> = Mutex::new(BTreeMap::new());
    LISTEN.call_once(|| {
        log::set_logger(&Listener).unwrap();
        log::set_max_level(log::LevelFilter::Error);
    });
    let opened = OPENED
        .lock()
        .unwrap()
        .entry(name)
        .or_insert_with(|| {
            let device = Device::open(name).map_err(|error| error.to_string())?;
            let limited = std::env::var_os("STILLVOX_TEST_DEFAULT_LIMITS").is_some() && wgpu_device(&device).is_some();
            Ok(if limited { with_default_limits(&device, wgpu::Features::empty()) } else { device })
        })
        .clone();
    match opened {
        Ok(device) => test(&device),
        Err(reason) => skip(reason),
    }
    let errors = std::mem::take(&mut *DRIVER_ERRORS.lock().unwrap());
    assert!(errors.is_empty(), "{errors:#?}");
}

/// The same wgpu adapter as a device of its own, which has only what WebGPU guarantees, and `features`.
pub fn with_default_limits(device: &Device, features: wgpu::Features) -> Device {
    let backends = wgpu::Backends::from_comma_list(device.info().backend());
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    let adapters = pollster::block_on(instance.enumerate_adapters(backends));
    let adapter = adapters.iter().find(|adapter| adapter.get_info().name == device.info().name()).unwrap();
    let descriptor = wgpu::DeviceDescriptor { required_features: features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    device_from_wgpu(&device, &queue).unwrap()
}

/// Large cases run at full size everywhere but on the slowest stand-ins for a GPU.
pub fn is_slow(device: &Device) -> bool {
    let info = device.info();
    let is_lavapipe = info.backend() == "vulkan" && info.name().contains("llvmpipe");
    info.kind() == DeviceKind::Software && !is_lavapipe || info.name().contains("Emulated")
}

/// A file of the test data, or `None` after a skip.
pub fn data(relative: &str) -> Option<PathBuf> {
    let path = std::env::var_os("STILLVOX_TEST_DATA").map(|root| PathBuf::from(root).join(relative));
    if path.is_none() {
        skip("STILLVOX_TEST_DATA is not set");
    }
    path
}

/// Uniform from 0 to 1.
pub fn noise(shape: &[usize], seed: u64) -> ArrayD<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    ArrayD::from_shape_simple_fn(shape, || rng.f32())
}

pub fn try_run<T: Element>(
    settings: &DenoiserBuilder,
    devices: &[Device],
    mut input: ArrayViewD<'_, T>,
) -> stillvox::Result<(ArrayD<T>, Report)> {
    let mut output = ArrayD::from_elem(input.raw_dim(), T::zeroed());
    let report = settings.build_on(devices)?.run(&mut input, &mut output.view_mut())?;
    Ok((output, report))
}

pub fn run<T: Element>(settings: &DenoiserBuilder, device: &Device, input: &ArrayD<T>) -> (ArrayD<T>, Report) {
    try_run(settings, std::slice::from_ref(device), input.view()).unwrap()
}

/// The figure that an error for too small a budget offers.
pub fn offered_budget(error: &stillvox::Error) -> stillvox::Size {
    assert_eq!(error.kind(), stillvox::ErrorKind::BudgetTooSmall, "{error}");
    error.needed_bytes().unwrap().into()
}

#[track_caller]
pub fn assert_same_bits(a: &ArrayD<f32>, b: &ArrayD<f32>) {
    assert_eq!(a.shape(), b.shape());
    let difference = a.indexed_iter().zip(b).find(|((_, a), b)| a.to_bits() != b.to_bits());
    assert!(difference.is_none(), "first difference: {difference:?}");
}

#[track_caller]
pub fn assert_close<A: Copy + Into<f64>, B: Copy + Into<f64>>(a: &ArrayD<A>, b: &ArrayD<B>, tolerance: f64) {
    assert_eq!(a.shape(), b.shape());
    for ((at, &a), &b) in a.indexed_iter().zip(b) {
        assert!((a.into() - b.into()).abs() <= tolerance, "{} and {} differ at {at:?}", a.into(), b.into());
    }
}

pub fn rms_distance<A: Copy + Into<f64>, B: Copy + Into<f64>>(a: &ArrayD<A>, b: &ArrayD<B>) -> f64 {
    (a.iter().zip(b).map(|(&a, &b)| (a.into() - b.into()).powi(2)).sum::<f64>() / a.len() as f64).sqrt()
}

/// Runs the calling test again in a process of its own, whose environment `prepare` sets, and returns
/// what that wrote to stdout and stderr. In that process it runs `test`, and returns `None`.
pub fn in_own_process(prepare: impl FnOnce(&mut std::process::Command), test: impl FnOnce()) -> Option<String> {
    const MARK: &str = "STILLVOX_TEST_IN_OWN_PROCESS";
    if std::env::var_os(MARK).is_some() {
        test();
        return None;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    prepare(command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(MARK, "1"));
    let ran = command.output().unwrap();
    let text = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    assert!(ran.status.success() && text.contains(" 1 passed"), "{text}");
    Some(text)
}
