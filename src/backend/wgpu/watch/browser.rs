//! Learns how calls and submissions ended, in a browser, which answers only from its event loop.
//!
//! A call returns before its errors are known, so they come out of the next wait, and are final.

use std::future::poll_fn;

use super::{Countdown, Failure, Submission, reporting};
use crate::error::Result;

pub(super) struct Watch {
    device: wgpu::Device,
    pub failure: Failure,
    /// What every wait must also wait for.
    unanswered: Countdown,
}

impl Watch {
    pub fn new(device: &wgpu::Device, failure: Failure) -> Self {
        Self { device: device.clone(), failure, unanswered: Countdown::default() }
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
        self.follow(async move { report.await.unwrap_or_else(|error| failure.set(error)) });
        result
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
        self.failure.check()
    }
}
