//! Runs that are killed, and carried on.

use std::{
    fs::File,
    io::{Seek, SeekFrom, Write},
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
    sandbox.json(&format!("{LINE} --force"));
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

/// Zeroes the input's last megabyte where it lies, and leaves its time of change as it was.
fn overwrite_input(sandbox: &Sandbox) {
    let mut file = File::options().write(true).open(sandbox.path("in.npy")).unwrap();
    let changed = file.metadata().unwrap().modified().unwrap();
    file.seek(SeekFrom::End(-(1 << 20))).unwrap();
    file.write_all(&vec![0; 1 << 20]).and_then(|()| file.set_modified(changed)).unwrap();
}

#[test]
fn an_input_that_changes_during_a_run_gives_an_error_and_no_output() {
    let touch = |sandbox: &Sandbox| {
        let file = File::options().write(true).open(sandbox.path("in.npy")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    };
    for (output, work, change) in [
        ("out.npy", "out.npy", overwrite_input as fn(&Sandbox)),
        ("out.zarr", "out.zarr", touch),
        ("out.zarr --part 0/1", "out.zarr/stillvox-parts/0", overwrite_input),
    ] {
        let sandbox = Sandbox::with_input(&noise(&[1600, 64, 64], 1));
        let mut command = sandbox.command(&LINE.replace("out.npy", output), "".as_ref());
        let mut child = command.env("STILLVOX_CHECKPOINT_SECONDS", "0").stderr(Stdio::piped()).spawn().unwrap();
        await_checkpoint(&sandbox, work, &mut child);
        change(&sandbox);
        let ran = child.wait_with_output().unwrap();
        let message = String::from_utf8_lossy(&ran.stderr);
        assert!(ran.status.code() == Some(1) && message.contains("the input changed during the run"), "{message}");
        let left = crate::files::files_under(&sandbox.path(""));
        assert!(left.iter().all(|path| path.ends_with("in.npy") || path.ends_with("run.json")), "{left:?}");
    }
}

#[test]
fn an_input_is_known_by_its_content_and_not_by_its_name() {
    let sandbox = interrupted(|child| child.kill().unwrap());
    std::fs::copy(sandbox.path("in.npy"), sandbox.path("renamed.npy")).unwrap();
    let changed = sandbox.path("in.npy").metadata().unwrap().modified().unwrap();
    File::options().write(true).open(sandbox.path("renamed.npy")).unwrap().set_modified(changed).unwrap();
    overwrite_input(&sandbox);
    sandbox.refuses(&format!("{LINE} --resume"), 1, "the input has other content");
    let ran = sandbox.run(&format!("{} --resume", LINE.replace("in.npy", "renamed.npy")));
    assert!(ran.code == Some(0) && ran.stderr.contains("resuming"), "{}", ran.stderr);
}

#[test]
fn a_record_that_lacks_a_key_has_its_default_and_one_with_no_sample_goes_by_size_and_time() {
    let sandbox = interrupted(|child| child.kill().unwrap());
    let mut found = checkpoint(&sandbox, "out.npy").unwrap();
    found["identity"].as_object_mut().unwrap().remove("--norm").unwrap();
    found.as_object_mut().unwrap().remove("input_sample").unwrap();
    sandbox.write("out.npy.partial/checkpoint.json", found.to_string());
    sandbox.refuses(&format!("{LINE} --resume --norm anisotropic"), 1, "--norm was isotropic");
    assert!(sandbox.run(&format!("{LINE} --resume")).stderr.contains("resuming"));
}

#[test]
fn a_draft_whose_header_has_another_length_is_not_carried_on_with() {
    let (sandbox, line) = (Sandbox::with_input(&noise(&[800, 64, 64], 1)), LINE.replace("out.npy", "out.nrrd"));
    let mut child = start(&sandbox, &line);
    await_checkpoint(&sandbox, "out.nrrd", &mut child);
    child.kill().and_then(|()| child.wait()).unwrap();
    let (draft, mut found) = ("out.nrrd.partial/draft/out.nrrd", checkpoint(&sandbox, "out.nrrd").unwrap());
    sandbox.write(draft, [&b"#\n"[..], &sandbox.read(draft)].concat());
    found["result_bytes"] = sandbox.read(draft).len().into();
    sandbox.write("out.nrrd.partial/checkpoint.json", found.to_string());
    sandbox.json(&format!("{line} --resume"));
    sandbox.json(LINE);
    assert_eq!(sandbox.values("out.nrrd"), sandbox.values("out.npy"));
}

/// Kills the run at the first checkpoint that `is_wanted` accepts, and returns that. It fails if there is none.
fn kill_when(sandbox: &Sandbox, line: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let mut child = start(sandbox, line);
    loop {
        await_checkpoint(sandbox, "out.npy", &mut child);
        assert!(child.try_wait().unwrap().is_none(), "{line} ended first");
        if let Some(found) = checkpoint(sandbox, "out.npy").filter(&is_wanted) {
            child.kill().and_then(|()| child.wait()).unwrap();
            return found;
        }
    }
}

#[track_caller]
fn assert_resumes_as_unbroken(sandbox: &Sandbox, line: &str) {
    let resumed = sandbox.json(line);
    let unbroken = sandbox.json(&line.replace("out.npy", "unbroken.npy"));
    assert!(sandbox.read("out.npy") == sandbox.read("unbroken.npy"), "{line}");
    for key in ["rms_error_bound", "rms_change"] {
        let ratio = resumed[key].as_f64().unwrap() / unbroken[key].as_f64().unwrap();
        assert!((0.999..1.001).contains(&ratio), "{line}: {key} {ratio}");
    }
}

/// Each takes about a second, which is many times the 300 intervals that a kill may lose.
#[test]
fn many_iterations_on_few_slices_reach_a_checkpoint_early() {
    for (shape, axes) in [(&[24, 64, 64][..], "ZYX"), (&[2, 220, 220], "CYX"), (&[90_000], "X")] {
        let sandbox = Sandbox::with_input(&noise(shape, 1));
        let line = format!("denoise in.npy out.npy --weight 0.2 --iterations 10000 --threads 1 --axes {axes} --resume");
        let found = kill_when(&sandbox, &line, |found| found["state"].is_object());
        assert!(found["state"]["steps"].as_u64().unwrap() <= 5000, "{shape:?}: {found}");
        assert_resumes_as_unbroken(&sandbox, &line);
    }
}

#[test]
fn every_model_is_resumed_with_the_bits_of_an_unbroken_run() {
    let sandbox = Sandbox::with_input(&(noise(&[2, 100, 40, 40], 1) * 30.0));
    for flags in [
        "--model tgv --weight 6,3 --tgv-ratio 0.5 --iterations 200",
        "--couple-channels --weight 6 --iterations 400",
        "--noise poisson --iterations 600",
    ] {
        let line = |budget| {
            format!("denoise in.npy out.npy --axes CZYX --threads 1 --resume --device-memory {budget} {flags}")
        };
        kill_when(&sandbox, &line("2MiB"), |found| found["state"].is_object());
        kill_when(&sandbox, &line("1MiB"), |found| found["written"][0].is_array());
        sandbox.refuses(&format!("{} --fill 0", line("1GiB")), 1, "--fill was none, and is now 0.0");
        assert_resumes_as_unbroken(&sandbox, &line("1GiB"));
        let [first, again] =
            ["out.npy", "unbroken.npy"].map(|name| sandbox.json(&line("1GiB").replace("out.npy", name)));
        assert_eq!([&first["arguments"], &first["weights"]], [&again["arguments"], &again["weights"]]);
        ["out.npy", "unbroken.npy"].into_iter().for_each(|name| std::fs::remove_file(sandbox.path(name)).unwrap());
    }
}

#[test]
fn a_run_is_resumed_from_the_middle_of_a_leg_with_any_budget() {
    let sandbox = Sandbox::with_input(&noise(&[300, 70, 70], 1));
    let line = |budget| {
        format!(
            "denoise in.npy out.npy --weight 0.2 --iterations 200 --region 2:,:,5: --threads 1 --resume \
             --device-memory {budget}"
        )
    };
    let is_mid_leg = |found: &Value| found["state"].is_object() && found["next_state"]["written"][0].is_array();
    let found = kill_when(&sandbox, &line("2MiB"), is_mid_leg);
    pin_keys("checkpoint.json", &found);

    // The part of the state that is written is used as it is, and not made again.
    let (spoilt, work) = (Sandbox::new(), sandbox.path("out.npy.partial"));
    std::fs::hard_link(sandbox.path("in.npy"), spoilt.path("in.npy")).unwrap();
    for path in crate::files::files_under(&work) {
        spoilt.write(path.strip_prefix(sandbox.path("")).unwrap().to_str().unwrap(), std::fs::read(&path).unwrap());
    }
    let stopped = checkpoint(&spoilt, "out.npy").unwrap();
    let newest = [&stopped["next_state"], &stopped["state"]].into_iter().find(|state| state.is_object()).unwrap();
    let state = format!("out.npy.partial/state-2-0-5-{}.f32", newest["steps"]);
    spoilt.write(&state, vec![0; spoilt.read(&state).len()]);
    spoilt.json(&line("1GiB"));

    kill_when(&sandbox, &line("700KiB"), |later| is_mid_leg(later) && later["state"] != found["state"]);
    kill_when(&sandbox, &line("3MiB"), |later| later["state"].is_object() && later["written"][0].is_array());
    assert_resumes_as_unbroken(&sandbox, &line("1GiB"));
    assert!(spoilt.read("out.npy") != sandbox.read("out.npy"));
}

#[test]
fn a_run_whose_states_are_gone_starts_that_image_again() {
    let sandbox = Sandbox::with_input(&noise(&[24, 64, 64], 1));
    let line = "denoise in.npy out.npy --weight 0.2 --iterations 5000 --threads 1 --resume";
    kill_when(&sandbox, line, |found| found["state"].is_object() && found["next_state"].is_object());
    let is_state = |path: &std::path::PathBuf| path.extension().is_some_and(|suffix| suffix == "f32");
    let states = crate::files::files_under(&sandbox.path("out.npy.partial")).into_iter().filter(is_state);
    states.for_each(|path| std::fs::remove_file(path).unwrap());
    assert_resumes_as_unbroken(&sandbox, line);
}

#[test]
#[cfg(target_os = "linux")]
fn a_store_keeps_the_chunks_that_were_encoded_before_a_kill() {
    let (sandbox, calls) = (Sandbox::with_input(&noise(&[130, 64, 64], 1)), crate::file_calls::FileCalls::build());
    let (line, chunk) =
        ("denoise in.npy out.zarr --weight 0.2 --iterations 2 --threads 1 --resume", "out.zarr/c/0/0/0");
    let draft = sandbox.path("out.zarr.partial/draft").join(chunk);
    for change in 1.. {
        let _ = std::fs::remove_dir_all(sandbox.path("out.zarr.partial"));
        assert!(calls.kill_at_change(&sandbox, line, change));
        if draft.exists() {
            break;
        }
    }
    let written = draft.metadata().unwrap().modified().unwrap();
    sandbox.json(line);
    sandbox.json(&line.replace("out.zarr", "out.npy"));
    assert_eq!(sandbox.path(chunk).metadata().unwrap().modified().unwrap(), written);
    assert_eq!(sandbox.values("out.zarr"), sandbox.values("out.npy"));
}
