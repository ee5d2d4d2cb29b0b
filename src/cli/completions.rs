//! `stillvox completions`

use clap_complete::Shell;
use serde_json::json;

use super::outcome::Outcome;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The shell that will load the script
    shell: Shell,
}

pub(super) fn run(args: &Args, command: clap::Command) -> Outcome {
    // zsh's script would take the colon in a name such as SHAPE:TYPE for its own syntax.
    let mut command = command.mut_subcommands(|command| command.mut_args(|flag| flag.value_name("value")));
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "stillvox", &mut script);
    let script = String::from_utf8_lossy(&script);
    Outcome::new(script.to_string(), json!({ "script": script }))
}
