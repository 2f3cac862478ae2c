//! What `/api/shards` shows: the placement as it is now, and the figures of the last sample.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde::Serialize;

use super::DataPlane;
use super::gauges::{PartitionRates, Rates};

const HOTTEST: usize = 5;

#[derive(Debug, Serialize)]
pub(crate) struct Overview {
    id: usize,
    pub cpu: usize,
    #[serde(flatten)]
    pub rates: Rates,
    connections: usize,
    /// Batches of messages that it has not taken yet.
    pub mailbox: usize,
    reserved_for: Vec<String>,
    pub hottest: Vec<Hot>,
    pub partitions: Vec<Owned>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Hot {
    topic: Arc<str>,
    partition: i32,
    pinned: bool,
    #[serde(flatten)]
    pub rates: PartitionRates,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Owned {
    topic: Arc<str>,
    partition: i32,
    pub pinned: bool,
}

impl DataPlane {
    /// By shard. It asks no shard, so one that is stuck does not hold it up.
    pub(crate) fn overview(&self) -> Vec<Overview> {
        let (view, gauges, placements) = (self.view(), self.gauges(), self.placements());
        let describe = |id: shardlog_shards::ShardId| Overview {
            id: id.index(),
            cpu: self.cpus[id.index()],
            rates: gauges.shards[id.index()].clone(),
            connections: self.resources.connections_on[id.index()].load(Ordering::Relaxed),
            mailbox: self.shards.backlog(id),
            reserved_for: self.resources.pools.topics_reserving(id),
            hottest: Vec::new(),
            partitions: Vec::new(),
        };
        let mut shards: Vec<_> = self.shards.ids().map(describe).collect();
        for route in view.routes() {
            let all = route.topic.partitions_with_ids();
            for (id, _) in all.filter(|(_, it)| it.replicas.contains(&self.resources.config.node_id)) {
                let shard = &mut shards[route.owner(id.index).expect("it is of this route").index()];
                let (topic, partition, pinned) = (&route.topic.name, id.index, placements.is_pinned(id));
                shard.partitions.push(Owned { topic: topic.clone(), partition, pinned });
                let hot = |&rates| Hot { topic: topic.clone(), partition, pinned, rates };
                shard.hottest.extend(gauges.partitions.get(&id).map(hot));
            }
        }
        for shard in &mut shards {
            shard.partitions.sort_unstable();
            shard.hottest.sort_unstable_by(|a, b| b.rates.load.total_cmp(&a.rates.load));
            shard.hottest.truncate(HOTTEST);
        }
        shards
    }
}
