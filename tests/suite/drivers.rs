//! Which drivers are started, and what they print.

use stillvox::Device;

use crate::support::{in_own_process, skip};

#[test]
fn a_machine_with_no_desktop_hears_no_complaint_from_mesa() {
    let headless = |command: &mut std::process::Command| {
        command.env_remove("XDG_RUNTIME_DIR").env_remove("WAYLAND_DISPLAY").env_remove("NODEVICE_SELECT");
        // The system's own drivers, since one that was built without Wayland gives no cause for complaint.
        command.env_remove("VK_DRIVER_FILES").env_remove("LD_LIBRARY_PATH");
    };
    let denoise = || {
        crate::support::on("vulkan", |device| {
            let input = crate::support::noise(&[5, 6, 7], 1);
            assert_ne!(crate::support::run(&stillvox::Denoiser::builder().weight(0.1), device, &input).0, input);
        });
        assert!(Device::open("auto").is_ok() && !Device::list().is_empty());
    };
    if let Some(printed) = in_own_process(headless, denoise) {
        assert!(!printed.contains("XDG_RUNTIME_DIR"), "{printed}");
        if printed.contains("SKIPPED") {
            skip("there is no Vulkan device");
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
fn no_other_driver_is_started_while_cuda_has_a_card_with_room() {
    use crate::files::{Ran, Sandbox};

    let Some(emulator) = std::env::var_os("STILLVOX_TEST_CUDA_EMULATOR") else {
        return skip("STILLVOX_TEST_CUDA_EMULATOR is not set");
    };
    let sandbox = Sandbox::with_input(&crate::support::noise(&[5, 6, 7], 1));
    let (roomy, crowded, too_old) = ("90:8000:8000:1", "90:8000:100:1", "30:8000:8000:0");
    // A name, CUDA's cards, the device that is used if it must be CUDA's, and whether Vulkan is asked.
    for (name, cards, used, asks_vulkan) in [
        ("auto", &[roomy][..], Some("cuda:0"), false),
        ("auto", &[too_old, crowded, roomy], Some("cuda:2"), false),
        ("gpu", &[roomy, roomy], Some("cuda:0"), false),
        ("gpu:1", &[roomy, roomy], Some("cuda:1"), false),
        ("all", &[roomy], Some("cuda:0"), true),
        ("auto", &[crowded], None, true),
        ("auto", &[too_old], None, true),
    ] {
        let line = format!("denoise in.npy out.npy --weight 0.1 --iterations 2 --force --json --device {name}");
        let mut command = sandbox.command(&line, "".as_ref());
        // The dynamic linker names each library that is asked for, whether or not it is installed.
        command.env("LD_DEBUG", "files").env("LD_LIBRARY_PATH", &emulator).env("CUDA_EMULATOR_CARDS", cards.join(","));
        let ran = Ran::from(&mut command);
        assert_eq!(ran.code, Some(0), "{name} {cards:?}: {}", ran.stderr);
        let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        assert!(used.is_none_or(|used| report["devices"][0] == used), "{name} {cards:?}: {report}");
        assert_eq!(ran.stderr.contains("file=libvulkan"), asks_vulkan, "{name} {cards:?}");
        assert!(asks_vulkan || !ran.stderr.contains("file=libEGL"), "{name} {cards:?}");
    }
}
