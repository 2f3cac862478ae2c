//! The pauses between attempts, each twice as long as the last.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    pub const fn from_millis(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_millis(first), longest: Duration::from_millis(longest) }
    }

    /// The pause that follows `last`, or else the first.
    pub fn after(self, last: Option<Duration>) -> Duration {
        last.map_or(self.first, |last| self.longest.min(last * 2))
    }

    /// The same, and makes it the last.
    pub fn advance(self, last: &mut Option<Duration>) -> Duration {
        let pause = self.after(*last);
        *last.insert(pause)
    }
}
