//! The public handle on a device.

mod choice;

use std::{
    any::Any,
    fmt,
    sync::{Arc, Mutex, OnceLock},
};

use self::choice::{Candidates, DeviceName};
use crate::{
    backend::{Backend, Candidate, DeviceInfo, DeviceKind, IN_BROWSER, cpu},
    error::{ErrorKind, Result, ensure, err, lock},
};

/// A card with less free than this is passed over if a later one has more.
const ROOMY_BYTES: u64 = 512 << 20;
/// With less than this, a card is slower than the CPU.
const USABLE_BYTES: u64 = 32 << 20;

/// An open GPU, or the CPU. It is cheap to clone, and threads can share it.
///
/// | Name | Device |
/// |---|---|
/// | `auto` | a discrete GPU, else an integrated one, else the CPU; never a software adapter |
/// | `cpu` | the CPU backend |
/// | `gpu` | the best real GPU |
/// | `all` | every real GPU once, else the CPU (for [`DeviceOptions::open_all`]) |
/// | `vulkan`, `metal`, `dx12`, `gl`, `cuda` | the best device of that API, software included |
/// | `wgpu` | the best of the first four |
///
/// A denoiser that is given an integrated GPU by `auto` uses the CPU instead if that times faster.
///
/// `:N` after an API or `gpu` picks by number, from 0. Without it, a card that will not open,
/// or that other programs have all but filled, is passed over for the next.
///
/// ```
/// let device = stillvox::Device::open("auto")?;
/// println!("running on {}", device.info().name());
/// # Ok::<(), stillvox::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Open>);

struct Open {
    backend: Box<dyn Backend>,
    info: DeviceInfo,
    /// Threads for the CPU, if this is an integrated GPU that `auto` chose.
    competing_cpu_threads: OnceLock<usize>,
    attachments: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Device {
    /// Opens the device with this name.
    ///
    /// # Errors
    ///
    /// If the name is unknown, or the device is missing. The message says why it is.
    pub fn open(name: &str) -> Result<Self> {
        Self::options().name(name).open()
    }

    /// Opens a browser's GPU. It exists on wasm32 alone, where [`open`](Self::open) finds only the
    /// CPU, and [`Denoiser::run_async`](crate::Denoiser::run_async) is the way to run on it.
    ///
    /// A browser with no GPU may offer a software adapter, as [`DeviceInfo::kind`] then says.
    ///
    /// # Errors
    ///
    /// If the browser has no WebGPU.
    #[cfg(any(target_family = "wasm", doc))]
    pub async fn open_webgpu() -> Result<Self> {
        let (backend, info) = crate::backend::wgpu::adapters::open_in_browser().await?;
        Ok(Self::new(Box::new(backend), info))
    }

    /// Gives more control over opening devices. With no name given, `STILLVOX_DEVICE` chooses.
    ///
    /// ```
    /// let device = stillvox::Device::options().name("cuda").fallback(true).threads(4).open()?;
    /// # Ok::<(), stillvox::Error>(())
    /// ```
    pub fn options() -> DeviceOptions {
        DeviceOptions::default()
    }

    /// Every device on this machine. A card is listed once for each API that reaches it.
    pub fn list() -> Vec<DeviceInfo> {
        let describe = |candidate: Candidate| match candidate.must_open_for_free_memory {
            true => candidate.open().map_or(candidate.info, |(_, info)| info),
            false => candidate.info,
        };
        choice::everything().into_iter().map(describe).collect()
    }

    /// As [`list`](Self::list), but it makes no CUDA context, so a card's free memory is a guess.
    #[cfg(feature = "cli")]
    pub(crate) fn list_unopened() -> Vec<DeviceInfo> {
        choice::everything().into_iter().map(|candidate| candidate.info).collect()
    }

    /// What this device is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    pub(crate) fn new(backend: Box<dyn Backend>, info: DeviceInfo) -> Self {
        Self(Arc::new(Open { backend, info, competing_cpu_threads: OnceLock::new(), attachments: Mutex::default() }))
    }

    /// Records that `auto` chose this device, which lets the CPU replace an integrated GPU.
    pub(crate) fn mark_automatic(&self, threads: usize) {
        if self.info().kind == DeviceKind::Integrated {
            self.0.competing_cpu_threads.get_or_init(|| threads);
        }
    }

    /// Opens the CPU, if it may take over this device's denoising.
    pub(crate) fn competing_cpu(&self) -> Option<Self> {
        open_best([cpu::find(*self.0.competing_cpu_threads.get()?)]).ok()
    }

    /// Whether the two are clones of one handle.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The one `T` that all clones of this handle share, for the layers above to keep state in.
    pub(crate) fn attachment<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let mut attachments = lock(&self.0.attachments);
        attachments.iter().find_map(|attached| attached.clone().downcast().ok()).unwrap_or_else(|| {
            let made = Arc::new(make());
            attachments.push(made.clone());
            made
        })
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().id()).finish()
    }
}

/// Which devices to open, and how. See [`Device::options`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    name: Option<String>,
    threads: Option<usize>,
    fallback: bool,
}

impl DeviceOptions {
    /// One of the names that [`Device`] lists, or several with commas between them. The default
    /// is `STILLVOX_DEVICE`, or else `auto`.
    pub fn name(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Threads for the CPU backend. The default is one for each core that the process may use.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Whether a missing device is only a warning. If none of those named is there, `auto` chooses.
    pub fn fallback(mut self, fallback: bool) -> Self {
        self.fallback = fallback;
        self
    }

    /// Opens one device: the first, if the name stands for several.
    ///
    /// # Errors
    ///
    /// If a name is unknown, or a device is missing and there is no fallback.
    pub fn open(&self) -> Result<Device> {
        Ok(self.open_up_to(1)?.swap_remove(0))
    }

    /// Opens every device named. One that is named twice is opened twice.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub fn open_all(&self) -> Result<Vec<Device>> {
        self.open_up_to(usize::MAX)
    }

    /// Never returns an empty list.
    fn open_up_to(&self, most: usize) -> Result<Vec<Device>> {
        let threads = self.threads.unwrap_or_else(crate::backend::default_threads);
        let limit = crate::backend::MAX_THREADS;
        ensure!(
            (1..=limit).contains(&threads),
            InvalidArgument,
            setting = threads,
            "the number of threads must be from 1 to {limit}, not {threads}"
        );
        let (wanted, threads) = (threads, crate::memory::threads_that_fit(threads));
        if threads < wanted {
            log::warn!("the limit on this process's address space leaves room for {threads} of {wanted} threads");
        }
        let names_given = match (&self.name, std::env::var("STILLVOX_DEVICE")) {
            (Some(names), _) => DeviceName::parse_list(names)?,
            (None, Ok(names)) if !names.trim().is_empty() => {
                DeviceName::parse_list(&names).map_err(|error| error.about("STILLVOX_DEVICE"))?
            }
            (None, _) => vec![DeviceName::Auto],
        };

        let mut devices = Vec::new();
        for name in names_given {
            if devices.len() == most {
                break;
            }
            match open_named(name, threads, most - devices.len()) {
                Ok(opened) => devices.extend(opened),
                Err(error) if self.fallback && error.kind() == ErrorKind::DeviceUnavailable => {
                    log::warn!("{}", error.without_hints())
                }
                Err(error) => return Err(error),
            }
        }
        if devices.is_empty() {
            devices = open_named(DeviceName::Auto, threads, 1)?;
            log::warn!("falling back to {}", devices[0].info());
        }
        Ok(devices)
    }
}

/// Opens at least one device for `name`, and no more than `most`.
fn open_named(name: DeviceName, threads: usize, most: usize) -> Result<Vec<Device>> {
    let devices = match name {
        DeviceName::Cpu => vec![open_best([cpu::find(threads)])?],
        DeviceName::Auto | DeviceName::All => {
            // Each entry gives one device. A card that fails through one API may open through the next.
            let choices: Vec<Candidates> = match name {
                DeviceName::All => {
                    choice::real_cards().into_iter().map(|card| Box::new(card.into_iter()) as _).collect()
                }
                _ => vec![choice::gpus(None)],
            };
            let usable = |candidates: Candidates| {
                let mut candidates = candidates.peekable();
                candidates.peek()?;
                let device = open_best(candidates).and_then(|device| {
                    ensure!(
                        device.info().free_memory_bytes() >= USABLE_BYTES,
                        DeviceUnavailable,
                        "{} is full",
                        device.info()
                    );
                    Ok(device)
                });
                device.inspect_err(|error| log::warn!("{}", error.without_hints())).ok()
            };
            let gpus: Vec<Device> = choices.into_iter().filter_map(usable).take(most).collect();
            if gpus.is_empty() {
                log::info!("found no usable GPU");
                return open_named(DeviceName::Cpu, threads, 1);
            }
            if name == DeviceName::Auto {
                gpus[0].mark_automatic(threads);
            }
            gpus
        }
        DeviceName::Named { family, number } => {
            let candidates = choice::pick(family, number).map_err(|error| {
                let name = number.map_or(family.into(), |number| format!("{family}:{number}"));
                if IN_BROWSER {
                    return err!(DeviceUnavailable, "a browser's GPU has no name; open it with `Device::open_webgpu`");
                }
                let cause = error.without_hints();
                err!(
                    DeviceUnavailable,
                    setting = device,
                    "device `{name}` is not available: {cause}; `auto` takes the best that is"
                )
            })?;
            vec![open_best(candidates)?]
        }
    };
    devices.iter().for_each(|device| log::info!("using {}", device.info()));
    Ok(devices)
}

/// The first that opens and has room, or else the one with the most. Later ones are not touched.
fn open_best(candidates: impl IntoIterator<Item = Candidate>) -> Result<Device> {
    let (mut roomiest, mut first_error) = (None::<Device>, None);
    let free = |device: &Device| device.info().free_memory_bytes();
    for candidate in candidates {
        match candidate.open().map(|(backend, info)| Device::new(backend, info)) {
            Ok(device) if free(&device) >= ROOMY_BYTES => return Ok(device),
            Ok(device) => roomiest = roomiest.filter(|best| free(best) >= free(&device)).or(Some(device)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    roomiest.ok_or_else(|| first_error.unwrap_or_else(|| err!(DeviceUnavailable, "there is no such device")))
}
