//! The command line: results, exit codes, messages, and what is left on the disk.

use std::path::Path;

use ndarray::ArrayD;
use serde_json::json;
use stillvox::{Denoiser, Device};

use crate::{
    files::{Ran, Sandbox, npy},
    read_npy,
    snapshot::pin_keys,
    support::{assert_same_bits, data, noise, on_every_backend, run},
};

on_every_backend!(every_flag_reaches_the_solver, the_selftest_passes, the_bench_measures_everything);

fn every_flag_reaches_the_solver(device: &Device) {
    let input = noise(&[2, 20, 21, 22], 1) - 0.5;
    let (sandbox, id) = (Sandbox::with_input(&input), device.info().id());
    let flags = "--weight 0.1 --iterations 31 --method tigre --spacing 2,1,1.5 --min -0.3 --max 4e-1 --axes CZYX --device-memory 400KiB";
    let result =
        sandbox.json(&format!("denoise in.npy out.npy {flags} --device {id} --host-memory 1g --threads 3 --scratch ."));

    let settings =
        Denoiser::builder().weight(0.1).iterations(31).method(stillvox::Method::Tigre).spacing(&[2.0, 1.0, 1.5]);
    let (expected, report) = run(&settings.min(-0.3).max(0.4).axes("CZYX"), device, &input);
    assert_same_bits(&read_npy(&sandbox.path("out.npy")), &expected);
    assert_eq!(
        [&result["shape"], &result["weight"], &result["iterations"], &result["devices"]],
        [&json!([2, 20, 21, 22]), &json!(0.1), &json!(31), &json!([Device::open(id).unwrap().info().id()])]
    );
    assert!((result["rms_error_bound"].as_f64().unwrap() / report.rms_error_bound - 1.0).abs() < 1e-3);
    assert!(result["peak_device_bytes"].as_u64().unwrap() <= 400 << 10 && result["seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(
        result["plan"],
        sandbox.json(&format!("plan --shape 2,20,21,22 {flags} --device {id} --host-memory 1g --threads 3"))
    );
}

fn the_selftest_passes(device: &Device) {
    let report = Sandbox::new().json(&format!("selftest --device {}", device.info().id()));
    assert!(report["passed"] == true && report["devices"][0]["checks"].as_array().unwrap().len() >= 6, "{report}");
    pin_keys("selftest", &report);
}

fn the_bench_measures_everything(device: &Device) {
    let report = Sandbox::new().json(&format!("bench --seconds 0.2 --device {}", device.info().id()));
    let figures = &report["devices"][0];
    for figure in [
        &figures["bandwidth"]["copy_bytes_per_second"],
        &figures["kernels"][0]["bandwidth_share"],
        &figures["streams"][0]["transfer_seconds"],
        &figures["repeated_call"]["kernel_seconds"],
        &figures["staging"]["bytes_per_second"],
    ] {
        assert!(figure.as_f64().is_some_and(|figure| figure > 0.0), "{report}");
    }
    // No run can be quicker than its slowest stage.
    assert!((0..5).all(|stage| report["overlaps"][stage]["time_ratio"].as_f64().unwrap() >= 1.0), "{report}");
    pin_keys("bench", &report);
}

#[test]
fn the_bench_runs_with_any_kernel_pinned() {
    let sandbox = Sandbox::new();
    for kernel in ["plain", "blocked", "blocked-large"] {
        let mut bench = sandbox.command("bench --seconds 0.2 --device cpu", Path::new(""));
        let ran = Ran::from(bench.env("STILLVOX_KERNEL", kernel));
        assert_eq!(ran.code, Some(0), "{kernel}: {}", ran.stdout);
    }
}

#[test]
fn a_real_scan_has_the_same_bytes_in_any_budget() {
    let Some(scan) = data("corpus/tiff/microct_bone_slices") else { return };
    let sandbox = Sandbox::new();
    let outputs = ["1GiB", "64MiB", "8MiB"].map(|budget| {
        sandbox.json_with(
            &format!("denoise {{}} bone.tif --weight 8 --dtype f32 --force --device-memory {budget}"),
            &scan,
        );
        sandbox.read("bone.tif")
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

#[test]
fn what_was_chosen_is_printed_as_flags_that_repeat_the_run() {
    let sandbox = Sandbox::with_input(&(noise(&[2, 40, 50], 1) * 30.0));
    for flags in ["--model auto", "--model tgv --iterations 9", "--noise poisson --couple-channels"] {
        let printed = sandbox.run(&format!("denoise in.npy first.npy --axes CYX --force {flags}")).stdout;
        let chosen = printed.lines().find_map(|line| line.strip_prefix("chosen")).unwrap().trim();
        let coupling = if flags.contains("couple") { " --couple-channels" } else { "" };
        let again = sandbox.json(&format!("denoise in.npy again.npy --axes CYX --force {chosen}{coupling}"));
        assert!(sandbox.read("first.npy") == sandbox.read("again.npy"), "{chosen}");
        assert!(again["weights"].as_array().unwrap().len() == 2 && again["weights"][0] == again["weight"], "{again}");
        for key in ["model", "noise", "method"] {
            assert!(chosen.contains(&format!("--{key} {}", again[key].as_str().unwrap())), "{chosen}, {again}");
        }
        let arguments = again["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        sandbox.json(&format!("denoise in.npy again.npy --force {}", Vec::from_iter(arguments).join(" ")));
        assert!(sandbox.read("first.npy") == sandbox.read("again.npy"), "{again}");
    }
    sandbox.refuses("denoise in.npy out.npy --axes CYX --weight 1 --weight 2", 2, "multiple times");
    sandbox.refuses("denoise in.npy out.npy --weight 1,2", 2, "has one channel");
    sandbox.refuses("denoise in.npy out.npy --weight 1 --fill -1 --dtype u8", 2, "cannot hold the fill value -1");
}

#[test]
fn an_integer_output_is_rounded_and_saturates() {
    let sandbox = Sandbox::with_input(&ndarray::arr1(&[-7.0, 0.5, 1.5, 200.6, 300.0]).into_dyn());
    sandbox.json("denoise in.npy out.npy --weight 0 --dtype uint8");
    assert_eq!(read_npy::<u8>(&sandbox.path("out.npy")).as_slice().unwrap(), [0, 0, 2, 201, 255]);
}

#[test]
fn an_output_is_replaced_only_with_force_and_only_by_a_whole_one() {
    let mut input = noise(&[8, 9, 10], 1);
    let sandbox = Sandbox::with_input(&input);
    sandbox.write("out.npy", "precious");
    sandbox.refuses("denoise in.npy out.npy --weight 1", 1, "add --force");
    sandbox.refuses("denoise in.npy ./in.npy --weight 1 --force", 2, "is the input");

    input[[7, 8, 9]] = f32::NAN;
    sandbox.write("nan.npy", npy(&input));
    sandbox.refuses("denoise nan.npy out.npy --weight 1 --force", 1, "NaN at index [7, 8, 9]");
    assert_eq!(sandbox.read("out.npy"), b"precious");
    sandbox.json("denoise in.npy out.npy --weight 1 --force");
    assert_eq!(read_npy::<f32>(&sandbox.path("out.npy")).shape(), [8, 9, 10]);

    sandbox.write("photos/cat.tif", "precious");
    sandbox.refuses("denoise in.npy photos/ --weight 1 --force", 1, "never replaced");
    sandbox.json("denoise in.npy slices/ --weight 1");
    sandbox.refuses("denoise in.npy slices --weight 1", 1, "add --force");
    // What a mount point and a file browser put in a folder is nobody's work.
    for name in ["lost+found/1", ".DS_Store", "._slice_0000.tif", "Thumbs.db"] {
        sandbox.write(&format!("slices/{name}"), "");
    }
    sandbox.json("denoise in.npy slices --weight 0 --force");
    assert!(sandbox.path("slices/lost+found/1").exists());
    assert_eq!(sandbox.values("slices"), sandbox.values("in.npy"));
}

#[test]
fn mistakes_get_their_exit_code_and_a_way_out() {
    let sandbox = Sandbox::with_input(&noise(&[40, 40, 40], 1));
    for (line, code, message) in [
        ("denoise in.npy out.npy --weight some", 2, "a number, or auto"),
        ("denoise in.npy out.npy --region 0:2,:,3:99", 2, "passes the end of X"),
        ("denoise in.npy out.npy --region 0:2", 2, "one for each axis"),
        ("denoise in.npy out.npy --weight -1", 2, "zero or positive"),
        ("denoise in.npy out.npy --weight 1 --spacing 1,1", 2, "3 spatial axes"),
        ("denoise in.npy out.npy --weight 1 --axes TZYX", 2, "give 3 letters"),
        ("denoise in.npy out.npy --weight 1 --device tpu", 2, "names no device"),
        ("denoise in.npy out.npy --weight 1 --threads 0", 2, "from 1 to"),
        ("denoise in.npy out.npy --weight 1 --device-memory lots", 2, "not a size"),
        ("denoise in.npy out.npy --weight 1 --scratch nowhere", 2, "not a folder"),
        ("denoise in.npy out.jpg --weight 1", 2, ".tif or .npy"),
        ("denoise in.npy out.npy --weight 1 --device-memory 1KiB", 1, "it needs at least"),
        ("denoise in.npy out.npy --weight 1 --host-memory 1KiB", 1, "(--host-memory)"),
        ("denoise in.npy out.npy --weight 1 --device cuda:99", 1, "`cuda:99` is not available"),
        ("denoise missing.npy out.npy --weight 1", 1, "cannot read missing.npy"),
        ("denoise in.npy nowhere/out.npy --weight 1", 1, "cannot write nowhere/out.npy"),
        ("denoise in.npy in.npy/out.npy --weight 1", 1, "cannot write"),
    ] {
        sandbox.refuses(line, code, message);
    }
    let failure: serde_json::Value = serde_json::from_str(&sandbox.run("info missing.npy --json").stdout).unwrap();
    assert!(failure["error"].as_str().unwrap().contains("missing.npy"));
}

#[test]
fn doubtful_settings_are_warned_of() {
    let sandbox = Sandbox::with_input(&ArrayD::from_shape_fn(&[32, 5, 3][..], |at| f32::from(at[0] >= 16)));
    let stderr = |flags: &str| sandbox.run(&format!("denoise in.npy out.npy --force {flags}")).stderr;
    let [accelerated, ramp] = ["--weight 0.8", "--weight 0.8 --method ramp"].map(stderr);
    assert!(accelerated.contains("warning: after 50 iterations") && accelerated.contains("the ramp method"));
    assert!(accelerated.contains("closer (--iterations, --tolerance), and") && accelerated.contains("many (--method)"));
    assert!(ramp.contains("warning: after 25 iterations") && !ramp.contains("the ramp method"));
    assert!(stderr("--weight 0.1 --method tigre --iterations 10").contains("worse than no denoising"));
    assert!(stderr("--weight 0.8").contains("--axes YXC"));
    assert!(!stderr("--weight 0.8 --iterations 5000 --axes ZYX").contains("warning"));
}

#[test]
fn the_environment_sets_the_defaults() {
    let sandbox = Sandbox::new();
    let plan = |variable: &str, value: &str| {
        Ran::from(sandbox.command("plan --shape 500,500,500 --json", Path::new("")).env(variable, value))
    };
    for (variable, key) in [("STILLVOX_DEVICE_MEMORY", "device_bytes"), ("STILLVOX_HOST_MEMORY", "host_bytes")] {
        let result: serde_json::Value = serde_json::from_str(&plan(variable, "32MiB").stdout).unwrap();
        assert!(result[key].as_u64().unwrap() <= 32 << 20);
    }
    for variable in ["STILLVOX_DEVICE", "STILLVOX_DEVICE_MEMORY", "STILLVOX_HOST_MEMORY"] {
        assert!(plan(variable, "nonsense").stderr.contains(&format!("error: {variable}: `nonsense`")));
    }
}

#[test]
fn the_pipelines_settings_are_checked_and_change_no_result() {
    let sandbox = Sandbox::with_input(&noise(&[90, 110, 120], 1));
    let denoise = |variable: &str, value: &str| {
        let line = "denoise in.npy out.npy --weight 0.1 --iterations 5 --force";
        (Ran::from(sandbox.command(line, Path::new("")).env(variable, value)), sandbox.read("out.npy"))
    };
    let expected = denoise("STILLVOX_QUEUE_STEPS", "").1;
    for variable in ["STILLVOX_QUEUE_STEPS", "STILLVOX_STEP_SLICES", "STILLVOX_COPY_THREADS"] {
        for value in ["1", "7"] {
            let (ran, result) = denoise(variable, value);
            assert!(ran.code == Some(0) && result == expected, "{variable}={value}: {}", ran.stderr);
        }
        for value in ["0", "-1", "two", "1.5", "99999999999"] {
            let stderr = denoise(variable, value).0.stderr;
            assert!(stderr.contains(&format!("error: {variable} must be a whole number from 1")), "{stderr}");
        }
    }
}

#[test]
fn every_listed_device_opens_by_its_id() {
    let sandbox = Sandbox::new();
    let listing = sandbox.json("devices");
    pin_keys("devices", &listing);
    assert!(listing["devices"].as_array().unwrap().iter().any(|device| device["id"] == "cpu"));
    for device in listing["devices"].as_array().unwrap() {
        assert!(device["name"].is_string() && device["backend"].is_string() && device["kind"].is_string());
        assert!(device["memory_bytes"].as_u64().unwrap() > 0 && device["limits"].is_object());
        sandbox.json(&format!("plan --shape 9,9 --device {}", device["id"].as_str().unwrap()));
    }
}

#[test]
fn the_demo_improves_the_phantom_and_draws_it() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("demo");
    pin_keys("demo", &report);
    let psnr = &report["psnr_db"];
    assert!(psnr["denoised"].as_f64().unwrap() > psnr["noisy"].as_f64().unwrap() + 10.0, "{psnr}");
    assert!(sandbox.read("stillvox-demo/phantom.png").starts_with(b"\x89PNG"));
}

#[test]
fn each_shell_gets_completions() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let Ran { code, stdout, .. } = sandbox.run(&format!("completions {shell}"));
        assert!(code == Some(0) && stdout.contains("selftest") && stdout.contains("device-memory"), "{shell}");
        assert!(!stdout.contains("SHAPE:TYPE"), "{shell}");
    }
    sandbox.refuses("completions dos", 2, "possible values");
}

#[cfg(target_os = "linux")]
#[test]
fn files_are_packed_and_unpacked_on_no_more_threads_than_allowed() {
    let sandbox = Sandbox::with_input(&noise(&[16, 256, 256], 1));
    for files in ["in.npy a.zarr", "a.zarr b.png/ --dtype u8", "b.png c.npy.gz"] {
        let mut command = sandbox.command(&format!("denoise {files} --weight 0 --threads 1"), Path::new(""));
        let (mut child, mut helped) =
            (command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap(), false);
        while child.try_wait().unwrap().is_none() {
            let threads = std::fs::read_dir(format!("/proc/{}/task", child.id())).into_iter().flatten().flatten();
            let mut names = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm")));
            helped |= names.any(|name| name.contains("codec"));
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert!(child.wait().unwrap().success() && !helped, "{files}");
    }
}

#[cfg(unix)]
#[test]
fn an_output_that_is_a_link_is_written_where_it_leads() {
    let sandbox = Sandbox::with_input(&noise(&[3, 4, 5], 1));
    std::fs::create_dir(sandbox.path("disk")).unwrap();
    std::os::unix::fs::symlink("disk", sandbox.path("link")).unwrap();
    sandbox.json("denoise in.npy link/ --weight 0");
    assert!(sandbox.path("link").is_symlink() && std::fs::read_dir(sandbox.path("disk")).unwrap().count() == 3);
}

#[cfg(unix)]
#[test]
fn an_interrupted_run_leaves_nothing_behind() {
    use crate::files::{interrupt, npy_dictionary, npy_with_header};

    let sandbox = Sandbox::new();
    sandbox.write("in.npy", npy_with_header(&npy_dictionary("|u1", false, &[100; 3]), &[1; 1_000_000]));
    let mut child = sandbox.command("denoise in.npy out.tif --weight 1 --iterations 1000000", Path::new(""));
    let mut child = child.stderr(std::process::Stdio::null()).spawn().unwrap();
    while sandbox.names().len() == 1 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(sandbox.names()[1].ends_with(".partial"));
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!(sandbox.names(), ["in.npy"]);
}
