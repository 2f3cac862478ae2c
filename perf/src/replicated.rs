//! Three brokers of shardlog and three of Kafka, in alternating rounds: three replicas, and `acks=all`.
//!
//! Neither cluster is frozen for the other's turn, since its brokers would take each other for dead.

use std::time::Instant;

use anyhow::{Context, Result};

use crate::Setup;
use crate::brokers::WARM_UP_SECONDS;
use crate::cluster::Cluster;
use crate::load::{self, Round};
use crate::table::{Better, Table};

const TOPIC: &str = "replicated";
const PARTITIONS: i32 = 100;
const SHAPE: &str = "--record-size 1000 --batch-size 16384 --connections 4 --in-flight 5";
const SECONDS: f64 = 3.0;
/// With three copies, this keeps a round within the page cache.
const RECORDS: u64 = 300_000;

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("Three brokers and three replicas, with {}", setup.placement.describe());
    let mut table = setup.table_beside_kafka(title.replace("the broker", "the brokers"));
    let mut clusters = vec![Cluster::shardlog(setup)?];
    if setup.columns() > 1 {
        clusters.push(Cluster::kafka(setup, &[])?);
    }
    for (cluster, seconds) in clusters.iter().zip(WARM_UP_SECONDS) {
        warm_up(setup, cluster, seconds)?;
        cluster.create(TOPIC, PARTITIONS)?;
        produce(setup, cluster, TOPIC, SHAPE, RECORDS)?;
    }

    let mut last_columns_rates = Vec::new();
    for _ in 0..setup.rounds(5) {
        for (column, cluster) in clusters.iter().enumerate() {
            cluster.settle(setup)?;
            let before = cluster.cpu_seconds()?;
            let flow = produce(setup, cluster, TOPIC, SHAPE, RECORDS)?.flow;
            let cost = (cluster.cpu_seconds()? - before) / flow.bytes as f64 * 1e9;
            table.record("replicated MB/s", Better::Higher, column, flow.megabytes_per_second);
            table.record("replicated cpu-s/GB", Better::Lower, column, cost);
            last_columns_rates.extend((column + 1 == clusters.len()).then_some(flow.records_per_second));
        }
    }

    last_columns_rates.sort_by(f64::total_cmp);
    let rate = (last_columns_rates[last_columns_rates.len() / 2] / 2.0).ceil();
    table.note(format!("End-to-end latency is at {rate} records a second: half of the last column's rate."));
    let rate = load::rate_flags(rate, setup.placement.pacing());
    let workload = format!("end-to-end {SHAPE} {rate} --duration {}", setup.seconds(SECONDS));
    for _ in 0..setup.rounds(5) {
        for (column, cluster) in clusters.iter().enumerate() {
            cluster.settle_for_latency(setup)?;
            let report = load::report(setup, &cluster.servers[0], TOPIC, &workload)?;
            let latency =
                report.consumed.and_then(|flow| flow.latency_ms).context("no record was consumed")?;
            table.record("end-to-end p50-ms", Better::Lower, column, latency.p50);
            table.record("end-to-end p99-ms", Better::Lower, column, latency.p99);
            if report.unsent_records > 0 {
                table.note(format!("In one round {} did not sustain that rate.", cluster.name()));
            }
        }
    }
    Ok(table)
}

fn produce(setup: &Setup, cluster: &Cluster, topic: &str, shape: &str, records: u64) -> Result<Round> {
    let (seconds, threads) = (setup.seconds(SECONDS), setup.placement.load_threads());
    let workload = format!(
        "produce {shape} --threads {threads} --duration {seconds} --num-records {}",
        setup.count(records)
    );
    Round::run(setup, &cluster.servers[0], topic, &workload)
}

fn warm_up(setup: &Setup, cluster: &Cluster, seconds: f64) -> Result<()> {
    // Three JVMs compile on the cores that one had.
    let seconds = setup.seconds(seconds * 2.0);
    eprintln!("warming {} up for {seconds:.0} s", cluster.name());
    cluster.create("warm", PARTITIONS)?;
    let rate = load::rate_flags(5000.0, setup.placement.pacing());
    let (began, read) = (Instant::now(), format!("end-to-end {rate} --duration {}", setup.seconds(1.0)));
    while began.elapsed().as_secs_f64() < seconds {
        // Mostly small requests: they run the same code far more often, and leave little on the disk.
        produce(setup, cluster, "warm", "--record-size 100 --batch-size 0 --connections 4", 100_000)?;
        produce(setup, cluster, "warm", SHAPE, 20_000)?;
        load::report(setup, &cluster.servers[0], "warm", &read)?;
    }
    cluster.servers[0].delete("warm")
}
