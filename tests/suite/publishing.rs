//! Runs that are killed as they put their output in place, and runs whose output is there already.

use std::{collections::BTreeMap, fs, path::PathBuf};

use crate::{
    file_calls::FileCalls,
    files::{Sandbox, files_under, npy},
    snapshot::pin_keys,
    support::noise,
};

fn sandbox() -> Sandbox {
    Sandbox::with_input(&noise(&[3, 6, 7], 1))
}

fn contents(sandbox: &Sandbox) -> BTreeMap<PathBuf, Vec<u8>> {
    let root = sandbox.path("");
    let entry = |path: PathBuf| (path.strip_prefix(&root).unwrap().into(), fs::read(&path).unwrap());
    files_under(&root).into_iter().map(entry).collect()
}

/// `old` are the flags of a run whose output is in the way.
fn assert_every_kill_is_mended(calls: &FileCalls, output: &str, flags: &str, old: Option<&str>) {
    let line = format!("denoise in.npy {output} --weight 0.2{flags}");
    let prepared = || {
        let sandbox = sandbox();
        old.inspect(|old| drop(sandbox.json(&format!("denoise in.npy {output} {old}"))));
        sandbox
    };
    let unbroken = prepared();
    let report = unbroken.json(&line);
    let mut change = 1;
    while let sandbox = prepared()
        && calls.kill_at_change(&sandbox, &line, change)
    {
        // The run that mends it is killed too, at one of its own first changes.
        if calls.kill_at_change(&sandbox, &line, 2 + change % 5) {
            let again = sandbox.json(&line);
            assert_eq!(again["rms_output_error_bound"], report["rms_output_error_bound"], "{line} at {change}");
        }
        assert!(contents(&sandbox) == contents(&unbroken), "{line} at {change}: {:?}", contents(&sandbox).keys());
        assert_eq!(sandbox.names(), unbroken.names(), "{line} at {change}");
        change += 1;
    }
    assert!(change > 6, "{line} made only {change} changes");
}

fn assert_publishing_survives_kills(output: &str) {
    let calls = FileCalls::build();
    assert_every_kill_is_mended(&calls, output, "", None);
    assert_every_kill_is_mended(&calls, output, " --force", None);
    assert_every_kill_is_mended(&calls, output, " --force", Some("--weight 0 --region 0:2,:,: --dtype f64"));
}

#[test]
fn a_single_file_is_finished_after_a_kill_at_any_step() {
    assert_publishing_survives_kills("out.npy");
    assert_every_kill_is_mended(&FileCalls::build(), "out.tif", " --preview out.png", None);
}

#[test]
fn a_header_with_its_data_is_finished_after_a_kill_at_any_step() {
    assert_publishing_survives_kills("out.mhd");
}

#[test]
fn a_folder_of_slices_is_finished_after_a_kill_at_any_step() {
    assert_publishing_survives_kills("out/");
}

#[test]
fn a_zarr_store_is_finished_after_a_kill_at_any_step() {
    assert_publishing_survives_kills("out.zarr");
}

#[test]
fn an_interrupted_publication_replaces_nothing_that_came_since() {
    let (calls, line) = (FileCalls::build(), "denoise in.npy out.npy --weight 0.2");
    let is_publishing = |sandbox: &Sandbox| sandbox.path("out.npy.partial/publication.json").exists();
    let killed = |change| Some(sandbox()).filter(|sandbox| calls.kill_at_change(sandbox, line, change)).unwrap();
    let sandbox = (1..).map(killed).find(is_publishing).unwrap();
    pin_keys("publication.json", &serde_json::from_slice(&sandbox.read("out.npy.partial/publication.json")).unwrap());

    sandbox.write("out.npy", "somebody's work");
    sandbox.refuses(line, 1, "out.npy exists; add --force");
    assert_eq!(sandbox.read("out.npy"), b"somebody's work");
    // Another job gets its own result, and not the one that was waiting.
    sandbox.json("denoise in.npy out.npy --weight 0 --force");
    assert_eq!(sandbox.values("out.npy"), sandbox.values("in.npy"));
}

#[test]
fn a_half_filled_folder_keeps_a_slice_that_came_since() {
    let (calls, line) = (FileCalls::build(), "denoise in.npy out/ --weight 0.2");
    let killed = |change| {
        let sandbox = sandbox();
        fs::create_dir(sandbox.path("out")).unwrap();
        assert!(calls.kill_at_change(&sandbox, line, change));
        sandbox
    };
    let slices = |sandbox: &Sandbox| [0, 1, 2].map(|z| sandbox.path(format!("out/slice_000{z}.tif")));
    let sandbox = (1..).map(killed).find(|sandbox| slices(sandbox).iter().any(|slice| slice.exists())).unwrap();
    let free = slices(&sandbox).into_iter().find(|slice| !slice.exists()).unwrap();
    fs::write(&free, "somebody's work").unwrap();
    sandbox.refuses(line, 1, "exists; add --force");
    assert_eq!(fs::read(free).unwrap(), b"somebody's work");
}

#[test]
fn resuming_a_finished_job_succeeds_only_if_it_made_that_very_output() {
    for output in ["out.npy", "out.nhdr", "out/", "out.zarr"] {
        let (sandbox, line) = (sandbox(), format!("denoise in.npy {output} --weight 0.2 --dtype u8"));
        let (first, resume) = (sandbox.json(&line), format!("{line} --resume"));
        let (made, again) = (contents(&sandbox), sandbox.json(&resume));
        for key in ["shape", "weight", "iterations", "rms_error_bound", "rms_output_error_bound", "converged"] {
            assert_eq!(again[key], first[key], "{output}: {key}");
        }
        assert!(contents(&sandbox) == made);
        sandbox.refuses(&line, 1, "exists; add --force");
        sandbox.refuses(&format!("{resume} --iterations 7"), 1, "exists; add --force");

        let last = sandbox.path(made.keys().next_back().unwrap());
        let changed = last.metadata().unwrap().modified().unwrap();
        let mut bytes = fs::read(&last).unwrap();
        for is_intact in [false, true] {
            *bytes.last_mut().unwrap() ^= b' ' ^ b'\n';
            fs::write(&last, &bytes).unwrap();
            fs::File::options().write(true).open(&last).unwrap().set_modified(changed).unwrap();
            assert_eq!(sandbox.run(&resume).code, Some(if is_intact { 0 } else { 1 }), "{output}");
        }
        sandbox.write("in.npy", npy(&noise(&[3, 6, 7], 2)));
        sandbox.refuses(&resume, 1, "exists; add --force");
    }
}
