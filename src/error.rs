//! The one error type.

use std::{fmt, io};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong, for programs that want to react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A parameter makes no sense, or does not suit the data.
    InvalidArgument,
    /// The data is damaged, of an unsupported kind, or holds a NaN or an infinity.
    InvalidData,
    /// Reading or writing failed.
    Io,
    /// A memory budget is too small for the job. The message says what would do.
    BudgetTooSmall,
    /// The device or the host refused an allocation.
    OutOfMemory,
    /// The device that was asked for is not there, or cannot be opened.
    DeviceUnavailable,
    /// The device failed while it was working.
    DeviceLost,
    /// The error bound stalled short of the tolerance. The sink holds the last result.
    NotConverged,
    /// The caller stopped the run.
    Cancelled,
}

/// A failure, with a message that names the cause and the way out.
///
/// ```
/// let error = stillvox::denoise(ndarray::array![1.0, 2.0].view(), -1.0).unwrap_err();
/// assert_eq!(error.kind(), stillvox::ErrorKind::InvalidArgument);
/// ```
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
    /// The host budget that would do, if that is what is too small.
    #[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only a run from file to file asks"))]
    pub(crate) host_bytes_needed: Option<u64>,
}

impl Error {
    /// Makes an error, as your own [`Source`](crate::Source) or [`Sink`](crate::Sink) may need to.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None, host_bytes_needed: None }
    }

    /// Attaches the underlying error, which [`std::error::Error::source`] then returns.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.source = Some(source.into());
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `subject: ` in front of the message.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    /// `which` is `host` or `device`.
    pub(crate) fn too_little(which: &str, budget_bytes: u64, needed_bytes: u64) -> Self {
        let (budget, needed) = (crate::Size::from(budget_bytes), crate::Size::at_least(needed_bytes));
        let message = format!(
            "{budget} of {which} memory is too little for this job; it needs at least {needed} (--{which}-memory)"
        );
        Self {
            host_bytes_needed: (which == "host").then_some(needed_bytes),
            ..Self::new(ErrorKind::BudgetTooSmall, message)
        }
    }

    /// A failed file operation, worded as `cannot <verb> <path>: <cause>`.
    #[cfg(feature = "cli")]
    pub(crate) fn file(verb: &str, path: &std::path::Path, cause: io::Error) -> Self {
        Self::from(cause).about(format_args!("cannot {verb} {}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::new(ErrorKind::Io, cause.to_string()).with_source(cause)
    }
}

/// Makes an [`Error`] from the name of its kind and a format string.
macro_rules! err {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::err!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, err};

/// Locks a mutex even if a panic poisoned it. The panic reaches the caller by its own route, and
/// a second one here would hide it.
pub(crate) fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
