//! `shardlog bench`: load for any Kafka broker.

mod saved;
mod settings;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand, value_parser};
use shardlog_bench::{Acks, Fetch, NewTopic, Pacing, Produce, Records, Saved, Target, Workload};
use shardlog_wire::Compression;

use super::args::{DEFAULT_SERVER, Pair, count, pair, positive, seconds};
use super::command_config::CommandConfig;

pub(super) const MAX_BATCH_BYTES: u64 = 100 << 20;

const EXAMPLES: &str = "\
Examples:
  # Throughput with batches of 16 KiB, then read it all back
  shardlog bench produce --duration 5
  shardlog bench consume

  # Small requests: one record in each
  shardlog bench produce --batch-size 0 --connections 32

  # Latency from producer to consumer at 5,000 records a second
  shardlog bench end-to-end --rate 5000 --linger-ms 0

  # Through shardlog's producer, then through a group of 4
  shardlog bench client-produce --num-records 1000000 --property compression.type=lz4
  shardlog bench group-consume --connections 4

  # Over TLS, with a login
  shardlog bench produce -b broker-1:9093 --command-config client.properties

  # Two runs, side by side and as a page with charts
  shardlog bench produce --duration 2 --save plain.json
  shardlog bench produce --duration 2 --compression lz4 --save lz4.json
  shardlog bench compare plain.json lz4.json
  shardlog bench report plain.json lz4.json --output report.html

The topic and its records are kept. Remove them with `shardlog topic delete`.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    #[command(subcommand)]
    workload: Kind,
}

#[derive(Subcommand)]
enum Kind {
    /// Write records, and time their acknowledgements
    #[command(after_help = EXAMPLES)]
    Produce {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        produce: ProduceArgs,
    },
    /// Read a topic from its start to its end
    #[command(after_help = EXAMPLES)]
    Consume {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        fetch: FetchArgs,
        /// Start over at the end, until the time is up
        #[arg(long)]
        repeat: bool,
    },
    /// Write records, read them as they arrive, and time the whole way
    #[command(after_help = EXAMPLES)]
    EndToEnd {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        produce: ProduceArgs,
        #[command(flatten)]
        fetch: FetchArgs,
        /// Readers that each read every record, over connections of their own
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1, 1000))]
        readers: usize,
    },
    /// Write records through shardlog's producer, as an application would
    #[command(after_help = EXAMPLES)]
    ClientProduce {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        records: RecordArgs,
        /// Give the records the keys 0 to N-1, over and over [default: no keys]
        #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
        keys: Option<u64>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Read a topic from its start to its end through a new consumer group
    #[command(after_help = EXAMPLES)]
    GroupConsume {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Write through shardlog's producer, while a new group reads and commits after each poll
    #[command(after_help = EXAMPLES)]
    ClientEndToEnd {
        #[command(flatten)]
        run: RunArgs,
        #[command(flatten)]
        records: RecordArgs,
        /// Members of the group
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1, 100_000))]
        members: usize,
        /// A setting of the producers, such as linger.ms=0; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        producer_property: Vec<Pair>,
        /// A setting of the members; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        consumer_property: Vec<Pair>,
    },
    /// Print two saved runs side by side
    #[command(after_help = EXAMPLES)]
    Compare(saved::Compare),
    /// Write saved runs as one HTML page, with charts
    #[command(after_help = EXAMPLES)]
    Report(saved::Page),
}

#[derive(Args)]
#[command(next_help_heading = "Run")]
struct RunArgs {
    /// Brokers to ask for the cluster's addresses [default: 127.0.0.1:9092]
    #[arg(short, long, visible_alias = "broker-list", value_name = "HOST:PORT,...", value_delimiter = ',')]
    bootstrap_server: Vec<String>,
    #[command(flatten)]
    file: CommandConfig,
    /// The topic to load
    #[arg(long, default_value = "shardlog-bench")]
    topic: String,
    /// The longest that the load lasts
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    duration: Duration,
    /// Connections to each broker [default: 8]; through the client, producers or members [default: 1]
    #[arg(long, value_name = "N", value_parser = count(1, 100_000))]
    connections: Option<usize>,
    /// Threads that share the connections
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1, 1024))]
    threads: usize,
    /// Fail if a broker is silent this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    timeout: Duration,
    /// Report the CPU time and memory of this local process
    #[arg(long, value_name = "PID", value_parser = value_parser!(u32).range(1..))]
    broker_pid: Option<u32>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write the run to this file, for `compare` and `report`
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// What those call the run [default: the file's name]
    #[arg(long, value_name = "TEXT", requires = "save")]
    label: Option<String>,
    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Records")]
struct RecordArgs {
    /// The size of a record's value
    #[arg(long, value_name = "BYTES", default_value_t = 100, value_parser = count(0, MAX_BATCH_BYTES))]
    record_size: usize,
    /// Records per second, each timed from when it was meant to be sent [default: a closed loop]
    #[arg(long, alias = "throughput", value_name = "N", value_parser = positive)]
    rate: Option<f64>,
    /// Stop after this many records (in whole batches, but for client-produce)
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    num_records: Option<u64>,
    /// The topic's partitions [default: those it has, or 16 if it is new]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// Replicas of a new topic [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A setting of a new topic; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    topic_config: Vec<Pair>,
}

#[derive(Args)]
#[command(next_help_heading = "Client")]
struct ClientArgs {
    /// A setting of the client, such as linger.ms=0; may be repeated
    #[arg(long = "command-property", visible_alias = "property", value_name = "KEY=VALUE", value_parser = pair)]
    property: Vec<Pair>,
}

#[derive(Args)]
struct ProduceArgs {
    #[command(flatten)]
    records: RecordArgs,
    #[command(flatten)]
    requests: RequestArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Writing")]
struct RequestArgs {
    /// The most that a batch holds before compression; 0 sends each record alone
    #[arg(long, value_name = "BYTES", default_value_t = 16384, value_parser = count(0, MAX_BATCH_BYTES))]
    batch_size: usize,
    /// How long a batch waits for more records
    #[arg(long, value_name = "MS", default_value_t = 5)]
    linger_ms: u32,
    /// Who must hold a batch before it is acknowledged: nobody, the leader, or all in-sync replicas
    #[arg(long, default_value = "all", value_parser = acks())]
    acks: Acks,
    /// The codec of the batches
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codec())]
    compression: Compression,
    /// Unanswered requests on each connection
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count(1, 100_000))]
    in_flight: usize,
    /// Partitions that get a batch in each request, as they do from a producer of keyed records
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(1, 10_000))]
    batches_per_request: usize,
    /// The size of a record's key [default: no keys]
    #[arg(long, value_name = "BYTES", value_parser = count(0, 1 << 20))]
    key_size: Option<usize>,
    /// At a fixed rate, sleep between requests instead of polling: for a core that is shared
    #[arg(long, requires = "rate")]
    sleep: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Reading")]
struct FetchArgs {
    /// The most that one fetch takes from a partition
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20, value_parser = value_parser!(i32).range(1..))]
    fetch_size: i32,
    /// How much a broker gathers before it answers a fetch
    #[arg(long, value_name = "BYTES", default_value_t = 1, value_parser = value_parser!(i32).range(0..))]
    fetch_min_bytes: i32,
    /// The longest that a broker waits for that much
    #[arg(long, value_name = "MS", default_value_t = 500)]
    fetch_max_wait_ms: u32,
    /// The most that one system call reads, without TLS. A long read can hold up a timed load on the same core
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(1..))]
    read_size: Option<u64>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let (run, mut workload) = match self.workload {
            Kind::Produce { run, produce } => (run, Workload::Produce(produce.into())),
            Kind::Consume { run, fetch, repeat } => (run, Workload::Consume { fetch: fetch.into(), repeat }),
            Kind::EndToEnd { run, produce, fetch, readers } => {
                (run, Workload::EndToEnd { produce: produce.into(), fetch: fetch.into(), readers })
            }
            Kind::ClientProduce { run, records, keys, client } => {
                (run, Workload::ClientProduce { records: records.into(), keys, properties: client.property })
            }
            Kind::GroupConsume { run, client } => {
                (run, Workload::GroupConsume { properties: client.property })
            }
            Kind::ClientEndToEnd { run, records, members, producer_property, consumer_property } => {
                let (producer_properties, consumer_properties) = (producer_property, consumer_property);
                let records = records.into();
                (run, Workload::ClientEndToEnd { records, members, producer_properties, consumer_properties })
            }
            Kind::Compare(compare) => return compare.run(),
            Kind::Report(page) => return page.run(),
        };
        run.save.as_deref().map(saved::check_writable).transpose()?;
        let through_client = matches!(
            workload,
            Workload::ClientProduce { .. } | Workload::GroupConsume { .. } | Workload::ClientEndToEnd { .. }
        );
        let file = settings::load(&run.file, &mut workload)?;
        let servers = file.bootstrap_servers.as_deref().unwrap_or(DEFAULT_SERVER).split(',');
        let servers = servers.map(|server| server.trim().to_owned()).filter(|server| !server.is_empty());
        let target = Target {
            bootstrap: if run.bootstrap_server.is_empty() { servers.collect() } else { run.bootstrap_server },
            security: file.security,
            topic: run.topic,
            connections: run.connections.unwrap_or(if through_client { 1 } else { 8 }),
            threads: run.threads,
            duration: run.duration,
            timeout: run.timeout,
            broker_pid: run.broker_pid,
        };
        let mut last = Default::default();
        let report = shardlog_bench::run(&target, &workload, &mut |now| {
            if !run.quiet {
                let _ = writeln!(io::stderr(), "{}", table::progress(std::mem::replace(&mut last, now), now));
            }
        })?;
        if let Some(path) = &run.save {
            let label =
                run.label.unwrap_or_else(|| path.file_stem().unwrap_or_default().display().to_string());
            let arguments = std::env::args_os().skip(1).map(|argument| argument.display().to_string());
            Saved::new(label, arguments, report.clone()).write(path)?;
        }
        let text = if run.json { serde_json::to_string_pretty(&report)? } else { table::report(&report) };
        writeln!(io::stdout(), "{text}")?;
        Ok(report.warnings().iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?)
    }
}

impl From<RecordArgs> for Records {
    fn from(args: RecordArgs) -> Records {
        let RecordArgs { partitions, replication_factor, topic_config: configs, .. } = args;
        let new_topic = NewTopic { partitions, replication_factor, configs };
        Records { new_topic, bytes: args.record_size, rate: args.rate, limit: args.num_records }
    }
}

impl From<ProduceArgs> for Produce {
    fn from(ProduceArgs { records, requests }: ProduceArgs) -> Produce {
        Produce {
            records: records.into(),
            batch_bytes: requests.batch_size,
            linger: Duration::from_millis(requests.linger_ms.into()),
            acks: requests.acks,
            compression: requests.compression,
            in_flight: requests.in_flight,
            batches_per_request: requests.batches_per_request,
            key_bytes: requests.key_size,
            pacing: if requests.sleep { Pacing::Sleep } else { Pacing::Spin },
        }
    }
}

impl From<FetchArgs> for Fetch {
    fn from(args: FetchArgs) -> Fetch {
        let max_wait = Duration::from_millis(args.fetch_max_wait_ms.into());
        let read_bytes = args.read_size.unwrap_or(u64::MAX);
        Fetch { partition_bytes: args.fetch_size, min_bytes: args.fetch_min_bytes, max_wait, read_bytes }
    }
}

fn acks() -> impl TypedValueParser<Value = Acks> {
    PossibleValuesParser::new(["0", "1", "all"]).map(|text| match &*text {
        "0" => Acks::None,
        "1" => Acks::Leader,
        _ => Acks::All,
    })
}

fn codec() -> impl TypedValueParser<Value = Compression> {
    PossibleValuesParser::new(Compression::ALL.map(Compression::name))
        .try_map(|name| name.parse::<Compression>())
}
