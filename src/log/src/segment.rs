//! One segment: its files, and what is known of the batches in it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::{Deserialize, Serialize};
use shardlog_wire::Offset;
use shardlog_wire::batch::BatchHeader;

use crate::cache::Slot;
use crate::direct::Extents;
use crate::directory::{Directory, LOG};
use crate::error::Context;
use crate::index::{Entries, LoadedIndex, Stored, StoredIndex, Vicinity};
use crate::scan::Scanner;
use crate::seen::Seen;
use crate::transactions::{TransactionSummary, Unstored};
use crate::{DiskFile, Error, Mark, Wait};

/// A segment's files, shared with the jobs that use them.
pub(crate) struct SegmentFiles {
    pub directory: Arc<Directory>,
    pub base: Offset,
    /// Set before the files are renamed, since a compacted segment may take their names.
    retired: AtomicBool,
    open: Arc<Slot<Arc<dyn DiskFile>>>,
    pub extents: Extents,
    pub seen: Seen,
}

impl SegmentFiles {
    pub fn new(directory: &Arc<Directory>, base: Offset) -> Arc<Self> {
        Arc::new(Self {
            directory: directory.clone(),
            base,
            retired: AtomicBool::new(false),
            open: Arc::default(),
            extents: Extents::default(),
            seen: Seen::default(),
        })
    }

    /// Makes the three files, empty, and returns the log's. Blocks; nothing is durable on return.
    pub fn create(&self) -> Result<Arc<dyn DiskFile>, Error> {
        Entries::default().replace(self)?;
        let storage = &self.directory.storage;
        let file = storage.write(&self.path(LOG), &[])?;
        if storage.is_direct() {
            return self.file(Wait::Yes);
        }
        storage.files.fill(&self.open, file.clone());
        Ok(file)
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.directory.file(self.base, extension)
    }

    pub fn relative(&self, offset: Offset) -> u32 {
        (offset - self.base).clamp(0, u32::MAX.into()) as u32
    }

    /// The log file, from the cache or into it. With direct I/O, this is the descriptor that has it.
    #[inline]
    pub fn file(&self, wait: Wait) -> Result<Arc<dyn DiskFile>, Error> {
        match (self.open.get(), wait) {
            (Some(file), _) => Ok(Arc::clone(&file)),
            (None, Wait::No) => Err(Error::WouldBlock),
            (None, Wait::Yes) => {
                let (storage, path) = (&self.directory.storage, self.path(LOG));
                let opened = match storage.is_direct() {
                    true => storage.disk.open_direct(&path).on("open", &path),
                    false => storage.open(&path),
                };
                Ok(Arc::clone(&*storage.files.fill(&self.open, self.check_current().and(opened)?)))
            }
        }
    }

    /// The log file, on a descriptor of the caller's own. Blocks.
    pub fn open_apart(&self) -> Result<Arc<dyn DiskFile>, Error> {
        let opened = self.directory.storage.open(&self.path(LOG));
        self.check_current().and(opened)
    }

    /// Whether the paths still named this segment's files when they were last used.
    pub fn check_current(&self) -> Result<(), Error> {
        if self.retired.load(Ordering::SeqCst) || self.directory.is_gone() {
            Err(Error::Retired)
        } else {
            Ok(())
        }
    }

    /// A job that fails on a segment which has been cut or removed under it has found no fault.
    pub fn excuse(&self, error: Error) -> Error {
        match error {
            Error::Io { .. } | Error::Damaged { .. } => self.check_current().err().unwrap_or(error),
            other => other,
        }
    }

    /// Bars reopening, and returns the file if it was open.
    pub fn retire(&self) -> Option<Arc<dyn DiskFile>> {
        self.retired.store(true, Ordering::SeqCst);
        self.open.take().map(|file| Arc::clone(&*file))
    }
}

/// All that must be known of a segment without reading it. Checkpoints store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub base: Offset,
    /// The offset after the last batch. After compaction the next segment may start later.
    pub end: Offset,
    pub size: u64,
    /// The largest timestamp, and the last offset of the first batch that has it.
    pub newest: Option<(i64, Offset)>,
    pub first_timestamp: Option<i64>,
    /// By the broker's clock. They stand in where records have no timestamps.
    pub created_ms: i64,
    pub written_ms: i64,
    /// Tells it from the earlier segments with this base that a swap has replaced.
    pub generation: u32,
    pub stored: Stored,
    indexed_position: u64,
    indexed_timestamp: Option<i64>,
    /// Stored apart, as the first version of the checkpoint lacks it.
    #[serde(skip)]
    pub transactions: TransactionSummary,
}

impl Summary {
    pub fn empty(base: Offset, now_ms: i64) -> Self {
        Self {
            base,
            end: base,
            size: 0,
            newest: None,
            first_timestamp: None,
            created_ms: now_ms,
            written_ms: now_ms,
            generation: 0,
            stored: Stored::default(),
            indexed_position: 0,
            indexed_timestamp: None,
            transactions: TransactionSummary::default(),
        }
    }

    /// The place after its last batch, with no count of bytes.
    #[inline]
    pub fn end_mark(&self) -> Mark {
        Mark { offset: self.end, segment: self.base, position: self.size, bytes: 0 }
    }

    /// As it was just before the indexed batch at `position`, except for its end, and for `newest`,
    /// the time index's last entry up to that batch. Tracking the batch again makes it whole.
    pub fn rewound(&self, position: u64, newest: Option<(i64, u32)>) -> Self {
        Self {
            end: self.base,
            size: position,
            newest: newest.map(|(timestamp, relative)| (timestamp, self.base + relative.into())),
            first_timestamp: newest.and(self.first_timestamp),
            stored: Stored::default(),
            indexed_position: position,
            indexed_timestamp: newest.map(|(timestamp, _)| timestamp),
            ..*self
        }
    }

    /// How old a batch with `timestamp` finds the segment, given its first, which may still be queued.
    #[inline]
    pub fn age_ms(&self, first_timestamp: Option<i64>, timestamp: i64, now_ms: i64) -> i64 {
        first_timestamp.map_or(now_ms - self.created_ms, |first| timestamp.saturating_sub(first))
    }

    /// The time by which the segment ages.
    pub fn newest_ms(&self) -> i64 {
        self.newest.map_or(self.written_ms, |(timestamp, _)| timestamp)
    }
}

#[derive(Clone)]
pub(crate) struct Segment {
    pub files: Arc<SegmentFiles>,
    pub summary: Summary,
    /// The index entries that the files do not hold yet.
    pub recent: Entries,
    /// The same for aborted transactions.
    pub aborts: Option<Box<Unstored>>,
    /// Whether the file may have padding, or space reserved, beyond its size.
    pub reserved: bool,
    /// It takes no more batches, as a fetch may still be sending what was beyond its size.
    pub is_cut: bool,
    /// Where the last writes began, which is where the readers of the tail go on.
    write_starts: [(u32, u32); 4],
    loaded: Arc<Slot<LoadedIndex>>,
}

impl Segment {
    pub fn new(files: Arc<SegmentFiles>, summary: Summary) -> Self {
        Self {
            files,
            summary,
            recent: Entries::default(),
            aborts: None,
            reserved: false,
            is_cut: false,
            write_starts: Default::default(),
            loaded: Arc::default(),
        }
    }

    /// The same segment, in copies of its files.
    pub fn with_files(&self, files: Arc<SegmentFiles>) -> Self {
        Self { files, loaded: Arc::default(), ..self.clone() }
    }

    /// Reads the first `size` bytes, which must be sound, and indexes them in memory. Blocks.
    pub fn reindex(files: &Arc<SegmentFiles>, size: u64, interval_bytes: u64) -> Result<Self, Error> {
        let mut segment = Self::new(files.clone(), Summary::empty(files.base, 0));
        let mut scanner = Scanner::open(files, 0..size)?;
        while let Some(batch) = scanner.next_batch()? {
            segment.track(&batch.header, interval_bytes);
        }
        Ok(segment)
    }

    #[inline]
    pub fn begin_write(&mut self) {
        self.write_starts.rotate_right(1);
        self.write_starts[0] = (self.files.relative(self.summary.end), self.summary.size as u32);
    }

    /// Takes note of a batch that has been written at the segment's end.
    #[inline]
    pub fn track(&mut self, header: &BatchHeader, interval_bytes: u64) {
        let summary = &mut self.summary;
        // A batch that compaction emptied keeps the timestamp of records that are gone.
        if header.record_count > 0
            && header.max_timestamp > summary.newest.map_or(-1, |(timestamp, _)| timestamp)
        {
            summary.newest = Some((header.max_timestamp, header.last_offset()));
            summary.first_timestamp.get_or_insert(header.max_timestamp);
        }
        let position = summary.size;
        summary.size += header.size() as u64;
        summary.end = header.end_offset();
        if position - summary.indexed_position > interval_bytes {
            summary.indexed_position = position;
            self.recent.push_offset(self.files.relative(header.last_offset()), position);
            self.index_newest();
        }
    }

    /// Kafka's tools take a sealed segment's last time entry for its largest timestamp.
    pub fn index_newest(&mut self) {
        if let Some((timestamp, offset)) = self.summary.newest
            && Some(timestamp) > self.summary.indexed_timestamp
            // A batch after so large a gap has its segment to itself.
            && offset - self.summary.base <= i32::MAX.into()
        {
            self.summary.indexed_timestamp = Some(timestamp);
            self.recent.push_time(timestamp, self.files.relative(offset));
        }
    }

    /// The files now hold `stored`, which takes in the oldest of the recent entries.
    pub fn set_stored(&mut self, stored: Stored) {
        if stored != self.summary.stored {
            self.recent.forget(&self.summary.stored, &stored);
            self.summary.stored = stored;
            self.loaded = Arc::default();
        }
    }

    /// For a segment whose entries are all in memory: its summary once they are in the files.
    pub fn summary_when_stored(&self) -> Summary {
        Summary { stored: self.recent.after(Stored::default()), ..self.summary }
    }

    /// Makes that so. Files that cannot be written are rebuilt when needed. Blocks.
    pub fn replace_indexes(&mut self) {
        drop(self.recent.replace(&self.files));
        self.set_stored(self.summary_when_stored().stored);
    }

    /// The entries in the files and in memory. `None` if the files are damaged. Blocks.
    pub fn known_entries(&self) -> Option<Entries> {
        Entries::read(&self.files, self.summary.stored, &self.recent)
    }

    /// The same, from the segment itself if need be. Blocks.
    pub fn all_entries(&self, interval_bytes: u64) -> Result<Entries, Error> {
        let rebuild = || Ok(Self::reindex(&self.files, self.summary.size, interval_bytes)?.recent);
        self.known_entries().map_or_else(rebuild, Ok)
    }

    /// `None` if memory alone cannot tell.
    #[inline]
    pub fn vicinity(&self, offset: Offset) -> Option<Vicinity> {
        let relative = self.files.relative(offset);
        if relative == 0 {
            return Some(Vicinity::at(0));
        }
        if let Some(&(_, position)) = self.write_starts.iter().find(|(start, _)| *start == relative) {
            return Some(Vicinity::at(position.into()));
        }
        self.recent.vicinity(relative).or_else(|| self.summary.stored.vicinity(relative))
    }

    pub fn stored_index(&self, interval_bytes: u64) -> StoredIndex {
        StoredIndex {
            files: self.files.clone(),
            slot: self.loaded.clone(),
            stored: self.summary.stored,
            segment_bytes: self.summary.size,
            interval_bytes,
        }
    }
}
