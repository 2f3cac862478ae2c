//! How soon a shardlog that holds much serves again, after `kill -9` and after a clean stop.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal::{self, SIGKILL, SIGTERM};
use shardlog_bench::Topic;

use crate::Setup;
use crate::admin::{TIMEOUT, retry};
use crate::load::Round;
use crate::server::Server;
use crate::table::{Better, Table};

const TOPIC: &str = "held";
const PARTITIONS: i32 = 1_000;
/// Of 1,000 bytes each.
const RECORDS: u64 = 10_000_000;

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("Restarts with {PARTITIONS} partitions, with {}", setup.placement.describe());
    let (mut table, records) = (Table::new(title, &["shardlog"], &[]), setup.count(RECORDS));
    for _ in 0..setup.rounds(1) {
        let mut server = Server::shardlog(setup, &[])?;
        server.first_acknowledgement()?;
        server.create(TOPIC, PARTITIONS, &[])?;
        server.settle(setup)?;
        let fill = format!("produce --record-size 1000 --num-records {records} --duration 3600");
        Round::run(setup, &server, TOPIC, &fill)?;
        table.record("logs, GB", Better::Neither, 0, server.log_bytes(TOPIC)? as f64 / 1e9);
        // At once, so that there is as much to scan as a broker under load has.
        for (name, signal) in [("after kill -9, s", SIGKILL), ("after a clean stop, s", SIGTERM)] {
            table.record(name, Better::Neither, 0, restart(&mut server, signal)?.as_secs_f64());
        }
    }
    Ok(table)
}

/// The time from the launch until every partition tells its offsets, and a record is acknowledged.
fn restart(server: &mut Server, signal: Signal) -> Result<Duration> {
    let address = [server.address.clone()];
    let survey = || Topic::open(&address, TOPIC, None, TIMEOUT).map(|topic| topic.records());
    let records = survey()?;
    server.end(signal)?;
    server.relaunch()?;
    // The survey's own pause between attempts to connect would be measured.
    retry(Duration::from_millis(1), TIMEOUT, || server.append("first", b"key"))
        .with_context(|| server.blame("the restart"))?;
    let kept = survey()?;
    let took = server.launched.elapsed();
    ensure!(kept == records, "{kept} of {records} records are left after the restart");
    Ok(took)
}
