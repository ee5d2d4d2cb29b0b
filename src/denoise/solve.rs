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
    report::Observer,
    run::{Endpoints, Output, Span},
    spill::{Store, WarmStart},
    task::{Ending, Task},
    tolerance,
};
use crate::{
    DType, Device, DeviceArray, Sink, Source,
    backend::IN_BROWSER,
    error::{Result, ensure},
    kernel::{Carry, InOut},
    volume::{Channels, Region, blocks, placed, region_shape, show_shape, volume_len},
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

/// The devices, and all that they keep from one run to the next.
pub(super) struct Solver {
    pub settings: Settings,
    pub devices: DeviceSet,
    allocation: Allocation,
    /// Channels that have numbers of their own are solved apart, and each has a warm start under its number.
    pub warm_starts: BTreeMap<usize, WarmStart>,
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
        sink: &mut dyn Sink,
        journal: &mut dyn Journal,
        observer: &mut Observer<'_>,
    ) -> Result<(Report, Accuracy)> {
        let sink_region = self.check_endpoints(source, sink)?;
        let channels = self.channels(source.shape())?;
        self.devices.follow(source.resident().or(sink.resident()), &self.settings)?;
        (self.stage_seconds, self.most_at_risk) = (StageSeconds::default(), None);
        let mut ends = Endpoints { source, output: Output { sink, sink_region, journal } };
        let (plan, accuracy) = loop {
            let Some((plan, accuracy)) = self.attempt(&parameters, &mut ends, observer).await? else { continue };
            let next =
                self.settings.problem.tolerance.map(|rms| tolerance::next_parameters(&parameters, &accuracy, rms));
            let Some(next) = next.transpose()?.flatten() else { break (plan, accuracy) };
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
        Ok((report, accuracy))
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
    pub fn check_endpoints(&self, source: &dyn Source, sink: &mut dyn Sink) -> Result<Region> {
        let sink_region = wanted_region(&self.settings, source.shape())?;
        let (from, to) = (region_shape(&sink_region), sink.shape());
        let what = if self.settings.region.is_some() { "region" } else { "source" };
        ensure!(from == to, InvalidArgument, "the {what} is {}, but the sink is {}", show_shape(&from), show_shape(to));
        if let (Some(from), Some(to)) = (source.resident(), sink.resident()) {
            let apart = !from.device().backend().is_same_memory(&from.buffer, &to.buffer);
            ensure!(apart, InvalidArgument, "the source and the sink are one buffer; the result needs its own");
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
    ) -> Result<Option<(Plan, Accuracy)>> {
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
        let plan = match plan {
            Some(plan) => plan,
            None => self.plan_for(
                &self.largest_problem(&shape, dtypes, &parameters.choice, parameters.iterations)?,
                dtypes,
                false,
            )?,
        };
        let accuracy = sums.accuracy(&parameters.choice, plan.is_copy(), dtypes);
        Ok(Some((plan, accuracy)))
    }

    fn is_by_channel(&self, choice: &Choice) -> bool {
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
                    let share = self.devices.host_budget / groups as u64;
                    self.warm_starts.insert(group, WarmStart::new(&problem, share, &self.settings.scratch)?);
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
        let workload = if kept.is_some() { workload.of_leg(workload.iterations - steps_done) } else { workload };
        let warm_start = self.warm_starts.get(&group);
        let span = Span {
            steps_done,
            first: kept.as_ref().map(|kept| &kept.store).or(warm_start.and_then(WarmStart::last)),
            first_gain: warm_start.map_or(1.0, |warm_start| warm_start.gain_for(&problem)),
            last: warm_start.map(WarmStart::next),
            wanted: match kept {
                Some(_) => journal.unwritten(&request.region).iter().map(|region| problem.window(region)).collect(),
                None => vec![problem.wanted.clone()],
            },
        };
        // Legs need room for the state that one starts from, and for the one that it writes.
        let loss_limit = journal.loss_limit().filter(|_| self.most_at_risk.is_none());
        let loss_limit = loss_limit.filter(|_| journal.has_room_for(2 * Store::bytes(state_shape(&problem))));
        let task = Task { problem: &problem, workload, span, loss_limit };
        match task.run(&mut self.devices, &mut self.allocation, &self.settings.scratch, ends, observer).await? {
            Ending::Done { plan, sums, seconds } => {
                self.stage_seconds.combine(seconds, |total, own| total + own);
                self.warm_starts.get_mut(&group).into_iter().for_each(|warm_start| warm_start.turn(&problem));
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
        let (shape, total) = (state_shape(problem), workload.iterations);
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
            let span = Span { steps_done, first, first_gain: 1.0, last: Some(&last), wanted: unwritten };
            let task = Task { problem, workload: workload.of_leg(end - steps_done), span, loss_limit: None };
            let ending = task.run(&mut self.devices, &mut self.allocation, &self.settings.scratch, ends, observer);
            if let Ending::Done { seconds, .. } = ending.await? {
                self.stage_seconds.combine(seconds, |total, own| total + own);
            }
            // Some systems cannot remove a file that is open.
            drop((kept, last));
            ends.output.journal.end_leg()?;
        }
    }

    fn workload(&self, problem: &Problem, dtypes: InOut<DType>, groups: usize) -> Workload {
        let (warm, groups) = (self.settings.warm_start, groups as u64);
        let HeldBytes { host, scratch } = WarmStart::bytes(problem, self.devices.host_budget / groups);
        Workload {
            size: problem.size,
            images: problem.images,
            iterations: problem.schedule.len(),
            fields: problem.constants.fields,
            options: problem.constants.pointwise.flags,
            dtypes,
            bus_types: problem.constants.bus_types,
            carry: if warm { Carry::Dual } else { Carry::Nothing },
            held: if warm {
                HeldBytes { host: groups * host, scratch: groups * scratch }
            } else {
                HeldBytes::default()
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
