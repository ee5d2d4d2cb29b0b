//! A denoiser's devices with their budgets, and which of them take part in a plan.

use super::{
    builder::Settings,
    overrides::Overrides,
    plan::{self, DeviceCapacity, Plan, Workload},
    tuning::{self, KernelChoice},
    workspace::Workspace,
};
use crate::{
    Device, DeviceArray, DeviceKind,
    error::{Error, ErrorKind, Result, ensure},
    memory,
};

pub(super) struct DeviceSet {
    pub workers: Vec<DeviceWorker>,
    pub host_budget: u64,
    pub kernel_choice: KernelChoice,
    overrides: Overrides,
    /// The integrated GPU whose place the CPU has taken.
    displaced: Option<Device>,
}

pub(super) struct DeviceWorker {
    pub device: Device,
    pub budget_bytes: u64,
    /// Its buffers, while it has any.
    pub workspace: Option<Workspace>,
}

/// The budgets that a plan is made for. They are the set's own, unless an allocation has failed.
#[derive(Clone)]
pub(super) struct Budgets {
    pub host: u64,
    /// One for each worker.
    pub devices: Vec<u64>,
}

/// A plan, and the workers that it leaves out, by their indices in rising order.
pub(super) struct Assignment {
    pub plan: Plan,
    pub left_out: Vec<usize>,
}

impl DeviceSet {
    pub fn new(settings: &Settings, devices: &[Device]) -> Result<Self> {
        match devices {
            [gpu]
                if settings.kernel.is_none()
                    && let Some(cpu) = tuning::faster_than(gpu) =>
            {
                Ok(Self { displaced: Some(gpu.clone()), ..Self::of(settings, &[cpu])? })
            }
            _ => Self::of(settings, devices),
        }
    }

    /// Goes back to the GPU that the CPU displaced, if that is where this array lies.
    pub fn follow(&mut self, array: Option<&DeviceArray>, settings: &Settings) -> Result<()> {
        if let Some(gpu) = self.displaced.take_if(|gpu| array.is_some_and(|array| gpu.is(array.device()))) {
            *self = Self::of(settings, &[gpu])?;
        }
        Ok(())
    }

    fn of(settings: &Settings, devices: &[Device]) -> Result<Self> {
        let worker = |device: &Device| {
            let info = device.info();
            let handles = devices.iter().filter(|other| other.info().id() == info.id()).count() as u64;
            let budget_bytes = match settings.device_memory {
                Some(size) => size.bytes(|| info.free_memory_bytes()),
                None if matches!(info.kind(), DeviceKind::Cpu | DeviceKind::Software) => u64::MAX,
                None => info.free_memory_bytes() / 5 * 4 / handles,
            };
            DeviceWorker { device: device.clone(), budget_bytes, workspace: None }
        };
        Ok(Self {
            kernel_choice: KernelChoice::new(settings, devices)?,
            host_budget: memory::host_budget(settings.host_memory)?,
            workers: devices.iter().map(worker).collect(),
            overrides: settings.overrides,
            displaced: None,
        })
    }

    pub fn budgets(&self) -> Budgets {
        Budgets { host: self.host_budget, devices: self.workers.iter().map(|worker| worker.budget_bytes).collect() }
    }

    /// The buffer for reading the source before a run. It fits beside the buffers that the last run has left.
    pub fn spare_host_bytes(&self) -> u64 {
        (self.host_budget / 8).min(16 << 20)
    }

    /// The device, if there is only one.
    pub fn only_device(&self) -> Option<&Device> {
        if let [worker] = &self.workers[..] { Some(&worker.device) } else { None }
    }

    /// A device as the planner sees it, with the kernel that it will use.
    fn target(
        &self,
        device: &Device,
        workload: &Workload,
        budget_bytes: u64,
        host_budget: u64,
        tunes: bool,
    ) -> DeviceCapacity {
        let limits = device.backend().limits().for_fields(workload.fields);
        let host_room =
            if limits.shares_host_memory { host_budget.saturating_sub(workload.held.host) } else { u64::MAX };
        let gpu_kernel = self.kernel_choice.choose(device, workload, tunes.then_some(host_room.min(budget_bytes)));
        DeviceCapacity { limits: self.overrides.apply(limits.with(gpu_kernel, workload.fields.has_y)), budget_bytes }
    }

    /// All devices share one cut, so one with far less memory than the rest would make them all repeat
    /// work, or stop the job. Such a device is left out. With `tunes`, this first runs whatever trials the
    /// choice of kernels still needs.
    pub fn assign(&self, workload: &Workload, budgets: &Budgets, tunes: bool) -> Result<Assignment> {
        ensure!(
            !self.workers.is_empty(),
            DeviceLost,
            "this denoiser's device was lost in an earlier run; open it again and build a new one"
        );
        let target =
            |(worker, &bytes): (&DeviceWorker, _)| self.target(&worker.device, workload, bytes, budgets.host, tunes);
        let targets: Vec<DeviceCapacity> = self.workers.iter().zip(&budgets.devices).map(target).collect();
        // Devices with less than `least` are left out, and the rest are given at least `raised_to`.
        let plan_from = |least: u64, raised_to: u64| {
            let taking_part = targets.iter().filter(|target| target.budget_bytes >= least);
            let raised = taking_part
                .map(|target| DeviceCapacity { budget_bytes: target.budget_bytes.max(raised_to), ..*target });
            plan::plan(workload, &raised.collect::<Vec<_>>(), budgets.host)
        };
        let holds_back = |pair: &[u64]| match (plan_from(pair[0], 0), plan_from(pair[0], pair[1])) {
            (Ok(with), Ok(roomier)) => {
                with.work_ratio() > 1.3 * roomier.work_ratio() || with.passes() > 2 * roomier.passes()
            }
            (with, _) => with.is_err(),
        };
        let mut sizes = budgets.devices.clone();
        sizes.sort_unstable();
        sizes.dedup();
        let least = sizes[sizes.windows(2).take_while(|pair| holds_back(pair)).count()];
        let left_out = (0..targets.len()).filter(|&index| targets[index].budget_bytes < least).collect();
        Ok(Assignment { plan: plan_from(least, 0)?, left_out })
    }

    /// Goes on without a worker if others can do its work, and otherwise returns the error.
    pub fn dismiss(&mut self, index: usize, error: Error) -> Result<()> {
        let error = error.about(self.workers[index].device.info().id());
        let has_others = self.workers.len() > 1;
        if has_others || error.kind() == ErrorKind::DeviceLost {
            self.workers.remove(index);
        }
        if has_others {
            log::warn!("{}; the other devices take over its work", error.without_hints());
            return Ok(());
        }
        Err(error)
    }
}

impl DeviceWorker {
    /// The name of the kernel that its buffers are laid out for.
    pub fn kernel(&self) -> Option<&'static str> {
        Some(tuning::kernel_name(&self.device, self.workspace.as_ref()?.device_plan.layout.blocking.gpu_kernel))
    }
}
