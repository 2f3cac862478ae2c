//! Spares the readers of the same bytes, such as followers and consumers at the tail, asking the kernel each.

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use shardlog_shards::fs::STAYS_CACHED;

/// Less than that, as a reply takes its own time to leave.
const HOLDS_FOR: Duration = STAYS_CACHED.checked_div(2).expect("not by zero");

/// A stretch of a file, all of which has been seen in the page cache since some time. Only its shard takes the lock.
#[derive(Default)]
pub(crate) struct Seen(Mutex<Option<(Range<u64>, Instant)>>);

impl Seen {
    /// Whether `range` is in the page cache. Calls `look` unless that is known.
    pub fn is_cached(&self, range: Range<u64>, now: Instant, look: impl FnOnce() -> bool) -> bool {
        let Ok(mut last) = self.0.try_lock() else { return look() };
        let touched = last.take().filter(|(seen, since)| {
            now - *since < HOLDS_FOR && seen.start <= range.end && range.start <= seen.end
        });
        let is_known =
            touched.as_ref().is_some_and(|(seen, _)| seen.start <= range.start && range.end <= seen.end);
        if is_known || look() {
            let (seen, since) = touched.unwrap_or((range.clone(), now));
            *last = Some((seen.start.min(range.start)..seen.end.max(range.end), since));
        }
        last.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bytes_that_were_all_seen_a_moment_ago_need_no_look() {
        let (seen, start) = (Seen::default(), Instant::now());
        // A look that finds nothing shows which answers came from memory.
        let is_cached =
            |range, ms, is_there| seen.is_cached(range, start + Duration::from_millis(ms), || is_there);
        assert!(!is_cached(0..10, 0, false));
        assert!(is_cached(0..10, 0, true) && is_cached(8..20, 400, true));
        assert!(is_cached(5..20, 499, false));
        assert!(!is_cached(15..20, 500, false), "it is as old as its oldest part");

        assert!(is_cached(0..10, 600, true) && is_cached(11..20, 600, true));
        assert!(!is_cached(5..15, 600, false), "across a gap");
        assert!(is_cached(0..10, 600, true));
        assert!(!is_cached(5..11, 600, false), "beyond its end");
        assert!(!is_cached(0..10, 600, false), "after a miss");
    }
}
