//! A device between being found and being opened.

use super::{info::DeviceInfo, interface::Backend};
use crate::error::Result;

type Opener = dyn Fn(&mut DeviceInfo) -> Result<Box<dyn Backend>>;

/// A device that has been found and not yet touched.
pub(crate) struct Candidate {
    pub info: DeviceInfo,
    /// Whether only the open device can tell how much of its memory is free.
    pub must_open_for_free_memory: bool,
    opener: Box<Opener>,
}

impl Candidate {
    /// `opener` may add to the description what only an open device can tell.
    pub fn new(info: DeviceInfo, opener: impl Fn(&mut DeviceInfo) -> Result<Box<dyn Backend>> + 'static) -> Self {
        Self { info, must_open_for_free_memory: false, opener: Box::new(opener) }
    }

    pub fn open(&self) -> Result<(Box<dyn Backend>, DeviceInfo)> {
        let mut info = self.info.clone();
        let backend = (self.opener)(&mut info)
            .map_err(|error| error.about(format_args!("cannot open {} ({})", info.id, info.name)))?;
        Ok((backend, info))
    }
}
