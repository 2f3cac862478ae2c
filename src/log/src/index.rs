//! A segment's sparse offset and time indexes, in Kafka's formats.
//!
//! New entries stay in memory until a checkpoint appends them to the files; from then on they are
//! read through a mapping. So memory does not grow with the segment. The files are never synced:
//! the checkpoint holds their CRCs, and what does not match is rebuilt from the segment.

use std::io::IoSlice;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardlog_shards::prefetch;
use shardlog_wire::Offset;

use crate::cache::Slot;
use crate::directory::{OFFSET_INDEX, TIME_INDEX};
use crate::error::Context;
use crate::segment::{Segment, SegmentFiles};
use crate::{Error, Mapped, Wait};

/// A batch's last offset, less the segment's base, then its position.
const OFFSET_ENTRY: usize = 8;
/// The largest timestamp so far, then the last offset of the batch that has it, less the base.
const TIME_ENTRY: usize = 12;

fn offset_entry(&[a, b, c, d, position @ ..]: &[u8; OFFSET_ENTRY]) -> (u32, u64) {
    (u32::from_be_bytes([a, b, c, d]), u32::from_be_bytes(position).into())
}

fn time_entry(&[timestamp @ .., a, b, c, d]: &[u8; TIME_ENTRY]) -> (i64, u32) {
    (i64::from_be_bytes(timestamp), u32::from_be_bytes([a, b, c, d]))
}

/// How many of the first entries `holds` is true of, and the last of those.
fn leading<const N: usize, T>(
    entries: &[u8],
    decode: impl Fn(&[u8; N]) -> T,
    holds: impl Fn(T) -> bool,
) -> (usize, Option<T>) {
    let entries = entries.as_chunks::<N>().0;
    let count = entries.partition_point(|entry| holds(decode(entry)));
    (count, entries[..count].last().map(decode))
}

/// Where the batch that holds an offset is to be looked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vicinity {
    /// A batch at or before it.
    pub from: u64,
    /// One at or after it, if it is not the first: its last offset, less the segment's base, and its position.
    pub to: Option<(u32, u64)>,
}

impl Vicinity {
    pub fn at(position: u64) -> Self {
        Self { from: position, to: None }
    }
}

/// From the last indexed batch that ends at or before `relative`.
fn vicinity_in(entries: &[u8], relative: u32) -> Option<Vicinity> {
    let (count, entry) = leading(entries, offset_entry, |(last, _)| last <= relative);
    let (last, from) = entry?;
    let next = entries[count * OFFSET_ENTRY..].first_chunk().filter(|_| last < relative);
    Some(Vicinity { from, to: next.map(offset_entry) })
}

/// A relative offset up to which every record is older than `timestamp`.
fn older_in(entries: &[u8], timestamp: i64) -> Option<u32> {
    Some(leading(entries, time_entry, |(newest, _)| newest < timestamp).1?.1)
}

/// `None` if the file does not start with `extent`. Blocks.
fn map(files: &SegmentFiles, extension: &str, extent: Extent) -> Option<Box<dyn Mapped>> {
    if extent.len == 0 {
        return Some(Box::new(Vec::new()));
    }
    let file = files.directory.storage.disk.open(&files.path(extension)).ok()?;
    file.map(extent.len as usize).ok().filter(|mapped| crc32c::crc32c(mapped.bytes()) == extent.crc)
}

/// Entries of both indexes, encoded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entries {
    offsets: Vec<u8>,
    times: Vec<u8>,
}

impl Entries {
    /// What is stored, followed by `recent`. `None` if the files are damaged. Blocks.
    pub fn read(files: &SegmentFiles, stored: Stored, recent: &Self) -> Option<Self> {
        Some(Self {
            offsets: [map(files, OFFSET_INDEX, stored.offsets)?.bytes(), &recent.offsets].concat(),
            times: [map(files, TIME_INDEX, stored.times)?.bytes(), &recent.times].concat(),
        })
    }

    pub fn push_offset(&mut self, relative: u32, position: u64) {
        self.offsets.extend_from_slice(&relative.to_be_bytes());
        self.offsets.extend_from_slice(&(position as u32).to_be_bytes());
    }

    pub fn push_time(&mut self, timestamp: i64, relative: u32) {
        self.times.extend_from_slice(&timestamp.to_be_bytes());
        self.times.extend_from_slice(&relative.to_be_bytes());
    }

    #[inline]
    pub fn prefetch_ends(&self) {
        prefetch(self.offsets.as_ptr_range().end);
        prefetch(self.times.as_ptr_range().end);
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty() && self.times.is_empty()
    }

    pub fn vicinity(&self, relative: u32) -> Option<Vicinity> {
        vicinity_in(&self.offsets, relative)
    }

    pub fn older(&self, timestamp: i64) -> Option<u32> {
        older_in(&self.times, timestamp)
    }

    /// The start of the segment or of an indexed batch.
    pub fn position_at_or_before(&self, position: u64) -> u64 {
        leading(&self.offsets, offset_entry, |(_, at)| at <= position).1.map_or(0, |(_, at)| at)
    }

    /// Goes back to the last indexed batch that lies wholly before `relative`. Returns its position,
    /// or 0 if there is none, and the last time entry that is left.
    pub fn cut_back(&mut self, relative: u32) -> (u64, Option<(i64, u32)>) {
        let (offsets, batch) = leading(&self.offsets, offset_entry, |(last, _)| last < relative);
        let (times, newest) =
            leading(&self.times, time_entry, |(_, at)| batch.is_some_and(|(last, _)| at <= last));
        self.offsets.truncate(offsets * OFFSET_ENTRY);
        self.times.truncate(times * TIME_ENTRY);
        (batch.map_or(0, |(_, position)| position), newest)
    }

    /// Drops the entries by which `after` exceeds `before`, and frees their memory.
    pub fn forget(&mut self, before: &Stored, after: &Stored) {
        self.offsets = self.offsets[(after.offsets.len - before.offsets.len) as usize..].to_vec();
        self.times = self.times[(after.times.len - before.times.len) as usize..].to_vec();
    }

    /// Writes these after what is stored, and returns what is stored then. Blocks.
    pub fn store(&self, files: &SegmentFiles, stored: Stored) -> Result<Stored, Error> {
        for (extension, extent, bytes) in
            [(OFFSET_INDEX, stored.offsets, &self.offsets), (TIME_INDEX, stored.times, &self.times)]
        {
            if bytes.is_empty() {
                continue;
            }
            let (storage, path) = (&files.directory.storage, files.path(extension));
            // If the file has gone, this leaves a hole, which fails the CRC and gets rebuilt.
            let file = match storage.disk.open(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => storage.disk.create(&path),
                opened => opened,
            };
            file.on("open", &path)?
                .write_at(&mut [IoSlice::new(bytes)], extent.len.into())
                .on("write", &path)?;
        }
        Ok(self.after(stored))
    }

    /// Replaces both files by ones that hold just these. Blocks.
    pub fn replace(&self, files: &SegmentFiles) -> Result<Stored, Error> {
        files.directory.storage.write(&files.path(OFFSET_INDEX), &self.offsets)?;
        files.directory.storage.write(&files.path(TIME_INDEX), &self.times)?;
        Ok(self.after(Stored::default()))
    }

    /// What is stored once these follow `stored`.
    pub fn after(&self, stored: Stored) -> Stored {
        Stored {
            offsets: stored.offsets.extended(&self.offsets),
            times: stored.times.extended(&self.times),
            last_offset_entry: self.offsets.last_chunk().copied().or(stored.last_offset_entry),
        }
    }

    /// The size of the larger file once these follow `stored`.
    pub fn largest_after(&self, stored: &Stored) -> u64 {
        (stored.offsets.len as usize + self.offsets.len()).max(stored.times.len as usize + self.times.len())
            as u64
    }
}

/// The valid start of an index file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub len: u32,
    crc: u32,
}

impl Extent {
    fn extended(self, bytes: &[u8]) -> Self {
        Self { len: self.len + bytes.len() as u32, crc: crc32c::crc32c_append(self.crc, bytes) }
    }
}

/// What a segment's index files hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub offsets: Extent,
    pub times: Extent,
    /// Spares readers at the tail the mapping.
    last_offset_entry: Option<[u8; OFFSET_ENTRY]>,
}

impl Stored {
    /// `None` if it cannot be told without the files.
    pub fn vicinity(&self, relative: u32) -> Option<Vicinity> {
        self.last_offset_entry.map_or(Some(Vicinity::at(0)), |entry| vicinity_in(&entry, relative))
    }
}

pub(crate) struct LoadedIndex {
    offsets: Box<dyn Mapped>,
    times: Box<dyn Mapped>,
}

/// A job's way to the stored entries of one segment.
#[derive(Clone)]
pub(crate) struct StoredIndex {
    pub files: Arc<SegmentFiles>,
    pub slot: Arc<Slot<LoadedIndex>>,
    pub stored: Stored,
    /// For a rebuild.
    pub segment_bytes: u64,
    pub interval_bytes: u64,
}

impl StoredIndex {
    pub fn vicinity(&self, offset: Offset, wait: Wait) -> Result<Vicinity, Error> {
        let loaded = match (self.slot.get(), wait) {
            (Some(loaded), Wait::Yes) => loaded,
            (Some(loaded), Wait::No) if loaded.offsets.is_resident() => loaded,
            (_, Wait::No) => return Err(Error::WouldBlock),
            (None, Wait::Yes) => self.load()?,
        };
        Ok(vicinity_in(loaded.offsets.bytes(), self.files.relative(offset)).unwrap_or(Vicinity::at(0)))
    }

    /// An offset before which every record is older than `timestamp`. Blocks.
    pub fn older(&self, timestamp: i64) -> Result<Offset, Error> {
        let loaded = self.slot.get().map_or_else(|| self.load(), Ok)?;
        Ok(self.files.base + older_in(loaded.times.bytes(), timestamp).unwrap_or(0).into())
    }

    fn load(&self) -> Result<Arc<LoadedIndex>, Error> {
        let loaded = match (
            map(&self.files, OFFSET_INDEX, self.stored.offsets),
            map(&self.files, TIME_INDEX, self.stored.times),
        ) {
            (Some(offsets), Some(times)) => LoadedIndex { offsets, times },
            _ => self.rebuild()?,
        };
        self.files.check_current()?;
        Ok(self.files.directory.storage.indexes.fill(&self.slot, loaded))
    }

    /// In memory only, as a checkpoint may be writing to the files. The next start mends them.
    fn rebuild(&self) -> Result<LoadedIndex, Error> {
        let Entries { offsets, times } =
            Segment::reindex(&self.files, self.segment_bytes, self.interval_bytes)?.recent;
        self.files.check_current()?;
        let path = self.files.path(OFFSET_INDEX);
        tracing::warn!("the indexes of {} were damaged, and are rebuilt", path.display());
        // If it stays, it is found to be damaged again.
        drop(self.files.directory.storage.remove(&path));
        Ok(LoadedIndex { offsets: Box::new(offsets), times: Box::new(times) })
    }
}
