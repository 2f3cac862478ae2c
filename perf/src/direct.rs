//! shardlog with `log.io.mode=direct`, beside Kafka, which has no such mode.

use anyhow::Result;

use crate::Setup;
use crate::brokers::{compare, start_warm};
use crate::table::{Better, Table};
use crate::workloads::{BATCH_1M, BATCH_16K, FETCH, LATENCY, SMALL};

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table = setup.table_beside_kafka(format!("Direct I/O, with {}", setup.placement.describe()));
    // Kafka ignores the key.
    let servers = &start_warm(setup, &[("log.io.mode", "direct")])?;
    for workload in [BATCH_1M, BATCH_16K, SMALL, FETCH, LATENCY] {
        compare(setup, &workload, servers, false, &mut table)?;
    }
    for (column, server) in servers.iter().enumerate() {
        table.record("memory loaded-MiB", Better::Lower, column, server.meter.peak_resident_mib()?);
    }
    Ok(table)
}
