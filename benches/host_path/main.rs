//! Whether the host keeps up with a fast card, and what a call costs the host. It needs Linux.
//!
//! The card is the emulated driver in its timing mode, so its times are modelled, while all that the
//! host does is real. Name the parts to run: `stream`, `array`, `cpu` and `narrow`; the default is all.

#[cfg(target_os = "linux")]
mod measure;
#[cfg(target_os = "linux")]
mod system;

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("this benchmark needs Linux");
}

#[cfg(target_os = "linux")]
fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    use std::{env, path::Path, process::Command};

    // The driver is found, and reads its settings, as a process starts.
    if env::var_os("STILLVOX_BENCH_HAS_DRIVER").is_none() {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cuda-emulator");
        let build = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cuda-emulator/build.sh");
        let model = env::var("CUDA_EMULATOR_TIMING").unwrap_or("h100".into());
        let mut again = Command::new(env::current_exe()?);
        again.args(env::args_os().skip(1)).env("STILLVOX_BENCH_HAS_DRIVER", "1");
        again.env("LD_LIBRARY_PATH", &folder).env("CUDA_EMULATOR_TIMING", model);
        let succeeded = Command::new(build).arg(&folder).status()?.success() && again.status()?.success();
        return Ok(u8::from(!succeeded).into());
    }
    let named: Vec<String> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let mut targets = measure::Targets::default();
    for (name, part) in measure::PARTS {
        if named.is_empty() || named.iter().any(|wanted| wanted == name) {
            part(&mut targets)?;
        }
    }
    Ok(u8::from(targets.missed > 0).into())
}
