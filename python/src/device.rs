//! Devices and memory.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use stillvox::{__private, Device, DeviceOptions};

use crate::{process::ProcessLocal, runtime::called};

/// At least one open device.
#[pyclass(frozen, module = "stillvox._native")]
pub struct Devices(ProcessLocal<Vec<Device>>);

impl Devices {
    pub fn all(&self) -> PyResult<&[Device]> {
        self.0.get().map(Vec::as_slice)
    }
}

#[pymethods]
impl Devices {
    #[new]
    fn new(py: Python<'_>, name: &str, threads: Option<usize>, fallback: bool) -> PyResult<Self> {
        let options = threads.into_iter().fold(Device::options().name(name).fallback(fallback), DeviceOptions::threads);
        called(py, || Ok(Self(ProcessLocal::new(py.detach(|| options.open_all())?))))
    }

    fn describe(&self) -> PyResult<Vec<DeviceInfo>> {
        Ok(self.all()?.iter().map(|device| device.info().into()).collect())
    }
}

#[derive(IntoPyObject)]
pub struct DeviceInfo {
    id: String,
    name: String,
    backend: String,
    kind: String,
    driver: String,
    memory_bytes: u64,
    free_memory_bytes: u64,
    limits: BTreeMap<String, u64>,
}

impl From<&stillvox::DeviceInfo> for DeviceInfo {
    fn from(info: &stillvox::DeviceInfo) -> Self {
        Self {
            id: info.id().into(),
            name: info.name().into(),
            backend: info.backend().into(),
            kind: info.kind().to_string(),
            driver: info.driver().into(),
            memory_bytes: info.memory_bytes(),
            free_memory_bytes: info.free_memory_bytes(),
            limits: info.limits().map(|(name, value)| (name.into(), value)).collect(),
        }
    }
}

/// Every device. CUDA cards are opened only if their free memory is wanted.
#[pyfunction]
pub fn list_devices(py: Python<'_>, free_memory: bool) -> PyResult<Vec<DeviceInfo>> {
    let list = if free_memory { Device::list } else { __private::list_unopened };
    called(py, || Ok(py.detach(list).iter().map(DeviceInfo::from).collect()))
}

#[pyfunction]
pub fn host_budget(py: Python<'_>, size: Option<&str>) -> PyResult<u64> {
    called(py, || Ok(__private::host_budget(size.map(str::parse).transpose()?)?))
}

#[pyfunction]
pub fn items_that_fit(py: Python<'_>, wanted: usize, item_bytes: u64) -> PyResult<usize> {
    called(py, || Ok(stillvox::memory::items_that_fit(wanted, item_bytes)?))
}
