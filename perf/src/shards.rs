//! Moves between shards, the balancer, and what grows with the number of shards.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use shardlog_kafka::Process;

use crate::Setup;
use crate::admin::retry;
use crate::host::join;
use crate::load::{self, Round};
use crate::server::Server;
use crate::table::{Better, Table};
use crate::workloads::LATENCY;

const MOVE_EVERY: Duration = Duration::from_millis(40);
const HOT_RATE: u32 = 20_000;
/// Time for three plans.
const SETTLING: Duration = Duration::from_secs(15);
const WINDOW: Duration = Duration::from_secs(4);
const SHARD_COUNTS: [usize; 3] = [2, 8, 64];

fn start(setup: &Setup, shards: usize, balance: &str) -> Result<Server> {
    let server =
        Server::shardlog(setup, &[&format!("shard.count={shards}"), &format!("shard.balance={balance}")])?;
    server.first_acknowledgement()?;
    Ok(server)
}

/// Moves partition 0, and returns the milliseconds that it paused.
fn move_to(server: &Server, topic: &str, shard: usize) -> Result<f64> {
    let wish = json!({ "topic": topic, "partition": 0, "shard": shard });
    let placed: Value = serde_json::from_str(&server.http("/api/shards/move", Some(wish))?)?;
    placed["paused_ms"].as_f64().context("a move gives no pause")
}

/// Some of the shards' counters, by shard.
struct Counters<const N: usize>([Vec<f64>; N]);

impl<const N: usize> Counters<N> {
    fn read(server: &Server, names: [&str; N]) -> Result<Self> {
        let text = server.http("/metrics", None)?;
        Ok(Self(names.map(|name| {
            let prefix = format!("shardlog_shard_{name}_total{{shard=\"");
            let sample = |line: &str| {
                let (shard, value) = line.strip_prefix(&prefix)?.split_once("\"} ")?;
                shard.parse::<usize>().ok().zip(value.parse::<f64>().ok())
            };
            let by_shard: std::collections::BTreeMap<_, _> = text.lines().filter_map(sample).collect();
            by_shard.into_values().collect()
        })))
    }

    /// What each gains while `work` runs.
    fn during(server: &Server, names: [&str; N], work: impl FnOnce() -> Result<()>) -> Result<[Vec<f64>; N]> {
        let before = Self::read(server, names)?;
        work()?;
        let mut gains = Self::read(server, names)?.0;
        gains.iter_mut().flatten().zip(before.0.iter().flatten()).for_each(|(gain, before)| *gain -= before);
        Ok(gains)
    }
}

fn sum(values: &[f64]) -> f64 {
    values.iter().sum()
}

fn peak(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

pub fn measure_balancing(setup: &Setup) -> Result<Table> {
    let title = format!("Moves and balancing on two shards, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["shardlog"], &[]);
    for _ in 0..setup.rounds(3) {
        let mut record = |name: &str, value| table.record(name, Better::Neither, 0, value);
        pauses(setup, &mut record)?;
        two_hot(setup, &mut record)?;
        skew(setup, &mut record)?;
    }
    Ok(table)
}

fn pauses(setup: &Setup, record: &mut impl FnMut(&str, f64)) -> Result<()> {
    let server = start(setup, 2, "off")?;
    server.create("moving", 1, &[])?;
    let workload = LATENCY.command_lasting(setup, setup.seconds(4.0).max(1.0), setup.placement.pacing());
    let (round, mut pauses) = thread::scope(|scope| {
        let (load, mut pauses) =
            (scope.spawn(|| Round::run(setup, &server, "moving", &workload)), Vec::new());
        move_to(&server, "moving", 1)?;
        while pauses.is_empty() || !load.is_finished() {
            thread::sleep(MOVE_EVERY);
            pauses.push(move_to(&server, "moving", pauses.len() % 2)?);
        }
        anyhow::Ok((join(load)?, pauses))
    })?;
    pauses.sort_by(f64::total_cmp);
    record("move: median pause, ms", pauses[pauses.len() / 2]);
    record("move: longest pause, ms", peak(&pauses));
    record("move: producer's p99, ms", round.latency_ms()?.p99);
    Ok(())
}

/// A topic of one partition on shard 0 for each rate, with a producer that runs until it is dropped.
fn crowd(setup: &Setup, server: &Server, rates: &[u32], connections: usize) -> Result<Vec<Process>> {
    let topics = || (0..rates.len()).map(|number| format!("hot-{number}"));
    for topic in topics() {
        server.create(&topic, 1, &[])?;
        move_to(server, &topic, 0)?;
    }
    let produce = |(topic, rate): (String, &u32)| {
        let rate = load::rate_flags(f64::from(*rate), setup.placement.pacing());
        let workload =
            format!("produce --batch-size 0 --linger-ms 0 --duration 90 {rate} --connections {connections}");
        let mut command = load::command(setup, server, &topic, &workload);
        command.stdout(Stdio::null());
        Process::spawn(command)
    };
    topics().zip(rates).map(produce).collect()
}

/// Records how even the load is from now on.
fn settled(
    server: &Server,
    loads: &mut [Process],
    case: &str,
    record: &mut impl FnMut(&str, f64),
) -> Result<()> {
    let names = ["busy_seconds", "requests", "crossed_requests", "partitions_moved"];
    let wait = || {
        thread::sleep(WINDOW);
        Ok(())
    };
    let [busy, requests, crossed, moved] = Counters::during(server, names, wait)?;
    for load in loads {
        ensure!(load.try_wait()?.is_none(), server.blame("a producer"));
    }
    record(&format!("{case}: mean busy, %"), sum(&busy) / 2.0 / WINDOW.as_secs_f64() * 100.0);
    record(&format!("{case}: busiest above the mean, %"), (peak(&busy) / (sum(&busy) / 2.0) - 1.0) * 100.0);
    record(&format!("{case}: requests crossing, %"), sum(&crossed) / sum(&requests) * 100.0);
    record(&format!("{case}: moves once settled"), sum(&moved));
    Ok(())
}

fn two_hot(setup: &Setup, record: &mut impl FnMut(&str, f64)) -> Result<()> {
    let server = start(setup, 2, "auto")?;
    let (mut loads, began) = (crowd(setup, &server, &[HOT_RATE; 2], 4)?, Instant::now());
    retry(Duration::from_millis(100), Duration::from_secs(60), || {
        let shards: Value = serde_json::from_str(&server.http("/api/shards", None)?)?;
        ensure!(shards[1]["partitions"].to_string().contains("hot-"), "the hot partitions stay together");
        Ok(())
    })?;
    record("two hot: apart after, s", began.elapsed().as_secs_f64());
    thread::sleep(Duration::from_secs(1));
    settled(&server, &mut loads, "two hot", record)
}

fn skew(setup: &Setup, record: &mut impl FnMut(&str, f64)) -> Result<()> {
    let server = start(setup, 2, "auto")?;
    let mut loads = crowd(setup, &server, &Vec::from_iter((2..10).map(|rank| HOT_RATE / rank)), 1)?;
    thread::sleep(SETTLING);
    settled(&server, &mut loads, "skew", record)
}

pub fn measure_scale(setup: &Setup) -> Result<Table> {
    let columns = SHARD_COUNTS.map(|count| format!("{count} shards"));
    let mut table =
        Table::new("What grows with the number of shards".into(), &columns.each_ref().map(|it| &**it), &[]);
    let idle_mib = |server: &Server| {
        thread::sleep(Duration::from_secs(2));
        server.meter.resident_mib()
    };
    let alone = idle_mib(&start(setup, 1, "auto")?)?;
    for (column, shards) in SHARD_COUNTS.into_iter().enumerate() {
        let mut record = |name: &str, value| table.record(name, Better::Neither, column, value);
        let server = start(setup, shards, "auto")?;
        record("idle MiB for each further shard", (idle_mib(&server)? - alone) / (shards - 1) as f64);
        server.create("wide", 128, &[])?;
        for (case, load) in [("alone", "--connections 1 --in-flight 1"), ("under load", "--connections 4")] {
            let workload = format!("produce {load} --batch-size 1000 --num-records {}", setup.count(200_000));
            let work = || Round::run(setup, &server, "wide", &workload).map(drop);
            let names = ["cross_shard_messages", "requests", "crossed_requests"];
            let [messages, requests, crossed] = Counters::during(&server, names, work)?.map(|it| sum(&it));
            record(&format!("{case}: messages for each partition written"), messages / requests);
            record(&format!("{case}: the same, of those on other shards"), messages / crossed);
        }
    }

    let server = start(setup, 32, "auto")?;
    server.create("wide", 100, &[])?;
    let workload = format!("end-to-end --connections 4 --num-records {}", setup.count(10_000_000));
    let work = || load::report(setup, &server, "wide", &workload).map(drop);
    let [cpu] = Counters::during(&server, ["cpu_seconds"], work)?;
    let shares = Vec::from_iter(cpu.iter().map(|seconds| format!("{:.1}", seconds / sum(&cpu) * 100.0)));
    table.note(format!(
        "With 32 shards, 4 producers, 4 consumers and 100 partitions, each shard's share of their CPU time, in %: {}.",
        shares.join(", ")
    ));
    Ok(table)
}
