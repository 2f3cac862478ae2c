//! `shardlog consume`: a line on the standard output for each record.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use clap::{ArgGroup, Args, ValueEnum, value_parser};
use serde_json::json;
use shardlog_client::blocking::{Admin, Consumer};
use shardlog_client::{
    ConsumerConfig, ConsumerRecord, IsolationLevel, Offset, Offsets, Place, TopicPartition,
};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::args::{Connection, Pair, TopicName, apply, flag, pair, separator, time};
use super::output::{json_bytes, json_headers, printable};

/// How soon a signal is noticed.
const POLL_WAIT: Duration = Duration::from_millis(100);

const EXAMPLES: &str = "\
Examples:
  shardlog consume orders                              # what comes from now on
  shardlog consume orders --from-beginning --until-end --print offset,key
  shardlog consume orders --from-time 15m --max-messages 10
  shardlog consume orders --partition 0 --offset 42 -n 1 --json
  shardlog consume orders --group billing --from-beginning
  shardlog consume orders --isolation-level read_committed";

#[derive(Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("start")))]
pub struct Consume {
    #[command(flatten)]
    topic: TopicName,
    /// Share the topic with this group: resume from its commits, and commit what is printed
    #[arg(short, long, conflicts_with_all = ["partition", "offset"])]
    group: Option<String>,
    /// Read this partition alone
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Start at the first record that is kept, unless the group has a commit
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at a date or an age, unless the group has a commit: 2026-03-01T12:00:00Z, 15m
    #[arg(long, group = "start", value_name = "TIME", value_parser = time)]
    from_time: Option<i64>,
    /// Start the partition at an offset, `earliest` or `latest`
    #[arg(short, long, group = "start", requires = "partition", value_parser = place)]
    offset: Option<Place>,
    /// Whether to print the records of open and aborted transactions [default: read_uncommitted]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_uncommitted", "read_committed"])]
    isolation_level: Option<String>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "N")]
    max_messages: Option<usize>,
    /// Stop at the end that the topic has now
    #[arg(short = 'e', long)]
    until_end: bool,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Print these fields before the value, separated by tabs
    #[arg(long, value_name = "FIELDS", value_delimiter = ',')]
    print: Vec<Field>,
    /// The same in the way of kafka-console-consumer: print.timestamp, print.partition, print.offset,
    /// print.headers, print.key, print.value, key.separator, null.literal
    #[arg(long, alias = "property", value_name = "KEY=VALUE", value_parser = pair)]
    formatter_property: Vec<Pair>,
    /// Print each record as a line of JSON
    #[arg(long, conflicts_with_all = ["print", "formatter_property"])]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

fn place(text: &str) -> Result<Place, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(Place::Earliest),
        ("latest", _) => Ok(Place::Latest),
        (_, Ok(offset @ 0..)) => Ok(Place::Offset(Offset(offset))),
        _ => Err("expected an offset, `earliest` or `latest`"),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Field {
    Timestamp,
    Partition,
    Offset,
    Headers,
    Key,
    #[value(hide = true)]
    Value,
}

struct Printer {
    json: bool,
    fields: Vec<Field>,
    separator: String,
    null: String,
    /// A terminal gets escapes, and a pipe the bytes as they are.
    escape: bool,
}

impl Printer {
    fn of(args: &Consume) -> Result<Self> {
        let mut printer = Self {
            json: args.json,
            fields: args.print.clone(),
            separator: "\t".into(),
            null: "null".into(),
            escape: io::stdout().is_terminal(),
        };
        if !printer.fields.contains(&Field::Value) {
            printer.fields.push(Field::Value);
        }
        for property @ (key, value) in &args.formatter_property {
            match (
                key.as_str(),
                key.strip_prefix("print.").and_then(|name| Field::from_str(name, false).ok()),
            ) {
                (_, Some(field)) => {
                    printer.fields.retain(|&other| other != field);
                    printer.fields.extend(flag(property)?.then_some(field));
                    printer.fields.sort();
                }
                ("key.separator", _) => {
                    printer.separator = separator(value).map_err(|problem| anyhow!("{key}: {problem}"))?
                }
                ("null.literal", _) => printer.null = value.clone(),
                _ => bail!(
                    "{key:?} is not a formatter property; a consumer's setting goes in --command-property"
                ),
            }
        }
        Ok(printer)
    }

    /// Writes and flushes records until `turn` is over, one at least. Returns how many.
    fn write_for(
        &self,
        turn: Option<Duration>,
        out: &mut impl Write,
        records: &[ConsumerRecord],
    ) -> io::Result<usize> {
        let (began, mut count) = (Instant::now(), 0);
        for record in records {
            self.write(out, record)?;
            count += 1;
            if turn.is_some_and(|turn| began.elapsed() >= turn) {
                break;
            }
        }
        out.flush().map(|()| count)
    }

    fn write(&self, out: &mut impl Write, record: &ConsumerRecord) -> io::Result<()> {
        let headers = || record.headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        if self.json {
            let facts = json!({
                "topic": *record.topic,
                "partition": record.partition,
                "offset": record.offset,
                "timestamp": record.timestamp,
                "key": json_bytes(record.key.as_deref()),
                "value": json_bytes(record.value.as_deref()),
                "headers": json_headers(headers()),
            });
            return writeln!(out, "{facts}");
        }
        for (place, field) in self.fields.iter().enumerate() {
            out.write_all(if place == 0 { b"" } else { self.separator.as_bytes() })?;
            match field {
                Field::Timestamp => write!(out, "{}", record.timestamp.unwrap_or(-1))?,
                Field::Partition => write!(out, "{}", record.partition)?,
                Field::Offset => write!(out, "{}", record.offset)?,
                Field::Headers => headers().enumerate().try_for_each(|(place, (name, value))| {
                    out.write_all(if place == 0 { b"" } else { b"," })?;
                    self.write_bytes(out, Some(name))?;
                    out.write_all(b":")?;
                    self.write_bytes(out, value)
                })?,
                Field::Key => self.write_bytes(out, record.key.as_deref())?,
                Field::Value => self.write_bytes(out, record.value.as_deref())?,
            }
        }
        out.write_all(b"\n")
    }

    fn write_bytes(&self, out: &mut impl Write, bytes: Option<&[u8]>) -> io::Result<()> {
        let bytes = bytes.unwrap_or(self.null.as_bytes());
        if self.escape { out.write_all(printable(bytes).as_bytes()) } else { out.write_all(bytes) }
    }
}

impl Consume {
    pub fn run(self) -> Result<()> {
        let (printer, config) = (Printer::of(&self)?, self.config()?);
        let ends = self.survey(&Admin::connect(config.client.clone())?, config.isolation_level)?;
        let mut consumer = Consumer::connect(config.clone())?;
        if config.group_id.is_some() && self.partition.is_none() {
            // Shows a coordinator that cannot be reached, which joining would retry in silence.
            consumer.committed()?;
            consumer.subscribe([self.topic.get()])?;
        } else {
            consumer.assign(ends.keys().cloned())?;
        }
        if let Some(place) = self.offset {
            ends.keys().try_for_each(|partition| consumer.seek(partition, place))?;
        }
        let outcome = self.print_records(&mut consumer, &config, &printer, &ends);
        outcome.and(consumer.close().map_err(Into::into))
    }

    fn config(&self) -> Result<ConsumerConfig> {
        let (mut config, pairs) =
            self.connection.resolve::<ConsumerConfig>(&[("group.id", self.group.clone())])?;
        // Each poll costs a group a commit.
        config.max_poll_records = 5000;
        config.auto_commit = false;
        apply(&mut config, &pairs)?;
        self.isolation_level.iter().try_for_each(|level| config.set("isolation.level", level))?;
        ensure!(
            !config.auto_commit,
            "enable.auto.commit cannot be set: a group commits what has been printed"
        );
        let start = self.from_time.map(Place::Time).or(self.from_beginning.then_some(Place::Earliest));
        config.auto_offset_reset = start.or(config.auto_offset_reset);
        Ok(config)
    }

    /// The ends of the partitions to read. Fails, where a consumer would wait, on a topic that does not
    /// exist, a leader that cannot be reached, or an offset outside the log.
    fn survey(&self, admin: &Admin, isolation: IsolationLevel) -> Result<Offsets> {
        let partitions: Vec<_> = match self.partition {
            Some(partition) => vec![TopicPartition::new(self.topic.get(), partition)],
            None => admin.describe_topic(self.topic.get())?.topic_partitions().collect(),
        };
        if let Some(Place::Offset(offset)) = self.offset {
            let ends = admin.list_offsets(&partitions, Place::Latest)?;
            for ((partition, start), end) in
                admin.list_offsets(&partitions, Place::Earliest)?.iter().zip(ends.values())
            {
                ensure!(
                    (start..=end).contains(&&offset),
                    "{partition} starts at offset {start} and ends at {end}, so it has no {offset}"
                );
            }
        }
        Ok(admin.list_offsets_with(&partitions, Place::Latest, isolation)?)
    }

    fn print_records(
        &self,
        consumer: &mut Consumer,
        config: &ConsumerConfig,
        printer: &Printer,
        ends: &Offsets,
    ) -> Result<()> {
        let interrupted = super::interruption(&[SIGINT, SIGTERM])?;
        // A slow reader must not keep a member from its next poll: the group would drop it and refuse its
        // commit, and it would print the same records again for ever. So it prints in turns and small writes.
        let (turn, write_bytes) = match config.group_id {
            Some(_) => (Some(config.heartbeat_interval.min(config.max_poll_interval / 4)), 4 << 10),
            None => (None, 64 << 10),
        };
        let mut out = BufWriter::with_capacity(write_bytes, io::stdout().lock());
        let (mut left, mut last_record) = (self.max_messages.unwrap_or(usize::MAX), Instant::now());
        while left > 0
            && !interrupted.load(Ordering::Relaxed)
            && !(self.until_end && has_reached(consumer, ends)?)
        {
            let records = consumer.poll_at_most(left.min(config.max_poll_records), POLL_WAIT)?;
            if records.is_empty() {
                if self.timeout_ms.is_some_and(|limit| last_record.elapsed() >= Duration::from_millis(limit))
                {
                    break;
                }
                continue;
            }
            let printed = printer.write_for(turn, &mut out, &records)?;
            // Backwards, so that each partition is left at its first record that was not printed.
            for record in records[printed..].iter().rev() {
                let partition = TopicPartition::new(Arc::clone(&record.topic), record.partition);
                consumer.seek(&partition, Place::Offset(record.offset))?;
            }
            commit(consumer, config)?;
            (left, last_record) = (left - printed, Instant::now());
            if printed < records.len() {
                // Fetching those again may queue behind a fetch that the broker holds, which is no silence.
                last_record += config.fetch_max_wait.min(config.max_poll_interval);
            }
        }
        // Also where nothing was read, so that the next run misses nothing that comes in between.
        commit(consumer, config)
    }
}

fn commit(consumer: &mut Consumer, config: &ConsumerConfig) -> Result<()> {
    match config.group_id.as_ref().map(|_| consumer.commit()) {
        Some(Err(error)) if !error.is_rebalance() => Err(error.into()),
        _ => Ok(()),
    }
}

fn has_reached(consumer: &mut Consumer, ends: &Offsets) -> Result<bool> {
    for partition in &consumer.assignment() {
        if Some(&consumer.position(partition)?) < ends.get(partition) {
            return Ok(false);
        }
    }
    Ok(!consumer.is_joining())
}
