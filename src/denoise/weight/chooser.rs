//! Turns the settings into searches, and gathers what they find for each channel into one choice.

use std::collections::BTreeMap;

use super::{
    channel::Channel,
    model::{Options, Search},
    noise::Care,
    places::{Places, is_default_run},
    risk::Trial,
    search,
    solver::{Setup, TrialSolver},
};
use crate::{
    Model, Noise, Source,
    denoise::{choice::Choice, problem_settings::ProblemSettings, shot_noise::Camera},
    error::{Result, advise},
    number::{self, to_digits},
};

/// With fewer iterations TGV is far from its solution, so it is not chosen.
const LEAST_TGV_ITERATIONS: usize = 50;
/// A weight changes almost nothing if it is less than this share of the median step between neighbours.
const SLIGHT_WEIGHT: f64 = 0.1;

/// What the data says.
pub(in crate::denoise) struct Chosen {
    /// A channel in which no noise was found has a weight of zero.
    pub choice: Choice,
    /// The count, if the model was chosen too.
    pub iterations: Option<usize>,
    /// For a default run: whether the noise grows with the brightness, and whether a weight that is not zero changes
    /// almost nothing, beside the differences between neighbours. Either is a reason to suggest another model.
    pub sees_shot_noise: bool,
    pub changes_little: bool,
}

/// What is kept of a channel once its sample is dropped.
#[derive(Clone, Copy)]
struct Finding {
    weight: f64,
    camera: Camera,
    /// The median step between neighbours.
    unit: f64,
    sees_shot_noise: bool,
    disagreement: Option<f64>,
    share_below_offset: f64,
}

pub(super) struct Chooser<'a> {
    problem: &'a ProblemSettings,
    places: &'a Places,
    care: Care,
    solver: TrialSolver,
    /// One for each channel that has been measured.
    findings: BTreeMap<usize, Finding>,
}

impl<'a> Chooser<'a> {
    pub fn new(problem: &'a ProblemSettings, places: &'a Places) -> Result<Self> {
        let (care, solver) = (
            if is_default_run(problem) { Care::Quick } else { Care::Thorough },
            TrialSolver::new(places, problem.norm)?,
        );
        Ok(Self { problem, places, care, solver, findings: BTreeMap::new() })
    }

    pub fn measure(&mut self, group: &[usize], source: &mut dyn Source, buffer_bytes: u64) -> Result<Vec<Channel>> {
        let (given, expects_shot_noise) = (self.problem.typical_choice(), self.problem.noise() == Some(Noise::Poisson));
        let measure = |(&at, sample)| {
            let camera = given.camera(at).filter(|_| self.problem.camera.is_some());
            let channel = Channel::new(sample, self.care, expects_shot_noise, camera);
            let weight = if self.problem.weight.is_some() { given.weight(at) } else { 0.0 };
            let Channel { camera, sees_shot_noise, disagreement, .. } = channel;
            let share_below_offset = channel.sample.share_below(&camera);
            self.findings.insert(
                at,
                Finding {
                    weight,
                    camera,
                    unit: channel.sample.unit,
                    sees_shot_noise,
                    disagreement,
                    share_below_offset,
                },
            );
            channel
        };
        Ok(group.iter().zip(self.places.read(group, source, buffer_bytes)?).map(measure).collect())
    }

    /// Chooses what all channels share, and the weights of these.
    pub fn decide(&mut self, group: &[usize], channels: Vec<Channel>) -> Result<(Setup, Option<usize>)> {
        let (problem, is_given) = (self.problem, self.problem.weight.is_some());
        let stabilises = match problem.noise() {
            None if channels.iter().any(|channel| channel.sees_shot_noise) => None,
            noise => Some(noise == Some(Noise::Poisson)),
        };
        let may_be_tgv = problem.may_be_tgv() && problem.iterations() >= LEAST_TGV_ITERATIONS;
        let mut options = Options {
            tv: problem.model != Model::Tgv,
            tgv: problem.model == Model::Tgv || may_be_tgv,
            tgv_ratio: problem.tgv_ratio,
            stabilises,
            weights: None,
        };
        let plain = Setup::tv(stabilises == Some(true));
        let unsearched = Setup { tgv_ratio: problem.typical_choice().tgv_ratio.filter(|_| !options.tv), ..plain };
        if self.care == Care::Quick || (is_given && problem.model != Model::Auto) {
            group.iter().zip(channels).try_for_each(|(&at, channel)| self.follow(at, channel, unsearched))?;
            return Ok((unsearched, None));
        }

        let size = if problem.couple_channels { group.len() } else { 1 };
        let is_wanted = |members: &[usize]| !is_given || self.findings[&members[0]].weight > 0.0;
        let problems = group.chunks(size).zip(channels.chunks(size)).filter(|(members, _)| is_wanted(members));
        let (members, trials): (Vec<&[usize]>, Vec<Trial<'_>>) =
            problems.filter_map(|(members, channels)| Some((members, Trial::new(channels)?))).unzip();
        options.weights = is_given.then(|| members.iter().map(|members| self.findings[&members[0]].weight).collect());
        let is_count_open = problem.model == Model::Auto && problem.iterations.is_none() && problem.tolerance.is_none();
        if trials.is_empty() {
            return Ok((unsearched, is_count_open.then(|| problem.method().default_iterations())));
        }
        let mut search = Search::new(&trials, &mut self.solver, &options)?;
        let best = search.best()?;
        let iterations = is_count_open.then(|| search.iterations(&best, problem.method())).transpose()?;
        for (members, own) in members.iter().zip(&best.bests) {
            members.iter().for_each(|&at| self.set_weight(at, own.weight));
        }
        Ok((best.setup, iterations))
    }

    /// Chooses one channel's weight for a model that is settled.
    pub fn follow(&mut self, at: usize, channel: Channel, setup: Setup) -> Result<()> {
        let channels = [channel];
        if let Some(trial) = self.problem.weight.is_none().then(|| Trial::new(&channels)).flatten() {
            let weight = search::best_weight(&trial, &mut self.solver, setup)?;
            self.set_weight(at, weight);
        }
        Ok(())
    }

    /// Three digits can be typed again, and hide the last bits, which differ from one CPU to the next.
    fn set_weight(&mut self, at: usize, weight: f64) {
        self.findings.entry(at).and_modify(|finding| finding.weight = to_digits(weight.min(1e308), 3));
    }

    pub fn finish(self, setup: Setup, iterations: Option<usize>) -> Chosen {
        let (problem, findings) = (self.problem, || self.findings.values());
        let mut choice = Choice { tgv_ratio: setup.tgv_ratio, ..problem.typical_choice() };
        if problem.weight.is_none() {
            let count = if problem.couple_channels { 1 } else { self.findings.len() };
            choice.weights = findings().take(count).map(|finding| finding.weight).collect();
        }
        if problem.camera.is_none() {
            choice.cameras = findings().filter(|_| setup.stabilises).map(|finding| finding.camera).collect();
        }
        if setup.stabilises {
            self.warn_of_cameras();
        }
        let is_slight = |finding: &Finding| finding.weight > 0.0 && finding.weight < SLIGHT_WEIGHT * finding.unit;
        Chosen {
            choice,
            iterations,
            sees_shot_noise: self.care == Care::Quick && findings().any(|finding| finding.sees_shot_noise),
            changes_little: self.care == Care::Quick && findings().any(is_slight),
        }
    }

    /// Of the first channel to which each warning applies.
    fn warn_of_cameras(&self) {
        let named = |at: usize| if self.findings.len() > 1 { format!("channel {at}") } else { "the input".into() };
        if let Some((at, factor)) = self.findings.iter().find_map(|(&at, finding)| Some((at, finding.disagreement?))) {
            let (name, factor) = (named(at), number::rounded(factor));
            advise!(
                Warn,
                [camera],
                "the noise of {name} has {factor} times the variance that the camera predicts; check the camera, or \
                 leave it out to have it estimated"
            );
        }
        if let Some((&at, finding)) = self.findings.iter().find(|(_, finding)| finding.share_below_offset > 1e-3) {
            advise!(
                Warn,
                [fill],
                "{}% of {} lies far below the camera's offset of {}, and is raised to it; if that is padding, give its \
                 value",
                number::rounded(100.0 * finding.share_below_offset),
                named(at),
                number::exact(finding.camera.offset)
            );
        }
        let lacking = self.findings.iter().find(|(_, finding)| !finding.sees_shot_noise && finding.weight > 0.0);
        if let Some((&at, _)) = lacking.filter(|_| self.problem.noise.is_some() && self.problem.camera.is_none()) {
            advise!(
                Warn,
                [camera],
                "the noise of {} does not grow with its brightness, so it is treated much as Gaussian noise; if you \
                 know the camera, give it",
                named(at)
            );
        }
    }
}
