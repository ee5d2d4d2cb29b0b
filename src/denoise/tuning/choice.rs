//! Which kernel a job gets, and whether the CPU takes an integrated GPU's place.

use std::sync::OnceLock;

use super::{
    agreement::Agreement,
    cache::Cache,
    kernels::{kernels, runs_gpu_kernels, suits},
    trial::TrialProblem,
    tuner::Tuner,
};
use crate::{
    Device,
    backend::IN_BROWSER,
    denoise::{Method, builder::Settings, plan::Workload},
    error::{Result, advise, ensure},
    kernel::GpuKernel,
};

/// A job is large from this many voxels in each image, and this many voxel-iterations in all. A browser
/// has no timing to repay, only compiling and comparing, and a page runs a job again at each change.
const LARGE_VOXELS: f64 = if IN_BROWSER { 1 << 19 } else { 1 << 20 } as f64;
const LARGE_WORK: f64 = if IN_BROWSER { 1 << 24 } else { 1 << 28 } as f64;
/// With no timing to go by, it is the blocked kernel that asks the least of a GPU.
const BROWSER_KERNEL: GpuKernel = GpuKernel::Blocked;

/// The settings that affect the choice of a kernel.
pub(in crate::denoise) struct KernelChoice {
    pinned: Option<GpuKernel>,
    /// The count in the settings, and not that of the current attempt, so that a whole run gets one kernel.
    iterations: usize,
    method: Method,
}

impl KernelChoice {
    pub fn new(settings: &Settings, devices: &[Device]) -> Result<Self> {
        let (pinned, iterations, method) = (settings.kernel, settings.problem.iterations(), settings.problem.method());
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
    fn open_question(&self, device: &Device, workload: &Workload) -> Option<TrialProblem> {
        let &Self { pinned, iterations, method } = self;
        let voxels: f64 = workload.size.iter().map(|&side| side as f64).product();
        let large = voxels >= LARGE_VOXELS && voxels * workload.images as f64 * iterations as f64 >= LARGE_WORK;

        let job = TrialProblem { size: workload.size, iterations, method, options: workload.options };
        let has_choice = || kernels(device, workload.size[1] > 1).into_iter().any(|gpu_kernel| suits(gpu_kernel, &job));
        (large && pinned.is_none() && workload.fields.is_plain_tv() && runs_gpu_kernels(device) && has_choice())
            .then_some(job)
    }

    /// Timing may allocate at most `room_bytes`. If that is too little, the job gets the plain kernel, and nothing is
    /// remembered. With `None` no trial is run, and the answer is the kernel that a run would most likely get.
    pub fn choose(&self, device: &Device, workload: &Workload, room_bytes: Option<u64>) -> GpuKernel {
        let Some(job) = self.open_question(device, workload) else {
            return self
                .pinned
                .filter(|_| runs_gpu_kernels(device) && workload.fields.is_plain_tv())
                .unwrap_or_default();
        };
        if !IN_BROWSER {
            return Tuner::new(device, room_bytes).choose(&job);
        }
        let agrees = Agreement::new(device, &Cache(None), BROWSER_KERNEL, &job).known();
        if suits(BROWSER_KERNEL, &job) && agrees.unwrap_or(room_bytes.is_none()) {
            BROWSER_KERNEL
        } else {
            GpuKernel::Plain
        }
    }

    /// A browser cannot block on a trial in [`choose`](Self::choose), so a run awaits this beforehand.
    /// Elsewhere it does nothing.
    pub async fn compare_in_browser(&self, device: &Device, workload: &Workload) {
        if IN_BROWSER && let Some(job) = self.open_question(device, workload).filter(|job| suits(BROWSER_KERNEL, job)) {
            Agreement::new(device, &Cache(None), BROWSER_KERNEL, &job).find_out().await;
        }
    }

    /// Names the kernel whose bits a device gives.
    #[cfg(feature = "files")]
    pub fn arithmetic(&self, device: &Device) -> &'static str {
        super::kernel_name(device, self.pinned.unwrap_or_default())
    }
}

/// The CPU, if it is faster than this integrated GPU that nobody asked for by name. The two differ
/// in their last bits, so the choice must not depend on the job's size or on its budgets.
pub(in crate::denoise) fn faster_than(device: &Device) -> Option<Device> {
    struct FasterCpu(OnceLock<Option<Device>>);
    let decide = || {
        device
            .competing_cpu()
            .filter(|cpu| Tuner::new(device, Some(u64::MAX)).loses_to(cpu))
            .inspect(|_| advise!(Info, [device], "denoising on the CPU, which is faster than {}", device.info().name()))
    };
    device.attachment(|| FasterCpu(OnceLock::new())).0.get_or_init(decide).clone()
}
