//! What being watched costs: a scrape and an open console, each once a second; and a scrape of 10,000 partitions.
//!
//! Two rounds of the same load differ by more than the cost. So the load runs on, and the quarter second that holds
//! one second's calls is compared with the quarters just before and after it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shardlog_wire::StrBytes;
use shardlog_wire::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_wire::messages::{FindCoordinatorRequest, OffsetCommitRequest};

use crate::Setup;
use crate::admin::{TIMEOUT, check, name, retry};
use crate::host::join;
use crate::server::Server;
use crate::table::{Better, Table};
use crate::workloads::{SMALL, Workload};

/// A scrape, and what the console's first page asks for. It asks for less of the traffic, and for the disks only
/// every fifth second.
const CALLS: [&str; 5] =
    ["/metrics", "/api/cluster", "/api/traffic", "/api/cluster/unhealthy", "/api/cluster/disks"];
const QUARTER: Duration = Duration::from_millis(250);
const SECONDS_PER_ROUND: u64 = 4;
const TOPICS: u64 = 100;
const PARTITIONS_EACH: i32 = 100;
const GROUP: &str = "watched";

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("A scrape and an open console, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["shardlog"], &[]);
    let server = &Server::shardlog(setup, &[])?;
    server.first_acknowledgement()?;
    under_load(setup, server, &mut table)?;
    with_many_partitions(setup, server, &mut table)?;
    Ok(table)
}

fn watch(server: &Server) -> Result<()> {
    CALLS.iter().try_for_each(|path| server.http(path, None).map(drop))
}

fn under_load(setup: &Setup, server: &Server, table: &mut Table) -> Result<()> {
    let (seconds, mut costs) = (setup.count(SECONDS_PER_ROUND), Vec::new());
    let load = Workload { seconds: (seconds + 1) as f64 / setup.options.scale, records: None, ..SMALL };
    for _ in 0..setup.rounds(12) {
        SMALL.prepare(setup, server)?;
        commit(server, SMALL.name, SMALL.partitions)?;
        server.settle(setup)?;
        let (round, found) = thread::scope(|scope| {
            let before = Reading::take(server)?;
            let load = scope.spawn(|| load.run(setup, server, SMALL.name));
            while !load.is_finished() && Reading::take(server)?.records == before.records {
                thread::sleep(Duration::from_millis(10));
            }
            let found = (0..seconds).map(|_| cost_of_one_second(server)).collect::<Result<Vec<_>>>();
            anyhow::Ok((join(load)?, found?))
        })?;
        table.record("small req/s", Better::Neither, 0, round.flow.requests_per_second);
        if round.report.generator.was_the_limit {
            table.note_limit(SMALL.name, 0);
        }
        costs.extend(found);
        server.delete(SMALL.name)?;
    }
    let count = costs.len() as f64;
    let mean = costs.iter().sum::<f64>() / count;
    let variance = costs.iter().map(|cost| (cost - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
    table.record("small throughput-lost %", Better::Neither, 0, mean * 100.0);
    table.record("small two-standard-errors %", Better::Neither, 0, 200.0 * (variance / count).sqrt());
    table.note(format!("The loss is the mean of {count} seconds, each with calls to {}.", CALLS.join(", ")));
    Ok(())
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    records: f64,
}

impl Reading {
    fn take(server: &Server) -> Result<Reading> {
        let totals: serde_json::Value = serde_json::from_str(&server.http("/api/totals", None)?)?;
        Ok(Reading { records: totals["produced_records"].as_f64().context("no count")?, at: Instant::now() })
    }

    /// The reading a quarter second after this, or once `work` is done.
    fn next(self, server: &Server, work: impl FnOnce() -> Result<()>) -> Result<Reading> {
        work()?;
        thread::sleep(QUARTER.saturating_sub(self.at.elapsed()));
        Reading::take(server)
    }
}

/// The share of a second's requests that the calls displace.
fn cost_of_one_second(server: &Server) -> Result<f64> {
    thread::sleep(QUARTER);
    let start = Reading::take(server)?;
    let before = start.next(server, || Ok(()))?;
    let after = before.next(server, || watch(server))?;
    let end = after.next(server, || Ok(()))?;
    ensure!(before.records > start.records && end.records > after.records, "the load stood still");
    let quiet_seconds = ((before.at - start.at) + (end.at - after.at)).as_secs_f64();
    let quiet_rate = (before.records - start.records + end.records - after.records) / quiet_seconds;
    Ok((after.at - before.at).as_secs_f64() - (after.records - before.records) / quiet_rate)
}

fn with_many_partitions(setup: &Setup, server: &Server, table: &mut Table) -> Result<()> {
    let topics = setup.count(TOPICS);
    for topic in (0..topics).map(|number| format!("topic-{number}")) {
        server.create(&topic, PARTITIONS_EACH, &[])?;
        commit(server, &topic, PARTITIONS_EACH)?;
    }
    server.rest(setup)?;
    let label = format!("{} partitions,", topics * PARTITIONS_EACH as u64);
    for _ in 0..setup.rounds(12) {
        let began = Instant::now();
        let text = server.http("/metrics", None)?;
        table.record(&format!("{label} scrape ms"), Better::Neither, 0, began.elapsed().as_secs_f64() * 1e3);
        let lags = text.lines().filter(|line| line.starts_with("shardlog_group_lag_records{")).count();
        ensure!(lags as u64 >= topics, "the scrape has the lags of {lags} of {topics} topics");

        let before = server.meter.cpu()?;
        watch(server)?;
        let cpu_ms = (server.meter.cpu()? - before).as_secs_f64() * 1e3;
        table.record(&format!("{label} scrape and console cpu-ms"), Better::Neither, 0, cpu_ms);
        thread::sleep(Duration::from_secs_f64(setup.seconds(1.0)));
    }
    Ok(())
}

/// Gives a group an offset in each partition, so that a scrape has its lag to find.
fn commit(server: &Server, topic: &str, partitions: i32) -> Result<()> {
    let partition = |index| OffsetCommitRequestPartition::default().with_partition_index(index);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(topic))
        .with_partitions((0..partitions).map(partition).collect());
    let group = StrBytes::from_static_str(GROUP);
    let request = OffsetCommitRequest::default().with_group_id(group.clone().into()).with_topics(vec![topic]);
    retry(Duration::from_millis(20), TIMEOUT, || {
        check(server.call(&FindCoordinatorRequest::default().with_key(group.clone()), 3)?.error_code)?;
        server.call(&request, 8)?.topics[0].partitions.iter().try_for_each(|it| check(it.error_code))
    })
}
