//! What a user can learn about a device without opening it.

use std::fmt;

use crate::{Size, memory};

/// What sort of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory, or may do.
    Integrated,
    /// The CPU backend.
    Cpu,
    /// A GPU API emulated on the CPU. It is far slower than the CPU backend.
    Software,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Cpu => "cpu",
            Self::Software => "software",
        })
    }
}

/// A device's description, from [`Device::list`](crate::Device::list) or
/// [`Device::info`](crate::Device::info).
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) backend: &'static str,
    pub(crate) kind: DeviceKind,
    pub(crate) driver: String,
    /// The shader compiler, if the user has chosen one.
    pub(crate) compiler: Option<String>,
    /// The PCI address, such as `0000:01:00.0`, where the API gives one.
    pub(crate) bus: Option<String>,
    /// `None` where the API gives no figures.
    pub(crate) memory: Option<Memory>,
    pub(crate) limits: Vec<(&'static str, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Memory {
    pub total: u64,
    /// `None` where the API gives only the total.
    pub free: Option<u64>,
}

/// What a GPU is taken to have free when its API will not say.
const UNKNOWN_FREE_BYTES: u64 = 1 << 30;

impl DeviceInfo {
    /// What [`Device::open`](crate::Device::open) takes for this device, such as `vulkan:0`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The maker's name for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The API that reaches it: `cpu`, `vulkan`, `metal`, `dx12`, `gl`, `cuda` or, in a browser, `webgpu`.
    pub fn backend(&self) -> &str {
        self.backend
    }

    /// What sort of hardware it is.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// The driver's name and version, for bug reports.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// The memory that was free for our buffers when the device was listed or opened.
    ///
    /// A GPU whose API gives only a total is taken to have half of that free, and one whose API
    /// gives nothing, 1 GiB. Only a discrete GPU can have more than the host has available.
    pub fn free_memory_bytes(&self) -> u64 {
        let own = self.memory.map_or(UNKNOWN_FREE_BYTES, |memory| memory.free.unwrap_or(memory.total / 2));
        match self.kind {
            DeviceKind::Discrete => own,
            DeviceKind::Integrated => own.min(memory::usable_bytes()),
            DeviceKind::Cpu | DeviceKind::Software => memory::usable_bytes(),
        }
    }

    /// The device's memory in all, or else [`free_memory_bytes`](Self::free_memory_bytes) where
    /// it has none of its own or the API will not say.
    pub fn memory_bytes(&self) -> u64 {
        match self.memory {
            Some(memory) if self.kind != DeviceKind::Software => memory.total,
            _ => self.free_memory_bytes(),
        }
    }

    /// The limits that work is sized from, by name. Which names there are depends on the backend.
    pub fn limits(&self) -> impl Iterator<Item = (&str, u64)> {
        self.limits.iter().copied()
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {} free)", self.id, self.name, Size::from(self.free_memory_bytes()))
    }
}
