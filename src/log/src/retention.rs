//! Dropping a log's oldest records: by age, by size, or on request.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use shardlog_wire::Offset;

use crate::directory::EXTENSIONS;
use crate::segment::SegmentFiles;
use crate::{DiskFile, Error, Log, Storage};

impl Log {
    /// The start that the retention settings ask for. Only whole segments expire, and only below
    /// the high watermark.
    pub fn retained_from(&self, high_watermark: Offset, now_ms: i64) -> Offset {
        let mut excess = self.config.retention_bytes.map_or(0, |kept| self.size().saturating_sub(kept));
        let mut start = self.start;
        for (index, segment) in self.segments.iter().enumerate() {
            let summary = &segment.summary;
            let next = self.segments.get(index + 1).map_or(summary.end, |next| next.summary.base);
            let too_old = self
                .config
                .retention_ms
                .is_some_and(|kept| now_ms.saturating_sub(summary.newest_ms()) > kept);
            if next > high_watermark || !(too_old || excess > 0 && summary.size <= excess) {
                break;
            }
            excess = excess.saturating_sub(summary.size);
            start = start.max(next);
        }
        start
    }

    /// Makes the records below `start`, which is at most the written end, unreadable and committed.
    /// Segments wholly below it go with the next checkpoint, which must not be under way now.
    ///
    /// If that takes in the active segment, this returns true: [`write`](Self::write), which rolls
    /// it, and call this again.
    pub fn advance_start(&mut self, start: Offset) -> bool {
        assert!(start <= self.written().offset);
        self.changes += u64::from(start > self.start);
        self.start = self.start.max(start);
        self.epochs.cut_front(self.start);
        self.commit_boundary(self.start);
        let below = self.segments[1..].partition_point(|next| next.summary.base <= self.start);
        self.changes += below as u64;
        self.dropped.extend(self.segments.drain(..below).map(|segment| segment.files));
        let active = &self.active().summary;
        let spent = active.size > 0 && active.end == self.start;
        if spent {
            self.request_roll();
        }
        spent
    }

    /// Whether [`advance_start`](Self::advance_start) to `start` would change or free anything.
    pub fn has_expired_below(&self, start: Offset) -> bool {
        let oldest = &self.segments[0].summary;
        start > self.start
            || !self.dropped.is_empty()
            || oldest.size > 0
                && oldest.end <= start
                && self.segments.get(1).is_none_or(|next| next.summary.base <= start)
    }
}

/// Files that have left their log, renamed to `*.deleted`. Recovery removes any that are left.
pub struct Trash {
    storage: Arc<Storage>,
    paths: Vec<PathBuf>,
    open: Vec<Weak<dyn DiskFile>>,
}

impl Trash {
    pub(crate) fn new(storage: Arc<Storage>) -> Self {
        Self { storage, paths: Vec::new(), open: Vec::new() }
    }

    /// Blocks.
    pub(crate) fn add(&mut self, files: &SegmentFiles) -> Result<(), Error> {
        self.open.extend(files.retire().as_ref().map(Arc::downgrade));
        for extension in EXTENSIONS {
            let renamed = files.path(&format!("{extension}.deleted"));
            match self.storage.rename(&files.path(extension), &renamed) {
                Ok(()) => self.paths.push(renamed),
                Err(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => {}
                // A full disk may have no room for the longer name.
                Err(_) => self.storage.remove(&files.path(extension))?,
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether a fetch is still sending from one of the files. Emptying the trash would not break
    /// it, but the slow work of freeing the file would then fall to its shard.
    pub fn is_in_use(&self) -> bool {
        self.open.iter().any(|file| file.strong_count() > 0)
    }

    /// Blocks. `pause` is called between steps.
    pub fn empty(self, mut pause: impl FnMut()) -> Result<(), Error> {
        const STEP_BYTES: usize = 256 << 10;
        for path in &self.paths {
            // Removing a file frees all its cached pages in one system call, which cannot pause.
            if let Ok(file) = self.storage.disk.open(path) {
                for position in (0..file.size().unwrap_or(0)).step_by(STEP_BYTES) {
                    drop(file.evict(position, STEP_BYTES));
                    pause();
                }
            }
            self.storage.remove(path)?;
            pause();
        }
        Ok(())
    }
}
