//! Chooses a GPU's kernel, and between an integrated GPU and the CPU, by timing them.
//!
//! A blocked kernel is chosen only after it has been seen to give the plain kernel's bits with this
//! driver. So the choice never shows in a result, and small jobs can keep to the plain kernel.

mod cache;
#[cfg(test)]
mod tests;
mod trial;

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
    time::Duration,
};

pub(crate) use trial::{Exercise, Trial};

use self::cache::Cache;
use super::{Method, Norm, builder::Settings, plan::Task};
use crate::{
    Device, DeviceKind,
    backend::IN_BROWSER,
    error::{Result, ensure, lock},
    kernel::Scheme,
};

/// A job is large from this many voxels in each image, and this many voxel-iterations in all.
const LARGE: [f64; 2] = [(1 << 20) as f64, (1 << 28) as f64];
/// Slices that leave a blocked kernel's workgroups emptier than this go to the plain kernel.
const LEAST_EFFICIENCY: f64 = 0.35;
/// A multiple of every shape's stages, so that none of them has idle ones.
const ITERATIONS: usize = 12;
const TIME_FOR_EACH: Duration = Duration::from_millis(50);

/// The kernels that a device has, for volumes or else for images. The first is the baseline.
pub(crate) fn kernels(device: &Device, has_y: bool) -> Vec<Scheme> {
    let largest = device.backend().limits().blocking.largest;
    let mut schemes: Vec<_> = Scheme::ALL.into_iter().filter(|&scheme| scheme <= largest).collect();
    schemes.dedup_by_key(|scheme| scheme.block(has_y));
    schemes
}

fn is_cpu(device: &Device) -> bool {
    device.info().backend() == "cpu"
}

pub(crate) fn kernel_name(device: &Device, scheme: Scheme) -> &'static str {
    if is_cpu(device) { "wavefront" } else { scheme.name() }
}

/// What has been found out about a device, for as long as it is open.
#[derive(Default)]
struct Findings {
    /// For images, and for volumes.
    fastest: [Option<Scheme>; 2],
    agrees: HashMap<(Scheme, Exercise), bool>,
}

/// The settings that have a say in the choice of a kernel.
pub(super) struct Preference {
    pinned: Option<Scheme>,
    /// As set, so that the choice holds for every attempt of a run and for what is left of it.
    iterations: usize,
    method: Method,
    anisotropic: bool,
    keep_nan: bool,
}

impl Preference {
    pub fn new(settings: &Settings, devices: &[Device]) -> Result<Self> {
        let &Settings { kernel: pinned, iterations, method, norm, keep_nan, .. } = settings;
        for device in devices.iter().filter(|device| !is_cpu(device)) {
            let (wanted, largest) = (pinned.unwrap_or_default(), device.backend().limits().blocking.largest);
            ensure!(
                wanted <= largest,
                InvalidArgument,
                "the workgroups of {} are too small for the {wanted} kernel; use {largest} or auto (--kernel)",
                device.info().id()
            );
        }
        let method = if method.extrapolates() { Method::default() } else { method };
        Ok(Self { pinned, iterations, method, anisotropic: norm == Norm::Anisotropic, keep_nan })
    }

    /// Timing takes at most `room_bytes`. Where it cannot, nothing is settled, and the job gets the
    /// plain kernel. With `None` no trial is run, and the answer is the likeliest.
    pub fn choose(&self, device: &Device, task: &Task, room_bytes: Option<u64>) -> Scheme {
        let &Self { pinned, iterations, method, anisotropic, keep_nan } = self;
        let voxels: f64 = task.size.iter().map(|&side| side as f64).product();
        let large = voxels >= LARGE[0] && voxels * task.images as f64 * iterations as f64 >= LARGE[1];
        // Trials block, which a browser cannot.
        if is_cpu(device) || (pinned.is_none() && (!large || IN_BROWSER)) {
            return Scheme::Plain;
        }
        let job = Exercise {
            size: task.size,
            iterations,
            method,
            anisotropic,
            masked: keep_nan && task.input.family() == 'f',
        };
        pinned.unwrap_or_else(|| Tuner::new(device, room_bytes).choose(&job))
    }

    /// Names the kernel whose bits a device gives.
    #[cfg(feature = "cli")]
    pub fn arithmetic(&self, device: &Device) -> &'static str {
        kernel_name(device, self.pinned.unwrap_or_default())
    }
}

struct Tuner<'a> {
    device: &'a Device,
    cache: Cache,
    room_bytes: Option<u64>,
    /// Of the volume that is timed. An image has as many voxels.
    size: [usize; 3],
}

/// Names the hardware and the driver.
fn identity(device: &Device) -> String {
    let info = device.info();
    let limits: Vec<_> = info.limits().map(|(name, value)| format!("{name}={value}")).collect();
    format!("{} on {}\ndriver {}\n{}", info.backend(), info.name(), info.driver(), limits.join(" "))
}

impl<'a> Tuner<'a> {
    fn new(device: &'a Device, room_bytes: Option<u64>) -> Self {
        // Large enough to fill such a device and overflow its caches.
        let size = match device.info().kind() {
            DeviceKind::Discrete => [64, 440, 440],
            DeviceKind::Integrated | DeviceKind::Cpu => [32, 240, 240],
            DeviceKind::Software => [24, 78, 78],
        };
        Self { device, cache: Cache::of_user(), room_bytes, size }
    }

    fn choose(&self, job: &Exercise) -> Scheme {
        let [_, rows, columns] = job.size;
        let has_y = rows > 1;
        let suits = |scheme: &Scheme| {
            let block = scheme.block(has_y);
            block.is_some_and(|block| {
                job.iterations > block.stages && block.efficiency([rows, columns]) >= LEAST_EFFICIENCY
            })
        };
        if !kernels(self.device, has_y).iter().any(suits) {
            return Scheme::Plain;
        }
        // Held throughout, so that threads do not time each other.
        let findings = self.device.attachment(Mutex::<Findings>::default);
        let Findings { fastest, agrees } = &mut *lock(&findings);
        let fastest = &mut fastest[usize::from(has_y)];
        *fastest = fastest.or_else(|| self.fastest(has_y));
        let Some(scheme) = fastest.filter(suits) else { return Scheme::Plain };

        // Several tiles and marches, in the very pipeline that the job will use. It takes under
        // 2 MiB, outside the budgets, so that they have no say.
        let size = if has_y { [18, 50, 36] } else { [40, 1, 300] };
        let check = Exercise { size, iterations: 10, ..*job };
        if self.room_bytes.is_some() {
            agrees.entry((scheme, check)).or_insert_with(|| self.agrees(scheme, &check));
        }
        if agrees.get(&(scheme, check)) == Some(&false) { Scheme::Plain } else { scheme }
    }

    fn attempt<T>(&self, scheme: Scheme, exercise: &Exercise, run: impl FnOnce(Trial<'_>) -> Result<T>) -> Option<T> {
        let outcome = Trial::new(self.device, scheme, exercise).and_then(run);
        outcome.inspect_err(|error| log::debug!("cannot try the {scheme} kernel: {error}")).ok()
    }

    fn agrees(&self, scheme: Scheme, check: &Exercise) -> bool {
        let [own, plain] = [scheme, Scheme::Plain].map(|scheme| self.attempt(scheme, check, |trial| trial.outcome()));
        let same = own.is_some() && own == plain;
        if !same {
            let id = self.device.info().id();
            log::info!("on {id} the {scheme} kernel did not give the plain one's bits, so it is not used (--kernel)");
        }
        same
    }

    /// Each kernel's voxel-iterations a second, or `None` unless all could be timed.
    fn rates(&self, has_y: bool) -> Option<Vec<f64>> {
        let [slices, rows, columns] = self.size;
        let size = if has_y { self.size } else { [slices * rows / 8, 1, 8 * columns] };
        let exercise = Exercise { size, iterations: ITERATIONS, ..Exercise::default() };
        let time = |scheme| {
            let rate = self.attempt(scheme, &exercise, |trial| trial.rate(TIME_FOR_EACH))?;
            let (id, name) = (self.device.info().id(), kernel_name(self.device, scheme));
            log::debug!("{id}, {name} kernel: {rate:.3e} voxel-iterations a second");
            Some(rate)
        };
        let (schemes, room_bytes) = (kernels(self.device, has_y), self.room_bytes?);
        let fits = schemes.iter().all(|&scheme| exercise.bytes(self.device, scheme) <= room_bytes);
        fits.then(|| schemes.into_iter().map(time).collect())?
    }

    fn fastest(&self, has_y: bool) -> Option<Scheme> {
        let schemes = kernels(self.device, has_y);
        let names: Vec<_> = schemes.iter().map(|scheme| scheme.name()).collect();
        let question =
            format!("{}\nthe fastest kernel for {}", identity(self.device), ["images", "volumes"][usize::from(has_y)]);
        self.decide(&question, &names, || self.rates(has_y)).map(|index| schemes[index])
    }

    fn decide(&self, question: &str, names: &[&str], rates: impl FnOnce() -> Option<Vec<f64>>) -> Option<usize> {
        self.cache.recall(question, names).or_else(|| {
            let best = rates()?.into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?.0;
            Some(self.cache.settle(question, names, best))
        })
    }

    fn loses_to(&self, cpu: &Device) -> bool {
        let question = format!("{}\n{}\nthe faster device", identity(self.device), identity(cpu));
        let best = |device| Tuner { device, cache: Cache(None), ..*self }.rates(true)?.into_iter().reduce(f64::max);
        self.decide(&question, &["gpu", "cpu"], || Some(vec![best(self.device)?, best(cpu)?])) == Some(1)
    }
}

/// The CPU, if it is faster than this integrated GPU that nobody asked for by name. The two differ
/// in their last bits, so neither the job's size nor its budgets have a say.
pub(super) fn faster_than(device: &Device) -> Option<Device> {
    struct Verdict(OnceLock<Option<Device>>);
    let decide = || {
        device
            .rival()
            .filter(|cpu| Tuner::new(device, Some(u64::MAX)).loses_to(cpu))
            .inspect(|_| log::info!("denoising on the CPU, which is faster than {} (--device)", device.info().name()))
    };
    device.attachment(|| Verdict(OnceLock::new())).0.get_or_init(decide).clone()
}
