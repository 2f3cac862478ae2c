//! A broker's limit on the bytes that it replicates for replicas that are catching up, or copies between its disks.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::locked;

/// A pause is cut to this, as the rate may be raised meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Shared by the shards. Only throttled replicas take its lock.
#[derive(Debug, Default)]
pub(crate) struct Throttle(Mutex<Option<Bucket>>);

#[derive(Debug)]
struct Bucket {
    bytes_per_second: f64,
    /// Negative after a pause, down to a second's worth.
    owed_bytes: f64,
    as_of: Instant,
}

impl Throttle {
    fn with<T>(&self, work: impl FnOnce(&mut Option<Bucket>) -> T) -> T {
        work(&mut locked(&self.0))
    }

    pub fn set_rate(&self, bytes_per_second: Option<u64>, now: Instant) {
        self.with(|bucket| {
            let (owed_bytes, as_of) = bucket.as_ref().map_or((0.0, now), |it| (it.owed_bytes, it.as_of));
            *bucket =
                bytes_per_second.map(|rate| Bucket { bytes_per_second: rate as f64, owed_bytes, as_of });
        });
    }

    pub fn charge(&self, bytes: usize) {
        self.with(|bucket| bucket.iter_mut().for_each(|bucket| bucket.owed_bytes += bytes as f64));
    }

    /// When to ask again, if nothing may pass now.
    pub fn until(&self, now: Instant) -> Option<Instant> {
        self.with(|bucket| {
            let Bucket { bytes_per_second: rate, owed_bytes, as_of } = bucket.as_mut()?;
            let paid = now.saturating_duration_since(*as_of).as_secs_f64() * *rate;
            (*owed_bytes, *as_of) = ((*owed_bytes - paid).max(-*rate), now.max(*as_of));
            let seconds = (*owed_bytes / *rate).min(LONGEST_PAUSE.as_secs_f64());
            (*owed_bytes > 0.0).then(|| now + Duration::from_secs_f64(seconds))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_is_paid_off_at_the_rate_in_force() {
        let (throttle, began) = (Throttle::default(), Instant::now());
        let passes_at = |seconds| throttle.until(began + Duration::from_secs(seconds)).is_none();
        throttle.set_rate(Some(100), began);
        throttle.charge(1000);
        assert!(!passes_at(5));
        throttle.set_rate(Some(500), began);
        assert!(passes_at(6));

        assert!(passes_at(100));
        throttle.charge(501);
        assert!(!passes_at(100), "a pause saves up a second's worth at most");
        throttle.set_rate(None, began);
        assert!(passes_at(100));
    }
}
