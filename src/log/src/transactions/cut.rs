//! Takes the open transactions back to a cut. Blocks.
//!
//! Markers are remembered until they are committed, so usually nothing is read. After an unclean election, the log
//! is read from where the transactions that may be open again began.

use shardlog_wire::Offset;
use shardlog_wire::batch::HEADER_BYTES;

use super::Transactions;
use crate::scan::Scanner;
use crate::segment::Segment;
use crate::{Error, Mark};

impl Transactions {
    /// `left` is the log that the cut at `end` leaves, and `committed` its high watermark.
    pub fn cut_back(&mut self, end: Offset, committed: Offset, left: &[&Segment]) -> Result<(), Error> {
        if end < self.settled {
            *self = Self::replay(left, committed)?;
            self.settled = committed;
            return Ok(());
        }
        self.open.split_off(&end);
        self.unstable.split_off(&end);
        while let Some(ended) = self.ended.pop_back_if(|ended| ended.marker >= end) {
            self.open.extend((ended.first < end).then_some((ended.first, ended.producer)));
        }
        self.by_producer = self.open.iter().map(|(&first, &producer)| (producer, first)).collect();
        Ok(())
    }

    fn replay(left: &[&Segment], committed: Offset) -> Result<Self, Error> {
        let involved = || left.iter().filter(|segment| segment.summary.transactions.since.is_some());
        // What was open when the high watermark's segment began, or else the last before it, began no earlier.
        let anchor = involved().rfind(|segment| segment.summary.base < committed);
        let since = anchor.and_then(|segment| segment.summary.transactions.since).unwrap_or_default();
        let mut replayed = Self::default();
        for segment in involved().filter(|segment| segment.summary.end > since) {
            let mut scanner = Scanner::open(&segment.files, 0..segment.summary.size)?;
            let mut place = Mark { position: 0, ..segment.summary.end_mark() };
            while let Some(batch) = scanner.next_batch()? {
                if batch.header.is_transactional() {
                    replayed.note(place, &batch.header, &batch.bytes[HEADER_BYTES..]);
                    replayed.settle(committed);
                }
                place.position += batch.bytes.len() as u64;
            }
        }
        Ok(replayed)
    }
}
