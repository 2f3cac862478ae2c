//! Writing and reading over TLS, beside Kafka.

use std::time::Instant;

use anyhow::Result;

use super::Certified;
use crate::Setup;
use crate::brokers::{WARM_UP_SECONDS, in_turn};
use crate::table::Table;
use crate::workloads::{BATCH_16K, FETCH, Workload};

const PRODUCE: Workload = Workload { name: "tls-16k", ..BATCH_16K };
const CONSUME: Workload = Workload { name: "tls-fetch", seconds: 2.0, ..FETCH };

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table = setup.table_beside_kafka(format!("TLS, with {}", setup.placement.describe()));
    let certified = Certified::new("SSL", &[])?;
    let start = |column| certified.start(setup, column, &[]).and_then(|it| it.freeze().map(|()| it));
    let servers = &(0..setup.columns()).map(start).collect::<Result<Vec<_>>>()?;
    for workload in [CONSUME, PRODUCE] {
        in_turn(servers, |column, server| {
            let began = Instant::now();
            workload.prepare(setup, server)?;
            // Until it has been compiled, Java's AES is many times slower.
            while began.elapsed().as_secs_f64() < setup.seconds(WARM_UP_SECONDS[column] / 2.0) {
                let small = Workload { content: "--record-size 100 --batch-size 1000", ..workload };
                let turn = if workload.name == PRODUCE.name { small } else { workload };
                turn.run(setup, server, workload.name)?;
            }
            Ok(())
        })?;
        for _ in 0..setup.rounds(3) {
            in_turn(servers, |column, server| {
                let sample = workload.sample(setup, server)?;
                sample.record(&mut table, workload.name, workload.figures, column);
                Ok(())
            })?;
        }
        in_turn(servers, |_, server| server.delete(workload.name))?;
    }
    table.note("Both use TLS 1.3 with AES-256-GCM.".to_owned());
    Ok(table)
}
