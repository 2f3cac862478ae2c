//! The rate that a byte quota lets through, to a load that ignores throttle times and is spread over two shards.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use shardlog_client::admin::QuotaEntity;

use super::admin;
use crate::Setup;
use crate::admin::retry;
use crate::host::join;
use crate::load::Round;
use crate::server::Server;
use crate::table::{Better, Table};

const BYTES_PER_SECOND: f64 = 20e6;
/// A client that has been idle may use a second's worth at once, which is 5% of this.
const SECONDS: f64 = 20.0;
const LEAST_SECONDS: f64 = 2.0;
const TOPIC: &str = "limited";

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = "Byte quotas, with 8 connections on two shards".to_owned();
    let mut table = Table::new(title, &["Measured", "Quota"], &["Measured / quota"]);
    let server = Server::shardlog(setup, &["shard.count=2"])?;
    server.first_acknowledgement()?;
    // Each connection has partitions of both shards, so that none moves.
    server.create(TOPIC, 64, &[])?;
    let seconds = setup.seconds(SECONDS).max(LEAST_SECONDS);
    for (name, key, workload) in [
        ("produce MB/s", "producer_byte_rate", "produce --record-size 1000"),
        ("fetch MB/s", "consumer_byte_rate", "consume --repeat --fetch-size 65536"),
    ] {
        admin(&server)?
            .alter_quotas(&QuotaEntity::client_id("shardlog-bench"), &[(key, Some(BYTES_PER_SECOND))])?;
        let line = format!("{workload} --connections 8 --duration {seconds}");
        for _ in 0..setup.rounds(1) {
            let round = thread::scope(|scope| {
                let load = scope.spawn(|| Round::run(setup, &server, TOPIC, &line));
                let half = Duration::from_secs_f64(seconds / 2.0);
                thread::sleep(half);
                let spread = retry(half / 10, half, || check_spread(&server));
                let round = join(load)?;
                spread.map(|()| round)
            })?;
            table.record(name, Better::Higher, 0, round.flow.bytes as f64 / round.report.seconds / 1e6);
            table.record(name, Better::Higher, 1, BYTES_PER_SECOND / 1e6);
        }
    }
    Ok(table)
}

fn check_spread(server: &Server) -> Result<()> {
    let shards: Vec<Value> = serde_json::from_str(&server.http("/api/shards", None)?)?;
    let counts = Vec::from_iter(shards.iter().map(|shard| shard["connections"].as_u64().unwrap_or(0)));
    ensure!(counts.iter().all(|&count| count > 0), "the shards have {counts:?} of the load's connections");
    Ok(())
}
