//! Finding a record by its timestamp.

use shardlog_wire::{LeaderEpoch, Offset};

use crate::directory::LOG;
use crate::index::StoredIndex;
use crate::scan::Scanner;
use crate::{Error, Log};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: Option<LeaderEpoch>,
}

/// Looks for the first record that is at least as new as a timestamp.
pub struct TimeLookup {
    timestamp: i64,
    log_start: Offset,
    /// Each with the position to scan from, where memory could tell.
    segments: Vec<(StoredIndex, Option<u64>)>,
}

impl Log {
    /// `None` if no record is that new.
    pub fn find_time(&self, timestamp: i64) -> Option<TimeLookup> {
        let new_enough = self
            .segments
            .iter()
            .filter(|segment| segment.summary.newest.is_some_and(|(newest, _)| newest >= timestamp));
        // The first segment's match may lie before the log's start. The second's cannot.
        let segments: Vec<_> = new_enough
            .take(2)
            .map(|segment| {
                let older =
                    segment.recent.older(timestamp).map(|relative| segment.summary.base + relative.into());
                (
                    segment.stored_index(self.config.index_interval_bytes),
                    older.and_then(|older| segment.vicinity(older)).map(|vicinity| vicinity.from),
                )
            })
            .collect();
        (!segments.is_empty()).then_some(TimeLookup { timestamp, log_start: self.start, segments })
    }

    /// Looks for the first record with the largest timestamp.
    pub fn find_newest(&self) -> Option<TimeLookup> {
        self.find_time(self.segments.iter().filter_map(|segment| segment.summary.newest).max()?.0)
    }
}

impl TimeLookup {
    /// Blocks.
    pub fn run(&self) -> Result<Option<TimedOffset>, Error> {
        self.find()
            .map_err(|error| self.segments.iter().fold(error, |error, (index, _)| index.files.excuse(error)))
    }

    fn find(&self) -> Result<Option<TimedOffset>, Error> {
        let mut scratch = Vec::new();
        for (index, known) in &self.segments {
            let mut position = match known {
                Some(position) => *position,
                None => {
                    index.vicinity(index.older(self.timestamp)?.max(self.log_start), crate::Wait::Yes)?.from
                }
            };
            let mut scanner = Scanner::open(&index.files, position..index.segment_bytes)?;
            while let Some(batch) = scanner.next_batch()? {
                if batch.header.max_timestamp >= self.timestamp {
                    let damaged = |error| Error::damaged(index.files.path(LOG), position, error);
                    for record in batch.records(&mut scratch).map_err(damaged)? {
                        let record = record.map_err(damaged)?;
                        if record.timestamp >= self.timestamp && record.offset >= self.log_start {
                            let leader_epoch = batch.header.leader_epoch();
                            return Ok(Some(TimedOffset {
                                offset: record.offset,
                                timestamp: record.timestamp,
                                leader_epoch,
                            }));
                        }
                    }
                }
                position += batch.bytes.len() as u64;
            }
        }
        Ok(None)
    }
}
