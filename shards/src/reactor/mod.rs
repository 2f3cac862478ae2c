//! Ends each of a shard's turns: looks for what its tasks await, and sleeps if that is all there is to do.
//!
//! Glommio runs the tasks, and this is one of them. It never rests, so glommio's own reactor never has the thread.
//! That one makes seven system calls for each sleep, sets and cancels several timers, and interrupts every other
//! shard with a memory barrier. This makes one call, on the shard's [`uring`].

mod bell;
mod timers;
mod turn;
mod uring;

use std::io;
use std::time::{Duration, Instant};

pub(crate) use bell::waker_for;
use futures_lite::future;
pub(crate) use timers::Timer;
pub(crate) use turn::Turn;
pub(crate) use uring::Operation;

use crate::meter;

/// Tasks that keep waking each other are each run this often before the turn ends anyway.
const PASSES_PER_TURN: usize = 64;

pub(crate) struct Reactor {
    ear: bell::Ear,
    alarm: timers::Alarm,
    spin: Duration,
}

impl Reactor {
    /// For the calling thread, which is pinned to `cpu`. Out of work, it polls for `spin` before it sleeps.
    pub fn install(cpu: usize, spin: Duration) -> io::Result<Self> {
        uring::install(cpu)?;
        Ok(Self { ear: bell::install()?, alarm: timers::Alarm::default(), spin })
    }

    pub async fn run(mut self) -> ! {
        loop {
            let rests = run_ready_tasks().await && !turn::is_hurried();
            if rests {
                self.rest()
            } else {
                uring::enter(0)
            }
            uring::wake_completed();
            self.ear.wake_called();
            timers::wake_due(meter::begin_turn(rests));
            // Last, so that those who gave way come after those that they gave it to.
            turn::end();
        }
    }

    /// Returns once there may be a task to wake.
    fn rest(&mut self) {
        let began = Instant::now();
        self.alarm.set(began);
        self.ear.listen();
        while !self.spin.is_zero() && began.elapsed() < self.spin {
            uring::enter(0);
            if uring::has_completed() || self.ear.is_called() {
                return;
            }
        }
        self.ear.sleep(|| uring::enter(1));
    }
}

/// Returns whether no task is ready any more. The executor's queue is first in, first out, so none is if none has run
/// since this last joined its end.
async fn run_ready_tasks() -> bool {
    for _ in 0..PASSES_PER_TURN {
        let before = meter::runs();
        future::yield_now().await;
        if meter::runs() == before {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;
    use crate::mailbox::tests::on_shard;
    use crate::task;

    #[test]
    fn a_task_that_is_always_ready_does_not_keep_a_timer_from_ending() {
        let passes = on_shard(|| async {
            let is_over = Rc::new(Cell::new(false));
            let told = is_over.clone();
            task::spawn(async move {
                task::sleep(Duration::from_millis(5)).await;
                told.set(true);
            });
            let mut passes = 0;
            while !is_over.get() {
                future::yield_now().await;
                passes += 1;
            }
            passes
        });
        assert!(passes > 0);
    }
}
