//! The OpenMessaging Benchmark's usual shape on three brokers, through shardlog's client for both clusters.

use std::time::Instant;

use anyhow::Result;

use crate::brokers::WARM_UP_SECONDS;
use crate::cluster::Cluster;
use crate::load::{self, Round};
use crate::sample::{Figures, Sample};
use crate::table::{Better, Table};
use crate::{Setup, host};

const TOPIC: &str = "openmessaging";
const PARTITIONS: i32 = 100;
const SHAPE: &str = "client-end-to-end --record-size 1024 --connections 4 --members 4 --timeout 90 \
                     --producer-property acks=all --producer-property linger.ms=1 \
                     --producer-property batch.size=1048576";
const SECONDS: f64 = 4.0;
/// With three copies, this keeps a round within the page cache.
const RECORDS: u64 = 300_000;

pub fn measure(setup: &Setup) -> Result<Table> {
    let cores = setup.placement.describe().replace("the broker", "the brokers");
    let mut table = setup.table_beside_kafka(format!("OpenMessaging's shape on three brokers, with {cores}"));
    let mut clusters = vec![Cluster::shardlog(setup)?];
    if setup.columns() > 1 {
        clusters.push(Cluster::kafka(setup, &[])?);
    }
    let peak = format!("--num-records {}", setup.count(RECORDS));
    for (cluster, seconds) in clusters.iter().zip(WARM_UP_SECONDS) {
        // Three JVMs compile on the cores that one had.
        let (began, seconds) = (Instant::now(), setup.seconds(seconds * 2.0));
        eprintln!("warming {} up for {seconds:.0} s", cluster.name());
        cluster.create(TOPIC, PARTITIONS)?;
        while began.elapsed().as_secs_f64() < seconds {
            sample(setup, cluster, "--rate 5000")?;
        }
        sample(setup, cluster, &peak)?;
    }

    let mut rates = Vec::new();
    for _ in 0..setup.rounds(3) {
        for (column, cluster) in clusters.iter().enumerate() {
            cluster.settle(setup)?;
            // The other cluster is not frozen: its timers and its compiler run on.
            let others = || -> Result<f64> {
                let others = clusters.iter().enumerate().filter(|(other, _)| *other != column);
                others.map(|(_, cluster)| cluster.cpu_seconds()).sum()
            };
            let before = others()?;
            let (mut sample, _) = sample(setup, cluster, &peak)?;
            sample.machine_cpu_seconds -= others()? - before;
            sample.record(&mut table, TOPIC, Figures::Bytes, column);
            rates.extend((column + 1 == clusters.len()).then_some(sample.records / sample.seconds));
        }
    }
    rates.sort_by(f64::total_cmp);
    let rate = (rates[rates.len() / 2] / 2.0).ceil();
    table.note(format!("End-to-end latency is at {rate} records a second: half of the last column's peak."));
    for _ in 0..setup.rounds(5) {
        for (column, cluster) in clusters.iter().enumerate() {
            // It may write as much as a round at the peak.
            cluster.settle(setup)?;
            let ((sample, unsent), stolen) =
                host::stolen_during(|| sample(setup, cluster, &format!("{peak} --rate {rate}")))?;
            if unsent > 0 {
                table.note(format!("In one round {} did not sustain that rate.", cluster.name()));
            }
            sample.record_latency(&mut table, "openmessaging end-to-end", column);
            table.record("openmessaging end-to-end stolen-ms", Better::Neither, column, stolen * 1e3);
        }
    }
    Ok(table)
}

/// A round, whose CPU time is that of all three brokers, and the records that were due and never sent.
fn sample(setup: &Setup, cluster: &Cluster, flags: &str) -> Result<(Sample, u64)> {
    let (seconds, threads) = (setup.seconds(SECONDS), setup.placement.load_threads());
    let (line, first) =
        (format!("{SHAPE} {flags} --threads {threads} --duration {seconds}"), &cluster.servers[0]);
    let before = cluster.cpu_seconds()?;
    let (mut report, machine) =
        host::machine_cpu(&first.data_dir, || load::report(setup, first, TOPIC, &line))?;
    let unsent = std::mem::take(&mut report.unsent_records);
    Ok((
        Sample { cpu_seconds: cluster.cpu_seconds()? - before, ..Sample::of(&Round::of(report)?, machine) },
        unsent,
    ))
}
