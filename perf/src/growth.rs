//! What shardlog's memory and CPU time do when one thing about its load grows tenfold.

use anyhow::Result;

use crate::Setup;
use crate::load::Round;
use crate::server::Server;
use crate::table::{Better, Table};
use crate::workloads::{BATCH_16K, SMALL, Workload};

const TOPIC: &str = "growth";
/// Of 1,000 bytes. Index entries gather in memory until a checkpoint, which comes after 4 GiB at the latest.
const DATA_RECORDS: u64 = 4_500_000;

/// The loads, each with what grows in it `times` its base.
fn workloads(times: u16) -> [Workload; 4] {
    let (records, connections) = (Some(u64::from(times) * DATA_RECORDS), usize::from(times) * 500);
    [
        Workload { name: "data", seconds: 600.0, records, ..BATCH_16K },
        Workload { name: "connections", connections, ..SMALL },
        Workload { name: "partitions", partitions: i32::from(times) * 1000, ..BATCH_16K },
        // Its producers wait for no reply, so only the broker can hold them back.
        Workload {
            name: "overload",
            content: "--record-size 1000 --batch-size 16384 --acks 0",
            connections: 64,
            synced: true,
            seconds: f64::from(times),
            records: None,
            ..BATCH_16K
        },
    ]
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("Ten times the load, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["Base", "Ten times"], &["Ten times / base"]);
    for _ in 0..setup.rounds(1) {
        for (base, tenfold) in workloads(1).into_iter().zip(workloads(10)) {
            for (column, workload) in [base, tenfold].into_iter().enumerate() {
                let (name, server) = (workload.name, Server::shardlog(setup, &[])?);
                server.first_acknowledgement()?;
                workload.create(&server, TOPIC)?;
                server.write_to_each(setup, TOPIC, workload.partitions)?;
                server.settle(setup)?;
                let Round { flow, broker_cpu_seconds, .. } = workload.run(setup, &server, TOPIC)?;
                let cpu_us = broker_cpu_seconds * 1e6 / flow.requests as f64;
                table.record(&format!("{name} cpu-us/request"), Better::Lower, column, cpu_us);
                let peak = server.meter.peak_resident_mib()?;
                table.record(&format!("{name} peak-MiB"), Better::Lower, column, peak);
            }
        }
    }
    Ok(table)
}
