//! The last stage of the pipeline: from the staging buffers that were downloaded to the sink, and
//! to the state for the next pass.

use std::{thread::Scope, time::Duration};

use super::{
    certificate::Certificate,
    convert::Delivery,
    copy_threads::{BLOCK_SAMPLES, CopyThreads, SampleFormat},
    io_queue::{IoQueue, lost_track},
    pass::PassQueue,
    piece::{Content, Piece, Segment},
    workspace::{HostBuffers, Slot},
};
use crate::{
    Samples,
    backend::{Backend, ByteWriter},
    error::{Result, lock},
    kernel::{BusType, voxels},
    volume::{Region, SinkBlock},
};

/// A piece, and the staging buffer that it has arrived in.
pub(super) struct Download {
    pub piece: Piece,
    pub slot: Slot,
    /// It comes with the peak so far. The piece that holds a step's sums gets those added.
    pub sums: Certificate,
    pub ends_tile: bool,
}

/// All the results of one step, with each channel apart.
struct Slab<'s> {
    region: Region,
    samples: &'s mut [Samples],
    sums: Certificate,
}

pub(super) struct Writer<'s, 'r, 'a> {
    pass: &'s PassQueue<'r, 'a>,
    backend: &'s dyn Backend,
    threads: &'s CopyThreads,
    field_scratch: &'s mut [u8],
    /// A sink that offers no blocks is given slabs, on a thread of its own. For one that does, a slab
    /// is only scratch space.
    slab_queue: IoQueue<'s, Slab<'s>>,
    free_slabs: Vec<&'s mut [Samples]>,
    current_slab: Option<&'s mut [Samples]>,
    /// Of the current step's results so far.
    delivered: Delivery,
}

impl<'s, 'r, 'a> Writer<'s, 'r, 'a> {
    pub fn new(
        pass: &'s PassQueue<'r, 'a>,
        backend: &'s dyn Backend,
        HostBuffers { slabs, field_scratch, threads }: &'s mut HostBuffers,
        scope: Option<&'s Scope<'s, '_>>,
    ) -> Self {
        // By now the slab's tile may count as done, so no other device may carry on after a failure.
        let write = |Slab { region, samples, sums }: &mut Slab<'_>| {
            let mut output = lock(&pass.run.output);
            let mut channels = samples.iter().enumerate();
            channels
                .try_for_each(|(channel, own)| output.write(&pass.run.problem.in_channel(region.clone(), channel), own))
                .and_then(|()| output.journal.written(region, *sums))
                .inspect_err(|_| pass.run.stop())
        };
        Self {
            pass,
            backend,
            threads,
            field_scratch,
            slab_queue: IoQueue::new(scope.filter(|_| !pass.run.sink_has_blocks), write),
            free_slabs: slabs.iter_mut().map(Vec::as_mut_slice).collect(),
            current_slab: None,
            delivered: Delivery::default(),
        }
    }

    /// Waits for the sink, and returns the time that it has spent on slabs.
    pub fn finish(&mut self) -> Result<Duration> {
        while self.slab_queue.pop()?.is_some() {}
        Ok(self.slab_queue.busy)
    }

    pub fn drain(&mut self, Download { piece, slot, sums, .. }: &mut Download) -> Result<()> {
        let (backend, run) = (self.backend, self.pass.run);
        // The sink may use the device, so it is not waited for while a staging buffer is mapped.
        if piece.starts_samples() && !run.sink_has_blocks {
            self.take_slab(voxels(&piece.step_window))?;
        }
        let mut ends_samples = false;
        backend.read(&slot.buffer, &mut |staging| {
            for segment in &piece.segments {
                let staged = &staging[segment.bytes.clone()];
                match segment.content {
                    Content::Samples(bus_type, channel) => {
                        self.drain_samples(piece, segment, bus_type, channel, staged)?
                    }
                    Content::Field(field) => self.drain_field(piece, segment, field, staged)?,
                    Content::Sums(_) => {
                        sums.add_groups(bytemuck::cast_slice(staged), run.constants.fields.sums());
                        ends_samples = true;
                    }
                }
            }
            Ok(())
        })?;
        if !ends_samples {
            let last_field = self.pass.saved_to().map(|store| run.constants.fields.carried(store.carry) - 1);
            let ends_fields = last_field.is_some_and(|field| piece.ends(Content::Field(field)));
            return if ends_fields { self.pass.note_saved(&piece.step_window) } else { Ok(()) };
        }
        let Delivery { outside, squared_rounding, squared_slope } = std::mem::take(&mut self.delivered);
        let samples = (voxels(&piece.step_window) * run.constants.fields.channels - outside) as u64;
        // The peak is in the certificate's units already.
        let own = Certificate { samples, squared_rounding, squared_slope, ..*sums }.in_units(run.problem.unit);
        *sums = Certificate { peak: sums.peak, ..own };
        if run.constants.bus_types.output != BusType::F32 {
            sums.unmeasured_samples = sums.samples;
        }
        let region = run.problem.region(piece.image, &piece.step_window);
        match self.current_slab.take() {
            Some(samples) => self.slab_queue.push(Slab { region, samples, sums: *sums }),
            None => lock(&run.output).journal.written(&region, *sums)?,
        }
        Ok(())
    }

    fn take_slab(&mut self, len: usize) -> Result<()> {
        let slab = match self.free_slabs.pop() {
            Some(slab) => slab,
            None => self.slab_queue.pop()?.ok_or_else(lost_track)?.samples,
        };
        self.current_slab.insert(slab).iter_mut().for_each(|channel| channel.set_len(len));
        Ok(())
    }

    fn drain_samples(
        &mut self,
        piece: &Piece,
        segment: &Segment,
        bus_type: BusType,
        channel: usize,
        staged: &[u8],
    ) -> Result<()> {
        let run = self.pass.run;
        let format = SampleFormat { dtype: run.dtypes.output, bus_type };
        let deliver = |staged: &[u8], place: ByteWriter<'_>| {
            run.problem.conversions[channel].deliver(&run.constants, run.dtypes, staged, place)
        };
        let deliveries = if let Some(slab) = &mut self.current_slab {
            let (size, range) = (format.dtype.bytes(), piece.samples_of(segment));
            let samples = &mut slab[channel].as_bytes_mut()[size * range.start..size * range.end];
            let blocks = samples.chunks_mut(size * BLOCK_SAMPLES).map(SinkBlock::Memory).collect();
            self.threads.drain(blocks, format, &mut [], staged, deliver)?
        } else {
            let scratch = self.free_slabs.first_mut().ok_or_else(lost_track)?[0].as_scratch();
            let region = run.problem.in_channel(self.pass.in_sink(piece.image, &segment.window), channel);
            let mut output = lock(&run.output);
            let blocks = output.sink.blocks(&region, format.block_samples(scratch)).ok_or_else(lost_track)?;
            self.threads.drain(blocks, format, scratch, staged, deliver)?
        };
        deliveries.into_iter().for_each(|delivery| self.delivered += delivery);
        Ok(())
    }

    fn drain_field(&mut self, piece: &Piece, segment: &Segment, field: usize, staged: &[u8]) -> Result<()> {
        let store = self.pass.saved_to().ok_or_else(lost_track)?;
        let (mut volume, region) = (store.volume()?, store.region(piece.image, field, &segment.window));
        let most = SampleFormat::FIELD.block_samples(self.field_scratch);
        let blocks = (&mut **volume as &mut dyn crate::Sink).blocks(&region, most).ok_or_else(lost_track)?;
        self.threads
            .drain(blocks, SampleFormat::FIELD, self.field_scratch, staged, |values, place| place.copy(values))
            .map(drop)
    }
}
