//! `shardlog produce`: a record for each line of the standard input.

use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, value_parser};
use shardlog_client::blocking::Producer;
use shardlog_client::{Header, ProducerConfig, Record};

use super::args::{Connection, Pair, TopicName, apply, flag, pair, separator};

const EXAMPLES: &str = "\
Examples:
  echo hello | shardlog produce orders
  echo 'alice:2 apples' | shardlog produce orders --key-separator : --header source=shell
  echo 'alice:NULL' | shardlog produce orders --key-separator : --null-marker NULL
  printf 'trace:7,try:1\\talice\\t2 apples\\n' | shardlog produce orders --parse-headers -k '\\t'
  shardlog produce orders --compression-codec zstd < orders.jsonl";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Produce {
    #[command(flatten)]
    topic: TopicName,
    /// Send everything to this partition [default: by key, or spread]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Each line has a key, which ends at the first SEPARATOR
    #[arg(short, long, value_name = "SEPARATOR", value_parser = separator)]
    key_separator: Option<String>,
    /// A header for every record (repeatable)
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = pair)]
    header: Vec<Pair>,
    /// Each line starts with headers, as name:value,name:value and a tab
    #[arg(long)]
    parse_headers: bool,
    /// A key, value or header value that stands for null
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// The same in the way of kafka-console-producer: parse.key, key.separator, parse.headers,
    /// headers.delimiter, headers.separator, headers.key.separator, null.marker
    #[arg(long, alias = "property", value_name = "KEY=VALUE", value_parser = pair)]
    reader_property: Vec<Pair>,
    /// Who must have a record before it counts as sent
    #[arg(long, alias = "request-required-acks", value_parser = ["0", "1", "all", "-1"], allow_negative_numbers = true)]
    acks: Option<String>,
    /// How to compress batches
    #[arg(short = 'z', long, value_name = "CODEC", value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression_codec: Option<String>,
    /// The most bytes in a batch [default: 16384]
    #[arg(long, value_name = "BYTES")]
    batch_size: Option<usize>,
    #[command(flatten)]
    connection: Connection,
}

/// How a line is cut into headers, key and value.
struct Layout {
    parse_key: bool,
    key_separator: String,
    parse_headers: bool,
    headers_end: String,
    header_separator: String,
    header_name_end: String,
    null_marker: Option<String>,
}

impl Layout {
    fn of(args: &Produce) -> Result<Self> {
        let mut layout = Self {
            parse_key: args.key_separator.is_some(),
            key_separator: args.key_separator.clone().unwrap_or("\t".into()),
            parse_headers: args.parse_headers,
            headers_end: "\t".into(),
            header_separator: ",".into(),
            header_name_end: ":".into(),
            null_marker: args.null_marker.clone(),
        };
        for property @ (key, value) in &args.reader_property {
            let separator = || separator(value).map_err(|problem| anyhow!("{key}: {problem}"));
            match key.as_str() {
                "parse.key" => layout.parse_key = flag(property)?,
                "key.separator" => layout.key_separator = separator()?,
                "parse.headers" => layout.parse_headers = flag(property)?,
                "headers.delimiter" => layout.headers_end = separator()?,
                "headers.separator" => layout.header_separator = separator()?,
                "headers.key.separator" => layout.header_name_end = separator()?,
                "null.marker" => layout.null_marker = Some(value.clone()),
                _ => {
                    bail!("{key:?} is not a reader property; a producer's setting goes in --command-property")
                }
            }
        }
        Ok(layout)
    }

    /// Fills in the key and value of `record`, and adds to `headers`.
    fn parse<'a>(
        &self,
        mut line: &'a [u8],
        record: &mut Record<'a>,
        headers: &mut Vec<Header<'a>>,
    ) -> Result<()> {
        let or_null = |bytes| {
            Some(bytes).filter(|&bytes| Some(bytes) != self.null_marker.as_deref().map(str::as_bytes))
        };
        if self.parse_headers {
            let list;
            (list, line) = cut(line, &self.headers_end, "the headers")?;
            let mut list = or_null(list).unwrap_or_default();
            while !list.is_empty() {
                let header;
                (header, list) = split_once(list, &self.header_separator).unwrap_or((list, &[]));
                let (name, value) = cut(header, &self.header_name_end, "a header's name")?;
                headers.push((name, or_null(value)));
            }
        }
        if self.parse_key {
            let key;
            (key, line) = cut(line, &self.key_separator, "the key")?;
            record.key = or_null(key);
        }
        record.value = or_null(line);
        Ok(())
    }
}

fn split_once<'a>(bytes: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|window| window == separator.as_bytes())?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}

fn cut<'a>(bytes: &'a [u8], separator: &str, what: &str) -> Result<(&'a [u8], &'a [u8])> {
    split_once(bytes, separator).ok_or_else(|| anyhow!("no {separator:?} follows {what}"))
}

impl Produce {
    pub fn run(self) -> Result<()> {
        let layout = Layout::of(&self)?;
        let mut config = self.config()?;
        let failed = Arc::new(AtomicBool::new(false));
        let interactive = io::stdin().is_terminal();
        config.on_undelivered({
            let failed = Arc::clone(&failed);
            move |_, error| {
                if !failed.swap(true, Ordering::Relaxed) && interactive {
                    _ = writeln!(
                        io::stderr(),
                        "not delivered: {}",
                        super::output::printable(error.to_string().as_bytes())
                    );
                }
            }
        });
        let max_line_bytes = config.max_request_size;
        let producer = Producer::connect(config)?;
        if interactive {
            writeln!(io::stderr(), "Type a record on each line; Ctrl-D ends.")?;
        }

        let (mut input, mut line) = (io::stdin().lock(), Vec::new());
        let mut send_line = || {
            line.clear();
            let length = input.by_ref().take(max_line_bytes as u64 + 1).read_until(b'\n', &mut line)?;
            ensure!(
                length <= max_line_bytes,
                "it is longer than max.request.size, which is {max_line_bytes}"
            );
            if length > 0 {
                self.send(&producer, &layout, &line)?;
            }
            Ok(length > 0)
        };
        let mut stopped = Ok(());
        for number in (1u64..).take_while(|_| !failed.load(Ordering::Relaxed)) {
            match send_line() {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => stopped = Err(error).with_context(|| format!("stopped before line {number}")),
            }
            break;
        }
        // The lines before a bad one are delivered, so that the user knows where to go on.
        producer.close()?;
        stopped
    }

    fn config(&self) -> Result<ProducerConfig> {
        let flags = [
            ("batch.size", self.batch_size.map(|size| size.to_string())),
            ("acks", self.acks.clone()),
            ("compression.type", self.compression_codec.clone()),
        ];
        let (mut config, pairs) = self.connection.resolve::<ProducerConfig>(&flags)?;
        config.max_block = config.client.request_timeout;
        apply(&mut config, &pairs)?;
        // A dead broker should show within seconds. A batch's time includes its wait in the buffer, so
        // that must be short enough for a slow link to drain in that time.
        config.delivery_timeout = config.linger.saturating_add(config.client.request_timeout);
        config.buffer_memory = config.max_request_size.max(config.batch_size).saturating_mul(4).max(4 << 20);
        // Again, since both follow from the properties and yield to them.
        apply(&mut config, &pairs)?;
        Ok(config)
    }

    fn send(&self, producer: &Producer, layout: &Layout, line: &[u8]) -> Result<()> {
        let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        let mut headers: Vec<Header> =
            self.header.iter().map(|(key, value)| (key.as_bytes(), Some(value.as_bytes()))).collect();
        let mut record = Record::to(self.topic.get());
        record.partition = self.partition;
        layout.parse(line, &mut record, &mut headers)?;
        producer.send(record.headers(&headers))?;
        Ok(())
    }
}
