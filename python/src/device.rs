//! Devices and memory.

use std::collections::BTreeMap;

use pyo3::{prelude::*, types::PyDict};
use stillvox::{Device, DeviceInfo, DeviceOptions};

use crate::{
    handle::Handle,
    runtime::{Result, dict, start_log},
};

/// At least one.
pub type Devices = Handle<Vec<Device>>;

pub fn open_devices(py: Python<'_>, name: String, threads: Option<usize>, fallback: bool) -> Result<Devices> {
    start_log();
    let options = threads.into_iter().fold(Device::options().name(&name).fallback(fallback), DeviceOptions::threads);
    Ok(Handle::new(py.detach(|| options.open_all())?))
}

/// Those given, or else all there are. CUDA cards are opened only if their free memory is wanted.
pub fn describe_devices(py: Python<'_>, devices: Option<Devices>, free_memory: bool) -> Result<Vec<Bound<'_, PyDict>>> {
    start_log();
    let infos = match devices {
        Some(devices) => devices.iter().map(|device| device.info().clone()).collect(),
        None if free_memory => py.detach(Device::list),
        None => py.detach(stillvox::__private::list_unopened),
    };
    let describe = |info: &DeviceInfo| {
        Ok(dict!(py,
            id: info.id(),
            name: info.name(),
            backend: info.backend(),
            kind: info.kind().to_string(),
            driver: info.driver(),
            memory_bytes: info.memory_bytes(),
            free_memory_bytes: info.free_memory_bytes(),
            limits: info.limits().collect::<BTreeMap<_, _>>(),
        ))
    };
    infos.iter().map(describe).collect()
}

pub fn host_budget(_: Python<'_>, size: Option<String>) -> Result<u64> {
    Ok(stillvox::__private::host_budget(size.map(|size| size.parse()).transpose()?)?)
}
