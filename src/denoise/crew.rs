//! The devices of a denoiser: their budgets and buffers, their threads, and what happens when one
//! runs out of memory or is lost.

use std::{
    sync::{Mutex, mpsc},
    thread,
    time::Duration,
};

use super::{
    Observer, StageSeconds,
    builder::Settings,
    overrides::Overrides,
    pass::PassQueue,
    plan::{self, Plan, Target, Task},
    run::Run,
    spill::Spill,
    sweep::Sweep,
    tuning::{self, Preference},
    workspace::Workspace,
};
use crate::{
    Device, DeviceArray, DeviceKind, Size,
    backend::{IN_BROWSER, Limits, block_on},
    error::{Error, ErrorKind, Result, ensure, err, lock},
    memory::{self, Budget, MemoryKind},
    volume::volume_len,
};

/// Below this many voxels in a run, threads for I/O cost more than they hide.
const THREADS_FROM_VOXELS: u64 = 1 << 20;

pub(super) struct Crew {
    pub members: Vec<Member>,
    pub host_budget: u64,
    pub preference: Preference,
    /// Over the passes of the current run.
    pub stage_seconds: StageSeconds,
    overrides: Overrides,
    /// The integrated GPU whose place the CPU has taken.
    displaced: Option<Device>,
    /// What the members' workspaces were allocated for.
    prepared: Option<(Task, Plan, Budget)>,
    /// Whether a failed allocation made them smaller than the budgets allow.
    is_cut_back: bool,
}

pub(super) struct Member {
    pub device: Device,
    budget_bytes: u64,
    /// `budget_bytes` is less than this only while it is being allocated for.
    full_budget_bytes: u64,
    pub space: Option<Workspace>,
}

/// An allocation that failed.
struct Failure {
    member: Option<usize>,
    memory: MemoryKind,
    error: Error,
}

impl Failure {
    fn on_device(&self) -> Option<usize> {
        self.member.filter(|_| self.memory == MemoryKind::Device)
    }
}

impl Crew {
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

    /// Goes back to the GPU if that is where an array lies.
    pub fn follow(&mut self, array: Option<&DeviceArray>, settings: &Settings) -> Result<()> {
        if let Some(gpu) = self.displaced.take_if(|gpu| array.is_some_and(|array| gpu.is(array.device()))) {
            *self = Self::of(settings, &[gpu])?;
        }
        Ok(())
    }

    fn of(settings: &Settings, devices: &[Device]) -> Result<Self> {
        let preference = Preference::new(settings, devices)?;
        let host_budget = memory::host_budget(settings.host_memory)?;
        let member = |device: &Device| {
            let info = device.info();
            let handles = devices.iter().filter(|other| other.info().id() == info.id()).count() as u64;
            let budget_bytes = match settings.device_memory {
                Some(size) => size.bytes(|| info.free_memory_bytes()),
                None if matches!(info.kind(), DeviceKind::Cpu | DeviceKind::Software) => u64::MAX,
                None => info.free_memory_bytes() / 5 * 4 / handles,
            };
            Member { device: device.clone(), budget_bytes, full_budget_bytes: budget_bytes, space: None }
        };
        Ok(Self {
            members: devices.iter().map(member).collect(),
            host_budget,
            preference,
            stage_seconds: StageSeconds::default(),
            overrides: settings.overrides,
            displaced: None,
            prepared: None,
            is_cut_back: false,
        })
    }

    /// With `tunes`, it first runs whatever trials the choice of kernels still needs.
    pub fn plan(&self, task: &Task, tunes: bool) -> Result<Plan> {
        Ok(self.roster(task, tunes)?.0)
    }

    /// A member's limits, with the kernel that it will use.
    fn limits(&self, Member { device, budget_bytes, .. }: &Member, task: &Task, tunes: bool) -> Limits {
        let limits = device.backend().limits();
        let host_room =
            if limits.shares_host_memory { self.host_budget.saturating_sub(task.held.host) } else { u64::MAX };
        let scheme = self.preference.choose(device, task, tunes.then_some(host_room.min(*budget_bytes)));
        self.overrides.apply(limits.with(scheme, task.size[1] > 1))
    }

    /// The plan, and the members that it leaves out. All devices share one cut, so one with far less
    /// memory than the rest would make them all repeat work, or stop the job.
    fn roster(&self, task: &Task, tunes: bool) -> Result<(Plan, Vec<usize>)> {
        ensure!(
            !self.members.is_empty(),
            DeviceLost,
            "this denoiser's device was lost in an earlier run; open it again and build a new one"
        );
        let mut budgets: Vec<u64> = self.members.iter().map(|member| member.budget_bytes).collect();
        budgets.sort_unstable();
        budgets.dedup();
        let limits: Vec<_> = self.members.iter().map(|member| self.limits(member, task, tunes)).collect();
        // Members with less than `least` are left out, and the rest given at least `raised_to`.
        let plan_from = |least: u64, raised_to: u64| {
            let taking_part = self.members.iter().zip(&limits).filter(|(member, _)| member.budget_bytes >= least);
            let target = |(member, &limits): (&Member, &Limits)| Target {
                limits,
                budget_bytes: member.budget_bytes.max(raised_to),
            };
            plan::plan(task, &taking_part.map(target).collect::<Vec<_>>(), self.host_budget)
        };
        let holds_back = |pair: &[u64]| match (plan_from(pair[0], 0), plan_from(pair[0], pair[1])) {
            (Ok(with), Ok(roomier)) => {
                with.work_ratio() > 1.3 * roomier.work_ratio() || with.passes() > 2 * roomier.passes()
            }
            (with, _) => with.is_err(),
        };
        let least = budgets[budgets.windows(2).take_while(|pair| holds_back(pair)).count()];
        let left_out = (0..self.members.len()).filter(|&index| self.members[index].budget_bytes < least).collect();
        Ok((plan_from(least, 0)?, left_out))
    }

    fn plan_and_dismiss(&mut self, task: &Task) -> Result<Plan> {
        if let Some((_, plan, _)) = &self.prepared {
            return Ok(plan.clone());
        }
        let (plan, left_out) = self.roster(task, true)?;
        for index in left_out.into_iter().rev() {
            let budget = Size::from(self.members[index].budget_bytes);
            self.dismiss(Some(index), err!(BudgetTooSmall, "{budget} is too little memory to be of help"))?;
        }
        Ok(plan)
    }

    /// Allocates for `task`, or keeps what is there if that has the full budgets.
    pub fn prepare(&mut self, task: &Task, settings: &Settings) -> Result<(Plan, Spill)> {
        let intact = self.members.iter().all(|member| member.space.is_some());
        let was_cut_back = std::mem::take(&mut self.is_cut_back);
        if !intact || was_cut_back || self.prepared.as_ref().is_none_or(|(prepared, ..)| prepared != task) {
            self.release();
        }
        let host_budget = self.host_budget;
        // In a loop of runs on a card that stays half full, one warning is enough.
        let outcome =
            self.allocate_what_fits(task, settings, if was_cut_back { log::Level::Debug } else { log::Level::Warn });
        self.host_budget = host_budget;
        self.members.iter_mut().for_each(|member| member.budget_bytes = member.full_budget_bytes);
        outcome
    }

    /// A budget may promise more than another program has left, so each refusal halves the budget
    /// at fault and the job is planned again.
    fn allocate_what_fits(&mut self, task: &Task, settings: &Settings, level: log::Level) -> Result<(Plan, Spill)> {
        // The last allocation that failed, and the budget before it was halved.
        let mut last: Option<(Failure, u64)> = None;
        loop {
            let plan = match self.plan_and_dismiss(task) {
                Ok(plan) => plan,
                Err(error) => {
                    let (failure, budget) = last.take().ok_or(error)?;
                    *self.budget_at_fault(&failure) = budget;
                    self.dismiss(failure.member, failure.error.about("even the smallest plan does not fit"))?;
                    continue;
                }
            };
            let failure = match self.allocate(task, &plan, settings) {
                Ok(spill) => return Ok((plan, spill)),
                Err(failure) => failure,
            };
            self.release();
            last = None;
            if failure.error.kind() == ErrorKind::OutOfMemory {
                let asked = failure.on_device().map_or(plan.host_bytes, |index| plan.shares[index].device_bytes());
                log::log!(level, "{}; planning again with {}", failure.error.without_hints(), Size::from(asked / 2));
                self.is_cut_back = true;
                let budget = std::mem::replace(self.budget_at_fault(&failure), asked / 2);
                last = Some((failure, budget));
            } else {
                self.dismiss(failure.member, failure.error)?;
            }
        }
    }

    fn budget_at_fault(&mut self, failure: &Failure) -> &mut u64 {
        failure.on_device().map_or(&mut self.host_budget, |index| &mut self.members[index].budget_bytes)
    }

    fn allocate(&mut self, task: &Task, plan: &Plan, settings: &Settings) -> Result<Spill, Failure> {
        let host = match &self.prepared {
            Some((.., host)) => host.clone(),
            None => {
                let host = Budget::new(self.host_budget);
                for (index, (member, share)) in self.members.iter_mut().zip(&plan.shares).enumerate() {
                    let space = Workspace::new(member.device.backend(), task, *share, member.budget_bytes, &host);
                    member.space =
                        Some(space.map_err(|(memory, error)| Failure { member: Some(index), memory, error })?);
                }
                self.prepared = Some((*task, plan.clone(), host.clone()));
                host
            }
        };
        Spill::new(task, plan, &host, &settings.scratch).map_err(|error| Failure {
            member: None,
            memory: MemoryKind::Host,
            error,
        })
    }

    /// Frees every buffer.
    fn release(&mut self) {
        self.prepared = None;
        self.members.iter_mut().for_each(|member| member.space = None);
    }

    /// Goes on without a member if others can do its work, and otherwise returns the error.
    fn dismiss(&mut self, member: Option<usize>, error: Error) -> Result<()> {
        let Some(index) = member else { return Err(error) };
        let error = error.about(self.members[index].device.info().id());
        let others = self.members.len() > 1;
        if others || error.kind() == ErrorKind::DeviceLost {
            self.members.remove(index);
            self.prepared = None;
        }
        if others {
            log::warn!("{}; the other devices take over its work", error.without_hints());
            return Ok(());
        }
        Err(error)
    }

    /// With several passes the images go one at a time, so that only one has state to keep.
    pub async fn work(&mut self, run: &Run<'_>, observer: &mut Observer<'_>) -> Result<()> {
        let images = run.problem.images;
        let together = if run.cut.passes == 1 { images } else { 1 };
        for first in (0..images / together).map(|group| group * together) {
            for index in 0..run.cut.passes {
                let pass = PassQueue::new(run, index, first..first + together);
                while pass.jobs_left() > 0 {
                    self.work_pass(&pass, observer).await?;
                }
                pass.conclude(first)?;
                self.stage_seconds.combine(*lock(&pass.seconds), |total, own| total + own);
            }
        }
        Ok(())
    }

    async fn work_pass(&mut self, pass: &PassQueue<'_, '_>, observer: &mut Observer<'_>) -> Result<()> {
        let mut tick = || {
            let progress = *lock(&pass.run.progress);
            progress.tell(observer)
        };
        let outcomes = match &mut self.members[..] {
            [alone] => vec![alone.sweep(pass, &mut tick).await],
            members => side_by_side(members, pass, &mut tick)?,
        };
        let mut failure: Option<Error> = None;
        for (index, error) in
            outcomes.into_iter().enumerate().rev().filter_map(|(index, outcome)| Some((index, outcome.err()?)))
        {
            let fatal = if error.kind() == ErrorKind::DeviceLost && !pass.run.is_stopped() {
                self.dismiss(Some(index), error).err()
            } else {
                Some(error)
            };
            // One member's failure stops the others, whose own errors only say that.
            if failure.as_ref().is_none_or(|first| first.kind() == ErrorKind::Cancelled) {
                failure = fatal.or(failure);
            }
        }
        failure.map_or(Ok(()), Err)
    }
}

/// A thread for each member. The caller's own reports progress.
fn side_by_side(
    members: &mut [Member],
    pass: &PassQueue<'_, '_>,
    tick: &mut dyn FnMut() -> Result<()>,
) -> Result<Vec<Result<()>>> {
    let outcomes: Vec<Mutex<Result<()>>> = members.iter().map(|_| Mutex::new(Ok(()))).collect();
    thread::scope(|scope| {
        let (alive, all_done) = mpsc::channel::<()>();
        let started = members.iter_mut().zip(&outcomes).try_for_each(|(member, slot)| {
            let alive = alive.clone();
            let work = move || {
                let outcome = block_on(member.sweep(pass, &mut || Ok(())));
                if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::DeviceLost) {
                    pass.run.stop();
                }
                *lock(slot) = outcome;
                drop(alive);
            };
            thread::Builder::new().name("stillvox-device".into()).spawn_scoped(scope, work).map(drop)
        });
        drop(alive);
        let watch = || {
            started?;
            while all_done.recv_timeout(Duration::from_millis(50)) == Err(mpsc::RecvTimeoutError::Timeout) {
                tick()?;
            }
            tick()
        };
        watch().inspect_err(|_| pass.run.stop())
    })?;
    Ok(outcomes.iter().map(|slot| std::mem::replace(&mut *lock(slot), Ok(()))).collect())
}

impl Member {
    /// The name of the kernel that its buffers are laid out for.
    pub fn kernel(&self) -> Option<&'static str> {
        Some(tuning::kernel_name(&self.device, self.space.as_ref()?.share.layout.blocking.scheme))
    }

    async fn sweep(&mut self, pass: &PassQueue<'_, '_>, tick: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        // Taken out, so that an error or a panic leaves no half-used workspace behind.
        let mut space = self.space.take().ok_or_else(|| err!(Cancelled, "the run was stopped"))?;
        let backend = self.device.backend();
        if IN_BROWSER {
            // New upload buffers are mapped only by the time of the next fence.
            backend.wait(&backend.enqueue(Vec::new())?).await?;
        }
        if !IN_BROWSER && volume_len(&pass.run.problem.reach) >= THREADS_FROM_VOXELS {
            thread::scope(|scope| block_on(Sweep::new(pass, backend, &mut space, Some(scope), tick).run()))?;
        } else {
            Sweep::new(pass, backend, &mut space, None, tick).run().await?;
        }
        self.space = Some(space);
        Ok(())
    }
}
