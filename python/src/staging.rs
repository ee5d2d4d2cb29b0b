//! Loaders over a Python callable, and stagers and channels for whole batches.

use std::sync::Mutex;

use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};
use stillvox::{
    __private::{self, with_element},
    Device, Size,
    staging::{self, Arrays, Dataset, DatasetError, LoaderBuilder, Sample},
};

use crate::{
    batches::{Batch, Batches, Text},
    device::Devices,
    process::{ProcessLocal, lock},
    report::Statistics,
    runtime::{self, called, setting, size},
    samples::{Bytes, refusal},
    schema::schema,
};

/// A `Value` of `_values.py`, which documents it.
#[derive(FromPyObject)]
struct Value {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    samples: Bytes,
    offsets: Option<Vec<usize>>,
    weights: Option<Bytes>,
}

#[pyfunction]
pub fn set_budgets(py: Python<'_>, devices: &Devices, pinned: &str, on_device: &str) -> PyResult<()> {
    let device = &devices.all()?[0];
    called(py, || Ok(py.detach(|| staging::set_budgets(device, pinned.parse::<Size>()?, on_device.parse::<Size>()?))?))
}

/// The device of a pool, which learns here that Python's batches move among threads.
fn pool(devices: &Devices) -> runtime::Result<&Device> {
    let device = &devices.all()?[0];
    Ok(__private::let_batches_move(device).map(|()| device)?)
}

/// With a transform, the cache holds each sample as one array of bytes by this name.
const FROZEN: &str = "frozen";

/// From what `call` returns: the values and the text.
fn sample_from(call: impl FnOnce(Python<'_>) -> Result<Py<PyAny>, DatasetError>) -> Result<Sample, DatasetError> {
    let convert = |py: Python<'_>| {
        let (values, text): (Vec<Value>, Text) = call(py)?.extract(py)?;
        let mut sample = text.into_iter().fold(Sample::new(), |sample, (name, text)| sample.text(name, text.concat()));
        for Value { name, dtype, shape, samples, weights, .. } in values {
            let weights = weights.map(|weights| weights.as_slice().map(<[f32]>::to_vec)).transpose()?;
            sample = with_element!(dtype.parse()?, T => match weights {
                Some(_) => sample.sparse(name, samples.as_slice::<T>()?.to_vec(), weights),
                None => sample.array(name, samples.view::<T>(&shape)?.to_owned()),
            });
        }
        Ok(sample)
    };
    Python::try_attach(convert).unwrap_or_else(|| Err("Python is shutting down".into()))
}

struct Callable {
    len: usize,
    get: Py<PyAny>,
}

impl Dataset for Callable {
    fn len(&self) -> usize {
        self.len
    }

    fn get(&self, index: usize) -> Result<Sample, DatasetError> {
        sample_from(|py| Ok(self.get.call1(py, (index,))?))
    }
}

#[pyclass(frozen, module = "stillvox._native")]
pub struct Loader(ProcessLocal<staging::Loader>);

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        devices: &Devices,
        fields: &Bound<'_, PyDict>,
        len: usize,
        get: Py<PyAny>,
        transform: Option<Py<PyAny>>,
        settings: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        called(py, || {
            let builder = staging::Loader::builder(Callable { len, get }, schema(fields)?);
            let builder = setting(settings, "batch_size")?.into_iter().fold(builder, LoaderBuilder::batch_size);
            let builder = setting(settings, "shuffle")?.into_iter().fold(builder, LoaderBuilder::shuffle);
            let builder = setting(settings, "drop_last")?.into_iter().fold(builder, LoaderBuilder::drop_last);
            let builder = setting(settings, "workers")?.into_iter().fold(builder, LoaderBuilder::workers);
            let builder = setting(settings, "prefetch")?.into_iter().fold(builder, LoaderBuilder::prefetch);
            let builder = size(settings, "cache")?.into_iter().fold(builder, LoaderBuilder::cache);
            let builder = transform.into_iter().fold(builder, |builder, transform| {
                builder.transform(move |cached, _, _| {
                    let frozen = cached.view::<u8>(FROZEN)?;
                    sample_from(|py| {
                        Ok(transform.call1(py, (PyBytes::new(py, frozen.as_slice().unwrap_or_default()),))?)
                    })
                })
            });
            let ((rank, ranks), device) = (setting(settings, "shard")?.unwrap_or((0, 1)), pool(devices)?);
            Ok(Self(ProcessLocal::new(py.detach(|| builder.shard(rank, ranks).build(device))?)))
        })
    }

    fn batches_per_epoch(&self) -> PyResult<usize> {
        Ok(self.0.get()?.batches_per_epoch())
    }

    fn epoch(&self, py: Python<'_>, epoch: u64, first_batch: usize) -> PyResult<Batches> {
        let loader = self.0.get()?;
        called(py, || Ok(py.detach(|| loader.epoch_from(epoch, first_batch)).into()))
    }

    fn statistics(&self, py: Python<'_>) -> PyResult<Statistics> {
        let loader = self.0.get()?;
        Ok(py.detach(|| loader.statistics()).into())
    }
}

fn arrays<'a>(len: usize, values: &'a [Value], text: &'a Text) -> stillvox::Result<Arrays<'a>> {
    let mut arrays = text.iter().fold(Arrays::new(len), |arrays, (name, text)| arrays.text(name, text));
    for Value { name, dtype, shape, samples, offsets, weights } in values {
        arrays = with_element!(dtype.parse()?, T => match (offsets, weights) {
            (Some(offsets), Some(weights)) => {
                arrays.sparse(name, samples.as_slice::<T>()?, offsets, Some(weights.as_slice()?))
            }
            (Some(offsets), None) => arrays.ragged(name, samples.view::<T>(shape)?, offsets),
            (None, _) => arrays.dense(name, samples.view::<T>(shape)?),
        });
    }
    Ok(arrays)
}

#[pyclass(frozen, module = "stillvox._native")]
pub struct Stager(ProcessLocal<Mutex<staging::Stager>>);

#[pymethods]
impl Stager {
    #[new]
    fn new(py: Python<'_>, devices: &Devices, fields: &Bound<'_, PyDict>) -> PyResult<Self> {
        called(py, || Ok(Self(ProcessLocal::new(Mutex::new(staging::Stager::new(pool(devices)?, schema(fields)?)?)))))
    }

    fn stage(&self, py: Python<'_>, len: usize, values: Vec<Value>, text: Text) -> PyResult<Batch> {
        called(py, || {
            let (stager, arrays) = (self.0.get()?, arrays(len, &values, &text)?);
            Ok(py.detach(|| lock(stager).stage(&arrays).map(Batch::from))?)
        })
    }
}

/// It holds `None` once it is closed.
#[pyclass(frozen, module = "stillvox._native")]
pub struct Producer(ProcessLocal<Mutex<Option<staging::Producer>>>);

#[pyfunction]
pub fn channel(py: Python<'_>, devices: &Devices, fields: &Bound<'_, PyDict>) -> PyResult<(Producer, Batches)> {
    called(py, || {
        let (schema, device) = (schema(fields)?, pool(devices)?);
        let (producer, batches) = py.detach(|| staging::Stager::new(device, schema).map(staging::Stager::channel))?;
        Ok((Producer(ProcessLocal::new(Mutex::new(Some(producer)))), batches.into()))
    })
}

#[pymethods]
impl Producer {
    fn send(&self, py: Python<'_>, len: usize, values: Vec<Value>, text: Text) -> PyResult<()> {
        let producer = self.0.get()?;
        called(py, || {
            let arrays = arrays(len, &values, &text)?;
            Ok(py.detach(|| lock(producer).as_mut().ok_or_else(|| refusal("the channel is closed"))?.send(&arrays))?)
        })
    }

    /// In a forked child there is nothing to close.
    fn close(&self, py: Python<'_>) {
        self.0.get().into_iter().for_each(|producer| py.detach(|| drop(lock(producer).take())));
    }
}
