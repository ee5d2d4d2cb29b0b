//! Learns how calls and submissions ended, by blocking on the device.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    task::{Context, Waker},
    time::Duration,
};

use super::{
    compile_errors::CompileErrors,
    failure::{Failure, error_from, lost, reporting},
    pipeline_key::PipelineKey,
    submission::Submission,
};
use crate::{backend::block_on, error::Result};

pub(super) struct Watch {
    device: wgpu::Device,
    pub failure: Failure,
    pub compile_errors: CompileErrors,
}

impl Watch {
    pub fn new(device: &wgpu::Device, failure: Failure) -> Self {
        Self { device: device.clone(), failure, compile_errors: CompileErrors::default() }
    }

    /// Runs `calls` and turns whatever wgpu reports meanwhile into an error.
    pub fn scoped<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        // Polling a device that the driver has just lost panics whatever the scopes.
        let (result, report) = reporting(&self.device, || catch_unwind(AssertUnwindSafe(calls)));
        pollster::block_on(report).map_or(Ok(()), |report| Err(error_from(report)))?;
        result.unwrap_or_else(|_| Err(lost("the driver stopped responding")))
    }

    /// Runs the `calls` that make a pipeline. Only a lack of memory is worth another try.
    pub fn compile<T>(&self, key: PipelineKey, calls: impl FnOnce() -> T) -> Result<T> {
        let (pipeline, report) = reporting(&self.device, || catch_unwind(AssertUnwindSafe(calls)));
        let report = pollster::block_on(report);
        self.failure.check()?;
        match report {
            Some(report @ wgpu::Error::OutOfMemory { .. }) => Err(error_from(report)),
            Some(report) => Err(self.compile_errors.add(key, report)),
            None => pipeline.map_err(|_| self.compile_errors.add(key, "the compiler panicked")),
        }
    }

    /// Waits for a submission that nobody else will.
    pub fn settle(&self, submission: Submission) -> Result<()> {
        block_on(self.wait(&submission))
    }

    pub async fn wait(&self, Submission { index, pending, .. }: &Submission) -> Result<()> {
        while pending.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.failure.check()?;
            // The timeout only gives the check above a chance to run.
            let wait =
                wgpu::PollType::Wait { submission_index: index.clone(), timeout: Some(Duration::from_millis(250)) };
            match self.scoped(|| Ok(self.device.poll(wait)))? {
                // Another thread's poll may have taken our callbacks, and not yet run them.
                Ok(_) | Err(wgpu::PollError::Timeout) => std::thread::yield_now(),
                Err(error) => return Err(lost(error)),
            }
        }
        self.failure.check()
    }
}
