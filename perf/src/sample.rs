//! What one round gave, on a broker or a floor, and the rows that it becomes.

use shardlog_bench::{Flow, Latency};

use crate::floor::Outcome;
use crate::load::Round;
use crate::table::{Better, Table};

/// What a workload is measured in.
#[derive(Clone, Copy)]
pub enum Figures {
    Requests,
    Records,
    Bytes,
    Latency,
}

#[derive(Default)]
pub struct Sample {
    pub seconds: f64,
    pub requests: f64,
    pub records: f64,
    pub bytes: f64,
    /// p50, p99 and p99.9.
    pub latency_ms: Option<[f64; 3]>,
    pub cpu_seconds: f64,
    /// See [`machine_cpu`](crate::host::machine_cpu).
    pub machine_cpu_seconds: f64,
    pub load_was_the_limit: bool,
}

impl Sample {
    /// The latency is that of the whole way, if the round wrote and read.
    pub fn of(Round { flow, broker_cpu_seconds, report }: &Round, machine_cpu_seconds: f64) -> Sample {
        Sample {
            seconds: report.seconds,
            requests: flow.requests as f64,
            records: flow.records as f64,
            bytes: flow.bytes as f64,
            latency_ms: report.consumed.as_ref().unwrap_or(flow).latency_ms.map(percentiles),
            cpu_seconds: *broker_cpu_seconds,
            machine_cpu_seconds,
            load_was_the_limit: report.generator.was_the_limit,
        }
    }

    /// Each request stands for one of `flow`. `others` is the machine's CPU time outside this process.
    pub fn of_floor(outcome: &Outcome, flow: &Flow, others: f64) -> Sample {
        let (requests, latencies) = (outcome.requests as f64, &outcome.latencies);
        let at = |quantile| latencies[(latencies.len() as f64 * quantile) as usize].as_secs_f64() * 1e3;
        Sample {
            seconds: outcome.seconds,
            requests,
            records: requests * flow.records as f64 / flow.requests as f64,
            bytes: requests * flow.bytes as f64 / flow.requests as f64,
            latency_ms: (!latencies.is_empty()).then(|| [0.5, 0.99, 0.999].map(at)),
            cpu_seconds: outcome.cpu_seconds,
            machine_cpu_seconds: outcome.cpu_seconds + others,
            load_was_the_limit: false,
        }
    }

    pub fn record(&self, table: &mut Table, name: &str, figures: Figures, column: usize) {
        self.record_broker(table, name, figures, column);
        // The machine's CPU time is not to be trusted where cores keep going to sleep.
        if !matches!(figures, Figures::Latency) {
            let (_, per, amount) = self.work(figures);
            let cost = self.machine_cpu_seconds / amount;
            table.record(&format!("{name} machine-cpu-s/{per}"), Better::Lower, column, cost);
        }
    }

    /// All but the machine's CPU time.
    pub fn record_broker(&self, table: &mut Table, name: &str, figures: Figures, column: usize) {
        let (rate, per, amount) = self.work(figures);
        if let Figures::Latency = figures {
            self.record_latency(table, name, column);
        } else {
            table.record(&format!("{name} {}", rate.0), Better::Higher, column, rate.1 / self.seconds);
        }
        table.record(&format!("{name} cpu-s/{per}"), Better::Lower, column, self.cpu_seconds / amount);
        if self.load_was_the_limit {
            table.note_limit(name, column);
        }
    }

    /// A unit and an amount for the rate, and then for the cost.
    fn work(&self, figures: Figures) -> ((&'static str, f64), &'static str, f64) {
        match figures {
            Figures::Requests | Figures::Latency => (("req/s", self.requests), "Mreq", self.requests / 1e6),
            Figures::Records => (("records/s", self.records), "Mrec", self.records / 1e6),
            Figures::Bytes => (("MB/s", self.bytes / 1e6), "GB", self.bytes / 1e9),
        }
    }

    pub fn record_latency(&self, table: &mut Table, name: &str, column: usize) {
        for (percentile, ms) in ["p50", "p99", "p99.9"].into_iter().zip(self.latency_ms.into_iter().flatten())
        {
            table.record(&format!("{name} {percentile}-ms"), Better::Lower, column, ms);
        }
    }
}

pub fn percentiles(latency: Latency) -> [f64; 3] {
    [latency.p50, latency.p99, latency.p999]
}
