//! The last few minutes of the shards' samples, for the console's charts.

use std::collections::VecDeque;
use std::time::Instant;

use serde::Serialize;

use super::DataPlane;
use super::gauges::Rates;
use crate::shard::Sample;
use crate::traffic::{Flow, Histogram};

const KEPT_SAMPLES: usize = 300;

/// The whole broker, over the time between two samples.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Moment {
    at_ms: i64,
    requests_per_second: f64,
    produced_records_per_second: f64,
    consumed_records_per_second: f64,
    received_bytes_per_second: f64,
    sent_bytes_per_second: f64,
    produce: Option<Latency>,
    fetch: Option<Latency>,
    /// By shard.
    busy: Vec<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Latency {
    p50_ms: f64,
    p99_ms: f64,
}

impl Latency {
    /// Of the requests between two readings, if there were any.
    fn between(earlier: &Histogram, later: &Histogram) -> Option<Latency> {
        let total = later.count() - earlier.count();
        // As in Prometheus, a bucket's requests are taken to be spread evenly over it.
        let quantile_ms = |share: f64| {
            let (mut rank, mut low) = (share * total as f64, 0.0);
            for (bucket, high) in Histogram::BOUNDS_US.into_iter().map(|us| us as f64).enumerate() {
                let count = (later.counts[bucket] - earlier.counts[bucket]) as f64;
                if rank <= count {
                    return (low + (high - low) * rank / count).round() / 1e3;
                }
                (rank, low) = (rank - count, high);
            }
            low / 1e3
        };
        (total > 0).then(|| Latency { p50_ms: quantile_ms(0.5), p99_ms: quantile_ms(0.99) })
    }
}

/// What the shards have counted since their start.
pub(super) struct Counts {
    at: Instant,
    flow: Flow,
    latencies: [Histogram; 2],
}

impl Counts {
    pub fn of(samples: &[Sample]) -> Self {
        let mut all = Self { at: Instant::now(), flow: Flow::default(), latencies: Default::default() };
        for sample in samples {
            all.flow.add(&sample.flow);
            all.latencies.iter_mut().zip(&sample.latencies).for_each(|(sum, more)| sum.add(more));
        }
        all
    }
}

pub(super) struct History {
    moments: VecDeque<Moment>,
    last: Option<Counts>,
    /// Times are reckoned from this, so that they never go back.
    began: (Instant, i64),
}

impl History {
    pub fn new() -> Self {
        Self { moments: VecDeque::new(), last: None, began: (Instant::now(), shardlog_wire::now_ms()) }
    }

    pub fn record(&mut self, counts: Counts, shards: &[Rates]) {
        if let Some(last) = &self.last {
            let sum = |rate: fn(&Rates) -> f64| shards.iter().map(rate).sum::<f64>().round();
            let seconds = (counts.at - last.at).as_secs_f64().max(1e-3);
            let rate = |count: fn(&Flow) -> u64| {
                ((count(&counts.flow) - count(&last.flow)) as f64 / seconds).round()
            };
            let [produce, fetch] =
                [0, 1].map(|api| Latency::between(&last.latencies[api], &counts.latencies[api]));
            if self.moments.len() == KEPT_SAMPLES {
                self.moments.pop_front();
            }
            self.moments.push_back(Moment {
                at_ms: self.began.1 + (counts.at - self.began.0).as_millis() as i64,
                requests_per_second: sum(|it| it.requests_per_second),
                produced_records_per_second: rate(|it| it.produced_records),
                consumed_records_per_second: rate(|it| it.consumed_records),
                received_bytes_per_second: sum(|it| it.received_bytes_per_second),
                sent_bytes_per_second: sum(|it| it.sent_bytes_per_second),
                produce,
                fetch,
                busy: shards.iter().map(|it| (it.busy * 1e3).round() as f32 / 1e3).collect(),
            });
        }
        self.last = Some(counts);
    }
}

impl DataPlane {
    /// Oldest first. It asks no shard.
    pub(crate) fn moments_after(&self, after_ms: i64) -> Vec<Moment> {
        self.gauges().history.moments.iter().filter(|it| it.at_ms > after_ms).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_of_the_time_between_two_readings() {
        let mut earlier = Histogram::default();
        earlier.record(20_000_000, 1000);
        let mut later = earlier;
        assert_eq!(Latency::between(&earlier, &later), None);
        later.record(700, 80);
        later.record(7000, 20);
        assert_eq!(Latency::between(&earlier, &later), Some(Latency { p50_ms: 0.813, p99_ms: 9.75 }));
        later.record(60_000_000, 1000);
        assert_eq!(Latency::between(&earlier, &later), Some(Latency { p50_ms: 30e3, p99_ms: 30e3 }));
    }
}
