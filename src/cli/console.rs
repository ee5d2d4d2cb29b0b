//! Everything that goes to stderr, and signals.

use std::{
    fmt::Display,
    io::{IsTerminal, Write},
    ops::ControlFlow,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::denoise::{SETTINGS, ValueKind};
use crate::error::record_with;

/// A batch job's log gets a line this often, in place of a bar.
const LOG_EVERY: Duration = Duration::from_secs(30);
const TICKS: u64 = 10_000;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a line above the progress bar.
pub(super) fn say(line: impl Display) {
    let _ = BARS.suspend(|| writeln!(std::io::stderr(), "{line}"));
}

/// `RUST_LOG` overrides what is shown. By default drivers that fail to load are not mentioned.
pub(super) fn start_logging() {
    let filter = env_logger::Env::default().default_filter_or("stillvox=info");
    let print = |_: &mut env_logger::fmt::Formatter, record: &log::Record<'_>| {
        let message = record_with(record, as_flag);
        match record.level() {
            log::Level::Error => say(format_args!("error: {message}")),
            log::Level::Warn => say(format_args!("warning: {message}")),
            _ => say(message),
        }
        Ok(())
    };
    let _ = env_logger::Builder::from_env(filter).format(print).try_init();
}

/// Runs `work` with nothing logged.
pub(super) fn quietly<T>(work: impl FnOnce() -> T) -> T {
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    let outcome = work();
    log::set_max_level(level);
    outcome
}

/// A write past `ulimit -f` then fails with an error. By default a signal would end the process without a word.
pub(super) fn survive_file_size_limit() {
    #[cfg(unix)]
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Shows a job's progress, and stops the job at Ctrl-C so that it can remove its partial output.
/// A second Ctrl-C ends the process at once.
pub(super) fn observer() -> impl FnMut(&'static str, f64) -> ControlFlow<()> {
    // A hang-up is left alone, so that `nohup` works.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        let _ = signal_hook::flag::register_conditional_shutdown(signal, 1, interrupted.clone());
        let _ = signal_hook::flag::register(signal, interrupted.clone());
    }
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%, {eta} left")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = BARS.add(ProgressBar::new(TICKS).with_style(style).with_finish(ProgressFinish::AndClear));
    let (mut stage_now, mut stage_started, mut logged) = ("", Instant::now(), Instant::now());
    move |stage, fraction| {
        if std::mem::replace(&mut stage_now, stage) != stage {
            stage_started = Instant::now();
            bar.reset();
            bar.set_message(stage);
        }
        bar.set_position((fraction * TICKS as f64) as u64);
        if !std::io::stderr().is_terminal() && logged.elapsed() >= LOG_EVERY && fraction > 1e-6 {
            logged = Instant::now();
            let left = HumanDuration(stage_started.elapsed().mul_f64((1.0 - fraction).max(0.0) / fraction));
            say(format_args!("{stage}: {:.0}%, {left} left", 100.0 * fraction));
        }
        if interrupted.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// A setting as its flag, with the value in a form that a shell takes.
pub(super) fn as_flag(setting: &str, value: Option<&str>) -> String {
    let row = SETTINGS.iter().find(|row| row.name == setting);
    let flag = format!("--{}", row.map_or(setting.replace('_', "-"), |row| row.flag.into()));
    match (row.map(|row| row.kind), value) {
        (Some(ValueKind::Switch { on }), Some(_)) => format!("{flag} {on}"),
        (_, Some(name)) if setting == "dataset" => format!("{flag} {}", quoted(name)),
        (_, None | Some("true")) => flag,
        (_, Some(value)) => format!("{flag} {value}"),
    }
}

/// As one word for a shell.
pub(super) fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}
