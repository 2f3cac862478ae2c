//! `shardlog log dump`: prints and checks segments and their indexes.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};
use shardlog_log::is_padded;
use shardlog_wire::batch::{Batch, BatchHeader, HEADER_BYTES, Record};
use shardlog_wire::{Offset, TimestampType};

use crate::cli::output::{Table, json_bytes, json_headers, printable};

pub const EXAMPLES: &str = "\
Examples:
  shardlog log dump data/orders-0                      # the batches of every segment
  shardlog log dump data/orders-0/00000000000000000000.log --print-data-log
  shardlog log dump data/orders-0/*.index data/orders-0/*.timeindex --json

The exit status is 1 if a file is damaged.";

/// A table is aligned and printed in parts of this many rows, or of about this many bytes of records.
const PAGE_ROWS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

#[derive(Args)]
#[command(group(ArgGroup::new("input").required(true).multiple(true)))]
pub struct Dump {
    /// Files, or a partition's directory for its .log files
    #[arg(group = "input", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same, as a flag, separated by commas
    #[arg(long, group = "input", value_name = "PATHS", value_delimiter = ',')]
    files: Vec<PathBuf>,
    /// Print the records instead of the batches
    #[arg(long, visible_alias = "records")]
    print_data_log: bool,
    /// Print each row as a line of JSON
    #[arg(long)]
    json: bool,
}

/// The rows of one file, on their way out.
struct Rows<'a, W> {
    out: &'a mut W,
    file: &'a Path,
    /// `None` for JSON.
    table: Option<Table<'a>>,
    page: Vec<Value>,
    page_bytes: usize,
}

impl<W: Write> Rows<'_, W> {
    fn push(&mut self, mut row: Value, bytes: usize) -> io::Result<()> {
        if self.table.is_none() {
            row["file"] = self.file.to_string_lossy().into();
            return writeln!(self.out, "{row}");
        }
        self.page.push(row);
        self.page_bytes += bytes;
        if self.page.len() >= PAGE_ROWS || self.page_bytes >= PAGE_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(table) = &mut self.table {
            table.write(self.out, &std::mem::take(&mut self.page))?;
        }
        self.page_bytes = 0;
        self.out.flush()
    }
}

impl Dump {
    pub fn run(self) -> Result<()> {
        let mut files = Vec::new();
        for path in self.paths.iter().chain(&self.files) {
            files.extend(expand(path).with_context(|| path.display().to_string())?);
        }
        let (mut out, mut problems) = (BufWriter::new(io::stdout().lock()), Vec::new());
        for (place, file) in files.iter().enumerate() {
            if !self.json && files.len() > 1 {
                let gap = if place == 0 { "" } else { "\n" };
                writeln!(out, "{gap}{}:", printable(file.as_os_str().as_encoded_bytes()))?;
            }
            match self.file(file, &mut out) {
                Err(error) if crate::cli::is_closed_pipe(&error) => return Err(error),
                Err(error) => problems.push(format!("{}: {error:#}", file.display())),
                Ok(()) => {}
            }
        }
        ensure!(problems.is_empty(), problems.join("; "));
        Ok(())
    }

    fn file(&self, path: &Path, out: &mut impl Write) -> Result<()> {
        let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
        let columns: &[&str] = match extension {
            "log" if self.print_data_log => &["offset", "timestamp", "headers", "key", "value"],
            "log" => &[
                "base_offset",
                "last_offset",
                "count",
                "position",
                "size",
                "codec",
                "max_timestamp",
                "epoch",
                "producer_id",
                "sequence",
                "flags",
                "crc_ok",
            ],
            "index" => &["offset", "position"],
            "timeindex" => &["timestamp", "offset"],
            _ => bail!("expected a .log, .index or .timeindex file"),
        };
        let mut input = BufReader::new(File::open(path)?);
        let table = (!self.json).then(|| Table::new(columns));
        let mut rows = Rows { out, file: path, table, page: Vec::new(), page_bytes: 0 };
        let outcome = match extension {
            "log" => self.segment(&mut input, &mut rows),
            _ => index(&mut input, extension == "timeindex", &mut rows),
        };
        // What precedes the damage is worth seeing.
        rows.flush()?;
        outcome
    }

    fn segment(&self, input: &mut BufReader<File>, rows: &mut Rows<impl Write>) -> Result<()> {
        let (mut bytes, mut scratch, mut bad_checksums) = (Vec::new(), Vec::new(), Vec::new());
        let (mut position, length) = (0, input.get_ref().metadata()?.len() as usize);
        while position < length {
            if is_padded(position as u64, length as u64, |into, at| input.get_ref().read_exact_at(into, at))?
            {
                break;
            }
            let cut_short = || {
                format!(
                    "the last {} bytes, from position {position}, are not a whole batch",
                    length - position
                )
            };
            let damaged = || format!("damaged at position {position}");
            let mut head = [0; HEADER_BYTES];
            input.read_exact(&mut head).with_context(cut_short)?;
            let header = BatchHeader::parse(&head).with_context(damaged)?;
            ensure!(header.size() <= length - position, cut_short());
            bytes.resize(header.size(), 0);
            bytes[..HEADER_BYTES].copy_from_slice(&head);
            input.read_exact(&mut bytes[HEADER_BYTES..])?;

            let batch = Batch { header, bytes: &bytes };
            let crc_ok = batch.crc_is_right();
            if !self.print_data_log {
                rows.push(batch_row(&header, position, crc_ok), 0)?;
            } else if crc_ok && !header.is_control() {
                for record in batch.records(&mut scratch).with_context(damaged)? {
                    let record = record.with_context(damaged)?;
                    let size = [record.key, record.value].into_iter().flatten().map(<[u8]>::len).sum();
                    rows.push(self.record_row(&record), size)?;
                }
            }
            bad_checksums.extend((!crc_ok).then_some(position));
            position += header.size();
        }
        if let Some(first) = bad_checksums.first() {
            bail!("{} batch(es) have a wrong checksum, the first at position {first}", bad_checksums.len());
        }
        Ok(())
    }

    fn record_row(&self, record: &Record) -> Value {
        let (key, value, headers) = if self.json {
            (json_bytes(record.key), json_bytes(record.value), json_headers(record.headers))
        } else {
            let text = |bytes: Option<&[u8]>| json!(bytes.map(printable));
            let header = |(name, value): (&[u8], Option<&[u8]>)| {
                format!("{}:{}", printable(name), value.map_or("-".into(), printable))
            };
            (text(record.key), text(record.value), record.headers.map(header).collect())
        };
        json!({"offset": record.offset, "timestamp": record.timestamp, "key": key, "value": value, "headers": headers})
    }
}

fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "log"));
    ensure!(
        !files.is_empty(),
        "there is no .log file here; name a partition's directory, such as data/orders-0"
    );
    files.sort();
    Ok(files)
}

fn batch_row(header: &BatchHeader, position: usize, crc_ok: bool) -> Value {
    let flags = [
        ("append-time", header.timestamp_type() == TimestampType::LogAppendTime),
        ("transactional", header.is_transactional()),
        ("control", header.is_control()),
        ("delete-horizon", header.delete_horizon().is_some()),
    ];
    json!({
        "base_offset": header.base_offset,
        "last_offset": header.last_offset(),
        "count": header.record_count,
        "position": position,
        "size": header.size(),
        "codec": header.compression().ok().map(|codec| codec.name()),
        "max_timestamp": header.max_timestamp,
        "epoch": header.leader_epoch(),
        "producer_id": header.producer().map(|producer| producer.id),
        "producer_epoch": header.producer().map(|producer| producer.epoch),
        "sequence": header.producer().map(|producer| producer.base_sequence),
        "flags": Vec::from_iter(flags.into_iter().filter_map(|(name, set)| set.then_some(name))),
        "crc_ok": crc_ok,
    })
}

/// An entry is an offset and a position, or a timestamp and an offset. Offsets count from the one that
/// names the file.
fn index(input: &mut impl Read, by_time: bool, rows: &mut Rows<impl Write>) -> Result<()> {
    let base = rows.file.file_stem().and_then(|stem| stem.to_str()?.parse().ok()).map(Offset);
    let base =
        base.context("an index must be named for its base offset, such as 00000000000000000000.index")?;
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | i64::from(byte));
    let (size, mut entry, mut last) = (if by_time { 12 } else { 8 }, Vec::new(), None);
    for place in 0.. {
        entry.clear();
        input.take(size as u64).read_to_end(&mut entry)?;
        // Kafka fills the rest of an active segment's index with zeros.
        if entry.iter().all(|&byte| byte == 0) {
            break;
        }
        ensure!(entry.len() == size, "entry {place} is cut short");
        let (first, second) = (number(&entry[..size - 4]), number(&entry[size - 4..]));
        let row = if by_time {
            json!({"timestamp": first, "offset": base + second})
        } else {
            json!({"offset": base + first, "position": second})
        };
        rows.push(row, 0)?;
        ensure!(
            last.replace((first, second)).is_none_or(|last| last.0 < first && last.1 <= second),
            "entry {place} is out of order"
        );
    }
    Ok(())
}
