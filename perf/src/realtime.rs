//! What real-time priority does for latency, in shardlog and in Kafka.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use crate::brokers::{compare, start_warm};
use crate::server::Server;
use crate::table::Table;
use crate::workloads::LATENCY;
use crate::{Setup, host};

/// How the names of Kafka's network and I/O threads begin. Its compiler and its collector would only be in their way.
const REQUEST_THREADS: &str = "data-plane-";

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table =
        setup.table_beside_kafka(format!("Real-time priority, with {}", setup.placement.describe()));
    // Kafka ignores the key.
    let reversed = start_warm(setup, &[("shard.realtime", "off")])?;
    table.add_column("shardlog, off", "Than off");
    if let Some(kafka) = reversed.get(1) {
        raise_request_threads(kafka)?;
        table.add_column("Kafka, real-time", "Than Kafka, real-time");
    }
    let mut servers = start_warm(setup, &[])?;
    servers.extend(reversed);
    compare(setup, &LATENCY, &servers, false, &mut table).map(|()| table)
}

fn raise_request_threads(kafka: &Server) -> Result<()> {
    let mut raised = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", kafka.meter.pid))? {
        let thread = thread?;
        if fs::read_to_string(thread.path().join("comm"))?.starts_with(REQUEST_THREADS) {
            let id = thread.file_name().to_str().context("a thread's id is a number")?.parse()?;
            ensure!(
                host::try_realtime_priority(Pid::from_raw(id))?,
                "`realtime` needs root, or `ulimit -r 2`"
            );
            raised += 1;
        }
    }
    ensure!(raised > 0, "Kafka has no threads named {REQUEST_THREADS}*");
    Ok(())
}
