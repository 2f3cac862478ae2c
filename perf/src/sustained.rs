//! Five minutes of writes as fast as they are taken: far more than the page cache holds, so the disk sets the pace.

use anyhow::Result;
use shardlog_bench::Sample as Totals;

use crate::brokers::{in_turn, start_warm};
use crate::sample::{Figures, Sample};
use crate::table::{Better, Table};
use crate::workloads::{BATCH_16K, Workload};
use crate::{Setup, host};

const SETTINGS: [(&str, &str); 1] = [("log.retention.check.interval.ms", "1000")];
/// About 6 GB over 16 partitions: old enough to have been written back before it is deleted.
const CONFIGS: [(&str, &str); 2] = [("segment.bytes", "134217728"), ("retention.bytes", "268435456")];
const SUSTAINED: Workload = Workload { name: "sustained", seconds: 300.0, records: None, ..BATCH_16K };

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table =
        setup.table_beside_kafka(format!("Sustained writes, with {}", setup.placement.describe()));
    let (servers, name) = (&start_warm(setup, &SETTINGS)?, SUSTAINED.name);
    eprintln!("{name}: shardlog bench {}", SUSTAINED.command(setup));
    for _ in 0..setup.rounds(1) {
        in_turn(servers, |column, server| {
            server.create(name, SUSTAINED.partitions, &CONFIGS)?;
            server.settle(setup)?;
            let (round, machine) =
                host::machine_cpu(&server.data_dir, || SUSTAINED.run(setup, server, name))?;
            let sample = Sample::of(&round, machine);
            sample.record(&mut table, name, Figures::Bytes, column);
            let slowest = slowest_second(&round.report.timeline).unwrap_or(round.flow.megabytes_per_second);
            table.record("sustained slowest-second MB/s", Better::Higher, column, slowest);
            sample.record_latency(&mut table, name, column);
            table.record("sustained max-ms", Better::Lower, column, round.latency_ms()?.max);
            table.record("sustained peak-MiB", Better::Lower, column, server.meter.peak_resident_mib()?);
            server.delete(name)
        })?;
    }
    Ok(table)
}

/// The least MB/s over any stretch of about a second.
fn slowest_second(timeline: &[Totals]) -> Option<f64> {
    let rates = timeline.iter().filter_map(|from| {
        let to = timeline.iter().find(|to| to.seconds >= from.seconds + 1.0)?;
        Some((to.produced - from.produced).bytes as f64 / 1e6 / (to.seconds - from.seconds))
    });
    rates.reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use shardlog_bench::Counts;

    use super::*;

    #[test]
    fn a_stall_is_found_wherever_it_starts() {
        let totals = |(half_seconds, megabytes): (u8, u64)| Totals {
            seconds: f64::from(half_seconds) / 2.0,
            produced: Counts { bytes: megabytes * 1_000_000, ..Counts::default() },
            ..Totals::default()
        };
        let timeline: Vec<_> = (0..).zip([0, 50, 51, 53, 100, 150]).map(totals).collect();
        assert_eq!((slowest_second(&timeline), slowest_second(&timeline[..2])), (Some(3.0), None));
    }
}
