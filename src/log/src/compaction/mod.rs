//! Compaction: keeping only the last record of each key, at its old offset.
//!
//! A pass maps the keys of the dirty part, as far as its memory goes, to their last offsets. It then
//! rewrites the sealed segments up to there, oldest first and a group at a time, so that a tombstone
//! never goes before the records it deletes. A checkpoint swaps each result in.
//!
//! It stays below the last stable offset. Aborted records make no other obsolete, and all go. A marker goes like a
//! tombstone, some time after the last batch of its transaction.

mod filter;
mod key_map;
mod swap;
mod transactions;

use std::collections::VecDeque;
use std::sync::Arc;

use filter::{Filter, Kept};
use key_map::KeyMap;
use serde::{Deserialize, Serialize};
use shardlog_wire::Offset;
pub use swap::Cleaned;
use swap::Writer;
pub(crate) use swap::{parse_swap, settle_swap};
use transactions::Outcomes;

use crate::directory::LOG;
use crate::scan::Scanner;
use crate::segment::{SegmentFiles, Summary};
use crate::{Directory, Error, Log, LogConfig};

/// How far a log has been compacted. Checkpoints store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// Below this, no key occurs twice.
    clean_until: Offset,
    /// When the first tombstone that is left may go.
    next_horizon_ms: Option<i64>,
    /// The last pass ran out of memory, so the next is due whatever the ratio.
    unfinished: bool,
}

impl Progress {
    /// The log now ends at `end`.
    pub fn cut_back(&mut self, end: Offset) {
        self.clean_until = self.clean_until.min(end);
    }
}

type Source = (Arc<SegmentFiles>, Summary);

/// One pass over one log.
pub struct Compaction {
    directory: Arc<Directory>,
    /// After a cut, the records that made others obsolete may be gone.
    cuts: u64,
    config: Arc<LogConfig>,
    now_ms: i64,
    dirty_from: Offset,
    /// Those not yet rewritten.
    sources: VecDeque<Source>,
    /// The batches that stay even if emptied, sorted: a producer's last, so that its sequence can be rebuilt, and
    /// a leader epoch's first, so that a replica that copies this log learns where the epoch before it ended.
    landmarks: Vec<Offset>,
    outcomes: Outcomes,
    filter: Option<Filter>,
    unfinished: bool,
}

impl Log {
    /// Whether the active segment holds a record that has waited out `max.compaction.lag.ms`.
    pub fn has_overdue_active(&self, now_ms: i64) -> bool {
        self.config.compact && is_overdue(&self.active().summary, &self.config, now_ms)
    }

    /// Has the next [`write`](Self::write) roll an overdue active segment. Returns whether it is one.
    pub fn roll_for_compaction(&mut self, now_ms: i64) -> bool {
        let overdue = self.has_overdue_active(now_ms);
        if overdue {
            self.request_roll();
        }
        overdue
    }

    /// Whether a pass is due.
    pub fn needs_compaction(&self, high_watermark: Offset, now_ms: i64) -> bool {
        let dirty_from = self.compaction.clean_until.max(self.start);
        let (mut total, mut dirty, mut overdue) = (0, 0, self.compaction.unfinished);
        for summary in self.cleanable(high_watermark, now_ms).map(|(_, summary)| summary) {
            total += summary.size;
            if summary.end > dirty_from {
                dirty += summary.size;
                overdue |= is_overdue(summary, &self.config, now_ms);
            }
        }
        let tombstones_due =
            total > 0 && self.compaction.next_horizon_ms.is_some_and(|horizon| horizon <= now_ms);
        tombstones_due
            || dirty > 0 && (overdue || dirty as f64 >= total as f64 * self.config.min_cleanable_dirty_ratio)
    }

    /// Plans a pass, if one is due. Until it has been [`compacted`](Self::compacted) or dropped, plan no other.
    pub fn compaction(&self, high_watermark: Offset, now_ms: i64) -> Option<Compaction> {
        if !self.needs_compaction(high_watermark, now_ms) {
            return None;
        }
        let mut landmarks: Vec<_> = self.producers.last_batches().chain(self.epochs.boundaries()).collect();
        landmarks.sort_unstable();
        Some(Compaction {
            directory: self.directory.clone(),
            cuts: self.directory.cuts(),
            config: self.config.clone(),
            now_ms,
            dirty_from: self.compaction.clean_until.max(self.start),
            sources: self
                .cleanable(high_watermark, now_ms)
                .map(|(files, summary)| (files.clone(), *summary))
                .collect(),
            landmarks,
            outcomes: Outcomes::new(self.aborts(Offset(0)..high_watermark)),
            filter: None,
            unfinished: false,
        })
    }

    /// Ends a pass whose every result has been swapped in. Returns whether it ran out of memory
    /// before the end of the dirty part, so that another is due.
    pub fn compacted(&mut self, pass: &Compaction) -> bool {
        if let Some(filter) = pass.filter.as_ref().filter(|_| pass.cuts == self.directory.cuts()) {
            let (clean_until, next_horizon_ms) = (filter.mapped_until, filter.next_horizon_ms);
            self.compaction = Progress { clean_until, next_horizon_ms, unfinished: pass.unfinished };
            self.changes += 1;
        }
        pass.unfinished
    }

    /// The oldest segments: sealed, stable, and clean already or older than the shortest lag.
    fn cleanable(
        &self,
        high_watermark: Offset,
        now_ms: i64,
    ) -> impl Iterator<Item = (&Arc<SegmentFiles>, &Summary)> {
        let lag_ms = self.config.min_compaction_lag_ms;
        let high_watermark =
            self.transactions.first_unstable().map_or(high_watermark, |it| it.min(high_watermark));
        let sealed = if self.config.compact { &self.segments[..self.segments.len() - 1] } else { &[] };
        sealed.iter().map(|segment| (&segment.files, &segment.summary)).take_while(move |(_, summary)| {
            let old_enough = lag_ms == 0 || now_ms.saturating_sub(summary.newest_ms()) >= lag_ms;
            summary.end <= high_watermark && (old_enough || summary.end <= self.compaction.clean_until)
        })
    }
}

fn is_overdue(summary: &Summary, config: &LogConfig, now_ms: i64) -> bool {
    summary.size > 0
        && now_ms.saturating_sub(summary.first_timestamp.unwrap_or(summary.created_ms))
            > config.max_compaction_lag_ms
}

/// Called every few microseconds of a pass. Returning false ends it with [`Error::Retired`].
pub(crate) type Pulse<'a> = &'a mut dyn FnMut() -> bool;

fn beat(pulse: Pulse) -> Result<(), Error> {
    if pulse() { Ok(()) } else { Err(Error::Retired) }
}

impl Compaction {
    /// For when a replica is behind. If it has a transaction's records and never got their marker, the transaction
    /// would stay open there for good.
    pub fn keep_markers(&mut self) {
        self.outcomes.keeps_markers = true;
    }

    /// Rewrites the next group of segments that needs it, for [`Log::swap`]. `None` ends the pass.
    /// Its table of keys takes at most `memory_bytes`. Blocks.
    ///
    /// `pulse` is called every few microseconds; returning false ends the pass with [`Error::Retired`],
    /// as does a cut of the log.
    pub fn next(
        &mut self,
        memory_bytes: usize,
        pulse: &mut dyn FnMut() -> bool,
    ) -> Result<Option<Cleaned>, Error> {
        let (directory, cuts) = (self.directory.clone(), self.cuts);
        let next = self.step(memory_bytes, &mut || pulse() && directory.cuts() == cuts);
        if directory.cuts() == cuts { next } else { Err(Error::Retired) }
    }

    fn step(&mut self, memory_bytes: usize, pulse: Pulse) -> Result<Option<Cleaned>, Error> {
        if self.filter.is_none() {
            self.filter = Some(self.map_keys(memory_bytes, pulse)?);
        }
        while let Some(group) = self.next_group() {
            if let Some(cleaned) = self.rewrite(group, pulse)? {
                return Ok(Some(cleaned));
            }
        }
        Ok(None)
    }

    fn map_keys(&mut self, memory_bytes: usize, pulse: Pulse) -> Result<Filter, Error> {
        let end =
            self.sources.back().map_or(self.dirty_from, |(_, summary)| summary.end.max(self.dirty_from));
        let mut keys = KeyMap::new(self.dirty_from, (end - self.dirty_from) as usize, memory_bytes);
        let (mut mapped_until, mut scratch) = (end, Vec::new());
        'sources: for (files, summary) in
            self.sources.iter().filter(|(_, summary)| summary.end > self.dirty_from)
        {
            let (mut scanner, mut position) = (Scanner::open(files, 0..summary.size)?, 0);
            while let Some(batch) = scanner.next_batch()? {
                beat(pulse)?;
                let damaged = |error| Error::damaged(files.path(LOG), position, error);
                if batch.header.end_offset() > self.dirty_from
                    && !batch.header.is_control()
                    && !self.outcomes.is_aborted(&batch.header)?
                {
                    for (index, record) in batch.records(&mut scratch).map_err(damaged)?.enumerate() {
                        let record = record.map_err(damaged)?;
                        if record.offset >= self.dirty_from
                            && record.key.is_some_and(|key| !keys.insert(key, record.offset))
                        {
                            mapped_until = record.offset;
                            break 'sources;
                        }
                        if index % filter::RECORDS_PER_PULSE == 0 {
                            beat(pulse)?;
                        }
                    }
                }
                position += batch.bytes.len() as u64;
            }
        }
        self.unfinished = mapped_until < end;
        self.sources.retain(|(_, summary)| summary.base < mapped_until);
        let last_end = self.sources.back().map_or(end, |(_, summary)| summary.end);
        let horizon_ms = self.now_ms.saturating_add(self.config.delete_retention_ms);
        Ok(Filter::new(
            keys,
            mapped_until,
            last_end,
            std::mem::take(&mut self.landmarks),
            self.now_ms,
            horizon_ms,
        ))
    }

    /// As many segments as surely fit in one.
    fn next_group(&mut self) -> Option<Vec<Source>> {
        let mut group = vec![self.sources.pop_front()?];
        let (base, mut size) = (group[0].1.base, group[0].1.size);
        let mut fits = |(_, next): &mut Source| {
            size += next.size;
            size <= self.config.segment_bytes && next.end - base <= i32::MAX.into()
        };
        group.extend(std::iter::from_fn(|| self.sources.pop_front_if(&mut fits)));
        Some(group)
    }

    /// `None` if the result would be the same as the group.
    fn rewrite(&mut self, group: Vec<Source>, pulse: Pulse) -> Result<Option<Cleaned>, Error> {
        let filter = self.filter.as_mut().expect("the keys are mapped first");
        let mut writer = Writer::create(&group, self.config.index_interval_bytes)?;
        let mut changed = group.len() > 1;
        for (files, summary) in &group {
            let (mut scanner, mut position) = (Scanner::open(files, 0..summary.size)?, 0);
            while let Some(batch) = scanner.next_batch()? {
                let kept = filter.apply(&batch, &mut self.outcomes, pulse, |error| {
                    Error::damaged(files.path(LOG), position, error)
                })?;
                changed |= !matches!(kept, Kept::All);
                match kept {
                    Kept::All => writer.push(batch.bytes)?,
                    Kept::Some(rebuilt) => writer.push(&rebuilt)?,
                    Kept::Nothing => {}
                }
                position += batch.bytes.len() as u64;
            }
        }
        changed.then(|| writer.finish(group, self.cuts)).transpose()
    }
}
