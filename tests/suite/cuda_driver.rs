//! Cards and drivers that are rarely at hand, played by `tests/cuda-emulator`.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    files::{Ran, Sandbox, npy},
    support::{noise, skip},
};

struct Machine {
    sandbox: Sandbox,
    emulator: std::ffi::OsString,
    /// The result on a healthy modern card.
    expected: Vec<u8>,
}

const JOB: &str = "denoise in.npy out.npy --weight 0.1 --force --json";

impl Machine {
    fn new(shape: &[usize]) -> Option<Self> {
        let Some(emulator) = std::env::var_os("STILLVOX_TEST_CUDA_EMULATOR") else {
            skip("STILLVOX_TEST_CUDA_EMULATOR is not set");
            return None;
        };
        let mut machine = Self { sandbox: Sandbox::new(), emulator, expected: Vec::new() };
        machine.sandbox.write("in.npy", npy(&noise(shape, 1)));
        assert_eq!(machine.run("--device cuda", &[]).0.code, Some(0));
        machine.expected = machine.sandbox.read("out.npy");
        Some(machine)
    }

    /// Returns the driver's account too, in which nothing may have leaked.
    fn run(&self, flags: &str, settings: &[(&str, &str)]) -> (Ran, Value) {
        let _ = std::fs::remove_file(self.sandbox.path("out.npy"));
        let iterations = if flags.contains("--iterations") { "" } else { " --iterations 4" };
        let mut command = self.sandbox.command(&format!("{JOB} {flags}{iterations}"), Path::new(""));
        command.env("LD_LIBRARY_PATH", &self.emulator).env("CUDA_EMULATOR_REPORT", "report.json");
        let ran =
            Ran::from(command.envs(settings.iter().map(|(name, value)| (format!("CUDA_EMULATOR_{name}"), value))));
        assert!(matches!(ran.code, Some(0 | 1)), "{settings:?}: {}", ran.stderr);
        let report: Value = serde_json::from_slice(&self.sandbox.read("report.json")).unwrap();
        assert!(each_card(&report, "leaked").iter().all(|leaked| leaked == false), "{settings:?}: {report}");
        (ran, report)
    }

    #[track_caller]
    fn succeeds(&self, flags: &str, settings: &[(&str, &str)]) -> (Ran, Value) {
        let (ran, report) = self.run(flags, settings);
        assert!(ran.code == Some(0) && self.sandbox.read("out.npy") == self.expected, "{settings:?}: {}", ran.stderr);
        (ran, report)
    }
}

fn each_card(report: &Value, key: &str) -> Vec<Value> {
    report["cards"].as_array().unwrap().iter().map(|card| card[key].clone()).collect()
}

fn devices(ran: &Ran) -> Value {
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["devices"].clone()
}

const THREE_CARDS: (&str, &str) = ("CARDS", "90:81920:81920:1,50:4096:40:0,75:8192:64:1");

#[test]
fn memory_pools_are_used_only_where_driver_and_card_both_have_them() {
    let Some(machine) = Machine::new(&[20, 21, 22]) else { return };
    for (driver, card, pooled) in
        [("12040", "90:4096:4096:1", true), ("12040", "50:4096:4096:0", false), ("11000", "75:4096:4096:1", false)]
    {
        let report = machine.succeeds("--device cuda", &[("DRIVER", driver), ("CARDS", card)]).1;
        assert_eq!(report["cards"][0]["pooled_allocations"] != 0, pooled);
    }
}

#[test]
fn a_driver_or_card_that_will_not_do_is_named_and_auto_goes_on_without_it() {
    let Some(machine) = Machine::new(&[20, 21, 22]) else { return };
    for (setting, cause) in [
        (("DRIVER", "10020"), "CUDA 10.2"),
        (("CARDS", "35:4096:4096:0"), "capability is 3"),
        (("CARDS", ""), "no card"),
    ] {
        let ran = machine.run("--device cuda", &[setting]).0;
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "{}", ran.stderr);
        let ran = machine.run("--device auto", &[setting]).0;
        assert!(
            ran.code == Some(0) && !devices(&ran).to_string().contains("cuda") && ran.stderr.contains("using "),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn with_no_driver_cuda_is_an_error_that_says_so_and_auto_still_runs() {
    let sandbox = Sandbox::new();
    let plan = |device: &str| {
        Ran::from(
            sandbox
                .command(&format!("plan --shape 9,9 --device {device}"), Path::new(""))
                .env_remove("LD_LIBRARY_PATH"),
        )
    };
    let cuda = plan("cuda");
    if cuda.code == Some(0) {
        return skip("this machine has a CUDA driver");
    }
    assert!(cuda.code == Some(1) && cuda.stderr.contains("NVIDIA's driver"), "{}", cuda.stderr);
    assert_eq!(plan("auto").code, Some(0));
}

#[test]
fn three_unequal_cards_give_the_bits_of_one() {
    let Some(machine) = Machine::new(&[300, 120, 130]) else { return };
    let (ran, report) = machine.succeeds("--device all", &[THREE_CARDS]);
    assert_eq!(devices(&ran), json!(["cuda:0", "cuda:1", "cuda:2"]));
    assert!(each_card(&report, "launches").iter().all(|launches| launches != 0), "{report}");
    assert_eq!(each_card(&report, "refusals"), [0, 0, 0], "the default budgets must heed what is free");

    // Within the card's first tile, the only one that it is sure to get.
    let ran = machine.succeeds("--device all", &[THREE_CARDS, ("FAIL", "1:95")]).0;
    assert!(devices(&ran) == json!(["cuda:0", "cuda:2"]) && ran.stderr.contains("take over"), "{}", ran.stderr);
}

#[test]
fn a_card_that_is_full_or_too_old_is_passed_over() {
    let Some(machine) = Machine::new(&[20, 21, 22]) else { return };
    for first in ["90:8000:0:1", "90:8000:100:1", "30:8000:8000:0"] {
        for name in ["auto", "gpu", "cuda"] {
            let ran = machine.succeeds(&format!("--device {name}"), &[("CARDS", &format!("{first},90:8000:8000:1"))]).0;
            assert_eq!(devices(&ran), json!(["cuda:1"]));
        }
    }
    for names in ["all", "cuda:0,cuda:1"] {
        let ran = machine.succeeds(&format!("--device {names}"), &[("CARDS", "90:8000:0:1,90:8000:8000:1")]).0;
        assert_eq!(devices(&ran), json!(["cuda:1"]));
    }
    let ran = machine.run("--device auto", &[("CARDS", "90:8000:0:1")]).0;
    assert!(ran.code == Some(0) && ran.stderr.contains("is full"), "{}", ran.stderr);
}

#[test]
fn choosing_one_card_leaves_the_others_untouched() {
    let Some(machine) = Machine::new(&[130, 128, 128]) else { return };
    assert_eq!(each_card(&machine.succeeds("--device cuda:1", &[THREE_CARDS]).1, "retains"), [0, 1, 0]);
}

/// The driver reads its cards once for each process, so the test runs itself again in a new one.
#[test]
fn a_loaders_threads_leave_the_other_cards_untouched() {
    use stillvox::staging::{Dataset, DatasetError, Field, Loader, Sample, Schema};
    struct Numbers;
    impl Dataset for Numbers {
        fn len(&self) -> usize {
            50
        }

        fn get(&self, index: usize) -> Result<Sample, DatasetError> {
            Ok(Sample::new().scalar("x", index as u8))
        }
    }
    if std::env::var_os("CUDA_EMULATOR_REPORT").is_some() {
        let loader =
            Loader::builder(Numbers, Schema::new().field("x", Field::dense(stillvox::DType::U8, &[]).to_f32()));
        let batches = loader.workers(4).build(&stillvox::Device::open("cuda:1").unwrap()).unwrap().epoch(0);
        return assert_eq!(
            batches.map(|batch| batch.unwrap().array("x").unwrap().to_array::<f32>().unwrap()[0]).sum::<f32>(),
            1225.0
        );
    }

    let Some(Machine { sandbox, emulator, .. }) = Machine::new(&[2, 2]) else { return };
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.arg("a_loaders_threads_leave").env("LD_LIBRARY_PATH", emulator).env("CUDA_EMULATOR_CARDS", THREE_CARDS.1);
    assert_eq!(Ran::from(again.env("CUDA_EMULATOR_REPORT", sandbox.path("report.json"))).code, Some(0));
    let report = serde_json::from_slice(&sandbox.read("report.json")).unwrap();
    assert!(each_card(&report, "retains") == [0, 1, 0] && each_card(&report, "leaked") == [false; 3], "{report}");
}

/// The emulated card has an H100's 132 multiprocessors, for which this one step is cut into marches
/// of 32 slices.
#[test]
fn the_blocked_kernel_moves_at_most_20_bytes_a_voxel_iteration() {
    count_traffic(&[64, 300, 300]);
}

#[test]
#[ignore = "slow"]
fn the_blocked_kernel_moves_as_little_in_a_sweep_of_several_steps() {
    count_traffic(&[96, 600, 600]);
}

fn count_traffic(shape: &[usize]) {
    let Some(machine) = Machine::new(&[2, 2]) else { return };
    machine.sandbox.write("in.npy", npy(&noise(shape, 1)));
    // An opening launch and a full one, of four iterations each.
    let (ran, report) = machine.run("--device cuda --kernel blocked-large --iterations 8", &[]);
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["kernels"], json!(["blocked-large"]));
    let bytes = |kernel: &str| report["traffic"][kernel].as_f64().unwrap() / shape.iter().product::<usize>() as f64;
    let (opening, blocked) = (bytes("blocked_512x3x4_8"), bytes("blocked_512x3x4_0") / 4.0);
    let in_all = (bytes("load") + opening + 48.0 * blocked + bytes("primal") + bytes("emit")) / 50.0;
    println!("bytes a voxel-iteration: blocked {blocked:.1}, a run of 50 in all {in_all:.1}");
    assert!(blocked > 36.0 / 4.0 && in_all <= 20.0);
    assert!(bytes("load") == 8.0 && report["traffic"]["dual"].is_null(), "{report}");
}

#[test]
fn the_timing_mode_charges_each_byte_at_the_models_rate() {
    let Some(machine) = Machine::new(&[2, 2]) else { return };
    machine.sandbox.write("in.npy", npy(&noise(&[64, 512, 512], 1)));
    let voxels = f64::from(64 * 512 * 512);
    for (card, memory_rate, bus_rate) in [("h100", 3000e9, 50e9), ("rtx4060", 272e9, 13e9)] {
        let (ran, report) = machine.run("--device cuda --kernel plain --iterations 50", &[("TIMING", card)]);
        let modelled = |engine: &str| report["cards"][0]["modelled_seconds"][engine].as_f64().unwrap();
        // The plain kernel moves 56 bytes a voxel-iteration, and each voxel crosses the bus once each way.
        for (engine, least) in
            [("kernels", 50.0 * 56.0 / memory_rate), ("uploads", 4.0 / bus_rate), ("downloads", 4.0 / bus_rate)]
        {
            assert!((1.0..1.2).contains(&(modelled(engine) / (voxels * least))), "{engine} of {card}: {report}");
        }
        let seconds = serde_json::from_str::<Value>(&ran.stdout).unwrap()["seconds"].as_f64().unwrap();
        assert!(seconds >= modelled("kernels"), "the host did not wait for the {card}");
    }
}

#[test]
fn a_failure_gives_cudas_name_for_it_and_the_compilers_log() {
    let Some(machine) = Machine::new(&[2, 2]) else { return };
    let stderr = machine.run("--device cuda", &[("JIT_LOG", "ptxas fatal: out of registers\n")]).0.stderr;
    assert!(stderr.contains("CUDA_ERROR_INVALID_PTX (218)") && stderr.contains("out of registers"), "{stderr}");
}

#[test]
fn a_budget_that_the_card_cannot_honour_is_planned_down() {
    let Some(machine) = Machine::new(&[60, 70, 80]) else { return };
    let (ran, report) = machine.succeeds("--device cuda --device-memory 4g", &[("CARDS", "50:4096:3:0")]);
    assert!(report["cards"][0]["refusals"] != 0 && ran.stderr.contains("planning again"), "{}", ran.stderr);
}

#[test]
fn a_failure_of_any_driver_call_gives_the_right_bits_or_an_error_and_no_file() {
    let Some(machine) = Machine::new(&[24, 300]) else { return };
    let flags = "--device cuda --device-memory 60KiB";
    let calls = machine.succeeds(flags, &[]).1["calls"].as_u64().unwrap();
    let mut recovered = 0;
    for call in 0..calls {
        let ran = machine.run(flags, &[("FAIL", &call.to_string())]).0;
        if ran.code == Some(0) {
            assert!(machine.sandbox.read("out.npy") == machine.expected, "call {call}");
            recovered += 1;
        } else {
            // A run that took over a second keeps its work, and says so.
            if ran.stderr.contains("(--resume)") {
                std::fs::remove_dir_all(machine.sandbox.path("out.npy.partial")).unwrap();
            }
            assert!(
                ran.stderr.contains("error: ") && machine.sandbox.names() == ["in.npy", "report.json"],
                "call {call}: {}",
                ran.stderr
            );
        }
    }
    assert!(calls > 100 && recovered >= 10, "{recovered} of {calls}");
}
