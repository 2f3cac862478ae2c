//! How long this broker is sure to be registered, for the shards to read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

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

    /// When it ended, if that was by `now`.
    #[inline]
    pub fn ended_by(&self, now: Instant) -> Option<Instant> {
        let end = self.ends_at_nanos.load(Ordering::Acquire);
        (end <= self.nanos(now)).then(|| self.origin + Duration::from_nanos(end))
    }

    #[inline]
    fn nanos(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.origin).as_nanos() as u64
    }
}
