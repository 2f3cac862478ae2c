//! What all logs share: the disk, and the limits on what they hold together.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, RwLock};

use crate::cache::Cache;
use crate::error::Context;
use crate::index::LoadedIndex;
use crate::{BlockCache, Disk, DiskDir, DiskFile, Error};

#[derive(Clone, Copy, Debug)]
pub struct StorageLimits {
    /// Segment files kept open. Jobs and ranges in flight hold theirs besides.
    pub open_files: usize,
    /// Segments whose indexes are kept mapped, at two mappings each.
    pub mapped_indexes: usize,
    /// Idempotent producers remembered, counting each once for every partition it writes to.
    pub producers: usize,
    /// If set, appends and fetches bypass the page cache, and this much of the cold reads stays in memory.
    pub direct_read_bytes: Option<usize>,
}

pub struct Storage {
    pub(crate) disk: Box<dyn Disk>,
    pub(crate) files: Cache<Arc<dyn DiskFile>>,
    pub(crate) indexes: Cache<LoadedIndex>,
    pub(crate) producers: AtomicUsize,
    pub(crate) max_producers: usize,
    pub(crate) direct_reads: Option<BlockCache>,
    barred: RwLock<Vec<PathBuf>>,
    file_systems: Mutex<BTreeMap<PathBuf, Arc<FileSystem>>>,
}

/// A data directory that stays open, until a sync of it has failed. A descriptor that was opened after a write error
/// would not be told of it, once another had been.
type FileSystem = Mutex<Option<Box<dyn DiskDir>>>;

impl Storage {
    pub fn new(disk: impl Disk + 'static, limits: StorageLimits) -> Arc<Self> {
        Arc::new(Self {
            disk: Box::new(disk),
            files: Cache::new(limits.open_files),
            indexes: Cache::new(limits.mapped_indexes),
            producers: AtomicUsize::new(0),
            max_producers: limits.producers,
            direct_reads: limits.direct_read_bytes.map(BlockCache::new),
            barred: RwLock::default(),
            file_systems: Mutex::default(),
        })
    }

    #[inline]
    pub fn is_direct(&self) -> bool {
        self.direct_reads.is_some()
    }

    /// From now on nothing under `data_dir` is opened, made or renamed. So no checkpoint there can vouch for data
    /// that a failed sync has lost.
    pub fn bar(&self, data_dir: &Path) {
        let mut barred = self.barred.write().expect("a panic stops the process");
        if !barred.iter().any(|known| known == data_dir) {
            barred.push(data_dir.to_owned());
        }
    }

    fn admit(&self, path: &Path) -> Result<(), Error> {
        if self.barred.read().expect("a panic stops the process").iter().any(|dir| path.starts_with(dir)) {
            return Err(io::Error::other("its data directory is offline")).on("use", path);
        }
        Ok(())
    }

    /// Removes a file, or a directory with all in it. Blocks.
    pub fn remove(&self, path: &Path) -> Result<(), Error> {
        self.disk.remove(path).on("remove", path)
    }

    /// Makes a directory's entries durable. Blocks.
    pub fn sync_dir(&self, path: &Path) -> Result<(), Error> {
        self.admit(path)?;
        self.disk.open_dir(path).on("open", path)?.sync().synced(path)
    }

    /// Call it before anything is written under `data_dir`. Blocks.
    pub(crate) fn file_system(&self, data_dir: &Path) -> Result<Arc<FileSystem>, Error> {
        let mut all = self.file_systems.lock().expect("a panic stops the process");
        if !all.contains_key(data_dir) {
            all.insert(
                data_dir.into(),
                Arc::new(Some(self.disk.open_dir(data_dir).on("open", data_dir)?).into()),
            );
        }
        Ok(all[data_dir].clone())
    }

    /// Makes all under `data_dir` durable. After one failure it never succeeds. Blocks.
    pub(crate) fn sync_file_system(&self, data_dir: &Path) -> Result<(), Error> {
        let file_system = self.file_system(data_dir)?;
        let mut held = file_system.lock().expect("a panic stops the process");
        let dir = held.take().ok_or_else(|| io::Error::other("an earlier sync failed")).synced(data_dir)?;
        dir.sync_file_system().synced(data_dir)?;
        *held = Some(dir);
        Ok(())
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Arc<dyn DiskFile>, Error> {
        self.admit(path)?;
        self.disk.open(path).on("open", path)
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<(), Error> {
        self.admit(from)?;
        self.disk.rename(from, to).on("rename", from)
    }

    /// Replaces a file by one with these contents. Nothing is durable on return.
    pub(crate) fn write(&self, path: &Path, contents: &[u8]) -> Result<Arc<dyn DiskFile>, Error> {
        self.admit(path)?;
        let file = self.disk.create(path).on("create", path)?;
        file.write_at(&mut [IoSlice::new(contents)], 0).on("write", path)?;
        Ok(file)
    }

    /// A small file's contents; `None` if there is no such file.
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        self.admit(path)?;
        let file = match self.disk.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.on("open", path)?,
        };
        let mut contents = vec![0; file.size().on("read", path)? as usize];
        file.read_at(&mut contents, 0).on("read", path)?;
        Ok(Some(contents))
    }
}
