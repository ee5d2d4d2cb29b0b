//! The `stillvox` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    ExitCode::from(stillvox::__private::run_command(std::env::args_os()))
}
