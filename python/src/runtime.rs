//! Errors, log records and signals on their way to Python, and the command.

use std::{
    error::Error as _,
    ffi::OsString,
    io,
    ops::ControlFlow,
    sync::Mutex,
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use stillvox::{Error, ErrorKind};

/// How often a long call takes the GIL to heed Ctrl-C.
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
    pub fn into_exception(self, py: Python<'_>) -> PyErr {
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
        ("force" | "resume" | "keep_nan", Some(_)) => format!("{setting}=True"),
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
pub fn start_log() {
    if log::set_logger(&BACKLOG).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}

pub fn flush_log(py: Python<'_>) -> PyResult<()> {
    let records = BACKLOG.with(std::mem::take).unwrap_or_default();
    let log = |record: Record| py.import(RUNTIME)?.call_method("log", (), Some(&record.into_pyobject(py)?)).map(drop);
    records.into_iter().try_for_each(log)
}

/// Runs `work` without the GIL. Its watcher passes progress on, and stops it at any exception.
pub fn watched<T: Send>(
    py: Python<'_>,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&mut dyn FnMut(&'static str, f64) -> ControlFlow<()>) -> stillvox::Result<T> + Send,
) -> Result<T> {
    let (mut raised, mut told) = (None, None::<Instant>);
    let mut watcher = |stage, fraction| {
        if raised.is_none() && told.is_none_or(|told| told.elapsed() >= PATIENCE) {
            let tell = |py: Python<'_>| {
                py.check_signals().and_then(|()| flush_log(py))?;
                progress.iter().try_for_each(|progress| progress.call1(py, (stage, fraction)).map(drop))
            };
            (raised, told) = (Python::attach(tell).err(), Some(Instant::now()));
        }
        if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = py.detach(|| work(&mut watcher));
    raised.map_or_else(|| Ok(outcome?), |raised| Err(raised.into()))
}

pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> Result<u8> {
    Ok(py.detach(|| stillvox::__private::run_command(arguments)))
}

/// A `dict` with these keys.
macro_rules! dict {
    ($py:expr, $($key:ident: $value:expr),+ $(,)?) => {{
        let dict = pyo3::types::PyDict::new($py);
        $(dict.set_item(stringify!($key), $value)?;)+
        dict
    }};
}
pub(crate) use dict;

/// Applies the entries of a `dict` that are not `None` to a builder, by the method of the same name.
macro_rules! configure {
    ($builder:ident, $settings:expr, $($name:ident: $type:ty $(=> |$given:ident| $converted:expr)?),+ $(,)?) => {$(
        if let Some(value) = $settings.get_item(stringify!($name))?.filter(|value| !value.is_none()) {
            let value: $type = value.extract().inspect_err(|error: &PyErr| {
                drop(error.add_note(value.py(), concat!("in the argument `", stringify!($name), "`")));
            })?;
            $(let $given = value; let value = $converted;)?
            $builder = $builder.$name(value);
        }
    )+};
}
pub(crate) use configure;
