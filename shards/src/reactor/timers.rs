//! A shard's timers. They share one of the kernel's, which is set only before a rest.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use io_uring::opcode;
use io_uring::types::Timespec;

use super::Operation;

/// A deadline, and a number that tells apart the timers that share it.
type Key = (Instant, u64);

thread_local! {
    static WAITING: RefCell<BTreeMap<Key, Waker>> = const { RefCell::new(BTreeMap::new()) };
    static COUNT: Cell<u64> = const { Cell::new(0) };
}

/// Ends at its deadline, and never before.
pub(crate) struct Timer {
    key: Key,
    has_begun: bool,
    _of_this_shard: PhantomData<*const ()>,
}

impl Timer {
    pub fn until(deadline: Instant) -> Self {
        let key = (deadline, COUNT.replace(COUNT.get() + 1));
        Self { key, has_begun: false, _of_this_shard: PhantomData }
    }
}

impl Future for Timer {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        WAITING.with_borrow_mut(|waiting| {
            match waiting.entry(self.key) {
                Entry::Occupied(mut known) => known.get_mut().clone_from(cx.waker()),
                Entry::Vacant(_) if self.has_begun || self.key.0 <= Instant::now() => return Poll::Ready(()),
                Entry::Vacant(place) => _ = place.insert(cx.waker().clone()),
            }
            self.has_begun = true;
            Poll::Pending
        })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        if self.has_begun {
            WAITING.with_borrow_mut(|waiting| waiting.remove(&self.key));
        }
    }
}

pub(super) fn wake_due(now: Instant) {
    WAITING.with_borrow_mut(|waiting| {
        while let Some(first) = waiting.first_entry().filter(|first| first.key().0 <= now) {
            first.remove().wake();
        }
    });
}

/// The kernel's timer, with its deadline.
#[derive(Default)]
pub(super) struct Alarm(Option<(Instant, Operation)>);

impl Alarm {
    /// Has an operation complete by the first deadline. One that is set for earlier stays: most timers are dropped
    /// before their end, and waking once for nothing is cheaper than following each.
    pub fn set(&mut self, now: Instant) {
        self.0.take_if(|(_, timeout)| timeout.is_complete());
        let Some(first) = WAITING.with_borrow(|waiting| waiting.keys().next().map(|key| key.0)) else {
            return;
        };
        if self.0.as_ref().is_none_or(|(deadline, _)| first < *deadline) {
            let span = Rc::new(Timespec::from(first.saturating_duration_since(now)));
            let entry = opcode::Timeout::new(&raw const *span).build();
            // SAFETY: the entry only reads `span`, which is kept with it.
            self.0 = Some((first, unsafe { Operation::start(entry, Some(span)) }.cancelled_on_drop()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_lite::future;

    use super::*;
    use crate::mailbox::tests::on_shard;

    #[test]
    fn a_short_timer_ends_in_spite_of_a_long_one_set_first_and_a_dropped_one_leaves_nothing() {
        let (was_early, left) = on_shard(|| async {
            let mut long = Timer::until(Instant::now() + Duration::from_secs(3600));
            assert!(future::poll_once(&mut long).await.is_none());
            let mut was_early = false;
            for micros in [20_000, 0, 1, 300, 5000] {
                // Only the long one is there during this rest.
                crate::ring::sync(tempfile::tempfile().unwrap()).await.unwrap();
                let deadline = Instant::now() + Duration::from_micros(micros);
                future::zip(Timer::until(deadline), Timer::until(deadline)).await;
                was_early |= Instant::now() < deadline;
            }
            drop(long);
            (was_early, WAITING.with_borrow(BTreeMap::len))
        });
        assert_eq!((was_early, left), (false, 0));
    }
}
