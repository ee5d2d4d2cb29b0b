//! The denoiser, between Python objects that read and write a region at a time.

use std::{
    ffi::OsString,
    ops::Range,
    path::PathBuf,
    sync::{Mutex, MutexGuard, TryLockError},
};

use pyo3::{prelude::*, types::PyDict};
use stillvox::{
    __private::{self, with_element},
    DType, Denoiser, Method, Norm, Plan, Progress, Samples, Sink, Size, Source,
};

use crate::{
    device::Devices,
    handle::Handle,
    runtime::{Result, carried, configure, dict, watched},
    samples::{Bytes, copy, refusal},
};

type Shared = Handle<Mutex<Denoiser>>;

/// A `Reader` or a `Writer` of `_arrays.py`.
struct Port {
    object: Py<PyAny>,
    shape: Vec<usize>,
    dtype: DType,
    /// All of the array, if it lies in memory in C order.
    memory: Option<Bytes>,
}

impl Port {
    fn new(object: Bound<'_, PyAny>) -> Result<Self> {
        let (shape, name): (_, String) =
            (object.getattr("shape")?.extract()?, object.getattr("dtype")?.getattr("name")?.extract()?);
        Ok(Self { shape, dtype: name.parse()?, memory: object.getattr("memory")?.extract()?, object: object.unbind() })
    }

    /// Gives `work` the array as a view if it can, which the denoiser's threads copy from directly.
    fn with_source<T>(&mut self, work: impl FnOnce(&mut dyn Source) -> stillvox::Result<T>) -> stillvox::Result<T> {
        let Some(memory) = &self.memory else { return work(self) };
        with_element!(self.dtype, E => work(&mut memory.view::<E>(&self.shape)?))
    }

    /// As [`with_source`](Self::with_source).
    fn with_sink<T>(&mut self, work: impl FnOnce(&mut dyn Sink) -> stillvox::Result<T>) -> stillvox::Result<T> {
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

impl Source for Port {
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

impl Sink for Port {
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

pub fn new_denoiser(py: Python<'_>, settings: Bound<'_, PyDict>, devices: Devices) -> Result<Shared> {
    let mut builder = Denoiser::builder();
    configure!(builder, settings,
        weight: f64,
        iterations: usize,
        tolerance: f64,
        method: String => |name| name.parse::<Method>()?,
        norm: String => |name| name.parse::<Norm>()?,
        keep_nan: bool,
        warm_start: bool,
        region: Vec<(usize, usize)> => |ends| &ends.iter().map(|&(start, end)| start..end).collect::<Vec<_>>(),
        spacing: Vec<f64> => |spacing| &spacing,
        min: f64,
        max: f64,
        axes: String => |axes| &axes,
        device_memory: String => |size| size.parse::<Size>()?,
        host_memory: String => |size| size.parse::<Size>()?,
        scratch: PathBuf,
        kernel: String => |name| &name,
    );
    Ok(Handle::new(Mutex::new(py.detach(|| builder.build_on(&devices))?)))
}

/// Threads take turns in Python, so only a callback of the run itself can find it busy.
fn idle(denoiser: &Shared) -> stillvox::Result<MutexGuard<'_, Denoiser>> {
    denoiser.try_lock().or_else(|error| match error {
        TryLockError::Poisoned(poisoned) => Ok(poisoned.into_inner()),
        TryLockError::WouldBlock => Err(refusal("this denoiser is in the middle of a run; use another")),
    })
}

pub fn denoise<'py>(
    py: Python<'py>,
    denoiser: Shared,
    source: Bound<'py, PyAny>,
    sink: Bound<'py, PyAny>,
    progress: Option<Py<PyAny>>,
) -> Result<Bound<'py, PyDict>> {
    let (mut source, mut sink) = (Port::new(source)?, Port::new(sink)?);
    let report = watched(py, progress, |watcher| {
        let observer = |progress: Progress| watcher("denoising", progress.fraction());
        source.with_source(|source| sink.with_sink(|sink| idle(&denoiser)?.run_with_progress(source, sink, observer)))
    })?;
    let stages = report.stage_seconds;
    Ok(dict!(py,
        weight: report.weight,
        iterations: report.iterations,
        rms_error_bound: report.rms_error_bound,
        rms_change: report.rms_change,
        converged: report.converged,
        devices: report.devices,
        kernels: report.kernels,
        peak_device_bytes: report.peak_device_bytes,
        seconds: report.elapsed.as_secs_f64(),
        stage_seconds: dict!(py, read: stages.read, device: stages.device, write: stages.write),
        limited_by: stages.slowest(),
        plan: describe(py, &report.plan)?,
    ))
}

pub fn choose_weight(py: Python<'_>, denoiser: Shared, source: Bound<'_, PyAny>) -> Result<f64> {
    let mut source = Port::new(source)?;
    Ok(py.detach(|| idle(&denoiser)?.choose_weight(&mut source))?)
}

pub fn weight_sample(py: Python<'_>, denoiser: Shared, shape: Vec<usize>) -> Result<Vec<Vec<usize>>> {
    Ok(py.detach(|| __private::weight_sample(&*idle(&denoiser)?, &shape))?)
}

pub fn plan(
    py: Python<'_>,
    denoiser: Shared,
    shape: Vec<usize>,
    input: String,
    output: String,
) -> Result<Bound<'_, PyDict>> {
    describe(py, &py.detach(|| idle(&denoiser)?.plan(&shape, input.parse()?, output.parse()?))?)
}

fn describe<'py>(py: Python<'py>, plan: &Plan) -> Result<Bound<'py, PyDict>> {
    Ok(dict!(py,
        passes: plan.passes(),
        tiles: plan.tiles(),
        device_bytes: plan.device_bytes(),
        host_bytes: plan.host_bytes(),
        scratch_bytes: plan.scratch_bytes(),
        work_ratio: plan.work_ratio(),
    ))
}

pub fn denoise_file(py: Python<'_>, arguments: Vec<OsString>, progress: Option<Py<PyAny>>) -> Result<String> {
    crate::runtime::start_log();
    watched(py, progress, |watcher| __private::denoise_file(arguments, watcher))
}
