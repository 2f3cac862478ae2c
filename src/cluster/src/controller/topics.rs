//! Creating, growing and deleting topics. Checks come in Kafka's order, and refusals in its words.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use shardlog_wire::ErrorCode::{
    InvalidPartitions, InvalidReplicaAssignment, InvalidReplicationFactor, InvalidRequest,
    InvalidTopicException, PolicyViolation, TopicAlreadyExists, UnknownTopicId, UnknownTopicOrPartition,
};
use shardlog_wire::{BrokerId, LeaderEpoch, TopicId};

use super::plan::Write;
use super::settings::Room;
use super::{Controller, Refusal, repeated};
use crate::record::{DeletionRecord, Key, TopicRecord};
use crate::{Partition, PartitionEpoch, PartitionId, Settings};

/// As in Kafka.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
/// Bounds the memory that clients can make a broker use.
const MAX_PARTITIONS_PER_BROKER: usize = 100_000;
/// Leaves room in a file name of 255 bytes for a dash and a partition's index.
const MAX_NAME_BYTES: usize = 249;

type Replicas = Arc<[BrokerId]>;

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    pub id: TopicId,
    /// `None` is the broker's default.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    /// The replicas of each partition by its index, in place of the two numbers.
    pub assignments: Vec<(i32, Vec<BrokerId>)>,
    /// The protocol allows null values, which are refused.
    pub settings: BTreeMap<String, Option<String>>,
}

impl NewTopic {
    /// With a new id, and the broker's defaults.
    pub fn named(name: impl Into<String>) -> NewTopic {
        NewTopic {
            name: name.into(),
            id: TopicId::random(),
            partitions: None,
            replication_factor: None,
            assignments: Vec::new(),
            settings: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    pub id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub settings: Settings,
}

/// A request for more partitions.
#[derive(Clone, Debug)]
pub struct Growth {
    pub name: String,
    /// How many there are to be in all.
    pub count: i32,
    /// The replicas of each new partition.
    pub assignments: Option<Vec<Vec<BrokerId>>>,
}

/// A name that passes is one harmless component of a path.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let why = match name {
        "" => "the empty string is not allowed".to_owned(),
        "." | ".." => format!("'{name}' is not allowed"),
        _ if name.len() > MAX_NAME_BYTES => {
            format!("the length of '{name:.300}' is longer than the max allowed length {MAX_NAME_BYTES}")
        }
        _ if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) => return Ok(()),
        _ => format!(
            "'{name}' contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'"
        ),
    };
    Err(Refusal::new(InvalidTopicException, format!("Topic name is invalid: {why}")))
}

/// Kafka's metric names do not tell `.` from `_`, so no two topics may differ only in those.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

fn duplicate() -> Refusal {
    Refusal::new(InvalidRequest, "Duplicate topic name.")
}

fn bad_assignment(message: String) -> Refusal {
    Refusal::new(InvalidReplicaAssignment, message)
}

impl Controller<'_> {
    pub fn create_topics(&mut self, topics: &[NewTopic]) -> Vec<Result<Created, Refusal>> {
        let asked = |topic: &NewTopic| {
            let count = topic.partitions.unwrap_or(self.policy.default_partitions).max(1) as usize;
            if topic.assignments.is_empty() { count } else { topic.assignments.len() }
        };
        if topics.iter().map(asked).sum::<usize>() > MAX_PARTITIONS_PER_REQUEST {
            let refusal =
                Refusal::new(PolicyViolation, "Excessively large number of partitions per request.");
            return vec![Err(refusal); topics.len()];
        }
        let image = &self.view.image;
        let repeats = repeated(topics.iter().map(|topic| &topic.name));
        let mut similar = HashMap::new();
        if topics.iter().any(|topic| collision_key(&topic.name).is_some()) {
            similar
                .extend(image.topics().filter_map(|topic| Some((collision_key(&topic.name)?, &*topic.name))));
        }
        let (mut existing, mut room) = (image.partition_count(), Room::in_topics_of(image));
        let mut outcomes = Vec::new();
        for topic in topics {
            let outcome = if repeats.contains(&topic.name) {
                Err(duplicate())
            } else {
                self.check_new_name(&topic.name, &similar)
                    .and_then(|()| self.create(topic, existing, &mut room))
            };
            if let Ok(created) = &outcome {
                existing += created.partitions;
                similar.extend(collision_key(&topic.name).map(|key| (key, topic.name.as_str())));
            }
            outcomes.push(outcome);
        }
        outcomes
    }

    fn check_new_name(&self, name: &str, similar: &HashMap<String, &str>) -> Result<(), Refusal> {
        check_topic_name(name)?;
        if name == "__cluster_metadata" {
            return Err(Refusal::new(
                InvalidRequest,
                format!("Creation of internal topic {name} is prohibited."),
            ));
        }
        if self.view.image.topic(name).is_some() {
            return Err(Refusal::new(TopicAlreadyExists, format!("Topic '{name}' already exists.")));
        }
        match collision_key(name).and_then(|key| similar.get(&key)) {
            Some(other) => Err(Refusal::new(
                InvalidTopicException,
                format!("Topic '{name}' collides with existing topic: {other}"),
            )),
            None => Ok(()),
        }
    }

    fn create(&mut self, topic: &NewTopic, existing: usize, room: &mut Room) -> Result<Created, Refusal> {
        let settings = self.initial_settings(&topic.settings)?;
        let replicas = if topic.assignments.is_empty() {
            self.spread(topic, existing)
        } else {
            self.as_assigned(topic)
        }?;
        self.check_capacity(existing + replicas.len())?;
        room.replace(&Settings::new(), &settings)?;
        let (partitions, replication_factor) =
            (replicas.len(), replicas.first().map_or(0, |first| first.len()));
        let record =
            TopicRecord { name: topic.name.as_str().into(), partitions: 0, settings: settings.clone() };
        self.add_partitions(topic.id, record, replicas);
        Ok(Created { id: topic.id, partitions, replication_factor, settings })
    }

    fn spread(&self, topic: &NewTopic, existing: usize) -> Result<Vec<Replicas>, Refusal> {
        let factor = topic.replication_factor.unwrap_or(self.policy.default_replication_factor);
        let count = topic.partitions.unwrap_or(self.policy.default_partitions);
        if factor < 1 {
            let why = "Replication factor must be larger than 0, or -1 to use the default value.";
            return Err(Refusal::new(InvalidReplicationFactor, why));
        }
        if count < 1 {
            return Err(Refusal::new(
                InvalidPartitions,
                "Number of partitions was set to an invalid non-positive value.",
            ));
        }
        self.place(existing, count as usize, factor as usize)
    }

    /// Deals partitions round the brokers, going on from where the `existing` ones would have stopped.
    fn place(&self, existing: usize, count: usize, factor: usize) -> Result<Vec<Replicas>, Refusal> {
        let brokers: Vec<BrokerId> = self.view.image.brokers.keys().copied().collect();
        if factor > brokers.len() {
            let why = format!(
                "Unable to replicate the partition {factor} time(s): The target replication factor of {factor} \
                 cannot be reached because only {} broker(s) are registered.",
                brokers.len()
            );
            return Err(Refusal::new(InvalidReplicationFactor, why));
        }
        let starting_at =
            |first| (first..first + factor).map(|at: usize| brokers[at % brokers.len()]).collect();
        Ok((existing..existing + count).map(starting_at).collect())
    }

    fn as_assigned(&self, topic: &NewTopic) -> Result<Vec<Replicas>, Refusal> {
        for (number, name) in
            [(topic.replication_factor, "replication factor"), (topic.partitions, "numPartitions")]
        {
            if number.is_some() {
                let why =
                    format!("A manual partition assignment was specified, but {name} was not set to -1.");
                return Err(Refusal::new(InvalidRequest, why));
            }
        }
        let factor = topic.assignments.first().map_or(0, |(_, brokers)| brokers.len());
        let mut by_index = BTreeMap::new();
        for (index, brokers) in &topic.assignments {
            if by_index.contains_key(index) {
                return Err(bad_assignment(format!(
                    "Found multiple manual partition assignments for partition {index}"
                )));
            }
            by_index.insert(*index, self.check_replicas(brokers, factor)?);
        }
        if !by_index.keys().copied().eq((0..).take(by_index.len())) {
            return Err(bad_assignment("partitions should be a consecutive 0-based integer sequence".into()));
        }
        Ok(by_index.into_values().collect())
    }

    fn check_replicas(&self, brokers: &[BrokerId], factor: usize) -> Result<Replicas, Refusal> {
        let unknown = brokers.iter().find(|broker| !self.view.image.brokers.contains_key(broker));
        let fault = match (unknown, repeated(brokers).into_iter().min()) {
            _ if brokers.is_empty() => "an empty replica list".to_owned(),
            (Some(broker), _) => format!("broker {broker}, but no such broker is registered"),
            (_, Some(broker)) => format!("the broker {broker} more than once"),
            _ if brokers.len() != factor => format!(
                "a partition with {} replica(s), but this is not consistent with previous partitions, which have \
                 {factor} replica(s)",
                brokers.len()
            ),
            _ => return Ok(brokers.into()),
        };
        Err(bad_assignment(format!("The manual partition assignment includes {fault}.")))
    }

    fn check_capacity(&self, partitions: usize) -> Result<(), Refusal> {
        let limit = MAX_PARTITIONS_PER_BROKER * self.view.image.brokers.len();
        if partitions > limit {
            let why = format!(
                "The cluster would have {partitions} partitions; the limit is {limit}. Delete some topics."
            );
            return Err(Refusal::new(PolicyViolation, why));
        }
        Ok(())
    }

    /// Writes partitions after those that `record` has, and then the record that makes them count.
    fn add_partitions(&mut self, topic: TopicId, mut record: TopicRecord, added: Vec<Replicas>) {
        for replicas in added {
            let partition = Partition {
                leader: replicas.first().copied(),
                leader_epoch: LeaderEpoch(0),
                partition_epoch: PartitionEpoch(0),
                isr: replicas
                    .iter()
                    .map(|&broker| crate::Holder {
                        broker,
                        generation: self.view.image.brokers[&broker].generation,
                    })
                    .collect(),
                replicas,
                ..Partition::default()
            };
            self.plan.put(Key::Partition(PartitionId { topic, index: record.partitions as i32 }), &partition);
            record.partitions += 1;
        }
        self.plan.put(Key::Topic(topic), &record);
    }

    pub fn grow_topics(&mut self, growths: &[Growth]) -> Vec<Result<(), Refusal>> {
        let repeats = repeated(growths.iter().map(|growth| &growth.name));
        let mut added = 0;
        let grow = |growth: &Growth| match repeats.contains(&growth.name) {
            true => Err(duplicate()),
            false => self.grow(growth, added).map(|more| added += more),
        };
        growths.iter().map(grow).collect()
    }

    /// Returns how many partitions it adds to the `added` of the same request.
    fn grow(&mut self, Growth { name, count, assignments }: &Growth, added: usize) -> Result<usize, Refusal> {
        let image = &self.view.image;
        let topic = image.topic(name).ok_or_else(|| {
            Refusal::new(UnknownTopicOrPartition, format!("The topic '{name}' does not exist."))
        })?;
        if topic.is_internal() {
            let why = format!("Adding partitions to {name} would part groups from their offsets.");
            return Err(Refusal::new(InvalidTopicException, why));
        }
        let now = topic.partitions.len();
        let more = match i64::from(*count) - now as i64 {
            0 => {
                return Err(Refusal::new(
                    InvalidPartitions,
                    format!("Topic already has {now} partition(s)."),
                ));
            }
            ..0 => {
                let why = format!(
                    "The topic {name} currently has {now} partition(s); {count} would not be an increase."
                );
                return Err(Refusal::new(InvalidPartitions, why));
            }
            more => more as usize,
        };
        if added + more > MAX_PARTITIONS_PER_REQUEST {
            return Err(Refusal::new(
                PolicyViolation,
                "Excessively large number of additional partitions per request.",
            ));
        }
        let existing = image.partition_count() + added;
        self.check_capacity(existing + more)?;
        let factor = topic.partitions.first().map_or(1, |first| first.replicas.len());
        let replicas = match assignments {
            None => self.place(existing, more, factor),
            Some(given) if given.len() == more => {
                given.iter().map(|it| self.check_replicas(it, factor)).collect()
            }
            Some(given) => Err(bad_assignment(format!(
                "Attempted to add {more} additional partition(s), but only {} assignment(s) were specified.",
                given.len()
            ))),
        }?;
        self.add_partitions(topic.id, TopicRecord::of(topic), replicas);
        Ok(more)
    }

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
                    .flat_map(|partition| partition.replicas.iter().copied())
                    .collect(),
            };
            self.plan.together([
                Write::Delete(Key::Topic(id)),
                Write::DeletePartitions(id),
                Write::put(Key::Deletion(id), &record, None),
            ]);
            Ok(())
        };
        ids.iter().map(delete).collect()
    }

    /// Notes that `broker` holds nothing of these deleted topics any more.
    pub fn confirm_deletions(&mut self, broker: BrokerId, ids: impl IntoIterator<Item = TopicId>) {
        for deletion in ids.into_iter().filter_map(|id| self.view.image.deletions.get(&id)) {
            let mut brokers = deletion.brokers.clone();
            match (brokers.remove(&broker), brokers.is_empty()) {
                (false, _) => {}
                (true, true) => self.plan.delete(Key::Deletion(deletion.id)),
                (true, false) => {
                    let record = DeletionRecord {
                        name: deletion.name.clone(),
                        partitions: deletion.partitions,
                        brokers,
                    };
                    self.plan.put(Key::Deletion(deletion.id), &record);
                }
            }
        }
    }
}
