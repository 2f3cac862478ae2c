//! The metadata as the shards use it: each topic with its settings resolved and its shards chosen.

use std::sync::Arc;

use foldhash::HashMap;
use shardlog_cluster::{Image, Partition, PartitionId, Standing, Topic, TopicConfig};
use shardlog_log::LogConfig;
use shardlog_shards::{Placement, ShardId};
use shardlog_wire::batch::Rules;
use shardlog_wire::{BrokerId, ErrorCode, Redirect, TopicId};

use super::placements::seed;
use crate::config::Config;

#[derive(Clone)]
pub(crate) struct Route {
    pub topic: Arc<Topic>,
    pub config: TopicConfig,
    pub log_config: Arc<LogConfig>,
    pub rules: Rules,
    placement: Placement,
}

impl Route {
    fn new(topic: Arc<Topic>, config: TopicConfig, placement: Placement) -> Self {
        let log_config = LogConfig {
            segment_bytes: config.segment_bytes,
            segment_ms: config.segment_ms,
            segment_jitter_ms: config.segment_jitter_ms,
            segment_index_bytes: config.segment_index_bytes,
            index_interval_bytes: config.index_interval_bytes,
            retention_ms: config.retention_ms.filter(|_| config.delete),
            retention_bytes: config.retention_bytes.filter(|_| config.delete),
            compact: config.compact,
            delete_retention_ms: config.delete_retention_ms,
            min_compaction_lag_ms: config.min_compaction_lag_ms,
            max_compaction_lag_ms: config.max_compaction_lag_ms,
            min_cleanable_dirty_ratio: config.min_cleanable_dirty_ratio,
        };
        let rules = Rules {
            max_batch_bytes: config.max_message_bytes,
            timestamp_type: config.timestamp_type,
            max_before_ms: config.timestamp_before_max_ms,
            max_after_ms: config.timestamp_after_max_ms,
            require_keys: config.compact,
            compression: config.compression,
            compression_level: config.compression_level,
            allow_zstd: true,
        };
        Self { topic, config, log_config: log_config.into(), rules, placement }
    }

    #[inline]
    pub fn owner(&self, index: i32) -> Option<ShardId> {
        self.placement.owner(usize::try_from(index).ok()?)
    }

    /// A partition's shard on a broker that has `shards`, unless it was moved there.
    pub fn owner_among(&self, shards: usize, id: PartitionId) -> ShardId {
        Placement::dealt_to(seed(self.topic.id), id.index as usize, shards)
    }

    /// `id` must be of this topic.
    #[inline]
    pub fn partition(&self, id: PartitionId) -> &Partition {
        self.topic.partition(id.index).expect("a topic never loses partitions")
    }

    /// A partition's id and shard, or the error for a client that names one that there is not.
    #[inline]
    pub fn locate(&self, index: i32) -> Result<(PartitionId, ShardId), ErrorCode> {
        let owner = self.owner(index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        Ok((PartitionId { topic: self.topic.id, index }, owner))
    }

    pub fn partitions_on(&self, shard: ShardId) -> impl Iterator<Item = PartitionId> {
        self.topic
            .partitions_with_ids()
            .map(|(id, _)| id)
            .filter(move |id| self.owner(id.index) == Some(shard))
    }
}

/// Never changes once the shards have it.
#[derive(Clone)]
pub(crate) struct View {
    /// Tells it from every earlier one.
    pub serial: u64,
    /// Changes when a topic comes, goes or grows, and when ACLs change.
    pub topics_version: u64,
    pub image: Arc<Image>,
    /// `None` until this broker has registered.
    pub me: Option<Standing>,
    /// With the dynamic settings laid over it.
    pub config: Arc<Config>,
    by_name: HashMap<Arc<str>, Arc<Route>>,
    by_id: HashMap<TopicId, Arc<Route>>,
}

impl View {
    pub fn empty(config: &Arc<Config>) -> Self {
        Self {
            serial: 0,
            topics_version: 0,
            image: Arc::default(),
            me: None,
            config: config.clone(),
            by_name: HashMap::default(),
            by_id: HashMap::default(),
        }
    }

    /// The view of `image`, and those of its routes that differ from this one's.
    pub fn next(
        &self,
        image: Arc<Image>,
        me: Option<Standing>,
        from_file: &Config,
        place: impl Fn(&Topic) -> Placement,
    ) -> (Self, Vec<Arc<Route>>) {
        let same_settings = image.broker_settings == self.image.broker_settings;
        let same_life = me.map(|me| me.generation) == self.me.map(|me| me.generation);
        let config = if same_settings { self.config.clone() } else { from_file.in_force(&image).into() };
        let (mut next, mut changed) =
            (Self { serial: self.serial + 1, image: image.clone(), me, ..Self::empty(&config) }, Vec::new());
        for topic in image.topics() {
            let old = self.route_by_id(topic.id).filter(|_| same_settings);
            let same = old.filter(|route| same_life && Arc::ptr_eq(&route.topic, topic));
            let route = same.cloned().unwrap_or_else(|| {
                let config = match old.filter(|route| route.topic.settings == topic.settings) {
                    Some(route) => route.config.clone(),
                    None => from_file.topic_config(&image, topic),
                };
                changed.push(Arc::new(Route::new(topic.clone(), config, place(topic))));
                changed[changed.len() - 1].clone()
            });
            next.by_name.insert(topic.name.clone(), route.clone());
            next.by_id.insert(topic.id, route);
        }
        let is_new = |route: &Arc<Route>| {
            self.route_by_id(route.topic.id)
                .is_none_or(|old| old.topic.partitions.len() != route.topic.partitions.len())
        };
        let differs = next.by_id.len() != self.by_id.len()
            || changed.iter().any(is_new)
            || image.acls.fingerprint() != self.image.acls.fingerprint();
        next.topics_version = self.topics_version + u64::from(differs);
        (next, changed)
    }

    /// The same, but for one partition's shard.
    pub fn with_owner(&self, id: PartitionId, owner: ShardId) -> Self {
        let mut next = Self { serial: self.serial + 1, ..self.clone() };
        if let Some(route) = next.by_id.get_mut(&id.topic) {
            Arc::make_mut(route).placement.set(id.index as usize, owner);
            next.by_name.insert(route.topic.name.clone(), route.clone());
        }
        next
    }

    pub fn owner(&self, id: PartitionId) -> Option<ShardId> {
        self.route_by_id(id.topic)?.owner(id.index)
    }

    pub fn leader_of(&self, id: PartitionId) -> Option<BrokerId> {
        self.route_by_id(id.topic)?.topic.partition(id.index)?.leader
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.by_id.values()
    }

    pub fn route(&self, name: &str) -> Option<&Arc<Route>> {
        self.by_name.get(significant(name))
    }

    pub fn route_by_id(&self, id: TopicId) -> Option<&Arc<Route>> {
        self.by_id.get(&id)
    }

    /// A partition's id and shard, or the error for a client that names one that there is not.
    pub fn locate(&self, topic: &str, index: i32) -> Result<(PartitionId, ShardId), ErrorCode> {
        self.route(topic).ok_or(ErrorCode::UnknownTopicOrPartition)?.locate(index)
    }

    /// Where a client on `listener` finds a partition's leader.
    pub fn redirect(&self, id: PartitionId, listener: &str) -> Option<Redirect> {
        let partition = self.route_by_id(id.topic)?.topic.partition(id.index)?;
        let leader = self.image.brokers.get(&partition.leader?)?;
        let endpoint = leader.endpoints.get(listener)?;
        Some(Redirect {
            leader: leader.id,
            epoch: partition.leader_epoch,
            host: endpoint.host.clone(),
            port: endpoint.port,
            rack: leader.rack.clone(),
        })
    }
}

/// No topic has a longer name.
pub(crate) const MAX_NAME_BYTES: usize = 249;

/// Enough of a name to tell it from every topic's. A request may name a topic once and have it
/// hashed for each of its partitions.
pub(crate) fn significant(name: &str) -> &str {
    &name[..name.ceil_char_boundary(MAX_NAME_BYTES + 1)]
}
