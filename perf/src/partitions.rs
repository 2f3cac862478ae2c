//! What many partitions cost a cluster of shardlog: the time that they take to fail over, and CPU while idle.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::SIGKILL;
use shardlog_bench::Topic;

use crate::Setup;
use crate::admin::{TIMEOUT, retry};
use crate::cluster::Cluster;
use crate::load::Round;
use crate::table::{Better, Table};

const FAILING_OVER: u64 = 3_000;
const IDLE: u64 = 10_000;
const IDLE_SECONDS: f64 = 10.0;

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table =
        Table::new(format!("Many partitions, with {}", setup.placement.describe()), &["shardlog"], &[]);
    let (mut cluster, rounds) = (Cluster::shardlog(setup)?, setup.rounds(3));

    let count = setup.count(FAILING_OVER);
    fill(setup, &cluster, "first", count)?;
    for (victim, is_controller) in (0..rounds).flat_map(|_| [("leader", false), ("controller", true)]) {
        let index = if is_controller { cluster.controller() } else { cluster.other_than_controller() }?;
        let took = fail_over(setup, &mut cluster, index)?;
        table.record(&format!("{count} partitions, kill-{victim} s"), Better::Neither, 0, took.as_secs_f64());
    }

    let total = setup.count(IDLE);
    fill(setup, &cluster, "second", total - count)?;
    // The first checkpoint after the writes syncs every log, which is work that they left and not the cost of idling.
    std::thread::sleep(Duration::from_secs_f64(setup.seconds(65.0)));
    cluster.settle(setup)?;
    for _ in 0..rounds {
        let (before, began) = (cluster.cpu()?, Instant::now());
        std::thread::sleep(Duration::from_secs_f64(setup.seconds(IDLE_SECONDS).max(1.0)));
        let busiest = cluster.cpu()?.into_iter().zip(before).map(|(after, before)| after - before).max();
        let share = busiest.unwrap_or_default().div_duration_f64(began.elapsed());
        table.record(&format!("{total} replicas, idle % of a core"), Better::Neither, 0, share * 100.0);
    }
    for server in &cluster.servers {
        table.record(
            &format!("{total} replicas, resident MiB"),
            Better::Neither,
            0,
            server.meter.resident_mib()?,
        );
    }
    Ok(table)
}

/// Creates a topic, and writes a few records for each of its partitions.
fn fill(setup: &Setup, cluster: &Cluster, topic: &str, partitions: u64) -> Result<()> {
    cluster.create(topic, partitions.try_into()?)?;
    let load =
        format!("produce --batch-size 0 --connections 1 --duration 600 --num-records {}", partitions * 5);
    Round::run(setup, &cluster.servers[0], topic, &load).map(drop)
}

/// The time from a kill until every partition has a leader that tells its offsets. Then mends the cluster.
fn fail_over(setup: &Setup, cluster: &mut Cluster, index: usize) -> Result<Duration> {
    cluster.even_out()?;
    cluster.settle(setup)?;
    let mut survivors = cluster.addresses();
    survivors.remove(index);
    let survey = || Ok(Topic::open(&survivors, "first", None, TIMEOUT)?.records());
    let records = survey()?;

    let began = Instant::now();
    cluster.servers[index].end(SIGKILL)?;
    let kept =
        retry(Duration::from_millis(20), TIMEOUT, survey).with_context(|| cluster.blame("the failover"))?;
    let took = began.elapsed();
    ensure!(kept == records, "{kept} of {records} records are left after the failover");

    cluster.servers[index].relaunch()?;
    cluster.wait_until_whole().map(|()| took)
}
