//! All that a shard holds of one partition.

use std::collections::VecDeque;
use std::sync::Arc;

use super::lone::Leader;
use shardlog_cluster::PartitionId;
use shardlog_log::{Log, Mark};
use shardlog_shards::Budget;
use shardlog_wire::Offset;
use shardlog_wire::fetch::Bounds;
use shardlog_wire::produce::Stored;

use super::write::Writing;
use super::write_behind::Backlog;
use super::{Append, Ticket};
use crate::plane::Route;

/// One `Send` value, with nothing of the executor in it.
pub(crate) struct Replica {
    pub id: PartitionId,
    pub route: Arc<Route>,
    pub log: Log,
    pub leader: Leader,
    /// How far the log is as durable as the topic asks: the written end, or the synced one.
    pub(super) durable: Mark,
    /// The high watermark.
    pub committed: Mark,

    /// Batches waiting their turn behind the first, which is being checked on another thread.
    pub(super) held: VecDeque<Append>,
    /// Acknowledgements, each due when the high watermark reaches its offset.
    pub(super) unacknowledged: VecDeque<(Offset, Ticket, Stored)>,
    /// The shard's keys for the fetches that wait for this partition.
    pub(super) watchers: Vec<usize>,

    pub(super) writing: Writing,
    pub(super) syncing: bool,
    pub(super) sync_timer_set: bool,
    pub(super) backlog: Backlog,
    /// Held by whoever checkpoints, trims or closes the log.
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
    /// With no other replica, all that the log holds is committed.
    pub fn new(id: PartitionId, route: Arc<Route>, mut log: Log) -> Self {
        let (written, leader) = (log.written(), elect(&route, id, log.written().offset));
        log.begin_epoch(leader.epoch());
        Self {
            id,
            route,
            log,
            leader,
            durable: written,
            committed: written,
            held: VecDeque::new(),
            unacknowledged: VecDeque::new(),
            watchers: Vec::new(),
            writing: Writing::Idle,
            syncing: false,
            sync_timer_set: false,
            backlog: Backlog::new(written),
            maintenance: Budget::new(1),
            closing: false,
            no_compaction_until_ms: 0,
        }
    }

    pub fn set_route(&mut self, route: Arc<Route>) {
        self.leader = elect(&route, self.id, self.committed.offset);
        self.log.begin_epoch(self.leader.epoch());
        self.log.set_config(route.log_config.clone());
        self.route = route;
    }

    #[inline]
    pub fn bounds(&self) -> Bounds {
        let high_watermark = self.committed.offset;
        Bounds { log_start: self.log.start(), last_stable: high_watermark, high_watermark }
    }
}

fn elect(route: &Route, id: PartitionId, high_watermark: Offset) -> Leader {
    let partition = route.topic.partition(id.index).expect("a topic never loses partitions");
    Leader::new(partition, route.config.min_insync_replicas, high_watermark)
}
