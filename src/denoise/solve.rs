//! A run whose weight is known: each count of iterations that is tried, and each region that is left to do.

use std::collections::BTreeMap;

use super::{
    Plan, Progress, Report, StageSeconds,
    allocation::Allocation,
    builder::Settings,
    certificate::{Accuracy, Certificate},
    choice::Choice,
    copy,
    device_set::DeviceSet,
    journal::{Journal, Leg, RunParameters},
    loss_limit::{is_for_lack_of_room, leg_length},
    plan::{HeldBytes, Workload},
    problem::{Problem, Request, wanted_region},
    queued::SumsLog,
    report::Observer,
    run::{Destination, Endpoints, Output, Span},
    spill::Store,
    task::{Ending, Task},
    tolerance,
    warm_start::{Home, WarmStart},
};
use crate::{
    DType, Device, DeviceArray, Sink, Source,
    backend::IN_BROWSER,
    error::{Result, ensure},
    kernel::{Carry, Gains, InOut},
    volume::{Channels, RawVolume, Region, blocks, placed, region_shape, show_shape, volume_len},
};

/// The solver's fields after some steps of the schedule, as a checkpoint has them.
struct KeptState {
    steps: usize,
    store: Store,
}

impl KeptState {
    fn of(journal: &mut dyn Journal, problem: &Problem, region: &Region) -> Option<Self> {
        let shape = state_shape(problem);
        let (steps, volume) = journal.state(region, &shape).filter(|(steps, _)| *steps < problem.schedule.len())?;
        Some(Self { steps, store: Store::of(Carry::State, shape, volume) })
    }
}

fn state_shape(problem: &Problem) -> [usize; 5] {
    Store::shape(problem.constants.fields.carried(Carry::State), 1, problem.size)
}

/// What a run has found. If it was only queued, the solver's log has yet to be added to the sums.
pub(super) struct Outcome {
    pub report: Report,
    pub accuracy: Accuracy,
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only Python's runs are queued"))]
    pub sums: Certificate,
}

/// The devices, and all that they keep from one run to the next.
pub(super) struct Solver {
    pub settings: Settings,
    pub devices: DeviceSet,
    pub allocation: Allocation,
    /// Channels that have numbers of their own are solved apart, and each has a warm start under its number.
    pub warm_starts: BTreeMap<usize, WarmStart>,
    /// What the device has yet to report of the last run, if that was only queued.
    pub log: SumsLog,
    /// Over the current run.
    stage_seconds: StageSeconds,
    /// The most that a leg may have at risk, once the current run has been found to need legs.
    most_at_risk: Option<f64>,
}

impl Solver {
    pub fn new(settings: Settings, devices: &[Device]) -> Result<Self> {
        let devices = DeviceSet::new(&settings, devices)?;
        Ok(Self {
            settings,
            devices,
            allocation: Allocation::default(),
            warm_starts: BTreeMap::new(),
            log: SumsLog::default(),
            stage_seconds: StageSeconds::default(),
            most_at_risk: None,
        })
    }

    /// The parameters of a run's first attempt. `iterations` is the count, if that was chosen too.
    pub fn first_parameters(&self, choice: Choice, iterations: Option<usize>, offset: f64) -> RunParameters {
        let problem = &self.settings.problem;
        let count = problem.iterations.or(iterations).unwrap_or_else(|| problem.iterations());
        let iterations = if problem.tolerance.is_some() { tolerance::FIRST_COUNT } else { count };
        RunParameters { choice, offset, iterations, shortfalls: Vec::new() }
    }

    /// Denoises whatever the journal does not have as done. With a tolerance, it goes on to larger counts.
    pub async fn run(
        &mut self,
        mut parameters: RunParameters,
        source: &mut dyn Source,
        (sink, destination): (&mut dyn Sink, Destination),
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<Outcome> {
        let sink_region = self.check_endpoints(source, sink, destination)?;
        let (channels, dtypes) =
            (self.channels(source.shape())?, InOut { input: source.dtype(), output: sink.dtype() });
        self.devices.follow(source.resident().or(sink.resident()), &self.settings)?;
        (self.stage_seconds, self.most_at_risk) = (StageSeconds::default(), None);
        self.log.clear();
        // Each count that a tolerance tries reads the input again.
        let needs_copy = destination == Destination::InPlace && self.settings.problem.tolerance.is_some();
        let copy = || RawVolume::copy_of(source, &sink_region, &self.settings.scratch, self.devices.spare_host_bytes());
        let mut copy = needs_copy.then(copy).transpose()?;
        let mut ends = Endpoints { source, output: Output { sink, sink_region, journal }, destination };
        let mut ends = ends.with_source(copy.as_mut().map(|copy| copy as &mut dyn Source));
        let (plan, sums, accuracy) = loop {
            let Some((plan, sums)) = self.attempt(&parameters, &mut ends, observer).await? else { continue };
            let accuracy = sums.accuracy(&parameters.choice, plan.is_copy(), dtypes);
            let next =
                self.settings.problem.tolerance.map(|rms| tolerance::next_parameters(&parameters, &accuracy, rms));
            let Some(next) = next.transpose()?.flatten() else { break (plan, sums, accuracy) };
            ends.output.journal.begin(&next)?;
            parameters = next;
        };

        let workers = &self.devices.workers;
        let peaks = workers.iter().filter_map(|worker| Some(worker.workspace.as_ref()?.device_budget.peak()));
        let report = Report {
            devices: workers.iter().map(|worker| worker.device.info().id().into()).collect(),
            kernels: workers
                .iter()
                .filter(|_| !plan.is_copy())
                .filter_map(|worker| Some(worker.kernel()?.into()))
                .collect(),
            peak_device_bytes: peaks.max().unwrap_or(0),
            stage_seconds: self.stage_seconds,
            ..Report::of_result(&self.settings.problem, channels.count(), &parameters, &accuracy, plan)
        };
        Ok(Outcome { report, accuracy, sums })
    }

    pub fn channels(&self, shape: &[usize]) -> Result<Channels> {
        Ok(self.settings.problem.axes_for(shape)?.channels(shape))
    }

    /// The most demanding problem that the settings can lead to. It also checks the shape.
    pub fn typical_problem(&self, shape: &[usize], dtypes: InOut<DType>) -> Result<Problem> {
        self.largest_problem(shape, dtypes, &self.settings.problem.typical_choice(), self.settings.problem.iterations())
    }

    /// The problem of all that is wanted, if every channel had the largest weight.
    pub fn largest_problem(
        &self,
        shape: &[usize],
        dtypes: InOut<DType>,
        choice: &Choice,
        iterations: usize,
    ) -> Result<Problem> {
        let region = wanted_region(&self.settings, shape)?;
        choice.check(self.channels(shape)?.count())?;
        let choice = &Choice { weights: vec![choice.largest_weight()], ..choice.clone() };
        Problem::new(&self.settings, shape, &Request { choice, offset: 0.0, iterations, region, dtypes, warm: false })
    }

    /// Returns the region that is wanted.
    pub fn check_endpoints(
        &self,
        source: &dyn Source,
        sink: &mut dyn Sink,
        destination: Destination,
    ) -> Result<Region> {
        let sink_region = wanted_region(&self.settings, source.shape())?;
        let (from, to) = (region_shape(&sink_region), sink.shape());
        let what = if self.settings.region.is_some() { "region" } else { "source" };
        ensure!(from == to, InvalidArgument, "the {what} is {}, but the sink is {}", show_shape(&from), show_shape(to));
        if let (Some(from), Some(to), Destination::Sink) = (source.resident(), sink.resident(), destination) {
            let apart = !from.device().backend().is_same_memory(&from.buffer, &to.buffer);
            ensure!(
                apart,
                InvalidArgument,
                "the source and the sink are one buffer; the result needs its own, or use `run_in_place`"
            );
        }
        source.resident().map_or(Ok(()), DeviceArray::check_readable)?;
        sink.resident().map_or(Ok(()), DeviceArray::check_writable)?;
        Ok(sink_region)
    }

    /// Denoises all that is still unwritten, with one weight and iteration count. It returns `None` if it
    /// stopped early, to go on in legs.
    async fn attempt(
        &mut self,
        parameters: &RunParameters,
        ends: &mut Endpoints<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<(Plan, Certificate)>> {
        let (shape, dtypes) =
            (ends.source.shape().to_vec(), InOut { input: ends.source.dtype(), output: ends.output.sink.dtype() });
        let request = |region| Request {
            choice: &parameters.choice,
            offset: parameters.offset,
            iterations: parameters.iterations,
            region,
            dtypes,
            warm: false,
        };
        let (mut sums, left) = ends.output.journal.left(&ends.output.sink_region);
        let (channels, is_by_channel) = (self.channels(&shape)?, self.is_by_channel(&parameters.choice));
        let left = if is_by_channel { left.iter().flat_map(|region| channels.split(region)).collect() } else { left };
        let groups = if is_by_channel { channels.split(&ends.output.sink_region).len() } else { 1 };
        self.warm_starts.retain(|&channel, _| channel < groups);
        self.warm_starts.values_mut().for_each(WarmStart::begin);
        let left = if self.most_at_risk.is_some() { self.single_images(&shape, &left)? } else { left };
        let total: f64 = left.iter().map(|region| volume_len(region) as f64).sum();
        let (mut before, mut plan) = (0.0, None);
        for region in left {
            let voxels = volume_len(&region) as f64;
            let mut overall = |own: Progress| observer(own.within(before..before + voxels, total));
            let Some((its_plan, its_sums)) = self.solve(request(region), groups, ends, &mut overall).await? else {
                return Ok(None);
            };
            sums.merge(its_sums);
            (before, plan) = (before + voxels, Some(its_plan).filter(|plan| !plan.is_copy()).or(plan));
        }
        self.warm_starts.values_mut().for_each(WarmStart::turn);
        let plan = match plan {
            Some(plan) => plan,
            None => self.plan_for(
                &self.largest_problem(&shape, dtypes, &parameters.choice, parameters.iterations)?,
                dtypes,
                false,
            )?,
        };
        Ok(Some((plan, sums)))
    }

    pub fn is_by_channel(&self, choice: &Choice) -> bool {
        choice.differs_by_channel() && !self.settings.problem.couple_channels
    }

    /// The regions, each cut into its time points, and its channels unless they are coupled.
    fn single_images(&self, shape: &[usize], regions: &[Region]) -> Result<Vec<Region>> {
        let mut is_whole: Vec<bool> = self.settings.problem.axes_for(shape)?.spatial().collect();
        self.channels(shape)?.axes().iter().for_each(|&axis| is_whole[axis] = self.settings.problem.couple_channels);
        let images = |region: &Region| {
            let image = region.iter().zip(&is_whole).map(|(range, &is_whole)| if is_whole { range.len() } else { 1 });
            Vec::from_iter(blocks(&region_shape(region), &Vec::from_iter(image)).map(|image| placed(&image, region)))
        };
        Ok(regions.iter().flat_map(images).collect())
    }

    /// Denoises one region, or stops early as [`attempt`](Self::attempt) does. The run solves `groups` of channels apart.
    async fn solve(
        &mut self,
        request: Request<'_>,
        groups: usize,
        ends: &mut Endpoints<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Option<(Plan, Certificate)>> {
        let mut problem = Problem::new(&self.settings, ends.source.shape(), &request)?;
        if problem.is_copy {
            let sums = copy::run(&self.settings, &problem, self.devices.host_budget, &request.region, ends, observer)?;
            return Ok(Some((self.plan_for(&problem, request.dtypes, false)?, sums)));
        }
        let group = self.channels(ends.source.shape())?.first_in(&request.region);
        if self.settings.warm_start {
            match self.warm_starts.get(&group).filter(|warm_start| warm_start.suits(&problem)) {
                None => {
                    // The old one goes first, so that the two are never held at once.
                    self.warm_starts.remove(&group);
                    let home = self.home(&problem, request.dtypes, groups);
                    let warm_start = WarmStart::new(&problem, groups, home, &self.devices, &self.settings.scratch)?;
                    self.warm_starts.insert(group, warm_start);
                }
                Some(warm_start) if warm_start.last().is_some() => {
                    let request = Request { warm: true, ..request.clone() };
                    problem = Problem::new(&self.settings, ends.source.shape(), &request)?;
                }
                Some(_) => {}
            }
        }
        let workload = self.workload(&problem, request.dtypes, groups);
        match self.run_legs(&problem, &workload, &request.region, ends, observer).await {
            // The run needs the room more than its checkpoint does.
            Err(error) if is_for_lack_of_room(&error) => {
                log::warn!("the state cannot be kept, so a kill may lose more work: {}", error.without_hints());
                self.most_at_risk = Some(f64::INFINITY);
                ends.output.journal.abandon_leg()?;
            }
            outcome => outcome?,
        }
        let kept = KeptState::of(ends.output.journal, &problem, &request.region);

        let (steps_done, journal) = (kept.as_ref().map_or(0, |kept| kept.steps), &*ends.output.journal);
        let workload = if kept.is_some() { workload.of_leg(problem.schedule.len() - steps_done) } else { workload };
        let warm_start = self.warm_starts.get(&group);
        let span = Span {
            steps_done,
            first: kept.as_ref().map(|kept| &kept.store).or(warm_start.and_then(WarmStart::last)),
            first_gains: warm_start.filter(|_| kept.is_none()).map_or(Gains::NONE, |it| it.gains_for(&problem)),
            last: warm_start.map(WarmStart::next),
            wanted: match kept {
                Some(_) => journal.unwritten(&request.region).iter().map(|region| problem.window(region)).collect(),
                None => vec![problem.wanted.clone()],
            },
        };
        // Legs need room for the state that one starts from, and for the one that it writes.
        let loss_limit = journal.loss_limit().filter(|_| self.most_at_risk.is_none());
        let loss_limit = loss_limit.filter(|_| journal.has_room_for(2 * Store::bytes(state_shape(&problem))));
        let queuing_device =
            self.devices.only_device().filter(|_| self.may_queue() && ends.source.resident().is_some());
        queuing_device.map_or(Ok(()), |device| self.log.reserve(device, SumsLog::bytes(&problem, groups)))?;
        let log = queuing_device.map(|_| &mut self.log);
        let task = Task { problem: &problem, workload, span, loss_limit, log };
        match task.run(&mut self.devices, &mut self.allocation, &self.settings.scratch, ends, observer).await? {
            Ending::Done { plan, sums, seconds } => {
                self.stage_seconds.combine(seconds, |total, own| total + own);
                self.warm_starts.get_mut(&group).into_iter().for_each(|warm_start| warm_start.note_written(&problem));
                Ok(Some((plan, sums)))
            }
            Ending::TooMuchAtRisk(most) => {
                log::info!("this run is long, so it keeps its state in the checkpoint from time to time");
                self.most_at_risk = Some(most);
                Ok(None)
            }
        }
    }

    /// Runs all legs but the last, if there are any.
    async fn run_legs(
        &mut self,
        problem: &Problem,
        workload: &Workload,
        region: &Region,
        ends: &mut Endpoints<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let (shape, total) = (state_shape(problem), problem.schedule.len());
        let plan = |length| Ok(self.devices.assign(&workload.of_leg(length), &self.devices.budgets(), false)?.plan);
        let length = self.most_at_risk.map_or(Ok(total), |most| leg_length(total, most, plan))?;
        loop {
            let journal = &mut *ends.output.journal;
            let kept = KeptState::of(journal, problem, region);
            let steps_done = kept.as_ref().map_or(0, |kept| kept.steps);
            let end = journal.unfinished_leg(region).filter(|&end| end > steps_done).unwrap_or(steps_done + length);
            if end >= total {
                return Ok(());
            }
            let Leg { state, unwritten } = journal.begin_leg(region, end, &shape)?;
            let (first, last) = (kept.as_ref().map(|kept| &kept.store), Store::of(Carry::State, shape, state));
            let span = Span { steps_done, first, first_gains: Gains::NONE, last: Some(&last), wanted: unwritten };
            let task = Task { problem, workload: workload.of_leg(end - steps_done), span, loss_limit: None, log: None };
            let ending = task.run(&mut self.devices, &mut self.allocation, &self.settings.scratch, ends, observer);
            if let Ending::Done { seconds, .. } = ending.await? {
                self.stage_seconds.combine(seconds, |total, own| total + own);
            }
            // Some systems cannot remove a file that is open.
            drop((kept, last));
            ends.output.journal.end_leg()?;
        }
    }

    /// A tolerance needs each attempt's sums at once, and the CPU's queue would gain nothing.
    fn may_queue(&self) -> bool {
        let is_gpu = self.devices.only_device().is_some_and(|it| it.backend().limits().own_kernel.is_none());
        self.settings.is_inner_step && self.settings.problem.tolerance.is_none() && is_gpu
    }

    /// Where a warm start for this problem is kept, or would be. Once the device has refused one, all count as on the host.
    fn home(&self, problem: &Problem, dtypes: InOut<DType>, groups: usize) -> Home {
        let kept = self.warm_starts.values().filter(|it| it.suits(problem)).map(|it| it.home);
        let kept = kept.max_by_key(|&home| home != Home::Device);
        kept.unwrap_or_else(|| {
            Home::choose(problem, groups, &self.bare_workload(problem, dtypes, groups), &self.devices)
        })
    }

    /// The run solves `groups` of channels apart, and keeps a warm start for each.
    pub fn workload(&self, problem: &Problem, dtypes: InOut<DType>, groups: usize) -> Workload {
        let mut workload = self.bare_workload(problem, dtypes, groups);
        if self.settings.warm_start {
            workload.held = workload.held + self.home(problem, dtypes, groups).held(problem, groups);
        }
        workload
    }

    /// Without the memory of a warm start.
    fn bare_workload(&self, problem: &Problem, dtypes: InOut<DType>, groups: usize) -> Workload {
        let warm = self.settings.warm_start;
        Workload {
            size: problem.size,
            images: problem.images,
            // The first run has the buffers of the later ones, which take a step more.
            iterations: problem.schedule.len() + usize::from(warm && !problem.is_warm),
            fields: problem.constants.fields,
            options: problem.constants.pointwise.flags,
            dtypes,
            bus_types: problem.constants.bus_types,
            carry: if warm { Carry::Dual } else { Carry::Nothing },
            held: HeldBytes {
                device: if self.may_queue() { SumsLog::bytes(problem, groups) } else { 0 },
                ..HeldBytes::default()
            },
            has_scratch: !IN_BROWSER && !self.settings.avoids_scratch,
        }
    }

    /// With `tunes`, it first runs whatever trials the choice of kernels still needs.
    pub fn plan_for(&self, problem: &Problem, dtypes: InOut<DType>, tunes: bool) -> Result<Plan> {
        if !problem.is_copy {
            return Ok(self.devices.assign(&self.workload(problem, dtypes, 1), &self.devices.budgets(), tunes)?.plan);
        }
        let block = volume_len(&problem.reach).min(copy::block_len(self.devices.host_budget) as u64);
        Ok(Plan::for_copy(problem.size, block * copy::BYTES_PER_SAMPLE))
    }
}
