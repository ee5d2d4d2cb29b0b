//! A card that does nothing, and takes a set time over it, for measuring how well the pipeline
//! overlaps. Like a real one, it has an engine each for uploads, kernels and downloads.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{
    Backend, Buffer, ByteWriter, Command, DeviceKind, Direction, Fence, Limits, Staging, Waiting, command::Checked,
    handle::Handle,
};
use crate::{
    error::{Result, lock},
    memory::Block,
};

/// When the last command that uses a buffer, or an engine, will be over.
type Busy = Mutex<Instant>;

pub(crate) struct Simulated {
    slab_voxels: usize,
    /// For each upload, kernel and download.
    engines: [(Duration, Busy); 3],
}

impl Simulated {
    pub fn new(slab_voxels: usize, delays: [Duration; 3]) -> Self {
        Self { slab_voxels, engines: delays.map(|delay| (delay, Busy::new(Instant::now()))) }
    }
}

impl Backend for Simulated {
    fn limits(&self) -> Limits {
        Limits { slab_voxels: self.slab_voxels, ..Limits::gpu(DeviceKind::Discrete, u64::MAX).with_copy_engines() }
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        Ok(Buffer { handle: Handle::new(Busy::new(Instant::now())), bytes })
    }

    fn allocate_staging(&self, bytes: u64, _: Direction) -> Result<Staging> {
        Ok(Staging { handle: Handle::new(Mutex::new(Block::new(bytes)?)), bytes })
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(ByteWriter<'_>) -> Result<()>) -> Result<()> {
        fill(ByteWriter::from(&mut lock(staging.handle.get::<Mutex<Block>>()?)[..]))
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        drain(&lock(staging.handle.get::<Mutex<Block>>()?))
    }

    fn submit(&self, commands: Checked) -> Result<Fence> {
        let commands = commands.into_commands();
        let mut over = Instant::now();
        for command in commands {
            let (engine, buffers) = match command {
                Command::Transfer(transfer) if transfer.direction == Direction::Upload => (0, vec![transfer.buffer]),
                Command::Run { buffers, .. } => (1, buffers),
                Command::Copy { from, to, .. } => (1, vec![from, to]),
                Command::Transfer(transfer) => (2, vec![transfer.buffer]),
            };
            let (delay, engine) = &self.engines[engine];
            let used = buffers
                .iter()
                .map(|buffer| buffer.handle.get::<Busy>())
                .chain([Ok(engine)])
                .collect::<Result<Vec<_>>>()?;
            let end = used.iter().map(|busy| *lock(busy)).fold(Instant::now(), Instant::max) + *delay;
            used.iter().for_each(|busy| *lock(busy) = end);
            over = over.max(end);
        }
        Ok(Fence { handle: Handle::new(over) })
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move {
            std::thread::sleep(fence.handle.get::<Instant>()?.saturating_duration_since(Instant::now()));
            Ok(())
        })
    }
}
