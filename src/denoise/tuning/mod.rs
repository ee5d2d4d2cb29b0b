//! Chooses a GPU's kernel, and between an integrated GPU and the CPU, by timing them.
//!
//! A blocked kernel is chosen only after it has been seen to give the plain kernel's bits with this
//! driver. So the choice never shows in a result, and small jobs can keep to the plain kernel.
//! A browser makes that comparison too, but times nothing.

mod agreement;
mod cache;
#[cfg(test)]
mod tests;
mod trial;
mod tuner;

use std::sync::OnceLock;

use self::{agreement::Agreement, cache::Cache, tuner::Tuner};
use super::{Method, builder::Settings, plan::Task};
use crate::{
    Device,
    backend::IN_BROWSER,
    error::{Error, ErrorKind, Result, advise, ensure},
    kernel::Scheme,
};

pub(crate) use trial::{Exercise, Trial};

/// A job is large from this many voxels in each image, and this many voxel-iterations in all. A browser
/// has no timing to repay, only compiling and comparing, and a page runs a job again at each change.
const LARGE_VOXELS: f64 = if IN_BROWSER { 1 << 19 } else { 1 << 20 } as f64;
const LARGE_WORK: f64 = if IN_BROWSER { 1 << 24 } else { 1 << 28 } as f64;
/// Slices that leave a blocked kernel's workgroups emptier than this go to the plain kernel.
const LEAST_EFFICIENCY: f64 = 0.35;
/// With no timing to go by, it is the blocked kernel that asks the least of a GPU.
const BROWSER_KERNEL: Scheme = Scheme::Blocked;

/// The kernels that a device has, for volumes or else for images. The first is the baseline.
pub(crate) fn kernels(device: &Device, has_y: bool) -> Vec<Scheme> {
    let largest = device.backend().limits().blocking.largest;
    let mut schemes: Vec<_> = Scheme::ALL.into_iter().filter(|&scheme| scheme <= largest).collect();
    schemes.dedup_by_key(|scheme| scheme.block(has_y));
    schemes
}

/// Whether it iterates with one of the [`Scheme`]s, as every GPU does.
fn runs_gpu_kernels(device: &Device) -> bool {
    device.backend().limits().own_kernel.is_none()
}

pub(crate) fn kernel_name(device: &Device, scheme: Scheme) -> &'static str {
    device.backend().limits().own_kernel.unwrap_or(scheme.name())
}

/// Whether this is a blocked kernel, and one that the job keeps busy.
fn suits(scheme: Scheme, job: &Exercise) -> bool {
    let [_, rows, columns] = job.size;
    let block = scheme.block(rows > 1);
    block.is_some_and(|block| job.iterations > block.stages && block.efficiency([rows, columns]) >= LEAST_EFFICIENCY)
}

/// Whether a trial failed because its kernel does not compile. Any other cause, such as a lack of
/// memory, may pass, and says nothing about the kernel.
fn does_not_compile(error: &Error) -> bool {
    error.kind() == ErrorKind::DeviceUnavailable
}

/// Names the hardware and the driver.
fn identity(device: &Device) -> String {
    let info = device.info();
    let limits: Vec<_> = info.limits().map(|(name, value)| format!("{name}={value}")).collect();
    let compiler = info.compiler.as_ref().map(|compiler| format!(" with {compiler}")).unwrap_or_default();
    format!("{} on {}\ndriver {}{compiler}\n{}", info.backend(), info.name(), info.driver(), limits.join(" "))
}

/// The settings that have a say in the choice of a kernel.
pub(super) struct Preference {
    pinned: Option<Scheme>,
    /// As set, so that the choice holds for every attempt of a run and for what is left of it.
    iterations: usize,
    method: Method,
}

impl Preference {
    pub fn new(settings: &Settings, devices: &[Device]) -> Result<Self> {
        let &Settings { kernel: pinned, iterations, method, .. } = settings;
        for device in devices.iter().filter(|device| runs_gpu_kernels(device)) {
            let (wanted, largest) = (pinned.unwrap_or_default(), device.backend().limits().blocking.largest);
            ensure!(
                wanted <= largest,
                InvalidArgument,
                [kernel],
                "the workgroups of {} are too small for the {wanted} kernel; use {largest} or auto",
                device.info().id()
            );
        }
        let method = if method.extrapolates() { Method::default() } else { method };
        Ok(Self { pinned, iterations, method })
    }

    /// The job, unless it is too small to be worth a trial or there is no kernel to choose.
    fn open_question(&self, device: &Device, task: &Task) -> Option<Exercise> {
        let &Self { pinned, iterations, method } = self;
        let voxels: f64 = task.size.iter().map(|&side| side as f64).product();
        let large = voxels >= LARGE_VOXELS && voxels * task.images as f64 * iterations as f64 >= LARGE_WORK;

        let job = Exercise { size: task.size, iterations, method, options: task.options };
        let has_choice = || kernels(device, task.size[1] > 1).into_iter().any(|scheme| suits(scheme, &job));
        (large && pinned.is_none() && runs_gpu_kernels(device) && has_choice()).then_some(job)
    }

    /// Timing takes at most `room_bytes`. Where it cannot, nothing is settled, and the job gets the
    /// plain kernel. With `None` no trial is run, and the answer is the likeliest.
    pub fn choose(&self, device: &Device, task: &Task, room_bytes: Option<u64>) -> Scheme {
        let Some(job) = self.open_question(device, task) else {
            return self.pinned.filter(|_| runs_gpu_kernels(device)).unwrap_or_default();
        };
        if !IN_BROWSER {
            return Tuner::new(device, room_bytes).choose(&job);
        }
        let agrees = Agreement::new(device, &Cache(None), BROWSER_KERNEL, &job).known();
        if suits(BROWSER_KERNEL, &job) && agrees.unwrap_or(room_bytes.is_none()) {
            BROWSER_KERNEL
        } else {
            Scheme::Plain
        }
    }

    /// A browser cannot block on a trial in [`choose`](Self::choose), so a run awaits this beforehand.
    /// Elsewhere it does nothing.
    pub async fn compare_in_browser(&self, device: &Device, task: &Task) {
        if IN_BROWSER && let Some(job) = self.open_question(device, task).filter(|job| suits(BROWSER_KERNEL, job)) {
            Agreement::new(device, &Cache(None), BROWSER_KERNEL, &job).find_out().await;
        }
    }

    /// Names the kernel whose bits a device gives.
    #[cfg(feature = "cli")]
    pub fn arithmetic(&self, device: &Device) -> &'static str {
        kernel_name(device, self.pinned.unwrap_or_default())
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
            .inspect(|_| advise!(Info, [device], "denoising on the CPU, which is faster than {}", device.info().name()))
    };
    device.attachment(|| Verdict(OnceLock::new())).0.get_or_init(decide).clone()
}
