//! Runs one kernel on noise that stays on the device.

use std::time::{Duration, Instant};

use crate::{
    DType, Device, Method, Size,
    backend::{Buffer, Command, Direction, Fence, Limits, Span, Staging, Transfer, block_on},
    denoise::{
        plan::{Cut, DevicePlan, HeldBytes, Workload},
        steps::submissions,
    },
    error::{Result, ensure},
    kernel::{
        BusType, Carry, Constants, Fields, Flags, Gains, GpuKernel, INBOX, InOut, Kernel, OUTBOX, Pointwise, Step,
    },
};

/// The noise repeats after this many samples, a prime.
const PERIOD: usize = 65_521;

/// What a trial solves. An image has a size of `[rows, 1, columns]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TrialProblem {
    pub size: [usize; 3],
    pub iterations: usize,
    /// Any method that extrapolates runs the same kernels as the default.
    pub method: Method,
    pub options: Flags,
}

pub(crate) struct Trial<'a> {
    device: &'a Device,
    limits: Limits,
    step: Step,
    buffers: Vec<Buffer>,
}

impl TrialProblem {
    fn fields(&self) -> Fields {
        Fields::tv(self.size[1] > 1, self.method.extrapolates())
    }

    fn device_plan(&self, limits: &Limits) -> DevicePlan {
        let Self { size, iterations, .. } = *self;
        let workload = Workload {
            size,
            images: 1,
            iterations,
            fields: self.fields(),
            options: self.options,
            dtypes: InOut::both(DType::F32),
            bus_types: InOut::both(BusType::F32),
            carry: Carry::Nothing,
            held: HeldBytes::default(),
            has_scratch: false,
        };
        DevicePlan::new(&workload, &Cut { size, iterations, passes: 1, tiles: [1; 3] }, limits, size[0])
    }

    /// The whole problem as one step.
    pub fn step(&self, limits: &Limits) -> Step {
        let Self { size, iterations, method, options } = *self;
        let pointwise = Pointwise { flags: options, ..Pointwise::FOR_TRIALS };
        let constants = Constants {
            fields: self.fields(),
            pointwise,
            bus_types: InOut::both(BusType::F32),
            scales: InOut::both(1.0),
        };
        Step {
            layout: self.device_plan(limits).layout,
            constants,
            size,
            core: size.map(|side| 0..side),
            front: 0..size[0] + iterations + 1,
            levels: 0..iterations + 2,
            schedule: method
                .schedule(iterations, pointwise.weight.into(), &pointwise.inverse_spacing.map(f64::from))
                .into(),
            iterations: 0..iterations,
            restores: Carry::Nothing,
            gains: Gains::NONE,
            saves: Carry::Nothing,
        }
    }

    /// What a trial takes on the device.
    pub fn bytes(&self, device: &Device, gpu_kernel: GpuKernel) -> u64 {
        let limits = Limits { mailboxes: 1, ..device.backend().limits().with(gpu_kernel, self.size[1] > 1) };
        self.device_plan(&limits).device_bytes() + 4 * PERIOD as u64
    }
}

impl<'a> Trial<'a> {
    /// Allocates [`TrialProblem::bytes`], which no budget sees, and loads the noise.
    pub fn new(device: &'a Device, gpu_kernel: GpuKernel, problem: &TrialProblem) -> Result<Self> {
        block_on(Self::load(device, gpu_kernel, problem))
    }

    /// As [`new`](Self::new), without blocking.
    pub async fn load(device: &'a Device, gpu_kernel: GpuKernel, problem: &TrialProblem) -> Result<Self> {
        let &TrialProblem { size, options, .. } = problem;
        let (backend, has_y) = (device.backend(), size[1] > 1);
        let limits = backend.limits().with(gpu_kernel, has_y);
        let device_plan = problem.device_plan(&limits);
        let (largest, most) = (device_plan.largest_buffer_bytes(), limits.max_buffer_bytes);
        ensure!(largest <= most, OutOfMemory, "a buffer of this device holds at most {}", Size::from(most));
        let sizes =
            device_plan.field_bytes().into_iter().chain([device_plan.inbox_bytes(), device_plan.outbox_bytes()]);
        let buffers = sizes.map(|bytes| backend.allocate(bytes)).collect::<Result<Vec<_>>>()?;

        let sample = |index: usize| match (index as u32).wrapping_mul(0x9e37_79b9).wrapping_pow(3) >> 20 {
            level if options.has(Flags::MASKED) && level < 200 => Pointwise::OUTSIDE,
            level => level as f32 / 410.0,
        };
        let (noise, period) = ((0..PERIOD).map(sample).collect::<Vec<_>>(), 4 * PERIOD as u64);
        let (seed, total) = (backend.allocate(period)?, device_plan.inbox_bytes());
        let staging = backend.allocate_staging(period, Direction::Upload)?;
        // In a browser, a new upload buffer is mapped only by the time of the next fence.
        backend.wait(&backend.enqueue(Vec::new())?).await?;
        backend.write(&staging, &mut |mut writer| {
            writer.put(0, bytemuck::cast_slice(&noise));
            Ok(())
        })?;
        let upload = transfer(Direction::Upload, &staging, &seed, period);
        let spans = (0..total).step_by(4 * PERIOD).map(|to| Span { from: 0, to, bytes: period.min(total - to) });
        backend
            .enqueue(vec![upload, Command::Copy { from: seed, to: buffers[INBOX].clone(), spans: spans.collect() }])?;

        let trial = Self { device, limits, step: problem.step(&limits), buffers };
        trial.run(0..1).await.map(|()| trial)
    }

    async fn run(&self, wanted: std::ops::Range<usize>) -> Result<()> {
        let (backend, mut last) = (self.device.backend(), None::<Fence>);
        for (levels, _) in submissions(&self.step, &self.limits) {
            let levels = levels.start.max(wanted.start)..levels.end.min(wanted.end);
            if !levels.is_empty() {
                let kernel = Kernel::Sweep(Step { levels, ..self.step.clone() });
                last = Some(backend.enqueue(vec![Command::Run { kernel, buffers: self.buffers.clone() }])?);
            }
        }
        match last {
            Some(fence) => backend.wait(&fence).await,
            None => Ok(()),
        }
    }

    /// Voxel-iterations a second: the best of as many runs as fill `duration`, and at least two,
    /// since the first may have to compile.
    pub fn rate(&self, duration: Duration) -> Result<f64> {
        let (started, mut best, mut runs) = (Instant::now(), Duration::MAX, 0);
        while runs < 2 || started.elapsed() < duration {
            let start = Instant::now();
            block_on(self.run(1..self.step.emit_level()))?;
            (best, runs) = (best.min(start.elapsed()), runs + 1);
        }
        Ok(self.work() / best.as_secs_f64())
    }

    fn work(&self) -> f64 {
        self.step.size.iter().product::<usize>() as f64 * self.step.iterations.len() as f64
    }

    /// Bytes to and from a GPU's memory for each voxel-iteration, by a model in which caches serve
    /// a voxel's neighbours but not a tile's halo. The CPU has no such figure.
    #[cfg(any(test, feature = "cli"))]
    pub fn modelled_bytes(&self) -> Option<f64> {
        let launches = self.step.launches(u16::MAX.into());
        let bytes = launches.iter().map(|launch| launch.modelled_bytes as f64).sum::<f64>();
        self.limits.own_kernel.is_none().then(|| bytes / self.work())
    }

    /// The result, and the partial sums of its certificate.
    pub async fn outcome(self) -> Result<Vec<u8>> {
        self.run(1..self.step.emit_level() + 1).await?;
        let (backend, bytes) = (self.device.backend(), 4 * self.step.outbox().end);
        let staging = backend.allocate_staging(bytes as u64, Direction::Download)?;
        let download = transfer(Direction::Download, &staging, &self.buffers[OUTBOX], bytes as u64);
        backend.wait(&backend.enqueue(vec![download])?).await?;
        let mut outcome = Vec::new();
        backend.read(&staging, &mut |staged| {
            outcome.extend_from_slice(&staged[..bytes]);
            Ok(())
        })?;
        Ok(outcome)
    }
}

fn transfer(direction: Direction, staging: &Staging, buffer: &Buffer, bytes: u64) -> Command {
    let (staging, buffer) = (staging.clone(), buffer.clone());
    Command::Transfer(Transfer { direction, staging, buffer, offset: 0, bytes, moves: false })
}
