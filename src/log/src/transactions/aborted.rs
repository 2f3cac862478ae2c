//! The aborted transactions, in Kafka's `.txnindex` files, each in the segment that has its marker.
//!
//! Entries stay in memory until the next checkpoint, which makes them durable: only a scan of the whole log could
//! rebuild them. A segment that compaction made has none, as it has no aborted records, and nor has any before it.

use std::io::IoSlice;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use shardlog_wire::batch::MARKER_BYTES;
use shardlog_wire::{Offset, ProducerId};

use crate::directory::TRANSACTION_INDEX;
use crate::error::Context;
use crate::segment::{Segment, SegmentFiles};
use crate::{DiskFile, Error, Log, Wait};

/// A version, which is 0, and the four numbers of an [`Aborted`].
const ENTRY_BYTES: usize = 34;
const ENTRIES_PER_READ: u32 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No later entry begins before this.
    pub stable: Offset,
}

impl Aborted {
    fn encode(&self) -> impl Iterator<Item = u8> {
        let numbers = [self.producer.0, self.first.0, self.marker.0, self.stable.0];
        [0, 0].into_iter().chain(numbers.into_iter().flat_map(i64::to_be_bytes))
    }

    fn decode(entry: &[u8; ENTRY_BYTES]) -> Option<Self> {
        let number = |index: usize| i64::from_be_bytes(entry[2..].as_chunks().0[index]);
        let [first, marker, stable] = [1, 2, 3].map(|index| Offset(number(index)));
        let is_sound = entry[..2] == [0, 0] && first < marker && stable <= marker + 1;
        is_sound.then_some(Self { producer: ProducerId(number(0)), first, marker, stable })
    }
}

/// Whether a file's contents start with `count` entries that make sense. They have no CRC.
pub(crate) fn check_aborted(contents: &[u8], count: u32, path: PathBuf) -> Result<(), Error> {
    let sound = contents.as_chunks().0.iter().take(count as usize).map_while(Aborted::decode).count();
    if sound < count as usize {
        return Err(Error::damaged(
            path,
            (sound * ENTRY_BYTES) as u64,
            "an entry is missing, or makes no sense",
        ));
    }
    Ok(())
}

/// What of a segment's entries is not in its file yet.
#[derive(Clone, Default)]
pub(crate) struct Unstored {
    entries: Arc<Vec<Aborted>>,
    /// No entry in the file is after this.
    last_stored: Offset,
}

/// One segment's entries, as a job sees them.
#[derive(Clone)]
pub(crate) struct AbortedIndex {
    pub files: Arc<SegmentFiles>,
    since: Offset,
    last: Offset,
    stored: u32,
    unstored: Unstored,
}

impl Segment {
    pub(super) fn note_abort(&mut self, aborted: Aborted) {
        let summary = &mut self.summary.transactions;
        let unstored = self.aborts.get_or_insert_with(|| {
            Box::new(Unstored { entries: Arc::default(), last_stored: summary.last_abort })
        });
        Arc::make_mut(&mut unstored.entries).push(aborted);
        (summary.aborts, summary.last_abort) = (summary.aborts + 1, aborted.marker);
    }

    pub(crate) fn aborted_index(&self) -> Option<AbortedIndex> {
        let summary = &self.summary.transactions;
        let since = summary.since.filter(|_| summary.aborts > 0)?;
        let all_stored = || Unstored { entries: Arc::default(), last_stored: summary.last_abort };
        let unstored = self.aborts.as_deref().cloned().unwrap_or_else(all_stored);
        let stored = summary.aborts - unstored.entries.len() as u32;
        Some(AbortedIndex { files: self.files.clone(), since, last: summary.last_abort, stored, unstored })
    }

    /// The file now holds the first `count` entries.
    pub(crate) fn set_aborts_stored(&mut self, count: u32) {
        let Some(unstored) = &mut self.aborts else { return };
        let left = self.summary.transactions.aborts.saturating_sub(count) as usize;
        let entries = Arc::make_mut(&mut unstored.entries);
        if let Some(last) = entries.drain(..entries.len().saturating_sub(left)).next_back() {
            unstored.last_stored = last.marker;
        }
        self.aborts.take_if(|unstored| unstored.entries.is_empty());
    }

    /// Takes over the entries of `whole` that are before this segment's end. Blocks.
    pub(crate) fn keep_aborts_of(&mut self, whole: &Segment) -> Result<(), Error> {
        let (Some(index), end) = (whole.aborted_index(), self.summary.end) else { return Ok(()) };
        let stored = match index.stored > 0 && index.unstored.last_stored >= end {
            true => index.count_before(&*index.open()?, end)?,
            false => index.stored,
        };
        let entries: Vec<_> = index.unstored.entries.iter().filter(|it| it.marker < end).copied().collect();
        let summary = &mut self.summary.transactions;
        (summary.aborts, summary.last_abort) = (stored + entries.len() as u32, index.last.min(end));
        let last_stored = index.unstored.last_stored.min(end);
        self.aborts =
            (!entries.is_empty()).then(|| Box::new(Unstored { entries: entries.into(), last_stored }));
        Ok(())
    }

    /// `size` is that of its file, which must hold what the checkpoint counts.
    pub(crate) fn check_aborts(&self, size: u64) -> Result<(), Error> {
        let expected = u64::from(self.summary.transactions.aborts) * ENTRY_BYTES as u64;
        if size < expected {
            return Err(Error::damaged(
                self.files.path(TRANSACTION_INDEX),
                size,
                format!("it had {expected} bytes"),
            ));
        }
        Ok(())
    }
}

impl AbortedIndex {
    /// Makes all its entries durable. Blocks.
    pub fn store(&self) -> Result<(), Error> {
        let (directory, path) = (&self.files.directory, self.files.path(TRANSACTION_INDEX));
        let bytes: Vec<u8> = self.unstored.entries.iter().flat_map(Aborted::encode).collect();
        if self.stored == 0 {
            directory.storage.write(&path, &bytes)?.sync().synced(&path)?;
            return directory.sync();
        }
        let (file, position) = (directory.storage.open(&path)?, u64::from(self.stored) * ENTRY_BYTES as u64);
        file.write_at(&mut [IoSlice::new(&bytes)], position).on("write", &path)?;
        // A cut may have left more.
        file.truncate(position + bytes.len() as u64).on("truncate", &path)?;
        file.sync().synced(&path)
    }

    /// Reads the stored entries. Blocks.
    pub fn check(&self) -> Result<(), Error> {
        let path = self.files.path(TRANSACTION_INDEX);
        check_aborted(&self.files.directory.storage.read(&path)?.unwrap_or_default(), self.stored, path)
    }

    fn open(&self) -> Result<Arc<dyn DiskFile>, Error> {
        let opened = self.files.directory.storage.open(&self.files.path(TRANSACTION_INDEX));
        self.files.check_current().and(opened)
    }

    fn read(&self, file: &dyn DiskFile, entries: Range<u32>) -> Result<Vec<Aborted>, Error> {
        let (path, position) =
            (|| self.files.path(TRANSACTION_INDEX), u64::from(entries.start) * ENTRY_BYTES as u64);
        let mut bytes = vec![0; entries.len() * ENTRY_BYTES];
        let read = file.read_at(&mut bytes, position).with("read", path);
        // After a cut, other entries take these places.
        self.files.check_current().and(read)?;
        let decoded: Option<_> = bytes.as_chunks().0.iter().map(Aborted::decode).collect();
        decoded.ok_or_else(|| Error::damaged(path(), position, "an entry makes no sense"))
    }

    /// How many of the stored entries have their markers before `offset`.
    fn count_before(&self, file: &dyn DiskFile, offset: Offset) -> Result<u32, Error> {
        let mut left = 0..self.stored;
        while !left.is_empty() {
            let middle = left.start.midpoint(left.end);
            let is_before = self.read(file, middle..middle + 1)?[0].marker < offset;
            left = if is_before { middle + 1..left.end } else { left.start..middle };
        }
        Ok(left.start)
    }

    /// Visits the entries whose markers are at `from` or later, for as long as `visit` returns true.
    fn scan(
        &self,
        from: Offset,
        wait: Wait,
        visit: &mut impl FnMut(&Aborted) -> bool,
    ) -> Result<bool, Error> {
        if self.stored > 0 && self.unstored.last_stored >= from {
            if wait == Wait::No {
                return Err(Error::WouldBlock);
            }
            let file = self.open()?;
            for start in (self.count_before(&*file, from)?..self.stored).step_by(ENTRIES_PER_READ as usize) {
                if !self
                    .read(&*file, start..self.stored.min(start + ENTRIES_PER_READ))?
                    .iter()
                    .all(&mut *visit)
                {
                    return Ok(false);
                }
            }
        }
        let entries = &self.unstored.entries;
        Ok(entries[entries.partition_point(|it| it.marker < from)..].iter().all(visit))
    }
}

/// Finds the aborted transactions that have records in a stretch of the log.
pub(crate) struct Aborts {
    indexes: Vec<AbortedIndex>,
    until: Offset,
}

impl Aborts {
    /// Those that have records in the `bytes` from offset `from` on, and perhaps more, with the offset up to which
    /// the list is complete.
    pub fn find(&self, from: Offset, bytes: usize, wait: Wait) -> Result<(Vec<Aborted>, Offset), Error> {
        let (mut found, mut until, mut markers_left) = (Vec::new(), self.until, bytes / MARKER_BYTES + 2);
        for index in self.indexes.iter().filter(|index| index.last >= from) {
            let is_wanted = index.since < until;
            let mut visit = |aborted: &Aborted| {
                // So many markers do not fit in the bytes.
                markers_left = markers_left.saturating_sub(1);
                if markers_left == 0 {
                    until = until.min(aborted.marker);
                }
                found.extend(Some(*aborted).filter(|it| it.first < until));
                aborted.stable < until
            };
            if is_wanted && !index.scan(from, wait, &mut visit)? {
                break;
            }
        }
        Ok((found, until))
    }
}

impl Log {
    /// For stretches within `offsets`.
    pub(crate) fn aborts(&self, offsets: Range<Offset>) -> Aborts {
        let first = self.segments.partition_point(|segment| segment.summary.end <= offsets.start);
        let may_matter = |segment: &&Segment| {
            let summary = &segment.summary.transactions;
            summary.aborts > 0 && summary.last_abort >= offsets.start && summary.since < Some(offsets.end)
        };
        let indexes = self.segments[first..].iter().filter(may_matter).filter_map(Segment::aborted_index);
        Aborts { indexes: indexes.collect(), until: offsets.end }
    }
}
