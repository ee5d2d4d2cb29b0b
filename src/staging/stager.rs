//! Staging for callers who make their own batches.

use std::{
    fmt,
    sync::{Arc, mpsc},
    time::Duration,
};

use super::{
    Arrays, Batch, Batches, Schema, Statistics,
    batches::Message,
    cache::Cache,
    check::BatchPart,
    layout::BatchLayout,
    lease::Depths,
    pools::{BatchId, closed},
    stream::BatchStream,
    uploader::Uploader,
};
use crate::{
    Device,
    error::{Error, Result, ensure, err},
};

/// Batches that a channel makes ahead: one on its way while the next is ready.
const PREFETCH: usize = 2;

/// Moves batches that you have made to a device, within the [budgets](super::set_budgets).
///
/// ```
/// use stillvox::staging::{Arrays, Field, Schema, Stager};
/// use stillvox::{DType, Device, ndarray::array};
///
/// let schema = Schema::new().field("pixels", Field::dense(DType::U8, &[2]).normalize(0, &[100.0], &[2.0]));
/// let mut stager = Stager::new(&Device::open("auto")?, schema)?;
/// let batch = stager.stage(&Arrays::new(1).dense("pixels", array![[96_u8, 110]].view()))?;
/// assert_eq!(batch.array("pixels")?.to_array::<f32>()?, array![[-2.0, 5.0]].into_dyn());
/// # Ok::<(), stillvox::Error>(())
/// ```
pub struct Stager {
    uploader: Arc<Uploader>,
    samples_seen: usize,
}

impl Stager {
    /// Nothing is allocated until the first batch.
    ///
    /// # Errors
    ///
    /// If the schema makes no sense.
    pub fn new(device: &Device, schema: Schema) -> Result<Self> {
        Ok(Self {
            uploader: Uploader::new(
                device,
                schema,
                Cache::new(0),
                Depths { pinned: PREFETCH + 1, on_device: PREFETCH + 2 },
            )?,
            samples_seen: 0,
        })
    }

    /// Copies the arrays into pinned memory and starts their transfer. It waits only for memory:
    /// for earlier transfers, or for batches that other threads hold.
    ///
    /// # Errors
    ///
    /// If the arrays break the schema, if the batch can never fit the budgets, if this thread
    /// itself holds the batches that leave no room for it, or if the device is lost.
    pub fn stage(&mut self, arrays: &Arrays<'_>) -> Result<Batch> {
        let (part, layout, indices) = self.prepare(arrays)?;
        let stream = BatchStream::open(&self.uploader, 0, false);
        stream.demand();
        let ready = self.uploader.upload(BatchId { stream: stream.id, number: 0 }, &[part], &layout, indices)?;
        self.samples_seen += arrays.len;
        Ok(stream.deliver(ready, Duration::ZERO))
    }

    /// Splits it, so that one thread can produce while another consumes.
    ///
    /// ```
    /// # use stillvox::staging::{Arrays, Field, Schema, Stager};
    /// # use stillvox::{DType, Device, ndarray::array};
    /// let schema = Schema::new().field("step", Field::dense(DType::U32, &[]));
    /// let (mut producer, batches) = Stager::new(&Device::open("auto")?, schema)?.channel();
    /// let thread = std::thread::spawn(move || {
    ///     (0..10_u32).try_for_each(|step| producer.send(&Arrays::new(1).dense("step", array![step].view())))
    /// });
    /// for (step, batch) in (0..).zip(batches) {
    ///     assert_eq!(batch?.array("step")?.to_array::<u32>()?[0], step);
    /// }
    /// thread.join().unwrap()?;
    /// # Ok::<(), stillvox::Error>(())
    /// ```
    pub fn channel(self) -> (Producer, Batches) {
        let (stream, (outbox, inbox)) = (BatchStream::open(&self.uploader, PREFETCH, false), mpsc::channel());
        (
            Producer { stager: self, stream: stream.id, number: 0, outbox: Some(outbox) },
            Batches::new(stream, inbox, None),
        )
    }

    /// The figures so far.
    pub fn statistics(&self) -> Statistics {
        self.uploader.statistics()
    }

    fn prepare<'a>(&self, arrays: &'a Arrays<'a>) -> Result<(BatchPart<'a>, BatchLayout, Vec<usize>)> {
        ensure!(
            (1..=i32::MAX as usize).contains(&arrays.len),
            InvalidArgument,
            "a batch cannot have {} samples",
            arrays.len
        );
        let part = BatchPart { values: &arrays.values, batched: Some(arrays.len), first: self.samples_seen };
        part.check(&self.uploader.schema)?;
        let layout = self.uploader.lay_out(&[part])?;
        Ok((part, layout, (part.first..part.first + arrays.len).collect()))
    }
}

/// The sending half of [`Stager::channel`]. Dropping it ends the batches.
pub struct Producer {
    stager: Stager,
    stream: u64,
    number: u64,
    /// `None` once the consumer has been sent an error.
    outbox: Option<mpsc::Sender<Message>>,
}

impl Producer {
    /// As [`Stager::stage`], but the batch goes to the consumer. It waits for the consumer while two are
    /// queued, or one if the budget is tight, as a bounded channel does.
    ///
    /// # Errors
    ///
    /// A batch that breaks the schema or can never fit is refused, and the channel goes on. Any
    /// other error ends it, and the consumer gets it too. Once the consumer has stopped, the error
    /// is [`Cancelled`](crate::ErrorKind::Cancelled).
    pub fn send(&mut self, arrays: &Arrays<'_>) -> Result<()> {
        let (part, layout, indices) = self.stager.prepare(arrays)?;
        let outbox = self.outbox.take().ok_or_else(closed)?;
        let ready = self.stager.uploader.upload(
            BatchId { stream: self.stream, number: self.number },
            &[part],
            &layout,
            indices,
        );
        let failure = ready.as_ref().err().map(Error::duplicate);
        let received = outbox.send((self.number, ready.map(|ready| self.stager.uploader.park(ready)))).is_ok();
        failure.or_else(|| (!received).then(closed)).map_or(Ok(()), Err)?;
        self.outbox = Some(outbox);
        self.number += 1;
        self.stager.samples_seen += arrays.len;
        Ok(())
    }
}

impl Drop for Producer {
    /// The consumer would otherwise take a crash for the end of the data.
    fn drop(&mut self) {
        if let Some(outbox) = self.outbox.as_ref().filter(|_| std::thread::panicking()) {
            drop(outbox.send((self.number, Err(err!(Io, "the producer's thread panicked")))));
        }
    }
}

impl fmt::Debug for Stager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stager").field("schema", &self.uploader.schema).finish_non_exhaustive()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.stager).finish()
    }
}
