//! Device and pinned memory. Each allocation remembers its last use, which orders the streams
//! among themselves and keeps it from being freed too early.

use std::{
    ffi::c_void,
    ptr, slice,
    sync::{Arc, Mutex},
};

use cudarc::driver::sys;

use super::driver::{Context, Event, Shared, Stream, call};
use crate::error::{Result, lock};

#[derive(Default)]
pub(super) struct Usage {
    /// Whatever must be over before the memory is used again.
    last: Vec<Arc<Event>>,
    /// The application's streams that it is lent to.
    guests: Vec<Stream>,
}

impl Usage {
    /// Orders later work on `stream` after all earlier uses. The context must be current.
    pub fn precede(&mut self, context: &Arc<Context>, stream: Stream) -> Result<()> {
        for guest in &self.guests {
            Event::record(context, *guest)?.precede(stream)?;
        }
        self.last.iter().try_for_each(|last| last.precede(stream))
    }

    /// `event` must come after all earlier uses.
    pub fn used_until(&mut self, event: &Arc<Event>) {
        self.last = vec![event.clone()];
    }

    /// The context must be current.
    pub fn lend(&mut self, guest: Stream) -> Result<()> {
        if !self.guests.contains(&guest) {
            self.guests.push(guest);
        }
        self.last.iter().try_for_each(|last| last.precede(guest))
    }

    /// Marks where each guest's work ends, and forgets its stream, which may now be destroyed.
    pub fn end_loans(&mut self, context: &Arc<Context>) {
        for guest in std::mem::take(&mut self.guests) {
            match context.enter(|| Event::record(context, guest)) {
                Ok(event) => self.last.push(event),
                // SAFETY: the caller of `lend` keeps the stream alive until this returns.
                Err(_) => drop(context.enter(|| unsafe { call!(cuStreamSynchronize(guest.0)) })),
            }
        }
    }

    /// Blocks until nothing uses the memory. If the device is lost, nothing does.
    fn wait(&mut self, context: &Arc<Context>) {
        self.end_loans(context);
        self.last.iter().for_each(|last| drop(last.wait()));
    }
}

pub(super) struct DeviceMemory {
    pub context: Arc<Context>,
    pub address: sys::CUdeviceptr,
    pub usage: Mutex<Usage>,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    Plain,
    /// Allocated in order with this stream.
    Pooled(Stream),
    /// The application's own, which it frees.
    Borrowed,
}

impl DeviceMemory {
    pub fn new(context: &Arc<Context>, bytes: usize, pool_stream: Option<Stream>) -> Result<Self> {
        let origin = pool_stream.map_or(Origin::Plain, Origin::Pooled);
        let mut memory = Self { context: context.clone(), address: 0, usage: Mutex::default(), origin };
        context.enter(|| match pool_stream {
            // SAFETY: it writes one address, which `drop` frees.
            None => unsafe { call!(cuMemAlloc_v2(&mut memory.address, bytes)) },
            Some(stream) => {
                // SAFETY: as above. The memory exists only from this point of the stream on, which
                // the event makes every use wait for.
                unsafe { call!(cuMemAllocAsync(&mut memory.address, bytes, stream.0)) }?;
                lock(&memory.usage).used_until(&Event::record(context, stream)?);
                Ok(())
            }
        })?;
        Ok(memory)
    }

    /// Each use of it waits for what `owner` has queued by then.
    pub fn borrowed(context: &Arc<Context>, address: sys::CUdeviceptr, owner: Stream) -> Self {
        let usage = Mutex::new(Usage { last: Vec::new(), guests: vec![owner] });
        Self { context: context.clone(), address, usage, origin: Origin::Borrowed }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        let pooled = match self.origin {
            Origin::Plain => None,
            Origin::Pooled(stream) => Some(stream),
            Origin::Borrowed => return,
        };
        lock(&self.usage).wait(&self.context);
        let _ = self.context.enter(|| match pooled {
            _ if self.address == 0 => Ok(()),
            Some(stream) => {
                // SAFETY: it came from this stream's pool, and its last use was waited for above.
                unsafe { call!(cuMemFreeAsync(self.address, stream.0)) }?;
                // The pool hands memory back to the card only when a stream is waited for.
                // SAFETY: the stream lives as long as the context that this holds.
                unsafe { call!(cuStreamSynchronize(stream.0)) }
            }
            // SAFETY: it came from `cuMemAlloc`, and its last use was waited for above.
            None => unsafe { call!(cuMemFree_v2(self.address)) },
        });
    }
}

pub(super) struct PinnedMemory {
    context: Arc<Context>,
    pointer: Shared<*mut u8>,
    bytes: usize,
    /// The end of its last transfer. It is locked while the bytes are borrowed, and while a transfer is queued.
    last_transfer: Mutex<Option<Arc<Event>>>,
}

impl PinnedMemory {
    /// Not write-combined: that gains little on today's buses, and is ruinous to read.
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let mut memory =
            Self { context: context.clone(), pointer: Shared(ptr::null_mut()), bytes, last_transfer: Mutex::default() };
        // SAFETY: it writes one pointer, which `drop` frees.
        context.enter(|| unsafe { call!(cuMemHostAlloc((&raw mut memory.pointer.0).cast(), bytes, 0)) })?;
        // SAFETY: the allocation is `bytes` long. Zeroing it lets it be borrowed as a slice.
        unsafe { memory.pointer.0.write_bytes(0, bytes) };
        Ok(memory)
    }

    /// Lends out the bytes, once no transfer uses them.
    pub fn access(&self, action: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut last_transfer = lock(&self.last_transfer);
        last_transfer.iter().try_for_each(|event| event.wait())?;
        *last_transfer = None;
        // SAFETY: the memory is live and initialised, and its last transfer is over. The lock keeps out
        // other borrowers and new transfers.
        action(unsafe { slice::from_raw_parts_mut(self.pointer.0, self.bytes) })
    }

    /// Has `queue` put a transfer on `stream`, after any earlier one. It is given the address, and returns
    /// the end of the transfer. The context must be current.
    pub fn transfer(
        &self,
        stream: Stream,
        queue: impl FnOnce(*mut c_void) -> Result<Arc<Event>>,
    ) -> Result<Arc<Event>> {
        let mut last_transfer = lock(&self.last_transfer);
        last_transfer.iter().try_for_each(|event| event.precede(stream))?;
        // After a failure, the transfer may be under way with no event to say so.
        let event = queue(self.pointer.0.cast()).inspect_err(|_| self.context.drain())?;
        Ok(last_transfer.insert(event).clone())
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        lock(&self.last_transfer).iter().for_each(|event| drop(event.wait()));
        if !self.pointer.0.is_null() {
            // SAFETY: it came from `cuMemHostAlloc`, its last transfer was waited for above, and nothing borrows it.
            let _ = self.context.enter(|| unsafe { call!(cuMemFreeHost(self.pointer.0.cast())) });
        }
    }
}
