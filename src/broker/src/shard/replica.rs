//! All that a shard holds of one partition.

use std::collections::VecDeque;
use std::sync::Arc;

use shardlog_cluster::partition::{Ends, History, Role};
use shardlog_cluster::{Partition, PartitionId};
use shardlog_coordinator::transactions::Admissions;
use shardlog_log::Log;
use shardlog_shards::{Budget, prefetch};
use shardlog_wire::fetch::Bounds;
use shardlog_wire::{BrokerId, LeaderEpoch, Offset};

use super::Append;
use super::Refusals;
use super::acks::Waiters;
use super::damage::Soundness;
use super::follow::Following;
use super::headroom::Headroom;
use super::usage::Usage;
use super::write::Writing;
use super::write_behind::Backlog;
use crate::plane::Route;

/// One `Send` value, with nothing of the executor in it.
pub(crate) struct Replica {
    pub id: PartitionId,
    /// For its metadata and settings. Only the view knows of moves.
    pub route: Arc<Route>,
    pub log: Log,
    pub role: Role,
    /// Set while the role is a follower's.
    pub(super) following: Option<Following>,
    /// How far the log is as durable as the topic asks: the written end, or the synced one.
    pub(super) durable: Offset,

    /// Batches waiting their turn behind the first, which is being checked on another thread.
    pub(super) held: VecDeque<Append>,
    /// Which transactions may write, and the batches that wait to hear.
    pub(super) admissions: Admissions<Append>,
    pub(super) refusals: Refusals<()>,
    pub(super) waiters: Waiters,
    /// The shard's keys for the fetches that wait for this partition.
    pub(super) watchers: Vec<usize>,

    pub(super) usage: Usage,
    pub(super) soundness: Soundness,

    pub(super) writing: Writing,
    pub(super) syncing: bool,
    pub(super) sync_timer_set: bool,
    /// Another thread is truncating the log. The role stays as it is until that is done.
    pub(super) cutting: bool,
    /// Its files are being copied for the last time. Appends are taken, and not written.
    pub(super) is_frozen: bool,
    pub(super) backlog: Backlog,
    pub(super) headroom: Headroom,
    /// Held by whoever checkpoints, trims, truncates, moves or closes the log.
    pub(super) maintenance: Budget,
    /// Takes no more appends.
    pub(super) closing: bool,
    /// A pass failed, and another would most likely fail the same way. Until then none is started.
    pub(super) no_compaction_until_ms: i64,
}

const _: () = {
    const fn can_change_shard<T: Send>() {}
    can_change_shard::<Replica>();
};

impl Replica {
    /// It takes up its role with the next view.
    pub fn new(id: PartitionId, route: Arc<Route>, log: Log) -> Self {
        let written = log.written();
        Self {
            id,
            role: Role::Idle(route.partition(id).leader_epoch),
            route,
            log,
            following: None,
            durable: written.offset,
            held: VecDeque::new(),
            admissions: Admissions::new(fastrand::u64(..)),
            refusals: Refusals::default(),
            waiters: Waiters::default(),
            watchers: Vec::new(),
            usage: Usage::default(),
            soundness: Soundness::default(),
            writing: Writing::Idle,
            syncing: false,
            sync_timer_set: false,
            cutting: false,
            is_frozen: false,
            backlog: Backlog::new(written),
            headroom: Headroom::new(written),
            maintenance: Budget::new(1),
            closing: false,
            no_compaction_until_ms: 0,
        }
    }

    #[inline]
    pub(super) fn prefetch_for_append(&self) {
        prefetch(self);
        self.log.prefetch_for_append();
    }

    pub fn partition(&self) -> &Partition {
        self.route.partition(self.id)
    }

    pub fn isr_has(&self, broker: BrokerId) -> bool {
        self.partition().isr_brokers().any(|&member| member == broker)
    }

    #[inline]
    pub fn high_watermark(&self) -> Offset {
        self.log.committed().offset
    }

    /// Whether it leads, and shows all that any earlier leader did.
    pub fn is_established(&self) -> bool {
        self.role.leader().is_ok_and(|leader| self.high_watermark() >= leader.epoch_start())
    }

    #[inline]
    pub fn bounds(&self) -> Bounds {
        Bounds {
            log_start: self.log.start(),
            last_stable: self.log.stable().offset,
            high_watermark: self.high_watermark(),
        }
    }

    #[inline]
    pub(super) fn ends(&self) -> Ends {
        Ends {
            assigned: self.log.assigned(),
            written: self.log.written().offset,
            durable: self.durable,
            committed: self.high_watermark(),
        }
    }
}

impl History for Replica {
    #[inline]
    fn start(&self) -> Offset {
        self.log.start()
    }

    #[inline]
    fn end(&self) -> Offset {
        self.log.written().offset
    }

    #[inline]
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.log.end_of_epoch(epoch)
    }
}
