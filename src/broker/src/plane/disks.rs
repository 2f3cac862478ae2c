//! The condition of each data directory: whether it has room, and whether it has failed.
//!
//! The control thread measures the room. Whoever meets a failure records it at once, and the control thread then
//! closes that directory's logs. While all is well, asking costs a shard one load.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::fcntl::{FallocateFlags, fallocate};
use shardlog_log::{Directory, Error, Storage};
use shardlog_shards::fs::{has_large_folios, space};
use shardlog_wire::ErrorCode;
use tokio::sync::Notify;

use super::DataPlane;
use crate::config::Config;
use crate::data_dir::STORE_FILE;
use crate::locked;

/// An empty file with space allocated beyond its end. Removing it makes room for checkpoints and the metadata store.
const RESERVE_FILE: &str = "shardlog.reserve";
const MOST_RESERVED_BYTES: u64 = 16 << 20;
/// The default floor is this, or a twentieth of a smaller file system.
const USUAL_FLOOR_BYTES: u64 = 1 << 30;
/// The room is measured again before writes at this rate could have used it up.
const FASTEST_BYTES_PER_MS: u64 = 4 << 20;
const MEASURE_EVERY: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// Each is worse than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Well,
    /// Below the floor. Producers are refused.
    Low,
    /// Below half of it. Followers copy only the internal topics.
    Full,
    /// Until a restart.
    Failed,
}

struct Disk {
    path: PathBuf,
    condition: AtomicU8,
    /// Above the floor.
    spare_bytes: AtomicU64,
    has_reserve: AtomicBool,
    /// Whether busy logs there are padded.
    takes_padding: AtomicBool,
    has_store: bool,
    /// `None` where several numbers may stand for one file system, as with btrfs.
    device: Option<u64>,
}

impl Disk {
    fn condition(&self) -> Condition {
        use Condition::*;
        [Well, Low, Full, Failed][usize::from(self.condition.load(SeqCst))]
    }

    /// Blocks. The broker works without it.
    fn keep_reserve(&self, available: u64, floor: u64) {
        let (path, bytes) = (self.path.join(RESERVE_FILE), MOST_RESERVED_BYTES.min(floor / 4));
        if available < bytes {
            self.has_reserve.store(false, Relaxed);
            _ = fs::remove_file(path);
        } else if self.condition() == Condition::Well
            && !self.has_reserve.swap(true, Relaxed)
            && let Ok(file) = File::create(path)
        {
            _ = fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, bytes as i64);
        }
    }
}

pub(crate) struct Disks {
    all: Box<[Disk]>,
    floor_bytes: Option<u64>,
    is_any_unwell: AtomicBool,
    changing: Mutex<()>,
    failed: Notify,
}

/// Makes room for what a start has to write. The directories must be locked.
pub(crate) fn release_reserves(data_dirs: &[PathBuf]) {
    for dir in data_dirs {
        if space(dir).is_ok_and(|(_, available)| available < MOST_RESERVED_BYTES) {
            _ = fs::remove_file(dir.join(RESERVE_FILE));
        }
    }
}

impl Disks {
    /// Blocks.
    pub fn new(config: &Config) -> Self {
        let disk = |path: &PathBuf| Disk {
            path: path.clone(),
            condition: AtomicU8::new(Condition::Well as u8),
            spare_bytes: AtomicU64::new(u64::MAX),
            has_reserve: false.into(),
            takes_padding: false.into(),
            has_store: path.join(STORE_FILE).exists(),
            device: fs::metadata(path).ok().map(|it| it.dev()).filter(|&it| nix::sys::stat::major(it) != 0),
        };
        let disks = Self {
            all: config.log_dirs.iter().map(disk).collect(),
            floor_bytes: config.log_dir_min_free_bytes,
            is_any_unwell: false.into(),
            changing: Mutex::default(),
            failed: Notify::new(),
        };
        disks.all.iter().for_each(|disk| _ = disks.measure(disk));
        disks
    }

    #[inline]
    pub fn are_well(&self) -> bool {
        !self.is_any_unwell.load(Relaxed)
    }

    #[inline]
    pub fn condition_of(&self, log: &Directory) -> Condition {
        if self.are_well() { Condition::Well } else { self.condition(log.data_dir()) }
    }

    #[cold]
    pub fn condition(&self, data_dir: &Path) -> Condition {
        self.find(data_dir).map_or(Condition::Well, Disk::condition)
    }

    /// Whether deleted files should go without their delay.
    pub fn is_any_short(&self) -> bool {
        self.all.iter().any(|disk| matches!(disk.condition(), Condition::Low | Condition::Full))
    }

    /// How much a log may take before it needs it, at no cost to the others.
    pub fn loanable_bytes(&self, log: &Directory) -> u64 {
        self.spare_bytes(log) / 16
    }

    pub fn takes_padding(&self, log: &Directory) -> bool {
        self.find(log.data_dir()).is_some_and(|disk| disk.takes_padding.load(Relaxed))
    }

    /// Without large folios, padding would only have each page written twice. Blocks.
    fn find_where_padding_pays(&self) {
        for disk in &self.all {
            let pays = has_large_folios(&disk.path);
            disk.takes_padding.store(pays, Relaxed);
            tracing::debug!("{} has {} folios", disk.path.display(), if pays { "large" } else { "no large" });
        }
    }

    /// What can be written beside a log before producers are refused.
    pub fn spare_bytes(&self, log: &Directory) -> u64 {
        self.find(log.data_dir()).map_or(0, |disk| disk.spare_bytes.load(Relaxed))
    }

    fn find(&self, data_dir: &Path) -> Option<&Disk> {
        self.all.iter().find(|disk| disk.path == data_dir)
    }

    /// Returns the condition before.
    fn set(&self, disk: &Disk, condition: Condition) -> Condition {
        let (_alone, before) = (locked(&self.changing), disk.condition());
        if before != Condition::Failed {
            disk.condition.store(condition as u8, SeqCst);
            self.is_any_unwell.store(self.all.iter().any(|it| it.condition() != Condition::Well), SeqCst);
        }
        before
    }

    /// Returns what is available, and the floor. Blocks.
    fn measure(&self, disk: &Disk) -> Option<(u64, u64)> {
        let (total, available) = space(&disk.path).ok().filter(|&(total, _)| total > 0)?;
        let floor = self.floor_bytes.unwrap_or(USUAL_FLOOR_BYTES.min(total / 20));
        disk.spare_bytes.store(available.saturating_sub(floor), Relaxed);
        // So that producers are not let in and shut out by turns.
        let margin = if disk.condition() == Condition::Well { 0 } else { floor / 8 };
        let condition = match available {
            _ if available < floor / 2 => Condition::Full,
            _ if available < floor + margin => Condition::Low,
            _ => Condition::Well,
        };
        let dir = disk.path.display();
        match (self.set(disk, condition), condition) {
            (Condition::Well, Condition::Low | Condition::Full) => tracing::error!(
                "{dir} has {available} bytes free, and log.dir.min.free.bytes keeps {floor}: producers are refused \
                 there; delete records or topics, shorten their retention, or enlarge the disk"
            ),
            (Condition::Low | Condition::Full, Condition::Well) => tracing::info!("{dir} has room again"),
            _ => {}
        }
        Some((available, floor))
    }

    /// Returns how long that holds. Blocks.
    fn tend(&self) -> Duration {
        let lasts = |disk: &Disk| {
            let (available, floor) = self.measure(disk)?;
            disk.keep_reserve(available, floor);
            Some(Duration::from_millis(available.saturating_sub(floor) / FASTEST_BYTES_PER_MS))
        };
        let working = self.all.iter().filter(|disk| disk.condition() != Condition::Failed);
        working.filter_map(lasts).fold(MEASURE_EVERY.1, Duration::min).max(MEASURE_EVERY.0)
    }

    /// Takes the directory in which `error` happened offline: on return no checkpoint or sync can succeed there. Does
    /// not return if the broker cannot go on without it.
    pub fn fail(&self, storage: &Storage, error: &Error) {
        let found = error.path().and_then(|path| self.all.iter().find(|it| path.starts_with(&it.path)));
        let Some(failed) = found else { crate::shard::fatal(error) };
        // A sync of a whole file system does not tell whose data it could not write.
        let is_shared = error.path() == Some(&*failed.path);
        let is_hit = |it: &&Disk| it.path == failed.path || is_shared && it.device == failed.device;
        let goes_on = |it: &Disk| !is_hit(&it) && it.condition() != Condition::Failed;
        for disk in self.all.iter().filter(is_hit) {
            storage.bar(&disk.path);
            let before = self.set(disk, Condition::Failed);
            if disk.has_store || !self.all.iter().any(goes_on) {
                crate::shard::fatal(error);
            }
            if before != Condition::Failed {
                tracing::error!(
                    "{} is offline, and the other log.dirs serve on: {error}",
                    disk.path.display()
                );
            }
        }
        self.failed.notify_one();
    }

    pub fn first_failed(&self) -> Option<&Path> {
        self.all.iter().find(|disk| disk.condition() == Condition::Failed).map(|disk| &*disk.path)
    }
}

impl DataPlane {
    pub async fn keep_watching_disks(self: Arc<Self>) {
        if self.resources.config.log_padding {
            let resources = self.resources.clone();
            self.resources.background_pool.detach(move || resources.disks.find_where_padding_pays());
        }
        let measuring = async {
            loop {
                let resources = self.resources.clone();
                tokio::time::sleep(self.resources.read_pool.run(move || resources.disks.tend()).await).await;
            }
        };
        let closing = async {
            loop {
                self.resources.disks.failed.notified().await;
                let (_, log_dirs) = &mut *self.applied.lock().await;
                if !self.resources.stopping.load(Relaxed) {
                    self.close(&log_dirs.give_up_failed(), ErrorCode::KafkaStorageError).await;
                }
            }
        };
        tokio::join!(measuring, closing);
    }
}
