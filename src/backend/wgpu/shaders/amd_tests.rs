//! What AMD's compiler makes of the shaders for a Radeon RX 6800. Nothing is run.

use std::{fs, path::PathBuf};

use naga::{
    ShaderStage::Compute,
    back::{pipeline_constants::process_overrides, spv},
    proc::{BoundsCheckPolicies, BoundsCheckPolicy},
};

use super::{
    radv::{Compiled, Radv},
    runtime_checks,
    tests::parse,
};
use crate::{
    kernel::{Entry, SWEEP_BUFFERS, Variant},
    support::{in_own_process, skip},
};

type Constants = [(&'static str, f64)];

/// The variables that choose the driver are read once, so the test gets a process of its own.
fn on_radv(test: impl FnOnce(&Radv)) {
    let drivers = fs::read_dir("/usr/share/vulkan/icd.d").into_iter().flatten().flatten();
    let is_radv = |path: &PathBuf| path.to_string_lossy().contains("/radeon_icd");
    let manifests: Vec<_> = drivers.map(|driver| driver.path()).filter(is_radv).collect();
    if manifests.is_empty() {
        return skip("Mesa's RADV driver is not installed");
    }
    let choose_radv = |command: &mut std::process::Command| {
        command.env("VK_DRIVER_FILES", std::env::join_paths(&manifests).unwrap()).env_remove("LD_LIBRARY_PATH");
        command.envs([
            ("RADV_FORCE_FAMILY", "navi21"),
            ("MESA_SHADER_CACHE_DISABLE", "true"),
            ("NODEVICE_SELECT", "1"),
        ]);
    };
    let open_and_test = || match Radv::open() {
        Ok(radv) => test(&radv),
        Err(cause) => skip(format_args!("RADV does not start: {cause}")),
    };
    // A skip there is a skip here.
    let printed = in_own_process(choose_radv, open_and_test).unwrap_or_default();
    match printed.split_once("SKIPPED") {
        Some((_, reason)) => skip(reason.lines().next().unwrap_or_default()),
        None => print!("{printed}"),
    }
}

/// Compiles variants of an entry, with the options that wgpu has for a device with robust buffer access.
fn compiler(radv: &Radv, entry: Entry, checks: wgpu::ShaderRuntimeChecks) -> impl Fn(&Constants, bool) -> Compiled {
    let ((module, info), name) = (parse(entry), entry.name());
    let index = if checks.bounds_checks { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
    let buffers = if entry == Entry::Unpack { 1 } else { SWEEP_BUFFERS as u32 };
    move |constants, with_listing| {
        let options = spv::Options {
            lang_version: (1, 6),
            flags: spv::WriterFlags::empty(),
            bounds_check_policies: BoundsCheckPolicies {
                index,
                buffer: BoundsCheckPolicy::Unchecked,
                ..Default::default()
            },
            zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
            force_loop_bounding: checks.force_loop_bounding,
            emit_int_div_checks: checks.int_div_checks,
            ..Default::default()
        };
        let constants = constants.iter().map(|&(name, value)| (name.into(), value)).collect();
        let (module, info) = process_overrides(&module, &info, Some((Compute, name)), &constants).unwrap();
        radv.compile(&spv::write_vec(&module, &info, &options, None).unwrap(), name, buffers, with_listing)
    }
}

fn has(constants: &Constants, name: &'static str, value: u32) -> bool {
    constants.contains(&(name, value.into()))
}

/// The isotropic variants with no mask, in workgroups large enough to need barriers.
fn usual_blocked_variants() -> impl Iterator<Item = Vec<(&'static str, f64)>> {
    let is_usual = |constants: &Constants| {
        has(constants, "ANISOTROPIC", 0) && has(constants, "MASKED", 0) && !has(constants, "INVOCATIONS", 32)
    };
    Variant::every(Entry::Blocked).into_iter().filter(move |constants| is_usual(constants))
}

#[test]
fn no_variant_of_any_shader_spills_registers() {
    on_radv(|radv| {
        let mut compiled = 0;
        for entry in Entry::ALL {
            let compile = compiler(radv, entry, runtime_checks(entry));
            for constants in Variant::every(entry) {
                let statistics = compile(&constants, false).statistics;
                for name in ["Spilled VGPRs", "Spilled SGPRs", "Scratch size"] {
                    assert_eq!(statistics[name], 0, "{name} of {entry:?} with {constants:?}");
                }
                compiled += 1;
            }
        }
        assert!(compiled > 500, "only {compiled} variants");
    });
}

#[test]
fn the_blocked_shader_is_a_tenth_shorter_for_having_no_run_time_checks() {
    on_radv(|radv| {
        let large = usual_blocked_variants().find(|constants| has(constants, "INVOCATIONS", 512)).unwrap();
        let [own, checked] = [runtime_checks(Entry::Blocked), wgpu::ShaderRuntimeChecks::checked()]
            .map(|checks| compiler(radv, Entry::Blocked, checks)(&large, false).statistics);
        println!("blocked-large: {} instructions and {} registers", own["Instructions"], own["VGPRs"]);
        assert!(10 * own["Instructions"] < 9 * checked["Instructions"], "{own:?}\n{checked:?}");
    });
}

#[test]
fn the_next_slice_is_fetched_while_the_stages_run() {
    on_radv(|radv| {
        let compile = compiler(radv, Entry::Blocked, runtime_checks(Entry::Blocked));
        for constants in usual_blocked_variants() {
            let listing = compile(&constants, true).listing;
            let lines: Vec<_> = listing.lines().map(str::trim).collect();
            let places = |name: &str| Vec::from_iter((0..lines.len()).filter(|&at| lines[at].starts_with(name)));
            let (loads, barriers) = (places("buffer_load"), places("s_barrier"));
            let last_load = *loads.last().unwrap();
            assert!(last_load < barriers[0], "a load comes after the first barrier, with {constants:?}");

            // Half of the loads fetch the first slice, before the loop. `vmcnt(n)` waits for all but the latest n.
            for line in &lines[last_load..*barriers.last().unwrap()] {
                let Some((_, rest)) = line.split_once("vmcnt(") else { continue };
                let in_flight: usize = rest.split(')').next().unwrap().parse().unwrap();
                assert!(in_flight >= loads.len() / 2, "`{line}` waits for the next slice, with {constants:?}");
            }
        }
    });
}
