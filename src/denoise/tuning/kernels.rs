//! What is known of a device's kernels without a trial.

use super::trial::TrialProblem;
use crate::{
    Device,
    error::{Error, ErrorKind},
    kernel::GpuKernel,
};

/// Slices that leave a blocked kernel's workgroups emptier than this go to the plain kernel.
const LEAST_EFFICIENCY: f64 = 0.35;

/// The kernels that a device has, for volumes or else for images. The first is the baseline.
pub(crate) fn kernels(device: &Device, has_y: bool) -> Vec<GpuKernel> {
    let largest = device.backend().limits().blocking.largest;
    let mut gpu_kernels: Vec<_> = GpuKernel::ALL.into_iter().filter(|&gpu_kernel| gpu_kernel <= largest).collect();
    gpu_kernels.dedup_by_key(|gpu_kernel| gpu_kernel.block(has_y));
    gpu_kernels
}

/// Whether it iterates with one of the [`GpuKernel`]s, as every GPU does.
pub(super) fn runs_gpu_kernels(device: &Device) -> bool {
    device.backend().limits().own_kernel.is_none()
}

pub(crate) fn kernel_name(device: &Device, gpu_kernel: GpuKernel) -> &'static str {
    device.backend().limits().own_kernel.unwrap_or(gpu_kernel.name())
}

/// Whether this is a blocked kernel, and one that the job keeps busy.
pub(super) fn suits(gpu_kernel: GpuKernel, job: &TrialProblem) -> bool {
    let [_, rows, columns] = job.size;
    let block = gpu_kernel.block(rows > 1);
    block.is_some_and(|block| job.iterations > block.phases && block.efficiency([rows, columns]) >= LEAST_EFFICIENCY)
}

/// Whether a trial failed because its kernel does not compile. Any other cause, such as a lack of
/// memory, may pass, and says nothing about the kernel.
pub(super) fn does_not_compile(error: &Error) -> bool {
    error.kind() == ErrorKind::DeviceUnavailable
}

/// Names the hardware and the driver.
pub(super) fn identity(device: &Device) -> String {
    let info = device.info();
    let limits: Vec<_> = info.limits().map(|(name, value)| format!("{name}={value}")).collect();
    let compiler = info.compiler.as_ref().map(|compiler| format!(" with {compiler}")).unwrap_or_default();
    format!("{} on {}\ndriver {}{compiler}\n{}", info.backend(), info.name(), info.driver(), limits.join(" "))
}
