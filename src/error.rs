//! The one error type, and the settings that errors and warnings point to.
//!
//! A setting has another spelling in each front end: `--host-memory` on the command line, and
//! `host_memory=` in Python. So a message holds it as data, by the name of its builder method.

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
    /// A memory budget is too small for the job. [`Error::needed_bytes`] says what would do.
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
/// assert_eq!(error.setting(), Some("weight"));
/// ```
pub struct Error {
    facts: Box<Facts>,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

#[derive(Clone)]
struct Facts {
    kind: ErrorKind,
    message: Vec<Phrase>,
    /// The setting at fault, where the message does not mention it.
    setting: Option<&'static str>,
    needed_bytes: Option<u64>,
    sample_index: Option<Vec<usize>>,
}

#[derive(Clone)]
enum Phrase {
    Text(String),
    /// A setting that is part of the sentence.
    #[cfg_attr(not(feature = "files"), allow(dead_code, reason = "only messages about files have one"))]
    Setting(Mention),
    /// Settings that follow the sentence, in parentheses.
    Hint(Vec<Mention>),
}

#[derive(Clone)]
struct Mention {
    setting: &'static str,
    /// A value to give it.
    value: Option<String>,
}

impl Mention {
    fn new((setting, value): (&'static str, &str)) -> Self {
        Self { setting, value: Some(value.to_owned()).filter(|value| !value.is_empty()) }
    }
}

impl Error {
    /// Makes an error, as your own [`Source`](crate::Source) or [`Sink`](crate::Sink) may need to.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = vec![Phrase::Text(message.into())];
        let facts = Facts { kind, message, setting: None, needed_bytes: None, sample_index: None };
        Self { facts: Box::new(facts), source: None }
    }

    /// Attaches the underlying error, which [`std::error::Error::source`] then returns.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.source = Some(source.into());
        self
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.facts.kind
    }

    /// The setting to change, by the name of the method that sets it, such as `device_memory`.
    pub fn setting(&self) -> Option<&str> {
        let mentioned = self.facts.message.iter().find_map(|phrase| match phrase {
            Phrase::Text(_) => None,
            Phrase::Setting(mention) => Some(mention),
            Phrase::Hint(mentions) => mentions.first(),
        });
        self.facts.setting.or(mentioned.map(|mention| mention.setting))
    }

    /// A budget that is large enough, if the one that [`setting`](Self::setting) names was too small.
    ///
    /// ```
    /// use stillvox::{DType, Denoiser, Device};
    ///
    /// let device = Device::open("cpu")?;
    /// let plan_within = |bytes: u64| {
    ///     Denoiser::builder().device_memory(bytes).build(&device)?.plan(&[500, 500, 500], DType::U16, DType::U16)
    /// };
    /// let error = plan_within(1000).unwrap_err();
    /// assert_eq!(error.setting(), Some("device_memory"));
    /// assert!(plan_within(error.needed_bytes().unwrap()).is_ok());
    /// # Ok::<(), stillvox::Error>(())
    /// ```
    pub fn needed_bytes(&self) -> Option<u64> {
        self.facts.needed_bytes
    }

    /// Which sample is at fault. In a volume it is an index for each axis, and in a dataset one index.
    ///
    /// ```
    /// let error = stillvox::denoise(ndarray::array![[1.0, 2.0], [f32::NAN, 4.0]].view(), 1.0).unwrap_err();
    /// assert_eq!(error.sample_index(), Some(&[1, 0][..]));
    /// ```
    pub fn sample_index(&self) -> Option<&[usize]> {
        self.facts.sample_index.as_deref()
    }

    /// The message, for a program that has its own names for the settings. `spell` is given each
    /// setting that the message mentions, and the value that it suggests, if any. It returns an empty
    /// string for a setting that the program does not offer.
    ///
    /// ```
    /// let error = stillvox::denoise(ndarray::array![1.0, f32::NAN].view(), 1.0).unwrap_err();
    /// let message = error.message_with(|setting, _value| format!("Settings > {setting}"));
    /// assert!(message.ends_with("(Settings > keep_nan)"));
    /// ```
    pub fn message_with(&self, spell: impl Fn(&str, Option<&str>) -> String) -> String {
        let spell = |mention: &Mention| spell(mention.setting, mention.value.as_deref());
        let word = |phrase: &Phrase| match phrase {
            Phrase::Text(text) => text.clone(),
            Phrase::Setting(mention) => spell(mention),
            Phrase::Hint(mentions) => in_parentheses(mentions.iter().map(spell)),
        };
        self.facts.message.iter().map(word).collect()
    }

    /// The message without the settings in parentheses, for a log record or another message to quote.
    pub(crate) fn without_hints(&self) -> String {
        let mut copy = self.duplicate();
        copy.facts.message.retain(|phrase| !matches!(phrase, Phrase::Hint(_)));
        copy.to_string()
    }

    /// A copy of everything but the underlying error.
    pub(crate) fn duplicate(&self) -> Self {
        Self { facts: self.facts.clone(), source: None }
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.facts.kind = kind;
        self
    }

    /// Names the setting at fault, for a message that needs no hint to make that clear.
    pub(crate) fn in_setting(mut self, setting: &'static str) -> Self {
        self.facts.setting = Some(setting);
        self
    }

    pub(crate) fn needing_bytes(mut self, bytes: u64) -> Self {
        self.facts.needed_bytes = Some(bytes);
        self
    }

    pub(crate) fn at_sample(mut self, index: &[usize]) -> Self {
        self.facts.sample_index = Some(index.into());
        self
    }

    /// Puts `subject: ` in front of the message.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.facts.message.insert(0, Phrase::Text(format!("{subject}: ")));
        self
    }

    /// Continues the message with text.
    pub(crate) fn then(mut self, text: impl Into<String>) -> Self {
        self.facts.message.push(Phrase::Text(text.into()));
        self
    }

    /// Continues the message with a setting, and a value for it unless that is empty.
    #[cfg(feature = "files")]
    pub(crate) fn then_setting(mut self, setting: &'static str, value: &str) -> Self {
        self.facts.message.push(Phrase::Setting(Mention::new((setting, value))));
        self
    }

    /// Ends the sentence with settings in parentheses, each with a value unless that is empty.
    pub(crate) fn then_hint(mut self, settings: &[(&'static str, &str)]) -> Self {
        self.facts.message.push(Phrase::Hint(settings.iter().copied().map(Mention::new).collect()));
        self
    }

    /// A failed file operation, worded as `cannot <verb> <path>: <cause>`.
    #[cfg(feature = "files")]
    pub(crate) fn file(verb: &str, path: &std::path::Path, cause: io::Error) -> Self {
        Self::from(cause).about(format_args!("cannot {verb} {}", path.display()))
    }
}

fn in_parentheses(settings: impl Iterator<Item = String>) -> String {
    let settings = Vec::from_iter(settings.filter(|setting| !setting.is_empty()));
    if settings.is_empty() { String::new() } else { format!(" ({})", settings.join(", ")) }
}

/// As [`Error::message_with`], for a log record. Its keys are the settings, as `advise!` logs them.
///
/// They are named at the end of the message. A record with two pieces of advice also has the key `hint_at`,
/// which gives the byte of the message at which the settings before that key are named.
#[cfg(feature = "cli")]
pub fn record_with(record: &log::Record<'_>, spell: impl Fn(&str, Option<&str>) -> String) -> String {
    use log::kv;

    struct Pairs<'a>(Vec<(kv::Key<'a>, kv::Value<'a>)>);

    impl<'a> kv::VisitSource<'a> for Pairs<'a> {
        fn visit_pair(&mut self, key: kv::Key<'a>, value: kv::Value<'a>) -> Result<(), kv::Error> {
            self.0.push((key, value));
            Ok(())
        }
    }

    let (mut message, mut pairs) = (record.args().to_string(), Pairs(Vec::new()));
    if record.key_values().visit(&mut pairs).is_err() {
        return message;
    }
    // The last hint goes in first, so that it moves no other's place.
    let (mut place, mut hint) = (message.len(), Vec::new());
    for (key, value) in pairs.0.iter().rev() {
        if key.as_str() == "hint_at" {
            message.insert_str(place, &in_parentheses(hint.drain(..).rev()));
            let asked = value.to_u64().map(|byte| byte as usize);
            place = asked.filter(|&byte| message.is_char_boundary(byte)).unwrap_or(place);
        } else {
            let value = value.to_string();
            hint.push(spell(key.as_str(), (!value.is_empty()).then_some(&value)));
        }
    }
    message.insert_str(place, &in_parentheses(hint.into_iter().rev()));
    message
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message_with(|setting, value| match value {
            Some(value) => format!("`{setting}` = {value}"),
            None => format!("`{setting}`"),
        }))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        fields.field("kind", &self.kind()).field("message", &self.to_string()).field("source", &self.source).finish()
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

/// Makes an [`Error`] from the name of its kind and a format string. Between those, `[min, max]` or
/// `[axes = "YXC"]` adds a hint, and `setting = weight` only records the setting at fault.
macro_rules! err {
    ($kind:ident, [$($setting:ident $(= $value:literal)?),+], $($message:tt)+) => {
        $crate::error::err!($kind, $($message)+).then_hint(&[$((stringify!($setting), concat!($($value)?))),+])
    };
    ($kind:ident, setting = $setting:ident, $($message:tt)+) => {
        $crate::error::err!($kind, $($message)+).in_setting(stringify!($setting))
    };
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds. What follows the condition is as for [`err`].
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::err!($kind, $($message)+));
        }
    };
}

/// Logs a message with a hint, which is written as for [`err`]. The settings are the record's keys.
macro_rules! advise {
    ($level:ident, [$($setting:ident $(= $value:literal)?),+], $($message:tt)+) => {
        log::log!(log::Level::$level, $($setting = concat!($($value)?)),+; $($message)+)
    };
}

pub(crate) use {advise, ensure, err};

/// Locks a mutex even if a panic poisoned it. The panic reaches the caller by its own route, and
/// a second one here would hide it.
pub(crate) fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
