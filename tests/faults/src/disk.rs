//! A dead broker's data directory: harming it as a power cut would, and reading its logs.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use fastrand::Rng;
use shardlog_harness::Batch;

use crate::clients::{END, SYNCED_TOPIC};
use crate::history::{Content, Entry, Partition};

/// Where a batch's header has its length, and its newest timestamp.
const LENGTH: Range<usize> = 8..12;
const MAX_TIMESTAMP: Range<usize> = 35..43;
/// A file's time comes from a clock that lags by up to a tick.
const TICK_MS: i64 = 20;

pub fn wipe(data: &Path) -> Result<()> {
    if data.exists() {
        fs::remove_dir_all(data)?;
    }
    Ok(())
}

/// Has each segment lose, from some byte on, what was written after its log's last checkpoint. Gives the bytes lost.
pub fn drop_unsynced(data: &Path, random: &mut Rng) -> Result<u64> {
    let mut dropped = 0;
    for log in list(data) {
        if log.file_name().is_some_and(|name| name.to_string_lossy().starts_with(SYNCED_TOPIC)) {
            continue;
        }
        let synced = modified_ms(&log.join("shardlog.checkpoint")).unwrap_or(0) + TICK_MS;
        for path in segments(&log).filter(|path| modified_ms(path).is_some_and(|at| at > synced)) {
            let bytes = fs::read(&path)?;
            // A batch that was made after the checkpoint was written after it too.
            let made = |batch: &Range<usize>| {
                i64::from_be_bytes(bytes[batch.start..][MAX_TIMESTAMP].try_into().unwrap())
            };
            let Some(first) = batches(&bytes).find(|batch| made(batch) > synced) else { continue };
            let kept = if random.bool() { first.start } else { random.usize(first.start..bytes.len()) };
            let file = File::options().write(true).open(&path)?;
            file.set_len(kept as u64)?;
            if random.bool() {
                // The size reached the disk, and the data did not.
                file.set_len(bytes.len() as u64)?;
            }
            dropped += (bytes.len() - kept) as u64;
        }
    }
    Ok(dropped)
}

/// How many logs end in more padding than direct I/O has.
pub fn count_padded(data: &Path) -> usize {
    let newest = list(data).into_iter().filter_map(|log| fs::read(segments(&log).last()?).ok());
    newest.filter(|bytes| bytes.len() - batches(bytes).last().map_or(0, |it| it.end) >= 4096).count()
}

/// A replica's records and markers, up to the record that ends the run.
pub fn read_log(data: &Path, partition: &Partition) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for path in segments(&data.join(partition.to_string())) {
        let bytes = fs::read(&path)?;
        for batch in batches(&bytes).flat_map(|range| Batch::decode_all(&bytes[range])) {
            for record in &batch.records {
                let key = record.key.as_deref().context("a record has no key")?;
                let content = if batch.flags & Batch::CONTROL != 0 {
                    Content::Marker { producer: batch.producer_id, commits: key.ends_with(&[1]) }
                } else {
                    let producer = (batch.flags & Batch::TRANSACTIONAL != 0).then_some(batch.producer_id);
                    Content::Record { key: String::from_utf8_lossy(key).into(), producer }
                };
                entries.push(Entry {
                    offset: record.offset,
                    leader_epoch: batch.leader_epoch,
                    producer_epoch: batch.producer_epoch,
                    content,
                });
                if key == END.as_bytes() {
                    return Ok(entries);
                }
            }
        }
    }
    Ok(entries)
}

/// Up to a batch that is torn, or padding.
fn batches(segment: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let length =
            LENGTH.end + u32::from_be_bytes(segment[start..].get(LENGTH)?.try_into().unwrap()) as usize;
        let batch = start..start + length;
        (length >= Batch::HEADER_BYTES && batch.end <= segment.len()).then(|| {
            start = batch.end;
            batch
        })
    })
}

fn segments(log: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    list(log).into_iter().filter(|path| path.extension().is_some_and(|it| it == "log"))
}

/// Sorted. Empty for what is no directory.
fn list(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort();
    paths
}

fn modified_ms(path: &Path) -> Option<i64> {
    Some(path.metadata().ok()?.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis()
        as i64)
}
