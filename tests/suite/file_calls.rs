//! Runs the command with `file_calls.c` preloaded, to kill it at a chosen call or to count what it reads.

use std::{path::Path, process::Command};

use crate::files::{Ran, Sandbox};

/// The compiled library, in a folder of its own.
pub struct FileCalls(Sandbox);

impl FileCalls {
    pub fn build() -> Self {
        let folder = Sandbox::new();
        folder.write("calls.c", include_str!("file_calls.c"));
        let mut compiler = Command::new("cc");
        let ran =
            Ran::from(compiler.current_dir(folder.path("")).args("-shared -fPIC calls.c -o calls.so -ldl".split(' ')));
        assert_eq!(ran.code, Some(0), "{}", ran.stderr);
        Self(folder)
    }

    fn run(&self, sandbox: &Sandbox, line: &str, variable: &str, value: &str) -> Ran {
        let mut command = sandbox.command(line, Path::new(""));
        // Even a short run then has a checkpoint.
        command.envs((variable == "KILL_AT_CHANGE").then_some(("STILLVOX_CHECKPOINT_SECONDS", "0")));
        Ran::from(command.env("LD_PRELOAD", self.0.path("calls.so")).env(variable, value))
    }

    /// Returns false if the command succeeded before it came to this change, counted from 1.
    pub fn kill_at_change(&self, sandbox: &Sandbox, line: &str, change: usize) -> bool {
        let ran = self.run(sandbox, line, "KILL_AT_CHANGE", &change.to_string());
        assert!(matches!(ran.code, None | Some(0)), "{line}: {}", ran.stderr);
        ran.code.is_none()
    }

    /// The bytes that the command reads from files with `name` in their paths.
    pub fn bytes_read(&self, sandbox: &Sandbox, line: &str, name: &str) -> u64 {
        let ran = self.run(sandbox, line, "COUNT_READS_OF", name);
        assert_eq!(ran.code, Some(0), "{line}: {}", ran.stderr);
        ran.stderr.rsplit_once("bytes read: ").unwrap().1.trim().parse().unwrap()
    }
}
