//! How the calling shard spends its time.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use crate::clock;

/// The least time over which [`has_time_to_spare`] judges.
const SPELL: Duration = Duration::from_millis(50);

thread_local! {
    /// When the last spell ended, the busy time then, and whether it had time to spare.
    static LAST_SPELL: Cell<(Instant, Duration, bool)> = Cell::new((Instant::now(), BUSY.get(), false));
    /// When the last task's run, or the last turn, ended.
    static LAST: Cell<Instant> = Cell::new(Instant::now());
    static RUNS: Cell<u64> = const { Cell::new(0) };
    static BUSY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static LONGEST_RUN: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The time since its start that the shard had work, without the task that is running. Neither sleep nor spinning
/// counts.
#[inline]
pub fn busy_time() -> Duration {
    BUSY.get()
}

/// Whether the shard rested for a quarter of the last spell. A spell ends only with a call.
pub fn has_time_to_spare() -> bool {
    let (since, busy_then, _) = LAST_SPELL.get();
    let elapsed = since.elapsed();
    if elapsed >= SPELL {
        LAST_SPELL.set((since + elapsed, BUSY.get(), BUSY.get() - busy_then <= elapsed * 3 / 4));
    }
    LAST_SPELL.get().2
}

/// The time since its start that the shard had a CPU, spinning included.
pub fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

/// The longest that one task kept the others waiting, since the last call.
pub fn take_longest_stall() -> Duration {
    LONGEST_RUN.take()
}

/// How often a task has been polled.
#[inline]
pub(crate) fn runs() -> u64 {
    RUNS.get()
}

/// A task has just been polled.
#[inline]
pub(crate) fn note_run() {
    let took = lap();
    RUNS.set(RUNS.get() + 1);
    BUSY.set(BUSY.get() + took);
    LONGEST_RUN.set(LONGEST_RUN.get().max(took));
}

/// Returns the time.
#[inline]
pub(crate) fn begin_turn(after_rest: bool) -> Instant {
    let took = lap();
    if !after_rest {
        BUSY.set(BUSY.get() + took);
    }
    LAST.get()
}

#[inline]
fn lap() -> Duration {
    let now = Instant::now();
    clock::note(now);
    now.saturating_duration_since(LAST.replace(now))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mailbox::tests::on_shard;
    use crate::task;

    #[test]
    fn a_shard_has_time_to_spare_after_sleep_and_none_after_work() {
        let verdicts = on_shard(|| async {
            has_time_to_spare();
            task::sleep(20 * SPELL).await;
            let after_sleep = has_time_to_spare();
            std::thread::sleep(20 * SPELL);
            task::next_turn().await;
            [after_sleep, has_time_to_spare()]
        });
        assert_eq!(verdicts, [true, false]);
    }

    #[test]
    fn a_task_that_blocks_is_a_stall_and_counts_as_work_but_sleep_does_not() {
        let block = Duration::from_millis(20);
        let (stall, busy) = on_shard(move || async move {
            std::thread::sleep(block);
            task::sleep(block).await;
            let busy = busy_time();
            task::sleep(50 * block).await;
            (take_longest_stall(), [busy, busy_time()])
        });
        assert!(stall >= block && busy[0] >= block && busy[1] - busy[0] < 50 * block, "{stall:?} {busy:?}");
    }
}
