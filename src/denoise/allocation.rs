//! Gives each device its buffers before a run, and plans again with less when memory runs out.

use std::path::Path;

use super::{
    device_set::{Assignment, Budgets, DeviceSet},
    plan::{Plan, Workload},
    spill::Spill,
    workspace::{Refusal, Workspace},
};
use crate::{
    Size,
    error::{ErrorKind, Result, err},
    memory::{Budget, MemoryKind},
};

/// What the devices' buffers were allocated for. They are kept for the next run of the same workload.
#[derive(Default)]
pub(super) struct Allocation {
    current: Option<Allocated>,
    /// Whether a refusal made them smaller than the budgets allow.
    is_cut_back: bool,
}

struct Allocated {
    workload: Workload,
    plan: Plan,
    host: Budget,
}

/// An allocation that failed.
struct Failure {
    /// `None` if it was for the state between passes.
    worker: Option<usize>,
    refusal: Refusal,
}

impl Failure {
    /// The worker whose own memory was asked for, if it was not the host's.
    fn device(&self) -> Option<usize> {
        self.worker.filter(|_| self.refusal.memory == MemoryKind::Device)
    }

    fn budget<'a>(&self, budgets: &'a mut Budgets) -> &'a mut u64 {
        self.device().map_or(&mut budgets.host, |index| &mut budgets.devices[index])
    }

    /// Goes on without the worker if others can do its work, and otherwise returns the error.
    fn dismiss(self, devices: &mut DeviceSet, budgets: &mut Budgets) -> Result<()> {
        let Some(index) = self.worker else { return Err(self.refusal.error) };
        budgets.devices.remove(index);
        devices.dismiss(index, self.refusal.error)
    }
}

impl Allocation {
    /// Allocates for `workload`, or keeps what is there if that has the full budgets.
    ///
    /// A budget may promise more than another program has left, so each refusal halves the budget at
    /// fault, for this run only, and the job is planned again.
    pub fn prepare(&mut self, devices: &mut DeviceSet, workload: &Workload, scratch: &Path) -> Result<(Plan, Spill)> {
        let was_cut_back = std::mem::take(&mut self.is_cut_back);
        if was_cut_back || !self.serves(devices, workload) {
            self.release(devices);
        }
        // In a loop of runs on a card that stays half full, one warning is enough.
        let level = if was_cut_back { log::Level::Debug } else { log::Level::Warn };
        let mut budgets = devices.budgets();
        // The last allocation that failed, and its budget before that was halved.
        let mut last: Option<(Failure, u64)> = None;
        loop {
            let plan = match self.plan(devices, workload, &mut budgets) {
                Ok(plan) => plan,
                Err(error) => {
                    let (mut failure, bytes) = last.take().ok_or(error)?;
                    *failure.budget(&mut budgets) = bytes;
                    failure.refusal.error = failure.refusal.error.about("even the smallest plan does not fit");
                    failure.dismiss(devices, &mut budgets)?;
                    continue;
                }
            };
            let failure = match self.allocate(devices, workload, &plan, &budgets, scratch) {
                Ok(spill) => return Ok((plan, spill)),
                Err(failure) => failure,
            };
            self.release(devices);
            last = None;
            if failure.refusal.error.kind() == ErrorKind::OutOfMemory {
                let half = failure.device().map_or(plan.host_bytes / 2, |index| {
                    plan.device_plans[index].device_bytes().midpoint(workload.held.device)
                });
                log::log!(level, "{}; planning again with {}", failure.refusal.error.without_hints(), Size::from(half));
                self.is_cut_back = true;
                let bytes = std::mem::replace(failure.budget(&mut budgets), half);
                last = Some((failure, bytes));
            } else {
                failure.dismiss(devices, &mut budgets)?;
            }
        }
    }

    /// Whether the buffers are for this workload, and no device has been lost or has lost its own since.
    fn serves(&self, devices: &DeviceSet, workload: &Workload) -> bool {
        let is_same = |current: &Allocated| {
            current.workload == *workload && current.plan.device_plans.len() == devices.workers.len()
        };
        self.current.as_ref().is_some_and(is_same) && devices.workers.iter().all(|worker| worker.workspace.is_some())
    }

    /// Dismisses the workers that the plan leaves out.
    fn plan(&self, devices: &mut DeviceSet, workload: &Workload, budgets: &mut Budgets) -> Result<Plan> {
        if let Some(current) = &self.current {
            return Ok(current.plan.clone());
        }
        let Assignment { plan, left_out } = devices.assign(workload, budgets, true)?;
        for index in left_out.into_iter().rev() {
            let budget = Size::from(budgets.devices.remove(index));
            devices.dismiss(index, err!(BudgetTooSmall, "{budget} is too little memory to be of help"))?;
        }
        Ok(plan)
    }

    fn allocate(
        &mut self,
        devices: &mut DeviceSet,
        workload: &Workload,
        plan: &Plan,
        budgets: &Budgets,
        scratch: &Path,
    ) -> Result<Spill, Failure> {
        let current = match &mut self.current {
            Some(current) => current,
            none => {
                let host = Budget::new(budgets.host);
                for (index, worker) in devices.workers.iter_mut().enumerate() {
                    let made = Workspace::new(
                        worker.device.backend(),
                        workload,
                        plan.device_plans[index],
                        budgets.devices[index],
                        &host,
                    );
                    worker.workspace = Some(made.map_err(|refusal| Failure { worker: Some(index), refusal })?);
                }
                none.insert(Allocated { workload: *workload, plan: plan.clone(), host })
            }
        };
        Spill::new(workload, plan, &current.host, scratch)
            .map_err(|error| Failure { worker: None, refusal: Refusal { memory: MemoryKind::Host, error } })
    }

    /// Frees every buffer.
    fn release(&mut self, devices: &mut DeviceSet) {
        self.current = None;
        devices.workers.iter_mut().for_each(|worker| worker.workspace = None);
    }
}
