//! Wakes one task from another on the same shard.

use std::cell::Cell;
use std::task::{Context, Poll, Waker};

/// A flag with one waiter. Raising it twice before the waiter runs wakes that once.
#[derive(Default)]
pub struct Signal {
    raised: Cell<bool>,
    waiter: Cell<Option<Waker>>,
}

impl Signal {
    #[inline]
    pub fn raise(&self) {
        if !self.raised.replace(true)
            && let Some(waiter) = self.waiter.take()
        {
            waiter.wake();
        }
    }

    pub fn lower(&self) {
        self.raised.set(false);
    }

    /// Ready if the flag was raised, and lowers it.
    #[inline]
    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.raised.replace(false) {
            return Poll::Ready(());
        }
        let known = self.waiter.take().filter(|waiter| waiter.will_wake(cx.waker()));
        self.waiter.set(known.or_else(|| Some(cx.waker().clone())));
        Poll::Pending
    }

    /// Waits for the flag, and lowers it. Cancelling loses nothing.
    pub async fn wait(&self) {
        std::future::poll_fn(|cx| self.poll(cx)).await;
    }
}
