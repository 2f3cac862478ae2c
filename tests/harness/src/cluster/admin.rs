//! Requests that find the right broker, and are repeated while the cluster answers with a retriable error.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, IncrementalAlterConfigsRequest, OffsetCommitRequest,
    OffsetFetchRequest,
};

use crate::{Batch, Cluster, Connection, ResponseError, Topic, error, request, text, wait_to_see};

/// Repeats `attempt`, which returns an error code and a result, until it succeeds or fails for good.
#[track_caller]
fn retry<T: std::fmt::Debug>(what: &str, mut attempt: impl FnMut() -> (i16, T)) -> T {
    let look = || {
        let (code, result) = attempt();
        (error(code), result)
    };
    let (error, result) = wait_to_see(what, look, |(error, _)| !error.is_some_and(|e| e.is_retriable()));
    assert_eq!(error, None, "{what}: {result:?}");
    result
}

impl Cluster {
    /// Creates a topic wherever the controller puts it, and waits until every live broker knows it.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32, factor: i16, configs: &[(&str, &str)]) -> Topic {
        self.create(request::creatable_topic(name, partitions, configs).with_replication_factor(factor))
    }

    /// The same, with each partition's replicas given.
    #[track_caller]
    pub fn create_assigned(&self, name: &str, replicas: &[&[i32]], configs: &[(&str, &str)]) -> Topic {
        let assignments = (0..).zip(replicas).map(|(index, ids)| {
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(broker_ids(ids))
        });
        let topic = request::creatable_topic(name, -1, configs).with_replication_factor(-1);
        self.create(topic.with_assignments(assignments.collect()))
    }

    #[track_caller]
    fn create(&self, topic: CreatableTopic) -> Topic {
        let (name, request) = (topic.name.to_string(), request::create_topics(vec![topic]));
        let mut attempts = 0;
        retry("CreateTopics", || {
            attempts += 1;
            let reply = self.connect().call(&request).topics.remove(0);
            // An attempt that timed out may have been carried out.
            let ours = attempts > 1 && error(reply.error_code) == Some(ResponseError::TopicAlreadyExists);
            (if ours { 0 } else { reply.error_code }, reply.error_message)
        });
        let id =
            self.agree("the new topic", |connection| connection.metadata(&name).topic_id, |id| !id.is_nil());
        Topic { name, id }
    }

    /// A connection to the partition's leader, once that tells its offsets.
    #[track_caller]
    pub fn connect_to_leader(&self, topic: &Topic, partition: i32) -> Connection {
        let mut connection = None;
        retry("a leader that serves", || {
            let leader = self.leader(&topic.name, partition);
            let reply =
                connection.insert(self[leader].connect()).list_offset(topic, partition, request::LATEST);
            (reply.error_code, leader)
        });
        connection.unwrap()
    }

    /// Produces with `acks=all`, which must succeed, and returns the base offset. It tries again only after
    /// `NOT_ENOUGH_REPLICAS`, which writes nothing.
    #[track_caller]
    pub fn append(&self, topic: &Topic, partition: i32, batch: &Batch) -> i64 {
        let attempt = || self.connect_to_leader(topic, partition).produce(topic, partition, batch);
        let reply = wait_to_see("enough replicas", attempt, |reply| {
            error(reply.error_code) != Some(ResponseError::NotEnoughReplicas)
        });
        assert_eq!(error(reply.error_code), None, "{:?}", reply.error_message);
        reply.base_offset
    }

    /// What the partition's leader gives a consumer, as text.
    #[track_caller]
    pub fn read_values(&self, topic: &Topic, partition: i32) -> Vec<String> {
        self.connect_to_leader(topic, partition).read_values(topic, partition)
    }

    /// Starts to move a partition to these replicas.
    #[track_caller]
    pub fn reassign(&self, topic: &str, partition: i32, replicas: &[i32]) {
        let partition = ReassignablePartition::default()
            .with_partition_index(partition)
            .with_replicas(Some(broker_ids(replicas)));
        let topic = ReassignableTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        retry("AlterPartitionReassignments", || {
            let reply = self.connect().call(&request);
            let first = reply.responses.first().and_then(|topic| topic.partitions.first());
            let code = first.filter(|_| reply.error_code == 0).map_or(reply.error_code, |p| p.error_code);
            (code, reply)
        });
    }

    /// Sets a topic's settings. An empty value removes one.
    #[track_caller]
    pub fn configure_topic(&self, topic: &str, configs: &[(&str, &str)]) {
        self.configure(2, topic, configs);
    }

    /// The same for the dynamic settings of one broker or, with `None`, the defaults of all.
    #[track_caller]
    pub fn configure_broker(&self, id: Option<i32>, configs: &[(&str, &str)]) {
        self.configure(4, &id.map_or(String::new(), |id| id.to_string()), configs);
    }

    #[track_caller]
    fn configure(&self, resource_type: i8, name: &str, configs: &[(&str, &str)]) {
        let configs = configs.iter().map(|(key, value)| {
            let config = AlterableConfig::default().with_name(text(key));
            config.with_config_operation(value.is_empty().into()).with_value(Some(text(value)))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(name))
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let named = name.parse().ok().filter(|_| resource_type == 4);
        retry("IncrementalAlterConfigs", || {
            let mut connection = named.map_or_else(|| self.connect(), |id| self[id].connect());
            let reply = connection.call(&request).responses.remove(0);
            (reply.error_code, reply.error_message)
        });
    }

    /// Commits an offset for a group that has no members.
    #[track_caller]
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
        retry("OffsetCommit", || {
            let reply = self[self.coordinator(group)].connect().call_at(8, &request);
            (reply.topics[0].partitions[0].error_code, ())
        });
    }

    /// The first answer without an error. It is -1 if the group has committed nothing.
    #[track_caller]
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> i64 {
        let topic =
            OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![partition]);
        let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
        retry("OffsetFetch", || {
            let reply = self[self.coordinator(group)].connect().call_at(7, &request);
            match reply.error_code {
                0 => {
                    (reply.topics[0].partitions[0].error_code, reply.topics[0].partitions[0].committed_offset)
                }
                code => (code, -1),
            }
        })
    }
}

fn broker_ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}
