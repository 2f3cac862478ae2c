//! What one run of a broker leaves in its data directories for the next.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex};

use shardlog_cluster::Generation;

use super::{DataDirError, DataDirs, Fault, at};

/// Holds the generation of logs that were all durable when the broker stopped.
const CLEAN_STOP_FILE: &str = "shardlog.stopped";
pub(super) const WRITES_FILE: &str = "shardlog.seen";

/// Remembers how many of etcd's writes this broker has acted on.
#[derive(Clone)]
pub struct SeenWrites(Arc<Mutex<(File, i64)>>);

impl SeenWrites {
    /// Blocks. It is not synced: after a power cut an older count only makes the check more lenient.
    pub fn record(&self, writes: i64) {
        let (file, recorded) = &mut *self.0.lock().expect("a panic stops the process");
        if writes > *recorded && file.write_all_at(format!("{writes:020}\n").as_bytes(), 0).is_ok() {
            *recorded = writes;
        }
    }
}

impl DataDirs {
    /// The generation of the last run, if that stopped cleanly. From here on, durably, it did not.
    pub fn take_clean_stop(&self) -> Result<Option<Generation>, DataDirError> {
        let mut found = Vec::new();
        for dir in &self.dirs {
            let path = dir.path.join(CLEAN_STOP_FILE);
            let take = || match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                read => {
                    let generation = serde_json::from_slice(&read?).ok();
                    fs::remove_file(&path).and_then(|()| dir.handle.sync_all()).map(|()| generation)
                }
            };
            found.push(take().map_err(|error| at(&dir.path, error))?);
        }
        Ok(found[0].filter(|_| found.iter().all(|other| *other == found[0])))
    }

    /// Every log must be durable, and stay unwritten.
    pub fn mark_clean_stop(&self, generation: Generation) -> Result<(), DataDirError> {
        let text = serde_json::to_string(&generation).expect("it is plain data");
        self.dirs
            .iter()
            .try_for_each(|dir| dir.write(CLEAN_STOP_FILE, &text).map_err(|error| at(&dir.path, error)))
    }

    /// Refuses an etcd that has gone back behind what the logs have been through. Leaders, ISRs and permissions to
    /// delete that it names may no longer be true.
    pub fn check_writes(&self, found: i64) -> Result<SeenWrites, DataDirError> {
        let mut has_count = false;
        for dir in &self.dirs {
            let seen =
                fs::read_to_string(dir.path.join(WRITES_FILE)).ok().and_then(|text| text.trim().parse().ok());
            has_count |= seen.is_some();
            if let Some(seen) = seen.filter(|&seen| seen > found) {
                return Err(at(&dir.path, Fault::Rewound { found, seen }));
            }
        }
        if !has_count {
            // The operator has accepted an older etcd, whose ISRs must not be taken on trust.
            self.take_clean_stop()?;
        }
        let home = &self.dirs[0].path;
        let file = File::options().write(true).create(true).truncate(false).open(home.join(WRITES_FILE));
        Ok(SeenWrites(Arc::new((file.map_err(|error| at(home, error))?, 0).into())))
    }

    /// Names the lock on the first directory: no two processes hold it at once, on this machine or another.
    pub fn lock_name(&self) -> Option<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let inode = self.dirs[0].handle.metadata().ok()?;
        Some(format!("{}/{}/{}", boot.trim(), inode.dev(), inode.ino()))
    }
}
