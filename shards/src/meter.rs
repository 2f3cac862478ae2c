//! How the calling shard spends its time.

use std::cell::Cell;
use std::time::Duration;

use nix::time::ClockId;

thread_local! {
    static BUSY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static TASK_TIME: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static LONGEST_RUN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The time since its start that the shard had work: neither sleep nor spinning counts.
pub fn busy_time() -> Duration {
    // Reading the executor's figures resets them.
    BUSY.set(BUSY.get() + glommio::executor().executor_stats().total_runtime());
    BUSY.get()
}

/// The time since its start that the shard had a CPU, spinning included.
pub fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// The longest that one task kept the others waiting, since the last call.
pub fn take_longest_stall() -> Duration {
    LONGEST_RUN.take()
}

/// The time since its start that the shard spent in tasks, without the one that is running.
#[inline]
pub(crate) fn task_time() -> Duration {
    TASK_TIME.get()
}

#[inline]
pub(crate) fn note_run(took: Duration) {
    TASK_TIME.set(TASK_TIME.get() + took);
    LONGEST_RUN.set(LONGEST_RUN.get().max(took));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mailbox::tests::on_shard;
    use crate::task;

    #[test]
    fn a_task_that_blocks_is_a_stall_and_counts_as_work() {
        let block = Duration::from_millis(20);
        let (stall, busy) = on_shard(move || async move {
            std::thread::sleep(block);
            task::sleep(block).await;
            (take_longest_stall(), [busy_time(), busy_time()])
        });
        assert!(stall >= block && busy[0] >= block && busy[1] >= busy[0], "{stall:?} {busy:?}");
    }
}
