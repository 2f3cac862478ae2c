//! shardlog's memory while it compacts one partition with 10 million distinct keys.
//!
//! Every key is written once, and then the first half of them again. Compaction must therefore
//! remove exactly the records at the head of the log, and can do so only once it has seen its end.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shardlog_wire::Offset;
use shardlog_wire::batch::{Record, batches};

use crate::Setup;
use crate::admin::retry;
use crate::load::Round;
use crate::server::Server;
use crate::table::{Better, Table};

const TOPIC: &str = "keys";
const KEYS: u64 = 10_000_000;
const LIMIT: Duration = Duration::from_secs(600);

pub fn measure(setup: &Setup) -> Result<Table> {
    let keys = setup.count(KEYS);
    let kept = keys / 2..keys + keys / 2;
    let server = Server::shardlog(setup, &["log.cleaner.backoff.ms=100"])?;
    server.first_acknowledgement()?;
    server.create(TOPIC, 1, &[("segment.bytes", &setup.count(64 << 20).max(1 << 20).to_string())])?;
    let fill =
        format!("client-produce --record-size 16 --keys {keys} --num-records {} --duration 600", kept.end);
    Round::run(setup, &server, TOPIC, &fill)?;
    // The active segment is never compacted, so one more record must start a new one.
    server.configure(TOPIC, &[("segment.ms", "1")])?;
    server.settle(setup)?;
    server.append(TOPIC, b"end")?;

    let title = format!("Compaction of one partition, with {}", setup.placement.describe());
    let mut table = Table::new(title, &["shardlog"], &[]);
    let mut record = |name, value| table.record(name, Better::Neither, 0, value);
    record("distinct keys", keys as f64);
    record("records before", kept.end as f64);
    record("log before, MB", server.log_bytes(TOPIC)? as f64 / 1e6);
    record("peak resident before, MiB", server.meter.peak_resident_mib()?);

    let (began, cpu) = (Instant::now(), server.meter.cpu()?);
    server.configure(TOPIC, &[("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")])?;
    let is_done = || {
        let mut first = None;
        scan(&server, kept.end, 1 << 16, |record| {
            first = Some(record.offset);
            Ok(false)
        })?;
        ensure!(first >= Some(Offset(kept.start as i64)), "the log still starts at {first:?}");
        Ok(())
    };
    retry(Duration::from_millis(200), LIMIT, is_done).with_context(|| server.blame("compaction"))?;
    // Segments that lose nothing may still be waiting for their turn.
    ensure!(server.wait_until_idle(LIMIT)?, "compaction does not come to an end");
    record("seconds", began.elapsed().as_secs_f64());
    record("CPU seconds", (server.meter.cpu()? - cpu).as_secs_f64());
    record("peak resident, MiB", server.meter.peak_resident_mib()?);
    record("log after, MB", server.log_bytes(TOPIC)? as f64 / 1e6);

    let mut due = kept.start;
    scan(&server, kept.end, 16 << 20, |record| {
        let key = record.key.and_then(|key| str::from_utf8(key).ok()?.parse().ok());
        let found = (record.offset.0 as u64, key);
        ensure!(found == (due, Some(due % keys)), "found the offset and key {found:?} where {due} was due");
        due += 1;
        Ok(due < kept.end)
    })?;
    ensure!(due == kept.end, "the records from offset {due} on are gone");
    table.note("The log was read back: it held the last record of each key, and no other.".to_owned());
    Ok(table)
}

/// Visits the records below `end`, `step_bytes` at a time, while `visit` asks for more.
fn scan(
    server: &Server,
    end: u64,
    step_bytes: i32,
    mut visit: impl FnMut(Record) -> Result<bool>,
) -> Result<()> {
    let (mut next, mut scratch) = (Offset(0), Vec::new());
    while next < Offset(end as i64) {
        let (from, bytes) = (next, server.read(TOPIC, next, step_bytes)?);
        for batch in batches(&bytes) {
            let batch = batch?;
            ensure!(batch.crc_is_right(), "the batch at offset {} is damaged", batch.header.base_offset);
            for record in batch.records(&mut scratch)? {
                if !visit(record?)? {
                    return Ok(());
                }
            }
            next = batch.header.end_offset();
        }
        ensure!(next > from, "a fetch at offset {from} returned nothing");
    }
    Ok(())
}
