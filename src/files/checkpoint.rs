//! What a run has finished, kept on the disk so that another can carry on from it.
//!
//! It lists boxes of the result, and not tiles, so the next run may have any budget or device, and
//! an unbroken run repeats no work. Data is flushed before the record that lists it as written.

use std::{
    fs::{self, File},
    ops::Range,
    path::PathBuf,
    time::{Duration, Instant},
};

use super::{
    boxes::Boxes,
    completed::{CheckpointRecord, Completed, NextState, SavedState},
    file_totals::FileTotals,
    identity::Identity,
    record::{self, Record},
    relayout::relay,
    work_folder::WorkFolder,
};
use crate::{
    DType, ErrorKind, Sink,
    denoise::{Certificate, Journal, Leg, RunParameters, SourceAndSink},
    error::{Error, Result, advise, ensure, err},
    formats::{Header, Target, disk::flush_all},
    kernel::Window,
    volume::{RawVolume, Region, volume_len, whole},
};

pub(super) const RECORD: &str = "checkpoint.json";
/// A run that is not told to resume discards a checkpoint that holds less work than this.
const PRECIOUS_SECONDS: f64 = 60.0;
/// Saving takes at most about a tenth of a run's time, unless that would let a break lose too much.
const WORK_PER_SAVE: u32 = 10;
/// A break loses at most about this many of the least intervals of work.
const MOST_INTERVALS_LOST: u32 = 300;
/// For that limit, an interval counts as at least this long. No disk could keep up with less.
const SHORTEST_INTERVAL: Duration = Duration::from_micros(200);

pub(super) struct Checkpoint {
    folder: PathBuf,
    /// The file or folder that the sink writes to.
    results: PathBuf,
    identity: Identity,
    kernels: String,
    done: Completed,
    /// A flush that fails may have dropped data, and the next one would not say so.
    flush_failed: bool,
    started: Instant,
    least_interval: Duration,
    /// When the next save is due.
    due: Instant,
}

/// What to do with a checkpoint that is there already.
#[derive(Clone, Copy)]
pub(super) struct ResumePolicy {
    pub resume: bool,
    pub force: bool,
}

fn least_interval() -> Result<Duration> {
    const NAME: &str = "STILLVOX_CHECKPOINT_SECONDS";
    let Some(text) = std::env::var_os(NAME).filter(|text| !text.is_empty()) else { return Ok(Duration::from_secs(1)) };
    let seconds = text.to_string_lossy().trim().parse::<f64>().ok().filter(|seconds| (0.0..=1e9).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| err!(InvalidArgument, "{NAME} must be a number of seconds"))
}

impl Checkpoint {
    /// Resumes the folder's checkpoint, or empties the folder. A refusal leaves it as it is.
    pub fn open(
        work: &mut WorkFolder,
        results: PathBuf,
        identity: Identity,
        kernels: String,
        wanted: &[Range<usize>],
        ResumePolicy { resume, force }: ResumePolicy,
    ) -> Result<Self> {
        let (path, shown) = (work.path.join(RECORD).into(), work.path.display().to_string());
        let (started, least_interval) = (Instant::now(), least_interval()?);
        let mut done = Completed::default();
        match Record::<CheckpointRecord>::read(&path) {
            Ok(Some(found)) if resume => {
                if let Err(difference) = found.check_is_of(&identity) {
                    let error = difference.about(format_args!("cannot resume the run in {shown}"));
                    let error = error.then("; to start again, use ").then_setting("force", "true");
                    return Err(error.then(" without ").then_setting("resume", ""));
                }
                done = Completed::from_record(&found.body, wanted).ok_or_else(|| record::damaged(&path))?;
                if FileTotals::of(&results).ok().map(|now| now.bytes) != Some(found.body.result_bytes) {
                    log::warn!("the results in {shown} are gone or cut short; starting again");
                    done = Completed::default();
                } else if found.body.kernels != kernels {
                    let earlier = found.body.kernels;
                    log::warn!(
                        "the run began with {earlier}; the rest will agree with that to 1e-5, but not in every bit"
                    );
                }
            }
            Ok(Some(found)) => {
                let seconds = found.body.seconds;
                if !force && seconds >= PRECIOUS_SECONDS {
                    let error = err!(Io, "{shown} holds {:.0} min of an unfinished run; add ", seconds / 60.0);
                    let error = error.then_setting("resume", "true").then(" to carry on, or ");
                    return Err(error.then_setting("force", "true").then(" to start again"));
                }
                advise!(Info, [resume], "discarding the unfinished run in {shown}");
            }
            Err(error) if resume || !force => return Err(error),
            _ => {}
        }
        if done.parameters.is_none() {
            work.clear().map_err(|cause| Error::file("empty", &work.path, cause))?;
        } else {
            log::info!("resuming with {:.0}% written", 100.0 * done.boxes.samples() as f64 / volume_len(wanted) as f64);
        }

        Ok(Self {
            folder: work.path.clone(),
            results,
            identity,
            kernels,
            done,
            flush_failed: false,
            started,
            least_interval,
            due: started + least_interval,
        })
    }

    /// The samples that are written.
    pub fn samples(&self) -> u64 {
        self.done.boxes.samples()
    }

    /// Opens the draft, with the voxels that are written. Another version's header may have put those elsewhere.
    pub fn reopen_draft(&mut self, target: &Target, header: &Header, budget: u64) -> Result<Box<dyn Sink>> {
        if let Some(parameters) = self.parameters().filter(|_| self.samples() > 0) {
            match relay(target, &self.results, header, self.done.boxes.regions(), budget) {
                Ok(false) => {}
                Ok(true) => self.save()?,
                Err(error) if error.kind() == ErrorKind::Io => return Err(error),
                Err(error) => {
                    log::warn!(
                        "the output's header has another length than when the run began, and {error}; starting again"
                    );
                    self.begin(&parameters)?;
                }
            }
        }
        target.create(&self.results, header)
    }

    pub fn sums(&self) -> Certificate {
        self.done.sums
    }

    pub fn is_worth_keeping(&self) -> bool {
        let tried = self.done.parameters.as_ref().is_some_and(|parameters| !parameters.shortfalls.is_empty());
        self.is_long() && (tried || self.samples() > 0 || self.region_in_legs().is_some())
    }

    /// Flushes the results, and the state that is being written.
    fn flush(&mut self) -> Result<()> {
        ensure!(!self.flush_failed, Io, "{} could not be flushed to the disk", self.folder.display());
        let state = self.done.next_state.as_ref().map(|next| self.state_path(&next.state));
        // A state's file may have been deleted since the last run, which is found out when it is needed.
        let mut paths = state.filter(|path| path.exists()).into_iter().chain([self.results.clone()]);
        let flushed = paths.try_for_each(|path| flush_all(&path).map_err(|cause| Error::file("write", &path, cause)));
        flushed.inspect_err(|_| self.flush_failed = true)
    }

    pub fn save(&mut self) -> Result<()> {
        let began = Instant::now();
        self.flush()?;
        let totals = FileTotals::of(&self.results).map_err(|cause| Error::file("write", &self.results, cause))?;
        let record = self.done.to_record(self.started.elapsed().as_secs_f64(), &self.kernels, totals.bytes);
        let offset = self.done.parameters.as_ref().map_or(0.0, |parameters| parameters.offset);
        Record::new(&self.identity, record).with_offset(offset).write(&self.folder.join(RECORD).into())?;
        let interval = (WORK_PER_SAVE * began.elapsed()).clamp(self.least_interval, self.most_lost() / 3);
        self.due = Instant::now() + interval;
        Ok(())
    }

    /// A short run is quicker to repeat than to resume.
    fn is_long(&self) -> bool {
        self.done.seconds > 0.0 || self.started.elapsed() >= self.least_interval
    }

    pub fn save_if_long(&mut self) -> Result<()> {
        if self.is_long() { self.save() } else { Ok(()) }
    }

    fn most_lost(&self) -> Duration {
        MOST_INTERVALS_LOST * self.least_interval.max(SHORTEST_INTERVAL)
    }

    fn state_path(&self, SavedState { region, steps }: &SavedState) -> PathBuf {
        let corner: String = region.iter().map(|range| format!("{}-", range.start)).collect();
        self.folder.join(format!("state-{corner}{steps}.f32"))
    }

    /// Saves without states that have been given up, and only then removes their files.
    fn save_without(&mut self, old: impl IntoIterator<Item = SavedState>) -> Result<()> {
        self.save()?;
        for state in old {
            let _ = fs::remove_file(self.state_path(&state));
        }
        Ok(())
    }

    fn save_if_due(&mut self) -> Result<()> {
        if Instant::now() >= self.due { self.save() } else { Ok(()) }
    }

    fn take_states(&mut self) -> Vec<SavedState> {
        self.done.state.take().into_iter().chain(self.done.next_state.take().map(|next| next.state)).collect()
    }

    /// The region of the image that is being denoised in legs.
    fn region_in_legs(&self) -> Option<&Region> {
        let next = self.done.next_state.as_ref().map(|next| &next.state);
        self.done.state.as_ref().or(next).map(|state| &state.region)
    }

    /// A state's file, if it is there and has the size for this shape.
    fn open_state(&self, state: &SavedState, shape: &[usize]) -> Option<File> {
        let is_whole = |file: &File| file.metadata().is_ok_and(|found| found.len() == 4 * volume_len(&whole(shape)));
        File::open(self.state_path(state)).ok().filter(is_whole)
    }
}

impl Journal for Checkpoint {
    fn parameters(&self) -> Option<RunParameters> {
        self.done.parameters.clone()
    }

    fn begin(&mut self, parameters: &RunParameters) -> Result<()> {
        let was_begun = self.done.parameters.replace(parameters.clone()).is_some();
        (self.done.boxes, self.done.sums) = Default::default();
        let old = self.take_states();
        // The old boxes are about to be overwritten.
        if was_begun && self.folder.join(RECORD).exists() { self.save_without(old) } else { Ok(()) }
    }

    fn left(&self, wanted: &[Range<usize>]) -> (Certificate, Vec<Region>) {
        let mut covered = self.done.boxes.clone();
        let in_legs = self.region_in_legs().filter(|region| covered.insert(region) > 0).cloned();
        (self.done.sums, in_legs.into_iter().chain(covered.complement(wanted)).collect())
    }

    fn written(&mut self, region: &[Range<usize>], sums: Certificate) -> Result<()> {
        add(&mut self.done.boxes, &mut self.done.sums, region, sums);
        if self.region_in_legs().is_some_and(|image| self.unwritten(image).is_empty()) {
            let old = self.take_states();
            return self.save_without(old);
        }
        self.save_if_due()
    }

    fn unwritten(&self, region: &[Range<usize>]) -> Vec<Region> {
        self.done.boxes.complement(region)
    }

    fn state(&mut self, region: &[Range<usize>], shape: &[usize]) -> Option<(usize, Box<dyn SourceAndSink>)> {
        let state = self.done.state.as_ref().filter(|state| state.region == region)?;
        let (file, path) = (self.open_state(state, shape)?, self.state_path(state));
        Some((state.steps, Box::new(RawVolume::new(file, path.display(), shape, DType::F32, 0, false))))
    }

    fn unfinished_leg(&self, region: &[Range<usize>]) -> Option<usize> {
        self.done.next_state.as_ref().filter(|next| next.state.region == region).map(|next| next.state.steps)
    }

    fn begin_leg(&mut self, region: &[Range<usize>], steps: usize, shape: &[usize]) -> Result<Leg> {
        let state = SavedState { region: region.into(), steps };
        let earlier = self.done.next_state.take_if(|next| next.state == state);
        let earlier = earlier.filter(|_| self.open_state(&state, shape).is_some());
        // No record may describe a file that is about to be made afresh.
        let lost = self.done.state.take_if(|last| last.steps >= steps);
        if earlier.is_none() {
            let old = lost.into_iter().chain(self.done.next_state.take().map(|next| next.state)).collect::<Vec<_>>();
            self.save_without(old)?;
        }
        let path = self.state_path(&state);
        let next = self.done.next_state.insert(earlier.unwrap_or(NextState { state, windows: Boxes::default() }));
        let volume = RawVolume::named(&path, shape, DType::F32)?;
        let unwritten = next.windows.complement(&whole(&shape[shape.len() - 3..]));
        Ok(Leg { state: Box::new(volume), unwritten: unwritten.into_iter().flat_map(Window::try_from).collect() })
    }

    fn state_written(&mut self, window: &Window) -> Result<()> {
        if let Some(next) = &mut self.done.next_state {
            next.windows.insert(window);
        }
        self.save_if_due()
    }

    fn end_leg(&mut self) -> Result<()> {
        self.flush()?;
        let old = std::mem::replace(&mut self.done.state, self.done.next_state.take().map(|next| next.state));
        self.save_without(old)
    }

    fn abandon_leg(&mut self) -> Result<()> {
        // The file goes first, since a full disk may have no room for the record until then.
        let Some(next) = self.done.next_state.take() else { return Ok(()) };
        let _ = fs::remove_file(self.state_path(&next.state));
        self.save()
    }

    fn loss_limit(&self) -> Option<Duration> {
        Some(self.most_lost())
    }

    fn has_room_for(&self, bytes: u64) -> bool {
        super::disk_space::free_bytes(&self.folder) > bytes
    }
}

/// If a region is written twice, its gap and its rounding are counted twice, so that the total is still an upper bound.
fn add(boxes: &mut Boxes, total: &mut Certificate, region: &[Range<usize>], mut sums: Certificate) {
    let (new, whole) = (boxes.insert(region), volume_len(region));
    if new < whole {
        let share = new as f64 / whole as f64;
        (sums.squared_change, sums.samples) = (sums.squared_change * share, (sums.samples as f64 * share) as u64);
    }
    total.merge(sums);
}
