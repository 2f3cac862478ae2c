//! shardlog, Kafka and the floor on the same work, in alternating rounds. A broker is frozen but for its turn.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::server::Server;
use crate::table::{Better, Table};
use crate::workloads::{self, BATCH_1M, BATCH_16K, FETCH, SMALL, Workload};
use crate::{Measurement, Setup, java_tools};

/// By column. Kafka's compiler shares its core with the work, and needs this long to finish.
pub const WARM_UP_SECONDS: [f64; 2] = [2.0, 40.0];
/// What the title of the table starts with.
pub const TITLE: &str = "Brokers, with ";
const IDLE_PARTITIONS: i32 = 10_000;

pub fn is_wanted(setup: &Setup) -> bool {
    setup.wants(Measurement::Start) || needs_warm_brokers(setup)
}

fn needs_warm_brokers(setup: &Setup) -> bool {
    setup.wants(Measurement::Java) || chosen(setup).next().is_some()
}

fn chosen(setup: &Setup) -> impl Iterator<Item = Workload> {
    // The rate with 10,000 partitions is judged by that with 100.
    let is_yardstick = |it| it == Measurement::Partitions100 && setup.wants(Measurement::Partitions10000);
    workloads::ALL.into_iter().filter(move |it| setup.wants(it.measurement) || is_yardstick(it.measurement))
}

pub fn measure(setup: &Setup) -> Result<Table> {
    let mut table = setup.table_beside_kafka(format!("{TITLE}{}", setup.placement.describe()));
    let servers = &start(setup, &mut table)?;
    if !needs_warm_brokers(setup) {
        return Ok(table);
    }
    let with_floor = !setup.options.no_floor;
    if with_floor {
        table.add_column("Floor", "Of the floor");
    }
    warm_up(setup, servers)?;
    let (usual, further): (Vec<_>, Vec<_>) = chosen(setup).partition(|it| it.measurement.is_usual());
    for (workloads, row) in [(usual, "memory loaded-MiB"), (further, "memory after-all-MiB")] {
        workloads
            .iter()
            .try_for_each(|workload| compare(setup, workload, servers, with_floor, &mut table))?;
        for (column, server) in servers.iter().enumerate().filter(|_| !workloads.is_empty()) {
            table.record(row, Better::Lower, column, server.meter.peak_resident_mib()?);
        }
    }
    if setup.wants(Measurement::Partitions10000) {
        table.divide("10000p rate over 100p", "10000p MB/s", "100p MB/s");
        table.record("10000p idle-KiB/partition", Better::Lower, 0, idle_kib_per_partition(setup)?);
    }
    if setup.wants(Measurement::Java) {
        java_tools::compare(setup, servers, &mut table)?;
    }
    Ok(table)
}

/// Starts each broker several times, in a new directory, and returns the last of each, frozen.
fn start(setup: &Setup, table: &mut Table) -> Result<Vec<Server>> {
    let timed = setup.wants(Measurement::Start);
    let mut servers = Vec::new();
    for rounds_left in (0..if timed { setup.rounds(3) } else { 1 }).rev() {
        for column in 0..setup.columns() {
            let server = Server::of_column(setup, column, &[])?;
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

/// A broker for each column, with these further settings: warm, and frozen.
pub fn start_warm(setup: &Setup, settings: &[(&str, &str)]) -> Result<Vec<Server>> {
    let start = |column| {
        let server = Server::of_column(setup, column, settings)?;
        server.first_acknowledgement()?;
        server.freeze().map(|()| server)
    };
    let servers = (0..setup.columns()).map(start).collect::<Result<Vec<_>>>()?;
    warm_up(setup, &servers).map(|()| servers)
}

/// Thaws each broker for its turn.
pub fn in_turn<T>(servers: &[Server], mut turn: impl FnMut(usize, &Server) -> Result<T>) -> Result<Vec<T>> {
    let thawed = |(column, server): (usize, &Server)| {
        server.thaw()?;
        let outcome = turn(column, server)?;
        server.freeze().map(|()| outcome)
    };
    servers.iter().enumerate().map(thawed).collect()
}

fn warm_up(setup: &Setup, servers: &[Server]) -> Result<()> {
    // Mostly small requests: they run the same code far more often, and leave little on the disk.
    let mix = [
        (Workload { records: Some(500_000), ..SMALL }, "mixed"),
        (Workload { records: Some(20_000), ..BATCH_1M }, "mixed"),
        (Workload { records: Some(50_000), ..BATCH_16K }, "even"),
        (Workload { seconds: 0.3, ..FETCH }, "even"),
    ];
    let turn = |column: usize, server: &Server| {
        let (began, seconds) = (Instant::now(), setup.seconds(WARM_UP_SECONDS[column]));
        eprintln!("warming {} up for {seconds:.0} s", server.name);
        while began.elapsed().as_secs_f64() < seconds {
            mix.iter().try_for_each(|(workload, topic)| workload.run(setup, server, topic).map(drop))?;
        }
        ["mixed", "even"].into_iter().try_for_each(|topic| server.delete(topic))
    };
    in_turn(servers, turn).map(drop)
}

pub fn compare(
    setup: &Setup,
    workload: &Workload,
    servers: &[Server],
    with_floor: bool,
    table: &mut Table,
) -> Result<()> {
    let Workload { name, figures, partitions, .. } = *workload;
    eprintln!("{name}, over {partitions} partitions: shardlog bench {}", workload.command(setup));
    let first_rounds = in_turn(servers, |column, server| {
        let (began, first) = (Instant::now(), workload.prepare(setup, server)?);
        // The warm-up left out the paths of the further workloads, which Kafka has yet to compile.
        let seconds = if workload.measurement.is_usual() { 0.0 } else { WARM_UP_SECONDS[column] / 5.0 };
        while began.elapsed().as_secs_f64() < setup.seconds(seconds) {
            workload.run(setup, server, name)?;
        }
        Ok(first)
    })?;
    let flow = &first_rounds[0].flow;
    let mut floor = with_floor.then(|| workload.prepare_floor(setup, flow)).transpose()?;
    for _ in 0..setup.rounds(5) {
        in_turn(servers, |column, server| {
            workload.sample(setup, server).map(|sample| sample.record(table, name, figures, column))
        })?;
        if let Some(floor) = &mut floor {
            workload.sample_floor(setup, floor, flow)?.record(table, name, figures, servers.len());
        }
    }
    drop(floor);
    in_turn(servers, |_, server| server.delete(name)).map(drop)
}

/// What shardlog's resident memory grows by for a partition that holds a record. A JVM's would tell
/// only how much of its heap it has touched.
fn idle_kib_per_partition(setup: &Setup) -> Result<f64> {
    let server = Server::shardlog(setup, &[])?;
    server.first_acknowledgement()?;
    let before = server.meter.resident_mib()?;
    server.create("idle", IDLE_PARTITIONS, &[])?;
    server.write_to_each(setup, "idle", IDLE_PARTITIONS)?;
    server.rest(setup)?;
    Ok((server.meter.resident_mib()? - before) * 1024.0 / f64::from(IDLE_PARTITIONS))
}
