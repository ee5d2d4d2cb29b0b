//! Times a device's kernels, each at most once, and finds the fastest that can be trusted.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use super::{
    agreement::Agreement,
    cache::Cache,
    kernels::{does_not_compile, identity, kernel_name, kernels, suits},
    trial::{Trial, TrialProblem},
};
use crate::{Device, DeviceKind, error::lock, kernel::GpuKernel};

/// A multiple of every shape's phases, so that none of them has idle ones.
pub(super) const ITERATIONS: usize = 12;
const TIME_FOR_EACH: Duration = Duration::from_millis(50);

/// What has been timed on a device, for as long as it is open. Its lock is held throughout a choice,
/// so that threads do not time each other.
#[derive(Default)]
struct Timings {
    /// Voxel-iterations a second. A kernel that does not compile has zero.
    rates: HashMap<(GpuKernel, TrialProblem), f64>,
    /// By the question that the cache is asked.
    winners: HashMap<String, GpuKernel>,
}

pub(super) struct Tuner<'a> {
    pub device: &'a Device,
    pub cache: Cache,
    /// What a timing may take. With `None` no trial is run.
    pub room_bytes: Option<u64>,
    /// Of the volume that is timed. An image has as many voxels.
    pub size: [usize; 3],
}

/// The index of the highest rate, unless none is above zero.
fn best(rates: &[Option<f64>]) -> Option<usize> {
    let timed = rates.iter().enumerate().filter_map(|(index, rate)| Some((index, rate.filter(|&rate| rate > 0.0)?)));
    timed.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
}

impl<'a> Tuner<'a> {
    pub fn new(device: &'a Device, room_bytes: Option<u64>) -> Self {
        // Large enough to fill such a device and overflow its caches.
        let size = match device.info().kind() {
            DeviceKind::Discrete => [64, 440, 440],
            DeviceKind::Integrated | DeviceKind::Cpu => [32, 240, 240],
            DeviceKind::Software => [24, 78, 78],
        };
        Self { device, cache: Cache::of_user(), room_bytes, size }
    }

    /// The fastest kernel that gives the plain one's bits, if it suits the job, and else the plain one.
    pub fn choose(&self, job: &TrialProblem) -> GpuKernel {
        let has_y = job.size[1] > 1;
        if !kernels(self.device, has_y).into_iter().any(|gpu_kernel| suits(gpu_kernel, job)) {
            return GpuKernel::Plain;
        }
        let timings = self.device.attachment(Mutex::<Timings>::default);
        let (timings, mut faulty) = (&mut *lock(&timings), Vec::new());
        while let Some(gpu_kernel) = self.fastest(timings, has_y, &faulty).filter(|&gpu_kernel| suits(gpu_kernel, job))
        {
            let agreement = Agreement::new(self.device, &self.cache, gpu_kernel, job);
            let agrees = match self.room_bytes {
                Some(_) => pollster::block_on(agreement.find_out()),
                None => agreement.known().or(Some(true)),
            };
            match agrees {
                Some(true) => return gpu_kernel,
                Some(false) => faulty.push(gpu_kernel),
                None => break,
            }
        }
        GpuKernel::Plain
    }

    /// Each kernel's voxel-iterations a second, or `None` for one that cannot be timed just now.
    /// Nothing is timed unless the room is enough for all of them.
    fn rates(&self, timings: &mut Timings, gpu_kernels: &[GpuKernel], has_y: bool) -> Vec<Option<f64>> {
        let [slices, rows, columns] = self.size;
        let size = if has_y { self.size } else { [slices * rows / 8, 1, 8 * columns] };
        let problem = TrialProblem { size, iterations: ITERATIONS, ..TrialProblem::default() };
        let fits = |room| gpu_kernels.iter().all(|&gpu_kernel| problem.bytes(self.device, gpu_kernel) <= room);
        let may_time = self.room_bytes.is_some_and(fits);
        let rate = |&gpu_kernel: &GpuKernel| {
            if may_time && !timings.rates.contains_key(&(gpu_kernel, problem)) {
                timings.rates.insert((gpu_kernel, problem), self.time(gpu_kernel, &problem)?);
            }
            timings.rates.get(&(gpu_kernel, problem)).copied()
        };
        gpu_kernels.iter().map(rate).collect()
    }

    fn time(&self, gpu_kernel: GpuKernel, problem: &TrialProblem) -> Option<f64> {
        let (id, name) = (self.device.info().id(), kernel_name(self.device, gpu_kernel));
        match Trial::new(self.device, gpu_kernel, problem).and_then(|trial| trial.rate(TIME_FOR_EACH)) {
            Ok(rate) => {
                log::debug!("{id}, {name} kernel: {rate:.3e} voxel-iterations a second");
                Some(rate)
            }
            Err(error) if does_not_compile(&error) => {
                log::info!("on {id} the {name} kernel is not used: {}", error.without_hints());
                Some(0.0)
            }
            Err(error) => {
                log::debug!("cannot time the {name} kernel of {id}: {error}");
                None
            }
        }
    }

    /// The fastest kernel but for the `faulty` ones. While one of them cannot be timed, the best of
    /// the others is returned and nothing is settled.
    fn fastest(&self, timings: &mut Timings, has_y: bool, faulty: &[GpuKernel]) -> Option<GpuKernel> {
        let mut gpu_kernels = kernels(self.device, has_y);
        gpu_kernels.retain(|gpu_kernel| !faulty.contains(gpu_kernel));
        if let [only] = gpu_kernels[..] {
            return Some(only);
        }
        let names: Vec<_> = gpu_kernels.iter().map(|gpu_kernel| gpu_kernel.name()).collect();
        let data = if has_y { "volumes" } else { "images" };
        let mut question = format!("{}\nthe fastest kernel for {data}", identity(self.device));
        if !faulty.is_empty() {
            question += &format!(", among {}", names.join(" and "));
        }
        if let Some(&winner) = timings.winners.get(&question) {
            return Some(winner);
        }
        let index = match self.cache.recall(&question, &names) {
            Some(index) => index,
            None => {
                let rates = self.rates(timings, &gpu_kernels, has_y);
                let own = best(&rates)?;
                if rates.contains(&None) {
                    return Some(gpu_kernels[own]);
                }
                self.cache.settle(&question, &names, own)
            }
        };
        timings.winners.insert(question, gpu_kernels[index]);
        Some(gpu_kernels[index])
    }

    pub fn loses_to(&self, cpu: &Device) -> bool {
        const ANSWERS: [&str; 2] = ["gpu", "cpu"];
        let question = format!("{}\n{}\nthe faster device", identity(self.device), identity(cpu));
        let highest_rate = |device: &Device| {
            let (tuner, timings) =
                (Tuner { device, cache: Cache(None), ..*self }, device.attachment(Mutex::<Timings>::default));
            let rates = tuner.rates(&mut lock(&timings), &kernels(device, true), true);
            rates.into_iter().try_fold(0.0, |highest, rate| Some(f64::max(highest, rate?)))
        };
        let winner = self.cache.recall(&question, &ANSWERS).or_else(|| {
            let own = best(&[Some(highest_rate(self.device)?), Some(highest_rate(cpu)?)])?;
            Some(self.cache.settle(&question, &ANSWERS, own))
        });
        winner.is_some_and(|index| ANSWERS[index] == "cpu")
    }
}
