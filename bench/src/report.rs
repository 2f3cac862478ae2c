//! The figures of a run. The field names are those of `shardlog bench --json`.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::tally::{Latencies, Tally};
use crate::timeline::Sample;
use crate::topic::Topic;
use crate::watch::Measured;

/// A thread busier than this holds the load back.
const BUSY_LIMIT: f64 = 0.9;
/// At a fixed rate, the share of the p99 latency that the generator's own lateness may explain.
const LATENESS_LIMIT: f64 = 0.25;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub seconds: f64,
    pub produced: Option<Flow>,
    pub consumed: Option<Flow>,
    pub generator: Generator,
    pub broker: Option<Usage>,
    /// Offsets read that held no record: compacted away, or lost.
    pub skipped_offsets: u64,
    /// Records that were due at a fixed rate and never sent.
    pub unsent_records: u64,
    /// Records that the topic gained beyond those of this run.
    pub surplus_records: u64,
    /// The totals as the run went on.
    pub timeline: Vec<Sample>,
}

/// What moved in one direction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    pub records: u64,
    pub requests: u64,
    pub bytes: u64,
    pub records_per_second: f64,
    pub requests_per_second: f64,
    pub megabytes_per_second: f64,
    pub latency_ms: Option<Latency>,
    /// Ever closer to 100, as far as there are latencies to tell them apart.
    pub percentiles: Vec<Percentile>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentile {
    pub percent: f64,
    pub ms: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// What a process took during the run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// Since the process started.
    pub peak_resident_mib: f64,
}

/// How the load generator itself fared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generator {
    pub threads: usize,
    /// The share of its time, 0 to 1, that the busiest thread was not waiting.
    pub busy: f64,
    /// At a fixed rate, how long after their time requests were ready to go.
    pub lateness_ms: Option<Latency>,
    /// Whether the figures say more about the generator than about the broker.
    pub was_the_limit: bool,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Report {
    pub(crate) fn new(Measured { outcome, threads, own, broker, timeline }: Measured) -> Report {
        let seconds = outcome.nanoseconds() as f64 / 1e9;
        let (produced, consumed) =
            (Flow::new(&outcome.produced, seconds), Flow::new(&outcome.consumed, seconds));
        let lateness_ms = Latency::new(&outcome.lateness);
        let latency = produced.as_ref().and_then(|flow| flow.latency_ms);
        let late = lateness_ms.zip(latency).is_some_and(|(late, all)| late.p99 > all.p99 * LATENESS_LIMIT);
        let was_the_limit = late || outcome.busy > BUSY_LIMIT;
        Report {
            seconds,
            produced,
            consumed,
            generator: Generator { threads, busy: outcome.busy, lateness_ms, was_the_limit, usage: own },
            broker,
            skipped_offsets: outcome.skipped,
            unsent_records: outcome.unsent,
            surplus_records: 0,
            timeline: timeline.finish(&outcome),
        }
    }

    /// The report of a run that wrote to `topic`, once that holds all the run's records.
    pub(crate) fn after_writing(measured: Measured, topic: &Topic) -> Result<Report> {
        let written = measured.outcome.produced.counts.records;
        Ok(Report { surplus_records: topic.growth(written)? - written, ..Report::new(measured) })
    }

    /// What a reader should know before trusting the figures.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        match &self.generator {
            Generator { was_the_limit: false, .. } => {}
            Generator { lateness_ms: Some(late), busy: ..=BUSY_LIMIT, .. } => warnings.push(format!(
                "the generator was the limit: 1% of its requests left over {:.3} ms late, which the \
                 latencies include; give it a core of its own",
                late.p99
            )),
            Generator { busy, .. } => warnings.push(format!(
                "the generator was the limit: a thread was {:.0}% busy; give it more threads or cores",
                busy * 100.0
            )),
        }
        let counted = [
            (self.unsent_records, "records were due and never sent: the rate was not sustained"),
            (self.skipped_offsets, "offsets held no record: compacted away, a transaction's, or lost"),
            (self.surplus_records, "more records were stored than sent: another producer's, or duplicates"),
        ];
        warnings.extend(
            counted.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")),
        );
        warnings
    }
}

impl Flow {
    fn new(Tally { counts, latencies }: &Tally, seconds: f64) -> Option<Flow> {
        (counts.records > 0 || counts.requests > 0).then(|| Flow {
            records: counts.records,
            requests: counts.requests,
            bytes: counts.bytes,
            records_per_second: counts.records as f64 / seconds,
            requests_per_second: counts.requests as f64 / seconds,
            megabytes_per_second: counts.bytes as f64 / 1e6 / seconds,
            latency_ms: Latency::new(latencies),
            percentiles: Percentile::all(latencies),
        })
    }
}

impl Percentile {
    /// Ten for each further nine.
    fn all(Latencies(ns): &Latencies) -> Vec<Percentile> {
        let one_in = (0..).map(|step| 10_f64.powf(f64::from(step) / 10.0));
        let quantiles =
            one_in.take_while(|&one_in| one_in <= ns.len() as f64).map(|one_in| 1.0 - 1.0 / one_in);
        quantiles
            .map(|q| Percentile { percent: q * 100.0, ms: ns.value_at_quantile(q) as f64 / 1e6 })
            .collect()
    }
}

impl Latency {
    fn new(Latencies(ns): &Latencies) -> Option<Latency> {
        let [p50, p90, p99, p999, max] =
            [0.5, 0.9, 0.99, 0.999, 1.0].map(|q| ns.value_at_quantile(q) as f64 / 1e6);
        (!ns.is_empty()).then(|| Latency { mean: ns.mean() / 1e6, p50, p90, p99, p999, max })
    }
}

/// A figure for people: three digits, or all those before the point, in groups of three.
pub fn figure(value: f64) -> String {
    if value < 0.0 {
        return format!("-{}", figure(-value));
    }
    if value.fract() != 0.0 && value < 99.95 {
        let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
        return format!("{value:.decimals$}");
    }
    let mut digits = format!("{value:.0}");
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::tally::Counts;
    use crate::watch::Outcome;

    /// Two seconds of requests that took 1 ms each.
    pub fn report(busy: f64, late_ns: u64) -> Report {
        let mut outcome = Outcome { ended_ns: 2_000_000_000, busy, ..Outcome::default() };
        outcome.produced.counts = Counts { records: 100, requests: 10, bytes: 3_000_000 };
        outcome.produced.latencies.record(1_000_000);
        outcome.lateness.record(late_ns);
        let own = Usage { cpu_seconds: 1.0, peak_resident_mib: 1.0 };
        Report::new(Measured { outcome, threads: 1, own, broker: None, timeline: Default::default() })
    }

    #[test]
    fn rates_are_per_second_and_latencies_in_milliseconds() {
        let report = report(0.5, 1000);
        assert!(report.warnings().is_empty() && report.consumed.is_none());
        let flow = report.produced.unwrap();
        assert_eq!(
            (flow.records_per_second, flow.requests_per_second, flow.megabytes_per_second),
            (50.0, 5.0, 1.5)
        );
        assert!((flow.latency_ms.unwrap().p99 - 1.0).abs() < 0.001);
    }

    #[test]
    fn percentiles_reach_as_far_as_the_count_allows() {
        let mut latencies = Latencies::default();
        (1..=1001).for_each(|ms| latencies.record(ms * 1_000_000));
        let all = Percentile::all(&latencies);
        let rounded = |at: usize| ((all[at].percent * 10.0).round(), (all[at].ms / 10.0).round());
        assert_eq!((all.len(), rounded(10), rounded(30)), (31, (900.0, 90.0), (999.0, 100.0)));
    }

    #[test]
    fn figures_are_short_and_grouped() {
        let figures = [0.0, 0.012345, 1.5, 42.0, 99.96, 999.4, 1000.0, 123456.7, 1234567.0].map(figure);
        assert_eq!(figures, ["0", "0.0123", "1.50", "42", "100", "999", "1,000", "123,457", "1,234,567"]);
        assert_eq!([-0.25, -100.0].map(figure), ["-0.250", "-100"]);
    }

    #[test]
    fn a_busy_or_late_generator_owns_up() {
        assert!(report(0.95, 1000).warnings()[0].contains("95% busy"));
        assert!(report(0.1, 500_000).warnings()[0].contains("0.500 ms late"));
    }
}
