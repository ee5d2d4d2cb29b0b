//! The denoiser.

use std::{
    ops::ControlFlow,
    path::PathBuf,
    sync::{Mutex, MutexGuard, TryLockError},
};

use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};
use stillvox::{
    __private::{self, Started, ValueKind, card::View},
    DenoiserBuilder, Progress, Sink, Source,
};

use crate::{
    arrays::PythonArray,
    card::{self, Card},
    device::Devices,
    process::ProcessLocal,
    report::{Plan, Report},
    runtime::{Result, called, setting, size, watched},
    samples::refusal,
};

#[pyclass(frozen, module = "stillvox._native")]
pub struct Denoiser(ProcessLocal<Mutex<State>>);

struct State {
    denoiser: stillvox::Denoiser,
    card: Card,
    /// The last run, if it succeeded so far.
    last: Option<Started>,
}

/// A `Reader` or a `Writer` of `_arrays.py`, or a `View` of `_card.py`.
enum Array {
    Host(PythonArray),
    Card(View),
}

impl Array {
    fn new(object: Bound<'_, PyAny>) -> Result<Self> {
        if object.is_instance_of::<PyTuple>() {
            card::view(&object).map(Self::Card)
        } else {
            PythonArray::new(object).map(Self::Host)
        }
    }
}

impl State {
    /// In place, if there is no source.
    fn start(
        &mut self,
        source: Option<&mut Array>,
        sink: &mut Array,
        observer: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> stillvox::Result<Started> {
        let start = |source: Option<&mut dyn Source>, sink: &mut dyn Sink| {
            __private::start(&mut self.denoiser, source, sink, observer)
        };
        match (source, sink) {
            (Some(Array::Card(source)), Array::Card(sink)) => self.card.with_both(source, sink, start),
            (Some(Array::Host(source)), Array::Host(sink)) => {
                source.with_source(|source| sink.with_sink(|sink| start(Some(source), sink)))
            }
            (None, Array::Host(array)) => array.with_sink(|array| start(None, array)),
            _ => Err(refusal("the input and the result must both be on the card, or both on the host")),
        }
    }
}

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
    __private::set_inner_step(&mut builder, setting(settings, "is_inner_step")?.unwrap_or_default());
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
fn idle(state: &Mutex<State>) -> stillvox::Result<MutexGuard<'_, State>> {
    state.try_lock().or_else(|error| match error {
        TryLockError::Poisoned(poisoned) => Ok(poisoned.into_inner()),
        TryLockError::WouldBlock => Err(refusal("this denoiser is in the middle of a run; use another")),
    })
}

impl Denoiser {
    /// Asks something of an input, without the GIL.
    fn ask<T: Send>(
        &self,
        source: Bound<'_, PyAny>,
        question: impl FnOnce(&mut stillvox::Denoiser, &mut dyn Source) -> stillvox::Result<T> + Send,
    ) -> PyResult<T> {
        let (py, state) = (source.py(), self.0.get()?);
        called(py, || {
            let mut source = Array::new(source)?;
            let answer = py.detach(|| {
                let State { denoiser, card, .. } = &mut *idle(state)?;
                match &mut source {
                    Array::Host(array) => array.with_source(|source| question(denoiser, source)),
                    Array::Card(view) => card.with_source(view, |source| question(denoiser, source)),
                }
            });
            Ok(answer?)
        })
    }
}

#[pymethods]
impl Denoiser {
    #[new]
    fn new(py: Python<'_>, settings: &Bound<'_, PyDict>, devices: &Devices) -> PyResult<Self> {
        called(py, || {
            let (builder, devices) = (builder(settings)?, devices.all()?);
            let (denoiser, card) = (
                py.detach(|| builder.build_on(devices))?,
                Card::new(devices[0].clone(), setting::<f64>(settings, "tolerance")?.is_none()),
            );
            Ok(Self(ProcessLocal::new(Mutex::new(State { denoiser, card, last: None }))))
        })
    }

    /// With no source it runs in place, and with no weights it keeps those that it has.
    fn start(
        &self,
        py: Python<'_>,
        source: Option<Bound<'_, PyAny>>,
        sink: Bound<'_, PyAny>,
        weights: Option<Vec<f64>>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        called(py, || {
            let (state, mut source, mut sink) = (self.0.get()?, source.map(Array::new).transpose()?, Array::new(sink)?);
            watched(py, progress, |observer| {
                let state = &mut *idle(state)?;
                state.last = None;
                weights.iter().try_for_each(|weights| state.denoiser.set_weights(weights))?;
                let observer = |progress: Progress| observer("denoising", progress.fraction());
                state.last = Some(state.start(source.as_mut(), &mut sink, observer)?);
                Ok(())
            })
        })
    }

    /// Waits for the last run. There is no report if that failed.
    fn report(&self, py: Python<'_>) -> PyResult<Option<Report>> {
        let state = self.0.get()?;
        let finish = || {
            let State { denoiser, last, .. } = &*idle(state)?;
            last.as_ref().map(|last| __private::finish(denoiser, last)).transpose()
        };
        called(py, || Ok(py.detach(finish)?.map(Report::from)))
    }

    fn variation(&self, source: Bound<'_, PyAny>) -> PyResult<f64> {
        self.ask(source, __private::variation)
    }

    fn choose_weight(&self, source: Bound<'_, PyAny>) -> PyResult<f64> {
        self.ask(source, |denoiser, source| denoiser.choose_weight(source))
    }

    fn choose_weights(&self, source: Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
        self.ask(source, |denoiser, source| denoiser.choose_weights(source))
    }

    fn choose_settings(&self, source: Bound<'_, PyAny>) -> PyResult<Vec<(&'static str, String)>> {
        self.ask(source, |denoiser, source| __private::choose_settings(denoiser, source))
    }

    fn choose_offset(&self, source: Bound<'_, PyAny>) -> PyResult<f64> {
        self.ask(source, |denoiser, source| __private::choose_offset(denoiser, source))
    }

    fn weight_sample(&self, py: Python<'_>, shape: Vec<usize>) -> PyResult<Vec<Vec<usize>>> {
        let state = self.0.get()?;
        called(py, || Ok(py.detach(|| __private::weight_sample(&idle(state)?.denoiser, &shape))?))
    }

    fn plan(&self, py: Python<'_>, shape: Vec<usize>, input: &str, output: &str) -> PyResult<Plan> {
        let state = self.0.get()?;
        called(py, || Ok(py.detach(|| idle(state)?.denoiser.plan(&shape, input.parse()?, output.parse()?))?.into()))
    }
}
