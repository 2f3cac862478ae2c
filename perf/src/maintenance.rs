//! shardlog's produce latency while retention and compaction run, against that without them.
//!
//! Two topics are filled at a steady rate, for as long as a round lasts. Just before the round they
//! get a retention time and a compaction lag that their oldest records are about to reach, so their
//! segments come due one after another all through it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::Setup;
use crate::host::join;
use crate::load::Round;
use crate::server::Server;
use crate::table::{Better, Table};
use crate::workloads::LATENCY;

const SETTINGS: [&str; 2] = ["log.retention.check.interval.ms=100", "log.cleaner.backoff.ms=100"];
const WINDOW_SECONDS: f64 = 4.0;
/// Shorter than this, a window is over before a segment has come due.
const LEAST_WINDOW_SECONDS: f64 = 2.0;
/// Lets the load start before anything comes due.
const MARGIN: Duration = Duration::from_millis(200);
const PARTITIONS: i32 = 4;
const EXPIRING: &str = "expiring";
const COMPACTING: &str = "compacting";
const WITHOUT: usize = 0;
const WITH: usize = 1;

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("Latency under retention and compaction, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["Without", "With"], &["With / without"]);
    let server = Server::shardlog(setup, &SETTINGS)?;
    server.first_acknowledgement()?;
    let seconds = setup.seconds(WINDOW_SECONDS).max(LEAST_WINDOW_SECONDS);
    let latency = |seconds: f64| {
        let line = LATENCY.command_lasting(setup, seconds, setup.placement.pacing());
        Round::run(setup, &server, "latency", &line)
    };
    latency(1.0)?;

    for _ in 0..setup.rounds(5) {
        let began = fill(setup, &server, seconds)?;
        server.settle_for_latency(setup)?;
        record(&mut table, WITHOUT, &latency(seconds)?)?;

        server.settle_for_latency(setup)?;
        let sizes = || anyhow::Ok([server.log_bytes(EXPIRING)?, server.log_bytes(COMPACTING)?]);
        let (before, age) = (sizes()?, (began.elapsed() + MARGIN).as_millis().to_string());
        server.configure(EXPIRING, &[("retention.ms", &age)])?;
        server.configure(COMPACTING, &[("cleanup.policy", "compact"), ("min.compaction.lag.ms", &age)])?;
        record(&mut table, WITH, &latency(seconds)?)?;
        for ((job, before), after) in ["retention", "compaction"].into_iter().zip(before).zip(sizes()?) {
            let removed = before.saturating_sub(after);
            ensure!(removed > before / 10, "{job} removed only {removed} of {before} bytes during the round");
            table.record(&format!("MB removed by {job}"), Better::Neither, WITH, removed as f64 / 1e6);
        }
        [EXPIRING, COMPACTING].into_iter().try_for_each(|topic| server.delete(topic))?;
    }
    Ok(table)
}

/// Fills both topics side by side, and returns when that began.
fn fill(setup: &Setup, server: &Server, seconds: f64) -> Result<Instant> {
    let segment_bytes = |usual| setup.count(usual).max(1 << 20).to_string();
    server.create(EXPIRING, PARTITIONS, &[("segment.bytes", &segment_bytes(8 << 20))])?;
    let eager = ("min.cleanable.dirty.ratio", "0.01");
    server.create(COMPACTING, PARTITIONS, &[("segment.bytes", &segment_bytes(4 << 20)), eager])?;

    // Slow enough for any build, and fast enough to fill several segments.
    let (large, keyed) = (setup.count(150_000).max(20_000), setup.count(500_000).max(100_000));
    let large = format!("produce --record-size 1000 --rate {large} --sleep --duration {seconds}");
    let keyed = format!("client-produce --keys {} --rate {keyed} --duration {seconds}", keyed / 5);
    let began = Instant::now();
    thread::scope(|scope| {
        let expiring = scope.spawn(|| Round::run(setup, server, EXPIRING, &large));
        Round::run(setup, server, COMPACTING, &keyed)?;
        join(expiring)
    })?;
    Ok(began)
}

fn record(table: &mut Table, column: usize, round: &Round) -> Result<()> {
    let latency = round.latency_ms()?;
    for (name, value) in [("p50-ms", latency.p50), ("p99-ms", latency.p99), ("p99.9-ms", latency.p999)] {
        table.record(name, Better::Lower, column, value);
    }
    let busy = round.broker_cpu_seconds / round.report.seconds * 100.0;
    table.record("broker CPU, % of a core", Better::Neither, column, busy);
    Ok(())
}
