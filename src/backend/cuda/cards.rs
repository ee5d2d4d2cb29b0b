//! Finds the driver and its cards. No context is made on a card until it is opened.

use std::ffi::CStr;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::{
    Cuda,
    driver::{attribute, call, call_raw},
};
use crate::{
    backend::{Candidate, DeviceInfo, DeviceKind, info::Memory},
    error::{Error, ErrorKind, Result, ensure, err},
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
    let unavailable =
        |error: Error| err!(DeviceUnavailable, "NVIDIA's driver does not start ({})", error.without_hints());
    let (mut version, mut count) = (0, 0);
    // SAFETY: it writes one integer, and may be called before the driver is started.
    unsafe { call!(cuDriverGetVersion(&mut version)) }.map_err(unavailable)?;
    let shown = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    ensure!(version >= OLDEST_DRIVER, DeviceUnavailable, "NVIDIA's driver is for {shown}, and 11.0 or newer is needed");
    // SAFETY: it takes no pointer, and may be called any number of times.
    let started = unsafe { call_raw!(cuInit(0)) };
    if started != sys::CUresult::CUDA_ERROR_NO_DEVICE as u32 {
        super::driver::check("cuInit", started).map_err(unavailable)?;
        // SAFETY: it writes one integer.
        unsafe { call!(cuDeviceGetCount(&mut count)) }.map_err(unavailable)?;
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
        compiler: None,
        bus: None,
        memory: None,
        limits: Vec::new(),
    };
    let described = describe(ordinal, &mut info).map_err(|error| error.with_kind(ErrorKind::DeviceUnavailable));
    let mut candidate = Candidate::new(info, move |info| {
        let &(device, capability) = described.as_ref().map_err(Error::duplicate)?;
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
            info.memory = Some(cuda.context.memory()?);
            Ok(cuda)
        };
        Ok(Box::new(open().map_err(|error: Error| error.with_kind(ErrorKind::DeviceUnavailable))?))
    });
    candidate.must_open_for_free_memory = true;
    candidate
}

/// Returns the card's handle and its major compute capability.
fn describe(ordinal: i32, info: &mut DeviceInfo) -> Result<(sys::CUdevice, i32)> {
    let (mut device, mut name, mut bus, mut total) = (0, [0u8; 256], [0u8; 32], 0);
    // SAFETY: it writes one handle.
    unsafe { call!(cuDeviceGet(&mut device, ordinal)) }?;
    // SAFETY: it writes no more of `name` than it is told that there is.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)) }?;
    // SAFETY: it writes no more of `bus` than it is told that there is.
    unsafe { call!(cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), bus.len() as i32 - 1, device)) }?;
    // SAFETY: it writes one size.
    unsafe { call!(cuDeviceTotalMem_v2(&mut total, device)) }?;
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
