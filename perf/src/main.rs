//! Measures shardlog beside Apache Kafka, and prints Markdown tables. `docs/benchmarking.md` gives
//! the method. The load is a process of its own, so that a figure can be repeated by hand; only that of
//! the [`coordinators`] is not.

mod admin;
mod brokers;
mod chart;
mod cluster;
mod compaction;
mod console;
mod coordinators;
mod direct;
mod disturbed;
mod failover;
mod floor;
mod growth;
mod host;
mod java_tools;
mod load;
mod maintenance;
mod openmessaging;
mod partitions;
mod producers;
mod realtime;
mod replicated;
mod restart;
mod sample;
mod security;
mod server;
mod shards;
mod sustained;
mod table;
mod two_shards;
mod workloads;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::host::{Cores, Placement};
use crate::table::Table;

/// Measures shardlog beside Apache Kafka. Tables go to standard output, progress to standard error.
#[derive(Parser)]
#[command(name = "shardlog-perf")]
struct Options {
    /// What to measure [default: start to latency]
    measurements: Vec<Measurement>,
    /// Take every measurement
    #[arg(long, conflicts_with = "measurements")]
    all: bool,
    /// The cores that each broker gets
    #[arg(long, value_delimiter = ',', default_value = "one,all")]
    cores: Vec<Cores>,
    /// Rounds for each figure [default: 5; 3 or 1 for the slow ones]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Multiplies the time and data of each round and warm-up; 0.02 tries the command out
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    scale: f64,
    /// The binary to measure [default: build it with --release]
    #[arg(long, value_name = "PATH")]
    shardlog: Option<PathBuf>,
    /// Leave Kafka's broker out
    #[arg(long)]
    no_kafka: bool,
    /// Leave the floors out
    #[arg(long)]
    no_floor: bool,
    /// A setting of shardlog's broker; may be repeated
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Where the brokers' data goes, on the disk to measure [default: target/]
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../target"))]
    #[arg(hide_default_value = true)]
    data_in: PathBuf,
    /// Also write the tables, with the figures of every round, to this file
    #[arg(long, value_name = "PATH")]
    json: Option<PathBuf>,
    /// Keep the last round on each topic in this directory, for `shardlog bench report`
    #[arg(long, value_name = "DIR")]
    save_runs: Option<PathBuf>,
    /// Measure nothing, and print an SVG chart of a file that --json wrote
    #[arg(long, value_name = "PATH", exclusive = true)]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, ValueEnum)]
enum Measurement {
    /// From launch to the first acknowledgement
    Start,
    /// One 100-byte record in each request
    Small,
    /// Batches of 16 KiB
    #[value(name = "16k")]
    Batch16k,
    /// Batches of 1 MB
    #[value(name = "1m")]
    Batch1m,
    /// Batches of 16 KiB over 1,000 partitions
    #[value(name = "1000p")]
    Partitions1000,
    /// Reading cached logs
    Fetch,
    /// Acknowledgements at 5,000 requests a second
    Latency,
    /// Batches of 16 KiB, compressed with lz4
    Lz4,
    /// The same with zstd
    Zstd,
    /// Keyed records from 100 producers: 20 tiny batches in each request
    Keyed,
    /// Batches of 16 KiB to one partition
    #[value(name = "1p")]
    Partitions1,
    /// The same over 100
    #[value(name = "100p")]
    Partitions100,
    /// The same over 10,000, and the memory of an idle partition
    #[value(name = "10000p")]
    Partitions10000,
    /// Small requests over 1,000 connections
    #[value(name = "1000c")]
    Connections1000,
    /// One writer, and five readers that follow it
    FanOut,
    /// From producer to consumer, at 1,000 and 10,000 records a second
    EndToEnd,
    /// Small requests, each synced before it is acknowledged
    Fsync,
    /// Kafka's ProducerPerformance and ConsumerPerformance as the load
    Java,
    /// The first workloads again, with log.io.mode=direct
    Direct,
    /// Latency with and without real-time priority, in both brokers
    Realtime,
    /// Latency with and without a cold backlog being drained
    Backlog,
    /// Latency with and without retention deleting
    Retention,
    /// Five minutes of writes
    Sustained,
    /// Commits of transactions of one record each
    Transactions,
    /// The time that a group of 1,000 members takes to settle
    Group,
    /// shardlog's CPU per request with one shard and with two
    TwoShards,
    /// Four producers and a group of four on three brokers
    Openmessaging,
    /// shardlog's producer beside librdkafka's and Java's
    Producers,
    /// shardlog's latency with and without retention and compaction
    Maintenance,
    /// shardlog's memory while it compacts 10 million distinct keys
    Compaction,
    /// How soon shardlog serves 10 GB in 1,000 partitions again, after kill -9 and after a clean stop
    Restart,
    /// shardlog with ten times the data, connections and partitions, and under overload
    Growth,
    /// What a scrape and an open console cost shardlog, and a scrape of 10,000 partitions
    Console,
    /// Batches of 16 KiB on three brokers, with three replicas
    Replicated,
    /// The longest gap in acknowledgements when one of three brokers dies, freezes or restarts
    Failover,
    /// shardlog's failover of 3,000 partitions, and its idle CPU with 10,000 replicas a broker
    Partitions,
    /// shardlog's moves between shards, its balancer, and what grows with the number of shards
    Shards,
    /// TLS beside Kafka's; shardlog under 10,000 ACLs, a burst of logins, and quotas
    Security,
}

impl Measurement {
    /// Whether it is taken when none is named.
    fn is_usual(self) -> bool {
        self <= Measurement::Latency
    }
}

/// What every measurement goes by.
struct Setup<'a> {
    options: &'a Options,
    shardlog: PathBuf,
    placement: Placement,
}

impl Setup<'_> {
    fn wants(&self, measurement: Measurement) -> bool {
        match &self.options.measurements[..] {
            [] => self.options.all || measurement.is_usual(),
            chosen => chosen.contains(&measurement),
        }
    }

    /// shardlog's, and then Kafka's if that is wanted.
    fn columns(&self) -> usize {
        if self.options.no_kafka { 1 } else { 2 }
    }

    fn table_beside_kafka(&self, title: String) -> Table {
        let (kafka, count) = (format!("Kafka {}", shardlog_kafka::VERSION), self.columns());
        let mut table = Table::new(title, &["shardlog", &kafka][..count], &["Times better"][..count - 1]);
        table.note(server::describe_settings(self));
        table
    }

    fn rounds(&self, usual: u32) -> u32 {
        self.options.rounds.unwrap_or(usual)
    }

    fn seconds(&self, usual: f64) -> f64 {
        usual * self.options.scale
    }

    fn count(&self, usual: u64) -> u64 {
        (usual as f64 * self.options.scale).ceil() as u64
    }
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    type Measure = fn(&Setup) -> Result<Table>;
    if let Some(path) = &options.chart {
        return Ok(io::stdout().write_all(chart::from_file(path)?.as_bytes())?);
    }
    // Beyond this, a round no longer fits in the page cache.
    ensure!((0.01..=10.0).contains(&options.scale), "--scale must be from 0.01 to 10");
    let placements = options.cores.iter().map(|&cores| Placement::new(cores)).collect::<Result<Vec<_>>>()?;
    let shardlog = options.shardlog.clone().map_or_else(build_shardlog, Ok)?;
    let shardlog =
        fs::canonicalize(&shardlog).with_context(|| format!("cannot find {}", shardlog.display()))?;
    let _lock = use_for_data(&options.data_in.join("shardlog-perf-data"))?;
    options.save_runs.iter().try_for_each(fs::create_dir_all).context("cannot create --save-runs")?;
    host::allow_many_files()?;
    let (machine, mut tables) = (host::describe()?, Vec::new());
    println!("{machine}");
    let mut take = |setup: &Setup, measures: &[(bool, Measure)]| -> Result<()> {
        setup.placement.enter()?;
        for (_, measure) in measures.iter().filter(|(wanted, _)| *wanted) {
            let table = measure(setup)?;
            println!("\n{}", table.markdown());
            tables.push(table.json());
            // After each table, so that a later failure does not lose it.
            if let Some(path) = &options.json {
                let all = serde_json::json!({ "machine": machine, "tables": tables });
                fs::write(path, format!("{all:#}\n"))
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(())
    };
    // These go by waits and counts, or need several shards, so they run once, whatever `--cores` says.
    let setup = Setup { options, shardlog: shardlog.clone(), placement: Placement::new(Cores::All)? };
    take(
        &setup,
        &[
            (setup.wants(Measurement::Failover), failover::measure),
            (setup.wants(Measurement::Partitions), partitions::measure),
            (setup.wants(Measurement::Shards), shards::measure_balancing),
            (setup.wants(Measurement::Shards), shards::measure_scale),
            (setup.wants(Measurement::TwoShards), two_shards::measure),
            (setup.wants(Measurement::Security), security::quotas::measure),
        ],
    )?;
    for (index, placement) in placements.into_iter().enumerate() {
        let setup = Setup { options, shardlog: shardlog.clone(), placement };
        let wants_security = index == 0 && setup.wants(Measurement::Security);
        take(
            &setup,
            &[
                (brokers::is_wanted(&setup), brokers::measure),
                (setup.wants(Measurement::Direct), direct::measure),
                (setup.wants(Measurement::Realtime), realtime::measure),
                (disturbed::is_wanted(&setup), disturbed::measure),
                (setup.wants(Measurement::Sustained), sustained::measure),
                (coordinators::is_wanted(&setup), coordinators::measure),
                (setup.wants(Measurement::Producers), producers::measure),
                (setup.wants(Measurement::Maintenance), maintenance::measure),
                (setup.wants(Measurement::Compaction), compaction::measure),
                (setup.wants(Measurement::Restart), restart::measure),
                (setup.wants(Measurement::Growth), growth::measure),
                (setup.wants(Measurement::Console), console::measure),
                (setup.wants(Measurement::Replicated), replicated::measure),
                (setup.wants(Measurement::Openmessaging), openmessaging::measure),
                (wants_security, security::tls::measure),
                (wants_security, security::acls::measure),
                (wants_security, security::logins::measure),
            ],
        )?;
    }
    Ok(())
}

/// Makes `dir` the home of temporary directories, since /tmp is often memory and not a disk.
/// Clears away the gigabytes that an interrupted run may have left.
fn use_for_data(dir: &Path) -> Result<File> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let (dir, lock) = (fs::canonicalize(dir)?, File::open(dir)?);
    lock.try_lock().ok().with_context(|| format!("another run is using {}", dir.display()))?;
    for entry in fs::read_dir(&dir)? {
        let path = entry?.path();
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    tempfile::env::override_temp_dir(&dir).ok().context("the temporary directory is already set")?;
    Ok(lock)
}

fn build_shardlog() -> Result<PathBuf> {
    let cargo = Command::new(env!("CARGO"))
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--release", "--package", "shardlog", "--message-format", "json-render-diagnostics"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; name a binary with --shardlog")?;
    ensure!(cargo.status.success(), "shardlog did not build");
    serde_json::Deserializer::from_slice(&cargo.stdout)
        .into_iter::<serde_json::Value>()
        .find_map(|message| Some(message.ok()?["executable"].as_str()?.into()))
        .context("cargo named no binary")
}
