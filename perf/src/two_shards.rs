//! What a second shard adds to the cost of a request. Each connection writes to the partitions of both.

use anyhow::Result;

use crate::Setup;
use crate::brokers::in_turn;
use crate::sample::Figures;
use crate::server::Server;
use crate::table::Table;
use crate::workloads::{BATCH_16K, SMALL};

pub fn measure(setup: &Setup) -> Result<Table> {
    let title = format!("One shard against two, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["One shard", "Two shards"], &["Times better with one"]);
    let start = |count| {
        let server = Server::shardlog(setup, &[count])?;
        server.first_acknowledgement().map(|_| server)
    };
    let servers = &[start("shard.count=1")?, start("shard.count=2")?];
    for workload in [BATCH_16K, SMALL] {
        in_turn(servers, |_, server| workload.prepare(setup, server))?;
        for _ in 0..setup.rounds(5) {
            in_turn(servers, |column, server| {
                workload
                    .sample(setup, server)
                    .map(|it| it.record(&mut table, workload.name, Figures::Requests, column))
            })?;
        }
        in_turn(servers, |_, server| server.delete(workload.name))?;
    }
    Ok(table)
}
