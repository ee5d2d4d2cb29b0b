//! Asks each API how much memory an adapter has, which wgpu itself does not report.
#![allow(unsafe_code, reason = "the native handles behind an adapter are unsafe to reach")]

use crate::backend::info::Memory;

/// `None` on GL and in a browser.
pub(crate) fn query(adapter: &wgpu::Adapter) -> Option<Memory> {
    match adapter.get_info().backend {
        #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
        wgpu::Backend::Vulkan => vulkan(adapter),
        #[cfg(windows)]
        wgpu::Backend::Dx12 => dx12(adapter),
        #[cfg(target_vendor = "apple")]
        wgpu::Backend::Metal => metal(adapter),
        _ => None,
    }
}

/// The largest heap on the device. The small one that some cards add is a window into it.
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
fn vulkan(adapter: &wgpu::Adapter) -> Option<Memory> {
    use ash::vk;

    // SAFETY: the handles are only queried, and only while the guard lives.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
    let (instance, device) = (hal.shared_instance().raw_instance(), hal.raw_physical_device());
    // wgpu hides the budget extension on some drivers, so the driver is asked for its own list.
    // SAFETY: `device` belongs to `instance`.
    let (heaps, extensions) = unsafe {
        (
            instance.get_physical_device_memory_properties(device),
            instance.enumerate_device_extension_properties(device).ok()?,
        )
    };
    let on_device = |(_, heap): &(usize, &vk::MemoryHeap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL);
    let (index, heap) =
        heaps.memory_heaps_as_slice().iter().enumerate().filter(on_device).max_by_key(|(_, heap)| heap.size)?;

    let has_budget = hal.shared_instance().instance_api_version() >= vk::API_VERSION_1_1
        && extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(ash::ext::memory_budget::NAME));
    let free = has_budget.then(|| {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the call is core in Vulkan 1.1, and the device has the chained extension.
        unsafe { instance.get_physical_device_memory_properties2(device, &mut properties) };
        budget.heap_budget[index].saturating_sub(budget.heap_usage[index])
    });
    Some(Memory { total: heap.size, free })
}

#[cfg(windows)]
fn dx12(adapter: &wgpu::Adapter) -> Option<Memory> {
    use windows::Win32::Graphics::Dxgi::DXGI_MEMORY_SEGMENT_GROUP_LOCAL;

    // SAFETY: the handle is only queried, and only while the guard lives.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Dx12>() }?;
    let local = hal.raw_adapter().query_video_memory_info(DXGI_MEMORY_SEGMENT_GROUP_LOCAL).ok()?;
    // SAFETY: a plain query of a live adapter.
    let dedicated = unsafe { hal.raw_adapter().GetDesc2() }.ok()?.DedicatedVideoMemory as u64;
    // An integrated GPU has next to no dedicated memory, and its budget is its share of the host's.
    Some(Memory { total: dedicated.max(local.Budget), free: Some(local.Budget.saturating_sub(local.CurrentUsage)) })
}

#[cfg(target_vendor = "apple")]
fn metal(adapter: &wgpu::Adapter) -> Option<Memory> {
    use objc2_metal::MTLDevice;

    // SAFETY: the handle is only queried, and only while the guard lives.
    let hal = unsafe { adapter.as_hal::<wgpu::hal::api::Metal>() }?;
    let total = hal.raw_device().recommendedMaxWorkingSetSize();
    Some(Memory { total, free: Some(total.saturating_sub(hal.raw_device().currentAllocatedSize() as u64)) })
}
