//! A run that is only queued on the device, and not waited for.
//!
//! That is possible where the source, the sink and any warm start all lie on the device. The certificate's sums then
//! stay there too, in a log, until somebody asks for them.

use std::ops::Range;

use super::{
    certificate::Certificate,
    device_set::DeviceWorker,
    io_queue::lost_track,
    pass::PassQueue,
    plan::MIN_DEPTH,
    problem::Problem,
    run::Run,
    steps::{TileStep, submissions},
};
use crate::{
    DType, Device, DeviceArray,
    error::Result,
    kernel::{InOut, Mailbox, VOXELS_PER_SUM},
    transfer,
};

/// The sums of one run, which has an entry for each group of channels.
#[derive(Default)]
pub(super) struct SumsLog {
    array: Option<DeviceArray>,
    entries: Vec<Entry>,
}

struct Entry {
    words: Range<usize>,
    sums_per_group: usize,
    samples: u64,
    /// As the [problem's](Problem::unit).
    unit: f64,
}

impl SumsLog {
    /// The most that `groups` such problems need, if each image is one sweep. Each step rounds its count of sums up.
    pub fn bytes(problem: &Problem, groups: usize) -> u64 {
        let voxels: u64 = problem.size.iter().map(|&side| side as u64).product();
        let of_an_image = voxels / VOXELS_PER_SUM as u64 + problem.size[0].div_ceil(MIN_DEPTH) as u64 + 2;
        4 * problem.constants.fields.sums() as u64 * of_an_image * problem.images * groups as u64
    }

    /// Forgets the last run's sums.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn reserve(&mut self, device: &Device, bytes: u64) -> Result<()> {
        let shape = [bytes as usize / 4];
        if self.array.as_ref().is_none_or(|array| array.shape() != shape) {
            self.array = None;
            self.array = Some(DeviceArray::allocate(device, &shape, DType::F32)?);
        }
        Ok(())
    }

    /// Queues all of a [resident](Run::is_resident) run, whose images must each be one sweep.
    pub fn queue(&mut self, worker: &DeviceWorker, run: &Run<'_>) -> Result<()> {
        let (workspace, log) = worker.workspace.as_ref().zip(self.array.as_ref()).ok_or_else(lost_track)?;
        let (backend, buffers, fields) = (worker.device.backend(), &workspace.buffers, run.constants.fields);
        let pass = PassQueue::new(run, 0, 0..run.problem.images, run.problem.wanted.clone());
        let first_word = self.entries.last().map_or(0, |entry| entry.words.end);
        let (mut words, mut samples) = (first_word..first_word, 0);
        let mut next = pass.take().map(|job| (job, 0));
        while let Some((job, start)) = next {
            let tile_step = TileStep::new(&pass, workspace.device_plan, job, start);
            let (step, mut commands) = (&tile_step.step, Vec::new());
            for (levels, _) in submissions(step, &backend.limits()) {
                let mailboxes = InOut { input: buffers.inbox(0), output: buffers.outbox(0) };
                commands.extend(tile_step.commands(levels, &buffers.fields, mailboxes)?);
            }
            let Mailbox { sums_start, fields_start, .. } = step.outbox();
            let place = words.end..words.end + fields_start - sums_start;
            if !place.is_empty() {
                commands.push(log.scatter(std::slice::from_ref(&place), &buffers.outbox(0), sums_start)?);
            }
            backend.enqueue(commands)?;
            // Each sample of a resident array is one word.
            (words.end, samples) = (place.end, samples + sums_start as u64);
            next = match tile_step.ends_tile() {
                true => pass.take().map(|job| (job, 0)),
                false => Some((tile_step.job.clone(), step.front.end)),
            };
        }
        self.entries.push(Entry { words, sums_per_group: fields.sums(), samples, unit: run.problem.unit });
        Ok(())
    }

    /// Waits for the run, and adds up its sums.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only Python's runs are queued"))]
    pub fn read(&self) -> Result<Certificate> {
        let mut total = Certificate::default();
        for Entry { words, sums_per_group, samples, unit } in &self.entries {
            let (log, mut sums) = (self.array.as_ref().ok_or_else(lost_track)?, vec![0.0_f32; words.len()]);
            transfer::fetch(log.device(), &log.buffer, 4 * words.start as u64, bytemuck::cast_slice_mut(&mut sums))?;
            let mut own = Certificate { samples: *samples, ..Certificate::default() };
            own.add_groups(&sums, *sums_per_group);
            total.merge(own.in_units(*unit));
        }
        Ok(total)
    }
}
