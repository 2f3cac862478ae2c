//! Steps that move replicas, elect leaders and unregister brokers. With one broker nothing can move, so
//! these compare the refusals, and the replies to what changes nothing.

use shardlog_harness::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use shardlog_harness::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use shardlog_harness::messages::elect_leaders_request::TopicPartitions;
use shardlog_harness::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use shardlog_harness::messages::*;
use shardlog_harness::text;

use super::side::Side;

pub fn alter_partition_reassignments(side: &mut Side) {
    let version = side.version::<AlterPartitionReassignmentsRequest>();
    let topics = side.partitions().into_iter().map(|(topic, indexes)| {
        let partitions = indexes.into_iter().map(|index| {
            let replicas: &[i32] = side.pick(&[&[1][..], &[1], &[], &[2], &[1, 2], &[1, 1], &[-1]]);
            let replicas = (!side.one_in(4)).then(|| replicas.iter().copied().map(BrokerId).collect());
            ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
        });
        ReassignableTopic::default().with_name(text(&topic.name)).with_partitions(partitions.collect())
    });
    let request = AlterPartitionReassignmentsRequest::default()
        .with_topics(topics.collect())
        .with_allow_replication_factor_change(version == 0 || side.rng.bool());
    side.compare(version, &request);
}

pub fn list_partition_reassignments(side: &mut Side) {
    let version = side.version::<ListPartitionReassignmentsRequest>();
    let topics = side.partitions().into_iter().map(|(topic, indexes)| {
        ListPartitionReassignmentsTopics::default()
            .with_name(text(&topic.name))
            .with_partition_indexes(indexes)
    });
    let request =
        ListPartitionReassignmentsRequest::default().with_topics(side.rng.bool().then(|| topics.collect()));
    side.compare(version, &request);
}

pub fn elect_leaders(side: &mut Side) {
    let version = side.version::<ElectLeadersRequest>();
    let topics = side.partitions().into_iter().map(|(topic, indexes)| {
        TopicPartitions::default().with_topic(text(&topic.name)).with_partitions(indexes)
    });
    let request = ElectLeadersRequest::default()
        .with_election_type(if version == 0 { 0 } else { side.pick(&[0, 0, 1, 1, 2, -1]) })
        .with_topic_partitions((!side.one_in(4)).then(|| topics.collect()));
    side.compare(version, &request);
}

/// Never of the one that runs, which Kafka would oblige.
pub fn unregister_broker(side: &mut Side) {
    let version = side.version::<UnregisterBrokerRequest>();
    let request =
        UnregisterBrokerRequest::default().with_broker_id(BrokerId(side.pick(&[0, 2, -1, i32::MAX])));
    side.compare(version, &request);
}

/// To the one directory that the broker has, or to one that it has not.
pub fn alter_replica_log_dirs(side: &mut Side) {
    let version = side.version::<AlterReplicaLogDirsRequest>();
    let own = side.connection.call(&DescribeLogDirsRequest::default()).results.remove(0).log_dir;
    let path = side.pick(&[own.as_str(), own.as_str(), "/no/such/directory", "relative", ""]);
    let topics = side.partitions().into_iter().map(|(topic, indexes)| {
        AlterReplicaLogDirTopic::default().with_name(text(&topic.name)).with_partitions(indexes)
    });
    let dir = AlterReplicaLogDir::default().with_path(text(path)).with_topics(topics.collect());
    side.compare(version, &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]));
}
