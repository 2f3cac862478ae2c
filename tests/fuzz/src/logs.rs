//! An input is damage to the files of a log: segments, indexes and checkpoint. A log that passes the offline check
//! must open, and serve only what was written.
#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use shardlog_log::*;
use shardlog_wire::batch::{BatchBuilder, Marker, Producer, Rules, batches, validate};
use shardlog_wire::{Compression, LeaderEpoch, Offset, ProducerId, TopicId};

const RECORDS: i64 = 60;
/// The rest is a tail that recovery scans.
const CHECKPOINTED: i64 = 45;

static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let directory = directory(dir.path());
    directory.create(TopicId::random()).unwrap();
    let mut log = open(directory.clone()).unwrap();
    (0..RECORDS).for_each(|offset| write(&mut log, offset));
    let paths = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(paths.map(|path| (path.file_name().unwrap().into(), fs::read(path).unwrap())));
    files.sort();
    files
});

fn directory(data_dir: &Path) -> Arc<Directory> {
    let limits = StorageLimits { open_files: 16, mapped_indexes: 16, direct_read_bytes: None, producers: 16 };
    Directory::new(Storage::new(LocalDisk, limits), data_dir, "topic", 0)
}

fn open(directory: Arc<Directory>) -> Result<Log, Error> {
    let config = LogConfig { segment_bytes: 1500, index_interval_bytes: 150, ..LogConfig::default() };
    Log::open(directory, config.into(), 0).map(|(log, _)| log)
}

/// Transactions of four records, whose keys and timestamps are their offsets. Every other one aborts.
fn write(log: &mut Log, offset: i64) {
    let (id, epoch) = (ProducerId(offset / 5), LeaderEpoch(offset as i32 / 20));
    if offset % 5 == 4 {
        let marker = Marker { producer: id, epoch: 0, commits: offset % 2 == 0, coordinator_epoch: epoch };
        log.append_marker(marker, false, epoch, offset).unwrap();
    } else {
        let mut builder = BatchBuilder::default();
        builder.push(offset, Some(&offset.to_be_bytes()), None, &[]);
        builder.set_transactional(false);
        let producer = Producer { id, epoch: 0, base_sequence: offset as i32 % 5 };
        let bytes = builder.finish(Compression::None, Some(producer)).into();
        log.append(validate(&bytes, &Rules::default(), 0, &mut Vec::new(), 0).unwrap(), epoch, offset)
            .unwrap();
    }
    while let Some(job) = log.write(offset, &mut Vec::new()).unwrap() {
        log.resume(job.run(), offset).unwrap();
    }
    log.commit(Offset(offset + 1));
    if offset + 1 == CHECKPOINTED {
        let checkpoint = log.checkpoint(false);
        log.saved(checkpoint.run()).0.unwrap();
    }
}

/// An edit is a file, a position, and what to do there.
fn damage(edits: &[(u8, u16, Edit)], directory: &Path) {
    let mut files = FILES.clone();
    for (file, position, edit) in edits {
        let count = files.len();
        let bytes = &mut files[usize::from(*file) % count].1;
        let at = usize::from(*position) % (bytes.len() + 1);
        match edit {
            Some(new) => _ = bytes.splice(at..bytes.len().min(at + new.len()), new.iter().copied()),
            None => bytes.truncate(at),
        }
    }
    fs::create_dir(directory).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(directory.join(name), bytes).unwrap());
}

/// Bytes to write; or none, to cut the file.
type Edit = Option<Vec<u8>>;

/// Whether the batch at `offset` is served as it was written.
fn reads_back(log: &Log, offset: i64) -> Option<bool> {
    let limits = Limits { max_bytes: 200, at_least_one: true, copy_below: usize::MAX };
    log.find_time(offset).map(|lookup| lookup.run());
    log.read_stable(Offset(offset)).map(|read| read.run(limits, Wait::Yes));
    let found = log.read(Offset(offset), log.written())?.run(limits, Wait::Yes).ok()?;
    let Records::Bytes(bytes) = found.records else { return None };
    let batch = batches(&bytes).next()?.ok()?;
    Some(batch.crc_is_right() && batch.header.base_offset.0 == offset && batch.header.max_timestamp == offset)
}

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, u16, Edit)>| {
    let dir = tempfile::tempdir().unwrap();
    let directory = directory(dir.path());
    damage(&edits, directory.path());
    let verdict = Verdict::of(directory.path());
    let log = open(directory);
    let read = Vec::from_iter(log.iter().flat_map(|log| (0..RECORDS).map(|offset| reads_back(log, offset))));
    if verdict.is_ok_and(|verdict| verdict.damage.is_empty()) {
        log.expect("a sound log opens");
        assert!(read[..CHECKPOINTED as usize].iter().all(|&it| it == Some(true)), "{read:?}");
    }
});
