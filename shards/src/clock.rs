//! Time for measuring, in microseconds. A shard reads the clock between tasks and whenever it takes a batch of
//! messages, and [`recent`] gives that reading again at no cost.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static RECENT: Cell<Tick> = const { Cell::new(Tick(0)) };
}

/// A moment, comparable across shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(u64);

impl Tick {
    /// Zero if `earlier` is not.
    #[inline]
    pub fn micros_since(self, earlier: Tick) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    #[inline]
    pub fn instant(self) -> Instant {
        *EPOCH + Duration::from_micros(self.0)
    }

    pub const fn plus_micros(self, micros: u64) -> Tick {
        Tick(self.0 + micros)
    }
}

#[inline]
pub fn now() -> Tick {
    note(Instant::now())
}

/// The calling shard's last reading. It is later than the end of any wait of the calling task.
#[inline]
pub fn recent() -> Tick {
    RECENT.get()
}

#[inline]
pub(crate) fn note(now: Instant) -> Tick {
    let passed = now.saturating_duration_since(*EPOCH);
    let tick = Tick(passed.as_secs() * 1_000_000 + u64::from(passed.subsec_micros()));
    RECENT.set(tick);
    tick
}
