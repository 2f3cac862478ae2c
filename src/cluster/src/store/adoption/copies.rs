//! Comparing the copies of a partition, when nothing says any more which of them were in sync.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use crate::PartitionId;

/// A log on a broker's disk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundLog {
    pub name: Arc<str>,
    pub id: PartitionId,
    pub start: Offset,
    /// After a crash, less than it was.
    pub committed: Offset,
    pub end: Offset,
    /// Those that have records in it, each with its first offset.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
}

pub(super) type Replica<'a> = (BrokerId, &'a FoundLog);

impl FoundLog {
    fn epoch_before(&self, end: Offset) -> Option<LeaderEpoch> {
        self.epochs.iter().rfind(|&&(_, start)| start < end).map(|&(epoch, _)| epoch)
    }

    /// Whether it has, or has had and deleted, all of `other`'s records below `end`. Logs that have a record of the same
    /// epoch at the same offset are equal up to there.
    fn covers(&self, other: &FoundLog, end: Offset) -> bool {
        let epochs = self.epoch_before(end).zip(other.epoch_before(end));
        end <= self.end && epochs.is_none_or(|(own, theirs)| own == theirs)
    }

    fn is_ahead_of(&self, other: &FoundLog) -> bool {
        match self.epoch_before(self.end).zip(other.epoch_before(other.end)) {
            Some((own, theirs)) if own != theirs => own > theirs,
            _ => self.end > other.end,
        }
    }
}

/// Parts copies into those that may be replicas, and those that would have to be cut for it. Of the first, one has all
/// that the others have.
pub(super) fn sort_out<'a>(copies: &[Replica<'a>]) -> (Vec<Replica<'a>>, Vec<Replica<'a>>) {
    let logs = || copies.iter().map(|&(_, log)| log);
    let further = |best: &'a FoundLog, next: &'a FoundLog| if next.is_ahead_of(best) { next } else { best };
    // The latest epoch alone is not enough: a still later leader may have committed older records in its place.
    let has_all_committed = |log: &&FoundLog| logs().all(|other| log.covers(other, other.committed));
    let best = logs().filter(has_all_committed).reduce(further).or_else(|| logs().reduce(further));
    copies
        .iter()
        .partition(|(_, log)| best.is_some_and(|best| best.covers(log, log.end) && !log.is_ahead_of(best)))
}
