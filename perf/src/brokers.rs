//! shardlog and Kafka on the same work, in alternating rounds. One is frozen while the other runs.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::load::{self, Round};
use crate::server::Server;
use crate::table::{Better, Table};
use crate::{Measurement, Setup};

/// By column. Kafka's compiler shares its core with the work, and needs this long to finish.
pub const WARM_UP_SECONDS: [f64; 2] = [2.0, 40.0];

#[derive(Clone, Copy)]
enum Figures {
    Requests,
    Bytes,
    Latency,
}

struct Workload {
    measurement: Measurement,
    name: &'static str,
    /// A subcommand of `shardlog bench`, and its flags.
    load: &'static str,
    partitions: i32,
    /// A round ends at this time or at this many records, which keeps it within the page cache.
    seconds: f64,
    records: Option<u64>,
    figures: Figures,
}

const SMALL: Workload = Workload {
    measurement: Measurement::Small,
    name: "small",
    load: "produce --record-size 100 --batch-size 0 --connections 32 --in-flight 5",
    partitions: 16,
    seconds: 2.0,
    records: Some(3_000_000),
    figures: Figures::Requests,
};
const BATCH_16K: Workload = Workload {
    measurement: Measurement::Batch16k,
    name: "16k",
    load: "produce --record-size 1000 --batch-size 16384 --connections 8 --in-flight 5",
    records: Some(600_000),
    figures: Figures::Bytes,
    ..SMALL
};
const BATCH_1M: Workload = Workload {
    measurement: Measurement::Batch1m,
    name: "1m",
    load: "produce --record-size 1000 --batch-size 1000000 --connections 8 --in-flight 2",
    ..BATCH_16K
};
const PARTITIONS_1000: Workload =
    Workload { measurement: Measurement::Partitions1000, name: "1000p", partitions: 1000, ..BATCH_16K };
const FETCH: Workload = Workload {
    measurement: Measurement::Fetch,
    name: "fetch",
    load: "consume --repeat --connections 4",
    seconds: 1.0,
    records: None,
    ..BATCH_16K
};
const LATENCY: Workload = Workload {
    measurement: Measurement::Latency,
    name: "latency",
    load: load::LATENCY,
    seconds: 3.0,
    records: None,
    figures: Figures::Latency,
    ..SMALL
};
const WORKLOADS: [Workload; 6] = [SMALL, BATCH_16K, BATCH_1M, PARTITIONS_1000, FETCH, LATENCY];

pub fn is_wanted(setup: &Setup) -> bool {
    setup.wants(Measurement::Start) || chosen(setup).next().is_some()
}

fn chosen(setup: &Setup) -> impl Iterator<Item = Workload> {
    WORKLOADS.into_iter().filter(|workload| setup.wants(workload.measurement))
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table = setup.table_beside_kafka(format!("Brokers, with {}", setup.placement.describe()));
    let servers = &start(setup, setup.columns(), &mut table)?;
    if chosen(setup).next().is_none() {
        return Ok(table);
    }
    in_turn(servers, |column, server| warm_up(setup, server, WARM_UP_SECONDS[column]))?;
    chosen(setup).try_for_each(|workload| workload.compare(setup, servers, &mut table))?;
    for (column, server) in servers.iter().enumerate() {
        table.record("memory loaded-MiB", Better::Lower, column, server.meter.peak_resident_mib()?);
    }
    Ok(table)
}

/// Starts each broker several times, in a new directory, and returns the last of each, frozen.
fn start(setup: &Setup, count: usize, table: &mut Table) -> Result<Vec<Server>> {
    let timed = setup.wants(Measurement::Start);
    let mut servers = Vec::new();
    for rounds_left in (0..if timed { setup.rounds(3) } else { 1 }).rev() {
        for column in 0..count {
            let server = if column == 0 { Server::shardlog(setup, &[]) } else { Server::kafka(setup) }?;
            let took = server.first_acknowledgement()?;
            if timed {
                table.record("start first-ack-s", Better::Lower, column, took.as_secs_f64());
            }
            if rounds_left == 0 {
                thread::sleep(Duration::from_secs_f64(setup.seconds(2.0)));
                table.record("memory idle-MiB", Better::Lower, column, server.meter.resident_mib()?);
                server.freeze()?;
                servers.push(server);
            }
        }
    }
    Ok(servers)
}

/// Thaws each broker for its turn.
fn in_turn(servers: &[Server], mut turn: impl FnMut(usize, &Server) -> Result<()>) -> Result<()> {
    servers.iter().enumerate().try_for_each(|(column, server)| {
        server.thaw()?;
        turn(column, server)?;
        server.freeze()
    })
}

fn warm_up(setup: &Setup, server: &Server, seconds: f64) -> Result<()> {
    let (began, seconds) = (Instant::now(), setup.seconds(seconds));
    eprintln!("warming {} up for {seconds:.0} s", server.name);
    // Mostly small requests: they run the same code far more often, and leave little on the disk.
    let mix = [
        (Workload { records: Some(500_000), ..SMALL }, "mixed"),
        (Workload { records: Some(20_000), ..BATCH_1M }, "mixed"),
        (Workload { records: Some(50_000), ..BATCH_16K }, "even"),
        (Workload { seconds: 0.3, ..FETCH }, "even"),
    ];
    while began.elapsed().as_secs_f64() < seconds {
        mix.iter().try_for_each(|(workload, topic)| workload.run(setup, server, topic).map(drop))?;
    }
    ["mixed", "even"].into_iter().try_for_each(|topic| server.delete(topic))
}

impl Workload {
    fn run(&self, setup: &Setup, server: &Server, topic: &str) -> Result<Round> {
        let (seconds, threads) = (setup.seconds(self.seconds), setup.placement.load_threads());
        let limit =
            self.records.map_or(String::new(), |records| format!(" --num-records {}", setup.count(records)));
        Round::run(
            setup,
            server,
            topic,
            &format!("{} --threads {threads} --duration {seconds}{limit}", self.load),
        )
    }

    fn compare(&self, setup: &Setup, servers: &[Server], table: &mut Table) -> Result<()> {
        let (topic, rounds) = (self.name, setup.rounds(5));
        eprintln!("{topic}: shardlog bench {}", self.load);
        in_turn(servers, |_, server| {
            server.create(topic, self.partitions, &[])?;
            if self.measurement == Measurement::Fetch {
                Workload { seconds: 60.0, ..BATCH_16K }.run(setup, server, topic)?;
            }
            // A first round, which is not counted, opens the logs and warms this path.
            self.run(setup, server, topic).map(drop)
        })?;
        let mut limited = vec![0; servers.len()];
        for _ in 0..rounds {
            in_turn(servers, |column, server| {
                match self.measurement {
                    Measurement::Latency => server.settle_for_latency(setup)?,
                    _ => server.settle(setup)?,
                }
                let round = self.run(setup, server, topic)?;
                limited[column] += u32::from(round.report.generator.was_the_limit);
                self.record(&round, column, table)
            })?;
        }
        for (server, limited) in servers.iter().zip(limited).filter(|(_, limited)| *limited > 0) {
            let name = &server.name;
            table.note(format!(
                "In {limited} of {name}'s {rounds} `{topic}` rounds, the load generator was the limit."
            ));
        }
        in_turn(servers, |_, server| server.delete(topic))
    }

    fn record(&self, round: &Round, column: usize, table: &mut Table) -> Result<()> {
        let mut record =
            |unit, better, value| table.record(&format!("{} {unit}", self.name), better, column, value);
        let (flow, cpu) = (&round.flow, round.broker_cpu_seconds);
        match self.figures {
            Figures::Requests => record("req/s", Better::Higher, flow.requests_per_second),
            Figures::Bytes => record("MB/s", Better::Higher, flow.megabytes_per_second),
            Figures::Latency => {
                let latency = round.latency_ms()?;
                record("p50-ms", Better::Lower, latency.p50);
                record("p99-ms", Better::Lower, latency.p99);
                record("p99.9-ms", Better::Lower, latency.p999);
            }
        }
        match self.figures {
            Figures::Bytes => record("cpu-s/GB", Better::Lower, cpu / flow.bytes as f64 * 1e9),
            _ => record("cpu-s/Mreq", Better::Lower, cpu / flow.requests as f64 * 1e6),
        }
        Ok(())
    }
}
