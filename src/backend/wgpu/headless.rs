//! Starts Vulkan quietly on a Linux machine with no desktop.
//!
//! wgpu always asks for `VK_KHR_wayland_surface`. Mesa's device selection layer, which the loader adds
//! to every instance, then connects to Wayland to learn the desktop's card. Without `XDG_RUNTIME_DIR`,
//! libwayland prints `error: XDG_RUNTIME_DIR is invalid or not set in the environment` on stderr.
#![allow(unsafe_code, reason = "only wgpu's lowest layer can choose an instance's extensions")]

use std::{env, path::Path};

use wgpu::hal::{api::Vulkan, vulkan};

/// Whether libwayland has anywhere to look for a compositor.
pub(super) fn may_have_wayland() -> bool {
    let is_absolute = |name| env::var_os(name).is_some_and(|path| Path::new(&path).is_absolute());
    is_absolute("XDG_RUNTIME_DIR") || is_absolute("WAYLAND_DISPLAY")
}

/// As `wgpu::Instance::new` for Vulkan alone, less that one extension.
pub(super) fn vulkan_without_wayland(descriptor: wgpu::InstanceDescriptor) -> wgpu::Instance {
    let mut builder = wgpu::wgc::instance::InstanceBuilder::new("wgpu", descriptor, None);
    builder.try_add_custom_hal(Vulkan, |descriptor| {
        let leave_out: Box<vulkan::CreateInstanceCallback<'_>> =
            Box::new(|arguments| arguments.extensions.retain(|&name| name != ash::khr::wayland_surface::NAME));
        // SAFETY: wgpu asks callbacks to remove nothing, since it may rely on an extension. This one it
        // leaves out itself where a driver lacks it. Its one use is to make a surface, which first looks
        // for it in this very list, and we make no surfaces.
        unsafe { vulkan::Instance::init_with_callback(descriptor, Some(leave_out)) }
    });
    wgpu::Instance::from_core(builder.build())
}
