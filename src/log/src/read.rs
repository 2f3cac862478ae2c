//! Finding the bytes that answer a fetch.
//!
//! [`Log::read`] only plans. A shard runs the plan with [`Wait::No`], which succeeds when all that
//! it needs is in memory; otherwise another thread runs the same plan with [`Wait::Yes`].

use std::sync::Arc;
use std::time::Instant;

use shardlog_wire::batch::{BatchHeader, HEADER_BYTES, batches};
use shardlog_wire::{Offset, ProducerId};

use crate::direct::Source;
use crate::directory::LOG;
use crate::error::Context;
use crate::index::{StoredIndex, Vicinity};
use crate::segment::{Segment, SegmentFiles};
use crate::transactions::Aborts;
use crate::{DiskFile, Error, InMemory, Log, Mark, ReadAhead};

/// Covers the batches between two index entries at the default interval.
const WINDOW_BYTES: u64 = 4096 + HEADER_BYTES as u64;

/// With a sparser index than usual, a longer walk to the first batch is left to a job that may wait.
const QUICK_READS: usize = 32;

/// With direct I/O a read takes memory, so one returns no more than this, or than its first batch.
const DIRECT_BYTES: usize = 1 << 20;

/// Whether a job may wait for the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    Yes,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_bytes: usize,
    /// Return the first batch even if it is larger.
    pub at_least_one: bool,
    /// Fewer bytes than this are returned in memory, and more as a range.
    pub copy_below: usize,
}

pub enum Records {
    /// Whole batches.
    Bytes(Vec<u8>),
    /// In the page cache when it was found. It may end within a batch, which readers discard.
    Range { file: Arc<dyn DiskFile>, position: u64, len: usize },
    /// In place of a range, with direct I/O.
    Shared { bytes: InMemory, len: usize, ahead: Option<ReadAhead> },
}

pub struct Found {
    /// Empty if the first batch is over the limit.
    pub records: Records,
    pub first_batch_bytes: usize,
    /// How much there is to read from the first batch on, whatever the limit.
    pub available_bytes: u64,
    /// The offsets that the records span. Exact if they are all that there is to read, and otherwise as if every
    /// batch were like the first.
    pub record_count: u64,
    /// For [`Log::read_stable`]: the aborted transactions among the records, by their first offsets.
    pub aborted: Vec<(ProducerId, Offset)>,
}

/// The way to the vicinity of an offset.
pub(crate) enum Start {
    Known(Vicinity),
    Indexed(StoredIndex),
}

impl Start {
    #[inline]
    pub fn of(segment: &Segment, offset: Offset, interval_bytes: u64) -> Self {
        segment
            .vicinity(offset)
            .map_or_else(|| Self::Indexed(segment.stored_index(interval_bytes)), Self::Known)
    }

    #[inline]
    pub fn vicinity(&self, offset: Offset, wait: Wait) -> Result<Vicinity, Error> {
        match self {
            Self::Known(vicinity) => Ok(*vicinity),
            Self::Indexed(index) => index.vicinity(offset, wait),
        }
    }
}

/// A read within one segment.
pub struct Read {
    files: Arc<SegmentFiles>,
    offset: Offset,
    until: Offset,
    start: Start,
    end_position: u64,
    /// The readable bytes of the next segment.
    bytes_beyond: u64,
    aborts: Option<Aborts>,
    in_steps: bool,
}

impl Log {
    /// Plans to read from the batch that holds `offset`, or the next one after a gap, up to `until`
    /// at most. `None` if there is none.
    #[inline]
    pub fn read(&self, offset: Offset, until: Mark) -> Option<Read> {
        if offset >= until.offset {
            return None;
        }
        let first = self.segments.partition_point(|segment| segment.summary.end <= offset);
        let mut readable = self.segments[first..].iter().filter_map(|segment| {
            let summary = &segment.summary;
            let in_part = if summary.base == until.segment { until.position } else { 0 };
            let bytes = if summary.end <= until.offset { summary.size } else { in_part };
            (bytes > 0).then_some((segment, bytes))
        });
        let (segment, end_position) = readable.next()?;
        Some(Read {
            files: segment.files.clone(),
            offset,
            until: until.offset,
            start: Start::of(segment, offset, self.config.index_interval_bytes),
            end_position,
            bytes_beyond: readable.next().map_or(0, |(_, bytes)| bytes),
            aborts: None,
            in_steps: false,
        })
    }

    /// The same, up to the last stable offset, for a reader that leaves out aborted records.
    #[inline]
    pub fn read_stable(&self, offset: Offset) -> Option<Read> {
        let until = self.stable();
        let read = self.read(offset, until)?;
        let segment = self.segments.partition_point(|segment| segment.summary.base < read.files.base);
        let end = self.segments[segment].summary.end.min(until.offset);
        Some(Read { aborts: Some(self.aborts(offset..end)), ..read })
    }
}

impl Read {
    /// Has what comes from the disk come in steps, between which a shard can have the CPU.
    pub fn set_in_steps(&mut self, in_steps: bool) {
        self.in_steps = in_steps;
    }

    pub fn run(&self, limits: Limits, wait: Wait) -> Result<Found, Error> {
        self.find(limits, wait).map_err(|error| self.files.excuse(error))
    }

    fn find(&self, limits: Limits, wait: Wait) -> Result<Found, Error> {
        let (origin, max_bytes) = match self.files.directory.storage.is_direct() {
            true => {
                let source = Source { files: self.files.clone(), end: self.end_position };
                (Origin::Direct(source), limits.max_bytes.min(DIRECT_BYTES))
            }
            false => (Origin::Buffered(self.files.file(wait)?), limits.max_bytes),
        };
        let mut window = Window { read: self, origin, wait, position: 0, bytes: Vec::new(), reads: 0 };
        let (position, first) = window.seek(self.start.vicinity(self.offset, wait)?, limits)?;
        let (first_batch_bytes, first_batch_count) = (first.size(), first.record_count.max(0) as u64);
        let left = self.end_position - position;
        let len = match max_bytes.min(left as usize) {
            len if len >= first_batch_bytes => len,
            _ if limits.at_least_one || first_batch_bytes <= limits.max_bytes => first_batch_bytes,
            _ => 0,
        };
        let mut aborted = Vec::new();
        if let Some(aborts) = self.aborts.as_ref().filter(|_| len > 0) {
            aborted.extend(aborts.find(self.offset, len, wait)?.0.iter().map(|it| (it.producer, it.first)));
            // Some clients count on this order.
            aborted.sort_unstable_by_key(|&(_, first)| first);
        }
        let records = if len < limits.copy_below.max(1) {
            window.into_batches(position, len)?
        } else {
            window.into_range(position, len)?
        };
        let (available_bytes, unread) = (left + self.bytes_beyond, (self.until - self.offset) as u64);
        let record_count = match len as u64 == available_bytes {
            true => unread,
            false => unread.min((len / first_batch_bytes) as u64 * first_batch_count),
        };
        Ok(Found { records, first_batch_bytes, available_bytes, record_count, aborted })
    }
}

enum Origin {
    Buffered(Arc<dyn DiskFile>),
    Direct(Source),
}

/// The part of the segment that was read last.
struct Window<'a> {
    read: &'a Read,
    origin: Origin,
    wait: Wait,
    position: u64,
    bytes: Vec<u8>,
    reads: usize,
}

impl Window<'_> {
    /// The position and header of the batch that holds the read's offset, or of the next one after a gap.
    fn seek(&mut self, Vicinity { from, to }: Vicinity, limits: Limits) -> Result<(u64, BatchHeader), Error> {
        let Read { offset, end_position, .. } = *self.read;
        // Near the tail, one read finds the first batch and is the answer too.
        let left = end_position.saturating_sub(from);
        let is_near = left < limits.copy_below.min(limits.max_bytes) as u64 + WINDOW_BYTES;
        // Where batches are large, each has an index entry. A fault there is not this read's, unless the walk meets it.
        if let Some((last, to)) = to
            && !is_near
            && (from + 2 * WINDOW_BYTES..end_position).contains(&to)
            && let Ok(header) = self.header_at(to, 0)
            // No CRC covers a header's offset.
            && header.last_offset() == self.read.files.base + last.into()
            && header.base_offset <= offset
        {
            return Ok((to, header));
        }
        let (mut position, mut ahead) = (from, if is_near { left } else { WINDOW_BYTES });
        loop {
            let header = self.header_at(position, ahead)?;
            if header.last_offset() >= offset {
                return Ok((position, header));
            }
            position += header.size() as u64;
            ahead = if header.size() as u64 > WINDOW_BYTES { 0 } else { WINDOW_BYTES };
        }
    }

    /// Makes sure of `len` bytes at `position`, reading up to `ahead`. Returns where in `bytes` they start.
    fn cover(&mut self, position: u64, len: usize, ahead: u64) -> Result<usize, Error> {
        let left = self.read.end_position.saturating_sub(position);
        if len as u64 > left {
            return Err(self.damaged(position, "a batch is cut short"));
        }
        if position < self.position || position + len as u64 > self.position + self.bytes.len() as u64 {
            (self.position, self.reads) = (position, self.reads + 1);
            let len = len.max(ahead.min(left) as usize);
            match (&self.origin, self.wait) {
                (_, Wait::No) if self.reads > QUICK_READS => return Err(Error::WouldBlock),
                (Origin::Buffered(file), wait) => {
                    self.bytes.resize(len, 0);
                    let outcome = match wait {
                        Wait::No => file.read_cached_at(&mut self.bytes, position),
                        Wait::Yes => file.read_at(&mut self.bytes, position),
                    };
                    outcome.with("read", || self.read.files.path(LOG))?;
                }
                (Origin::Direct(source), wait) => {
                    self.bytes = source.read(position, len, wait)?.pieces.concat()
                }
            }
        }
        Ok((position - self.position) as usize)
    }

    fn header_at(&mut self, position: u64, ahead: u64) -> Result<BatchHeader, Error> {
        let at = self.cover(position, HEADER_BYTES, ahead)?;
        let header = self.bytes[at..].first_chunk().expect("just covered");
        match BatchHeader::parse(header) {
            Ok(header) if position + header.size() as u64 <= self.read.end_position => Ok(header),
            Ok(_) => Err(self.damaged(position, "a batch is cut short")),
            Err(error) => Err(self.damaged(position, error)),
        }
    }

    fn into_batches(mut self, position: u64, len: usize) -> Result<Records, Error> {
        let at = self.cover(position, len, 0)?;
        let whole: usize =
            batches(&self.bytes[at..at + len]).map_while(Result::ok).map(|batch| batch.bytes.len()).sum();
        if whole == self.bytes.capacity() {
            return Ok(Records::Bytes(self.bytes));
        }
        // A copy, so that a reply of many small parts holds no more memory than it sends.
        Ok(Records::Bytes(self.bytes[at..at + whole].to_vec()))
    }

    fn into_range(self, position: u64, len: usize) -> Result<Records, Error> {
        let file = match self.origin {
            Origin::Buffered(file) => file,
            Origin::Direct(source) => {
                let bytes = source.read(position, len, self.wait)?;
                return Ok(Records::Shared { bytes, len, ahead: source.ahead(position + len as u64, len) });
            }
        };
        let (range, look) = (position..position + len as u64, || file.is_cached(position, len));
        match self.wait {
            Wait::No if !self.read.files.seen.is_cached(range, Instant::now(), look) => {
                return Err(Error::WouldBlock);
            }
            Wait::No => {}
            Wait::Yes => {
                file.load(position, len, self.read.in_steps).with("read", || self.read.files.path(LOG))?
            }
        }
        Ok(Records::Range { file, position, len })
    }

    fn damaged(&self, position: u64, what: impl ToString) -> Error {
        Error::damaged(self.read.files.path(LOG), position, what)
    }
}
