//! The command line.

mod batch;
mod bench;
mod completions;
mod console;
mod demo;
mod denoise;
mod devices;
mod info;
mod options;
mod outcome;
mod phantom;
mod plan;
mod selftest;
mod table_flags;
mod tune;

use std::{ffi::OsString, io::Write};

use clap::{CommandFactory, Parser, Subcommand};

use self::outcome::{Outcome, failure};
use crate::{
    Error, ErrorKind,
    error::err,
    formats::location::{is_address, shown},
};

/// Total-variation denoising of volumes of any size, on any GPU or on the CPU
#[derive(Parser)]
#[command(name = "stillvox", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON object instead of text
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Denoise a volume or an image, from file to file
    Denoise(denoise::Args),
    /// Denoise many inputs with one setting, and skip those that are finished
    Batch(batch::Args),
    /// Show how a run would be cut to fit its budgets, without running it
    Plan(plan::Args),
    /// Draw one slice at several weights, side by side
    Tune(tune::Args),
    /// Show a file's shape, axes, type and spacing
    Info(info::Args),
    /// List every device, with its limits and memory
    Devices,
    /// Make a noisy phantom, denoise it, and draw a before-and-after picture
    Demo(demo::Args),
    /// Check every device against the reference, and print a report fit for a bug report
    Selftest(selftest::Args),
    /// Time denoising and staging on every device
    Bench(bench::Args),
    /// Print a script that completes subcommands and flags in a shell
    Completions(completions::Args),
}

/// Runs the command and returns its exit code: 0, or 2 for bad usage, or 1 for any other failure.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let arguments = Vec::from_iter(arguments);
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            // The parser's message may quote an address with its password.
            let hide = |text: String, word: &OsString| text.replace(&*word.to_string_lossy(), &shown(word.as_ref()));
            let text = arguments.iter().filter(|word| is_address(word.as_ref())).fold(error.to_string(), hide);
            let _ = if text == error.to_string() { error.print() } else { write!(std::io::stderr(), "{text}") };
            if error.use_stderr() && arguments.iter().take_while(|word| *word != "--").any(|word| word == "--json") {
                let _ = writeln!(std::io::stdout(), "{}", failure(&misuse(&text)));
            }
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    console::start_logging();
    console::survive_file_size_limit();
    let result = match &cli.command {
        Command::Denoise(args) => denoise::run(args),
        Command::Batch(args) => batch::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Tune(args) => tune::run(args),
        Command::Info(args) => info::run(args),
        Command::Devices => Ok(devices::run()),
        Command::Demo(args) => demo::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Selftest(args) => selftest::run(args),
        Command::Completions(args) => Ok(completions::run(args, Cli::command())),
    };
    let (code, Outcome { text, json, .. }) = match result {
        Ok(outcome) => (u8::from(!outcome.succeeded), outcome),
        Err(error) => {
            console::say(format_args!("error: {}", error.message_with(console::as_flag)));
            let code = if error.kind() == ErrorKind::InvalidArgument { 2 } else { 1 };
            (code, Outcome::new(String::new(), failure(&error)))
        }
    };
    let printed = if cli.json { writeln!(std::io::stdout(), "{json}") } else { write!(std::io::stdout(), "{text}") };
    match printed {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            console::say(format_args!("error: cannot print the result: {cause}"));
            1
        }
        _ => code,
    }
}

/// The first paragraph of the parser's message.
fn misuse(text: &str) -> Error {
    err!(InvalidArgument, "{}", text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
}
