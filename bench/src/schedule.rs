//! When each record of a fixed-rate run is meant to be sent.
//!
//! Records arrive evenly and fill one batch after another, as under a sticky partitioner. Times are
//! nanoseconds since the run began, computed from a record's number, so errors never add up and a
//! backlog takes no memory.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Between two records.
    pub gap_ns: f64,
    pub records_per_batch: u64,
    /// From a batch's first record until the batch is full or has lingered.
    wait_ns: u64,
}

impl Schedule {
    /// `capacity` is the most records that a batch holds.
    pub fn new(records_per_second: f64, linger: Duration, capacity: u64) -> Schedule {
        let (gap_ns, linger_ns) = (1e9 / records_per_second, linger.as_nanos() as f64);
        let records_per_batch = capacity.min(((linger_ns / gap_ns) as u64).saturating_add(1));
        let wait_ns = linger_ns.min((capacity - 1) as f64 * gap_ns) as u64;
        Schedule { gap_ns, records_per_batch, wait_ns }
    }

    /// When the first record of a batch arrives.
    #[inline]
    pub fn opens_ns(&self, batch: u64) -> u64 {
        (batch as f64 * self.records_per_batch as f64 * self.gap_ns) as u64
    }

    /// When a batch should be sent.
    #[inline]
    pub fn due_ns(&self, batch: u64) -> u64 {
        self.opens_ns(batch).saturating_add(self.wait_ns)
    }

    /// How many batches open within `duration`.
    pub fn batches_in(&self, duration: Duration) -> u64 {
        (duration.as_nanos() as f64 / self.gap_ns / self.records_per_batch as f64).ceil() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn without_linger_each_record_leaves_alone_and_at_once() {
        let schedule = Schedule::new(1000.0, Duration::ZERO, 100);
        assert_eq!((schedule.records_per_batch, schedule.due_ns(7)), (1, 7 * MS));
        assert_eq!(schedule.batches_in(Duration::from_secs(2)), 2000);
    }

    #[test]
    fn a_batch_leaves_when_it_has_lingered_or_is_full() {
        let lingered = Schedule::new(1000.0, Duration::from_micros(4500), 100);
        assert_eq!((lingered.records_per_batch, lingered.opens_ns(1)), (5, 5 * MS));
        assert_eq!(lingered.due_ns(1), 9 * MS + MS / 2);

        let full = Schedule::new(1000.0, Duration::from_secs(1), 3);
        assert_eq!((full.records_per_batch, full.due_ns(1)), (3, 5 * MS));
    }

    #[test]
    fn an_uneven_gap_does_not_drift() {
        let day = Schedule::new(300_000.0, Duration::ZERO, 1).due_ns(300_000 * 86_400);
        assert!(day.abs_diff(86_400_000 * MS) < 10, "{day}");
    }
}
