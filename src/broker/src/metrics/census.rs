//! A shard's part of a scrape. It takes turns with the shard's work, and leaves the formatting to the control thread.

use std::rc::Rc;

use foldhash::HashMap;
use shardlog_cluster::PartitionId;
use shardlog_coordinator::{GroupState, Name};
use shardlog_wire::{BrokerId, Offset, TopicId};

use crate::coordinators;
use crate::groups::Groups;
use crate::plane::DataPlane;
use crate::shard::{Replica, Shard, ShardStats};
use crate::traffic::{Flow, Requests};

/// One group's offsets in one topic.
pub(super) struct Commits {
    pub group: Name,
    pub topic: Name,
    pub offsets: Vec<(i32, Offset)>,
}

#[derive(Default)]
pub(super) struct Census {
    pub stats: ShardStats,
    pub requests: Requests,
    pub flows: HashMap<TopicId, Flow>,
    pub topic_bytes: HashMap<TopicId, u64>,
    /// In the order of `log.dirs`.
    pub directory_bytes: Vec<u64>,
    /// Over the partitions that are led here.
    pub follower_lags: HashMap<BrokerId, u64>,
    /// The most records that an open transaction holds back in one of them.
    pub unstable_records: u64,
    /// Of the replicas that lead, or are in sync.
    pub high_watermarks: Vec<(PartitionId, Offset)>,
    pub group_states: Vec<GroupState>,
    pub commits: Vec<Commits>,
}

impl Census {
    /// No partition moves meanwhile, so each is seen once.
    pub async fn of_every_shard(plane: &DataPlane) -> Vec<Census> {
        let _no_moves = plane.resources().stillness.read().await;
        plane.on_every_shard(Census::take).await
    }

    async fn take(shard: Rc<Shard>) -> Census {
        let mut census = Census {
            stats: shard.stats(),
            requests: shard.ledger.borrow().requests.clone(),
            flows: shard.ledger.borrow().topics.clone(),
            directory_bytes: vec![0; shard.resources.config.log_dirs.len()],
            ..Census::default()
        };
        census.high_watermarks = shard.survey(|replica| census.count_replica(&shard, replica)).await;
        coordinators::visit(&shard, |groups| census.count_groups(&shard, groups)).await;
        census
    }

    fn count_replica(&mut self, shard: &Shard, replica: &Replica) -> Option<(PartitionId, Offset)> {
        let (config, log, bytes) = (&shard.resources.config, &replica.log, replica.log.size());
        *self.topic_bytes.entry(replica.id.topic).or_default() += bytes;
        let data_dir = log.directory().data_dir();
        if let Some(index) = config.log_dirs.iter().position(|dir| dir == data_dir) {
            self.directory_bytes[index] += bytes;
        }
        if let Ok(leader) = replica.role.leader() {
            for (follower, end) in leader.follower_ends() {
                // One that has not fetched in this epoch holds what is committed if it is in sync.
                let least = if replica.isr_has(follower) { replica.high_watermark() } else { log.start() };
                let lag = log.written().offset - end.unwrap_or(least);
                *self.follower_lags.entry(follower).or_default() += lag.max(0) as u64;
            }
            let unstable = replica.high_watermark() - log.stable().offset;
            self.unstable_records = self.unstable_records.max(unstable.max(0) as u64);
        }
        replica.isr_has(config.node_id).then(|| (replica.id, replica.high_watermark()))
    }

    fn count_groups(&mut self, shard: &Shard, groups: &Groups) {
        let view = shard.view();
        for listing in groups.list() {
            self.group_states.push(listing.state);
            let first = self.commits.len();
            for (topic, index, committed) in groups.offsets(&listing.group, &**view) {
                match self.commits[first..].last_mut().filter(|last| last.topic == *topic) {
                    Some(last) => last.offsets.push((index, committed.offset)),
                    None => self.commits.push(Commits {
                        group: listing.group.clone(),
                        topic: topic.clone(),
                        offsets: vec![(index, committed.offset)],
                    }),
                }
            }
        }
    }
}
