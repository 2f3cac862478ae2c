//! What Metadata and DescribeCluster say of brokers that are down, and admin requests with no controller.

use shardlog_harness::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use shardlog_harness::messages::elect_leaders_request::TopicPartitions;
use shardlog_harness::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeClusterRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, UnregisterBrokerRequest,
};
use shardlog_harness::{Cluster, ResponseError, error, request, text};

#[test]
fn a_broker_that_is_down_is_fenced_and_its_replicas_are_offline() {
    let mut cluster = Cluster::start();
    cluster.create_assigned("events", &[&[3, 1], &[3, 1]], &[]);
    cluster[3].kill();
    cluster.wait_for_isr("events", 0, &[1]);
    let mut connection = cluster.connect();
    let mut described = |with_fenced| {
        let reply =
            connection.call(&DescribeClusterRequest::default().with_include_fenced_brokers(with_fenced));
        Vec::from_iter(reply.brokers.iter().map(|broker| (broker.broker_id.0, broker.is_fenced)))
    };
    assert_eq!(described(false), [(1, false), (2, false)]);
    assert_eq!(described(true), [(1, false), (2, false), (3, true)]);

    let mut partition = |version| {
        connection.call_at(version, &request::metadata(&["events"])).topics.remove(0).partitions.remove(0)
    };
    let (old, new) = (partition(0), partition(12));
    assert_eq!(
        (error(old.error_code), old.replica_nodes),
        (Some(ResponseError::ReplicaNotAvailable), vec![BrokerId(1)])
    );
    assert_eq!((new.error_code, new.replica_nodes.len(), new.offline_replicas), (0, 2, vec![BrokerId(3)]));
}

#[test]
fn without_etcd_changes_fail_as_a_whole_and_retriably_and_lists_are_still_given() {
    let mut cluster = Cluster::start();
    cluster.create_assigned("events", &[&[1]], &[]);
    cluster.etcd.kill();
    let partition = ReassignablePartition::default().with_replicas(Some(vec![BrokerId(2)]));
    let topic = ReassignableTopic::default().with_name(text("events")).with_partitions(vec![partition]);
    let chosen = TopicPartitions::default().with_topic(text("events")).with_partitions(vec![0]);
    let [mut one, mut two, mut three] = [1, 2, 3].map(|id| cluster[id].connect());
    let reassigned = one.send(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]));
    let elected = two.send(&ElectLeadersRequest::default().with_topic_partitions(Some(vec![chosen])));
    let unregistered = three.call(&UnregisterBrokerRequest::default().with_broker_id(BrokerId(3)));
    for code in [one.receive(reassigned).error_code, unregistered.error_code] {
        assert!(error(code).is_some_and(|error| error.is_retriable()), "{:?}", error(code));
    }
    // The controller needs no store to see that there is nothing to do.
    let elected = two.receive(elected).replica_election_results.remove(0).partition_result.remove(0);
    assert!(error(elected.error_code).is_some_and(|error| error.is_retriable()), "{elected:?}");
    let listed = two.call(&ListPartitionReassignmentsRequest::default().with_topics(None));
    assert_eq!((listed.error_code, listed.topics.len()), (0, 0));
}
