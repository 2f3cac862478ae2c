//! Appending, in two steps so that many batches share one write: [`Log::append`] gives a batch
//! its offsets and queues it, and [`Log::write`] writes the queue, rolling segments as it goes.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use shardlog_shards::fs::STAYS_CACHED;
use shardlog_shards::prefetch;
use shardlog_wire::batch::{Accepted, BatchHeader};
use shardlog_wire::{ErrorCode, LeaderEpoch, Offset, TimestampType};
use smallvec::SmallVec;

use crate::direct::{self, within_block};
use crate::directory::LOG;
use crate::error::Context;
use crate::prepare::Step;
use crate::replicate::Gaps;
use crate::segment::{Segment, SegmentFiles, Summary};
use crate::{DiskFile, Error, Log, Prepare, Prepared, Wait};

/// A shorter body is copied beside its header: that is cheaper than a part of its own in the write.
const COPY_BELOW: usize = 2048;
/// Bounds the staging buffer.
const BATCHES_PER_WRITE: usize = 512;

/// Where a batch is, or will be once it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub end: Offset,
    pub log_append_time: Option<i64>,
}

impl Appended {
    #[inline]
    fn new(header: &BatchHeader, base_offset: Offset, timestamp: i64) -> Self {
        Self {
            base_offset,
            end: base_offset + i64::from(header.last_offset_delta) + 1,
            log_append_time: (header.timestamp_type() == TimestampType::LogAppendTime).then_some(timestamp),
        }
    }
}

impl Log {
    /// Has the CPU fetch what [`append`](Self::append) will need.
    #[inline]
    pub fn prefetch_for_append(&self) {
        prefetch(self.active());
        prefetch(self.pending.as_ptr_range().end);
    }

    /// The same for [`write`](Self::write). It waits for what the other fetches.
    #[inline]
    pub fn prefetch_for_write(&self) {
        let active = self.active();
        prefetch(&*active.files);
        active.recent.prefetch_ends();
    }

    /// Gives a batch its offsets and queues it, unless it repeats an earlier one: then that one's
    /// place is returned. Either way it is safe only once the written end has reached its `end`.
    #[inline(always)]
    pub fn append(
        &mut self,
        batch: Accepted,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        let header = &batch.header;
        if let Some(producer) = header.producer() {
            if let Some(original) = self.producers.check(producer, header, self.assigned())? {
                if header.is_transactional() {
                    self.check_repeat_in_transaction(producer, original.base_offset)?;
                }
                return Ok(Appended::new(header, original.base_offset, original.timestamp));
            }
            if !header.is_transactional() {
                self.check_outside_transaction(producer)?;
            }
        }
        self.append_unchecked(batch, epoch, now_ms)
    }

    /// The same for the broker's own batches, whose sequences mean nothing.
    #[inline(always)]
    pub fn append_unchecked(
        &mut self,
        mut batch: Accepted,
        epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<Appended, ErrorCode> {
        let (header, base_offset) = (&mut batch.header, self.assigned());
        if header.size() as u64 > self.config.segment_bytes {
            return Err(ErrorCode::RecordListTooLarge);
        }
        header.base_offset = base_offset;
        header.set_leader_epoch(epoch);
        if let Some(producer) = header.producer() {
            let (committed, written) = (self.committed().offset, self.written().offset);
            self.producers.record(producer, (header, &batch.body), committed, written, now_ms);
        }
        self.epochs.begin(epoch, base_offset);
        let appended = Appended::new(header, base_offset, header.max_timestamp);
        self.pending.push(batch);
        Ok(appended)
    }

    /// Writes the queue to the page cache. If it returns a job, run that and [`resume`](Self::resume)
    /// before writing again; appends may go on meanwhile. With direct I/O, each write is such a job.
    ///
    /// After an error, all beyond the written end has been forgotten, as if never appended.
    pub fn write(&mut self, now_ms: i64, staging: &mut Vec<u8>) -> Result<Option<Prepare>, Error> {
        let mut opened = self.opened.take();
        let is_prepared = opened.is_some();
        if !self.pending.is_empty() {
            self.marks.remember(self.written());
        }
        while self.has_unwritten() {
            let is_first_name_durable = self.synced_name.is_some() || self.segments.len() > 1;
            let (count, active) = (self.fitting(now_ms), self.active());
            let (files, step) = match opened.take().map_or_else(|| active.files.file(Wait::No), Ok) {
                _ if self.torn => (active.files.clone(), Step::Trim(active.summary.size)),
                _ if self.padding.is_ending() => (active.files.clone(), Step::Unpad(active.summary.size)),
                _ if self.gaps == Gaps::Queued => (active.files.clone(), Step::MarkGaps),
                _ if count == 0 => {
                    let size = active.summary.size;
                    let is_padded = !self.last_block.is_empty() || self.padding.follows(size);
                    let padded = is_padded.then(|| (active.files.clone(), size));
                    (
                        SegmentFiles::new(&self.directory, active.summary.end),
                        Step::Roll { is_first_name_durable, padded },
                    )
                }
                Err(_) => (active.files.clone(), Step::Open(active.summary.size)),
                Ok(file) if self.directory.storage.is_direct() => {
                    (active.files.clone(), self.direct_step(file, count))
                }
                Ok(file) if !is_prepared && has_cold_end(&*file, &active.summary, now_ms) => {
                    (active.files.clone(), Step::Open(active.summary.size))
                }
                Ok(file) => {
                    self.write_batches(&*file, count, now_ms, staging)?;
                    opened = Some(file);
                    continue;
                }
            };
            return Ok(Some(Prepare { files, step }));
        }
        self.producers.shorten_lists(self.committed().offset, self.written().offset);
        Ok(None)
    }

    fn direct_step(&mut self, file: Arc<dyn DiskFile>, count: usize) -> Step {
        let size = self.active().summary.size;
        if self.last_block.len() != within_block(size) {
            return Step::ReadLastBlock(size, Vec::new());
        }
        // Until it has succeeded. Reserved, so that a stop cuts off the padding.
        (self.torn, self.active_mut().reserved) = (true, true);
        Step::Write(direct::Write::new(file, size, &self.last_block, &self.pending[..count]))
    }

    /// Whether [`write`](Self::write) has anything to do.
    #[inline]
    pub fn has_unwritten(&self) -> bool {
        !self.pending.is_empty() || self.roll_wanted || self.padding.is_ending()
    }

    /// Takes the outcome of a [`Prepare`]. After an error, all beyond the written end has been forgotten.
    pub fn resume(&mut self, outcome: Result<Prepared, Error>, now_ms: i64) -> Result<(), Error> {
        let Prepared(Prepare { files, step }, file) = outcome.inspect_err(|_| self.abandon())?;
        match step {
            Step::Open(_) => {}
            Step::Trim(_) => {
                self.torn = false;
                self.padding.note_gone();
            }
            Step::Unpad(_) => self.padding.note_gone(),
            Step::MarkGaps => self.gaps = Gaps::Marked,
            Step::Roll { .. } => {
                self.active_mut().index_newest();
                self.segments.push(Segment::new(files.clone(), Summary::empty(files.base, now_ms)));
                (self.roll_wanted, self.jitter) = (false, fastrand::f64());
                self.last_block.clear();
                self.padding.note_gone();
                self.changes += 1;
            }
            Step::ReadLastBlock(_, block) => self.last_block = block,
            Step::Write(write) => {
                (self.torn, self.last_block) = (false, write.last_block().to_vec());
                self.note_written(write.batches, now_ms);
                self.producers.shorten_lists(self.committed().offset, self.written().offset);
                return Ok(());
            }
        }
        self.opened = Some(file);
        Ok(())
    }

    /// Has the next [`write`](Self::write) start a new segment, if the active one holds anything.
    pub(crate) fn request_roll(&mut self) {
        self.roll_wanted = self.active().summary.size > 0;
    }

    /// Whether a roll that was asked for has yet to succeed or fail.
    pub fn is_rolling(&self) -> bool {
        self.roll_wanted
    }

    /// The active segment's file, if it is open, for write-behind and for reserving space. The
    /// checkpoint after its roll, or at a stop, frees what is still reserved.
    pub fn active_file(&mut self) -> Option<Arc<dyn DiskFile>> {
        let active = self.active_mut();
        active.reserved = true;
        active.files.file(Wait::No).ok()
    }

    /// How many of the queued batches go into the active segment next.
    #[inline]
    fn fitting(&self, now_ms: i64) -> usize {
        let (config, active) = (&*self.config, self.active());
        let summary = &active.summary;
        let index_full = active.recent.largest_after(&summary.stored) + 12 > config.segment_index_bytes;
        if summary.size > 0 && (self.roll_wanted || index_full || active.is_cut) {
            return 0;
        }
        let span_ms = self.span_ms();
        let (mut size, mut first_timestamp) = (summary.size, summary.first_timestamp);
        let fits = |batch: &&Accepted| {
            let header = &batch.header;
            let age_ms = summary.age_ms(first_timestamp, header.max_timestamp, now_ms);
            let is_first = size == 0;
            size += header.size() as u64;
            first_timestamp = first_timestamp.or((header.max_timestamp >= 0).then_some(header.max_timestamp));
            is_first
                || size <= config.segment_bytes
                    && age_ms <= span_ms
                    && header.last_offset() - summary.base <= i32::MAX.into()
        };
        self.pending.iter().take(BATCHES_PER_WRITE).take_while(fits).count()
    }

    /// The age at which the active segment rolls.
    #[inline]
    pub(crate) fn span_ms(&self) -> i64 {
        let config = &*self.config;
        // Compaction leaves the active segment alone, so its longest lag needs a roll.
        let span_ms = if config.compact {
            config.segment_ms.min(config.max_compaction_lag_ms)
        } else {
            config.segment_ms
        };
        span_ms - (config.segment_jitter_ms.min(span_ms) as f64 * self.jitter) as i64
    }

    fn write_batches(
        &mut self,
        file: &dyn DiskFile,
        count: usize,
        now_ms: i64,
        staging: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (padding, size) = (self.padding_behind(count, now_ms), self.active().summary.size);
        if let Err(error) = write_gathered(file, (&self.pending[..count], padding), size, staging) {
            self.padding.add_no_more();
            self.abandon();
            self.torn = true;
            return Err(error).with("write", || self.active().files.path(LOG));
        }
        self.note_written(count, now_ms);
        Ok(())
    }

    /// The first `count` of the queued batches are now in the active segment.
    #[inline]
    fn note_written(&mut self, count: usize, now_ms: i64) {
        let active = self.segments.last_mut().expect("a log always has a segment");
        let before = active.summary.size;
        active.begin_write();
        for batch in self.pending.drain(..count) {
            self.transactions.track(active, &batch.header, &batch.body);
            active.track(&batch.header, self.config.index_interval_bytes);
        }
        active.summary.written_ms = now_ms;
        self.bytes_written += active.summary.size - before;
        self.changes += 1;
    }

    fn abandon(&mut self) {
        let end = self.written().offset;
        self.pending.clear();
        self.roll_wanted = false;
        self.padding.give_up_ending();
        if self.gaps == Gaps::Queued {
            self.gaps = Gaps::None;
        }
        self.producers.cut_back(end);
        self.epochs.cut_back(end);
    }
}

/// Whether an append would wait for the disk: the kernel reads a page before it fills the rest of it.
#[inline]
fn has_cold_end(file: &dyn DiskFile, summary: &Summary, now_ms: i64) -> bool {
    Duration::from_millis(now_ms.abs_diff(summary.written_ms)) >= STAYS_CACHED
        && summary.size > 0
        && !file.is_cached(summary.size - 1, 1)
}

fn write_gathered(
    file: &dyn DiskFile,
    (batches, padding): (&[Accepted], &[u8]),
    position: u64,
    staging: &mut Vec<u8>,
) -> std::io::Result<()> {
    staging.clear();
    let mut large = SmallVec::<[(usize, &[u8]); 16]>::new();
    for batch in batches {
        staging.extend_from_slice(&batch.header.encode());
        if batch.body.len() < COPY_BELOW {
            staging.extend_from_slice(&batch.body);
        } else {
            large.push((staging.len(), &batch.body));
        }
    }
    let (mut parts, mut taken) = (SmallVec::<[IoSlice; 32]>::new(), 0);
    for (before, body) in large {
        parts.extend([IoSlice::new(&staging[taken..before]), IoSlice::new(body)]);
        taken = before;
    }
    parts.extend([IoSlice::new(&staging[taken..]), IoSlice::new(padding)]);
    file.write_at(&mut parts, position)
}
