//! Counts the callbacks that wgpu has yet to make.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use crate::error::lock;

#[derive(Clone, Default)]
pub(super) struct Countdown(Arc<Mutex<(usize, Vec<Waker>)>>);

impl Countdown {
    /// Counts one more, until the returned function is called.
    pub fn expect(&self) -> impl FnOnce() + Send + use<> {
        let state = self.0.clone();
        lock(&state).0 += 1;
        move || {
            let (left, wakers) = &mut *lock(&state);
            *left -= 1;
            wakers.drain(..).for_each(Waker::wake);
        }
    }

    /// Ready when none is left.
    pub fn poll(&self, context: &mut Context<'_>) -> Poll<()> {
        let (left, wakers) = &mut *lock(&self.0);
        if *left == 0 {
            return Poll::Ready(());
        }
        if !wakers.iter().any(|known| known.will_wake(context.waker())) {
            wakers.push(context.waker().clone());
        }
        Poll::Pending
    }
}
