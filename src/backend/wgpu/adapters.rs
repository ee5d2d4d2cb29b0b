//! Finds adapters and opens them.

use std::sync::Mutex;

use super::{Wgpu, memory, unified};
use crate::{
    backend::{Candidate, DeviceInfo, DeviceKind, block_on},
    error::{Result, err, lock},
};

/// The APIs by the names that users give, best first.
pub(crate) const APIS: [&str; 4] = ["vulkan", "metal", "dx12", "gl"];

/// The adapters of one API. Only that API's drivers are loaded.
pub(crate) fn find(api: &'static str) -> Result<Vec<Candidate>> {
    let backends = wgpu::Backends::from_comma_list(api) & wgpu::Instance::enabled_backend_features();
    if backends.is_empty() {
        return Err(err!(DeviceUnavailable, "{api} does not exist on this operating system"));
    }
    let adapters = {
        // Some drivers crash when two threads start them at once.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = lock(&STARTING);
        pollster::block_on(instance(backends).enumerate_adapters(backends))
    };
    let candidate = |(index, adapter): (usize, wgpu::Adapter)| {
        let mut info = describe(&adapter.get_info(), &adapter.limits());
        info.id = format!("{api}:{index}");
        info.memory = memory::query(&adapter);
        Candidate::new(info, move |info| Ok(Box::new(block_on(open(&adapter, info.kind))?)))
    };
    if adapters.is_empty() {
        return Err(err!(DeviceUnavailable, "no {api} driver was found, or it found no device"));
    }
    Ok(adapters.into_iter().enumerate().map(candidate).collect())
}

fn instance(backends: wgpu::Backends) -> wgpu::Instance {
    #[cfg(target_os = "linux")]
    if backends == wgpu::Backends::VULKAN && !super::headless::may_have_wayland() {
        return super::headless::vulkan_without_wayland(instance_descriptor(backends));
    }
    wgpu::Instance::new(instance_descriptor(backends))
}

pub(super) fn instance_descriptor(backends: wgpu::Backends) -> wgpu::InstanceDescriptor {
    // Validation layers are on in debug builds, or with WGPU_VALIDATION=1.
    // Naming an object races, in Vulkan's loader, with another thread that opens or closes a device.
    use wgpu::InstanceFlags as Flags;
    let flags = ((Flags::from_build_config() - Flags::VALIDATION_INDIRECT_CALL) | Flags::DISCARD_HAL_LABELS).with_env();
    let mut descriptor =
        wgpu::InstanceDescriptor { backends, flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    // WGPU_DX12_COMPILER is the way round a shader that one of Microsoft's two compilers refuses.
    descriptor.backend_options.dx12.shader_compiler = wgpu::Dx12Compiler::default().with_env();
    descriptor
}

/// Opens the adapter that a browser offers.
#[cfg(target_family = "wasm")]
pub(crate) async fn open_in_browser() -> Result<(Wgpu, DeviceInfo)> {
    let missing = || err!(DeviceUnavailable, "this browser has no WebGPU, or offers it no GPU; use the device `cpu`");
    if !wgpu::util::is_browser_webgpu_supported().await {
        return Err(missing());
    }
    let request =
        wgpu::RequestAdapterOptions { power_preference: wgpu::PowerPreference::HighPerformance, ..Default::default() };
    let adapter = instance(wgpu::Backends::BROWSER_WEBGPU).request_adapter(&request).await.map_err(|_| missing())?;
    let info = describe(&adapter.get_info(), &adapter.limits());
    Ok((open(&adapter, info.kind).await?, info))
}

async fn open(adapter: &wgpu::Adapter, kind: DeviceKind) -> Result<Wgpu> {
    let request = wgpu::DeviceDescriptor {
        label: Some("stillvox"),
        required_limits: adapter.limits(),
        required_features: if kind == DeviceKind::Discrete {
            Default::default()
        } else {
            adapter.features() & unified::FEATURE
        },
        // The default sets aside blocks of hundreds of megabytes, which no budget would see.
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let (device, queue) = adapter.request_device(&request).await.map_err(|cause| err!(DeviceUnavailable, "{cause}"))?;
    Wgpu::new(device, queue, kind, true)
}

pub(crate) fn describe(adapter: &wgpu::AdapterInfo, limits: &wgpu::Limits) -> DeviceInfo {
    let backend = adapter.backend.to_str();
    DeviceInfo {
        id: backend.into(),
        name: adapter.name.clone(),
        backend,
        kind: match adapter.device_type {
            wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
            wgpu::DeviceType::Cpu => DeviceKind::Software,
            // Where the API cannot tell, the cautious reading is that memory is shared.
            _ => DeviceKind::Integrated,
        },
        driver: format!("{} {}", adapter.driver, adapter.driver_info).trim().into(),
        compiler: wgpu::Dx12Compiler::from_env()
            .filter(|_| adapter.backend == wgpu::Backend::Dx12)
            .map(|compiler| format!("{compiler:?}")),
        bus: Some(adapter.device_pci_bus_id.to_lowercase()).filter(|bus| !bus.is_empty()),
        memory: None,
        limits: vec![
            ("max_buffer_bytes", limits.max_buffer_size),
            ("max_binding_bytes", limits.max_storage_buffer_binding_size),
            ("max_workgroup_invocations", limits.max_compute_invocations_per_workgroup.into()),
            ("max_workgroup_storage_bytes", limits.max_compute_workgroup_storage_size.into()),
            ("max_workgroups_per_dimension", limits.max_compute_workgroups_per_dimension.into()),
        ],
    }
}
