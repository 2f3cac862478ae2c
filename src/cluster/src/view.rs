//! Follows the store: turns its events into the next [`Image`], and remembers what a writer must know.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use shardlog_wire::{BrokerId, TopicId};

use crate::record::{DeletionRecord, Key, Registration, TopicRecord, newer_format};
use crate::store::{ADOPTION_KEY, Changes, Entry, Event, StoreError};
use crate::{Broker, Deletion, Image, Partition, PartitionId, Revision, Topic};

#[derive(Default)]
pub(crate) struct View {
    pub image: Image,
    /// When the controller's key was created, which tells one term of office from the next.
    pub controller_term: Revision,
    /// Partitions that their topic's record does not cover: a change under way, or one cut short.
    pub staged: BTreeMap<PartitionId, Partition>,
    /// Of the registered brokers.
    pub incarnations: BTreeMap<BrokerId, u64>,
    /// Whether an adoption was open when the store was read, or has been since.
    pub has_met_adoption: bool,
    modified: BTreeMap<Key, Revision>,
}

pub(crate) fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T, StoreError> {
    serde_json::from_slice(&entry.value)
        .map_err(|cause| StoreError::Unreadable { key: entry.key.clone(), cause: cause.to_string() })
}

impl View {
    /// 0 if the key does not exist.
    pub fn modified(&self, key: Key) -> Revision {
        self.modified.get(&key).copied().unwrap_or_default()
    }

    /// After an error the view must be thrown away.
    pub fn apply(&mut self, changes: Changes) -> Result<(), StoreError> {
        // Topics are rebuilt at the end, so that each is copied once however many partitions changed.
        let mut touched = BTreeMap::new();
        for event in &changes.events {
            let (Event::Put(Entry { key, .. }) | Event::Delete(key)) = event;
            match (Key::parse(key), event) {
                (Some(key), Event::Put(entry)) => self.put(key, entry, &mut touched)?,
                (Some(key), Event::Delete(_)) => self.delete(key, &mut touched),
                (None, Event::Put(_)) => match newer_format(key) {
                    Some(version) => return Err(StoreError::NewerFormat(version)),
                    None => self.has_met_adoption |= key == ADOPTION_KEY,
                },
                (None, Event::Delete(_)) => {}
            }
        }
        touched.into_iter().try_for_each(|(id, record)| self.rebuild(id, record))?;
        self.image.revision = changes.revision;
        Ok(())
    }

    fn put(
        &mut self,
        key: Key,
        entry: &Entry,
        touched: &mut BTreeMap<TopicId, Option<TopicRecord>>,
    ) -> Result<(), StoreError> {
        self.modified.insert(key, entry.modified);
        let image = &mut self.image;
        match key {
            Key::Cluster => image.cluster_id = decode(entry)?,
            Key::Controller => (image.controller, self.controller_term) = (decode(entry)?, entry.created),
            Key::Broker(id) => {
                let Registration { incarnation, generation, stopping, shards, rack, endpoints } =
                    decode(entry)?;
                self.incarnations.insert(id, incarnation);
                Arc::make_mut(&mut image.brokers).insert(
                    id,
                    Broker { id, epoch: entry.created, generation, stopping, shards, rack, endpoints },
                );
            }
            Key::Member(id) => _ = Arc::make_mut(&mut image.members).insert(id, decode(entry)?),
            Key::Fence => {}
            Key::BrokerSettings(id) => {
                _ = Arc::make_mut(&mut image.broker_settings).insert(id, decode(entry)?)
            }
            Key::Topic(id) => _ = touched.insert(id, Some(decode(entry)?)),
            Key::Partition(id) => {
                let partition: Partition = decode(entry)?;
                image.issued.leader_epoch = image.issued.leader_epoch.max(partition.leader_epoch);
                self.staged.insert(id, partition);
                touched.entry(id.topic).or_default();
            }
            Key::Deletion(id) => {
                let DeletionRecord { name, partitions, brokers } = decode(entry)?;
                Arc::make_mut(&mut image.deletions).insert(id, Deletion { name, id, partitions, brokers });
            }
            Key::ProducerIds => image.issued.producer_ids = decode(entry)?,
            Key::Features => image.features = decode(entry)?,
            Key::GroupSettings(key) => image.groups.insert_mut(key, decode(entry)?),
            Key::Acl(key) => image.acls.insert(key, decode(entry)?),
            Key::User(key) => image.users.insert_mut(key, decode(entry)?),
            Key::Quota(key) => image.quotas.insert(key, decode(entry)?),
        }
        Ok(())
    }

    fn delete(&mut self, key: Key, touched: &mut BTreeMap<TopicId, Option<TopicRecord>>) {
        self.modified.remove(&key);
        let image = &mut self.image;
        match key {
            Key::Controller => (image.controller, self.controller_term) = Default::default(),
            Key::Broker(id) => {
                Arc::make_mut(&mut image.brokers).remove(&id);
                self.incarnations.remove(&id);
            }
            Key::Member(id) => _ = Arc::make_mut(&mut image.members).remove(&id),
            Key::BrokerSettings(id) => _ = Arc::make_mut(&mut image.broker_settings).remove(&id),
            Key::Topic(id) => {
                image.remove_topic(id);
                touched.remove(&id);
            }
            Key::Partition(id) => _ = self.staged.remove(&id),
            Key::Deletion(id) => _ = Arc::make_mut(&mut image.deletions).remove(&id),
            Key::Features => image.features = Arc::default(),
            Key::GroupSettings(key) => _ = image.groups.remove_mut(&key),
            Key::Acl(key) => image.acls.remove(key),
            Key::User(key) => _ = image.users.remove_mut(&key),
            Key::Quota(key) => image.quotas.remove(key),
            Key::Cluster | Key::Fence | Key::ProducerIds => {}
        }
    }

    /// Replaces a topic with one that has its new record, if any, and its staged partitions.
    fn rebuild(&mut self, id: TopicId, record: Option<TopicRecord>) -> Result<(), StoreError> {
        let old = self.image.topic_by_id(id);
        let Some(record) = record.or_else(|| old.map(|old| TopicRecord::of(old))) else { return Ok(()) };
        let partition = |index| {
            let key = PartitionId { topic: id, index };
            self.staged.remove(&key).or_else(|| old?.partition(index).cloned()).ok_or_else(|| {
                StoreError::Unreadable { key: Key::Partition(key).to_string(), cause: "it is missing".into() }
            })
        };
        let partitions = (0..).take(record.partitions).map(partition).collect::<Result<_, _>>()?;
        self.image.insert_topic(Topic { name: record.name, id, settings: record.settings, partitions });
        Ok(())
    }
}
