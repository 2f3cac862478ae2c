//! The store's keys and their JSON values.
//!
//! The version is the keys' first part. Within a version, values only gain optional fields, and readers
//! skip the keys and fields that they do not know. A store with the key `cluster` of a later version is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardlog_wire::{BrokerId, TopicId};

use crate::{Endpoint, Generation, PartitionId, Settings, Topic};

pub(crate) const FORMAT_VERSION: u32 = 1;

/// The version of the store that this key founds, if that is a later one.
pub(crate) fn newer_format(key: &str) -> Option<u32> {
    key.strip_prefix('v')?.strip_suffix("/cluster")?.parse().ok().filter(|&version| version > FORMAT_VERSION)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Key {
    /// The cluster id.
    Cluster,
    /// The controller's broker id, under its lease.
    Controller,
    /// A [`Registration`], under the broker's lease.
    Broker(BrokerId),
    /// A `Member`.
    Member(BrokerId),
    /// Rewritten to void the controller's transactions that are in flight. Its value means nothing.
    Fence,
    /// Dynamic settings of one broker, or the defaults of all.
    BrokerSettings(Option<BrokerId>),
    /// A [`TopicRecord`].
    Topic(TopicId),
    /// A `Partition`. It counts only once its topic's record covers its index.
    Partition(PartitionId),
    /// A [`DeletionRecord`].
    Deletion(TopicId),
    /// The first producer id that was never handed out.
    ProducerIds,
    /// The levels of features, as settings.
    Features,
    /// A [`GroupRecord`].
    GroupSettings(Digest),
    Acl(Digest),
    User(Digest),
    Quota(Digest),
}

/// Stands in a key for a name that may be any text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(pub u128);

impl Digest {
    pub fn of(name: &str) -> Self {
        Self(siphasher::sip128::SipHasher24::new().hash(name.as_bytes()).as_u128())
    }

    pub fn of_parts(parts: &impl Serialize) -> Self {
        Self::of(&serde_json::to_string(parts).expect("they hold no maps"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GroupRecord {
    pub group: String,
    pub settings: Settings,
}

impl Key {
    pub fn parse(text: &str) -> Option<Key> {
        let broker = |id: &str| id.parse().ok().map(BrokerId);
        let digest = |hash| u128::from_str_radix(hash, 16).ok().map(Digest);
        Some(match text.split('/').collect::<Vec<_>>()[..] {
            ["v1", "cluster"] => Key::Cluster,
            ["v1", "controller"] => Key::Controller,
            ["v1", "brokers", id] => Key::Broker(broker(id)?),
            ["v1", "members", id] => Key::Member(broker(id)?),
            ["v1", "fence"] => Key::Fence,
            ["v1", "broker-settings", "default"] => Key::BrokerSettings(None),
            ["v1", "broker-settings", id] => Key::BrokerSettings(Some(broker(id)?)),
            ["v1", "topics", id] => Key::Topic(id.parse().ok()?),
            ["v1", "partitions", topic, index] => {
                Key::Partition(PartitionId { topic: topic.parse().ok()?, index: index.parse().ok()? })
            }
            ["v1", "deletions", id] => Key::Deletion(id.parse().ok()?),
            ["v1", "producer-ids"] => Key::ProducerIds,
            ["v1", "features"] => Key::Features,
            ["v1", "group-settings", hash] => Key::GroupSettings(digest(hash)?),
            ["v1", "acls", hash] => Key::Acl(digest(hash)?),
            ["v1", "users", hash] => Key::User(digest(hash)?),
            ["v1", "quotas", hash] => Key::Quota(digest(hash)?),
            _ => return None,
        })
    }

    /// What the keys of a topic's partitions start with.
    pub fn partitions_of(topic: TopicId) -> String {
        format!("v1/partitions/{topic}/")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Key::Cluster => write!(f, "v1/cluster"),
            Key::Controller => write!(f, "v1/controller"),
            Key::Broker(id) => write!(f, "v1/brokers/{id}"),
            Key::Member(id) => write!(f, "v1/members/{id}"),
            Key::Fence => write!(f, "v1/fence"),
            Key::BrokerSettings(None) => write!(f, "v1/broker-settings/default"),
            Key::BrokerSettings(Some(id)) => write!(f, "v1/broker-settings/{id}"),
            Key::Topic(id) => write!(f, "v1/topics/{id}"),
            Key::Partition(id) => write!(f, "{}{}", Key::partitions_of(id.topic), id.index),
            Key::Deletion(id) => write!(f, "v1/deletions/{id}"),
            Key::ProducerIds => write!(f, "v1/producer-ids"),
            Key::Features => write!(f, "v1/features"),
            Key::GroupSettings(Digest(hash)) => write!(f, "v1/group-settings/{hash:032x}"),
            Key::Acl(Digest(hash)) => write!(f, "v1/acls/{hash:032x}"),
            Key::User(Digest(hash)) => write!(f, "v1/users/{hash:032x}"),
            Key::Quota(Digest(hash)) => write!(f, "v1/quotas/{hash:032x}"),
        }
    }
}

/// What a broker tells the cluster about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Registration {
    /// Random, and the same each time that one process registers.
    pub incarnation: u64,
    pub generation: Generation,
    pub stopping: bool,
    pub shards: usize,
    pub rack: Option<String>,
    /// By listener name.
    pub endpoints: BTreeMap<String, Endpoint>,
}

/// Written after the partitions that it counts, so that a change too large for one transaction still
/// appears all at once.
#[derive(Serialize, Deserialize)]
pub(crate) struct TopicRecord {
    pub name: Arc<str>,
    pub partitions: usize,
    pub settings: Settings,
}

impl TopicRecord {
    pub fn of(topic: &Topic) -> TopicRecord {
        TopicRecord {
            name: topic.name.clone(),
            partitions: topic.partitions.len(),
            settings: topic.settings.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeletionRecord {
    pub name: Arc<str>,
    pub partitions: i32,
    pub brokers: BTreeSet<BrokerId>,
}

/// The part of a stored registration that is about the process, which the controller's decisions never need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Presence {
    pub lease: i64,
    pub lease_ms: u64,
    /// Random for each process, which demands it of those who forward to it. Clients cannot read it.
    pub token: String,
    /// See [`Options::lock`](crate::Options::lock).
    pub lock: Option<String>,
    /// It was evicted while alive, so that refused connections prove nothing about it.
    pub only_expires: bool,
}
