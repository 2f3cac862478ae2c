//! Reads a stretch of a segment batch by batch, checking each. Blocks.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use shardlog_wire::Offset;
use shardlog_wire::batch::{Batch, BatchHeader, HEADER_BYTES};

use crate::directory::LOG;
use crate::error::Context;
use crate::segment::SegmentFiles;
use crate::{DiskFile, Error};

/// Small enough that a job which shares a shard's CPU can offer it between reads.
const READ_BYTES: usize = 128 << 10;

pub(crate) struct Scanner {
    file: Arc<dyn DiskFile>,
    path: PathBuf,
    /// What is left of the stretch, buffered or not.
    left: Range<u64>,
    buffer: Vec<u8>,
    /// The part of `buffer` that starts `left`.
    unread: Range<usize>,
    /// No batch may start below this, except a segment's first: a follower's log may start within one.
    next_offset: Offset,
    last_position: Option<u64>,
}

impl Scanner {
    pub fn open(files: &SegmentFiles, stretch: Range<u64>) -> Result<Self, Error> {
        Ok(Self::over(files.open_apart()?, files.path(LOG), files.base, stretch))
    }

    pub fn over(file: Arc<dyn DiskFile>, path: PathBuf, next_offset: Offset, stretch: Range<u64>) -> Self {
        Self { file, path, left: stretch, buffer: Vec::new(), unread: 0..0, next_offset, last_position: None }
    }

    /// Once all is read. No CRC covers a batch's offset, and for the last one no later batch vouches.
    pub fn require_end(&self, end: Offset) -> Result<(), Error> {
        match self.last_position.filter(|_| self.next_offset > end) {
            Some(position) => {
                let what = format!("a batch ends at offset {}, and the segment at {end}", self.next_offset);
                Err(Error::damaged(self.path.clone(), position, what))
            }
            None => Ok(()),
        }
    }

    /// The next batch, whole, with a right CRC and in order; anything else is [`Error::Damaged`].
    pub fn next_batch(&mut self) -> Result<Option<Batch<'_>>, Error> {
        if self.left.is_empty() {
            return Ok(None);
        }
        self.buffer_at_least(HEADER_BYTES)?;
        let header = self.buffer[self.unread.clone()].first_chunk().expect("just buffered");
        let header = BatchHeader::parse(header).map_err(|error| self.damaged(error))?;
        self.buffer_at_least(header.size())?;
        let batch = Batch { header, bytes: &self.buffer[self.unread.start..][..header.size()] };
        if !batch.crc_is_right() {
            return Err(self.damaged("a batch does not match its CRC"));
        }
        let is_early =
            if self.left.start == 0 { header.last_offset() } else { header.base_offset } < self.next_offset;
        if is_early || header.end_offset() <= header.base_offset {
            return Err(self
                .damaged(format!("offset {} comes where {} was due", header.base_offset, self.next_offset)));
        }
        (self.next_offset, self.last_position) = (header.end_offset(), Some(self.left.start));
        self.unread.start += header.size();
        self.left.start += header.size() as u64;
        Ok(Some(batch))
    }

    fn buffer_at_least(&mut self, wanted: usize) -> Result<(), Error> {
        let (held, left) = (self.unread.len(), (self.left.end - self.left.start) as usize);
        if wanted > left {
            return Err(self.damaged("a batch is cut short"));
        }
        if held < wanted {
            let filled = wanted.max(READ_BYTES).min(left);
            self.buffer.copy_within(self.unread.clone(), 0);
            self.buffer.resize(filled.max(self.buffer.len()), 0);
            self.file
                .read_at(&mut self.buffer[held..filled], self.left.start + held as u64)
                .on("read", &self.path)?;
            self.unread = 0..filled;
        }
        Ok(())
    }

    fn damaged(&self, what: impl ToString) -> Error {
        Error::damaged(self.path.clone(), self.left.start, what)
    }
}
