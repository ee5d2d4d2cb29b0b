//! What a run has finished, kept on the disk so that another can carry on from it.
//!
//! It lists boxes of the result, and not tiles, so the next run may have any budget or device, and
//! an unbroken run repeats no work. Data is flushed before the record that lists it as written.

use std::{
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::{
    boxes::Boxes,
    completed::{CheckpointRecord, Completed, SavedState},
    file_totals::FileTotals,
    identity::Identity,
    record::{self, Record},
    scratch_copy,
    work_folder::WorkFolder,
};
use crate::{
    DType, Source,
    denoise::{Certificate, Journal, RunParameters, SourceAndSink},
    error::{Error, Result, advise, ensure, err},
    formats::{Access, disk::flush_all},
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
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// For the copy of a pass's state, which comes on top of the denoiser's own buffers.
const COPY_BYTES: u64 = 512 << 10;

pub(super) struct Checkpoint {
    folder: PathBuf,
    /// The file or folder that the sink writes to.
    results: PathBuf,
    identity: Identity,
    kernels: String,
    done: Completed,
    /// What has been written of the image whose state is kept. Its last pass is done again whole
    /// after a break, so this counts only once it is complete.
    last_pass_boxes: Boxes,
    last_pass_sums: Certificate,
    /// A flush that fails may have dropped data, and the next one would not say so.
    flush_failed: bool,
    started: Instant,
    least_interval: Duration,
    /// When the next save of the boxes is due, and that of a pass's state.
    boxes_due: Instant,
    state_due: Instant,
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
        let (path, shown) = (work.path.join(RECORD), work.path.display().to_string());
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
            last_pass_boxes: Boxes::default(),
            last_pass_sums: Certificate::default(),
            flush_failed: false,
            started,
            least_interval,
            boxes_due: started + least_interval,
            state_due: started + 30 * least_interval,
        })
    }

    /// The samples that are written.
    pub fn samples(&self) -> u64 {
        self.done.boxes.samples()
    }

    /// Has `lay_out` open the results. If that moves the voxels, as another version's header may, they no longer count.
    pub fn reopen_results<S>(&mut self, lay_out: impl FnOnce() -> Result<S>) -> Result<S> {
        let size = || FileTotals::of(&self.results).ok().map(|totals| totals.bytes);
        let (before, sink) = (size(), lay_out()?);
        if let Some(parameters) = self.parameters().filter(|_| self.samples() > 0 && size() != before) {
            log::warn!("the output's header has another length than when the run began; starting again");
            self.begin(&parameters)?;
        }
        Ok(sink)
    }

    pub fn sums(&self) -> Certificate {
        self.done.sums
    }

    pub fn is_worth_keeping(&self) -> bool {
        let tried = self.done.parameters.as_ref().is_some_and(|parameters| !parameters.shortfalls.is_empty());
        self.is_long() && (tried || self.samples() > 0 || self.done.state.is_some())
    }

    pub fn save(&mut self) -> Result<()> {
        let began = Instant::now();
        ensure!(!self.flush_failed, Io, "{} could not be flushed to the disk", self.results.display());
        let totals = flush_all(&self.results)
            .and_then(|()| FileTotals::of(&self.results))
            .inspect_err(|_| self.flush_failed = true);
        let totals = totals.map_err(|cause| Error::file("write", &self.results, cause))?;
        let record = self.done.to_record(self.started.elapsed().as_secs_f64(), &self.kernels, totals.bytes);
        Record::new(&self.identity, record).write(&self.folder.join(RECORD))?;
        self.boxes_due = self.next_due(began);
        Ok(())
    }

    /// A short run is quicker to repeat than to resume.
    fn is_long(&self) -> bool {
        self.done.seconds > 0.0 || self.started.elapsed() >= self.least_interval
    }

    pub fn save_if_long(&mut self) -> Result<()> {
        if self.is_long() { self.save() } else { Ok(()) }
    }

    fn next_due(&self, began: Instant) -> Instant {
        Instant::now() + (WORK_PER_SAVE * began.elapsed()).clamp(self.least_interval, self.most_lost() / 3)
    }

    fn most_lost(&self) -> Duration {
        MOST_INTERVALS_LOST * self.least_interval.max(SHORTEST_INTERVAL)
    }

    fn state_path(&self, SavedState { region, steps }: &SavedState) -> PathBuf {
        let corner: String = region.iter().map(|range| format!("{}-", range.start)).collect();
        self.folder.join(format!("state-{corner}{steps}.f32"))
    }

    /// Saves with another state, and only then removes the old one's file.
    fn replace_state(&mut self, state: Option<SavedState>) -> Result<()> {
        let old = std::mem::replace(&mut self.done.state, state);
        self.save()?;
        if let Some(old) = old.filter(|old| Some(old) != self.done.state.as_ref()) {
            let _ = fs::remove_file(self.state_path(&old));
        }
        Ok(())
    }
}

fn copy_state(state: &mut dyn Source, path: &Path) -> Result<()> {
    let draft = tempfile::TempPath::try_from_path(path.with_extension("new"))?;
    let mut copy = RawVolume::named(&draft, state.shape(), DType::F32)?;
    let whole = whole(state.shape());
    scratch_copy::copy(state, &Access::Any, &whole, &mut copy, COPY_BYTES, &mut |_| Ok(()))?;
    drop(copy);
    Ok(flush_all(&draft).and_then(|()| fs::rename(&draft, path))?)
}

impl Journal for Checkpoint {
    fn parameters(&self) -> Option<RunParameters> {
        self.done.parameters.clone()
    }

    fn begin(&mut self, parameters: &RunParameters) -> Result<()> {
        let was_begun = self.done.parameters.replace(parameters.clone()).is_some();
        (self.done.boxes, self.done.sums, self.last_pass_boxes, self.last_pass_sums) = Default::default();
        // The old boxes are about to be overwritten.
        if was_begun && self.folder.join(RECORD).exists() { self.replace_state(None) } else { Ok(()) }
    }

    fn left(&self, wanted: &[Range<usize>]) -> (Certificate, Vec<Region>) {
        let mut covered = self.done.boxes.clone();
        let unfinished = self.done.state.iter().map(|state| &state.region).filter(|region| covered.insert(region) > 0);
        let unfinished: Vec<Region> = unfinished.cloned().collect();
        (self.done.sums, unfinished.into_iter().chain(covered.complement(wanted)).collect())
    }

    fn written(&mut self, region: &[Range<usize>], sums: Certificate) -> Result<()> {
        let holds = |image: &Region| image.iter().zip(region).all(|(a, b)| a.start <= b.start && b.end <= a.end);
        let Some(image) = self.done.state.as_ref().map(|state| &state.region).filter(|image| holds(image)) else {
            add(&mut self.done.boxes, &mut self.done.sums, region, sums);
            return if Instant::now() >= self.boxes_due { self.save() } else { Ok(()) };
        };
        add(&mut self.last_pass_boxes, &mut self.last_pass_sums, region, sums);
        if self.last_pass_boxes.samples() < volume_len(image) {
            return Ok(());
        }
        add(&mut self.done.boxes, &mut self.done.sums, image, std::mem::take(&mut self.last_pass_sums));
        self.last_pass_boxes = Boxes::default();
        self.replace_state(None)
    }

    fn passed(&mut self, region: &[Range<usize>], steps: usize, state: &mut dyn Source) -> Result<()> {
        let began = Instant::now();
        if began < self.state_due {
            return Ok(());
        }
        let entry = SavedState { region: region.to_vec(), steps };
        let path = self.state_path(&entry);
        // The run needs the disk more than its checkpoint does.
        let bytes = 4 * state.shape().iter().map(|&side| side as u64).product::<u64>();
        if self.has_room_for(2 * bytes) && copy_state(state, &path).is_ok() {
            self.replace_state(Some(entry))?;
        } else {
            log::warn!("there is no room in {} to keep this pass in the checkpoint", self.folder.display());
        }
        self.state_due = self.next_due(began).max(began + 30 * self.least_interval);
        Ok(())
    }

    fn state(&mut self, region: &[Range<usize>], shape: &[usize]) -> Option<(usize, Box<dyn SourceAndSink>)> {
        // A last pass that was under way is done again.
        (self.last_pass_boxes, self.last_pass_sums) = Default::default();
        let entry = self.done.state.as_ref().filter(|state| state.region == region)?;
        let path = self.state_path(entry);
        let bytes = 4 * shape.iter().map(|&side| side as u64).product::<u64>();
        let file = File::open(&path).ok().filter(|file| file.metadata().is_ok_and(|found| found.len() == bytes))?;
        Some((entry.steps, Box::new(RawVolume::new(file, path.display(), shape, DType::F32, 0, false))))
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
