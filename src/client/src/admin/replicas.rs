//! Which brokers hold a partition, and which of them leads it.

use std::collections::BTreeMap;

use shardlog_wire::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use shardlog_wire::messages::elect_leaders_request::TopicPartitions;
use shardlog_wire::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};
use shardlog_wire::{ApiKey, StrBytes};

use super::Admin;
use crate::error::{check, omitted};
use crate::metadata::{broker_ids, by_topic};
use crate::{BrokerId, Error, Result, TopicPartition};

/// Well under what Kafka's controller takes at once.
const PARTITIONS_PER_REQUEST: usize = 2000;

/// How a change went for each partition. Those that succeeded stay changed, whatever the others did.
pub type Outcomes = BTreeMap<TopicPartition, Result<()>>;

/// A change of a partition's replicas.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reassignment {
    /// The brokers that it will be on, the preferred leader first.
    pub target: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

impl Reassignment {
    pub fn between(from: &[BrokerId], to: &[BrokerId]) -> Self {
        Self { target: to.to_vec(), adding: without(to, from), removing: without(from, to) }
    }

    /// The brokers that it was on before.
    pub fn origin(&self) -> Vec<BrokerId> {
        without(&[&self.target[..], &self.removing].concat(), &self.adding)
    }
}

fn without(all: &[BrokerId], unwanted: &[BrokerId]) -> Vec<BrokerId> {
    all.iter().filter(|broker| !unwanted.contains(broker)).copied().collect()
}

/// Whether a reassignment may change how many replicas a partition has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FactorChange {
    Allow,
    /// Fails with [`Error::Unsupported`] on Kafka before 4.1.
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Election {
    /// Of the first replica, if it is in sync.
    Preferred = 0,
    /// Of any running replica, where there is no leader. The records that it lacks are lost.
    Unclean = 1,
}

impl Admin {
    /// Starts to move each partition to these brokers, in place of any move that it is making.
    pub async fn reassign_partitions(
        &self,
        targets: &BTreeMap<TopicPartition, Vec<BrokerId>>,
        factor: FactorChange,
    ) -> Result<Outcomes> {
        let changes = targets.iter().map(|(partition, target)| (partition, Some(&target[..])));
        self.alter_reassignments(&Vec::from_iter(changes), factor).await
    }

    /// Returns each partition to the brokers that it was on.
    pub async fn cancel_reassignments(&self, partitions: &[TopicPartition]) -> Result<Outcomes> {
        let changes = partitions.iter().map(|partition| (partition, None));
        self.alter_reassignments(&Vec::from_iter(changes), FactorChange::Allow).await
    }

    async fn alter_reassignments(
        &self,
        changes: &[(&TopicPartition, Option<&[BrokerId]>)],
        factor: FactorChange,
    ) -> Result<Outcomes> {
        let mut outcomes = Outcomes::new();
        for changes in changes.chunks(PARTITIONS_PER_REQUEST) {
            let entries = changes.iter().map(|&(partition, target)| {
                let replicas = target.map(|target| target.iter().map(|id| id.0.into()).collect());
                let entry = ReassignablePartition::default().with_partition_index(partition.partition);
                (partition, entry.with_replicas(replicas))
            });
            let topic =
                |(name, entries)| ReassignableTopic::default().with_name(name).with_partitions(entries);
            let request = AlterPartitionReassignmentsRequest::default()
                .with_timeout_ms(self.timeout_ms())
                .with_allow_replication_factor_change(factor == FactorChange::Allow)
                .with_topics(by_topic(entries).map(topic).collect());
            let attempt = || async {
                let controller = self.controller().await?;
                let version = controller.versions().highest::<AlterPartitionReassignmentsRequest>(1)?;
                if version == 0 && factor == FactorChange::Refuse {
                    return Err(Error::Unsupported(ApiKey::AlterPartitionReassignments));
                }
                let response = controller.call(&request, version).await?;
                check(response.error_code, response.error_message.as_ref(), "a reassignment")
                    .map(|()| response)
            };
            for topic in self.cluster.retry("reassigning partitions", attempt).await?.responses {
                outcomes.extend(topic.partitions.iter().map(|answer| {
                    outcome(&topic.name, answer.partition_index, answer.error_code, &answer.error_message)
                }));
            }
        }
        require_all(outcomes, changes.iter().map(|&(partition, _)| partition))
    }

    /// The reassignments that are under way.
    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>> {
        let request =
            ListPartitionReassignmentsRequest::default().with_timeout_ms(self.timeout_ms()).with_topics(None);
        let asked = self.ask_controller("listing reassignments", &request, 0, |response| {
            check(response.error_code, response.error_message.as_ref(), "reassignments").map(|()| response)
        });
        let mut found = BTreeMap::new();
        for topic in asked.await?.topics {
            for moving in topic.partitions {
                let removing = broker_ids(&moving.removing_replicas);
                let target = without(&broker_ids(&moving.replicas), &removing);
                found.insert(
                    TopicPartition::new(topic.name.as_str(), moving.partition_index),
                    Reassignment { target, adding: broker_ids(&moving.adding_replicas), removing },
                );
            }
        }
        Ok(found)
    }

    /// Holds an election in each partition. One that needs none gets
    /// [`ElectionNotNeeded`](crate::ErrorCode::ElectionNotNeeded).
    pub async fn elect_leaders(&self, election: Election, partitions: &[TopicPartition]) -> Result<Outcomes> {
        let mut outcomes = Outcomes::new();
        for partitions in partitions.chunks(PARTITIONS_PER_REQUEST) {
            let topics = by_topic(partitions.iter().map(|partition| (partition, partition.partition)))
                .map(|(name, indexes)| TopicPartitions::default().with_topic(name).with_partitions(indexes));
            let request = ElectLeadersRequest::default()
                .with_timeout_ms(self.timeout_ms())
                .with_election_type(election as i8)
                .with_topic_partitions(Some(topics.collect()));
            let asked = self.ask_controller("electing leaders", &request, 2, |response| {
                check(response.error_code, None, "an election").map(|()| response)
            });
            for topic in asked.await?.replica_election_results {
                outcomes.extend(topic.partition_result.iter().map(|answer| {
                    outcome(&topic.topic, answer.partition_id, answer.error_code, &answer.error_message)
                }));
            }
        }
        require_all(outcomes, partitions.iter())
    }
}

fn outcome(topic: &str, index: i32, code: i16, message: &Option<StrBytes>) -> (TopicPartition, Result<()>) {
    let partition = TopicPartition::new(topic, index);
    let outcome = check(code, message.as_ref(), &partition);
    (partition, outcome)
}

fn require_all<'a>(
    outcomes: Outcomes,
    mut asked: impl Iterator<Item = &'a TopicPartition>,
) -> Result<Outcomes> {
    asked.find(|partition| !outcomes.contains_key(partition)).map_or(Ok(outcomes), |lost| Err(omitted(lost)))
}
