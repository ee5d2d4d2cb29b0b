//! Finds the driver and its cards. No context is made on a card until it is opened.

use std::ffi::CStr;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::{
    Cuda,
    driver::{attribute, call, call_raw},
};
use crate::{
    backend::{Candidate, DeviceInfo, DeviceKind, info::Memory},
    error::{Result, ensure, err},
};

/// As `cuDriverGetVersion` gives them. The PTX is of version 7.0, which came with CUDA 11.0.
const OLDEST_DRIVER: i32 = 11_000;
const POOLS_FROM_DRIVER: i32 = 11_020;
/// Maxwell, which the PTX targets.
const OLDEST_CAPABILITY: i32 = 5;

pub(crate) fn find() -> Result<Vec<Candidate>> {
    // SAFETY: this only tries to load the library, whose initialisers are NVIDIA's to answer for.
    let present = unsafe { sys::is_culib_present() };
    ensure!(present, DeviceUnavailable, "NVIDIA's driver (libcuda) is not installed");
    let unavailable = |error| err!(DeviceUnavailable, "NVIDIA's driver does not start ({error})");
    let (mut version, mut count) = (0, 0);
    call!(cuDriverGetVersion(&mut version)).map_err(unavailable)?;
    let shown = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    ensure!(version >= OLDEST_DRIVER, DeviceUnavailable, "NVIDIA's driver is for {shown}, and 11.0 or newer is needed");
    let started = call_raw!(cuInit(0));
    if started != sys::CUresult::CUDA_ERROR_NO_DEVICE as u32 {
        super::driver::check("cuInit", started)
            .and_then(|()| call!(cuDeviceGetCount(&mut count)))
            .map_err(unavailable)?;
    }
    ensure!(count > 0, DeviceUnavailable, "NVIDIA's driver sees no card (is CUDA_VISIBLE_DEVICES empty?)");
    // A card that will not even describe itself keeps its number, and fails only if it is chosen.
    Ok((0..count).map(|ordinal| card(ordinal, version, &shown)).collect())
}

fn card(ordinal: i32, driver_version: i32, driver: &str) -> Candidate {
    let mut info = DeviceInfo {
        id: format!("cuda:{ordinal}"),
        name: "unknown".into(),
        backend: "cuda",
        kind: DeviceKind::Discrete,
        driver: driver.into(),
        bus: None,
        memory: None,
        limits: Vec::new(),
    };
    let described = describe(ordinal, &mut info).map_err(|error| error.to_string());
    Candidate::new(info, move |info| {
        let (device, capability) = described.clone().map_err(|cause| err!(DeviceUnavailable, "{cause}"))?;
        ensure!(
            capability >= OLDEST_CAPABILITY,
            DeviceUnavailable,
            "its compute capability is {capability}, and 5 or more is needed"
        );
        let mut open = || {
            let pools = driver_version >= POOLS_FROM_DRIVER
                && attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0;
            let multiprocessors = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
            let cuda = Cuda::new(device, info.kind, multiprocessors as usize, pools)?;
            let [free, total] = cuda.context.memory()?;
            info.memory = Some(Memory { total, free: Some(free) });
            Ok(cuda)
        };
        Ok(Box::new(open().map_err(|error: crate::Error| err!(DeviceUnavailable, "{error}"))?))
    })
}

/// Returns the card's handle and its major compute capability.
fn describe(ordinal: i32, info: &mut DeviceInfo) -> Result<(sys::CUdevice, i32)> {
    let (mut device, mut name, mut bus, mut total) = (0, [0u8; 256], [0u8; 32], 0);
    call!(cuDeviceGet(&mut device, ordinal))?;
    call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
    call!(cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), bus.len() as i32 - 1, device))?;
    call!(cuDeviceTotalMem_v2(&mut total, device))?;
    let text = |bytes: &[u8]| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
    info.name = text(&name);
    info.bus = Some(text(&bus).to_lowercase());
    info.memory = Some(Memory { total: total as u64, free: None });
    if attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0 {
        info.kind = DeviceKind::Integrated;
    }
    for (name, which) in [
        ("compute_capability_major", Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        ("compute_capability_minor", Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        ("multiprocessors", Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        ("max_workgroup_invocations", Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        ("max_workgroup_storage_bytes", Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
    ] {
        info.limits.push((name, attribute(device, which)? as u64));
    }
    Ok((device, info.limits[0].1 as i32))
}
