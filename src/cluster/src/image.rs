//! The cluster's metadata at one revision of the store.
//!
//! An [`Image`] is shared as an `Arc` and never changes once published. The next one shares all that did
//! not change with it, so `Arc::ptr_eq` on two [`Topic`]s tells whether there is anything to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};
use shardlog_wire::{BrokerId, LeaderEpoch, TopicId};

use crate::access::{Acls, Quotas, User};
use crate::config::{Settings, settings_bytes};
use crate::record::{Digest, GroupRecord};

/// The topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether Kafka reserves the topic for a coordinator, so that clients may not write to it.
pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__share_group_state")
}

/// Counts the store's transactions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision(pub i64);

/// Names a partition for ever: a topic created again under the same name has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// Grows with every change of a partition's leader, replicas or ISR (KIP-497).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PartitionEpoch(pub i32);

/// Names one unbroken life of a broker's logs. A broker picks a new one at random whenever it may have lost
/// records: after an unclean stop, or on finding a log missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation(pub u64);

impl Generation {
    const LIFE_BITS: u32 = 40;

    /// Both numbers are random. `disk` stays the same for as long as the data directory lasts.
    pub fn new(disk: u64, life: u64) -> Generation {
        Generation(disk << Self::LIFE_BITS | life & ((1 << Self::LIFE_BITS) - 1))
    }

    pub(crate) fn shares_disk_with(self, other: Generation) -> bool {
        self.0 >> Self::LIFE_BITS == other.0 >> Self::LIFE_BITS
    }
}

/// A replica that holds every committed record, for as long as its broker keeps this generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub broker: BrokerId,
    pub generation: Generation,
}

/// A change of replicas that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    pub from: Vec<BrokerId>,
    pub to: Vec<BrokerId>,
}

/// Also the stored form, so a new field must be optional.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// One of the ISR.
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The preferred leader first. During a reassignment, both the old and the new.
    pub replicas: Arc<[BrokerId]>,
    pub isr: Arc<[Holder]>,
    /// Those that left the ISR while it was too small (KIP-966). While there are any, a leader commits nothing.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub eligible: Arc<[Holder]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reassignment: Option<Arc<Reassignment>>,
    /// The brokers that a reassignment took it from, which alone permits them to delete their logs of it.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub former: Arc<[BrokerId]>,
}

impl Partition {
    pub fn isr_brokers(&self) -> impl ExactSizeIterator<Item = &BrokerId> {
        self.isr.iter().map(|holder| &holder.broker)
    }

    /// The ISR, then the eligible replicas.
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.isr.iter().chain(&*self.eligible)
    }

    /// The replicas that it will have once any reassignment is complete.
    pub fn target(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.replicas, |change| &change.to)
    }

    /// The replicas that it had before any reassignment under way.
    pub fn origin(&self) -> &[BrokerId] {
        self.reassignment.as_ref().map_or(&self.replicas, |change| &change.from)
    }

    pub fn adding(&self) -> impl Iterator<Item = &BrokerId> {
        self.replicas.iter().filter(|replica| !self.origin().contains(replica))
    }

    pub fn removing(&self) -> impl Iterator<Item = &BrokerId> {
        self.replicas.iter().filter(|replica| !self.target().contains(replica))
    }

    /// As in Kafka, no more are demanded than there are replicas. Those being added do not count.
    pub fn min_isr(&self, configured: usize) -> usize {
        configured.min(self.origin().len())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    /// Checked at creation: it is safe as a file name.
    pub name: Arc<str>,
    pub id: TopicId,
    /// What was set on the topic itself.
    pub settings: Settings,
    /// By index.
    pub partitions: Vec<Partition>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partitions_with_ids(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        (0..)
            .zip(&self.partitions)
            .map(|(index, partition)| (PartitionId { topic: self.id, index }, partition))
    }

    pub fn is_internal(&self) -> bool {
        is_internal_topic(&self.name)
    }
}

/// Where clients reach one listener of a broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// A broker that is registered, and so taken to be alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub id: BrokerId,
    /// The revision of its registration, so it grows with each start (KIP-903).
    pub epoch: Revision,
    pub generation: Generation,
    /// It is handing its partitions over, and must be given none.
    pub stopping: bool,
    pub shards: usize,
    pub rack: Option<String>,
    /// By listener name.
    pub endpoints: BTreeMap<String, Endpoint>,
}

/// A broker that has joined the cluster, alive or not, as it last registered. Also the stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub rack: Option<String>,
    /// By listener name.
    pub endpoints: BTreeMap<String, Endpoint>,
    /// Names the process.
    pub incarnation: u64,
    /// It was unregistered while it ran. It is given no replicas, and is forgotten once that process stops.
    pub leaving: bool,
}

/// The record that a topic was deleted, which alone permits removing its logs. It is kept until every
/// broker that held a replica has removed them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// Another topic may have this name by now: go by the id.
    pub name: Arc<str>,
    pub id: TopicId,
    pub partitions: i32,
    /// The brokers that may still hold logs.
    pub brokers: BTreeSet<BrokerId>,
}

/// How far the numbers have come that must never be used twice, even if the store is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    /// The highest of any partition.
    pub leader_epoch: LeaderEpoch,
    /// The first that was never handed out.
    pub producer_ids: i64,
}

impl Issued {
    pub fn max(self, other: Issued) -> Issued {
        Issued {
            leader_epoch: self.leader_epoch.max(other.leader_epoch),
            producer_ids: self.producer_ids.max(other.producer_ids),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Image {
    pub revision: Revision,
    pub cluster_id: Arc<str>,
    pub controller: Option<BrokerId>,
    pub brokers: Arc<BTreeMap<BrokerId, Broker>>,
    pub members: Arc<BTreeMap<BrokerId, Member>>,
    pub deletions: Arc<BTreeMap<TopicId, Deletion>>,
    /// Dynamic settings of single brokers and, under `None`, the dynamic defaults of all.
    pub broker_settings: Arc<BTreeMap<Option<BrokerId>, Settings>>,
    pub acls: Acls,
    pub quotas: Quotas,
    pub issued: Issued,
    pub(crate) users: RedBlackTreeMapSync<Digest, User>,
    /// The levels that were set.
    pub(crate) features: Arc<Settings>,
    pub(crate) groups: RedBlackTreeMapSync<Digest, GroupRecord>,
    by_name: RedBlackTreeMapSync<Arc<str>, Arc<Topic>>,
    by_id: RedBlackTreeMapSync<TopicId, Arc<Topic>>,
    partition_count: usize,
    topic_settings_bytes: usize,
}

impl Image {
    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Sorted by name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Partition> {
        self.topic_by_id(id.topic)?.partition(id.index)
    }

    /// Whether the broker was unregistered but still runs.
    pub fn is_leaving(&self, broker: BrokerId) -> bool {
        self.members.get(&broker).is_some_and(|member| member.leaving)
    }

    /// Whether the holder's broker has registered with another generation, and so may have lost records.
    pub fn is_stale(&self, holder: &Holder) -> bool {
        self.brokers.get(&holder.broker).is_some_and(|broker| broker.generation != holder.generation)
    }

    /// The entry with which a broker would join an ISR, if it is registered and not stopping.
    pub(crate) fn active(&self, broker: BrokerId) -> Option<Holder> {
        let registered = self.brokers.get(&broker).filter(|registered| !registered.stopping)?;
        Some(Holder { broker, generation: registered.generation })
    }

    pub(crate) fn is_electable(&self, holder: &Holder) -> bool {
        self.active(holder.broker) == Some(*holder)
    }

    /// Whether the controller still has anything to take from a stopping broker.
    pub fn can_hand_over(&self, broker: BrokerId) -> bool {
        self.topics().flat_map(|topic| &topic.partitions).any(|partition| match partition.leader {
            Some(leader) if leader == broker => {
                partition.holders().any(|holder| holder.broker != broker && self.is_electable(holder))
            }
            _ => partition.isr_brokers().any(|&member| member == broker),
        })
    }

    /// Over all topics.
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Over all topics.
    pub(crate) fn topic_settings_bytes(&self) -> usize {
        self.topic_settings_bytes
    }

    /// The dynamic settings of one broker or, for `None`, the dynamic defaults.
    pub fn dynamic_settings(&self, broker: Option<BrokerId>) -> &Settings {
        static NONE: Settings = Settings::new();
        self.broker_settings.get(&broker).unwrap_or(&NONE)
    }

    /// What was set for one group.
    pub fn group_settings(&self, group: &str) -> Option<&Settings> {
        let found = (!self.groups.is_empty()).then(|| self.groups.get(&Digest::of(group)))?;
        found.map(|record| &record.settings)
    }

    /// The groups that have settings.
    pub fn configured_groups(&self) -> impl Iterator<Item = &str> {
        self.groups.values().map(|record| record.group.as_str())
    }

    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(&Digest::of(name)).filter(|user| user.name == name)
    }

    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values()
    }

    /// A broker's settings, strongest first: its dynamic ones, the dynamic defaults, and `from_file`.
    pub fn setting_layers<'a>(&'a self, broker: BrokerId, from_file: &'a Settings) -> [&'a Settings; 3] {
        [self.dynamic_settings(Some(broker)), self.dynamic_settings(None), from_file]
    }

    /// Adds a topic, or replaces the one with its id.
    pub fn insert_topic(&mut self, topic: Topic) {
        self.remove_topic(topic.id);
        self.partition_count += topic.partitions.len();
        self.topic_settings_bytes += settings_bytes(&topic.settings);
        let topic = Arc::new(topic);
        self.by_name.insert_mut(topic.name.clone(), topic.clone());
        self.by_id.insert_mut(topic.id, topic);
    }

    pub fn remove_topic(&mut self, id: TopicId) -> Option<Arc<Topic>> {
        let topic = self.by_id.get(&id)?.clone();
        self.by_id.remove_mut(&id);
        if self.topic(&topic.name).is_some_and(|named| named.id == id) {
            self.by_name.remove_mut(&topic.name);
        }
        self.partition_count -= topic.partitions.len();
        self.topic_settings_bytes -= settings_bytes(&topic.settings);
        Some(topic)
    }
}
