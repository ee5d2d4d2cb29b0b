//! The `stillvox` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    // On a machine with no desktop, Mesa complains of this variable whenever Vulkan is probed.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "there is no safe way to set a variable")]
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has been started.
        unsafe { std::env::set_var("XDG_RUNTIME_DIR", "/nonexistent") };
    }
    ExitCode::from(stillvox::__private::run_command(std::env::args_os()))
}
