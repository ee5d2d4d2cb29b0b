//! Waiting for a device, natively and in a browser.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use crate::error::{Result, err};

/// Whether this is a build with no threads and no files, in which nothing may block.
pub(crate) const IN_BROWSER: bool = cfg!(target_family = "wasm");

pub(crate) type Waiting<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

/// Blocks until `work` is done. A browser cannot, so there only what needs no waiting succeeds.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    if !IN_BROWSER {
        return pollster::block_on(work);
    }
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(err!(InvalidArgument, "a browser cannot block on its GPU; use `Denoiser::run_async`")),
    }
}
