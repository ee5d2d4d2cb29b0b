//! Whether a blocked kernel gives the plain kernel's bits, in the pipelines that a job will use.
//!
//! Each process checks for itself that a kernel agrees. Only a failure to agree, or to compile, is kept in the cache.

use std::{collections::HashMap, sync::Mutex};

use super::{
    cache::Cache,
    kernels::{does_not_compile, identity},
    trial::{Trial, TrialProblem},
};
use crate::{
    Device,
    error::{Result, advise, lock},
    kernel::{Flags, GpuKernel},
};

/// Slices of up to this many voxels may get smaller workgroups, which are pipelines of their own.
const NARROW_VOXELS: usize = 128;
/// The only answer that is written to the cache.
const NO: [&str; 1] = ["no"];

/// What has been found out about a device, for as long as it is open.
#[derive(Default)]
struct Agreements(Mutex<HashMap<(GpuKernel, TrialProblem), bool>>);

pub(super) struct Agreement<'a> {
    device: &'a Device,
    cache: &'a Cache,
    gpu_kernel: GpuKernel,
    check: TrialProblem,
}

/// The job at a small size: several tiles and marches, with an opening launch and two or more usual
/// ones. It takes under 2 MiB, outside the budgets, so that the result does not depend on them.
pub(super) fn check_for(job: &TrialProblem) -> TrialProblem {
    let size = match job.size {
        [_, rows, columns] if rows.saturating_mul(columns) <= NARROW_VOXELS => [40, rows, columns],
        [_, 1, _] => [40, 1, 300],
        _ => [18, 50, 36],
    };
    TrialProblem { size, iterations: 10, ..*job }
}

impl<'a> Agreement<'a> {
    pub fn new(device: &'a Device, cache: &'a Cache, gpu_kernel: GpuKernel, job: &TrialProblem) -> Self {
        Self { device, cache, gpu_kernel, check: check_for(job) }
    }

    fn question(&self) -> String {
        let TrialProblem { size, method, options, .. } = self.check;
        let (device, gpu_kernel) = (identity(self.device), self.gpu_kernel);
        let show = |&(name, flag): &(&str, Flags)| format!(", {} {}", name.to_lowercase(), options.has(flag));
        let options: String = Flags::OPTIONS.iter().map(show).collect();
        format!("{device}\nwhether {gpu_kernel} agrees with plain: {size:?}, {method}{options}")
    }

    /// The answer, if it takes no trial.
    pub fn known(&self) -> Option<bool> {
        let seen = lock(&self.device.attachment(Agreements::default).0).get(&(self.gpu_kernel, self.check)).copied();
        seen.or_else(|| self.cache.recall(&self.question(), &NO).map(|_| false))
    }

    /// `None` if the trials failed for a reason that may pass, so that a later job tries again.
    pub async fn find_out(&self) -> Option<bool> {
        if let Some(agrees) = self.known() {
            return Some(agrees);
        }
        let (gpu_kernel, id) = (self.gpu_kernel, self.device.info().id());
        let compared = self.compare().await;
        let fault =
            compared.inspect_err(|error| log::debug!("cannot compare the {gpu_kernel} kernel: {error}")).ok()?;
        if let Some(fault) = &fault {
            advise!(Info, [kernel], "on {id} the {gpu_kernel} kernel is not used: {fault}");
            self.cache.settle(&self.question(), &NO, 0);
        }
        lock(&self.device.attachment(Agreements::default).0).insert((gpu_kernel, self.check), fault.is_none());
        Some(fault.is_none())
    }

    /// What is wrong with the kernel, if anything.
    async fn compare(&self) -> Result<Option<String>> {
        let outcome = async |gpu_kernel| Trial::load(self.device, gpu_kernel, &self.check).await?.outcome().await;
        let plain = outcome(GpuKernel::Plain).await?;
        match outcome(self.gpu_kernel).await {
            Ok(own) => Ok((own != plain).then(|| "it did not give the plain one's bits".into())),
            Err(error) if does_not_compile(&error) => Ok(Some(error.without_hints())),
            Err(error) => Err(error),
        }
    }
}
