//! Appending to a log in the page cache, and finding offsets in it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use shardlog_log::{Directory, Limits, LocalDisk, Log, LogConfig, Storage, StorageLimits, Wait};
use shardlog_wire::batch::{Accepted, Rules, validate};
use shardlog_wire::{Compression, LeaderEpoch, Offset, TopicId};
use tempfile::TempDir;

use crate::{BATCH_RECORDS, NOW_MS, batch};

/// A log is replaced at about this size, so that the disk never becomes what is measured.
const LOG_BYTES: u64 = 64 << 20;

struct Scratch {
    log: Log,
    batch: Accepted,
    staging: Vec<u8>,
    _dir: TempDir,
}

impl Scratch {
    /// An empty log, for batches of this many records.
    fn new(records: usize) -> Scratch {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let limits =
            StorageLimits { open_files: 16, mapped_indexes: 16, direct_read_bytes: None, producers: 16 };
        let directory = Directory::new(Storage::new(LocalDisk, limits), dir.path(), "topic", 0);
        directory.create(TopicId::random()).unwrap();
        let (log, _) = Log::open(directory, Arc::new(LogConfig::default()), NOW_MS).unwrap();
        let batch =
            validate(&batch(records, Compression::None), &Rules::default(), NOW_MS, &mut Vec::new(), 0);
        Scratch { log, batch: batch.unwrap(), staging: Vec::new(), _dir: dir }
    }

    /// Appends batches and writes them together, as a shard does in one turn of its loop.
    fn write(&mut self, batches: u64) {
        for _ in 0..batches {
            self.log.append(self.batch.clone(), LeaderEpoch(0), NOW_MS).unwrap();
        }
        while let Some(job) = self.log.write(NOW_MS, &mut self.staging).unwrap() {
            self.log.resume(job.run(), NOW_MS).unwrap();
        }
    }

    fn is_full(&self) -> bool {
        self.log.written().bytes >= LOG_BYTES
    }
}

pub fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("log-append");
    for (records, batches) in BATCH_RECORDS.into_iter().flat_map(|records| [(records, 1), (records, 16)]) {
        group.throughput(Throughput::Elements(batches));
        group.bench_function(
            BenchmarkId::new(format!("{records}-records"), format!("{batches}-per-write")),
            |b| {
                b.iter_custom(|mut writes| {
                    let mut took = Duration::ZERO;
                    while writes > 0 {
                        let (mut scratch, began) = (Scratch::new(records), Instant::now());
                        while writes > 0 && !scratch.is_full() {
                            scratch.write(batches);
                            writes -= 1;
                        }
                        took += began.elapsed();
                    }
                    took
                })
            },
        );
    }
}

pub fn lookup(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("log-lookup");
    for records in BATCH_RECORDS {
        let mut scratch = Scratch::new(records);
        while !scratch.is_full() {
            scratch.write(256);
        }
        let (end, mut random) = (scratch.log.written(), fastrand::Rng::with_seed(1));
        let mut plan = || scratch.log.read(black_box(Offset(random.i64(0..end.offset.0))), end).unwrap();
        group.bench_function(BenchmarkId::new("index", records), |b| b.iter(&mut plan));

        let limits = Limits { max_bytes: 1, at_least_one: true, copy_below: 0 };
        group.bench_function(BenchmarkId::new("index-and-scan", records), |b| {
            b.iter(|| plan().run(limits, Wait::Yes).unwrap())
        });
    }
}
