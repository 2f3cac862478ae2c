//! The log as a whole, on a fake disk. [`Rig`] plays the shard, and runs each job at once.

mod appending;
mod checking;
mod cleaning;
mod crashes;
mod direct;
mod fake_disk;
mod following;
mod padding;
mod recovering;
mod replicas;
mod seeking;
mod transactions;

use std::path::Path;
use std::sync::Arc;

use fake_disk::FakeDisk;
use shardlog_wire::batch::{BatchBuilder, Producer, Rules, batches, validate};
use shardlog_wire::{Compression, ErrorCode, LeaderEpoch, Offset, ProducerId, TopicId};

use crate::*;

/// A record's offset, key and value.
type Entry = (i64, String, Option<String>);

const ANY: Limits = Limits { max_bytes: 3000, at_least_one: true, copy_below: usize::MAX };

/// Some twenty small batches to a segment, with several index entries.
fn small_segments() -> LogConfig {
    LogConfig { segment_bytes: 2000, index_interval_bytes: 200, ..LogConfig::default() }
}

fn compacted() -> LogConfig {
    LogConfig { compact: true, min_cleanable_dirty_ratio: 0.0, delete_retention_ms: 1000, ..small_segments() }
}

/// The same for some seeds. For the others, segments that roll by time, and are large enough to be padded.
fn at_times_roomy(config: LogConfig, seed: u64) -> LogConfig {
    match seed % 5 {
        0 => LogConfig { segment_bytes: 1 << 20, segment_ms: 20_000, ..config },
        1 => LogConfig { segment_bytes: 1 << 20, segment_ms: 1000, ..config },
        _ => config,
    }
}

fn producer(id: i64, epoch: i16, base_sequence: i32) -> Option<Producer> {
    Some(Producer { id: ProducerId(id), epoch, base_sequence })
}

/// A batch as a leader stores it. Each record is a timestamp, a key and a value.
fn batch(base: i64, epoch: i32, records: &[(i64, &str, &str)], from: Option<Producer>) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    for (timestamp, key, value) in records {
        builder.push(*timestamp, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
    }
    let mut bytes = builder.finish(Compression::None, from);
    bytes[..8].copy_from_slice(&base.to_be_bytes());
    bytes[12..16].copy_from_slice(&epoch.to_be_bytes());
    bytes
}

/// `SHARDLOG_SEEDS` asks for others: a count, or a range such as `876..877`.
fn for_each_seed(usual: u64, run: fn(u64)) {
    let seeds = std::env::var("SHARDLOG_SEEDS").unwrap_or(usual.to_string());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed}");
    }
}

/// Runs a story with a disk that takes no call, then one, and so on until the story has all that it needs.
fn at_every_call(mut story: impl FnMut(usize) -> Result<(), Error>) {
    assert!((0..1000).any(|calls| story(calls).is_ok()), "it never gets to its end");
}

struct Rig {
    disk: FakeDisk,
    log: Log,
    recovery: Recovery,
    now_ms: i64,
    tails: BlockCache,
}

fn open(disk: &FakeDisk, index: i32, config: Arc<LogConfig>) -> Result<(Log, Recovery), Error> {
    // So few that eviction and reopening happen all the time.
    let storage = Storage::new(
        disk.clone(),
        StorageLimits {
            open_files: 2,
            mapped_indexes: 2,
            producers: 1500,
            direct_read_bytes: disk.is_direct().then_some(300_000),
        },
    );
    let directory = Directory::new(storage, Path::new("/data"), "topic", index);
    if directory.topic_id()?.is_none() {
        directory.create(TopicId::random())?;
    }
    Log::open(directory, config, 0)
}

impl Rig {
    fn new(config: LogConfig) -> Self {
        let disk = FakeDisk::default();
        let (log, recovery) = open(&disk, 0, config.into()).unwrap();
        Self { disk, log, recovery, now_ms: 0, tails: BlockCache::new(50_000) }
    }

    /// As after `kill -9`.
    fn reopen(&mut self) -> Result<(), Error> {
        (self.log, self.recovery) = open(&self.disk, 0, self.log.config.clone())?;
        Ok(())
    }

    /// `seed` picks which of the unsynced data is dropped.
    fn lose_power(&mut self, seed: usize) {
        self.disk.cut_power(&mut fastrand::Rng::with_seed(seed as u64));
        self.disk.fail_after(None);
        self.reopen().unwrap();
    }

    /// Ends the process, and perhaps the machine, and then again during recovery. Returns whether
    /// the machine crashed.
    fn crash(&mut self, rng: &mut fastrand::Rng) -> bool {
        let mut any_power_cut = false;
        // It may come back in either mode.
        self.disk.set_direct(rng.bool());
        for calls in [Some(rng.usize(..8)), None] {
            if rng.u8(..3) == 0 {
                self.disk.cut_power(rng);
                any_power_cut = true;
            }
            self.disk.fail_after(calls);
            if let Err(error) = self.reopen() {
                assert!(calls.is_some() && !matches!(error, Error::Damaged { .. }), "{error}");
            }
        }
        any_power_cut
    }

    /// Queues a batch with the current time, and returns its base offset.
    fn queue(&mut self, records: &[(&str, Option<&str>)], from: Option<Producer>) -> Result<i64, ErrorCode> {
        let mut builder = BatchBuilder::default();
        for (key, value) in records {
            builder.push(self.now_ms, Some(key.as_bytes()), value.map(str::as_bytes), &[]);
        }
        let codec = [Compression::None, Compression::Snappy][records.len() / 3 % 2];
        let batch =
            validate(&builder.finish(codec, from).into(), &Rules::default(), 0, &mut Vec::new(), 1 << 20)
                .unwrap();
        self.log.append(batch, LeaderEpoch(0), self.now_ms).map(|appended| appended.base_offset.0)
    }

    fn write(&mut self) -> Result<(), Error> {
        while let Some(job) = self.log.write(self.now_ms, &mut Vec::new())? {
            self.log.resume(job.run().inspect(|done| done.keep_in(&self.tails)), self.now_ms)?;
        }
        Ok(())
    }

    fn put(&mut self, key: &str, value: Option<&str>) {
        self.queue(&[(key, value)], None).unwrap();
        self.write().unwrap();
    }

    /// Writes `count` records, each a millisecond after the last, whose keys are their offsets.
    fn fill(&mut self, count: usize) {
        for _ in 0..count {
            self.put(&self.log.assigned().to_string(), Some("twenty bytes of text"));
            self.now_ms += 1;
        }
    }

    /// Now and then starts or ends padding.
    fn vary_padding(&mut self, rng: &mut fastrand::Rng) -> Result<(), Error> {
        match rng.u8(..16) {
            0 => self.log.end_padding(),
            1..5 => self.log.start_padding(),
            _ => {}
        }
        self.write()
    }

    fn roll(&mut self) -> Result<(), Error> {
        self.log.request_roll();
        self.write()
    }

    fn save(&mut self, checkpoint: Checkpoint) -> Result<(), Error> {
        let (outcome, trash) = self.log.saved(checkpoint.run());
        outcome.and(trash.empty(|| ()))
    }

    fn checkpoint(&mut self) -> Result<(), Error> {
        let checkpoint = self.log.checkpoint(false);
        self.save(checkpoint)
    }

    fn trim(&mut self, start: Offset) -> Result<(), Error> {
        if self.log.advance_start(start) {
            self.write()?;
            self.log.advance_start(start);
        }
        let checkpoint = self.log.checkpoint(false).binding();
        self.save(checkpoint)
    }

    fn truncate(&mut self, end: i64) -> Result<(), Error> {
        let cut = self.log.truncate(Offset(end), self.now_ms);
        self.finish(cut)
    }

    /// The trash is left to the next start.
    fn finish(&mut self, cut: Cut) -> Result<(), Error> {
        self.log.cut_done(cut.run()).0
    }

    fn compact(&mut self, memory_bytes: usize) -> Result<usize, Error> {
        self.compact_below(self.log.written().offset, memory_bytes)
    }

    /// Runs passes for as long as one is due, and counts them.
    fn compact_below(&mut self, end: Offset, memory_bytes: usize) -> Result<usize, Error> {
        let mut passes = 0;
        while let Some(mut pass) = self.log.compaction(end, self.now_ms) {
            while let Some(cleaned) = pass.next(memory_bytes, &mut || true)? {
                let checkpoint = self.log.swap(&mut Some(cleaned)).unwrap();
                self.save(checkpoint)?;
            }
            self.log.compacted(&pass);
            passes += 1;
            assert!(passes < 1000, "compaction does not come to rest");
        }
        Ok(passes)
    }

    /// What one fetch gets: the records from `offset` on, and where the next starts.
    fn fetch(&self, offset: Offset) -> Option<(Vec<Entry>, Offset)> {
        let found = self.log.read(offset, self.log.written())?.run(ANY, Wait::Yes).unwrap();
        let Records::Bytes(bytes) = found.records else { panic!("a range") };
        let (mut entries, mut next, text) =
            (Vec::new(), offset, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        for batch in batches(&bytes).map(Result::unwrap) {
            assert!(batch.crc_is_right() && batch.header.end_offset() > next);
            next = batch.header.end_offset();
            let mut scratch = Vec::new();
            let records = batch
                .records(&mut scratch)
                .unwrap()
                .map(Result::unwrap)
                .filter(|record| record.offset >= offset);
            entries.extend(
                records.map(|record| (record.offset.0, text(record.key.unwrap()), record.value.map(text))),
            );
        }
        Some((entries, next))
    }

    /// All that a reader gets from the start on.
    fn batches(&self, until: Mark) -> Vec<Vec<u8>> {
        let (mut all, mut offset) = (Vec::new(), self.log.start());
        while let Some(read) = self.log.read(offset, until) {
            let Records::Bytes(bytes) = read.run(ANY, Wait::Yes).unwrap().records else { panic!("a range") };
            for batch in batches(&bytes).map(Result::unwrap) {
                assert!(batch.header.end_offset() > offset);
                offset = batch.header.end_offset();
                all.push(batch.bytes.to_vec());
            }
        }
        all
    }

    fn entries(&self) -> Vec<Entry> {
        let (mut all, mut offset) = (Vec::new(), self.log.start());
        while let Some((entries, next)) = self.fetch(offset) {
            all.extend(entries);
            offset = next;
        }
        assert_eq!(offset, self.log.written().offset, "a reader gets to the end");
        all
    }

    /// What each segment's file holds.
    fn files(&self) -> Vec<Vec<u8>> {
        let contents = |path: &std::path::PathBuf| {
            let mut copy = Vec::new();
            self.disk.tamper(path, |bytes| copy.clone_from(bytes));
            copy
        };
        self.disk.paths(".log").iter().map(contents).collect()
    }

    fn offsets(&self) -> Vec<i64> {
        self.entries().into_iter().map(|(offset, ..)| offset).collect()
    }

    /// For a log made by [`fill`](Self::fill).
    fn assert_every_seek_works(&self) {
        for offset in self.log.start().0..self.log.written().offset.0 {
            assert_eq!(self.fetch(Offset(offset)).unwrap().0[0].0, offset);
            assert_eq!(self.log.find_time(offset).unwrap().run().unwrap().unwrap().offset, Offset(offset));
        }
    }
}
