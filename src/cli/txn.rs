//! `shardlog txn`.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{Args, Subcommand, value_parser};
use jiff::Timestamp;
use serde_json::json;
use shardlog_client::admin::{Abort, TransactionFilter};
use shardlog_client::blocking::Admin;
use shardlog_client::{Error, Offset, ProducerId, TopicPartition};

use super::args::{Connection, TopicName};
use super::output::{Format, write_fields};

const EXAMPLES: &str = "\
Examples:
  shardlog txn list
  shardlog txn list --state Ongoing --duration-filter 60000      # open for over a minute
  shardlog txn describe billing-1
  shardlog txn describe-producers orders                         # where open transactions start
  shardlog txn abort --topic orders --partition 0 --start-offset 42";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Txn {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Action {
    /// List the transactional ids
    #[command(after_help = EXAMPLES)]
    List(List),
    /// Show a transactional id's producer and its last transaction
    #[command(after_help = EXAMPLES)]
    Describe(TransactionalId),
    /// Show the producers that a topic remembers, and where their open transactions start
    #[command(after_help = EXAMPLES)]
    DescribeProducers {
        #[command(flatten)]
        topic: TopicName,
        /// This partition alone
        #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
        partition: Option<i32>,
    },
    /// End a hanging transaction in one partition
    #[command(after_help = EXAMPLES)]
    Abort(Hanging),
}

#[derive(Args)]
struct List {
    /// Only those in one of these states, such as Ongoing, PrepareCommit or CompleteAbort
    #[arg(long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// Only those of one of these producers
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    producer_id: Vec<i64>,
    /// Only those whose last transaction began longer ago than this
    #[arg(long, value_name = "MS")]
    duration_filter: Option<u64>,
    /// Only those that this regular expression matches whole
    #[arg(long, value_name = "REGEX")]
    transactional_id_pattern: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct TransactionalId {
    /// The transactional id
    #[arg(value_name = "ID")]
    id: Option<String>,
    /// The same, as a flag
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
}

#[derive(Args)]
struct Hanging {
    #[command(flatten)]
    topic: TopicName,
    /// The partition that it holds back
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: i32,
    /// Its first offset there, which describe-producers shows
    #[arg(long, value_name = "OFFSET", value_parser = value_parser!(i64).range(0..))]
    start_offset: i64,
    /// Abort it even if its coordinator still has it open. It may then commit in its other partitions
    #[arg(long)]
    force: bool,
}

impl Txn {
    pub fn run(self) -> Result<()> {
        let (admin, format) = (self.connection.admin()?, self.format);
        match self.action {
            Action::List(list) => list.run(&admin, format),
            Action::Describe(name) => {
                describe(&admin, &name.id.or(name.transactional_id).unwrap_or_default(), format)
            }
            Action::DescribeProducers { topic, partition } => {
                describe_producers(&admin, topic.get(), partition, format)
            }
            Action::Abort(hanging) => hanging.abort(&admin, format),
        }
    }
}

impl List {
    fn run(self, admin: &Admin, format: Format) -> Result<()> {
        let mut filter = TransactionFilter::default();
        filter.states = self.state;
        filter.producer_ids = self.producer_id.into_iter().map(ProducerId).collect();
        filter.older_than = self.duration_filter.map(Duration::from_millis);
        filter.id_pattern = self.transactional_id_pattern;
        let rows = admin.list_transactions(&filter)?.into_iter().map(|it| {
            json!({
                "transactional_id": it.id,
                "coordinator": it.coordinator,
                "producer_id": it.producer_id,
                "state": it.state,
            })
        });
        Ok(format
            .list(&["transactional_id", "coordinator", "producer_id", "state"], &Vec::from_iter(rows))?)
    }
}

fn date(millis: Option<i64>) -> Option<String> {
    Some(Timestamp::from_millisecond(millis?).ok()?.to_string())
}

fn describe(admin: &Admin, id: &str, format: Format) -> Result<()> {
    const FIELDS: [&str; 8] = [
        "transactional_id",
        "state",
        "producer_id",
        "producer_epoch",
        "timeout_ms",
        "start_time",
        "duration_ms",
        "partitions",
    ];
    let info = admin.describe_transaction(id)?;
    let began = info.start_time.filter(|_| info.is_open());
    let facts = json!({
        "transactional_id": id,
        "state": info.state,
        "producer_id": info.producer_id,
        "producer_epoch": info.producer_epoch,
        "timeout_ms": info.timeout.as_millis() as u64,
        "start_time": date(began),
        "duration_ms": began.map(|began| (shardlog_wire::now_ms() - began).max(0)),
        "partitions": Vec::from_iter(info.partitions.iter().map(ToString::to_string)),
    });
    Ok(format.print(&facts, |out| write_fields(out, &FIELDS, &facts))?)
}

fn describe_producers(admin: &Admin, topic: &str, partition: Option<i32>, format: Format) -> Result<()> {
    let partitions = match partition {
        Some(partition) => vec![TopicPartition::new(topic, partition)],
        None => admin.describe_topic(topic)?.topic_partitions().collect(),
    };
    let mut rows = Vec::new();
    for partition in &partitions {
        rows.extend(admin.describe_producers(partition)?.into_iter().map(|producer| {
            json!({
                "partition": partition.partition,
                "producer_id": producer.id,
                "producer_epoch": producer.epoch,
                "coordinator_epoch": producer.coordinator_epoch,
                "last_sequence": producer.last_sequence,
                "last_time": date(producer.last_timestamp),
                "start_offset": producer.transaction_start,
            })
        }));
    }
    let columns =
        ["partition", "producer_id", "producer_epoch", "last_sequence", "last_time", "start_offset"];
    Ok(format.list(&columns, &rows)?)
}

impl Hanging {
    fn abort(self, admin: &Admin, format: Format) -> Result<()> {
        let (partition, start) =
            (TopicPartition::new(self.topic.get(), self.partition), Offset(self.start_offset));
        let abort = if self.force { Abort::Forced } else { Abort::IfHanging };
        let producer = match admin.abort_transaction(&partition, start, abort) {
            Err(error @ Error::NotHanging { .. }) => {
                bail!("{error}; wait for that, or add --force to abort it in {partition} alone")
            }
            outcome => outcome?,
        };
        let facts = json!({
            "topic": *partition.topic,
            "partition": partition.partition,
            "start_offset": start,
            "producer_id": producer.id,
            "aborted": true,
        });
        let sentence =
            format!("Aborted the transaction of producer {} at offset {start} of {partition}.", producer.id);
        Ok(format.done(sentence, &facts)?)
    }
}
