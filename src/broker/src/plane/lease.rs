//! How long this broker is sure to be registered, for the shards to read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

pub(crate) struct Lease {
    origin: Instant,
    /// Since the origin.
    ends_at_nanos: AtomicU64,
}

impl Lease {
    pub fn lapsed() -> Self {
        Self { origin: Instant::now(), ends_at_nanos: AtomicU64::new(0) }
    }

    /// `None` is for ever.
    pub fn set(&self, until: Option<Instant>) {
        self.ends_at_nanos.store(until.map_or(u64::MAX, |until| self.nanos(until)), Ordering::Release);
    }

    #[inline]
    pub fn holds_at(&self, now: Instant) -> bool {
        self.nanos(now) < self.ends_at_nanos.load(Ordering::Acquire)
    }

    #[inline]
    fn nanos(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_nanos() as u64
    }
}
