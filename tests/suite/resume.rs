//! Runs that are killed, and carried on.

use std::{
    process::{Child, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    files::{Sandbox, npy},
    snapshot::pin_keys,
    support::noise,
};

fn start(sandbox: &Sandbox, line: &str) -> Child {
    let mut command = sandbox.command(line, "".as_ref());
    command.env("STILLVOX_CHECKPOINT_SECONDS", "0").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn checkpoint(sandbox: &Sandbox, output: &str) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(sandbox.path(format!("{output}.partial/checkpoint.json"))).ok()?).ok()
}

/// Returns when the run has saved another checkpoint, or has ended.
fn await_checkpoint(sandbox: &Sandbox, output: &str, child: &mut Child) {
    let (before, deadline) = (checkpoint(sandbox, output), Instant::now() + Duration::from_secs(120));
    while checkpoint(sandbox, output) == before && child.try_wait().unwrap().is_none() {
        assert!(Instant::now() < deadline);
        sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_run_killed_at_random_moments_ends_with_the_bits_of_an_unbroken_one() {
    let (sandbox, mut rng) = (Sandbox::with_input(&noise(&[2, 90, 64, 64], 1)), fastrand::Rng::with_seed(1));
    let mut with_a_pass = None;
    for (output, flags) in [
        ("tiles.npy", "--weight 0.2 --iterations 12"),
        ("passes.tif", "--weight 0.2 --iterations 120 --region 3:88,:,1:60"),
        ("ramp.npy", "--weight 0.2 --iterations 120 --method ramp"),
        ("tolerance.npy.gz", "--weight 0.1 --tolerance 2e-3"),
    ] {
        let line = format!("denoise in.npy {output} --axes TZYX {flags}");
        let unbroken = sandbox.json(&line);
        let expected = sandbox.read(output);
        std::fs::remove_file(sandbox.path(output)).unwrap();

        let mut kills = 0;
        while kills < 8 && !sandbox.path(output).exists() {
            let budget = ["1MiB", "1500KiB", "2MiB"][rng.usize(..3)];
            let mut child = start(&sandbox, &format!("{line} --resume --device-memory {budget}"));
            if kills != 1 {
                await_checkpoint(&sandbox, output, &mut child);
            }
            sleep(Duration::from_micros(rng.u64(..30_000)));
            child.kill().unwrap();
            kills += usize::from(!child.wait().unwrap().success());
            with_a_pass = checkpoint(&sandbox, output).filter(|found| found["state"].is_object()).or(with_a_pass);
        }
        assert!(kills > 0);
        if !sandbox.path(output).exists() {
            let ran = sandbox.run(&format!("{line} --resume --json"));
            assert!(
                ran.stderr.contains("resuming") && !sandbox.path(format!("{output}.partial")).exists(),
                "{}",
                ran.stderr
            );
            let resumed: Value = serde_json::from_str(&ran.stdout).unwrap();
            let bounds = [&resumed, &unbroken].map(|report| report["rms_error_bound"].as_f64().unwrap());
            assert!((0.999..1.001).contains(&(bounds[0] / bounds[1])), "{bounds:?}");
        }
        assert!(sandbox.read(output) == expected, "{output}");
    }
    pin_keys("checkpoint.json", &with_a_pass.unwrap());
}

const LINE: &str = "denoise in.npy out.npy --weight 0.2 --iterations 30 --device-memory 4MiB";

fn interrupted(stop: impl FnOnce(&mut Child)) -> Sandbox {
    let sandbox = Sandbox::with_input(&noise(&[800, 64, 64], 1));
    let mut child = start(&sandbox, LINE);
    await_checkpoint(&sandbox, "out.npy", &mut child);
    stop(&mut child);
    assert!(!child.wait().unwrap().success());
    assert_eq!(sandbox.names(), ["in.npy", "out.npy.partial"]);
    sandbox
}

#[test]
fn a_checkpoint_of_another_run_is_refused_and_kept() {
    let sandbox = interrupted(|child| child.kill().unwrap());
    sandbox.refuses(&format!("{LINE} --resume --norm anisotropic"), 1, "--norm was isotropic, and is now anisotropic");
    sandbox.refuses(&format!("{LINE} --resume --dtype u8"), 1, "--dtype was float32");
    sandbox.refuses(&format!("{LINE} --resume --host-memory 1KiB"), 1, "too little");

    let (path, mut found) = ("out.npy.partial/checkpoint.json", checkpoint(&sandbox, "out.npy").unwrap());
    for (key, value, flag, message) in [
        ("seconds", Value::from(7200), "", "120 min of an unfinished run"),
        ("written", serde_json::json!([[[0, 801], [0, 64], [0, 64]]]), " --resume", "is damaged"),
        ("stillvox_format", Value::from(2), " --resume", "newer stillvox"),
    ] {
        let old = std::mem::replace(&mut found[key], value);
        sandbox.write(path, found.to_string());
        sandbox.refuses(&format!("{LINE}{flag}"), 1, message);
        found[key] = old;
    }
    sandbox.write(path, found.to_string());
    sandbox.write("in.npy", npy(&noise(&[800, 64, 64], 2)));
    sandbox.refuses(&format!("{LINE} --resume"), 1, "the input has another size or time");
    sandbox.json(&format!("{LINE} --force"));
    assert_eq!(sandbox.names(), ["in.npy", "out.npy"]);
}

#[test]
#[cfg(unix)]
fn ctrl_c_keeps_the_work_and_a_lost_draft_is_made_again() {
    let sandbox = interrupted(|child| crate::files::interrupt(child));
    std::fs::remove_file(sandbox.path("out.npy.partial/draft/out.npy")).unwrap();
    assert!(sandbox.run(&format!("{LINE} --resume")).stderr.contains("starting again"));
    let resumed = sandbox.read("out.npy");
    sandbox.json(&format!("{LINE} --resume --force"));
    assert!(resumed == sandbox.read("out.npy"));
}

#[test]
fn a_run_resumes_when_its_output_and_a_log_lie_among_the_slices() {
    let sandbox = Sandbox::with_input(&noise(&[400, 64, 64], 1));
    sandbox.json("denoise in.npy slices/ --weight 0");
    let line = format!("{} --resume", LINE.replace("in.npy out.npy", "slices slices/out.npy"));
    let mut child = start(&sandbox, &line);
    await_checkpoint(&sandbox, "slices/out.npy", &mut child);
    child.kill().unwrap();
    child.wait().unwrap();
    sandbox.write("slices/job.log", "killed");
    let ran = sandbox.run(&line);
    assert!(ran.code == Some(0) && ran.stderr.contains("resuming"), "{}", ran.stderr);
}
