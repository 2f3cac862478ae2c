//! Counts and latencies, as a thread gathers them.

use std::ops::{AddAssign, Sub};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// What has moved in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub records: u64,
    pub requests: u64,
    pub bytes: u64,
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, more: Counts) {
        self.records += more.records;
        self.requests += more.requests;
        self.bytes += more.bytes;
    }
}

impl Sub for Counts {
    type Output = Counts;

    fn sub(self, earlier: Counts) -> Counts {
        Counts {
            records: self.records - earlier.records,
            requests: self.requests - earlier.requests,
            bytes: self.bytes - earlier.bytes,
        }
    }
}

/// Durations in nanoseconds, to three digits.
#[derive(Clone, Debug)]
pub struct Latencies(pub Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        const HOUR_NS: u64 = 3_600_000_000_000;
        Latencies(Histogram::new_with_max(HOUR_NS, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, ns: u64) {
        self.0.saturating_record(ns);
    }

    /// Notes a batch whose first record waited `first_ns`, and each next one `gap_ns` less.
    #[inline]
    pub fn record_batch(&mut self, first_ns: u64, records: u64, gap_ns: f64) {
        if gap_ns == 0.0 {
            return self.0.saturating_record_n(first_ns, records);
        }
        for index in 0..records {
            self.record(first_ns.saturating_sub((index as f64 * gap_ns) as u64));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub counts: Counts,
    pub latencies: Latencies,
}

impl AddAssign<&Tally> for Tally {
    fn add_assign(&mut self, more: &Tally) {
        self.counts += more.counts;
        self.latencies.0 += &more.latencies.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_record_of_a_batch_is_timed_from_its_own_arrival() {
        let mut latencies = Latencies::default();
        latencies.record_batch(900, 3, 400.0);
        let values: Vec<_> = latencies.0.iter_recorded().map(|step| step.value_iterated_to()).collect();
        assert_eq!(values, [100, 500, 900]);
    }
}
