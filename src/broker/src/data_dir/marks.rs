//! What one run of a broker leaves in its data directories for the next.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex};

use shardlog_cluster::{Generation, Issued};
use shardlog_wire::LeaderEpoch;

use super::{DataDirError, DataDirs, Fault, at};
use crate::locked;

/// Holds the generation of logs that were all durable when the broker stopped.
const CLEAN_STOP_FILE: &str = "shardlog.stopped";
/// Holds a [`Position`], as two numbers.
const WRITES_FILE: &str = "shardlog.seen";
/// Holds an [`Issued`], as two numbers.
const ISSUED_FILE: &str = "shardlog.issued";

/// How far an etcd has come. Neither number ever falls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub writes: i64,
    /// An adoption starts the count of writes afresh, and this leaps. So it tells a snapshot from before that.
    pub producer_ids: i64,
}

impl Position {
    pub fn is_behind(self, other: Position) -> bool {
        self.writes < other.writes || self.producer_ids < other.producer_ids
    }

    fn max(self, other: Position) -> Position {
        Position {
            writes: self.writes.max(other.writes),
            producer_ids: self.producer_ids.max(other.producer_ids),
        }
    }

    fn text(self) -> String {
        format!("{:020} {:020}\n", self.writes, self.producer_ids)
    }
}

/// Remembers how many of etcd's writes this broker has acted on, and what they had issued.
#[derive(Clone)]
pub struct SeenWrites(Arc<Mutex<Seen>>);

struct Seen {
    position: (File, Position),
    issued: (File, Issued),
}

impl SeenWrites {
    /// Blocks. Nothing is synced: after a power cut an older count only makes the check more lenient, and an adoption
    /// leaves a margin above what was issued.
    pub fn record(&self, writes: i64, issued: Issued) {
        let seen = &mut *locked(&self.0);
        let (file, recorded) = &mut seen.position;
        let position = Position { writes, producer_ids: issued.producer_ids }.max(*recorded);
        if position != *recorded && file.write_all_at(position.text().as_bytes(), 0).is_ok() {
            *recorded = position;
        }
        let (file, recorded) = &mut seen.issued;
        let issued = issued.max(*recorded);
        let text = format!("{:020} {:020}\n", issued.leader_epoch.0, issued.producer_ids);
        if issued != *recorded && file.write_all_at(text.as_bytes(), 0).is_ok() {
            *recorded = issued;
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
        self.dirs.iter().try_for_each(|dir| dir.write(CLEAN_STOP_FILE, &text))
    }

    /// Refuses an etcd that has gone back behind what the logs have been through. Leaders, ISRs and permissions to
    /// delete that it names may no longer be true.
    pub fn check_writes(&self, found: Position) -> Result<SeenWrites, DataDirError> {
        let home = &self.dirs[0].path;
        match self.seen() {
            Some(seen) if found.is_behind(seen) => return Err(at(home, Fault::Rewound { found, seen })),
            Some(_) => {}
            // The operator may have removed the count to accept an older etcd, whose ISRs must not be taken on trust.
            None => _ = self.take_clean_stop()?,
        }
        let open = |name| {
            let file = File::options().write(true).create(true).truncate(false).open(home.join(name));
            file.map_err(|error| at(home, error))
        };
        let seen = Seen {
            position: (open(WRITES_FILE)?, Position::default()),
            issued: (open(ISSUED_FILE)?, self.issued()),
        };
        Ok(SeenWrites(Arc::new(seen.into())))
    }

    /// From every directory that has the file, since their order may have changed.
    fn texts_of(&self, name: &str) -> impl Iterator<Item = String> {
        self.dirs.iter().filter_map(move |dir| fs::read_to_string(dir.path.join(name)).ok())
    }

    pub fn seen(&self) -> Option<Position> {
        let parse = |text: String| {
            let (writes, ids) = text.trim().split_once(' ').unwrap_or((text.trim(), "0"));
            Some(Position { writes: writes.parse().ok()?, producer_ids: ids.parse().ok()? })
        };
        self.texts_of(WRITES_FILE).filter_map(parse).reduce(Position::max)
    }

    pub fn issued(&self) -> Issued {
        let parse = |text: String| {
            let (epoch, ids) = text.trim().split_once(' ')?;
            Some(Issued { leader_epoch: LeaderEpoch(epoch.parse().ok()?), producer_ids: ids.parse().ok()? })
        };
        self.texts_of(ISSUED_FILE).filter_map(parse).fold(Issued::default(), Issued::max)
    }

    /// Durably takes an etcd that has had this many writes for the true one, once an adoption has been finished in it.
    pub fn await_adoption(&self, writes: i64) -> Result<(), DataDirError> {
        let text = Position { writes, producer_ids: self.issued().producer_ids + 1 }.text();
        self.dirs.iter().try_for_each(|dir| dir.write(WRITES_FILE, &text))
    }

    /// Names the lock on the first directory: no two processes hold it at once, on this machine or another.
    pub fn lock_name(&self) -> Option<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let inode = self.dirs[0].handle.metadata().ok()?;
        Some(format!("{}/{}/{}", boot.trim(), inode.dev(), inode.ino()))
    }
}
