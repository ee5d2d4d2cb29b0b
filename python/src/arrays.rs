//! Python's arrays as sources and sinks.

use std::ops::Range;

use pyo3::{intern, prelude::*};
use stillvox::{__private::with_element, DType, Samples, Sink, Source};

use crate::{
    runtime::{Result, carried},
    samples::{Bytes, copy},
};

/// A `Reader`, a `Writer` or a `Packed` of `_arrays.py`.
pub struct PythonArray {
    object: Py<PyAny>,
    shape: Vec<usize>,
    dtype: DType,
    /// All of the array, if it lies in memory in C order.
    memory: Option<Bytes>,
}

impl PythonArray {
    pub fn new(object: Bound<'_, PyAny>) -> Result<Self> {
        let py = object.py();
        let (shape, name): (_, String) =
            (object.getattr(intern!(py, "shape"))?.extract()?, object.getattr(intern!(py, "type_name"))?.extract()?);
        let memory = object.getattr(intern!(py, "memory"))?.extract()?;
        Ok(Self { shape, dtype: name.parse()?, memory, object: object.unbind() })
    }

    /// Gives `work` the array as a view if it can, which the denoiser's threads copy from directly.
    pub fn with_source<T>(&mut self, work: impl FnOnce(&mut dyn Source) -> stillvox::Result<T>) -> stillvox::Result<T> {
        let Some(memory) = &self.memory else { return work(self) };
        with_element!(self.dtype, E => work(&mut memory.view::<E>(&self.shape)?))
    }

    /// As [`with_source`](Self::with_source).
    pub fn with_sink<T>(&mut self, work: impl FnOnce(&mut dyn Sink) -> stillvox::Result<T>) -> stillvox::Result<T> {
        let Some(memory) = &mut self.memory else { return work(self) };
        with_element!(self.dtype, E => work(&mut memory.view_mut::<E>(&self.shape)?))
    }

    /// Calls a method for the bytes of a region, and works on them without the GIL.
    fn visit(
        &self,
        open: &str,
        region: &[Range<usize>],
        work: impl FnOnce(&mut Bytes) -> stillvox::Result<()> + Send,
        close: Option<&str>,
    ) -> stillvox::Result<()> {
        let region: Vec<_> = region.iter().map(|range| (range.start, range.end)).collect();
        Python::attach(|py| {
            let bytes = self.object.call_method1(py, open, (region,));
            let mut bytes = bytes.and_then(|bytes| bytes.extract(py)).map_err(carried)?;
            py.detach(|| work(&mut bytes))?;
            close.into_iter().try_for_each(|close| self.object.call_method0(py, close).map(drop).map_err(carried))
        })
    }
}

impl Source for PythonArray {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn read(&mut self, region: &[Range<usize>], out: &mut Samples) -> stillvox::Result<()> {
        self.visit("read", region, |bytes| copy(bytes.as_slice()?, out.as_bytes_mut()), None)
    }
}

impl Sink for PythonArray {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn dtype(&self) -> DType {
        self.dtype
    }

    fn write(&mut self, region: &[Range<usize>], samples: &Samples) -> stillvox::Result<()> {
        self.visit("open", region, |bytes| copy(samples.as_bytes(), bytes.as_mut_slice()?), Some("commit"))
    }
}
