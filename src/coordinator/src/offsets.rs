//! One group's offsets: those that are committed, and those that wait for their transactions. Only committed records change them.

use std::collections::BTreeMap;

use shardlog_wire::{LeaderEpoch, Offset, ProducerId, TopicId};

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

/// The open transactions' offsets in one partition, in the order of the log. Of two records the later wins, as it
/// does in compaction, so an offset that has been overtaken is `None`.
type Pending = Vec<(ProducerId, Option<CommittedOffset>)>;

fn pending_bytes(topic: &str, pending: &Pending) -> usize {
    let each =
        |(_, offset): &(_, Option<CommittedOffset>)| offset.as_ref().map_or(OFFSET_BYTES, |it| it.bytes());
    pending.iter().map(|it| topic.len() + OFFSET_BYTES + each(it)).sum()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Offsets {
    topics: BTreeMap<Name, Partitions>,
    pending: BTreeMap<(Name, i32), Pending>,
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

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.is_empty()
    }

    pub(crate) fn is_pending(&self, topic: &str, partition: i32) -> bool {
        !self.pending.is_empty() && self.pending.contains_key(&(topic.into(), partition))
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &(Name, i32)> {
        self.pending.keys()
    }

    fn edit_pending<R>(&mut self, key: &(Name, i32), edit: impl FnOnce(&mut Pending) -> R) -> R {
        let mut pending = self.pending.remove(key).unwrap_or_default();
        self.bytes -= pending_bytes(&key.0, &pending);
        let result = edit(&mut pending);
        self.bytes += pending_bytes(&key.0, &pending);
        self.pending.extend((!pending.is_empty()).then(|| (key.clone(), pending)));
        result
    }

    pub(crate) fn insert_pending(
        &mut self,
        producer: ProducerId,
        key: &(Name, i32),
        offset: CommittedOffset,
    ) {
        self.edit_pending(key, |pending| {
            pending.retain(|(id, _)| *id != producer);
            pending.push((producer, Some(offset)));
        });
    }

    pub(crate) fn end_pending(&mut self, producer: ProducerId, key: &(Name, i32), commits: bool) {
        let committed = self.edit_pending(key, |pending| {
            let place = pending.iter().position(|(id, _)| *id == producer)?;
            let offset = pending.remove(place).1.filter(|_| commits)?;
            pending[..place].iter_mut().for_each(|(_, earlier)| *earlier = None);
            Some(offset)
        });
        if let Some(offset) = committed {
            self.set(key.0.clone(), key.1, offset);
        }
    }

    pub(crate) fn insert(&mut self, topic: Name, partition: i32, offset: CommittedOffset) {
        if !self.pending.is_empty() {
            let overtake =
                |pending: &mut Pending| pending.iter_mut().for_each(|(_, earlier)| *earlier = None);
            self.edit_pending(&(topic.clone(), partition), overtake);
        }
        self.set(topic, partition, offset);
    }

    fn set(&mut self, topic: Name, partition: i32, offset: CommittedOffset) {
        self.bytes += offset.bytes();
        let partitions = self.topics.entry(topic).or_insert_with_key(|topic| {
            self.bytes += TOPIC_BYTES + topic.len();
            Partitions::new()
        });
        self.bytes -= partitions.insert(partition, offset).map_or(0, |old| old.bytes());
    }

    pub(crate) fn remove(&mut self, topic: &str, partition: i32) {
        if !self.pending.is_empty() {
            self.edit_pending(&(topic.into(), partition), Vec::clear);
        }
        let Some(partitions) = self.topics.get_mut(topic) else { return };
        self.bytes -= partitions.remove(&partition).map_or(0, |old| old.bytes());
        if partitions.is_empty() {
            self.topics.remove(topic);
            self.bytes -= TOPIC_BYTES + topic.len();
        }
    }
}
