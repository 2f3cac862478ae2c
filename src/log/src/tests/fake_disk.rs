//! A disk in memory, which fails calls and loses what was not synced.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use shardlog_shards::direct::BLOCK_BYTES;

use crate::{Disk, DiskDir, DiskFile, Mapped};

/// Fewer than a disk's, so that many batches' headers lie in two.
const SECTOR_BYTES: usize = 64;

#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

impl Contents {
    /// With the old size or the new.
    fn keep_any_sectors(&mut self, rng: &mut fastrand::Rng) {
        let len = if rng.bool() { self.synced.len() } else { self.bytes.len() };
        self.bytes.resize(len, 0);
        self.synced.resize(len, 0);
        let one_in = rng.u8(1..10);
        for (new, old) in self.bytes.chunks_mut(SECTOR_BYTES).zip(self.synced.chunks(SECTOR_BYTES)) {
            if rng.u8(..one_in) == 0 {
                new.copy_from_slice(old);
            }
        }
    }
}

/// Names that change together.
type Change = Vec<(PathBuf, Option<usize>)>;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub syncs: usize,
    pub read_bytes: usize,
}

#[derive(Default)]
struct State {
    usage: Usage,
    files: Vec<Contents>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    unsynced: Vec<Change>,
    /// How many more calls may change anything.
    calls_left: Option<usize>,
    cold: bool,
    full: bool,
    direct: bool,
}

fn apply(names: &mut BTreeMap<PathBuf, usize>, change: &Change) {
    for (path, file) in change {
        match file {
            Some(file) => names.insert(path.clone(), *file),
            None => names.remove(path),
        };
    }
}

impl State {
    fn spend_call(&mut self) -> io::Result<()> {
        self.calls_left =
            self.calls_left.map(|left| left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)).transpose()?;
        Ok(())
    }

    fn change(&mut self, change: Change) -> io::Result<()> {
        self.spend_call()?;
        apply(&mut self.names, &change);
        self.unsynced.push(change);
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn sync_names(&mut self, which: impl Fn(&Path) -> bool) {
        for change in self.unsynced.extract_if(.., |change| which(&change[0].0)) {
            apply(&mut self.synced_names, &change);
        }
    }
}

/// Directories always exist here; only files come and go.
#[derive(Clone, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

impl FakeDisk {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// After this many more calls that change anything, all such calls fail. `None` heals the disk.
    pub fn fail_after(&self, calls: Option<usize>) {
        self.state().calls_left = calls;
    }

    /// Whether logs that are opened from now on use direct I/O.
    pub fn set_direct(&self, direct: bool) {
        self.state().direct = direct;
    }

    pub fn is_direct(&self) -> bool {
        self.state().direct
    }

    /// Whether no file can be created.
    pub fn set_full(&self, full: bool) {
        self.state().full = full;
    }

    /// Whether nothing is in the page cache.
    pub fn set_cold(&self, cold: bool) {
        self.state().cold = cold;
    }

    /// Keeps any of the unsynced changes of names, and any start of each file's unsynced bytes,
    /// at times followed by zeros. Of a padded file it may keep any sectors.
    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        let state = &mut *self.state();
        for change in state.unsynced.drain(..).filter(|_| rng.bool()) {
            apply(&mut state.synced_names, &change);
        }
        state.names = state.synced_names.clone();
        for file in &mut state.files {
            let agreed = file.bytes.iter().zip(&file.synced).take_while(|(now, then)| now == then).count();
            let was_padding = file.synced.len() % BLOCK_BYTES == 0
                && agreed < file.synced.len()
                && file.synced[agreed..].iter().filter(|&&byte| byte != 0).count() <= 1;
            if (was_padding || agreed == file.synced.len() && file.bytes.len() % BLOCK_BYTES == 0)
                && rng.bool()
            {
                file.keep_any_sectors(rng);
            } else if !file.bytes.starts_with(&file.synced) {
                file.bytes = if rng.bool() { file.synced.clone() } else { file.bytes.clone() };
            } else if rng.u8(..4) > 0 {
                let kept = rng.usize(file.synced.len()..=file.bytes.len());
                if rng.bool() { file.bytes.truncate(kept) } else { file.bytes[kept..].fill(0) }
            }
            file.synced = file.bytes.clone();
        }
    }

    pub fn usage(&self) -> Usage {
        self.state().usage
    }

    pub fn paths(&self, suffix: &str) -> Vec<PathBuf> {
        self.state().names.keys().filter(|path| path.to_string_lossy().ends_with(suffix)).cloned().collect()
    }

    /// Changes a file behind the log's back.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.state();
        let file = state.find(path).unwrap();
        change(&mut state.files[file].bytes);
    }
}

impl Disk for FakeDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        self.state().spend_call()
    }

    fn list(&self, path: &Path) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        let inside = state.names.iter().filter(|(name, _)| name.parent() == Some(path));
        Ok(inside
            .map(|(name, &file)| {
                (name.file_name().unwrap().to_string_lossy().into(), state.files[file].bytes.len() as u64)
            })
            .collect())
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(FakeFile(self.clone(), self.state().find(path)?, 1)))
    }

    fn open_direct(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(FakeFile(self.clone(), self.state().find(path)?, BLOCK_BYTES)))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.state();
        if state.full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let file = state.files.len();
        state.change(vec![(path.to_owned(), Some(file))])?;
        state.files.push(Contents::default());
        Ok(Arc::new(FakeFile(self.clone(), file, 1)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.state();
        let file = state.find(from)?;
        state.change(vec![(from.to_owned(), None), (to.to_owned(), Some(file))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.state().change(vec![(path.to_owned(), None)])
    }

    fn open_dir(&self, path: &Path) -> io::Result<Box<dyn DiskDir>> {
        Ok(Box::new(FakeDir(self.clone(), path.to_owned())))
    }
}

struct FakeDir(FakeDisk, PathBuf);

impl DiskDir for FakeDir {
    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.state();
        state.spend_call()?;
        state.usage.syncs += 1;
        state.sync_names(|path| path.parent() == Some(&self.1));
        Ok(())
    }

    fn sync_file_system(&self) -> io::Result<()> {
        let mut state = self.0.state();
        state.spend_call()?;
        state.sync_names(|_| true);
        state.files.iter_mut().for_each(|file| file.synced = file.bytes.clone());
        Ok(())
    }
}

/// With its number, and what its reads and writes must be multiples of.
struct FakeFile(FakeDisk, usize, usize);

impl FakeFile {
    fn assert_aligned(&self, memory: &[u8], position: u64) {
        assert_eq!([memory.as_ptr().addr(), memory.len(), position as usize].map(|it| it % self.2), [0; 3]);
    }
}

impl DiskFile for FakeFile {
    /// A write that fails gets most of the way.
    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> io::Result<()> {
        parts.iter().for_each(|part| self.assert_aligned(part, position));
        let mut state = self.0.state();
        let (outcome, all) =
            (state.spend_call(), parts.iter().map(|part| &**part).collect::<Vec<_>>().concat());
        let written = if outcome.is_ok() { &all[..] } else { &all[..all.len() * 3 / 4] };
        let (bytes, start) = (&mut state.files[self.1].bytes, position as usize);
        bytes.resize(bytes.len().max(start + written.len()), 0);
        bytes[start..start + written.len()].copy_from_slice(written);
        outcome
    }

    fn read_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.assert_aligned(into, position);
        let (mut state, start) = (self.0.state(), position as usize);
        state.usage.read_bytes += into.len();
        into.copy_from_slice(
            state.files[self.1].bytes.get(start..start + into.len()).ok_or(io::ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn read_some_at(&self, into: &mut [u8], position: u64) -> io::Result<usize> {
        self.assert_aligned(into, position);
        let len = into.len().min(self.size()?.saturating_sub(position) as usize);
        Self(self.0.clone(), self.1, 1).read_at(&mut into[..len], position).map(|()| len)
    }

    fn read_cached_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        if self.is_cached(position, into.len()) {
            self.read_at(into, position)
        } else {
            Err(io::ErrorKind::WouldBlock.into())
        }
    }

    fn is_cached(&self, _: u64, _: usize) -> bool {
        !self.0.state().cold
    }

    fn load(&self, _: u64, _: usize, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn evict(&self, _: u64, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.state().files[self.1].bytes.len() as u64)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let mut state = self.0.state();
        state.spend_call().map(|()| state.files[self.1].bytes.resize(len as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.state();
        state.spend_call()?;
        state.usage.syncs += 1;
        state.files[self.1].synced = state.files[self.1].bytes.clone();
        Ok(())
    }

    fn map(&self, len: usize) -> io::Result<Box<dyn Mapped>> {
        let mut bytes = vec![0; len];
        self.read_at(&mut bytes, 0)?;
        Ok(Box::new(bytes))
    }

    fn into_os_file(self: Arc<Self>) -> Option<Arc<std::fs::File>> {
        None
    }
}
