//! The state of one log. The modules beside this one each add the methods of one job.

use std::sync::Arc;

use shardlog_wire::batch::Accepted;
use shardlog_wire::{LeaderEpoch, Offset};

use crate::compaction::Progress;
use crate::epochs::Epochs;
use crate::marks::Marks;
use crate::padding::Padding;
use crate::producers::Producers;
use crate::replicate::Gaps;
use crate::segment::{Segment, SegmentFiles};
use crate::transactions::Transactions;
use crate::{Directory, DiskFile, Mark, ProducerInfo};

/// The topic settings that a log obeys, under Kafka's names. Spans may be `i64::MAX`.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// At most `i32::MAX`, as index entries hold positions in 32 bits.
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    /// Both `None` unless the cleanup policy includes `delete`.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
}

impl Default for LogConfig {
    /// Kafka's segment sizes; keeps everything for ever.
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            retention_ms: None,
            retention_bytes: None,
            compact: false,
            delete_retention_ms: i64::MAX,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_dirty_ratio: 0.5,
        }
    }
}

/// A log has three ends. Batches below the **assigned** one have their offsets; those below the
/// **written** one are in the page cache or with the disk, and survive the process; those below the **synced** one
/// survive the machine. The high watermark, up to which they are **committed**, is the caller's to raise.
pub struct Log {
    pub(crate) directory: Arc<Directory>,
    pub(crate) config: Arc<LogConfig>,
    /// Oldest first, and never empty. Appends go to the last.
    pub(crate) segments: Vec<Segment>,
    pub(crate) start: Offset,
    pub(crate) marks: Marks,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    pub(crate) epochs: Epochs,
    pub(crate) compaction: Progress,

    /// The batches between the written end and the assigned one.
    pub(crate) pending: Vec<Accepted>,
    pub(crate) bytes_written: u64,
    /// Keeps a file that was opened for a write from being evicted before it.
    pub(crate) opened: Option<Arc<dyn DiskFile>>,
    /// With direct I/O, what the active segment has in its last block. Empty if that is not known.
    pub(crate) last_block: Vec<u8>,
    pub(crate) padding: Padding,
    /// A failed write may have left bytes beyond the written end.
    pub(crate) torn: bool,
    pub(crate) roll_wanted: bool,
    pub(crate) gaps: Gaps,
    /// This segment's share of `segment_jitter_ms`, from 0 to 1.
    pub(crate) jitter: f64,

    pub(crate) synced: Offset,
    /// The newest segment whose name is durable; `None` if the directory's own may not be.
    pub(crate) synced_name: Option<Offset>,
    /// Counts changes, so that a checkpoint can tell whether it has them all.
    pub(crate) changes: u64,
    pub(crate) saved_changes: u64,
    pub(crate) saved_bytes: u64,
    /// No checkpoint that may be on disk covers more than this.
    pub(crate) checkpointed: Mark,
    /// Segments that have left the log, and go with the next checkpoint.
    pub(crate) dropped: Vec<Arc<SegmentFiles>>,
}

impl Log {
    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    pub fn set_config(&mut self, config: Arc<LogConfig>) {
        self.config = config;
    }

    /// The first offset that may be read.
    #[inline]
    pub fn start(&self) -> Offset {
        self.start
    }

    #[inline]
    pub fn assigned(&self) -> Offset {
        self.pending.last().map_or(self.active().summary.end, |batch| batch.header.end_offset())
    }

    #[inline]
    pub fn written(&self) -> Mark {
        Mark { bytes: self.bytes_written, ..self.active().summary.end_mark() }
    }

    #[inline]
    pub fn synced(&self) -> Offset {
        self.synced
    }

    /// The size of all segments.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.summary.size).sum()
    }

    /// Records that what is appended from now on belongs to `epoch`. A leader calls this when
    /// elected, before any write.
    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.begin(epoch, self.assigned());
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The epoch of the last written batch. `None` if there is none from the start on.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        let end = self.written().offset;
        self.epochs.at(end + -1).filter(|_| end > self.start)
    }

    /// The latest epoch up to `epoch`, and where it ends. `None` if `epoch` is in the future.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.written().offset)
    }

    /// Forgets the producers that have been silent since `cutoff_ms`, and have no open transaction.
    pub fn expire_producers(&mut self, cutoff_ms: i64) {
        let is_needed = |id| self.transactions.first_offset_of(id).is_some();
        self.changes += u64::from(self.producers.expire(cutoff_ms, is_needed));
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerInfo> {
        self.producers.describe(|id| self.transactions.first_offset_of(id))
    }

    #[inline]
    pub(crate) fn active(&self) -> &Segment {
        self.segments.last().expect("a log always has a segment")
    }

    #[inline]
    pub(crate) fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log always has a segment")
    }
}
