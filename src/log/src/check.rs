//! Reading a segment of an open log for damage, a step at a time.

use std::sync::Arc;

use shardlog_wire::Offset;

use crate::read::Start;
use crate::scan::Scanner;
use crate::segment::{SegmentFiles, Summary};
use crate::transactions::AbortedIndex;
use crate::{Error, Log, Wait};

/// Checks one segment, from some batch up to where it ended when this was planned.
pub struct Check {
    files: Arc<SegmentFiles>,
    summary: Summary,
    from: Offset,
    start: Start,
    /// Until it has been checked.
    aborts: Option<AbortedIndex>,
    scanner: Option<Scanner>,
    cuts: u64,
}

impl Log {
    /// Plans to check from the batch that holds `from`, or the next one. No cut may be under way.
    pub fn check(&self, from: Offset) -> Option<Check> {
        let first = self.segments.partition_point(|segment| segment.summary.end <= from);
        let segment = self.segments[first..].iter().find(|segment| segment.summary.size > 0)?;
        Some(Check {
            files: segment.files.clone(),
            summary: segment.summary,
            from,
            start: Start::of(segment, from, self.config.index_interval_bytes),
            aborts: segment.aborted_index(),
            scanner: None,
            cuts: self.directory.cuts(),
        })
    }
}

impl Check {
    /// Where the next one goes on.
    pub fn end(&self) -> Offset {
        self.summary.end
    }

    /// Reads whole batches until `bytes` of those from its offset on are done, and returns what is left to do.
    /// `pause` is called between batches. Blocks.
    pub fn step(mut self, bytes: u64, pause: impl FnMut()) -> Result<Option<Self>, Error> {
        match self.read(bytes, pause) {
            Ok(has_more) => Ok(has_more.then_some(self)),
            Err(_) if self.files.directory.cuts() != self.cuts => Err(Error::Retired),
            Err(error) => Err(self.files.excuse(error)),
        }
    }

    fn read(&mut self, mut bytes: u64, mut pause: impl FnMut()) -> Result<bool, Error> {
        self.aborts.take().iter().try_for_each(AbortedIndex::check)?;
        let scanner = match &mut self.scanner {
            Some(scanner) => scanner,
            unopened => {
                let position = self.start.vicinity(self.from, Wait::Yes)?.from;
                unopened.insert(Scanner::open(&self.files, position..self.summary.size)?)
            }
        };
        while bytes > 0 {
            let Some(batch) = scanner.next_batch()? else {
                return scanner.require_end(self.summary.end).map(|()| false);
            };
            if batch.header.end_offset() > self.from {
                bytes = bytes.saturating_sub(batch.bytes.len() as u64);
            }
            pause();
        }
        Ok(true)
    }
}
