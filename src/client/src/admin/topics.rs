//! Topics and their partitions.

use std::collections::BTreeMap;

use shardlog_wire::messages::create_partitions_request::CreatePartitionsTopic;
use shardlog_wire::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use shardlog_wire::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest};

use super::Admin;
use crate::error::{check, omitted};
use crate::{
    BrokerId, Error, ErrorCode, IsolationLevel, Offsets, Place, Result, TopicInfo, TopicPartition, offsets,
    text,
};

/// A topic to create. What is not set is the broker's default.
#[derive(Clone, Debug)]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    pub fn new(name: &str) -> Self {
        Self(
            CreatableTopic::default()
                .with_name(text(name).into())
                .with_num_partitions(-1)
                .with_replication_factor(-1),
        )
    }

    pub fn partitions(self, count: i32) -> Self {
        Self(self.0.with_num_partitions(count))
    }

    pub fn replication_factor(self, replicas: i16) -> Self {
        Self(self.0.with_replication_factor(replicas))
    }

    /// Adds a partition on these brokers, in place of a count and a factor. The first broker leads.
    pub fn partition_on(mut self, replicas: &[BrokerId]) -> Self {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(self.0.assignments.len() as i32)
            .with_broker_ids(replicas.iter().map(|id| id.0.into()).collect());
        self.0.assignments.push(assignment);
        self
    }

    pub fn config(mut self, key: &str, value: &str) -> Self {
        self.0
            .configs
            .push(CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
        self
    }
}

impl Admin {
    /// Returns the topic once its partitions have leaders.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<TopicInfo> {
        let name = topic.0.name.as_str();
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.0.clone()])
            .with_timeout_ms(self.timeout_ms());
        self.ask_controller("creating a topic", &request, 7, |response| {
            let answer = response.topics.first().ok_or_else(|| omitted(name))?;
            check(answer.error_code, answer.error_message.as_ref(), format_args!("topic {name:?}"))
        })
        .await?;
        self.await_partitions(name, 0).await
    }

    /// Raises a topic's partitions to `total`, and returns it once the new ones have leaders.
    pub async fn create_partitions(&self, name: &str, total: i32) -> Result<TopicInfo> {
        let first_new = self.describe_topic(name).await?.partitions.len();
        self.ask_for_partitions(name, total, false).await?;
        self.await_partitions(name, first_new).await
    }

    /// Fails if [`create_partitions`](Self::create_partitions) would be refused. Changes nothing.
    pub async fn validate_partitions(&self, name: &str, total: i32) -> Result<()> {
        self.ask_for_partitions(name, total, true).await
    }

    async fn ask_for_partitions(&self, name: &str, total: i32, validate_only: bool) -> Result<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(text(name).into())
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_validate_only(validate_only)
            .with_timeout_ms(self.timeout_ms());
        self.ask_controller("adding partitions", &request, 3, |response| {
            let answer = response.results.first().ok_or_else(|| omitted(name))?;
            check_topic(answer.error_code, answer.error_message.as_ref(), name)
        })
        .await
    }

    /// Brokers hear of a change a moment after the controller has made it.
    async fn await_partitions(&self, name: &str, first_new: usize) -> Result<TopicInfo> {
        let led = |topic: &TopicInfo| {
            topic.partitions.len() > first_new
                && topic.partitions[first_new..].iter().all(|info| info.leader.is_some())
        };
        let attempt = || async {
            let topic = self.cluster.metadata(&[name]).await?.topic(name).cloned();
            topic
                .ok()
                .filter(led)
                .ok_or_else(|| Error::refused(ErrorCode::LeaderNotAvailable, format_args!("topic {name:?}")))
        };
        self.cluster.retry("waiting for leaders", attempt).await
    }

    /// Deletes a topic and all its records.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name).into()])
            .with_timeout_ms(self.timeout_ms());
        self.ask_controller("deleting a topic", &request, 5, |response| {
            let answer = response.responses.first().ok_or_else(|| omitted(name))?;
            check_topic(answer.error_code, answer.error_message.as_ref(), name)
        })
        .await
    }

    /// Every topic, internal ones too, by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let attempt = || async { self.cluster.describe_at(&self.controller().await?, None, false).await };
        let metadata = self.cluster.retry("listing topics", attempt).await?;
        Ok(metadata.topics.into_values().flatten().collect())
    }

    /// Fails with [`Error::UnknownTopic`] if there is none of this name.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicInfo> {
        let attempt = || async {
            let controller = self.controller().await?;
            self.cluster.describe_at(&controller, Some([name].into()), false).await?.topic(name).cloned()
        };
        self.cluster.retry("describing a topic", attempt).await
    }

    /// The offset of `place` in each of `partitions`.
    pub async fn list_offsets(&self, partitions: &[TopicPartition], place: Place) -> Result<Offsets> {
        self.list_offsets_with(partitions, place, IsolationLevel::ReadUncommitted).await
    }

    /// The same, as a consumer of this isolation level finds them.
    pub async fn list_offsets_with(
        &self,
        partitions: &[TopicPartition],
        place: Place,
        isolation: IsolationLevel,
    ) -> Result<Offsets> {
        let places: BTreeMap<_, _> = partitions.iter().map(|partition| (partition.clone(), place)).collect();
        let attempt = || async {
            let found = offsets::look_up(&self.cluster, &places, isolation).await?;
            found.into_iter().map(|(partition, offset)| Ok((partition, offset?))).collect()
        };
        self.cluster.retry("listing offsets", attempt).await
    }
}

/// Like [`check`], where a missing topic is a final answer.
pub(super) fn check_topic(code: i16, message: Option<&shardlog_wire::StrBytes>, name: &str) -> Result<()> {
    if code == ErrorCode::UnknownTopicOrPartition.code() {
        return Err(Error::UnknownTopic(name.to_owned()));
    }
    check(code, message, format_args!("topic {name:?}"))
}
