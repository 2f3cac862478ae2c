//! Moving logs between data directories, one at a time, while they serve.
//!
//! A log is copied into `shardlog.future/` of its new data directory. Its writes are then held while the copy
//! catches up, and:
//!
//! 1. The copy, whole and durable, is renamed into `shardlog.moved/`.
//! 2. The original is renamed for deletion. This decides.
//! 3. The copy takes its place.
//!
//! A start discards what is in the first directory. What is in the second takes its place if the original is gone.

mod copy;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use copy::{Copy, SETTLING};
use shardlog_cluster::PartitionId;
use shardlog_log::Directory;
use shardlog_shards::ShardId;
use tokio::sync::Notify;

use super::{Condition, DataPlane, MoveError, Throttle};
use crate::{durable, locked};

const FUTURE: &str = "shardlog.future";
const MOVED: &str = "shardlog.moved";
/// How often a copy at least tries to catch up before the writes are held.
const ROUNDS: usize = 3;
/// A round that the throttle held back for longer is followed by another, as much may have been written meanwhile.
const SHORT_DELAY: Duration = Duration::from_secs(1);

/// The moves that have been asked for, and are not done. They do not outlast the process.
#[derive(Default)]
pub(crate) struct Relocations {
    wanted: Mutex<BTreeMap<PartitionId, PathBuf>>,
    changed: Notify,
    pub(super) throttle: Throttle,
}

impl Relocations {
    /// Takes the place of any earlier wish for the partition.
    pub fn ask(&self, id: PartitionId, data_dir: PathBuf) {
        locked(&self.wanted).insert(id, data_dir);
        self.changed.notify_one();
    }

    pub fn target_of(&self, id: PartitionId) -> Option<PathBuf> {
        locked(&self.wanted).get(&id).cloned()
    }
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Log(#[from] shardlog_log::Error),
    #[error(transparent)]
    Unavailable(#[from] MoveError),
    #[error("{} is in the way", .0.display())]
    Taken(PathBuf),
    #[error("that directory is full or offline")]
    Unfit,
}

/// Finishes or undoes the moves that the last run left. Blocks.
pub(crate) fn settle(data_dirs: &[PathBuf]) -> io::Result<()> {
    for data_dir in data_dirs {
        for entry in fs::read_dir(data_dir.join(MOVED)).into_iter().flatten() {
            let name = entry?.file_name();
            if !data_dirs.iter().any(|dir| dir.join(&name).exists()) {
                durable::rename(&data_dir.join(MOVED).join(&name), &data_dir.join(name))?;
            }
        }
        discard(data_dir)?;
    }
    Ok(())
}

fn discard(data_dir: &Path) -> io::Result<()> {
    for path in [MOVED, FUTURE].map(|name| data_dir.join(name)).iter().filter(|path| path.exists()) {
        fs::remove_dir_all(path)?;
        durable::sync_dir(data_dir)?;
    }
    Ok(())
}

impl DataPlane {
    pub async fn keep_relocating(self: Arc<Self>) {
        let Relocations { wanted, changed, .. } = &self.resources.relocations;
        loop {
            let next = locked(wanted).first_key_value().map(|(&id, to)| (id, to.clone()));
            let Some((id, to)) = next else {
                changed.notified().await;
                continue;
            };
            let outcome = self.relocate(id, &to).await;
            let data_dir = to.clone();
            let discarded = self.resources.background_pool.run(move || discard(&data_dir)).await;
            let mut wanted = locked(wanted);
            if wanted.get(&id) == Some(&to) {
                wanted.remove(&id);
                if let Err(why) = outcome.and(discarded.map_err(Fault::Io)) {
                    let name =
                        self.view().route_by_id(id.topic).map(|it| it.topic.name.clone()).unwrap_or_default();
                    tracing::error!("{name}-{} was not moved to {}: {why}", id.index, to.display());
                }
            }
        }
    }

    async fn relocate(&self, id: PartitionId, to: &Path) -> Result<(), Fault> {
        let original = self.applied.lock().await.1.directory_of(id).ok_or(MoveError::NotHere)?;
        if original.data_dir() == to {
            return Ok(());
        }
        let name = original.path().file_name().expect("it was joined to its data directory").to_owned();
        self.require_fit(to)?;
        let mut copy = Copy::new(original.path().to_owned(), to.join(FUTURE).join(&name));
        for round in 1.. {
            let delay;
            (copy, delay) = self.catch_up(id, to, copy, false).await?;
            if round >= ROUNDS && delay <= SHORT_DELAY {
                break;
            }
            let _only_move = self.moving.lock().await;
            let (owner, _still) = self.hold_still(id).await?;
            let sealed = self.shards.call(owner, move |shard| shard.seal(id));
            sealed.await.map_err(|_| MoveError::NotHere)?;
            drop((_only_move, _still));
            tokio::time::sleep(SETTLING).await;
        }

        let _only_move = self.moving.lock().await;
        let (owner, mut still) = self.hold_still(id).await?;
        if !still.applied.1.directory_of(id).is_some_and(|now| Arc::ptr_eq(&now, &original)) {
            return Err(MoveError::NotHere.into());
        }
        self.shards.call(owner, move |shard| shard.freeze(id)).await.map_err(|_| MoveError::NotHere)?;
        let switched = self.switch(id, &original, copy, to).await;
        let (successor, trash) = switched.as_ref().ok().cloned().unzip();
        self.thaw(owner, id, successor.clone()).await;
        if let Some((successor, trash)) = successor.zip(trash) {
            tracing::info!("{} is now {}", original.path().display(), successor.path().display());
            still.applied.1.replace(id, successor, trash);
        }
        switched.map(drop)
    }

    fn require_fit(&self, data_dir: &Path) -> Result<(), Fault> {
        (self.resources.disks.condition(data_dir) == Condition::Well).then_some(()).ok_or(Fault::Unfit)
    }

    async fn thaw(&self, owner: ShardId, id: PartitionId, successor: Option<Arc<Directory>>) {
        self.shards.call(owner, move |shard| async move { shard.thaw(id, successor) }).await
    }

    /// Also returns how long the throttle held it back. It never holds back the last round, for which writes wait.
    async fn catch_up(
        &self,
        id: PartitionId,
        to: &Path,
        mut copy: Copy,
        is_last: bool,
    ) -> io::Result<(Copy, Duration)> {
        let (resources, to) = (self.resources.clone(), to.to_owned());
        let pool = if is_last { &self.resources.file_pool } else { &self.resources.background_pool };
        let job = move || {
            let (moves, mut delay) = (&resources.relocations, Duration::ZERO);
            copy.catch_up(|bytes| {
                moves.throttle.charge(bytes);
                while !resources.stopping.load(Ordering::Relaxed) && moves.target_of(id).as_ref() == Some(&to)
                {
                    let now = Instant::now();
                    let Some(until) = moves.throttle.until(now).filter(|_| !is_last) else { return Ok(()) };
                    thread::sleep(until - now);
                    delay += until - now;
                }
                Err(io::Error::other("the move was called off"))
            })?;
            Ok((copy, delay))
        };
        pool.run(job).await
    }

    /// Returns the log's new directory, and the old one's path. After an error the log is where it was.
    async fn switch(
        &self,
        id: PartitionId,
        original: &Arc<Directory>,
        copy: Copy,
        to: &Path,
    ) -> Result<(Arc<Directory>, PathBuf), Fault> {
        let future = self.catch_up(id, to, copy, true).await?.0.into_path();
        self.require_fit(to)?;
        let (successor, original, storage) =
            (original.copy_in(to), original.clone(), self.resources.storage.clone());
        let job = move || {
            if successor.path().try_exists()? {
                return Err(Fault::Taken(successor.path().to_owned()));
            }
            let moved = successor.data_dir().join(MOVED);
            fs::create_dir_all(&moved)?;
            durable::sync_dir(successor.data_dir())?;
            let moved = moved.join(future.file_name().unwrap_or_default());
            durable::rename(&future, &moved)?;
            // Readers are told from here on that the original is gone, so there is no way back.
            let decided = original
                .mark_deleted()
                .and_then(|trash| storage.sync_dir(original.data_dir()).map(|()| trash));
            let trash = decided.unwrap_or_else(|error| crate::shard::fatal(&error));
            if let Err(cause) = durable::rename(&moved, successor.path()) {
                crate::shard::fatal(&shardlog_log::Error::Io { action: "rename", path: moved, cause });
            }
            Ok((successor, trash))
        };
        self.resources.file_pool.run(job).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_finishes_a_move_only_if_it_was_decided() {
        let root = tempfile::tempdir().unwrap();
        let dirs = ["old", "new"].map(|name| root.path().join(name));
        let logs = ["old/t-0", "new/shardlog.moved/t-0", "new/shardlog.moved/t-1", "new/shardlog.future/t-2"];
        logs.iter().for_each(|log| fs::create_dir_all(root.path().join(log)).unwrap());
        settle(&dirs).unwrap();
        let names =
            dirs.map(|dir| Vec::from_iter(fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name())));
        assert_eq!(names, [["t-0"], ["t-1"]]);
    }
}
