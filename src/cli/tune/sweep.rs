//! `shardlog tune sweep`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use serde_json::{Value, json};
use shardlog_bench::figure;
use shardlog_tuning::CpuChoice;
use shardlog_tuning::sweep::{Goal, Output, Ranked, Ranking, Space, Step, Sweep};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::cli::args::{Pair, count, pair, positive, seconds};
use crate::cli::bench::MAX_BATCH_BYTES;
use crate::cli::output::{Format, Table, items, printable};

const EXAMPLES: &str = "\
Examples:
  # The most records a second, on the disk that will hold the logs
  shardlog tune sweep --record-size 1000 --partitions 32 --dir /var/lib

  # The lowest p99 at 20,000 records a second, and whether it is under 1 ms
  shardlog tune sweep --goal p99 --rate 20000 --target 1

  # Chosen values only
  shardlog tune sweep --cpus 0-7 --cpus 0-3,8-11 --shards 4,8 --spin-us 0 --batch-size 65536";

const SETTINGS: [&str; 6] = ["shards", "cpus", "spin_us", "io_mode", "batch_size", "linger_ms"];

#[derive(Clone, Copy, ValueEnum)]
enum GoalName {
    /// The most records a second
    Throughput,
    /// The lowest 99th percentile of the time to an acknowledgement, at --rate
    P99,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SweepArgs {
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    space: SpaceArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Workload")]
struct WorkloadArgs {
    /// What to rank by
    #[arg(long, value_enum, default_value_t = GoalName::Throughput)]
    goal: GoalName,
    /// Records per second, for the goal p99
    #[arg(long, value_name = "N", value_parser = positive)]
    rate: Option<f64>,
    /// Say whether the best reaches this: records per second, or milliseconds
    #[arg(long, value_name = "N", value_parser = positive)]
    target: Option<f64>,
    /// The size of a record's value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = count(0, MAX_BATCH_BYTES))]
    record_size: usize,
    /// The topic's partitions
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(i32).range(1..))]
    partitions: i32,
    /// The producers' connections
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = count(1, 100_000))]
    connections: usize,
    /// A setting of the topic, such as flush.messages=1; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    topic_config: Vec<Pair>,
}

#[derive(Args)]
#[command(next_help_heading = "Values to try")]
struct SpaceArgs {
    /// A set of CPUs for the broker: a list, auto or all; may be repeated [default: auto, and all]
    #[arg(long, value_name = "CPUS", value_parser = cpu_set)]
    cpus: Vec<CpuChoice>,
    /// Shard counts [default: as many as a set has CPUs, half, and a quarter]
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = count(1, 1024))]
    shards: Vec<usize>,
    /// Values of shard.spin.us [default: 0,50]
    #[arg(long, value_name = "US,...", value_delimiter = ',', value_parser = value_parser!(u32).range(..=1_000_000))]
    spin_us: Vec<u32>,
    /// Values of log.io.mode [default: buffered]
    #[arg(long, value_name = "MODE,...", value_delimiter = ',', value_parser = word)]
    io_mode: Vec<String>,
    /// The producers' batch.size [default: 16384,262144; for p99, 16384]
    #[arg(long, value_name = "BYTES,...", value_delimiter = ',', value_parser = count(0, MAX_BATCH_BYTES))]
    batch_size: Vec<usize>,
    /// The producers' linger.ms, for the goal p99 [default: 0,1]
    #[arg(long, value_name = "MS,...", value_delimiter = ',', value_parser = value_parser!(u32).range(..=10_000))]
    linger_ms: Vec<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Run")]
struct RunArgs {
    /// Runs of each combination
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count(1, 1000))]
    rounds: usize,
    /// The longest that a run lasts
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    duration: Duration,
    /// About the most that a run writes
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    max_mib: u32,
    /// The CPUs of the load [default: those that no broker has, at least a quarter of the cores]
    #[arg(long, value_name = "CPUS", value_parser = cpu_list)]
    load_cpus: Option<CpuList>,
    /// Where the scratch brokers keep their data
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// The properties file for the best settings
    #[arg(long, short, value_name = "FILE", default_value = "tuned.properties")]
    output: PathBuf,
    /// Only list the combinations
    #[arg(long)]
    dry_run: bool,
    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Clone)]
struct CpuList(Vec<usize>);

fn cpu_list(text: &str) -> Result<CpuList, &'static str> {
    let cpus = shardlog_tuning::cpu_list::parse(text).filter(|cpus| !cpus.is_empty());
    cpus.map(CpuList).ok_or("write a list of CPU numbers, such as 0-3,8")
}

fn cpu_set(text: &str) -> Result<CpuChoice, &'static str> {
    let choice = if text == "all" { Some(CpuChoice::Allowed) } else { CpuChoice::parse(text) };
    choice.ok_or("write a list of CPU numbers, such as 0-3,8, or auto, or all")
}

fn word(text: &str) -> Result<String, &'static str> {
    let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then(|| text.to_owned()).ok_or("write a word, such as buffered")
}

impl SweepArgs {
    pub fn run(self, format: Format) -> Result<()> {
        let SweepArgs { workload, space, run } = self;
        let goal = match (workload.goal, workload.rate) {
            (GoalName::P99, Some(rate)) => Goal::P99 { rate },
            (GoalName::P99, None) => bail!("--goal p99 needs --rate, in records per second"),
            (GoalName::Throughput, rate) => {
                ensure!(
                    rate.is_none() && space.linger_ms.is_empty(),
                    "--rate and --linger-ms need --goal p99"
                );
                Goal::Throughput
            }
        };
        let sweep = Sweep {
            goal,
            target: workload.target,
            record_bytes: workload.record_size,
            partitions: workload.partitions,
            connections: workload.connections,
            topic_configs: workload.topic_config,
            rounds: run.rounds,
            duration: run.duration,
            max_bytes: u64::from(run.max_mib) << 20,
            program: std::env::current_exe().context("cannot find this program, to run it as a broker")?,
            dir: run.dir,
        };
        let candidates = sweep.candidates(&Space {
            cpu_sets: space.cpus,
            shard_counts: space.shards,
            spins_us: space.spin_us,
            io_modes: space.io_mode,
            batch_bytes: space.batch_size,
            lingers_ms: space.linger_ms,
            load_cpus: run.load_cpus.map(|list| list.0).unwrap_or_default(),
        })?;
        if run.dry_run {
            return Ok(format.list(&[&SETTINGS[..], &["load_cpus"]].concat(), items(&json!(candidates)))?);
        }

        let (output, stop) = (Output::new(&run.output)?, Arc::new(AtomicBool::new(false)));
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, stop.clone())?;
        }
        let began = Instant::now();
        let ranking = sweep.run(candidates, &stop, &mut |step| {
            if !run.quiet {
                _ = writeln!(
                    io::stderr(),
                    "{}",
                    printable(progress(&step, goal, began.elapsed()).as_bytes())
                );
            }
        })?;
        // The figures are shown even if the file cannot be written, and the other way round.
        let written = output.write(&sweep, &ranking);
        format.print(&json!(ranking), |out| {
            write_ranking(out, goal, &ranking)?;
            let file = printable(run.output.as_os_str().as_encoded_bytes());
            written.iter().try_for_each(|()| writeln!(out, "The settings of rank 1 are in {file}."))
        })?;
        Ok(written?)
    }
}

fn progress(
    &Step { number, of, candidate, figure: outcome }: &Step,
    goal: Goal,
    elapsed: Duration,
) -> String {
    let seconds_left = elapsed.as_secs_f64() / number as f64 * (of - number) as f64;
    let outcome = outcome.map_or_else(str::to_owned, |value| format!("{} {}", figure(value), goal.unit()));
    format!("[{number}/{of}, {seconds_left:.0} s left] {candidate}: {outcome}")
}

fn write_ranking(out: &mut Vec<u8>, goal: Goal, ranking: &Ranking) -> io::Result<()> {
    let heading = if goal == Goal::Throughput { "records/s" } else { "p99_ms" };
    let row = |(rank, it): (usize, &Ranked)| -> Value {
        let notes = [
            (it.tied_with_best, "tied"),
            (it.fell_behind, "fell-behind"),
            (it.load_was_the_limit, "load-bound"),
        ];
        let mut row = json!(it.candidate);
        row["rank"] = rank.into();
        row[heading] = figure(it.median).into();
        row["range"] = format!("{} to {}", figure(it.min), figure(it.max)).into();
        row["cores"] = format!("{:.2}", it.broker_cores).into();
        row["notes"] = notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| *note).collect();
        row
    };
    let columns = [&["rank"], &SETTINGS[..], &[heading, "range", "cores", "notes"]].concat();
    Table::new(&columns).write(out, &Vec::from_iter((1..).zip(&ranking.ranked).map(row)))?;
    writeln!(out)?;
    for failed in &ranking.failed {
        writeln!(
            out,
            "Left out: {}",
            printable(format!("{}: {}", failed.candidate, failed.error).as_bytes())
        )?;
    }
    ranking.verdict.iter().try_for_each(|sentence| writeln!(out, "{sentence}"))
}
