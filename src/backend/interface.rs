//! The trait that every backend implements.

use std::{any::Any, sync::Arc};

use super::{
    byte_writer::ByteWriter,
    command::{Checked, Command, Direction},
    handle::{Buffer, Fence, Staging},
    limits::Limits,
    waiting::Waiting,
};
use crate::{error::Result, memory::Block};

pub(crate) trait Backend: Any + Send + Sync {
    fn limits(&self) -> Limits;

    /// Device memory with unspecified contents. Running out is an ordinary error.
    fn allocate(&self, bytes: u64) -> Result<Buffer>;

    /// Host memory that the device can copy from or to: pinned, where that means anything.
    fn allocate_staging(&self, bytes: u64, direction: Direction) -> Result<Staging>;

    /// Lets `fill` write to an upload buffer. Wait for its last upload first: otherwise this may
    /// block or fail, or the upload may send the new bytes.
    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(ByteWriter<'_>) -> Result<()>) -> Result<()>;

    /// Lets `drain` read a download buffer. Wait for its last download first, as for `write`.
    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

    /// Queues the commands and returns at once. Their buffers stay alive until they are done.
    fn submit(&self, commands: Checked) -> Result<Fence>;

    /// As [`submit`](Self::submit), for a caller that has nothing else to do. The work may be done before this returns.
    fn submit_alone(&self, commands: Checked) -> Result<Fence> {
        self.submit(commands)
    }

    /// Resolves when the submission is done. If that or any earlier one failed, so does this.
    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a>;

    /// A staging buffer as one that a kernel can work on. A backend whose limits ask for no
    /// [mailboxes](Limits::mailboxes) must offer this.
    fn bind_staging(&self, _staging: &Staging) -> Option<Buffer> {
        None
    }

    /// A buffer's own bytes, if they are ordinary host memory. While they are held, a command that
    /// writes to the buffer fails.
    fn host_memory(&self, _buffer: &Buffer) -> Option<Arc<Block>> {
        None
    }

    /// Whether two buffers are the same memory. Their handles may differ if the application supplied them.
    fn is_same_memory(&self, one: &Buffer, other: &Buffer) -> bool {
        one.handle.is(&other.handle)
    }

    /// Takes back a buffer that was lent to the application. Work that it has already queued on the
    /// buffer is done before any later command.
    fn reclaim(&self, _buffer: &Buffer) {}
}

impl dyn Backend + '_ {
    /// Checks the commands, and [submits](Backend::submit) them.
    pub fn enqueue(&self, commands: Vec<Command>) -> Result<Fence> {
        self.submit(Checked::new(commands)?)
    }

    /// The same for [`submit_alone`](Backend::submit_alone).
    pub fn enqueue_alone(&self, commands: Vec<Command>) -> Result<Fence> {
        self.submit_alone(Checked::new(commands)?)
    }
}
