//! Loaders over a Python callable, channels from a Python thread, and their batches.

use std::{sync::Mutex, thread};

use pyo3::{prelude::*, types::PyDict};
use stillvox::{
    __private::{contents, is_ready_within, with_element},
    DeviceArray, Size,
    staging::{self, Arrays, Batches, Dataset, DatasetError, Field, Loader, Producer, Sample, Schema, Stager},
};

use crate::{
    device::Devices,
    handle::{Handle, lock},
    runtime::{PATIENCE, Result, configure, dict},
    samples::{Bytes, refusal},
};

/// A field's name, type, shape and samples; a whole batch's offsets; and a sparse field's values.
type Value = (String, String, Vec<usize>, Bytes, Option<Vec<usize>>, Option<Bytes>);
type Text = Vec<(String, Vec<String>)>;
/// Each array with its name, type and shape; the text; and the samples' indices.
type Delivery = (Vec<(String, String, Vec<usize>, Handle<DeviceArray>)>, Text, Vec<usize>);
/// `None` once it is closed.
type Sender = Handle<Mutex<Option<Producer>>>;

/// Batches, until they are closed, and the figures that they ended with.
pub struct Flow(Mutex<std::result::Result<Batches, staging::Statistics>>);

impl Flow {
    fn new(batches: Batches) -> Handle<Self> {
        Handle::new(Self(Mutex::new(Ok(batches))))
    }

    fn statistics(&self) -> staging::Statistics {
        lock(&self.0).as_ref().map_or_else(Clone::clone, Batches::statistics)
    }

    fn take(&self) -> Option<Batches> {
        let statistics = self.statistics();
        std::mem::replace(&mut *lock(&self.0), Err(statistics)).ok()
    }
}

impl Drop for Flow {
    /// Dropping batches waits for their workers, which need the GIL that this thread may hold.
    fn drop(&mut self) {
        if let Some(batches) = self.take().map(std::mem::ManuallyDrop::new) {
            drop(thread::Builder::new().spawn(move || drop(std::mem::ManuallyDrop::into_inner(batches))));
        }
    }
}

/// From a `dict` of the package's `Spec`s.
fn schema(fields: &Bound<'_, PyDict>) -> Result<Schema> {
    fields.iter().try_fold(Schema::new(), |schema, (name, spec)| {
        let (kind, shape): (String, Vec<usize>) = (spec.getattr("kind")?.extract()?, spec.getattr("shape")?.extract()?);
        let dtype = spec.getattr("dtype")?.getattr("name")?.extract::<String>()?.parse()?;
        let mut field = match (kind.as_str(), &shape[..]) {
            ("dense", _) => Field::dense(dtype, &shape),
            ("ragged", _) => Field::ragged(dtype, &shape),
            ("sparse", &[dimension]) => Field::sparse(dimension),
            _ => Field::text(),
        };
        let switches = [
            ("optional", Field::optional as fn(Field) -> Field),
            ("to_f32", Field::to_f32),
            ("scattered", Field::scattered),
            ("with_values", Field::with_values),
            ("wide_indices", Field::wide_indices),
        ];
        for (name, switch) in switches {
            field = if spec.getattr(name)?.is_truthy()? { switch(field) } else { field };
        }
        field = match spec.getattr("padded")? {
            length if length.is_none() => field,
            length if length.eq("longest")? => field.padded_to_longest(),
            length => field.padded(length.extract()?),
        };
        if let Some((axis, mean, deviation)) = spec.getattr("normalize")?.extract::<Option<(_, Vec<_>, Vec<_>)>>()? {
            field = field.normalize(axis, &mean, &deviation);
        }
        Ok(schema.field(&name.extract::<String>()?, field))
    })
}

struct Callable {
    len: usize,
    get: Py<PyAny>,
}

impl Dataset for Callable {
    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> std::result::Result<Sample, DatasetError> {
        let get = |py: Python<'_>| {
            let (values, text): (Vec<Value>, Text) = self.get.call1(py, (index,))?.extract(py)?;
            let mut sample =
                text.into_iter().fold(Sample::new(), |sample, (name, text)| sample.text(name, text.concat()));
            for (name, dtype, shape, bytes, _, weights) in values {
                let weights = weights.map(|weights| weights.as_slice().map(<[f32]>::to_vec)).transpose()?;
                sample = with_element!(dtype.parse()?, T => match weights {
                    Some(_) => sample.sparse(name, bytes.as_slice::<T>()?.to_vec(), weights),
                    None => sample.array(name, bytes.view::<T>(&shape)?.to_owned()),
                });
            }
            Ok(sample)
        };
        Python::try_attach(get).unwrap_or_else(|| Err("Python is shutting down".into()))
    }
}

pub fn set_budgets(py: Python<'_>, devices: Devices, pinned: String, on_device: String) -> Result<()> {
    Ok(py.detach(|| staging::set_budgets(&devices[0], pinned.parse::<Size>()?, on_device.parse::<Size>()?))?)
}

/// Returns the number of batches in an epoch too.
pub fn new_loader(
    py: Python<'_>,
    devices: Devices,
    fields: Bound<'_, PyDict>,
    len: usize,
    get: Py<PyAny>,
    settings: Bound<'_, PyDict>,
) -> Result<(Handle<Loader>, usize)> {
    let mut builder = Loader::builder(Callable { len, get }, schema(&fields)?);
    configure!(builder, settings,
        batch_size: usize,
        shuffle: u64,
        drop_last: bool,
        workers: usize,
        prefetch: usize,
        cache: String => |size| size.parse::<Size>()?,
    );
    let (rank, ranks) = settings.as_any().get_item("shard")?.extract()?;
    let loader = py.detach(|| builder.shard(rank, ranks).build(&devices[0]))?;
    let batches = loader.batches_per_epoch();
    Ok((Handle::new(loader), batches))
}

pub fn start_epoch(py: Python<'_>, loader: Handle<Loader>, epoch: u64, first_batch: usize) -> Result<Handle<Flow>> {
    Ok(Flow::new(py.detach(|| loader.epoch_from(epoch, first_batch))))
}

pub fn new_channel(py: Python<'_>, devices: Devices, fields: Bound<'_, PyDict>) -> Result<(Sender, Handle<Flow>)> {
    let schema = schema(&fields)?;
    let (producer, batches) = py.detach(|| Stager::new(&devices[0], schema).map(Stager::channel))?;
    Ok((Handle::new(Mutex::new(Some(producer))), Flow::new(batches)))
}

pub fn send(py: Python<'_>, producer: Sender, len: usize, values: Vec<Value>, text: Text) -> Result<()> {
    let mut arrays = text.iter().fold(Arrays::new(len), |arrays, (name, text)| arrays.text(name, text));
    for (name, dtype, shape, bytes, offsets, weights) in &values {
        arrays = with_element!(dtype.parse()?, T => match (offsets, weights) {
            (Some(offsets), Some(weights)) => arrays.sparse(name, bytes.as_slice::<T>()?, offsets, Some(weights.as_slice()?)),
            (Some(offsets), None) => arrays.ragged(name, bytes.view::<T>(shape)?, offsets),
            (None, _) => arrays.dense(name, bytes.view::<T>(shape)?),
        });
    }
    Ok(py.detach(|| lock(&producer).as_mut().ok_or_else(|| refusal("the channel is closed"))?.send(&arrays))?)
}

/// `None` at the end.
pub fn next_batch(py: Python<'_>, flow: Handle<Flow>) -> Result<Option<Delivery>> {
    let attempt = || match &mut *lock(&flow.0) {
        Ok(batches) => is_ready_within(batches, PATIENCE).then(|| Some(batches.next()?.map(contents))),
        Err(_) => Some(None),
    };
    let next = loop {
        match py.detach(attempt) {
            Some(next) => break next.transpose()?,
            None => py.check_signals()?,
        }
    };
    let described = |(name, array): (String, DeviceArray)| {
        (name, array.dtype().to_string(), array.shape().to_vec(), Handle::new(array))
    };
    Ok(next.map(|batch| (batch.arrays.into_iter().map(described).collect(), batch.text, batch.indices)))
}

/// Either end of a channel, or an epoch. In a forked child there is nothing to close.
pub fn close(py: Python<'_>, end: Bound<'_, PyAny>) -> Result<()> {
    if let Ok(producer) = end.extract::<Sender>() {
        py.detach(|| drop(lock(&producer).take()));
    }
    // The garbage collector may run on a worker, which cannot wait for itself. `Drop` sees to that.
    if let (Ok(flow), false) = (end.extract::<Handle<Flow>>(), thread::current().name() == Some("stillvox-loader")) {
        py.detach(|| drop(flow.take()));
    }
    Ok(())
}

/// Of batches, or of a loader.
pub fn statistics<'py>(py: Python<'py>, of: Bound<'py, PyAny>) -> Result<Bound<'py, PyDict>> {
    let figures = match of.extract::<Handle<Flow>>() {
        Ok(flow) => py.detach(|| flow.statistics()),
        Err(_) => of.extract::<Handle<Loader>>().map(|loader| py.detach(|| loader.statistics()))?,
    };
    Ok(dict!(py,
        batches: figures.batches,
        bytes_sent: figures.bytes_sent,
        peak_pinned_bytes: figures.peak_pinned_bytes,
        peak_device_bytes: figures.peak_device_bytes,
        allocations: figures.allocations,
        cache_hits: figures.cache_hits,
        cache_misses: figures.cache_misses,
        cache_bytes: figures.cache_bytes,
        producer_wait_seconds: figures.producer_wait.as_secs_f64(),
        consumer_wait_seconds: figures.consumer_wait.as_secs_f64(),
    ))
}
