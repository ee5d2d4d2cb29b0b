//! Batches from a dataset, made ahead on worker threads.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread,
};

use super::{
    Batches, Sample, Schema, Statistics,
    batches::{Epoch, Message},
    cache::Cache,
    check::BatchPart,
    lease::Depths,
    order::SampleOrder,
    pools::{BatchId, ReadyBatch, closed},
    stream::BatchStream,
    uploader::Uploader,
};
use crate::{
    Device, Size,
    error::{Error, Result, ensure, err},
    memory,
};

const MAX_WORKERS: usize = 1024;

/// Any error at all, so that `?` works in [`Dataset::get`].
pub type DatasetError = Box<dyn std::error::Error + Send + Sync>;

/// Samples by index. Several threads call it at once.
#[expect(clippy::len_without_is_empty, reason = "the loader has no use for it")]
pub trait Dataset: Send + Sync + 'static {
    /// How many samples there are. It is asked once.
    fn len(&self) -> usize;

    /// Loads one sample, which the loader [caches](LoaderBuilder::cache). Whatever is meant to differ from one epoch
    /// to the next belongs in a [transform](LoaderBuilder::transform).
    ///
    /// # Errors
    ///
    /// An error, or a panic, ends the epoch at this sample's batch, with its index in the message.
    fn get(&self, index: usize) -> Result<Sample, DatasetError>;
}

type Transform = Box<dyn Fn(Sample, usize, u64) -> Result<Sample, DatasetError> + Send + Sync>;

/// Settings for a [`Loader`].
#[must_use]
pub struct LoaderBuilder {
    dataset: Box<dyn Dataset>,
    schema: Schema,
    order: SampleOrder,
    workers: Option<usize>,
    prefetch: Option<usize>,
    cache: Option<Size>,
    transform: Option<Transform>,
}

impl LoaderBuilder {
    /// Samples in a batch; 1 by default.
    pub fn batch_size(mut self, batch_size: usize) -> Self {
        self.order.batch_size = batch_size;
        self
    }

    /// Shuffles each epoch. The order depends on the seed and the epoch's number alone.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.order.seed = Some(seed);
        self
    }

    /// Whether to leave out a last batch that is not full.
    pub fn drop_last(mut self, drop_last: bool) -> Self {
        self.order.drop_last = drop_last;
        self
    }

    /// Takes one of `ranks` shares of each epoch. All ranks need the same seed, and get the same
    /// number of samples: the first few of the epoch are repeated to that end, or with
    /// [`drop_last`](Self::drop_last), the last few are left out.
    pub fn shard(mut self, rank: usize, ranks: usize) -> Self {
        (self.order.rank, self.order.ranks) = (rank, ranks);
        self
    }

    /// Threads that load and collate, each a batch at a time; one for each core by default, up to 4.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Batches kept ready on the device, as far as the budget allows; 2 by default.
    pub fn prefetch(mut self, batches: usize) -> Self {
        self.prefetch = Some(batches);
        self
    }

    /// The budget of the sample cache, which is ordinary memory. Zero turns it off. By default it
    /// is a quarter of [`memory::available_bytes`], divided by the number of ranks, and loaders that
    /// take the default share that quarter.
    ///
    /// With the default, the first 32 samples that are found in the cache are loaded again. If one has changed, the
    /// loader warns, and stops caching.
    pub fn cache(mut self, budget: impl Into<Size>) -> Self {
        self.cache = Some(budget.into());
        self
    }

    /// Makes each sample from what the dataset or the cache gave, every time that it is needed. This is the place for
    /// random augmentation. It is given the sample, its index and the epoch, and only its result need suit the schema.
    ///
    /// ```
    /// # use stillvox::staging::{Dataset, DatasetError, Field, Loader, Sample, Schema};
    /// # use stillvox::{DType, Device, ndarray::{Array1, s}};
    /// # struct Signals;
    /// # impl Dataset for Signals {
    /// #     fn len(&self) -> usize { 4 }
    /// #     fn get(&self, _: usize) -> Result<Sample, DatasetError> {
    /// #         Ok(Sample::new().array("whole", Array1::from_iter(0..100_i32)))
    /// #     }
    /// # }
    /// let builder = Loader::builder(Signals, Schema::new().field("crop", Field::dense(DType::I32, &[10])));
    /// let builder = builder.transform(|sample, index, epoch| {
    ///     let start = (index + 7 * epoch as usize) % 90;
    ///     let crop = sample.view::<i32>("whole")?.slice(s![start..start + 10]).to_owned();
    ///     Ok(sample.without("whole").array("crop", crop))
    /// });
    /// let batch = builder.build(&Device::open("auto")?)?.epoch(2).next().unwrap()?;
    /// assert_eq!(batch.array("crop")?.to_array::<i32>()?[[0, 0]], 14);
    /// # Ok::<(), stillvox::Error>(())
    /// ```
    pub fn transform(
        mut self,
        transform: impl Fn(Sample, usize, u64) -> Result<Sample, DatasetError> + Send + Sync + 'static,
    ) -> Self {
        self.transform = Some(Box::new(transform));
        self
    }

    /// No thread starts, and nothing is allocated, until the first epoch.
    ///
    /// # Errors
    ///
    /// If the schema or a setting makes no sense.
    pub fn build(self, device: &Device) -> Result<Loader> {
        let Self { dataset, schema, order, workers, prefetch, cache, transform } = self;
        let workers = workers.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from).min(4));
        let prefetch = prefetch.unwrap_or(2);
        ensure!(order.batch_size > 0, InvalidArgument, setting = batch_size, "the batch size must be at least 1");
        ensure!(
            order.rank < order.ranks,
            InvalidArgument,
            setting = shard,
            "there is no rank {} among {}; they count from 0",
            order.rank,
            order.ranks
        );
        ensure!(
            (1..=MAX_WORKERS).contains(&workers),
            InvalidArgument,
            setting = workers,
            "the workers must number from 1 to {MAX_WORKERS}, not {workers}"
        );
        ensure!(
            prefetch <= MAX_WORKERS,
            InvalidArgument,
            setting = prefetch,
            "at most {MAX_WORKERS} batches can be prefetched, not {prefetch}"
        );
        let available = memory::available_bytes()?;
        let cache = cache
            .map_or_else(|| Cache::by_default(available, order.ranks), |size| Cache::new(size.bytes(|| available)));
        let uploader = Uploader::new(
            device,
            schema,
            cache,
            Depths { pinned: workers.min(prefetch + 1) + 1, on_device: prefetch + 2 },
        )?;
        Ok(Loader { shared: Arc::new(Shared { dataset, transform, order, uploader }), workers, prefetch })
    }
}

/// Makes batches from a [`Dataset`] and stages them, within the [budgets](super::set_budgets).
/// The [module's documentation](super) has an example.
pub struct Loader {
    shared: Arc<Shared>,
    workers: usize,
    prefetch: usize,
}

struct Shared {
    dataset: Box<dyn Dataset>,
    transform: Option<Transform>,
    order: SampleOrder,
    uploader: Arc<Uploader>,
}

/// What the workers of one epoch have in common.
struct EpochWork {
    shared: Arc<Shared>,
    stream: u64,
    epoch: u64,
    first_batch: usize,
    count: u64,
    next_number: AtomicU64,
}

impl Loader {
    /// The default settings, to change and then build a loader from.
    pub fn builder(dataset: impl Dataset, schema: Schema) -> LoaderBuilder {
        let order =
            SampleOrder { samples: dataset.len(), batch_size: 1, seed: None, drop_last: false, rank: 0, ranks: 1 };
        LoaderBuilder {
            dataset: Box::new(dataset),
            schema,
            order,
            workers: None,
            prefetch: None,
            cache: None,
            transform: None,
        }
    }

    /// How many batches an epoch has.
    pub fn batches_per_epoch(&self) -> usize {
        self.shared.order.batches()
    }

    /// Starts the workers on an epoch.
    pub fn epoch(&self, epoch: u64) -> Batches {
        self.epoch_from(epoch, 0)
    }

    /// The rest of an epoch, from the batch with this number on. The earlier ones are not loaded.
    pub fn epoch_from(&self, epoch: u64, first_batch: usize) -> Batches {
        let stream = BatchStream::open(&self.shared.uploader, self.prefetch, true);
        let count = self.batches_per_epoch().saturating_sub(first_batch);
        let next_number = AtomicU64::new(0);
        let work = Arc::new(EpochWork {
            shared: self.shared.clone(),
            stream: stream.id,
            epoch,
            first_batch,
            count: count as u64,
            next_number,
        });
        let (outbox, inbox) = mpsc::channel();
        let spawn = |_| {
            let (work, outbox) = (work.clone(), outbox.clone());
            let started = thread::Builder::new().name("stillvox-loader".into()).spawn(move || work.work(&outbox));
            started.inspect_err(|cause| log::warn!("cannot start a loader's worker: {cause}")).ok()
        };
        let workers = (0..self.workers.min(count)).filter_map(spawn).collect();
        let remake = Box::new(move |number| caught(|| work.make(number)));
        Batches::new(stream, inbox, Some(Epoch { count: count as u64, workers, remake }))
    }

    /// The figures so far, over all epochs.
    pub fn statistics(&self) -> Statistics {
        self.shared.uploader.statistics()
    }
}

impl EpochWork {
    fn work(&self, outbox: &mpsc::Sender<Message>) {
        loop {
            let number = self.next_number.fetch_add(1, Ordering::Relaxed);
            if number >= self.count {
                return;
            }
            let ready = caught(|| self.make(number)).map(|ready| self.shared.uploader.park(ready));
            let failed = ready.is_err();
            if outbox.send((number, ready)).is_err() || failed {
                return;
            }
        }
    }

    fn make(&self, number: u64) -> Result<ReadyBatch> {
        let Shared { order, uploader, .. } = &*self.shared;
        let indices = order.indices(self.epoch, self.first_batch + number as usize);
        let sample = |&index: &usize| self.sample(index);
        let samples = indices.iter().map(sample).collect::<Result<Vec<_>>>()?;
        let parts: Vec<BatchPart<'_>> =
            samples.iter().zip(&indices).map(|(sample, &index)| part(sample, index)).collect();
        uploader.upload(BatchId { stream: self.stream, number }, &parts, &uploader.lay_out(&parts)?, indices)
    }

    /// Without a transform, a sample is checked before it is cached, and so only once.
    fn sample(&self, index: usize) -> Result<Arc<Sample>> {
        let Shared { dataset, transform, uploader, .. } = &*self.shared;
        let checked = |sample: Sample| {
            part(&sample, index).check(&uploader.schema).map_err(|error| error.at_sample(&[index])).map(|()| sample)
        };
        let load = || self.call(index, || dataset.get(index));
        let Some(transform) = transform else { return uploader.cache.get_or_load(index, || checked(load()?)) };
        let cached = uploader.cache.get_or_load(index, load)?;
        checked(self.call(index, || transform(Sample::clone(&cached), index, self.epoch))?).map(Arc::new)
    }

    /// Runs the user's code for one sample, unless the epoch has been dropped.
    fn call(&self, index: usize, make: impl FnOnce() -> Result<Sample, DatasetError>) -> Result<Sample> {
        if !self.shared.uploader.pools().lock().streams.contains_key(&self.stream) {
            return Err(closed());
        }
        let make = || make().map_err(|cause| err!(InvalidData, "{cause}").with_source(cause));
        caught(make).map_err(|error| error.about(format_args!("sample {index}")).at_sample(&[index]))
    }
}

fn part(sample: &Sample, index: usize) -> BatchPart<'_> {
    BatchPart { values: &sample.0, batched: None, first: index }
}

/// Turns a panic into an error, so that the consumer hears of it.
fn caught<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| -> Result<T, Error> {
        let message =
            panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(err!(InvalidData, "a worker panicked: {}", message.unwrap_or("no message")))
    })
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("order", &self.shared.order)
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for LoaderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoaderBuilder")
            .field("schema", &self.schema)
            .field("order", &self.order)
            .finish_non_exhaustive()
    }
}
