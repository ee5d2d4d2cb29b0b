//! The CPU as a device: one thread takes submissions in order, and a pool runs their kernels.
//!
//! Being a real queue, it lets the caller read, convert and write while kernels run, as on a GPU.

mod coupled;
mod load_emit;
mod packed;
mod processor;
mod ring_row;
mod rows;
mod strips;
mod sweep;
mod table_sweep;
mod tgv;
mod tgv_rows;
mod tiling;
mod tv;
mod unpack;
mod wavefront;
mod xyz;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
    thread,
};

use super::{
    Backend, Buffer, ByteWriter, Candidate, Command, DeviceInfo, DeviceKind, Direction, Fence, IN_BROWSER, Limits,
    QueueDepth, Span, Staging, Transfer, Waiting, command::Checked, handle::Handle, limits::Costs,
};
use crate::{
    error::{Result, ensure, err, lock},
    kernel::Kernel,
    memory::Block,
};

/// What both kinds of buffer are here.
type Memory = Mutex<Arc<Block>>;

/// Set when a submission is over: to the failure, if there has been one.
type Outcome = OnceLock<Option<String>>;

type Submission = (Vec<Command>, Arc<Outcome>);

pub(crate) struct Cpu {
    threads: usize,
    /// A browser has no threads, and runs each submission at once.
    queue: Option<Queue>,
}

struct Queue {
    sender: mpsc::Sender<Submission>,
    server: thread::JoinHandle<()>,
    runner: Arc<Runner>,
}

/// Runs one submission at a time, on whichever thread asks.
struct Runner {
    pool: rayon::ThreadPool,
    /// It is locked while a submission runs. After a failure, none does.
    failure: Mutex<Option<String>>,
    /// The submissions that were sent to the queue's thread and are not over.
    queued: AtomicUsize,
}

impl Runner {
    /// Returns the failure, if there has been one.
    fn run(&self, commands: Vec<Command>) -> Option<String> {
        let mut failure = lock(&self.failure);
        if failure.is_none() {
            let run = || commands.iter().try_for_each(|command| execute(command, Some(&self.pool)));
            *failure = match catch_unwind(AssertUnwindSafe(run)) {
                Ok(result) => result.err().map(|error| error.without_hints()),
                Err(_) => Some("a kernel panicked, which is a bug in stillvox".into()),
            };
        }
        failure.clone()
    }
}

pub(crate) fn find(threads: usize) -> Candidate {
    let cpus = sysinfo::RefreshKind::nothing().with_cpu(sysinfo::CpuRefreshKind::nothing());
    let system = sysinfo::System::new_with_specifics(cpus).ok();
    let brand = system
        .as_ref()
        .and_then(|system| Some(system.cpus().first()?.brand().trim()))
        .filter(|brand| !brand.is_empty());
    let lanes = rows::lanes(fearless_simd::Level::new());
    let info = DeviceInfo {
        id: "cpu".into(),
        name: brand.unwrap_or("CPU").into(),
        backend: "cpu",
        kind: DeviceKind::Cpu,
        driver: format!("{}, {}-bit vectors", std::env::consts::ARCH, 32 * lanes),
        compiler: None,
        bus: None,
        memory: None,
        limits: vec![("threads", threads as u64), ("vector_lanes", lanes as u64)],
    };
    Candidate::new(info, move |_| Ok(Box::new(Cpu::new(threads)?)))
}

pub(crate) fn limits(threads: usize) -> Limits {
    Limits {
        max_buffer_bytes: isize::MAX as u64,
        max_array_bytes: isize::MAX as u64,
        shares_host_memory: true,
        own_kernel: Some("wavefront"),
        blocking: Default::default(),
        slices_per_phase: 0,
        mailboxes: 0,
        piece_bytes: u64::MAX,
        queue: QueueDepth { steps: 1, submissions: 4 },
        copy_threads: Limits::copy_threads_for(threads),
        row_align: rows::LINE,
        packs_short_rows: true,
        avoids_aliasing: true,
        slab_voxels: threads.max(2) << 20,
        slab_slices: 24,
        submission_work: (threads as u64) << 29,
        level_block: 16,
        costs: Costs { transfer: 4.0, level: 50.0, step: 2e5, shallow: 3.0 },
    }
}

impl Cpu {
    pub fn new(threads: usize) -> Result<Self> {
        if IN_BROWSER {
            return Ok(Self { threads: 1, queue: None });
        }
        let no_threads = |cause: &dyn std::fmt::Display| {
            err!(DeviceUnavailable, "cannot start a thread ({cause}); raise this user's limit on processes")
        };
        // The thread that serves the queue comes first, so that the pool cannot take the last that is allowed.
        let (runner_sender, runner_receiver) = mpsc::channel::<Arc<Runner>>();
        let (sender, submissions) = mpsc::channel::<Submission>();
        let serve = move || {
            let Ok(runner) = runner_receiver.recv() else { return };
            for (commands, outcome) in submissions {
                let failure = runner.run(commands);
                runner.queued.fetch_sub(1, Ordering::AcqRel);
                let _ = outcome.set(failure);
            }
        };
        let server =
            thread::Builder::new().name("stillvox-queue".into()).spawn(serve).map_err(|cause| no_threads(&cause))?;
        let pool = start_pool(threads).map_err(|cause| no_threads(&cause))?;
        let threads = pool.current_num_threads();
        let runner = Arc::new(Runner { pool, failure: Mutex::default(), queued: AtomicUsize::new(0) });
        runner_sender.send(runner.clone()).map_err(|cause| no_threads(&cause))?;
        Ok(Self { threads, queue: Some(Queue { sender, server, runner }) })
    }
}

/// Where the system refuses so many threads, it tries half as many, down to one.
fn start_pool(wanted: usize) -> Result<rayon::ThreadPool, rayon::ThreadPoolBuildError> {
    let mut threads = wanted;
    loop {
        let builder = rayon::ThreadPoolBuilder::new().thread_name(|index| format!("stillvox-cpu-{index}"));
        match builder.num_threads(threads).build() {
            Err(_) if threads > 1 => threads /= 2,
            Ok(pool) if threads < wanted => {
                log::warn!("the system refuses {wanted} threads, so the CPU works with {threads}");
                return Ok(pool);
            }
            outcome => return outcome,
        }
    }
}

impl Drop for Cpu {
    fn drop(&mut self) {
        if let Some(Queue { sender, server, .. }) = self.queue.take() {
            drop(sender);
            let _ = server.join();
        }
    }
}

fn writable(block: &mut Arc<Block>) -> Result<&mut [u8]> {
    Arc::get_mut(block)
        .map(|block| &mut block[..])
        .ok_or_else(|| err!(InvalidArgument, "a buffer was written while it was being viewed"))
}

fn copy(from: &Block, to: &mut Arc<Block>, span: Span) -> Result<()> {
    let bytes = span.bytes as usize;
    writable(to)?[span.to as usize..][..bytes].copy_from_slice(&from[span.from as usize..][..bytes]);
    Ok(())
}

fn execute(command: &Command, pool: Option<&rayon::ThreadPool>) -> Result<()> {
    match command {
        &Command::Transfer(Transfer { direction, ref staging, ref buffer, offset, bytes, moves }) => {
            let (mut staging, mut buffer) =
                (lock(staging.handle.get::<Memory>()?), lock(buffer.handle.get::<Memory>()?));
            match direction {
                _ if moves && offset == 0 && staging.len() == buffer.len() => {
                    std::mem::swap(&mut *staging, &mut *buffer)
                }
                Direction::Upload => copy(&staging, &mut buffer, Span { from: 0, to: offset, bytes })?,
                Direction::Download => copy(&buffer, &mut staging, Span { from: offset, to: 0, bytes })?,
            }
        }
        Command::Copy { from, to, spans } => {
            let (from, mut to) = (lock(from.handle.get::<Memory>()?), lock(to.handle.get::<Memory>()?));
            spans.iter().try_for_each(|&span| copy(&from, &mut to, span))?;
        }
        Command::Run { kernel, buffers } => {
            let mut guards =
                buffers.iter().map(|buffer| buffer.handle.get::<Memory>().map(lock)).collect::<Result<Vec<_>>>()?;
            let mut buffers = guards.iter_mut().map(|guard| writable(guard)).collect::<Result<Vec<_>>>()?;
            match kernel {
                Kernel::Sweep(step) => sweep::run(step, buffers, pool),
                Kernel::Unpack(jobs) => jobs.iter().for_each(|job| unpack::run(job, buffers[0])),
            }
        }
    }
    Ok(())
}

impl Backend for Cpu {
    fn limits(&self) -> Limits {
        limits(self.threads)
    }

    fn allocate(&self, bytes: u64) -> Result<Buffer> {
        Ok(Buffer { handle: Handle::new(Memory::new(Arc::new(Block::new(bytes)?))), bytes })
    }

    fn allocate_staging(&self, bytes: u64, _: Direction) -> Result<Staging> {
        Ok(Staging { handle: self.allocate(bytes)?.handle, bytes })
    }

    fn write(&self, staging: &Staging, fill: &mut dyn FnMut(ByteWriter<'_>) -> Result<()>) -> Result<()> {
        fill(ByteWriter::from(writable(&mut lock(staging.handle.get::<Memory>()?))?))
    }

    fn read(&self, staging: &Staging, drain: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        drain(&lock(staging.handle.get::<Memory>()?))
    }

    fn submit(&self, commands: Checked) -> Result<Fence> {
        let commands = commands.into_commands();
        let outcome = Arc::new(Outcome::new());
        if let Some(Queue { sender, runner, .. }) = &self.queue {
            runner.queued.fetch_add(1, Ordering::AcqRel);
            ensure!(
                sender.send((commands, outcome.clone())).is_ok(),
                DeviceLost,
                "the CPU backend's queue has stopped"
            );
        } else {
            commands.iter().try_for_each(|command| execute(command, None))?;
            outcome.get_or_init(|| None);
        }
        Ok(Fence { handle: Handle(outcome) })
    }

    /// Waking the queue's thread, and being woken by it, would take as long as a small image's iterations.
    fn submit_alone(&self, commands: Checked) -> Result<Fence> {
        match self.queue.as_ref().filter(|queue| queue.runner.queued.load(Ordering::Acquire) == 0) {
            Some(queue) => Ok(Fence { handle: Handle::new(Outcome::from(queue.runner.run(commands.into_commands()))) }),
            None => self.submit(commands),
        }
    }

    fn bind_staging(&self, staging: &Staging) -> Option<Buffer> {
        Some(Buffer { handle: staging.handle.clone(), bytes: staging.bytes })
    }

    fn host_memory(&self, buffer: &Buffer) -> Option<Arc<Block>> {
        Some(lock(buffer.handle.get::<Memory>().ok()?).clone())
    }

    fn wait<'a>(&'a self, fence: &'a Fence) -> Waiting<'a> {
        Box::pin(async move {
            match fence.handle.get::<Outcome>()?.wait() {
                None => Ok(()),
                Some(failure) => Err(err!(DeviceLost, "the CPU backend failed: {failure}")),
            }
        })
    }
}
