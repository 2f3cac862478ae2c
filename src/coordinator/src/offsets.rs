//! One group's committed offsets. Only committed records change them.

use std::collections::BTreeMap;

use shardlog_wire::{LeaderEpoch, Offset, TopicId};

use crate::Name;
use crate::record::Record;

/// What a topic's entry costs beyond its name: mostly the first node of its map.
const TOPIC_BYTES: usize = 1024;
/// What an offset costs beyond its metadata, in nodes that are half full.
const OFFSET_BYTES: usize = 192;

#[derive(Clone, Debug, PartialEq)]
pub struct CommittedOffset {
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: Box<str>,
    pub(crate) committed_ms: i64,
    pub(crate) expires_ms: Option<i64>,
    /// Tells this topic from an earlier or later one of the same name.
    pub(crate) topic_id: TopicId,
}

impl CommittedOffset {
    fn bytes(&self) -> usize {
        OFFSET_BYTES + self.metadata.len()
    }
}

pub(crate) type Partitions = BTreeMap<i32, CommittedOffset>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Offsets {
    topics: BTreeMap<Name, Partitions>,
    bytes: usize,
}

impl Offsets {
    pub(crate) fn get(&self, topic: &str, partition: i32) -> Option<&CommittedOffset> {
        self.topics.get(topic)?.get(&partition)
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = (&Name, &Partitions)> {
        self.topics.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.topics.values().map(Partitions::len).sum()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// At most how much [`Self::bytes`] grows when these records are applied.
    pub(crate) fn growth(&self, records: &[Record]) -> usize {
        let (mut growth, mut last_topic) = (0, None);
        for record in records {
            let Record::Offset { topic, partition, value: Some(new), .. } = record else { continue };
            if last_topic.replace(topic) != Some(topic) && !self.topics.contains_key(topic) {
                growth += TOPIC_BYTES + topic.len();
            }
            growth +=
                new.bytes().saturating_sub(self.get(topic, *partition).map_or(0, CommittedOffset::bytes));
        }
        growth
    }

    pub(crate) fn insert(&mut self, topic: Name, partition: i32, offset: CommittedOffset) {
        self.bytes += offset.bytes();
        let partitions = self.topics.entry(topic).or_insert_with_key(|topic| {
            self.bytes += TOPIC_BYTES + topic.len();
            Partitions::new()
        });
        self.bytes -= partitions.insert(partition, offset).map_or(0, |old| old.bytes());
    }

    pub(crate) fn remove(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.topics.get_mut(topic) else { return };
        self.bytes -= partitions.remove(&partition).map_or(0, |old| old.bytes());
        if partitions.is_empty() {
            self.topics.remove(topic);
            self.bytes -= TOPIC_BYTES + topic.len();
        }
    }
}
