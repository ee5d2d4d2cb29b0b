//! Every release's results are still the same, and its files still open.
//!
//! `tests/released/record.py` recorded the fixtures on an x86-64 with AVX2 and FMA. On the CPU backend
//! of such a processor the results must have the same bits. Other processors and backends round
//! differently, and must agree to 1e-5 of the largest magnitude, plus one step of an integer or f16 result.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use bytemuck::{Pod, pod_read_unaligned};
use serde_json::Value;
use stillvox::{Denoiser, Device};

use crate::{
    files::{Sandbox, files_under, package_root},
    read_npy,
    support::on_every_backend,
};

on_every_backend!(results_are_those_of_each_release, a_warm_start_is_that_of_each_release);

/// A copy of one release's fixtures, which a test may change.
struct Release {
    sandbox: Sandbox,
    manifest: Value,
}

fn releases() -> Vec<Release> {
    let paths = fs::read_dir(package_root().join("tests/released")).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<Release> = paths.filter(|path| path.join("manifest.json").exists()).map(Release::copy).collect();
    assert!(!releases.is_empty());
    releases
}

fn text<'a>(json: &'a Value, key: &str) -> &'a str {
    json[key].as_str().unwrap()
}

fn list<'a>(json: &'a Value, key: &str) -> &'a [Value] {
    json[key].as_array().filter(|list| !list.is_empty()).unwrap()
}

impl Release {
    fn copy(folder: PathBuf) -> Self {
        let manifest = serde_json::from_slice(&fs::read(folder.join("manifest.json")).unwrap()).unwrap();
        let release = Self { sandbox: Sandbox::new(), manifest };
        for path in files_under(&folder) {
            let name = path.strip_prefix(&folder).unwrap().to_str().unwrap();
            release.sandbox.write(name, fs::read(&path).unwrap());
            // Checkpoints and parts know their input by its time of change, which git does not keep.
            let copy = File::options().write(true).open(release.sandbox.path(name)).unwrap();
            copy.set_modified(release.recorded_time()).unwrap();
        }
        release
    }

    fn recorded_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.manifest["input_changed_seconds"].as_u64().unwrap())
    }

    #[track_caller]
    fn denoise(&self, case: &Value, output: &str, more_flags: &str) -> Value {
        self.sandbox.json(&format!("denoise {} {output} {} {more_flags}", text(case, "input"), text(case, "flags")))
    }

    /// The samples of a .npy file that has the shape and type in `report`.
    fn samples(&self, name: &str, report: &Value) -> Vec<f64> {
        fn last<T: Pod + Into<f64>>(count: usize, bytes: &[u8]) -> Vec<f64> {
            let samples = bytes[bytes.len() - count * size_of::<T>()..].chunks(size_of::<T>());
            samples.map(|sample| pod_read_unaligned::<T>(sample).into()).collect()
        }
        let decode = match text(report, "dtype") {
            "uint8" => last::<u8>,
            "int16" => last::<i16>,
            "int32" => last::<i32>,
            "float16" => last::<half::f16>,
            "float32" => last::<f32>,
            "float64" => last::<f64>,
            other => panic!("{name} is of {other}, which this test cannot read yet"),
        };
        let count = list(report, "shape").iter().map(|side| side.as_u64().unwrap() as usize).product();
        decode(count, &self.sandbox.read(name))
    }
}

fn gives_the_recorded_bits(backend: &str) -> bool {
    #[cfg(target_arch = "x86_64")]
    let has_fma = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(target_arch = "x86_64"))]
    let has_fma = false;
    has_fma && backend == "cpu"
}

#[track_caller]
fn assert_same_samples(ours: &[f64], recorded: &[f64], backend: &str, dtype: &str, what: &str) {
    let largest = recorded.iter().fold(0.0, |largest, sample| sample.abs().max(largest));
    let step = match dtype {
        "float32" | "float64" => 0.0,
        "float16" => largest / 1024.0,
        _ => 1.0,
    };
    let exact = gives_the_recorded_bits(backend);
    let agree = |a: f64, b: f64| {
        let close = if exact { a.to_bits() == b.to_bits() } else { (a - b).abs() <= 1e-5 * largest + step };
        close || (a.is_nan() && b.is_nan())
    };
    assert_eq!(ours.len(), recorded.len(), "{what}");
    let difference = ours.iter().zip(recorded).enumerate().find(|&(_, (&a, &b))| !agree(a, b));
    assert!(difference.is_none(), "{what}: the first difference is {difference:?}");
}

#[track_caller]
fn assert_near(ours: &Value, recorded: &Value, key: &str, share: f64, what: &str) {
    let [ours, recorded] = [ours, recorded].map(|report| report[key].as_f64().unwrap());
    assert!((ours - recorded).abs() <= share * recorded, "{what}: {key} is {ours}, and was {recorded}");
}

#[track_caller]
fn assert_same_report(ours: &Value, recorded: &Value, backend: &str, what: &str) {
    for key in ["shape", "dtype", "certified", "converged"] {
        assert_eq!(ours[key], recorded[key], "{what}: {key}");
    }
    // The sums are grouped by tile, so their last digits depend on the plan.
    let [searched, summed] = if gives_the_recorded_bits(backend) { [1e-9, 1e-4] } else { [0.03, 0.03] };
    for (key, share) in
        [("weight", searched), ("iterations", searched), ("rms_error_bound", summed), ("rms_change", summed)]
    {
        assert_near(ours, recorded, key, share, what);
    }
}

fn results_are_those_of_each_release(device: &Device) {
    let (backend, flags) = (device.info().backend(), format!("--force --device {}", device.info().id()));
    for release in releases() {
        for case in list(&release.manifest, "results") {
            let what = format!("{} of {} with {}", case["result"], release.manifest["version"], case["flags"]);
            let (ours, recorded) = (release.denoise(case, "out.npy", &flags), &case["report"]);
            assert_same_report(&ours, recorded, backend, &what);
            // An automatic weight or a tolerance may find a slightly different value here. Each has a
            // second case, which sets the value that the release found.
            let searches = ["auto", "--tolerance"].iter().any(|flag| text(case, "flags").contains(flag));
            if ["weight", "iterations"].iter().any(|key| ours[key] != recorded[key]) {
                assert!(searches, "{what}: {ours}");
                continue;
            }
            let [ours, theirs] = ["out.npy", text(case, "result")].map(|name| release.samples(name, recorded));
            assert_same_samples(&ours, &theirs, backend, text(recorded, "dtype"), &what);
        }
    }
}

fn a_warm_start_is_that_of_each_release(device: &Device) {
    for Release { sandbox, manifest } in releases() {
        let case = &manifest["warm_start"];
        let settings = Denoiser::builder().weight(case["weight"].as_f64().unwrap());
        let settings = settings.iterations(case["iterations"].as_u64().unwrap() as usize).warm_start(true);
        let mut denoiser = settings.build(device).unwrap();
        let recorded = read_npy::<f32>(&sandbox.path(text(case, "result")));
        let mut ours = ndarray::ArrayD::<f32>::zeros(recorded.shape());
        for input in list(case, "inputs") {
            let input = read_npy::<f32>(&sandbox.path(input.as_str().unwrap()));
            denoiser.run(&mut input.view(), &mut ours.view_mut()).unwrap();
        }
        let [ours, recorded] = [ours, recorded].map(|array| Vec::from_iter(array.mapv(f64::from)));
        assert_same_samples(&ours, &recorded, device.info().backend(), "float32", text(&manifest, "version"));
    }
}

#[test]
fn each_releases_checkpoints_are_resumed_from_their_stored_work() {
    for (intact, altered) in releases().iter().zip(releases()) {
        for case in list(&intact.manifest, "checkpoints") {
            let (output, work) = (text(case, "output"), text(case, "work"));
            let report = intact.denoise(case, output, "--resume");
            assert_same_report(&report, &case["report"], "cpu", output);
            let resumed = Vec::from_iter(intact.sandbox.values(output));
            let recorded = intact.samples(text(case, "result"), &report);
            assert_same_samples(&resumed, &recorded, "cpu", "float32", output);

            // A run that started again would give the right result too. But it would not notice a
            // change to the first samples of the stored work, which lie past any header.
            let mut stored = altered.sandbox.read(work);
            stored[256..384].fill(0);
            altered.sandbox.write(work, stored);
            altered.denoise(case, output, "--resume");
            assert!(Vec::from_iter(altered.sandbox.values(output)) != resumed, "{work} was not used");
        }
    }
}

#[test]
fn each_releases_half_of_a_store_is_finished_by_its_missing_parts() {
    for release in releases() {
        let (sandbox, case) = (&release.sandbox, &release.manifest["parts"]);
        let output = text(case, "output");
        let stored_chunks = files_under(&sandbox.path(output).join("c"));
        let parts = || sandbox.json(&format!("info {output}"))["parts"].clone();
        assert_eq!(parts()["missing"], case["missing"]);
        for index in list(case, "missing") {
            release.denoise(case, output, &format!("--part {index}/{}", case["count"]));
        }
        assert!(parts()["missing"] == Value::Array(Vec::new()) && parts()["rms_error_bound"].is_f64(), "{}", parts());

        let [ours, recorded] = [output, text(case, "result")].map(|name| Vec::from_iter(sandbox.values(name)));
        assert_same_samples(&ours, &recorded, "cpu", "float64", output);
        let is_untouched = |chunk: &PathBuf| chunk.metadata().unwrap().modified().unwrap() == release.recorded_time();
        assert!(!stored_chunks.is_empty() && stored_chunks.iter().all(is_untouched));
    }
}

/// A plan shows which kernel a run would use, by the memory that it needs, and times nothing.
#[test]
#[cfg(feature = "cuda")]
fn each_releases_tuning_cache_chooses_the_kernel_for_its_own_version_alone() {
    let Some(emulator) = std::env::var_os("STILLVOX_TEST_CUDA_EMULATOR") else {
        return crate::support::skip("STILLVOX_TEST_CUDA_EMULATOR is not set");
    };
    for Release { sandbox, manifest } in releases() {
        let planned_bytes = |cache: &str, kernel: &str| {
            let line = format!("plan --shape 256,256,256 --device cuda --kernel {kernel} --json");
            let mut command = sandbox.command(&line, Path::new(""));
            command.env("LD_LIBRARY_PATH", &emulator).env("STILLVOX_CACHE_DIR", cache);
            let ran = crate::files::Ran::from(&mut command);
            assert_eq!(ran.code, Some(0), "{}", ran.stderr);
            serde_json::from_str::<Value>(&ran.stdout).unwrap()["device_bytes"].as_u64().unwrap()
        };
        let (file, winner) = (text(&manifest["tuning"], "file"), text(&manifest["tuning"], "kernel"));
        let stored = String::from_utf8(sandbox.read(file)).unwrap();
        assert_ne!(planned_bytes("empty", "plain"), planned_bytes("empty", "blocked-large"));

        // The recorded winner may be what an empty cache gives too, so other answers are put in its place.
        for answer in [winner, "plain", "blocked-large"] {
            sandbox.write(file, format!("{}{answer}\n", stored.strip_suffix(&format!("{winner}\n")).unwrap()));
            let expected = if manifest["version"] == env!("CARGO_PKG_VERSION") { answer } else { "auto" };
            assert_eq!(planned_bytes("cache", "auto"), planned_bytes("empty", expected), "with {answer} on file");
        }
    }
}
