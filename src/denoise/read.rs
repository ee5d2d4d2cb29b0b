//! The first stage of the pipeline: from the source, and from the state of the last pass, to the
//! staging buffers that are uploaded.

use std::{sync::atomic::Ordering, thread::Scope, time::Duration};

use super::{
    convert::Scale,
    copy_threads::{BLOCK_SAMPLES, CopyThreads, SampleFormat},
    io_queue::{IoQueue, lost_track},
    pass::PassQueue,
    piece::{Content, Piece, Segment},
    workspace::{HostBuffers, Slot},
};
use crate::{
    Samples,
    backend::{Backend, ByteWriter},
    error::{Result, err, lock},
    kernel::BusType,
    volume::{Region, SourceBlock, region_len},
};

/// A piece, and the staging buffer that it is read into.
pub(super) struct Upload {
    pub piece: Piece,
    pub slot: Slot,
    /// The samples of the next step, if this piece starts a step's and the next are known.
    pub next_samples: Option<Region>,
    /// The largest magnitude that was rounded or scaled on the way.
    pub peak: f32,
}

/// All the samples of one step, with each channel apart.
struct Slab<'s> {
    region: Region,
    samples: &'s mut [Samples],
}

pub(super) struct Reader<'s, 'r, 'a> {
    pass: &'s PassQueue<'r, 'a>,
    backend: &'s dyn Backend,
    threads: &'s CopyThreads,
    field_scratch: &'s mut [u8],
    /// A source that offers no blocks is read a step ahead into slabs, on a thread of its own. For
    /// one that does, a slab is only scratch space.
    slab_queue: IoQueue<'s, Slab<'s>>,
    free_slabs: Vec<&'s mut [Samples]>,
    current_slab: Option<&'s mut [Samples]>,
    is_next_slab_queued: bool,
}

impl<'s, 'r, 'a> Reader<'s, 'r, 'a> {
    pub fn new(
        pass: &'s PassQueue<'r, 'a>,
        backend: &'s dyn Backend,
        HostBuffers { slabs, field_scratch, threads }: &'s mut HostBuffers,
        scope: Option<&'s Scope<'s, '_>>,
    ) -> Self {
        let read = |Slab { region, samples }: &mut Slab<'_>| {
            samples.iter_mut().enumerate().try_for_each(|(channel, samples)| {
                let region = pass.run.problem.in_channel(region.clone(), channel);
                samples.set_len(region_len(&region));
                lock(&pass.run.source).read(&region, samples)
            })
        };
        Self {
            pass,
            backend,
            threads,
            field_scratch,
            slab_queue: IoQueue::new(scope.filter(|_| !pass.run.source_has_blocks), read),
            free_slabs: slabs.iter_mut().map(Vec::as_mut_slice).collect(),
            current_slab: None,
            is_next_slab_queued: false,
        }
    }

    /// The time that the source has spent on slabs.
    pub fn source_time(&self) -> Duration {
        self.slab_queue.busy
    }

    pub fn fill(&mut self, Upload { piece, slot, next_samples, peak }: &mut Upload) -> Result<()> {
        // The source may use the device, so it is not waited for while a staging buffer is mapped.
        if piece.starts_samples() && !self.pass.run.source_has_blocks {
            self.take_slab(piece, next_samples.take())?;
        }
        let backend = self.backend;
        backend.write(&slot.buffer, &mut |mut staging| {
            for segment in &piece.segments {
                let place = staging.part(segment.bytes.clone());
                match segment.content {
                    Content::Samples(bus_type, channel) => {
                        *peak = peak.max(self.fill_samples(piece, segment, bus_type, channel, place)?);
                    }
                    Content::Field(field) => self.fill_field(piece, segment, field, place)?,
                    Content::Sums(_) => {}
                }
            }
            Ok(())
        })
    }

    /// Waits for this step's slab, and has the next one read meanwhile.
    fn take_slab(&mut self, piece: &Piece, next: Option<Region>) -> Result<()> {
        self.free_slabs.extend(self.current_slab.take());
        let own = (!self.is_next_slab_queued).then(|| self.pass.run.problem.region(piece.image, &piece.step_window));
        self.is_next_slab_queued = next.is_some();
        for region in own.into_iter().chain(next) {
            self.slab_queue.push(Slab { region, samples: self.free_slabs.pop().ok_or_else(lost_track)? });
        }
        self.current_slab = self.slab_queue.pop()?.map(|slab| slab.samples);
        Ok(())
    }

    /// Returns the peak.
    fn fill_samples(
        &mut self,
        piece: &Piece,
        segment: &Segment,
        bus_type: BusType,
        channel: usize,
        place: ByteWriter<'_>,
    ) -> Result<f32> {
        let run = self.pass.run;
        let format = SampleFormat { dtype: run.dtypes.input, bus_type };
        let ingest = |samples: &[u8], place: ByteWriter<'_>| {
            run.problem.conversions[channel].ingest(&run.constants, format.dtype, samples, place)
        };
        let peaks = if let Some(slab) = &self.current_slab {
            let (size, range) = (format.dtype.bytes(), piece.samples_of(segment));
            let samples = slab[channel].as_bytes().get(size * range.start..size * range.end).ok_or_else(lost_track)?;
            let blocks = samples.chunks(size * BLOCK_SAMPLES).map(SourceBlock::Memory).collect();
            self.threads.fill(blocks, format, &mut [], place, ingest)?
        } else {
            let scratch = self.free_slabs.first_mut().ok_or_else(lost_track)?[0].as_scratch();
            let region = run.problem.in_channel(run.problem.region(piece.image, &segment.window), channel);
            let mut source = lock(&run.source);
            let blocks = source.blocks(&region, format.block_samples(scratch)).ok_or_else(lost_track)?;
            self.threads.fill(blocks, format, scratch, place, ingest)?
        };
        if !peaks.iter().all(|&peak| peak <= Scale::MAX_MAGNITUDE) {
            run.met_unusable.store(true, Ordering::Relaxed);
            return Err(err!(InvalidData, "the input holds a value that cannot be used"));
        }
        Ok(peaks.into_iter().fold(0.0, f32::max))
    }

    fn fill_field(&mut self, piece: &Piece, segment: &Segment, field: usize, place: ByteWriter<'_>) -> Result<()> {
        let store = self.pass.restored_from().ok_or_else(lost_track)?;
        let (mut volume, region) = (store.volume()?, store.region(piece.image, field, &segment.window));
        let most = SampleFormat::FIELD.block_samples(self.field_scratch);
        let blocks = (&mut **volume as &mut dyn crate::Source).blocks(&region, most).ok_or_else(lost_track)?;
        let mut rings = self.pass.run.constants.fields.rings(false).filter(|ring| ring.travels_with(store.carry));
        let gain = self.pass.restoring_gains().of(rings.nth(field).ok_or_else(lost_track)?.field);
        let restore = |values: &[u8], place: ByteWriter<'_>| match gain {
            1.0 => place.copy(values),
            _ => place.convert(bytemuck::cast_slice(values), |line: &[f32; 16]| line.map(|value| value * gain)),
        };
        self.threads.fill(blocks, SampleFormat::FIELD, self.field_scratch, place, restore).map(drop)
    }
}
