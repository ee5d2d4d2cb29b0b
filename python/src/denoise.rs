//! The denoiser.

use std::{
    path::PathBuf,
    sync::{Mutex, MutexGuard, TryLockError},
};

use pyo3::{prelude::*, types::PyDict};
use stillvox::{
    __private::{self, ValueKind},
    DenoiserBuilder, Progress,
};

use crate::{
    arrays::PythonArray,
    device::Devices,
    process::ProcessLocal,
    report::{Plan, Report},
    runtime::{Result, called, setting, size, watched},
    samples::refusal,
};

#[pyclass(frozen, module = "stillvox._native")]
pub struct Denoiser(ProcessLocal<Mutex<stillvox::Denoiser>>);

/// The names of the settings that change the result.
#[pyfunction]
pub fn problem_settings() -> Vec<&'static str> {
    __private::problem_settings().map(|(name, ..)| name).collect()
}

fn builder(settings: &Bound<'_, PyDict>) -> Result<DenoiserBuilder> {
    let mut builder = stillvox::Denoiser::builder();
    for (name, flag, kind) in __private::problem_settings() {
        // Rust prints a number with all the digits that it takes to read it back.
        let listed = |numbers: Vec<f64>| numbers.iter().map(f64::to_string).collect::<Vec<_>>().join(",");
        let text = match kind {
            ValueKind::Number => setting::<f64>(settings, name)?.map(|number| number.to_string()),
            ValueKind::Count => setting::<usize>(settings, name)?.map(|count| count.to_string()),
            // A weight is one number, or a list of them.
            ValueKind::Numbers if name == "weight" && setting::<Vec<f64>>(settings, name).is_err() => {
                setting::<f64>(settings, name)?.map(|number| number.to_string())
            }
            ValueKind::Numbers => setting(settings, name)?.map(listed),
            ValueKind::Word => setting(settings, name)?,
            ValueKind::Present => setting::<bool>(settings, name)?.map(|is_on| is_on.to_string()),
            ValueKind::Switch { on } => setting(settings, name)?.and_then(|is_on: bool| is_on.then(|| on.into())),
        };
        text.iter().try_for_each(|text| __private::set_problem_setting(&mut builder, flag, text))?;
    }
    if let Some(ends) = setting::<Vec<(usize, usize)>>(settings, "region")? {
        builder = builder.region(&ends.iter().map(|&(start, end)| start..end).collect::<Vec<_>>());
    }
    __private::set_offset(&mut builder, setting(settings, "offset")?);
    with_resources(builder.warm_start(setting(settings, "warm_start")?.unwrap_or_default()), settings)
}

/// Applies the settings that do not change the result.
pub fn with_resources(builder: DenoiserBuilder, settings: &Bound<'_, PyDict>) -> Result<DenoiserBuilder> {
    let builder = size(settings, "device_memory")?.into_iter().fold(builder, DenoiserBuilder::device_memory);
    let builder = size(settings, "host_memory")?.into_iter().fold(builder, DenoiserBuilder::host_memory);
    let builder = setting::<PathBuf>(settings, "scratch")?.into_iter().fold(builder, DenoiserBuilder::scratch);
    Ok(setting::<String>(settings, "kernel")?.iter().fold(builder, |builder, name| builder.kernel(name)))
}

/// Threads take turns in Python, so only a callback of the run itself can find it busy.
fn idle(denoiser: &Mutex<stillvox::Denoiser>) -> stillvox::Result<MutexGuard<'_, stillvox::Denoiser>> {
    denoiser.try_lock().or_else(|error| match error {
        TryLockError::Poisoned(poisoned) => Ok(poisoned.into_inner()),
        TryLockError::WouldBlock => Err(refusal("this denoiser is in the middle of a run; use another")),
    })
}

#[pymethods]
impl Denoiser {
    #[new]
    fn new(py: Python<'_>, settings: &Bound<'_, PyDict>, devices: &Devices) -> PyResult<Self> {
        called(py, || {
            let (builder, devices) = (builder(settings)?, devices.all()?);
            Ok(Self(ProcessLocal::new(Mutex::new(py.detach(|| builder.build_on(devices))?))))
        })
    }

    fn run(
        &self,
        py: Python<'_>,
        source: Bound<'_, PyAny>,
        sink: Bound<'_, PyAny>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Report> {
        called(py, || {
            let (denoiser, mut source, mut sink) = (self.0.get()?, PythonArray::new(source)?, PythonArray::new(sink)?);
            let report = watched(py, progress, |observer| {
                let observer = |progress: Progress| observer("denoising", progress.fraction());
                source.with_source(|source| {
                    sink.with_sink(|sink| idle(denoiser)?.run_with_progress(source, sink, observer))
                })
            });
            report.map(Report::from)
        })
    }

    fn choose_weight(&self, py: Python<'_>, source: Bound<'_, PyAny>) -> PyResult<f64> {
        called(py, || {
            let (denoiser, mut source) = (self.0.get()?, PythonArray::new(source)?);
            Ok(py.detach(|| idle(denoiser)?.choose_weight(&mut source))?)
        })
    }

    fn choose_weights(&self, py: Python<'_>, source: Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
        called(py, || {
            let (denoiser, mut source) = (self.0.get()?, PythonArray::new(source)?);
            Ok(py.detach(|| idle(denoiser)?.choose_weights(&mut source))?)
        })
    }

    fn choose_settings(&self, py: Python<'_>, source: Bound<'_, PyAny>) -> PyResult<Vec<(&'static str, String)>> {
        called(py, || {
            let (denoiser, mut source) = (self.0.get()?, PythonArray::new(source)?);
            Ok(py.detach(|| __private::choose_settings(&*idle(denoiser)?, &mut source))?)
        })
    }

    fn choose_offset(&self, py: Python<'_>, source: Bound<'_, PyAny>) -> PyResult<f64> {
        called(py, || {
            let (denoiser, mut source) = (self.0.get()?, PythonArray::new(source)?);
            Ok(py.detach(|| __private::choose_offset(&*idle(denoiser)?, &mut source))?)
        })
    }

    fn weight_sample(&self, py: Python<'_>, shape: Vec<usize>) -> PyResult<Vec<Vec<usize>>> {
        let denoiser = self.0.get()?;
        called(py, || Ok(py.detach(|| __private::weight_sample(&*idle(denoiser)?, &shape))?))
    }

    fn plan(&self, py: Python<'_>, shape: Vec<usize>, input: &str, output: &str) -> PyResult<Plan> {
        let denoiser = self.0.get()?;
        called(py, || Ok(py.detach(|| idle(denoiser)?.plan(&shape, input.parse()?, output.parse()?))?.into()))
    }
}
