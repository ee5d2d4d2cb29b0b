//! What the handle of a wgpu buffer holds.

use std::sync::Mutex;

use crate::{
    backend::{IN_BROWSER, handle::Handle},
    error::Result,
};

/// A buffer, and the bind groups that start with it. A bind group keeps all its buffers alive, so it is stored here,
/// and dropped with this buffer.
pub(super) struct Held {
    pub buffer: wgpu::Buffer,
    pub groups: Mutex<Vec<(Vec<wgpu::Buffer>, wgpu::BindGroup)>>,
    /// Whether it is ours, and not an application's.
    owned: bool,
}

impl Drop for Held {
    /// A browser would leave the memory to its garbage collector, past any budget.
    fn drop(&mut self) {
        if IN_BROWSER && self.owned {
            self.buffer.destroy();
        }
    }
}

pub(super) fn hold(buffer: wgpu::Buffer, owned: bool) -> Handle {
    Handle::new(Held { buffer, groups: Mutex::default(), owned })
}

pub(super) fn raw(handle: &Handle) -> Result<&wgpu::Buffer> {
    handle.get::<Held>().map(|held| &held.buffer)
}
