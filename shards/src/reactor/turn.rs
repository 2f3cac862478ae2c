//! Waiting for the shard's next look at its sockets and mailbox.

use std::cell::{Cell, RefCell};
use std::task::{Context, Poll, Waker};

thread_local! {
    static CURRENT: Cell<u64> = const { Cell::new(0) };
    static IS_HURRIED: Cell<bool> = const { Cell::new(false) };
    static WAITING: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

/// The time between two such looks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn(u64);

impl Turn {
    pub fn now() -> Self {
        Self(CURRENT.get())
    }

    /// Has no rest follow this turn, as there is work at its end.
    #[inline]
    pub fn hurry() {
        IS_HURRIED.set(true);
    }

    pub fn poll_end(self, cx: &Context<'_>) -> Poll<()> {
        if CURRENT.get() != self.0 {
            return Poll::Ready(());
        }
        Self::hurry();
        WAITING.with_borrow_mut(|wakers| wakers.push(cx.waker().clone()));
        Poll::Pending
    }
}

pub(super) fn is_hurried() -> bool {
    IS_HURRIED.get()
}

pub(super) fn end() {
    CURRENT.set(CURRENT.get() + 1);
    IS_HURRIED.set(false);
    WAITING.with_borrow_mut(|wakers| wakers.drain(..).for_each(Waker::wake));
}
