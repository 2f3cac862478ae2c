//! Creating and growing topics. Checks come in Kafka's order, and refusals in its words.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardlog_wire::ErrorCode::{
    InvalidPartitions, InvalidReplicaAssignment, InvalidReplicationFactor, InvalidRequest,
    InvalidTopicException, PolicyViolation, TopicAlreadyExists, UnknownTopicOrPartition,
};
use shardlog_wire::{BrokerId, TopicId};

use super::members::is_known;
use super::placement::Replicas;
use super::settings::Room;
use super::{Controller, Refusal, repeated};
use crate::record::{Key, TopicRecord};
use crate::{Holder, Partition, PartitionId, Settings};

/// As in Kafka.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
/// Bounds the memory that clients can make a broker use.
const MAX_PARTITIONS_PER_BROKER: usize = 100_000;
/// Leaves room in a file name of 255 bytes for a dash and a partition's index.
const MAX_NAME_BYTES: usize = 249;

#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Created {
    pub id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub settings: Settings,
}

/// A request for more partitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
        let replicas =
            if topic.assignments.is_empty() { self.spread(topic) } else { self.as_assigned(topic) }?;
        self.check_capacity(existing + replicas.len())?;
        room.replace(&Settings::new(), &settings)?;
        let (partitions, replication_factor) =
            (replicas.len(), replicas.first().map_or(0, |first| first.len()));
        let record =
            TopicRecord { name: topic.name.as_str().into(), partitions: 0, settings: settings.clone() };
        self.add_partitions(topic.id, record, replicas);
        Ok(Created { id: topic.id, partitions, replication_factor, settings })
    }

    fn spread(&mut self, topic: &NewTopic) -> Result<Vec<Replicas>, Refusal> {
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
        self.placer().place(&[], count as usize, factor as usize)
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
            by_index.insert(*index, self.check_new_replicas(*index, brokers, factor)?);
        }
        if !by_index.keys().copied().eq((0..).take(by_index.len())) {
            return Err(bad_assignment("partitions should be a consecutive 0-based integer sequence".into()));
        }
        Ok(by_index.into_values().collect())
    }

    /// A new partition needs one replica that can lead.
    fn check_new_replicas(
        &self,
        index: i32,
        brokers: &[BrokerId],
        factor: usize,
    ) -> Result<Replicas, Refusal> {
        self.check_replicas(brokers, factor)?;
        if brokers.iter().all(|&broker| self.view.image.active(broker).is_none()) {
            return Err(bad_assignment(format!(
                "All brokers specified in the manual partition assignment for partition {index} are fenced or in \
                 controlled shutdown."
            )));
        }
        Ok(brokers.into())
    }

    pub(super) fn check_replicas(&self, brokers: &[BrokerId], factor: usize) -> Result<(), Refusal> {
        let image = &self.view.image;
        let unknown = brokers.iter().find(|&&broker| !is_known(image, broker) || image.is_leaving(broker));
        let fault = match (unknown, repeated(brokers).into_iter().min()) {
            _ if brokers.is_empty() => "an empty replica list".to_owned(),
            (Some(broker), _) => format!("broker {broker}, but no such broker is registered"),
            (_, Some(broker)) => format!("the broker {broker} more than once"),
            _ if brokers.len() != factor => format!(
                "a partition with {} replica(s), but this is not consistent with previous partitions, which have \
                 {factor} replica(s)",
                brokers.len()
            ),
            _ => return Ok(()),
        };
        Err(bad_assignment(format!("The manual partition assignment includes {fault}.")))
    }

    fn check_capacity(&self, partitions: usize) -> Result<(), Refusal> {
        let image = &self.view.image;
        let limit = MAX_PARTITIONS_PER_BROKER * image.members.len().max(image.brokers.len());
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
            let isr: Arc<[Holder]> = replicas.iter().filter_map(|&it| self.view.image.active(it)).collect();
            let leader =
                isr.iter().map(|it| it.broker).min_by_key(|&it| self.view.image.is_in_maintenance(it));
            let partition = Partition { leader, isr, replicas, ..Partition::default() };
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
            let why = format!("Adding partitions to {name} would part its coordinators from their records.");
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
        self.check_capacity(image.partition_count() + added + more)?;
        let factor = topic.partitions.first().map_or(1, |first| first.target().len());
        let replicas = match assignments {
            None => self.placer().place(&topic.partitions, more, factor),
            Some(given) if given.len() == more => (now as i32..)
                .zip(given)
                .map(|(index, it)| self.check_new_replicas(index, it, factor))
                .collect(),
            Some(given) => Err(bad_assignment(format!(
                "Attempted to add {more} additional partition(s), but only {} assignment(s) were specified.",
                given.len()
            ))),
        }?;
        self.add_partitions(topic.id, TopicRecord::of(topic), replicas);
        Ok(more)
    }
}
