//! Streams tiles through one device. This is the thread that submits work, and it copies nothing.
//!
//! The last piece of a step's upload goes with its first kernels, and the first piece of its download
//! with its last. The other pieces are spread among the kernels of the step before and of the step
//! after, so the reader, the device and the writer all work at once, also from one tile into the next.
//!
//! It is `async`, and starts no thread unless it is given a scope.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    thread::Scope,
    time::Duration,
};

use web_time::Instant;

use super::{
    StageSeconds,
    certificate::Certificate,
    io_queue::{IoQueue, lost_track},
    pass::{PassQueue, TileJob},
    piece::Piece,
    plan::DevicePlan,
    read::{Reader, Upload},
    steps::{TileStep, submissions},
    workspace::{DeviceBuffers, Slot, Workspace},
    write::{Download, Writer},
};
use crate::{
    backend::{Backend, Buffer, Command, Direction, Fence, Staging, Transfer},
    error::{Result, ensure, lock},
    kernel::InOut,
    transfer::Pool,
};

/// A wait that is shorter than this found its submission already done.
const BLOCKED_FROM: Duration = Duration::from_micros(50);

pub(super) struct Sweep<'s, 'r, 'a> {
    pass: &'s PassQueue<'r, 'a>,
    backend: &'s dyn Backend,
    device_plan: DevicePlan,
    buffers: &'s DeviceBuffers,
    upload_slots: &'s mut Pool<Staging>,
    download_slots: &'s mut Pool<Staging>,
    reader: Arc<Mutex<Reader<'s, 'r, 'a>>>,
    writer: Arc<Mutex<Writer<'s, 'r, 'a>>>,
    reading: IoQueue<'s, Upload>,
    writing: IoQueue<'s, Download>,
    /// Called as work completes. An error from it stops the sweep.
    tick: &'s mut dyn FnMut() -> Result<()>,
    /// The tile being cut into steps, and where its next step starts.
    cursor: Option<(TileJob, usize)>,
    planned: VecDeque<PlannedStep<'s, 'r, 'a>>,
    steps_planned: usize,
    /// The pieces of the planned steps that the reader has yet to be given.
    unread: VecDeque<Piece>,
    /// The pieces of the last outbox that have yet to be downloaded.
    due: VecDeque<DueDownload>,
    in_flight: VecDeque<InFlight>,
    /// Tiles taken and not finished, oldest first.
    open: VecDeque<OpenTile>,
    device_time: Duration,
    /// The device's time has been counted up to here.
    counted_until: Instant,
}

struct PlannedStep<'s, 'r, 'a> {
    step: TileStep<'s, 'r, 'a>,
    id: StepId,
    /// The pieces of its upload that have yet to be submitted.
    uploads_left: usize,
}

/// The numbers of the step and of the tile that some work belongs to.
#[derive(Clone, Copy)]
struct StepId {
    step: usize,
    tile: u64,
}

struct DueDownload {
    piece: Piece,
    id: StepId,
    ends_tile: bool,
}

/// A submission that is being put together.
#[derive(Default)]
struct Submission {
    commands: Vec<Command>,
    progress: f64,
    upload: Option<Slot>,
    download: Option<Download>,
}

/// A submission that has yet to be waited for.
struct InFlight {
    fence: Fence,
    submitted: Instant,
    id: StepId,
    progress: f64,
    upload: Option<Slot>,
    download: Option<Download>,
}

/// What a tile adds to the run, held back until it is whole in case it has to be done again.
#[derive(Default)]
struct OpenTile {
    number: u64,
    certificate: Certificate,
    progress: f64,
}

impl<'s, 'r, 'a> Sweep<'s, 'r, 'a> {
    pub fn new(
        pass: &'s PassQueue<'r, 'a>,
        backend: &'s dyn Backend,
        Workspace { device_plan, buffers, upload_slots, download_slots, incoming, outgoing, .. }: &'s mut Workspace,
        scope: Option<&'s Scope<'s, '_>>,
        tick: &'s mut dyn FnMut() -> Result<()>,
    ) -> Self {
        let reader = Arc::new(Mutex::new(Reader::new(pass, backend, incoming, scope)));
        let writer = Arc::new(Mutex::new(Writer::new(pass, backend, outgoing, scope)));
        let (its_reader, its_writer) = (reader.clone(), writer.clone());
        Self {
            pass,
            backend,
            device_plan: *device_plan,
            buffers,
            upload_slots,
            download_slots,
            reader,
            writer,
            reading: IoQueue::new(scope, move |upload| lock(&its_reader).fill(upload)),
            writing: IoQueue::new(scope, move |download| lock(&its_writer).drain(download)),
            tick,
            cursor: None,
            planned: VecDeque::new(),
            steps_planned: 0,
            unread: VecDeque::new(),
            due: VecDeque::new(),
            in_flight: VecDeque::new(),
            open: VecDeque::new(),
            device_time: Duration::ZERO,
            counted_until: Instant::now(),
        }
    }

    /// Works until the pass has no more tiles. After an error the unfinished ones are back in its
    /// queue, and the workspace is not fit for reuse.
    pub async fn run(mut self) -> Result<()> {
        let streamed = self.stream().await;
        // The buffers count against the budget until the device has let go of them.
        for sent in self.in_flight.drain(..) {
            let _ = self.backend.wait(&sent.fence).await;
        }
        let drained = self.drain_writer();
        for tile in self.open.drain(..) {
            self.pass.give_back(tile.number);
            lock(&self.pass.run.progress).done -= tile.progress;
        }
        // A failed write is reported before a lost device, because its tile may already count as finished and would not
        // be redone.
        let sink_time = lock(&self.writer).finish()?;
        drained.and(streamed)?;
        let own = StageSeconds {
            read: self.reading.busy.max(lock(&self.reader).source_time()).as_secs_f64(),
            device: self.device_time.as_secs_f64(),
            write: self.writing.busy.max(sink_time).as_secs_f64(),
        };
        lock(&self.pass.seconds).combine(own, f64::max);
        Ok(())
    }

    async fn stream(&mut self) -> Result<()> {
        loop {
            self.read_ahead();
            if let Some(planned) = self.planned.pop_front() {
                self.send(planned).await?;
            } else if !self.due.is_empty() {
                self.submit_download().await?;
            } else if self.in_flight.is_empty() {
                return Ok(());
            } else {
                self.retire().await?;
            }
        }
    }

    /// Plans a few steps, and gives the reader as many of their pieces as there are free slots.
    fn read_ahead(&mut self) {
        while self.planned.len() < self.device_plan.queue.steps + 2
            && let Some(step) = self.next_step()
        {
            let (uploads, id) = (step.uploads(), StepId { step: self.steps_planned, tile: step.job.number });
            self.planned.push_back(PlannedStep { step, id, uploads_left: uploads.len() });
            self.unread.extend(uploads);
            self.steps_planned += 1;
        }
        while !self.unread.is_empty()
            && let Some(slot) = self.upload_slots.take()
            && let Some(piece) = self.unread.pop_front()
        {
            let next = self.unread.iter().find(|next| piece.starts_samples() && next.starts_samples());
            let next_samples = next.map(|next| self.pass.run.problem.region(next.image, &next.step_window));
            self.reading.push(Upload { piece, slot, next_samples, peak: 0.0 });
        }
    }

    fn next_step(&mut self) -> Option<TileStep<'s, 'r, 'a>> {
        // With several devices, one that books tiles far ahead leaves the others idle at the end.
        if self.cursor.is_none()
            && !self.planned.is_empty()
            && !self.pass.run.has_one_device
            && self.pass.jobs_left() < 8
        {
            return None;
        }
        let (job, start) = self.cursor.take().or_else(|| {
            let job = self.pass.take()?;
            self.open.push_back(OpenTile { number: job.number, ..OpenTile::default() });
            Some((job, 0))
        })?;
        let step = TileStep::new(self.pass, self.device_plan, job, start);
        self.cursor = (!step.ends_tile()).then(|| (step.job.clone(), step.step.front.end));
        Some(step)
    }

    async fn send(&mut self, PlannedStep { step: tile_step, id, uploads_left }: PlannedStep<'s, 'r, 'a>) -> Result<()> {
        let step = &tile_step.step;
        let groups = submissions(step, &self.backend.limits());
        for (groups_left, (levels, progress)) in (0..groups.len()).rev().zip(groups) {
            let (loads, emits) = (levels.start == 0, levels.contains(&step.emit_level()));
            // The inbox must be full before it is loaded, and the outbox empty before it is filled.
            let early_uploads = if loads { uploads_left.saturating_sub(1) } else { 0 };
            self.transfer(id, early_uploads, if emits { self.due.len() } else { 0 }).await?;

            let mut submission = Submission { progress, ..Submission::default() };
            let (mut inbox, mut outbox) = (self.buffers.inbox(id.step), self.buffers.outbox(id.step));
            if loads && uploads_left > 0 {
                inbox = self.add_upload(id, &mut submission)?;
            }
            let mut download = Submission::default();
            if emits {
                let pieces = tile_step.downloads();
                let ends_tile = |index: usize| tile_step.ends_tile() && index + 1 == pieces.len();
                self.due.extend((0..).zip(&pieces).map(|(index, piece)| DueDownload {
                    piece: piece.clone(),
                    id,
                    ends_tile: ends_tile(index),
                }));
                outbox = self.add_download(&mut download)?.1;
            }
            let mailboxes = InOut { input: inbox, output: outbox };
            submission.commands.extend(tile_step.commands(levels, &self.buffers.fields, mailboxes)?);
            submission.commands.append(&mut download.commands);
            self.submit(id, Submission { download: download.download, ..submission }).await?;

            if groups_left > 0 {
                self.spread_transfers(id, groups_left).await?;
            }
        }
        Ok(())
    }

    /// Submits one of `portions` equal shares of the next step's early uploads and of the due downloads.
    async fn spread_transfers(&mut self, mut id: StepId, portions: usize) -> Result<()> {
        let mut uploads = 0;
        if let Some(next) = self.planned.front_mut() {
            (id, uploads) = (next.id, next.uploads_left.saturating_sub(1).div_ceil(portions));
            next.uploads_left -= uploads;
        }
        self.transfer(id, uploads, self.due.len().div_ceil(portions)).await
    }

    /// Submits pieces by themselves, uploads and downloads in turn. `id` is that of the uploads.
    async fn transfer(&mut self, id: StepId, uploads: usize, downloads: usize) -> Result<()> {
        for turn in 0..uploads.max(downloads) {
            if turn < uploads {
                let mut submission = Submission::default();
                self.add_upload(id, &mut submission)?;
                self.submit(id, submission).await?;
            }
            if turn < downloads {
                self.submit_download().await?;
            }
        }
        Ok(())
    }

    async fn submit_download(&mut self) -> Result<()> {
        let mut submission = Submission::default();
        let (id, _) = self.add_download(&mut submission)?;
        self.submit(id, submission).await
    }

    /// Waits for the reader's next piece, and adds its upload. Returns the step's inbox.
    fn add_upload(&mut self, id: StepId, submission: &mut Submission) -> Result<Buffer> {
        let Upload { piece, slot, peak, .. } = self.reading.pop()?.ok_or_else(lost_track)?;
        let arrived = Certificate { peak, ..Certificate::default() }.in_units(self.pass.run.problem.unit);
        self.open_tile(id)?.certificate.merge(arrived);
        let inbox = self.add_transfer(Direction::Upload, &piece, &slot, self.buffers.inbox(id.step), submission)?;
        submission.upload = Some(slot);
        Ok(inbox)
    }

    /// Waits for a free slot, and adds the download of the next piece that is due. Returns the
    /// piece's label and its step's outbox.
    fn add_download(&mut self, submission: &mut Submission) -> Result<(StepId, Buffer)> {
        let DueDownload { piece, id, ends_tile } = self.due.pop_front().ok_or_else(lost_track)?;
        let slot = match self.download_slots.take() {
            Some(slot) => slot,
            None => self.pop_written()?.ok_or_else(lost_track)?,
        };
        let outbox = self.add_transfer(Direction::Download, &piece, &slot, self.buffers.outbox(id.step), submission)?;
        let sums = Certificate { peak: self.open_tile(id)?.certificate.peak, ..Certificate::default() };
        submission.download = Some(Download { piece, slot, sums, ends_tile });
        Ok((id, outbox))
    }

    /// Returns what the kernels take as the inbox or the outbox: `mailbox`, or the slot itself.
    fn add_transfer(
        &self,
        direction: Direction,
        piece: &Piece,
        slot: &Slot,
        mailbox: Buffer,
        submission: &mut Submission,
    ) -> Result<Buffer> {
        if self.device_plan.mailboxes == 0 {
            return self.backend.bind_staging(&slot.buffer).ok_or_else(lost_track);
        }
        let whole_bytes = if direction == Direction::Upload {
            self.device_plan.inbox_bytes()
        } else {
            self.device_plan.outbox_bytes()
        };
        submission.commands.push(Command::Transfer(Transfer {
            direction,
            staging: slot.buffer.clone(),
            buffer: mailbox.clone(),
            offset: piece.offset as u64,
            bytes: piece.bytes() as u64,
            moves: slot.bytes == whole_bytes,
        }));
        Ok(mailbox)
    }

    async fn submit(
        &mut self,
        id: StepId,
        Submission { commands, progress, upload, download }: Submission,
    ) -> Result<()> {
        while self.in_flight.len() >= self.device_plan.queue.submissions {
            self.retire().await?;
        }
        let submitted = Instant::now();
        let is_alone = self.planned.is_empty() && self.cursor.is_none() && self.steps_planned == 1;
        let fence = if is_alone { self.backend.enqueue_alone(commands) } else { self.backend.enqueue(commands) }?;
        // Some drivers do the work in this very call.
        self.count_device_time(submitted);
        self.in_flight.push_back(InFlight { fence, submitted, id, progress, upload, download });
        while self.is_queue_too_deep() {
            self.retire().await?;
        }
        Ok(())
    }

    /// The device keeps a few steps queued. The slots that it does not need for them belong with
    /// the reader and the writer.
    fn is_queue_too_deep(&self) -> bool {
        let count = |holds_slot: fn(&&InFlight) -> bool| self.in_flight.iter().filter(holds_slot).count();
        let mut kernels = self.in_flight.iter().filter(|sent| sent.progress > 0.0).map(|sent| sent.id.step);
        let steps = kernels.next().zip(kernels.next_back()).map_or(0, |(oldest, newest)| newest - oldest);
        steps > self.device_plan.queue.steps
            || count(|sent| sent.upload.is_some()) > self.device_plan.upload_slots().queued
            || count(|sent| sent.download.is_some()) > self.device_plan.download_slots().queued
    }

    /// Waits for the oldest submission, and hands its slots to the reader and the writer.
    async fn retire(&mut self) -> Result<()> {
        let InFlight { fence, submitted, id, progress, upload, download } =
            self.in_flight.pop_front().ok_or_else(lost_track)?;
        let began = Instant::now();
        self.backend.wait(&fence).await?;
        // If it was still under way, the device has been at work ever since it was submitted.
        self.count_device_time(if began.elapsed() >= BLOCKED_FROM { submitted } else { began });
        self.open_tile(id)?.progress += progress;
        lock(&self.pass.run.progress).done += progress;
        download.into_iter().for_each(|download| self.writing.push(download));
        upload.into_iter().for_each(|slot| self.upload_slots.give(slot));
        self.read_ahead();
        ensure!(!self.pass.run.is_stopped(), Cancelled, "the run was stopped");
        (self.tick)()
    }

    /// Counts the time from `since` until now, but for what has been counted already.
    fn count_device_time(&mut self, since: Instant) {
        let now = Instant::now();
        self.device_time += now - since.max(self.counted_until);
        self.counted_until = now;
    }

    /// Waits for the oldest piece that the writer has, if it has one, and returns its slot.
    fn pop_written(&mut self) -> Result<Option<Slot>> {
        let Some(Download { slot, sums, ends_tile, .. }) = self.writing.pop()? else { return Ok(None) };
        self.open.front_mut().ok_or_else(lost_track)?.certificate.merge(sums);
        if ends_tile && let Some(tile) = self.open.pop_front() {
            lock(&self.pass.run.certificate).merge(tile.certificate);
        }
        Ok(Some(slot))
    }

    fn drain_writer(&mut self) -> Result<()> {
        while let Some(slot) = self.pop_written()? {
            self.download_slots.give(slot);
        }
        Ok(())
    }

    fn open_tile(&mut self, id: StepId) -> Result<&mut OpenTile> {
        self.open.iter_mut().find(|tile| tile.number == id.tile).ok_or_else(lost_track)
    }
}
