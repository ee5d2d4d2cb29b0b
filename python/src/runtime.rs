//! Errors, log records and signals on their way to Python, and the command.

use std::{
    error::Error as _,
    ffi::OsString,
    io,
    ops::ControlFlow,
    sync::Mutex,
    time::{Duration, Instant},
};

use pyo3::{prelude::*, types::PyDict};
use stillvox::{Error, ErrorKind, Size};

/// How often a long call takes the GIL to check for Ctrl-C.
pub const PATIENCE: Duration = Duration::from_millis(50);

const RUNTIME: &str = "stillvox._runtime";

pub type Result<T> = std::result::Result<T, Failure>;

pub enum Failure {
    Library(Error),
    Python(PyErr),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Library(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl Failure {
    fn into_exception(self, py: Python<'_>) -> PyErr {
        let error = match self {
            Self::Library(error) => error,
            Self::Python(error) => return error,
        };
        let raised = error.source().and_then(|source| source.downcast_ref::<PyErr>());
        let code = error.source().and_then(|source| source.downcast_ref::<io::Error>()?.raw_os_error());
        let raised = raised.map(|raised| raised.clone_ref(py).into_value(py));
        let facts = (format!("{:?}", error.kind()), error.message_with(as_keyword), raised, code, error.sample_index());
        let made = py.import(RUNTIME).and_then(|runtime| runtime.call_method1("exception", facts));
        made.map_or_else(|error| error, PyErr::from_value)
    }
}

/// A setting as the keyword that Python has for it.
fn as_keyword(setting: &str, value: Option<&str>) -> String {
    match (setting, value) {
        ("set_budgets", _) => "budget=".into(),
        (_, None) => format!("{setting}="),
        (_, Some("true")) if setting != "dataset" => format!("{setting}=True"),
        ("dtype", Some(name)) if let Ok(dtype) = name.parse::<stillvox::DType>() => format!("dtype=\"{dtype}\""),
        (_, Some(value)) => format!("{setting}={value:?}"),
    }
}

/// Carries an exception through the library.
pub fn carried(raised: PyErr) -> Error {
    Error::new(ErrorKind::Io, "Python raised an exception").with_source(raised)
}

#[derive(IntoPyObject)]
struct Record {
    /// As Python's `logging` numbers them.
    level: usize,
    message: String,
    /// The line of the library that logged it.
    origin: String,
}

/// Records wait here for a thread that has the GIL, since whoever logs may hold a lock.
struct Backlog(Mutex<Vec<Record>>);

static BACKLOG: Backlog = Backlog(Mutex::new(Vec::new()));

impl Backlog {
    /// It gives up in the end, since a fork may have left the lock held.
    fn with<T>(&self, action: impl FnOnce(&mut Vec<Record>) -> T) -> Option<T> {
        let mut tries = (0..100).map(|_| self.0.try_lock().inspect_err(|_| std::thread::yield_now()));
        tries.find_map(|guard| guard.ok()).map(|mut records| action(&mut records))
    }
}

impl log::Log for Backlog {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("stillvox")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let record = Record {
                level: 50 - 10 * record.level() as usize,
                message: stillvox::__private::record_with(record, as_keyword),
                origin: format!("{}:{}", record.target(), record.line().unwrap_or(0)),
            };
            self.with(|records| records.extend((records.len() < 1000).then_some(record)));
        }
    }

    fn flush(&self) {}
}

/// Not done on import, because the command has a logger of its own.
fn start_log() {
    if log::set_logger(&BACKLOG).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}

fn flush_log(py: Python<'_>) -> PyResult<()> {
    let records = BACKLOG.with(std::mem::take).unwrap_or_default();
    let log = |record: Record| py.import(RUNTIME)?.call_method("log", (), Some(&record.into_pyobject(py)?)).map(drop);
    records.into_iter().try_for_each(log)
}

/// Runs `work` without the GIL. Its observer passes progress on, and stops it at any exception.
pub fn watched<T: Send>(
    py: Python<'_>,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&mut dyn FnMut(&'static str, f64) -> ControlFlow<()>) -> stillvox::Result<T> + Send,
) -> Result<T> {
    let (mut raised, mut told) = (None, None::<Instant>);
    let mut observer = |stage, fraction| {
        if raised.is_none() && told.is_none_or(|told| told.elapsed() >= PATIENCE) {
            let tell = |py: Python<'_>| {
                py.check_signals().and_then(|()| flush_log(py))?;
                progress.iter().try_for_each(|progress| progress.call1(py, (stage, fraction)).map(drop))
            };
            (raised, told) = (Python::attach(tell).err(), Some(Instant::now()));
        }
        if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = py.detach(|| work(&mut observer));
    raised.map_or_else(|| Ok(outcome?), |raised| Err(raised.into()))
}

/// Runs a call from Python. What the library logs meanwhile goes to Python's `logging`, and its error
/// becomes an exception.
pub fn called<T>(py: Python<'_>, call: impl FnOnce() -> Result<T>) -> PyResult<T> {
    start_log();
    let outcome = call();
    let logged = flush_log(py);
    let value = outcome.map_err(|failure| failure.into_exception(py))?;
    logged.map(|()| value)
}

/// An entry of `settings`, unless it is missing or `None`. An exception names the key.
pub fn setting<'py, T>(settings: &Bound<'py, PyDict>, key: &str) -> PyResult<Option<T>>
where
    T: for<'a> FromPyObject<'a, 'py>,
{
    let Some(value) = settings.get_item(key)?.filter(|value| !value.is_none()) else { return Ok(None) };
    let value = value.extract::<T>().map_err(Into::into);
    value.map(Some).inspect_err(|error: &PyErr| drop(error.add_note(settings.py(), format!("in the argument `{key}`"))))
}

#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| stillvox::__private::run_command(arguments))
}

pub fn size(settings: &Bound<'_, PyDict>, key: &str) -> Result<Option<Size>> {
    Ok(setting::<String>(settings, key)?.map(|text| text.parse()).transpose()?)
}
