//! Committed offsets and producer ids, across brokers and their failures.

use std::collections::BTreeSet;

use shardlog_harness::ResponseError::{CoordinatorNotAvailable, NotCoordinator};
use shardlog_harness::messages::OffsetCommitRequest;
use shardlog_harness::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use shardlog_harness::{Broker, Cluster, ResponseError, error, text};

use crate::common::{OFFSETS_TOPIC, kill_all};

/// With three partitions of the offsets topic, one for each.
const GROUPS: [&str; 3] = ["a", "b", "c"];

fn try_commit(broker: &Broker, group: &str, offset: i64) -> Option<ResponseError> {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic =
        OffsetCommitRequestTopic::default().with_name(text("events")).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
    error(broker.connect().call_at(8, &request).topics[0].partitions[0].error_code)
}

#[test]
fn offsets_follow_their_coordinator_from_broker_to_broker_and_back() {
    let mut cluster = Cluster::start();
    cluster.create_topic("events", 1, 3, &[]);
    assert_eq!(BTreeSet::from(GROUPS.map(|group| cluster.coordinator(group))).len(), 3);
    for (offset, id) in (10..).zip([2, 3, 1, 2]) {
        GROUPS.iter().for_each(|group| cluster.commit(group, "events", 0, offset));
        cluster[id].kill();
        assert_eq!(GROUPS.map(|group| cluster.committed(group, "events", 0)), [offset; 3]);
        cluster.heal();
        cluster.wait_until_in_sync(OFFSETS_TOPIC);
    }
    let coordinator = cluster.coordinator("a");
    for id in cluster.ids().into_iter().filter(|id| *id != coordinator) {
        assert_eq!(try_commit(&cluster[id], "a", 0), Some(NotCoordinator));
    }
}

#[test]
fn a_coordinator_that_is_elected_again_reads_what_was_committed_meanwhile() {
    let cluster = Cluster::start();
    cluster.create_topic("events", 1, 3, &[]);
    cluster.commit("a", "events", 0, 1);
    for (offset, id) in (1..).zip([2, 3, 2, 3]) {
        (0..3).for_each(|partition| cluster.reassign(OFFSETS_TOPIC, partition, &[id]));
        cluster.wait_for_topic(OFFSETS_TOPIC, "the move", |all| all.iter().all(|one| one.replicas == [id]));
        assert_eq!(cluster.committed("a", "events", 0), offset);
        cluster.commit("a", "events", 0, offset + 1);
    }
}

#[test]
fn a_commit_is_not_acknowledged_until_it_is_replicated() {
    let mut cluster = Cluster::start_with(&[("offsets.commit.timeout.ms", "500")]);
    cluster.create_topic("events", 1, 3, &[]);
    let group = GROUPS.into_iter().find(|group| cluster.coordinator(group) == 2).unwrap();
    cluster.commit(group, "events", 0, 1);
    cluster[3].freeze();
    assert_eq!(try_commit(&cluster[2], group, 2), Some(CoordinatorNotAvailable));
    cluster[3].thaw();
    cluster.commit(group, "events", 0, 3);
    assert_eq!(cluster.committed(group, "events", 0), 3);
}

#[test]
fn the_offsets_topic_grows_as_brokers_join() {
    let mut cluster = Cluster::stopped(4, &[]);
    cluster[1].launch();
    cluster.create_topic("events", 1, 1, &[]);
    GROUPS.iter().for_each(|group| cluster.commit(group, "events", 0, 7));
    for (id, factor) in [(2, 2), (3, 3), (4, 3)] {
        cluster[id].launch();
        cluster.wait_for_topic(OFFSETS_TOPIC, &format!("{factor} replicas in sync"), |all| {
            all.iter().all(|one| one.replicas.len() == factor && one.is_in_sync())
        });
    }
    cluster[1].kill();
    assert_eq!(GROUPS.map(|group| cluster.committed(group, "events", 0)), [7; 3]);
}

#[test]
fn no_producer_id_is_given_out_twice() {
    let mut cluster = Cluster::start();
    let mut given = BTreeSet::new();
    // More than a block's worth.
    let mut take = |cluster: &Cluster| {
        for id in cluster.live() {
            let mut connection = cluster[id].connect();
            for producer in (0..1200).map(|_| connection.producer_id()) {
                assert!(given.insert(producer), "broker {id} gave out {producer} again");
            }
        }
    };
    take(&cluster);
    cluster[1].kill();
    cluster[1].wipe();
    cluster.heal();
    take(&cluster);
    kill_all(&mut cluster);
    cluster.heal();
    take(&cluster);
}
