//! What the cluster says of its topics.

use std::fmt;
use std::sync::Arc;

use shardlog_wire::messages::metadata_response::MetadataResponseTopic;
use shardlog_wire::messages::{self, TopicName};

use crate::error::check;
use crate::{BrokerId, Error, ErrorCode, LeaderEpoch, Result, TopicId, text};

/// One partition of one topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// Nests per-partition entries under their topics, as requests do. Only adjacent ones are merged.
pub(crate) fn by_topic<'a, T>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics: Vec<(TopicName, Vec<T>)> = Vec::new();
    for (partition, entry) in entries {
        match topics.last_mut() {
            Some((name, entries)) if name.as_str() == &*partition.topic => entries.push(entry),
            _ => topics.push((text(&partition.topic).into(), vec![entry])),
        }
    }
    topics.into_iter()
}

pub(crate) fn broker_ids(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

/// A topic and where its partitions live.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    pub name: Arc<str>,
    /// `None` from brokers older than Kafka 2.8.
    pub id: Option<TopicId>,
    pub is_internal: bool,
    /// In order, from partition 0.
    pub partitions: Vec<PartitionInfo>,
}

/// The brokers that hold a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionInfo {
    pub partition: i32,
    pub leader: Option<BrokerId>,
    pub leader_epoch: Option<LeaderEpoch>,
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
}

impl TopicInfo {
    /// The names of all its partitions.
    pub fn topic_partitions(&self) -> impl Iterator<Item = TopicPartition> + '_ {
        self.partitions.iter().map(|info| TopicPartition::new(Arc::clone(&self.name), info.partition))
    }

    pub(crate) fn from_wire(name: &str, topic: &MetadataResponseTopic) -> Result<Self> {
        if topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
            return Err(Error::UnknownTopic(name.to_owned()));
        }
        check(topic.error_code, None, format_args!("topic {name:?}"))?;
        let partitions = topic.partitions.iter().map(|partition| PartitionInfo {
            partition: partition.partition_index,
            leader: BrokerId::from_wire(partition.leader_id.0),
            leader_epoch: LeaderEpoch::from_wire(partition.leader_epoch),
            replicas: broker_ids(&partition.replica_nodes),
            isr: broker_ids(&partition.isr_nodes),
        });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_key(|info| info.partition);
        if partitions.is_empty() {
            return Err(Error::refused(ErrorCode::LeaderNotAvailable, format_args!("topic {name:?}")));
        }
        Ok(Self {
            name: name.into(),
            id: TopicId::from_wire(topic.topic_id),
            is_internal: topic.is_internal,
            partitions,
        })
    }

    pub(crate) fn route(&self, partition: i32) -> Result<Route> {
        let info = usize::try_from(partition).ok().and_then(|index| self.partitions.get(index));
        let info = info.ok_or_else(|| {
            let (name, last) = (&self.name, self.partitions.len() - 1);
            Error::Invalid(format!("topic {name:?} has partitions 0 to {last}, not {partition}"))
        })?;
        Ok(Route { topic_id: self.id, leader: info.leader, epoch: info.leader_epoch })
    }
}

/// Where a partition's requests go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Route {
    pub topic_id: Option<TopicId>,
    pub leader: Option<BrokerId>,
    pub epoch: Option<LeaderEpoch>,
}

impl Route {
    /// Adopts `news`, unless it comes from a broker that has not heard of an election yet (KIP-320).
    pub fn update(&mut self, news: Route) {
        let same_topic = self.topic_id.is_some() && self.topic_id == news.topic_id;
        if !(same_topic && news.epoch.is_some() && news.epoch < self.epoch) {
            *self = news;
        }
    }

    /// Adopts the leader that an error names (KIP-951), if it is of a later epoch. Returns whether it did.
    pub fn follow(&mut self, leader: i32, epoch: i32) -> bool {
        let (leader, epoch) = (BrokerId::from_wire(leader), LeaderEpoch::from_wire(epoch));
        let is_news = leader.is_some() && epoch > self.epoch;
        if is_news {
            (self.leader, self.epoch) = (leader, epoch);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_epoch_is_believed_only_of_a_new_topic() {
        let route = |topic, leader, epoch| Route {
            topic_id: Some(topic),
            leader: Some(BrokerId(leader)),
            epoch: Some(LeaderEpoch(epoch)),
        };
        let (old, new) = (TopicId::random(), TopicId::random());
        let mut known = route(old, 1, 5);
        known.update(route(old, 2, 4));
        assert_eq!(known, route(old, 1, 5));
        known.update(route(new, 3, 0));
        assert_eq!(known, route(new, 3, 0));
    }
}
