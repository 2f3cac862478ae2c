//! Bounds on what is scarce. Taking what is free, and giving it back, takes no lock.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;

use futures_util::task::AtomicWaker;

/// An amount of something scarce, handed out in the order asked for.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

/// On cache lines of its own, as the next allocation may be another shard's.
#[derive(Debug)]
#[repr(align(64))]
struct Shared {
    total: usize,
    free: AtomicUsize,
    waiting: AtomicUsize,
    /// Held by the first of those who wait.
    queue: tokio::sync::Mutex<()>,
    first: AtomicWaker,
}

/// A part of a [`Budget`], given back when dropped, on any thread.
#[derive(Debug)]
pub struct Permit {
    budget: Arc<Shared>,
    amount: usize,
}

struct Waiting<'a>(&'a Shared);

impl Budget {
    pub fn new(total: usize) -> Self {
        let (waiting, queue, first) = Default::default();
        Self(Arc::new(Shared { total, free: total.into(), waiting, queue, first }))
    }

    /// Waits for `amount`, or for all of the budget if that is less. Cancelling gives up the turn.
    pub async fn take(&self, amount: usize) -> Permit {
        let amount = amount.min(self.0.total);
        if let Some(permit) = self.try_take(amount) {
            return permit;
        }
        self.0.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(&self.0);
        let _first = self.0.queue.lock().await;
        std::future::poll_fn(|cx| {
            self.0.first.register(cx.waker());
            self.take_if_free(amount).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Does not overtake those who wait.
    pub fn try_take(&self, amount: usize) -> Option<Permit> {
        (amount == 0 || self.0.waiting.load(SeqCst) == 0).then(|| self.take_if_free(amount))?
    }

    pub fn has_given(&self, permit: &Permit) -> bool {
        Arc::ptr_eq(&self.0, &permit.budget)
    }

    fn take_if_free(&self, amount: usize) -> Option<Permit> {
        let mut free = self.0.free.load(SeqCst);
        while let Err(now) = self.0.free.compare_exchange(free, free.checked_sub(amount)?, SeqCst, SeqCst) {
            free = now;
        }
        Some(Permit { budget: self.0.clone(), amount })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, SeqCst);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.free.fetch_add(self.amount, SeqCst);
        if self.budget.waiting.load(SeqCst) > 0 {
            self.budget.first.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn nobody_overtakes_a_waiter_until_it_gives_up() {
        let budget = Budget::new(10);
        let held = budget.try_take(6);
        let (mut large, mut small) = (Box::pin(budget.take(99)), Box::pin(budget.take(1)));
        assert!(block_on(poll_once(&mut large)).is_none() && block_on(poll_once(&mut small)).is_none());
        assert!(budget.try_take(1).is_none());

        drop(large);
        drop((block_on(small), held));
        assert!(budget.try_take(11).is_none() && budget.try_take(10).is_some());
    }

    #[test]
    fn threads_never_hold_more_than_there_is_and_all_get_their_turn() {
        let (budget, held) = (Budget::new(4), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for amount in 1..=4 {
                let (budget, held) = (&budget, &held);
                scope.spawn(move || {
                    for _ in 0..5000 {
                        let _permit = block_on(budget.take(amount));
                        assert!(held.fetch_add(amount, SeqCst) + amount <= 4);
                        held.fetch_sub(amount, SeqCst);
                    }
                });
            }
        });
        assert!(budget.try_take(4).is_some());
    }
}
