//! Learns how calls and submissions ended, in a browser, which answers only from its event loop.
//!
//! A call returns before its errors are known, so they come out of the next wait, and are final.
//! The exception is a pipeline that does not compile. The browser drops the submissions that use it,
//! so every submission made before that was known fails, but the device is good for later ones.

use std::future::poll_fn;

use super::{
    compile_errors::CompileErrors,
    countdown::Countdown,
    failure::{Failure, error_from, reporting},
    pipeline_key::PipelineKey,
    submission::Submission,
};
use crate::error::Result;

pub(super) struct Watch {
    device: wgpu::Device,
    pub failure: Failure,
    pub compile_errors: CompileErrors,
    /// Pipelines of which the browser has yet to say whether they compile.
    compiling: Countdown,
    /// What every wait must also wait for.
    unanswered: Countdown,
}

impl Watch {
    pub fn new(device: &wgpu::Device, failure: Failure) -> Self {
        Self {
            device: device.clone(),
            failure,
            compile_errors: CompileErrors::default(),
            compiling: Countdown::default(),
            unanswered: Countdown::default(),
        }
    }

    fn follow(&self, answer: impl Future<Output = ()> + 'static) {
        let done = self.unanswered.expect();
        wasm_bindgen_futures::spawn_local(async move {
            answer.await;
            done();
        });
    }

    pub fn scoped<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let ((result, report), failure) = (reporting(&self.device, calls), self.failure.clone());
        let (compiling, compile_errors) = (self.compiling.clone(), self.compile_errors.clone());
        let known = compile_errors.count();
        self.follow(async move {
            let Some(report) = report.await else { return };
            poll_fn(|context| compiling.poll(context)).await;
            // Using a pipeline that did not compile is a validation error of its own.
            if !matches!(report, wgpu::Error::Validation { .. }) || compile_errors.count() == known {
                failure.set(error_from(report));
            }
        });
        result
    }

    /// Runs the `calls` that make a pipeline, which is taken to be good until the browser answers.
    pub fn compile<T>(&self, key: PipelineKey, calls: impl FnOnce() -> T) -> Result<T> {
        let (pipeline, report) = reporting(&self.device, calls);
        let (failure, compile_errors, done) =
            (self.failure.clone(), self.compile_errors.clone(), self.compiling.expect());
        self.follow(async move {
            match report.await {
                Some(report @ wgpu::Error::OutOfMemory { .. }) => failure.set(error_from(report)),
                Some(report) => drop(compile_errors.add(key, report)),
                None => {}
            }
            done();
        });
        Ok(pipeline)
    }

    /// Leaves a submission to the next wait.
    pub fn settle(&self, submission: Submission) -> Result<()> {
        self.follow(poll_fn(move |context| submission.pending.poll(context)));
        Ok(())
    }

    pub async fn wait(&self, submission: &Submission) -> Result<()> {
        for countdown in [&submission.pending, &self.unanswered] {
            poll_fn(|context| countdown.poll(context)).await;
        }
        self.failure.check()?;
        self.compile_errors.check_since(submission.known_compile_errors)
    }
}
