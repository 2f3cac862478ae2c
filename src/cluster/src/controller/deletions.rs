//! Deleting topics. A deletion stays on record until every broker that held a replica has removed its logs.

use std::collections::{BTreeSet, HashSet};

use shardlog_wire::ErrorCode::UnknownTopicId;
use shardlog_wire::{BrokerId, TopicId};

use super::plan::Write;
use super::{Controller, Refusal};
use crate::Deletion;
use crate::record::{DeletionRecord, Key};

impl Controller<'_> {
    pub fn delete_topics(&mut self, ids: &[TopicId]) -> Vec<Result<(), Refusal>> {
        let mut deleted = HashSet::new();
        let delete = |&id: &TopicId| {
            let topic = self.view.image.topic_by_id(id).filter(|_| deleted.insert(id));
            let topic = topic
                .ok_or_else(|| Refusal::new(UnknownTopicId, "This server does not host this topic ID."))?;
            let record = DeletionRecord {
                name: topic.name.clone(),
                partitions: topic.partitions.len() as i32,
                brokers: topic
                    .partitions
                    .iter()
                    .flat_map(|partition| partition.replicas.iter().chain(&*partition.former).copied())
                    .collect(),
            };
            self.plan.together([
                Write::delete(Key::Topic(id)),
                Write::delete_partitions(id),
                Write::put(Key::Deletion(id), &record),
            ]);
            Ok(())
        };
        ids.iter().map(delete).collect()
    }

    /// Notes that `broker` holds nothing of these deleted topics any more.
    pub fn confirm_deletions(&mut self, broker: BrokerId, ids: impl IntoIterator<Item = TopicId>) {
        for deletion in ids.into_iter().filter_map(|id| self.view.image.deletions.get(&id)) {
            self.narrow_deletion(deletion, |awaited| awaited != broker);
        }
    }

    /// Has a deletion wait only for the brokers that `keep` is true of.
    pub(super) fn narrow_deletion(&mut self, deletion: &Deletion, keep: impl Fn(BrokerId) -> bool) {
        let key = Key::Deletion(deletion.id);
        if deletion.brokers.iter().all(|&broker| keep(broker)) || self.plan.writes(key) {
            return;
        }
        let brokers: BTreeSet<_> = deletion.brokers.iter().copied().filter(|&broker| keep(broker)).collect();
        if brokers.is_empty() {
            self.plan.delete(key);
        } else {
            let (name, partitions) = (deletion.name.clone(), deletion.partitions);
            self.plan.put(key, &DeletionRecord { name, partitions, brokers });
        }
    }
}
