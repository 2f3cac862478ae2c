//! Limits how often each statement logs, so that one flood cannot push out the rest.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::Metadata;

use super::queue::QUEUE;

const BURST: u32 = 200;
/// After a burst, one line in each.
const PACE: Duration = Duration::from_millis(100);

pub(super) static SUPPRESSED: AtomicU64 = AtomicU64::new(0);
/// By module and line.
static SITES: Mutex<BTreeMap<(&str, u32), Allowance>> = Mutex::new(BTreeMap::new());

struct Allowance {
    /// When the lines so far would have been written at the steady pace.
    paid_until: Instant,
    unreported: u64,
}

impl Allowance {
    fn take(&mut self, now: Instant) -> bool {
        let paid_until = self.paid_until.max(now) + PACE;
        let is_allowed = paid_until <= now + PACE * BURST;
        if is_allowed {
            self.paid_until = paid_until;
        } else {
            self.unreported += 1;
        }
        is_allowed
    }
}

fn sites() -> MutexGuard<'static, BTreeMap<(&'static str, u32), Allowance>> {
    SITES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn admits(site: &'static Metadata<'static>) -> bool {
    if site.target() == module_path!() {
        return true;
    }
    let (key, now) = ((site.target(), site.line().unwrap_or(0)), Instant::now());
    let is_allowed = sites().entry(key).or_insert(Allowance { paid_until: now, unreported: 0 }).take(now);
    if !is_allowed {
        SUPPRESSED.fetch_add(1, Ordering::Relaxed);
        QUEUE.ask_for_report();
    }
    is_allowed
}

/// Logs how many lines were left out since the last call.
pub(super) fn report() {
    let mut all = sites();
    let counts = all.iter_mut().map(|(&(module, _), it)| (module, std::mem::take(&mut it.unreported)));
    let counts = Vec::from_iter(counts.filter(|(_, count)| *count > 0));
    drop(all);
    for (module, count) in counts {
        tracing::warn!("{count} similar lines from {module} were left out");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_ten_lines_a_second() {
        let start = Instant::now();
        let mut allowance = Allowance { paid_until: start, unreported: 0 };
        let mut flood =
            |second| (0..1000).filter(|_| allowance.take(start + Duration::from_secs(second))).count();
        assert_eq!([0, 1, 2, 3600].map(&mut flood), [200, 10, 10, 200]);
        assert_eq!(allowance.unreported, 4000 - 420);
    }
}
